"""The hand-over: moves pending pods to the nodes that were bought for them, by nomination. We never bind a pod.

The scheduler keeps a nominated pod's room free and tries that node first, but drops the nomination whenever the pod
fails to schedule. So it is set as soon as the Node registers, and renewed until shortly after the node is usable.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from msgspec.structs import replace

from autoscaler.controllers.commands import AnnotateMachine, AnnotateNode, Command, Executor, Nominate
from autoscaler.controllers.index import ClusterIndex
from autoscaler.controllers.plans import LatestPlans
from autoscaler.controllers.runtime.runner import Controller
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.kube.client import lacks_permission
from autoscaler.kube.writes import for_each
from autoscaler.model import kinds, marks
from autoscaler.model.clock import NEVER, Clock, next_after
from autoscaler.model.errors import ClusterError
from autoscaler.model.pods import Pod
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.protocol import DaemonProvider, Inventory, Refused
from autoscaler.reporting.journal import Event, Joined, Journal, Landed, Nominated, NominationEnded, Planned

# Each nomination that is dropped makes the scheduler try the other pods again, which drops theirs. Renewing in the
# middle of that keeps it going for ever, with most nominations off at any moment. So we wait for this long a pause.
_QUIET = 0.1
# Once no nomination is left, the scheduler needs only this long to finish its tries.
_LAST_TRIES = 0.02
_FORBIDDEN_PAUSE = 60.0


class HandOverPhase(Enum):
    """Of one node's hand-over. It is derived from the cluster, so a new leader carries on where the last one was."""

    STARTING = auto()
    """Nominations are kept up until the node is usable."""
    OPEN = auto()
    """They are kept up a little longer, until the scheduler has tried each pod again."""
    OVER = auto()


@dataclass
class Nomination:
    plan: str
    node: str
    since: float = 0.0
    """When it was first written."""


@dataclass(eq=False, kw_only=True)
class NominationController(Controller):
    activity = "nominating"

    clock: Clock
    cache: ClusterCache
    index: ClusterIndex
    provider: DaemonProvider
    plans: LatestPlans
    executor: Executor
    journal: Journal
    hand_over_time: float
    provision_time: float

    _wanted: dict[str, Nomination] = field(default_factory=dict)
    _usable_since: dict[str, float] = field(default_factory=dict)
    _paused_until: float = 0.0
    _renewed_at: float = 0.0

    def overlay(self, snapshot: Snapshot) -> None:
        """Put into a snapshot the nominations that are being renewed, so that the next plan keeps their places."""
        for key, nomination in self._wanted.items():
            if (pod := snapshot.pods.get(key)) and self._may_nominate(pod):
                snapshot.pods[key] = replace(pod, nominated=nomination.node)

    def notice(self, event: Change | Event) -> None:
        if isinstance(event, Planned) and event.quick:
            self.trigger.fire()
        elif isinstance(event, Change) and event.kind is kinds.NODE and event.old is None:
            self.trigger.fire()  # Its pods must be nominated before its startup taint goes, and cannot wait for a plan.
        elif isinstance(event, Change) and event.kind is kinds.POD and event.key in self._wanted:
            self._nominated_pod_changed(event)

    def _nominated_pod_changed(self, change: Change) -> None:
        old, new, now = change.old, change.new, self.clock.now()
        if not (isinstance(new, Pod) and new.is_pending):
            nomination = self._wanted.pop(change.key)
            if isinstance(new, Pod) and new.node:
                seconds = now - nomination.since if nomination.since else 0.0
                self.journal.record(Landed(pod=new, planned_node=nomination.node, seconds=seconds))
            self.trigger.fire_in(1)
        elif new.nominated != self._wanted[change.key].node:
            if isinstance(old, Pod) and old.nominated:
                self._paused_until = now + self._pause_after_drop(now)
            self.trigger.fire_in(self._paused_until - now)

    def _pause_after_drop(self, now: float) -> float:
        if now - self._renewed_at < _LAST_TRIES:  # We renewed too soon for a slow scheduler.
            return 2 * _QUIET
        pods = self.cache.live.pods
        return _QUIET if any(pods[key].nominated for key in self._wanted if key in pods) else _LAST_TRIES

    async def reconcile(self, now: float) -> float:
        if not (planned := self.plans.scale_up):
            return NEVER
        self._note_usable(planned, now)
        inventory = self.provider.inventory()
        places = self._places(planned, inventory, now)
        try:
            await for_each(self._mark_registered(inventory, set(places.values()), now), self._execute)
            self._wanted = {
                key: known
                if (known := self._wanted.get(key)) and known.node == node
                else Nomination(planned.plan.id, node)
                for key, node in places.items()
                if node in self.index.awaiting_pods and key in self.index.unschedulable
            }
            await for_each(self._misplaced(), self._nominate)
            await for_each(self._finish(planned, now), self._execute)
        except ClusterError as error:
            if not lacks_permission(error):
                raise
            self._paused_until = now + _FORBIDDEN_PAUSE
        if self._misplaced():
            return max(self._paused_until, self.clock.now() + _LAST_TRIES)
        waits = self.hand_over_time, self.provision_time
        return next_after(now, *(since + wait for since in self._usable_since.values() for wait in waits))

    def _note_usable(self, planned: Planned, now: float) -> None:
        usable = (self.index.awaiting_pods & planned.snapshot.nodes.keys()) - planned.plan.arriving.keys()
        self._usable_since = {name: self._usable_since.get(name, now) for name in usable}

    def _phase(self, node: str, now: float) -> HandOverPhase:
        if node not in self._usable_since:
            return HandOverPhase.STARTING
        return HandOverPhase.OPEN if now < self._usable_since[node] + self.hand_over_time else HandOverPhase.OVER

    def _places(self, planned: Planned, inventory: Inventory, now: float) -> dict[str, str]:
        """By pod: the new Node that it is planned for."""
        plan, nodes = planned.plan, self.cache.live.nodes
        upcoming = plan.arriving | {purchase.node: purchase.pool for purchase in plan.create}
        real_names = {name: name for name in (*upcoming, *self.index.awaiting_pods) if name in nodes}
        # The plan knows a Node that registered after it by a made-up name. Any such name of its pool will do.
        made_up = [name for name in upcoming if name not in nodes and name not in inventory.by_node]
        for name in sorted(nodes.keys() - planned.snapshot.nodes.keys() - upcoming.keys()) if made_up else ():
            pool = inventory.by_node[name][0].name if name in inventory.by_node else ""
            if alias := next((candidate for candidate in made_up if upcoming[candidate] == pool), None):
                made_up.remove(alias)
                real_names[alias] = name
        return {
            key: name
            for planned_name, name in real_names.items()
            if self._phase(name, now) is not HandOverPhase.OVER
            for key in self.plans.pods_planned_on.get(planned_name, ())
            if key in self.index.unschedulable
        }

    def _mark_registered(self, inventory: Inventory, destinations: set[str], now: float) -> Iterator[Sequence[Command]]:
        """Mark each new Node, before its first nomination, and link it and its Machine to their plan."""
        unmarked = destinations - self.index.awaiting_pods
        for name, status in inventory.status.items():
            pool, new = inventory.pools[name], status.orders.keys() - status.plans.keys()
            for machine in pool.machines if new else ():
                if machine.name in new and machine.node in self.cache.live.nodes:
                    order, node = status.orders[machine.name], machine.node
                    awaiting = {marks.AWAITING_PODS: "true"} if order.for_pods or node in unmarked else {}
                    unmarked.discard(node)
                    joined = Joined(plan=order.plan, pool=pool, machine=machine.name, node=node, seconds=now - order.at)
                    yield [
                        AnnotateNode(node, {marks.PLAN: order.plan, **awaiting}),
                        AnnotateMachine(machine.name, order.plan, then=joined),
                    ]
        yield from ([AnnotateNode(node, {marks.AWAITING_PODS: "true"})] for node in unmarked)

    def _finish(self, planned: Planned, now: float) -> Iterator[Sequence[Command]]:
        """Take the mark off nodes that have their pods. One that never got any keeps it, to be removed early."""
        awaited = {nomination.node for nomination in self._wanted.values()}
        awaited |= {self.cache.live.pods[key].nominated for key in self.index.unschedulable}
        reserved = set(planned.plan.reserved.values())
        for name, since in self._usable_since.items():
            is_used = name in reserved or not self.index.never_used(name)
            if name not in awaited and (is_used or now >= since + self.provision_time):
                yield [AnnotateNode(name, {marks.AWAITING_PODS: None})]

    async def _execute(self, commands: Sequence[Command]) -> None:
        for command in commands:
            try:
                await self.executor.execute(command)
            except ClusterError as error:
                if not lacks_permission(error):  # The executor has reported that. The rest may still be allowed.
                    raise

    def _may_nominate(self, pod: Pod) -> bool:
        """Any other nomination is the scheduler's own, for a preemption."""
        return not pod.nominated or pod.nominated in self.index.awaiting_pods

    def _misplaced(self) -> list[str]:
        """The pods whose nomination has to be set, changed or cleared."""
        return [key for key in self.index.unschedulable if self._is_misplaced(key)] if self.index.awaiting_pods else []

    def _is_misplaced(self, key: str) -> bool:
        pod, wanted = self.cache.live.pods[key], self._wanted.get(key)
        return self._may_nominate(pod) and pod.nominated != (wanted.node if wanted else "")

    async def _nominate(self, key: str) -> None:
        if self.clock.now() < self._paused_until or key not in self.index.unschedulable or not self._is_misplaced(key):
            return
        pod, wanted = self.cache.live.pods[key], self._wanted.get(key)
        try:
            await self.executor.execute(Nominate(pod, wanted.node if wanted else ""))
        except Refused:
            return  # The cache is a moment behind.
        self._renewed_at = self.clock.now()
        if not wanted:
            self.journal.record(NominationEnded(pod=pod))
        elif not wanted.since:
            wanted.since = self._renewed_at
            self.journal.record(Nominated(plan=wanted.plan, pod=pod, node=wanted.node))
