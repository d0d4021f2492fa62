"""What may still be bought: the pools' limits and the cluster's, less what the plan has bought so far."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.packing.problem import PLENTY
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode, SimNodes

_MOST_NAMED = 6


def abridged(parts: Sequence[str]) -> list[str]:
    """Few enough for the message of an Event."""
    if len(parts) <= _MOST_NAMED:
        return list(parts)
    return [*parts[: _MOST_NAMED - 1], f"{len(parts) - _MOST_NAMED + 1} more"]


class PoolLimits:
    def __init__(self, cluster: ClusterState, nodes: SimNodes, *, may_buy: bool = True) -> None:
        self._cluster, self.nodes = cluster, nodes
        self._names: dict[str, Iterator[str]] = {}
        bought = Counter(node.pool for node in nodes.values() if node.phase is NodePhase.NEW)
        self.sizes = {name: pool.size + bought[name] for name, pool in cluster.pools.items()}
        self.price = sum(cluster.pools[name].price * count for name, count in bought.items())
        """Of the machines bought so far."""
        most = cluster.options.max_nodes_total
        below_maximum = max(0, most - len(nodes)) if most else PLENTY
        self.nodes_left = below_maximum if may_buy else 0
        """How many more machines may be bought, over all pools."""
        self.headroom = {
            name: 0 if pool.no_growth else max(0, min(self.nodes_left, pool.max_size - self.sizes[name]))
            for name, pool in cluster.pools.items()
        }
        """How many more machines each pool may get."""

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
        if not self.nodes_left:
            most = self._cluster.options.max_nodes_total
            message = f"the cluster is at its maximum of {most} nodes (--max-nodes-total)"
            found.append(Reason(Code.LIMIT_REACHED, message))
        return found

    def new_node(self, pool: str) -> SimNode:
        names = self._names.setdefault(pool, self._cluster.unused_names(f"{pool}-new", self.nodes))
        return self._cluster.templates[pool].build(next(names), NodePhase.NEW)

    def growable(self) -> list[str]:
        """The pools that can grow, best first."""
        pools = [self._cluster.pools[name] for name, count in self.headroom.items() if count]
        return [pool.name for pool in sorted(pools, key=lambda p: (-p.priority, p.price, self.sizes[p.name]))]
