"""Steers by nomination the pods whose new node is not held, and those that cannot be admitted to a held one.

The scheduler keeps a nominated pod's room free and tries that node first, but drops the nomination whenever the pod
fails to schedule. So it is set as soon as the Node registers, and renewed until shortly after the node is open.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from autoscaler.controllers.answers import Answer, No, Yes, require_if_permitted
from autoscaler.controllers.commands import AnnotateNode, Executor, Nominate, execute_if_permitted
from autoscaler.controllers.destinations import Destinations
from autoscaler.controllers.handover.admission import Refusals
from autoscaler.controllers.handover.spread_nominations import SpreadNominations
from autoscaler.controllers.index import ClusterIndex
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.kube.writes import for_each
from autoscaler.model import kinds, marks
from autoscaler.model.clock import NEVER, Clock, next_after
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Pod
from autoscaler.planning.state.provisioning_requests import is_requested_room
from autoscaler.runtime.journal import Event, Journal, Landed, Nominated, NominationEnded, NotAdmitted, Planned
from autoscaler.runtime.plans import LatestPlans
from autoscaler.runtime.runner import Controller

# Each nomination that is dropped makes the scheduler try the other pods again, which drops theirs. Renewing in the
# middle of that keeps it going for ever, with most nominations off at any moment. So we wait for this long a pause.
_QUIET = 0.1
# Once no nomination is left, the scheduler needs only this long to finish its tries.
_LAST_TRIES = 0.02
_FORBIDDEN_PAUSE = 60.0


@dataclass(eq=False, kw_only=True)
class NominationController(Controller):
    activity = "nominating"

    clock: Clock
    cache: ClusterCache
    index: ClusterIndex
    plans: LatestPlans
    destinations: Destinations
    refusals: Refusals
    executor: Executor
    journal: Journal
    hand_over_time: float
    provision_time: float

    _wanted: dict[str, str] = field(default_factory=dict)
    """By pod: the node that it should be nominated to."""
    _announced: dict[str, str] = field(default_factory=dict)
    """The same for the nominations that are in the journal, which hears of no renewal."""
    _open_since: dict[str, float] = field(default_factory=dict)
    """By new node: since when it has been usable, and not held."""
    _paused_until: float = 0.0
    _renewed_at: float = 0.0

    def __post_init__(self) -> None:
        self._spreads = SpreadNominations(self.cache, self.index, self.destinations)

    def notice(self, event: Change | Event) -> None:
        if isinstance(event, NotAdmitted) or (isinstance(event, Planned) and event.quick):
            self.trigger.fire()
        elif isinstance(event, Landed):
            self.trigger.fire_in(1)
        elif isinstance(event, Change) and isinstance(event.old, Node) and isinstance(event.new, Node):
            if _state(event.old) != _state(event.new):
                self.trigger.fire()
        elif isinstance(event, Change) and event.kind is kinds.POD and event.key in self._wanted:
            self._nominated_pod_changed(event)

    def _nominated_pod_changed(self, change: Change) -> None:
        old, new, now = change.old, change.new, self.clock.now()
        if not (isinstance(new, Pod) and new.is_pending):
            del self._wanted[change.key]
            self.trigger.fire_in(1)
        elif new.nominated != self._wanted[change.key]:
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
        open_nodes = (
            name for name in self.index.awaiting_pods - self.index.held if not self.destinations.is_upcoming(name)
        )
        self._open_since = {name: self._open_since.get(name, now) for name in open_nodes}
        places = {key: node for key, node in self.destinations.by_pod().items() if self._needs(key, node, now)}
        self._wanted = self._spreads.choose(places)
        for key in places.keys() - self._wanted.keys():
            self.destinations.steer(key, places[key])
        self._announced = {key: node for key, node in self._announced.items() if key in self._wanted}
        answers = [each for each in await for_each(self._misplaced(), self._nominate) if each is not None]
        if any(isinstance(answer, No) and answer.lacks_permission for answer in answers):
            self._paused_until = now + _FORBIDDEN_PAUSE
        require_if_permitted(*answers)
        await execute_if_permitted(self.executor, self._finish(planned, now))
        if self._misplaced():
            return max(self._paused_until, self.clock.now() + _LAST_TRIES)
        waits = self.hand_over_time, self.provision_time
        return next_after(now, *(since + wait for since in self._open_since.values() for wait in waits))

    def _needs(self, key: str, node: str, now: float) -> bool:
        """Nominations are kept up a little after the node has opened, until the scheduler has tried each pod again."""
        if node not in self.index.awaiting_pods:
            return False
        if node in self.index.held:
            return not self.refusals.can_admit(self.cache.live.pods[key])
        return now < self._open_since.get(node, NEVER) + self.hand_over_time

    def _finish(self, planned: Planned, now: float) -> Iterator[AnnotateNode]:
        """Take the mark off nodes that have their pods. One that never got any keeps it, to be removed early."""
        awaited = {*self._wanted.values(), *(self.cache.live.pods[key].nominated for key in self.index.unschedulable)}
        reserved = {node for key, node in planned.plan.reserved.items() if not is_requested_room(key)}
        for name, since in self._open_since.items():
            is_used = name in reserved or not self.index.never_used(name)
            if name not in awaited and (is_used or now >= since + self.provision_time):
                yield AnnotateNode(name, {marks.AWAITING_PODS: None})

    def _may_nominate(self, pod: Pod) -> bool:
        """Any other nomination is the scheduler's own, for a preemption."""
        if not pod.nominated:
            return True
        return pod.nominated in self.index.awaiting_pods and marks.ANY_HOLD not in pod.tolerated_holds

    def _misplaced(self) -> list[str]:
        """The pods whose nomination has to be set, changed or cleared."""
        return [key for key in self.index.unschedulable if self._is_misplaced(key)] if self.index.awaiting_pods else []

    def _is_misplaced(self, key: str) -> bool:
        pod = self.cache.live.pods[key]
        return self._may_nominate(pod) and pod.nominated != self._wanted.get(key, "")

    async def _nominate(self, key: str) -> Answer[object] | None:
        """None if there is nothing to do as the pod is now."""
        if self.clock.now() < self._paused_until or key not in self.index.unschedulable or not self._is_misplaced(key):
            return None
        pod, node, planned = self.cache.live.pods[key], self._wanted.get(key, ""), self.plans.scale_up
        if node and planned and self._announced.get(key) != node:
            self._announced[key] = node
            self.destinations.steer(key, node)
            self.journal.record(Nominated(plan=planned.plan.id, pod=pod, node=node))
        answer = await self.executor.execute(Nominate(pod, node))
        if isinstance(answer, No) and answer.is_outdated:
            return None  # The cache is a moment behind.
        if isinstance(answer, Yes):
            self._renewed_at = self.clock.now()
            if not node:
                self.journal.record(NominationEnded(pod=pod))
        return answer


def _state(node: Node) -> tuple[str, bool]:
    return node.hold, marks.AWAITING_PODS in node.annotations
