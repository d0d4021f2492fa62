"""Which nodes may be replaced, and from which pools.

With `--consolidate replace`, any node may give way to any cheaper machines. With `repack` too, a node that stands in
for a better pool gives way to that pool. Only a return to a higher priority may cost more than it saves.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from autoscaler.model.capacity_types import SPOT
from autoscaler.model.options import Consolidate
from autoscaler.model.pods import PodTemplate
from autoscaler.model.selectors import tolerates, wants_node
from autoscaler.planning.scaledown.removal_rules import reschedulable_pods
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.fallbacks import Shortage, has_delivered, room_for_return
from autoscaler.planning.state.pool_limits import PoolLimits
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode, fits


class Scope(NamedTuple):
    nodes: set[str]
    pools: dict[str, int]
    """The most machines that each pool may get. The others get none."""
    must_save: bool = True


@contextmanager
def buying_only(cluster: ClusterState, most: Mapping[str, int]) -> Iterator[None]:
    """Meanwhile no pool gets more machines than that."""
    before = cluster.pools
    cluster.pools = {
        name: replace(pool, max_size=min(pool.max_size, pool.size + most.get(name, 0))) for name, pool in before.items()
    }
    try:
        yield
    finally:
        cluster.pools = before


class Scopes:
    def __init__(
        self,
        cluster: ClusterState,
        shortages: Mapping[str, Shortage],
        avoided_nodes: Collection[str],
        avoided_pools: Collection[str],
    ) -> None:
        self._cluster, self._shortages = cluster, shortages
        self._suits: dict[tuple[PodTemplate, str], bool] = {}
        self.in_turn: list[Scope] = []
        self.fell_back: set[str] = set()
        """The nodes that were bought during the shortage of a pool to which their pods could now return."""
        self.untried: set[str] = set()
        """The pools that have yet to show that they deliver."""
        if cluster.options.consolidate not in (Consolidate.REPACK, Consolidate.REPLACE):
            return
        offers = PoolLimits(cluster, cluster.nodes).offers
        growable = {offer.pool for offer in offers}.difference(avoided_pools)
        nodes = [node for node in cluster.nodes.values() if node.pool and node.name not in avoided_nodes]
        self.in_turn = self._returns(nodes, growable)
        wanted = {*shortages, *(name for scope in self.in_turn for name in scope.pools)} & growable
        self.untried = {name for name in wanted if not has_delivered(cluster.pools[name], shortages.get(name))}
        if cluster.options.consolidate is Consolidate.REPLACE:
            anything = Scope({node.name for node in nodes}, {name: cluster.pools[name].max_size for name in growable})
            self.in_turn = [*(scope for scope in self.in_turn if not scope.must_save), anything]

    def _returns(self, nodes: Collection[SimNode], growable: Collection[str]) -> list[Scope]:
        """One scope for each priority that pods can leave for a higher one, and a last for those that would save."""
        cluster, shortages = self._cluster, self._shortages
        pools = [cluster.pools[name] for name in growable]
        lowest = min((pool.priority for pool in cluster.pools.values()), default=0)
        pools = [p for p in pools if p.priority > lowest or p.prepaid or p.capacity_type == SPOT or p.name in shortages]
        if not pools:
            return []
        by_priority: defaultdict[int, Scope] = defaultdict(lambda: Scope(set(), {}, must_save=False))
        cheaper = Scope(set(), {})
        for node in (node for node in nodes if node.phase is NodePhase.READY):
            own, machine = cluster.machines[node.name]
            rooms = {p.name: room for p in pools if (room := room_for_return(p, own, machine, shortages.get(p.name)))}
            higher = {name: room for name, room in rooms.items() if cluster.pools[name].priority > own.priority}
            if self._could_return(node, higher):
                # Prepaid machines come before any priority, so the pods might else be moved a second time.
                prepaid = {p.name: p.prepaid - p.size for p in pools if p.prepaid > p.size}
                scope, rooms = by_priority[own.priority], prepaid | higher
            elif self._could_return(node, rooms):
                scope = cheaper
            else:
                continue
            scope.nodes.add(node.name)
            scope.pools.update({name: max(room, scope.pools.get(name, 0)) for name, room in rooms.items()})
            if any(shortages[name].covers(machine) for name in rooms.keys() & shortages.keys()):
                self.fell_back.add(node.name)
        scopes = [by_priority[priority] for priority in sorted(by_priority)]
        if cheaper.nodes:
            scopes.append(cheaper)
        return scopes

    def _could_return(self, node: SimNode, pools: Collection[str]) -> bool:
        """By arithmetic, which spares the scheduler a question at every plan about pods that can never return."""
        if not pools:
            return False
        pods = reschedulable_pods(node, self._cluster)
        return bool(pods) and all(any(self._suit(pod.template, pool) for pool in pools) for pod in pods)

    def _suit(self, template: PodTemplate, pool: str) -> bool:
        if (template, pool) not in self._suits:
            new, spec = self._cluster.templates[pool].node, template.spec
            self._suits[template, pool] = (
                fits(template.requests, new.room)
                and tolerates(spec, new.taints)
                and wants_node(spec, new.name, new.labels)
            )
        return self._suits[template, pool]
