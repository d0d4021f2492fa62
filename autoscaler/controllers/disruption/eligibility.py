"""May this node go now, and if not, why? Nothing outside this file answers that, from the first plan to the deletion.

`Eligibility.why_not` speaks of the node. The functions at the end speak of its pods, each at its own moment of a
drain. Whether the pods fit elsewhere is the scheduler's question, and when it is a pod's turn is that of `moves.py`.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from msgspec import structs

from autoscaler.controllers.disruption import replacement
from autoscaler.controllers.disruption.cluster import Cluster, has_ended
from autoscaler.controllers.disruption.drains import DrainsView
from autoscaler.controllers.disruption.phases import Drain, Stop, Tainting
from autoscaler.controllers.disruption.price_history import PriceHistory
from autoscaler.controllers.disruption.steps import NodeState
from autoscaler.controllers.disruption.timers import Timers
from autoscaler.controllers.index import ClusterIndex
from autoscaler.controllers.owners import OwnerKey
from autoscaler.model import marks
from autoscaler.model.clock import NEVER
from autoscaler.model.nodes import Node
from autoscaler.model.options import Consolidate, Options
from autoscaler.model.outages import kept_by_outage
from autoscaler.model.plan import Plan, Removal, size_changes
from autoscaler.model.pods import Owner, Pod
from autoscaler.model.pools import Machine, MachineState, Pool
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import format_time
from autoscaler.model.workloads import Workload
from autoscaler.planning.state.commitments import added_machines
from autoscaler.planning.state.drainability import blocker
from autoscaler.planning.state.health import unhealthy
from autoscaler.planning.state.move_limits import why_no_moves
from autoscaler.planning.state.workloads import workload_of
from autoscaler.providers.protocol import DaemonProvider, Inventory, PoolStatus
from autoscaler.runtime.current import CurrentSettings
from autoscaler.runtime.health import CLUSTER_UNHEALTHY, Brakes
from autoscaler.runtime.plans import LatestPlans

STOPS = (Code.PAUSED, Code.CONSOLIDATION_OFF, Code.MOVES_NOT_ALLOWED)
"""Somebody has said stop, or may have meant to. Nothing is wrong with the drain itself."""


class Objection(NamedTuple):
    reason: Reason
    until: float = NEVER
    """When it ends by itself."""


def _objection(code: Code, message: str, until: float = NEVER) -> Objection:
    return Objection(Reason(code, message), until)


@dataclass(eq=False, kw_only=True)
class Eligibility:
    live: Snapshot
    index: ClusterIndex
    provider: DaemonProvider
    plans: LatestPlans
    drains: DrainsView
    timers: Timers
    brakes: Brakes
    settings: CurrentSettings

    _unhealthy: Reason | None = None
    _prices: PriceHistory = field(default_factory=PriceHistory)
    # Of the latest plan:
    _planned_at: float = 0.0
    _replaced: list[str] = field(default_factory=list)
    _prices_settle_at: float = 0.0

    def check_cluster(self) -> None:
        """Call it before a series of questions. It is too slow to do for each node."""
        unready = unhealthy(self.live, list(self.provider.inventory().pools.values()), self.settings.options)
        self.brakes.set(CLUSTER_UNHEALTHY, unready.message if unready else "")
        self._unhealthy = unready or kept_by_outage(self.live, moving=())

    def note_plan(self, plan: Plan, snapshot: Snapshot, inventory: Inventory) -> None:
        now = self._planned_at = snapshot.taken_at
        self.timers.update(plan, snapshot.nodes, now)
        self._prices.record(inventory.pools.values(), now, self.settings.timing.resync_interval)
        purchases, removals = replacement.steps_of(plan)
        self._replaced, self._prices_settle_at = [removal.node for removal in removals], 0.0
        is_requested = all(snapshot.nodes[name].is_removal_requested for name in self._replaced)
        if not (is_requested or replacement.is_for_priority(plan, inventory)):
            # A node's timer also runs while nobody asks whether it is needed, so it cannot show that a price has held.
            own_times = (inventory.pools[removal.pool].unneeded_time for removal in removals)
            least_time = max(self.settings.timing.settling_time if own is None else own for own in own_times)
            added = added_machines(inventory.pools, size_changes(purchases, removals))
            self._prices_settle_at = self._prices.settles_at(added, least_time)

    def why_not(self, node: Node, now: float, cause: str = "", drain: Drain | None = None) -> Objection | None:
        """It answers three questions, each by what is given.

        Without a `cause`: may a plan remove the node at all? With the cause that the latest plan has for that: may
        its drain start? With its `drain`, whose timers are behind it: may that go on?
        """
        if drain:
            return self._why_never(node) or _taken_back(node, cause, drain)
        if cause == "replacement":
            return self._why_not_replace(node, now)
        return self._why_not_alone(node, now, cause)

    def why_not_again(self, removal: Removal, now: float) -> Objection | None:
        """For a node whose replacement has been bought. Its timers are behind it, but not an earlier drain."""
        node = self.live.nodes.get(removal.node)
        return self._after_failure(removal.node, removal.machine, now) or (self._in_doubt(node, now) if node else None)

    def why_call_off(self, removal: Removal, now: float) -> Reason | None:
        """For the same node: whether the settings no longer let it be replaced."""
        node, pool = self.live.nodes.get(removal.node), self.provider.inventory().pools.get(removal.pool)
        if node is None or pool is None:
            return None
        return self._stop(node, pool) or why_no_move(node, removal.cause, pool, self.settings.options, now)

    def _why_not_alone(self, node: Node, now: float, cause: str) -> Objection | None:
        if objection := self._why_never(node):
            return objection
        inventory = self.provider.inventory()
        pool, machine = inventory.by_node[node.name]
        objection = self._why_not_plan(node, pool, machine, inventory.status[pool.name], now)
        if objection or not cause:
            return objection
        return self._why_not_start(node, pool, machine, cause, now)

    def _why_never(self, node: Node) -> Objection | None:
        """What holds at any stage."""
        inventory = self.provider.inventory()
        if node.name not in inventory.by_node:
            return _objection(Code.NOT_MANAGED, "it belongs to no pool that we manage")
        pool, _ = inventory.by_node[node.name]
        if reason := self._stop(node, pool) or self._unhealthy or node.scale_down_disabled:
            return Objection(reason)
        if reason := inventory.status[pool.name].no_drain:
            return Objection(reason)
        if pending := [key for key in self.plans.pods_planned_on.get(node.name, ()) if key in self.index.unschedulable]:
            return _objection(Code.NEEDED, f"pending pod {pending[0]} is to run here")
        return None

    def _stop(self, node: Node, pool: Pool) -> Reason | None:
        """For the cluster, or for the node's pool."""
        if stop := self.settings.options.why_not_remove(is_requested=node.is_removal_requested):
            return stop
        of_pool = self.provider.inventory().status[pool.name].no_drain
        return of_pool if of_pool and of_pool.reason is Code.PAUSED else None

    def _why_not_plan(
        self, node: Node, pool: Pool, machine: Machine, status: PoolStatus, now: float
    ) -> Objection | None:
        state, timing = status.state, self.settings.timing
        if state.replacement and status.plan_of(machine.name) == state.replacement.plan:
            replaced = ", ".join(state.replacement.nodes)
            return _objection(Code.NEEDED, f"bought by plan {state.replacement.plan} to replace {replaced}")
        if objection := self._after_failure(node.name, machine.name, now):
            return objection
        if node.is_removal_requested or self.index.never_used(node.name):
            return None
        after_growth, after_shrinking = state.grown + timing.delay_after_add, state.shrunk + timing.delay_after_delete
        if now < (until := max(after_growth, after_shrinking)):
            change = "grew" if until == after_growth else "shrank"
            message = f"pool {pool.name} {change} lately, and waits until {format_time(until)}"
            return _objection(Code.RECENTLY_CHANGED, message, until)
        return None

    def _why_not_start(self, node: Node, pool: Pool, machine: Machine, cause: str, now: float) -> Objection | None:
        if machine.state is MachineState.LEAVING or node.name in self.drains().by_node():
            return _objection(Code.LEAVING, "it is being removed already")
        if cause == "empty" and self.index.last_used.get(node.name, 0.0) > self._planned_at:
            return _objection(Code.NOT_EMPTY, "it has had a pod since the plan was made")
        if node.is_removal_requested:  # Also as part of a replacement, it waits for no timer.
            cause = "requested"
        since = self.timers.since(node.name, now)
        if now < (due := since + self.timers.unneeded_time(node, pool, cause)):
            state = "unready" if cause == "unready" else "unneeded"
            message = f"{state} since {format_time(since)}; it goes at {format_time(due)} if that lasts"
            return _objection(Code.NOT_UNNEEDED_LONG_ENOUGH, message, due)
        if in_doubt := self._in_doubt(node, now):
            return in_doubt
        if cause in ("repack", "replacement") and (resting := self._resting(node, now)):
            return resting
        # All that is left of `no_shrink` here is that the provider has not yet seen the pool's last change.
        return Objection(pool.no_shrink) if pool.no_shrink else None

    def _why_not_replace(self, node: Node, now: float) -> Objection | None:
        """One replacement goes at a time, and its nodes go together, once the prices behind it have held."""
        if self.provider.inventory().replacement:
            return _objection(Code.REPLACEMENT_UNDER_WAY, "another replacement is under way")
        own, settled = self._why_not_alone(node, now, "replacement"), self._prices_settle_at
        if now < settled and (own is None or own.until < settled):
            message = f"prices have yet to be seen to hold; it is replaced at {format_time(settled)}"
            return _objection(Code.NOT_UNNEEDED_LONG_ENOUGH, f"{message} if the saving lasts", settled)
        if own:
            return own
        for name in self._replaced:
            other = self.live.nodes.get(name)
            if other and (held := self._why_not_alone(other, now, "replacement")):
                message = f"to be replaced with {name}, which waits: {held.reason.message}"
                return _objection(held.reason.reason, message, held.until)
        return None

    def _after_failure(self, node: str, machine: str, now: float) -> Objection | None:
        drains = self.drains()
        setback = drains.setbacks.get(node)
        if setback and any(pod.node == node for pod in self.index.owned.of_owner(setback.owner)):
            message = f"{setback.reason.message}; not tried again until that changes, or until"
            return _objection(setback.reason.reason, f"{message} {format_time(setback.lapses)}", setback.lapses)
        if (cooldown := drains.cooldowns.get(machine)) and now < cooldown.until:
            message = f"{cooldown.reason.message}; not tried again before {format_time(cooldown.until)}"
            return _objection(cooldown.reason.reason, message, cooldown.until)
        if recovery := drains.recoveries.get(node):
            message = "its drain ended in the middle of a move; it stays until those pods have ready successors"
            return _objection(Code.BLOCKED_BY_POD, f"{message}, or until {format_time(recovery.deadline)}")
        return None

    def _in_doubt(self, node: Node, now: float) -> Objection | None:
        """An earlier leader may have sent an eviction that has yet to land, and that no read can show."""
        for recovery in self.drains().recoveries.values():
            if now >= recovery.in_doubt_until:
                continue
            for owner in filter(None, map(OwnerKey.of, self._pods_on(node))):
                if recovery.owners is None or owner in recovery.owners:
                    message = f"an earlier leader was moving pods of {owner.kind} {owner.namespace}/{owner.name}"
                    until = recovery.in_doubt_until
                    return _objection(Code.RESTING, f"{message}, which rests until {format_time(until)}", until)
        return None

    def _resting(self, node: Node, now: float) -> Objection | None:
        drains = self.drains()
        if node.name in drains.due_together or not drains.moved_at:
            return None
        moved = {workload_of(pod.template, self.live) for pod in self._pods_on(node)} & drains.moved_at.keys()
        if not moved:
            return None
        workload = max(sorted(moved), key=drains.moved_at.__getitem__)
        if now >= (until := drains.moved_at[workload] + self.settings.timing.settling_time):
            return None
        return _objection(Code.RESTING, f"{workload} was moved lately, and rests until {format_time(until)}", until)

    def _pods_on(self, node: Node) -> list[Pod]:
        return [self.live.pods[key] for key in self.index.workloads.get(node.name, ())]


def _taken_back(node: Node, cause: str, drain: Drain) -> Objection | None:
    if cause == "requested" and not node.is_removal_requested:
        return _objection(Code.SCALE_DOWN_DISABLED, f"the request to remove node {node.name} was taken back")
    if not isinstance(drain, Tainting) and not node.has_taint(marks.DRAIN_TAINT):
        return _objection(Code.SCALE_DOWN_DISABLED, f"somebody took the taint {marks.DRAIN_TAINT} off the node")
    return None


def why_no_move(node: Node, cause: str, pool: Pool, options: Options, now: float) -> Reason | None:
    """Before each move: whether the settings, with the disruption windows and budgets, still allow one."""
    if node.is_removal_requested:
        return None
    if options.consolidate is Consolidate.EMPTY:
        return Reason(Code.NOT_EMPTY, "it runs pods, and only empty nodes may go now")
    return None if cause == "unready" else why_no_moves(pool, options, now)


def why_not_evict(pod: Pod, cluster: Cluster, now: float) -> Reason | None:
    """At each pod's turn: whether it has become one that keeps its node."""
    return blocker(pod, cluster.live.at(now), cluster.options)


def why_not_evict_detached(pod: Pod, replica_set: Workload, live: Snapshot, options: Options) -> Reason | None:
    """The same once its successor is ready. That it has no controller by then is our own doing."""
    owner = Owner(replica_set.kind.api_version, replica_set.kind.name, replica_set.name, replica_set.uid)
    return blocker(structs.replace(pod, template=replace(pod.template, owner=owner)), live, options)


def why_not_empty(read: NodeState, cluster: Cluster, now: float) -> Stop | None:
    """After the moves, and again before the deletion: whether a pod is there that no proof has found a place for."""
    if read.unreadable:
        return Stop(Reason(Code.BLOCKED_BY_POD, read.unreadable))
    for pod in read.pods:
        # An expendable pod that tolerates every taint comes straight back, and must not hold the node for ever.
        is_expendable = cluster.is_expendable(pod) and not why_not_evict(pod, cluster, now)
        if not (pod.template.is_daemon or is_expendable or has_ended(pod, now)):
            message = f"pod {pod.key} is on the node, and was not part of the proof"
            return Stop(Reason(Code.BLOCKED_BY_POD, message), pod, successor=pod)  # It may be one that has come back.
    return None
