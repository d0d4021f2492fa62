"""Remembers the pods that nothing helps, so that they are not proved again until something changes that could."""

from collections.abc import Sequence

from autoscaler.model import kinds
from autoscaler.model.reasons import Reason
from autoscaler.planning.scaleup.pod_classes import PodClass
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.pool_limits import PoolLimits
from autoscaler.planning.state.sim_nodes import SimNode, SimNodes, fits

_FOR_CLAIMS = (
    *(kinds.CLAIM, kinds.VOLUME, kinds.STORAGE_CLASS, kinds.CSI_DRIVER, kinds.STORAGE_CAPACITY, kinds.ATTACHMENT),
    *(kinds.RESOURCE_CLAIM, kinds.RESOURCE_CLAIM_TEMPLATE, kinds.RESOURCE_SLICE, kinds.DEVICE_CLASS),
)


class UnschedulableCache:
    def __init__(self) -> None:
        self._reasons: dict[object, Reason] = {}
        self._pools: object = None
        self._other_objects: object = None
        self._nodes: SimNodes = {}

    def invalidate(self, cluster: ClusterState, nodes: SimNodes, classes: Sequence[PodClass]) -> None:
        """Forget the refusals that a change since the last call may overturn, and those of pods that are gone."""
        if not (self._reasons and classes):
            self._reasons = {}
            return
        pools, other_objects = _surroundings(cluster, nodes)
        changed = [node for name, node in nodes.items() if self._nodes.get(name) is not node]
        is_unchanged = not changed and len(nodes) == len(self._nodes) and other_objects == self._other_objects

        cached = self.lookup(classes) if pools == self._pools else {}
        # A new pending pod counts as a change too: it may be the one that a refused pod has to be near.
        if not is_unchanged or len(cached) < len(classes):
            cached = {pod_class: why for pod_class, why in cached.items() if not _may_fit_now(pod_class, changed)}
        self._reasons = {pod_class.key: reason for pod_class, reason in cached.items()}
        self._pools, self._other_objects, self._nodes = pools, other_objects, nodes

    def lookup(self, classes: Sequence[PodClass]) -> dict[PodClass, Reason]:
        """Those of the classes that are known to be unschedulable, and why."""
        return {pod_class: self._reasons[pod_class.key] for pod_class in classes if pod_class.key in self._reasons}

    def store(
        self, cluster: ClusterState, nodes: SimNodes, classes: Sequence[PodClass], unplaced: dict[str, Reason]
    ) -> None:
        """Remember the refusals, but only if no pod was placed. Otherwise one may have failed for another's sake."""
        if all(pod.key in unplaced for pod_class in classes for pod in pod_class.pods):
            self._reasons |= {pod_class.key: unplaced[pod_class.pods[0].key] for pod_class in classes}
            (self._pools, self._other_objects), self._nodes = _surroundings(cluster, nodes), nodes


def _surroundings(cluster: ClusterState, nodes: SimNodes) -> tuple[object, object]:
    """What the pools can give, and the other objects that a refusal depends on."""
    pool_limits = PoolLimits(cluster, nodes)
    pools: list[object] = [cluster.totals.left.tolist()]
    pools += [(template.node, pool_limits.obstacle(name)) for name, template in cluster.templates.items()]
    return pools, [cluster.namespaces, *(cluster.snapshot.of(kind) for kind in _FOR_CLAIMS)]


def _may_fit_now(pod_class: PodClass, changed: Sequence[SimNode]) -> bool:
    """Only room on a changed node can help a plain pod. Any change at all may help the others."""
    return not pod_class.is_plain or any(fits(pod_class.size, node.room) for node in changed)
