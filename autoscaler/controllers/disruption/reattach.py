"""Gives a detached pod back to its ReplicaSet once no drain is moving it, whichever leader took its label off."""

from dataclasses import dataclass

from autoscaler.controllers.answers import Answer, No, require
from autoscaler.controllers.commands import Evict, Executor, Reattach, finish_in_time
from autoscaler.controllers.disruption.drains import DrainsView
from autoscaler.controllers.disruption.ledger import Ledger, PodEviction
from autoscaler.controllers.disruption.reads import Reader
from autoscaler.controllers.index import ClusterIndex
from autoscaler.kube.cache import Change
from autoscaler.kube.writes import for_each
from autoscaler.model import kinds
from autoscaler.model.clock import NEVER, Clock
from autoscaler.model.pods import Pod
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.workloads import would_be_adopted
from autoscaler.runtime.current import CurrentSettings
from autoscaler.runtime.journal import DrainProgressed, Event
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

    def notice(self, event: Change | Event) -> None:
        is_detached_pod = isinstance(event, Change) and event.key in self.index.detached
        if is_detached_pod or (self.index.detached and isinstance(event, DrainProgressed)):
            self.trigger.fire()

    async def reconcile(self, now: float) -> float:
        moving = {move.pod.key for move in self.drains().moves()}
        answers = await for_each([pod for pod in self._not_evicted() if pod.key not in moving], self._give_back)
        # A budget may refuse for now, and a pod may have changed since it was cached.
        require(*(each for each in answers if not (isinstance(each, No) and (each.is_by_budget or each.is_outdated))))
        return now + _RETRY if self.index.detached else NEVER

    async def stop(self) -> None:
        await finish_in_time(for_each(self._not_evicted(), self._give_back))

    def _not_evicted(self) -> list[Pod]:
        """With a pod that is about to end attached again, its ReplicaSet might delete the successor."""
        writes, pods = self.ledger.outcomes(), (self.live.pods[key] for key in sorted(self.index.detached))
        return [pod for pod in pods if PodEviction.of(pod) not in writes]

    async def _give_back(self, pod: Pod) -> Answer[object]:
        if would_be_adopted(pod, self.live.workloads[kinds.REPLICA_SET].values()):
            return await self.executor.execute(Reattach(pod))
        # No drain waits for it, so it keeps its whole grace period, as it would have if deleted with its ReplicaSet.
        grace_period = pod.template.spec.get("terminationGracePeriodSeconds", 30)
        return await self.executor.execute(Evict("", pod, grace_period, only_if_unchanged=True))
