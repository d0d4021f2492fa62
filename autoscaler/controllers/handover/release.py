"""Opens held nodes to all pods: once their purchase has its pods, and by their deadline whatever else happens."""

from dataclasses import dataclass, field
from typing import NamedTuple

from autoscaler.controllers.answers import require
from autoscaler.controllers.commands import Executor, ReleaseNodes, execute_if_permitted, finish_in_time
from autoscaler.controllers.deadlines import provision_deadline
from autoscaler.controllers.destinations import Destinations
from autoscaler.controllers.disruption.drains import DrainsView
from autoscaler.controllers.gangs import Gangs
from autoscaler.controllers.handover.admission import Refusals
from autoscaler.controllers.handover.daemons import NeededDaemons
from autoscaler.controllers.handover.holds import SetHoldDeadline, deadline_note, stated_deadline, term
from autoscaler.controllers.handover.ranks import rank_nodes, rely_on_ranks
from autoscaler.controllers.handover.spread_nominations import are_nominated
from autoscaler.controllers.index import ClusterIndex
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.kube.writes import AT_ONCE
from autoscaler.model import kinds
from autoscaler.model.clock import NEVER
from autoscaler.model.pods import Pod
from autoscaler.model.timing import Timing
from autoscaler.planning.state.constraints import constraints_of
from autoscaler.providers.protocol import DaemonProvider, Inventory
from autoscaler.runtime.journal import DrainProgressed, Event, NotAdmitted, Planned, ReplacementEnded
from autoscaler.runtime.plans import LatestPlans
from autoscaler.runtime.runner import Controller

# How long a started node waits for the others if its pods cannot be admitted. Unlike otherwise, they wait with it.
_BRIEF_HOLD = 30.0
# Once all have started: the longest wait for the nominations, or for the scheduler's try with all nodes in view.
_LAST_WAIT = 5.0


class _Waiting(NamedTuple):
    pod: Pod
    node: str
    """Empty if its machine has not registered."""


@dataclass(eq=False, kw_only=True)
class ReleaseController(Controller):
    activity = "releasing"
    needs_fresh_cache = False

    cache: ClusterCache
    index: ClusterIndex
    provider: DaemonProvider
    plans: LatestPlans
    destinations: Destinations
    drains: DrainsView
    gangs: Gangs
    refusals: Refusals
    executor: Executor
    timing: Timing
    provision_time: float

    _started: dict[str, float] = field(default_factory=dict)
    """By held node: when we saw that it had started."""
    _inherited: dict[str, float] | None = None
    """The deadlines of the nodes that an earlier leader held, and that have started at a time that we do not know."""

    def notice(self, event: Change | Event) -> None:
        if not (self.index.held or self._started):
            return
        if isinstance(event, Planned | DrainProgressed | NotAdmitted | ReplacementEnded):
            self.trigger.fire()
        elif isinstance(event, Change) and event.kind in (kinds.NODE, kinds.POD, kinds.DAEMON_SET):
            self.trigger.fire_in(0.1)

    def pause_after(self, seconds: float) -> float:
        return min(2 * seconds, 0.5)

    async def reconcile(self, now: float) -> float:
        nodes, inventory = self.cache.live.nodes, self.provider.inventory()
        # The time for which a node is set aside for a gang does not count.
        set_aside = self.index.held & self.gangs.set_aside() if self.index.held else set()
        held = self.index.held - set_aside
        started = (name for name in held if name in self._started or self.destinations.has_started(nodes[name]))
        self._started = {name: self._started.get(name, now) for name in started}
        if self._inherited is None:
            self._inherited = dict.fromkeys(self._started, now + self.timing.hand_over_time)
        self._inherited = {name: until for name, until in self._inherited.items() if name in held}
        due = {name: min(self._deadline(name, inventory), self._inherited.get(name, NEVER)) for name in held}
        is_fresh = not self.cache.problems()
        waiting = self._waiting() if due and is_fresh else []
        if due and is_fresh and self.plans.scale_up:
            due = self._release_times(due, waiting, inventory, now)
        # By its provision deadline such a node is given back. It stays closed for as long again, to be removed.
        due |= {name: self._provision_deadline(name, inventory) + self.provision_time for name in set_aside}
        daemons = NeededDaemons(self.cache.live, self.index, self.destinations, inventory)
        may_yield = due.keys() - self.drains().held()  # A drain begins only once its new nodes are usable.
        if in_the_way := [name for name in may_yield if daemons.would_be_shut_out(nodes[name])]:
            require(await self.executor.execute(ReleaseNodes(in_the_way)))
            return now + 1
        if names := [name for name, moment in due.items() if moment <= now]:
            unadmitted = [each for each in waiting if not self.refusals.can_admit(each.pod)]
            ranks = rank_nodes(unadmitted)
            require(await self.executor.execute(ReleaseNodes(names, ranks, in_rank_order=rely_on_ranks(unadmitted))))
            return now + 1
        sees_nodes = kinds.NODE not in self.cache.problems()
        renewal = await self._put_off_deadlines(due, set_aside, now) if sees_nodes else NEVER
        return min([*due.values(), renewal, NEVER if is_fresh or not due else now + 1])

    async def _put_off_deadlines(self, due: dict[str, float], set_aside: set[str], now: float) -> float:
        """Keep the deadline on each Node a term ahead or at its release, and return when to do so again.

        A gang's nodes get their whole time at once, since they must stay closed even while nobody leads.
        """
        ahead, wake, commands = term(self.timing.max_hold_time), NEVER, []
        for name, moment in due.items():
            stated = stated_deadline(self.cache.live.nodes[name]) or 0.0
            if name in set_aside:
                if stated < moment:
                    commands.append(SetHoldDeadline(name, deadline_note(moment)))
                continue
            has_left_a_gang = stated > now + 2 * ahead and self.plans.scale_up is not None
            if has_left_a_gang or (stated < moment and stated - ahead / 2 <= now):
                stated = min(moment, now + ahead)
                commands.append(SetHoldDeadline(name, deadline_note(stated)))
            if stated < moment:
                wake = min(wake, stated - ahead / 2)
        # A few at a time, since no release must wait for them.
        await execute_if_permitted(self.executor, commands[:AT_ONCE])
        return now + 0.1 if commands[AT_ONCE:] else wake

    async def stop(self) -> None:
        """Release all but those of gangs, which are the next leader's to finish.

        Nodes of open orders are included, since a hold may have been cut off half way.
        """
        inventory, names = self.provider.inventory(), self.index.held | self.index.ranked
        for name, status in inventory.status.items():
            names |= {machine.node for machine in inventory.pools[name].machines if machine.name in status.orders}
        names -= self.gangs.set_aside()
        await finish_in_time(self.executor.execute(ReleaseNodes(names & self.cache.live.nodes.keys())))

    def _deadline(self, name: str, inventory: Inventory) -> float:
        if name in self._started:
            return self._started[name] + self.timing.max_hold_time
        return self._provision_deadline(name, inventory)

    def _provision_deadline(self, name: str, inventory: Inventory) -> float:
        return provision_deadline(self.cache.live.nodes[name], inventory, self.provision_time)

    def _waiting(self) -> list[_Waiting]:
        pods = self.cache.live.pods
        is_new = self.index.held | self.index.awaiting_pods
        waiting = [
            _Waiting(pods[key], name)
            for key, name in self.destinations.by_pod().items()
            if name in is_new or self.destinations.is_upcoming(name)  # Our marks come a moment after the Node.
        ]
        waiting += [_Waiting(pods[key], "") for key in self.destinations.without_node()]
        in_gangs = self.gangs.waiting_pods()
        return [each for each in waiting if each.pod.key not in in_gangs]

    def _release_times(
        self, deadlines: dict[str, float], waiting: list[_Waiting], inventory: Inventory, now: float
    ) -> dict[str, float]:
        # A node also waits for the pods of other nodes of its purchase, or they would take its spare room and upset
        # their spreads. Those are the pods that are older than its machine.
        made = {name: inventory.by_node[name][1].created if name in inventory.by_node else 0.0 for name in deadlines}
        awaited = {each.node for each in waiting}
        oldest = min((each.pod.created for each in waiting), default=NEVER)
        newest = max((made[name] for name in self._started), default=0.0)
        together = self._together([w for w in waiting if w.node in self._started or w.pod.created <= newest], now)
        unadmitted = {each.node for each in waiting if not self.refusals.can_admit(each.pod)} & self._started.keys()
        brief = min((self._started[name] + _BRIEF_HOLD for name in unadmitted), default=NEVER)
        held_for_drains, of_drains = self.drains().held(), self.drains().new_nodes()

        def release_time(name: str) -> float:
            if name in of_drains:
                return NEVER if name in held_for_drains else now
            if self._awaits_drain(name, inventory):
                return deadlines[name]
            if name not in awaited and oldest > made[name]:
                return now
            times = [deadlines[name]]
            if name in self._started:
                times.append(together)
            if name in unadmitted:
                times.append(brief)
            return min(times)

        return {name: release_time(name) for name in deadlines}

    def _together(self, waiting: list[_Waiting], now: float) -> float:
        """When to open all started nodes at once, if the only pods left are those that holding does not help.

        Those are the pods that cannot be admitted, and those whose spread does not count nodes held for others.
        """
        last = 0.0
        for pod, node in waiting:
            honours_taints = any(spread.honours_taints for spread in constraints_of(pod.template).spreads)
            is_starting = node not in self._started and (node in self.index.held or self.destinations.is_upcoming(node))
            if is_starting or (self.refusals.can_admit(pod) and not honours_taints):
                return NEVER
            last = max(last, self._started.get(node, 0.0))
        if not last:
            return NEVER
        return now if are_nominated(waiting) else last + _LAST_WAIT

    def _awaits_drain(self, name: str, inventory: Inventory) -> bool:
        """Whether the node was bought for a replacement whose drain has yet to begin."""
        if name not in inventory.by_node:
            return False
        pool, machine = inventory.by_node[name]
        status = inventory.status[pool.name]
        plan = status.state.replacement.plan if status.state.replacement else None
        tries = self.drains().replacement
        has_begun = tries.plan == plan and tries.has_begun
        return status.plan_of(machine.name) == plan and not has_begun
