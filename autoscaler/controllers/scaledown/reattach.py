"""Gives a detached pod back to its ReplicaSet once no drain is moving it, whichever leader took its label off."""

from contextlib import suppress
from dataclasses import dataclass

from autoscaler.controllers.commands import Evict, Executor, Reattach, finish_in_time
from autoscaler.controllers.drains import Drains, Phase
from autoscaler.controllers.index import ClusterIndex
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.kube.client import ApiError
from autoscaler.kube.writes import for_each
from autoscaler.model import kinds
from autoscaler.model.clock import NEVER
from autoscaler.planning.state.workloads import would_be_adopted
from autoscaler.runtime.journal import DrainProgressed, Event
from autoscaler.runtime.runner import Controller

_RETRY = 10.0


@dataclass(eq=False)
class ReattachController(Controller):
    activity = "reattaching"

    cache: ClusterCache
    index: ClusterIndex
    drains: Drains
    executor: Executor

    def notice(self, event: Change | Event) -> None:
        if self.index.detached and (
            isinstance(event, DrainProgressed) or getattr(event, "key", "") in self.index.detached
        ):
            self.trigger.fire()

    async def reconcile(self, now: float) -> float:
        moving = {move.pod.key for drain in self.drains.active for move in drain.moves.active}
        evicted = {pod.key for drain in self.drains.active for pod in drain.moves.evicted.values()}
        # The pods of these nodes have been evicted too, though the cache may not show it yet.
        emptied = {name for name, drain in self.drains.by_node().items() if drain.phase >= Phase.EMPTYING}
        evicted |= {
            key for key in self.index.detached if (pod := self.cache.live.pods.get(key)) and pod.node in emptied
        }
        await for_each(self.index.detached - moving - evicted, self._give_back)
        return now + _RETRY if self.index.detached else NEVER

    async def stop(self) -> None:
        await finish_in_time(for_each(set(self.index.detached), self._give_back))

    async def _give_back(self, key: str) -> None:
        if not (pod := self.cache.live.pods.get(key)):
            return
        if would_be_adopted(pod, self.cache.live.workloads[kinds.REPLICA_SET].values()):
            await self.executor.execute(Reattach(pod))
            return
        # No drain waits for it, so it keeps its whole grace period, as it would have if deleted with its ReplicaSet.
        with suppress(ApiError):  # A budget may refuse for now.
            await self.executor.execute(Evict("", pod, pod.template.spec.get("terminationGracePeriodSeconds", 30)))
