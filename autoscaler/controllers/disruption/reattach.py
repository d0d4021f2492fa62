"""Ends the move of a detached pod that no drain is moving, whichever leader took its label off.

As a rule the pod goes back to its ReplicaSet. If that has all its pods Ready, it would then delete the successor, so
the move is finished instead.
"""

from dataclasses import dataclass, field

from autoscaler.controllers.answers import Answer, No, Yes, ask, require
from autoscaler.controllers.commands import Evict, Executor, Reattach, finish_in_time
from autoscaler.controllers.disruption.drains import DrainsView
from autoscaler.controllers.disruption.eligibility import why_not_evict_detached
from autoscaler.controllers.disruption.ledger import Ledger, PodEviction, WriteOutcome
from autoscaler.controllers.disruption.reads import Reader
from autoscaler.controllers.index import ClusterIndex
from autoscaler.kube.cache import Change
from autoscaler.model import kinds
from autoscaler.model.clock import NEVER, Clock
from autoscaler.model.pods import Pod
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.workloads import Workload
from autoscaler.planning.state.workloads import former_replica_set
from autoscaler.runtime.current import CurrentSettings
from autoscaler.runtime.journal import DrainProgressed, DrainUndone, Event
from autoscaler.runtime.runner import Controller

_RETRY = 10.0


@dataclass(eq=False)
class ReattachController(Controller):
    activity = "reattaching"

    clock: Clock
    live: Snapshot
    index: ClusterIndex
    drains: DrainsView
    ledger: Ledger
    reader: Reader
    executor: Executor
    settings: CurrentSettings
    _finish_by: dict[str, float] = field(default_factory=dict)
    """By pod: when to stop trying to finish its move, and reattach it after all."""

    def notice(self, event: Change | Event) -> None:
        if isinstance(event, DrainUndone) and event.pod and event.pod.key in self.index.detached:
            self._finish_by[event.pod.key] = 0.0  # Its drain has tried for long enough.
        is_detached_pod = isinstance(event, Change) and event.key in self.index.detached
        if isinstance(event, Change) and event.kind is kinds.POD and not is_detached_pod:
            self._finish_by.pop(event.key, None)
        if is_detached_pod or (self.index.detached and isinstance(event, DrainProgressed)):
            self.trigger.fire()

    async def reconcile(self, now: float) -> float:
        # One after another, since a pod that is attached again may be the one that lets the next go.
        answers = [await self._end_move(key, now) for key in sorted(self.index.detached) if not self._is_moving(key)]
        # A budget may refuse for now, and a pod may have changed since it was cached.
        require(*(each for each in answers if not (isinstance(each, No) and (each.is_by_budget or each.is_outdated))))
        return now + _RETRY if self.index.detached else NEVER

    async def stop(self) -> None:
        async def end_all() -> None:
            for key in sorted(self.index.detached):
                await self._end_move(key, self.clock.now(), can_wait=False)

        await finish_in_time(end_all())

    def _is_moving(self, key: str) -> bool:
        return any(move.pod.key == key for move in self.drains().moves())

    async def _end_move(self, key: str, now: float, *, can_wait: bool = True) -> Answer[object]:
        if key not in self.index.detached or self._eviction_of(pod := self.live.pods[key]) is WriteOutcome.MADE:
            return Yes(None)
        replica_set = former_replica_set(pod, self.live.workloads[kinds.REPLICA_SET].values())
        if replica_set is None:
            return await self._evict(pod)
        patience = replica_set.min_ready_seconds + self.settings.timing.max_pod_eviction_time
        is_protected = why_not_evict_detached(pod, replica_set, self.live.at(now), self.settings.options)
        if now < self._finish_by.setdefault(key, now + patience) and not is_protected:
            answer = await self._finish(pod, replica_set, now)
            if answer is not None and can_wait:
                return answer
        if self._eviction_of(pod) is not WriteOutcome.NOT_MADE:
            return Yes(None)  # With a pod that is about to end attached again, the successor might be deleted too.
        return await self.executor.execute(Reattach(pod))

    async def _finish(self, pod: Pod, replica_set: Workload, now: float) -> Answer[object] | None:
        """Evict the pod once it has been replaced. None if its successor is not Ready, or the eviction is forbidden."""
        evicted = {write.uid for write in self.ledger.outcomes() if isinstance(write, PodEviction)}
        read = await ask(self.reader.complete_from(replica_set, without=evicted))
        if not isinstance(read, Yes):
            return read
        if read.value == NEVER:
            return None
        if now < read.value:
            self.trigger.fire_in(read.value - now)
            return read
        answer = await self._evict(pod)
        return None if isinstance(answer, No) and not (answer.is_by_budget or answer.is_outdated) else answer

    def _eviction_of(self, pod: Pod) -> WriteOutcome:
        return self.ledger.outcomes().get(PodEviction.of(pod), WriteOutcome.NOT_MADE)

    async def _evict(self, pod: Pod) -> Answer[object]:
        # No drain waits for it, so it keeps its whole grace period, as it would have if its ReplicaSet had deleted it.
        grace_period = pod.template.spec.get("terminationGracePeriodSeconds", 30)
        return await self.executor.execute(Evict("", pod, grace_period, only_if_unchanged=True))
