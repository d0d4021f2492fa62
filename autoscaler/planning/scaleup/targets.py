"""Where a proposal can put pods: each open node with some room, and each pool that may grow.

A target is an index into the arrays here. A pool's `stock` is how many machines it may still get; a node's is 1.
A pool's unused prepaid machines are a target of their own.
"""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from autoscaler.model.quantities import Resources
from autoscaler.planning.packing.problem import PLENTY, Allowance, Bools, Floats, Ints, how_many_fit
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.pool_limits import PoolLimits
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode, fits
from autoscaler.planning.state.volumes import ATTACHMENTS


class Targets:
    def __init__(
        self,
        cluster: ClusterState,
        nodes: Collection[SimNode],
        pool_limits: PoolLimits,
        sizes: Collection[Resources],
    ) -> None:
        self.resources = sorted({name for size in sizes for name in size})
        least = {name: min(size.get(name, 0) for size in sizes) for name in ("cpu", "memory", "pods")}
        least = {name: amount for name, amount in least.items() if amount}
        usable = [node for node in nodes if not node.is_closed and fits(least, node.room)]
        offers = pool_limits.offers
        self.nodes: Sequence[SimNode] = [*usable, *(cluster.templates[offer.pool].node for offer in offers)]
        self.is_pool: Bools = np.arange(len(self.nodes)) >= len(usable)
        self.is_ready: Bools = np.array([node.phase is NodePhase.READY for node in self.nodes], np.bool_)
        self.stock: Ints = np.array([1] * len(usable) + [offer.count for offer in offers], np.int64)
        self.prices: Floats = np.array([0.0] * len(usable) + [offer.price for offer in offers])
        self.priorities: Ints = np.array([0] * len(usable) + [offer.priority for offer in offers], np.int64)
        self.is_prepaid: Bools = np.array([False] * len(usable) + [offer.is_prepaid for offer in offers], np.bool_)
        uses = np.vstack([np.zeros((len(usable), len(pool_limits.left))), *(offer.uses for offer in offers)])
        self.allowance = Allowance(uses, pool_limits.left)
        """The cluster's limits."""
        unlimited = {name: PLENTY for name in self.resources if name.startswith(ATTACHMENTS)}
        rooms = [cluster.device_claims.room(node, self.resources) for node in self.nodes]
        if unlimited:
            left = map(cluster.volumes.attachments_left, self.nodes)
            rooms = [room | unlimited | attachments for room, attachments in zip(rooms, left, strict=True)]
        self.rooms = self.vectors(rooms)
        self._domains: dict[str, NDArray[np.object_]] = {}

    def vectors(self, amounts: Collection[Resources]) -> Floats:
        rows = [[resources.get(name, 0) for name in self.resources] for resources in amounts]
        return np.array(rows, float).reshape(len(amounts), len(self.resources))

    def domains(self, key: str) -> NDArray[np.object_]:
        """Each target's value of a label, or None."""
        if key not in self._domains:
            self._domains[key] = np.array([node.labels.get(key) for node in self.nodes], object)
        return self._domains[key]

    def within(self, key: str, domains: Collection[str | None]) -> Bools:
        return np.array([domain in domains for domain in self.domains(key)], np.bool_)

    def each_holds(self, size: Resources, cap: Ints) -> Ints:
        """How many of that size one node of each target takes."""
        return np.minimum(cap, how_many_fit(self.rooms, self.vectors([size])))
