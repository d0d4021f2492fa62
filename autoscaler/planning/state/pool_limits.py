"""What may still be bought: the pools' limits and the cluster's, less what the plan has bought so far."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from autoscaler.model.reasons import Code, Reason
from autoscaler.model.words import count
from autoscaler.planning.packing.problem import PLENTY, Allowance, Floats
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.commitments import added_price
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode, SimNodes

_MOST_NAMED = 6
_ONE_NODE = np.ones(1)


def abridged(parts: Sequence[str]) -> list[str]:
    """Few enough for the message of an Event."""
    if len(parts) <= _MOST_NAMED:
        return list(parts)
    return [*parts[: _MOST_NAMED - 1], f"{len(parts) - _MOST_NAMED + 1} more"]


@dataclass(frozen=True)
class Offer:
    """Machines of one pool that may be bought on equal terms."""

    pool: str
    count: int
    """The most, if nothing else is bought."""
    price: float
    priority: int
    is_prepaid: bool
    uses: Floats
    """What each takes of `PoolLimits.left`."""


class PoolLimits:
    def __init__(
        self, cluster: ClusterState, nodes: SimNodes, *, may_buy: bool = True, for_minimums: bool = False
    ) -> None:
        self._cluster, self.nodes = cluster, nodes
        self._names: dict[str, Iterator[str]] = {}
        bought = Counter(node.pool for node in nodes.values() if node.phase is NodePhase.NEW)
        self.sizes = {name: pool.size + bought[name] for name, pool in cluster.pools.items()}
        self.price = added_price(cluster.pools, bought)
        """Of the machines bought so far."""
        self._node_limits = list(self._limits_on_nodes(for_minimums=for_minimums))
        self.nodes_left = max(0, min((left for left, _ in self._node_limits), default=PLENTY)) if may_buy else 0
        """How many more machines may be bought, over all pools."""
        self.left: Floats = np.append(self.nodes_left, cluster.totals.left - cluster.totals.of_purchases(bought))
        """Below each of the cluster's maximums: of nodes, and then of its totals."""
        self.offers = [offer for name in cluster.pools for offer in self._offers_of(name) if offer.count > 0]
        if any(offer.is_prepaid for offer in self.offers):
            # What is paid for anyway is filled first, so it ranks with the best pool and is cheaper than that.
            best = max(offer.priority for offer in self.offers)
            self.offers = [replace(offer, priority=best) if offer.is_prepaid else offer for offer in self.offers]
        self.headroom = dict.fromkeys(cluster.pools, 0)
        """How many more machines each pool may get, if no other gets any."""
        for offer in self.offers:
            self.headroom[offer.pool] += offer.count

    def _limits_on_nodes(self, *, for_minimums: bool) -> Iterator[tuple[int, Reason]]:
        """How many more machines each allows, and what to say once that is none."""
        options = self._cluster.options
        if options.no_purchases:
            yield 0, options.no_purchases
        if most := options.max_nodes_total:
            message = f"the cluster is at its maximum of {most} nodes ({options.source('max-nodes-total')})"
            yield most - len(self.nodes), Reason(Code.LIMIT_REACHED, message)
        if (hold := options.size_hold) and not for_minimums:
            pools = self._cluster.pools.values()
            sizes = {pool.name: pool.size for pool in pools} if hold.sizes is None else hold.sizes
            size = sum(max(sizes.get(pool.name, 0), pool.min_size) for pool in pools)
            message = f"the cluster is held at {count(size, 'machine')}, since {hold.cause}"
            yield size - sum(self.sizes.values()), Reason(Code.LIMIT_REACHED, message)

    def _offers_of(self, name: str) -> Iterator[Offer]:
        pool, size, left = self._cluster.pools[name], self.sizes[name], self.left
        most = 0 if pool.no_growth else pool.max_size - size
        prepaid = max(0, min(most, pool.prepaid - size))
        for stock, is_prepaid in ((prepaid, True), (most - prepaid, False)):
            if stock > 0:
                price = 0.0 if is_prepaid else pool.price
                if self._cluster.totals.limits:
                    uses = np.append(1.0, self._cluster.totals.of_machine(name, size if is_prepaid else size + prepaid))
                    permitted = min(stock, int(Allowance(uses[None], left).permits()[0]))
                else:  # The same, at a tenth of the cost.
                    uses, permitted = _ONE_NODE, min(stock, int(left[0]))
                yield Offer(name, permitted, price, pool.priority, is_prepaid, uses)
                left = left - permitted * uses

    def obstacle(self, name: str) -> Reason | None:
        """Why the pool cannot grow."""
        return next(iter(self._obstacles(name)), None)

    def why_not(self, pools: Collection[str]) -> Reason | None:
        """Why a pod waits that a new node of any of these pools would take. None if they can all grow."""
        obstacles = list(dict.fromkeys(obstacle for name in sorted(pools) for obstacle in self._obstacles(name)))
        if not obstacles:
            return None
        # A size limit comes first in the list of codes, and a backoff before the other states of a pool.
        obstacles.sort(key=lambda obstacle: list(Code).index(obstacle.reason))
        causes = "; ".join(abridged([obstacle.message for obstacle in obstacles]))
        return Reason(obstacles[0].reason, f"a new machine would help, but {causes}")

    def _obstacles(self, name: str) -> list[Reason]:
        """The pool's own, which names it once, and then the cluster's."""
        pool, found = self._cluster.pools[name], []
        if held := pool.no_growth:
            is_named = re.search(rf"\bpool {re.escape(name)}(?![\w-])", held.message)
            found.append(held if is_named else Reason(held.reason, f"pool {name}: {held.message}"))
        elif self.sizes[name] >= pool.max_size:
            return [Reason(Code.LIMIT_REACHED, f"pool {name} is at its max-size of {pool.max_size}")]
        found += [reason for left, reason in self._node_limits if left <= 0]
        totals = self._cluster.totals
        return found + totals.above_maximum(totals.of_machine(name, self.sizes[name]), self.left[1:])

    def new_node(self, pool: str) -> SimNode:
        names = self._names.setdefault(pool, self._cluster.unused_names(f"{pool}-new", self.nodes))
        return self._cluster.templates[pool].build(next(names), NodePhase.NEW)

    def best_first(self) -> list[Offer]:
        return sorted(self.offers, key=lambda offer: (-offer.priority, offer.price, self.sizes[offer.pool]))


def with_minimums(cluster: ClusterState, nodes: SimNodes) -> SimNodes:
    """Adds the machines that the pools lack of their minimums, as far as the cluster's limits allow."""
    for name, pool in cluster.pools.items():
        if pool.size < pool.min_size:
            pool_limits = PoolLimits(cluster, nodes, for_minimums=True)
            lacking = min(pool_limits.headroom[name], pool.min_size - pool.size)
            nodes = nodes | {node.name: node for node in map(pool_limits.new_node, [name] * lacking)}
    return nodes
