"""The cluster's cores, memory, GPUs and price, and the machines of each pattern, against their limits.

As in cluster-autoscaler, a node counts with its capacity, whether or not it belongs to a pool.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from autoscaler.model.capacity_types import SPOT, capacity_type_of
from autoscaler.model.kinds import GPU
from autoscaler.model.nodes import Node
from autoscaler.model.options import Options
from autoscaler.model.pools import MachineState, Pool
from autoscaler.model.quantities import Resources, larger
from autoscaler.model.reasons import Code, Notice, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.packing.problem import Allowance, Floats
from autoscaler.planning.state.commitments import added_price, hourly_price


class Limit(NamedTuple):
    source: str
    unit: str
    least: float
    most: float
    """0 is no limit, as in cluster-autoscaler."""
    resource: str = ""
    """Empty for the price."""
    scale: int = 1
    """How much of the resource makes one unit."""
    gpu_type: str = GPU
    """The resource's own name stands for any type."""
    by_operator_terms: bool = False
    """For the price: whether it is counted without what the cluster's owner has written about the pools."""
    pattern: str = ""
    """If set, it counts the machines of this pool and its clones."""
    only_spot: bool = False

    def amount(self, capacity: Resources, gpu_type: str, pattern: str, capacity_type: str) -> float:
        if self.pattern:
            return float(pattern == self.pattern)
        if self.gpu_type not in (GPU, gpu_type) or (self.only_spot and capacity_type != SPOT):
            return 0.0
        return capacity.get(self.resource, 0) / self.scale


# With --max-spot-share, these are the first two limits.
_SPOT_CORES, _ALL_CORES = 0, 1


def _limits(options: Options, pools: Collection[Pool], *, terms_differ: bool) -> Iterator[Limit]:
    if (share := options.max_spot_share) < 1:
        unit = "% of its cores on spot machines"
        yield Limit(options.source("max-spot-share"), unit, 0, 100 * share, "cpu", 1000, only_spot=True)
        yield Limit("", "cores", 0, 0, "cpu", 1000)
    for pool in (pool for pool in pools if pool.pattern == pool.name):
        unit = f"machines in pool {pool.name} and its clones"
        yield Limit("that pool's max-size", unit, 0, pool.max_size, "machines", pattern=pool.name)
    if options.cores_total:
        yield Limit(options.source("cores-total"), "cores", *options.cores_total, "cpu", 1000)
    if options.memory_total:
        yield Limit(options.source("memory-total"), "GiB of memory", *options.memory_total, "memory", 2**30)
    for name, (least, most) in sorted(options.gpu_total.items()):
        yield Limit(options.source("gpu-total"), f"GPUs of type {name}", least, most, GPU, gpu_type=name)
    if options.max_price_total:
        yield Limit(options.source("max-price-total"), "an hour", 0, options.max_price_total)
    if terms_differ and options.operators_price_cap.most:
        source = "--max-price-total, counted without the node templates and the ConfigMap"
        yield Limit(source, "an hour", 0, options.operators_price_cap.most, by_operator_terms=True)


def waits_for_others(pool: Pool, options: Options) -> bool:
    """Under `--max-spot-share` a plan's spot machines are ordered last, since the others make room for them."""
    return options.max_spot_share < 1 and pool.capacity_type == SPOT


def _by_operator_terms(pool: Pool) -> Pool:
    terms = pool.operator_terms
    return replace(pool, price=terms.price, prepaid=terms.prepaid) if terms else pool


class ClusterTotals:
    """Each array has one entry for each of `limits`, and is empty if none is set."""

    def __init__(self, snapshot: Snapshot, pools: Collection[Pool], options: Options) -> None:
        self._pools = {pool.name: pool for pool in pools}
        self._operators_pools = {pool.name: _by_operator_terms(pool) for pool in pools}
        self.limits = list(_limits(options, pools, terms_differ=self._operators_pools != self._pools))
        self._conventions, self._size_hold = snapshot.conventions, options.size_hold
        self._of_node: dict[str, Floats] = {}
        self._of_machine: dict[str, Floats] = {}
        self._staying = ordered = np.zeros(len(self.limits))
        if self.limits:
            ordered = self._count(snapshot.nodes)
        self.left: Floats = np.array([limit.most or math.inf for limit in self.limits], float) - ordered
        """Below each maximum, with the machines that are still to come and the nodes that are not yet gone."""
        self.spot_share = options.max_spot_share
        if self.spot_share < 1:
            self._lasting = ordered - self.of_nodes(snapshot.nodes) + self._staying
            self.allow_spot(self.most_spot_beside(np.zeros(len(self.limits))))

    def spot_cores(self, added: Floats) -> float:
        return float(added[_SPOT_CORES])

    def room_for_spot(self, added: Floats) -> float:
        """How many of the `added` cores may be on spot machines."""
        return float(self.spot_share * (self._lasting + added)[_ALL_CORES] - self._lasting[_SPOT_CORES])

    def most_spot_beside(self, added: Floats) -> float:
        """How many spot cores may be bought beside the other cores among the `added`. They raise the total too."""
        return (self.room_for_spot(added) - self.spot_share * self.spot_cores(added)) / (1 - self.spot_share)

    def keeps_spot_share(self, bought: Floats, removed: Floats | float = 0.0) -> bool:
        """A share that is too high already is no reason to move a pod, or to buy no other machine."""
        if self.spot_share == 1 or not self.spot_cores(bought):
            return True
        return self.spot_cores(bought - removed) <= self.room_for_spot(bought - removed) + 1e-6

    def allow_spot(self, cores: float) -> None:
        """That many more may be bought from now on."""
        self.left[_SPOT_CORES] = cores

    def _count(self, nodes: Mapping[str, Node]) -> Floats:
        terms = [pool.operator_terms for pool in self._pools.values() if pool.operator_terms]
        unusable = max((each.price_of_unusable_pools for each in terms), default=0.0)
        total = self._priced(lambda pools: hourly_price(pools.values(), {}) + unusable)
        leaving = set()
        for pool in self._pools.values():
            machines = [machine for machine in pool.machines if machine.node in nodes]
            # The pool's nodes may show what it does not declare, and a new node may not report its GPUs yet.
            capacity, labels = pool.capacity, pool.labels
            if pool.operator_terms:
                capacity = larger(capacity, pool.operator_terms.capacity)
            for node in (nodes[machine.node] for machine in machines if not machine.outdated):
                capacity, labels = larger(capacity, node.capacity), node.labels | labels
            self._of_machine[pool.name] = self._amounts(capacity, labels, pool)
            for node in (nodes[machine.node] for machine in machines):
                reported = {name: amount for name, amount in node.capacity.items() if amount}
                self._of_node[node.name] = self._amounts(capacity | reported, labels | node.labels, pool)
            staying = {machine.node for machine in machines if machine.state is not MachineState.LEAVING}
            leaving |= {machine.node for machine in machines} - staying
            total += max(0, pool.size - len(staying)) * self._of_machine[pool.name]
        for name, node in nodes.items():
            if name not in self._of_node:
                self._of_node[name] = self._amounts(node.allocatable | node.capacity, node.labels)
        self._staying = self.of_nodes(name for name in nodes if name not in leaving)
        return total + self.of_nodes(nodes)

    def _priced(self, price: Callable[[Mapping[str, Pool]], float]) -> Floats:
        """The price for each limit on it, worked out from the pools as that limit sees them. 0 for the others."""
        amounts = np.zeros(len(self.limits))
        for index, limit in enumerate(self.limits):
            if not limit.resource:
                amounts[index] = price(self._operators_pools if limit.by_operator_terms else self._pools)
        return amounts

    def unmatched_gpu_types(self) -> Iterator[Notice]:
        """A misspelt type, or pools that lack the label, would leave GPUs without a limit in silence."""
        has_gpus = any(pool.capacity.get(GPU) for pool in self._pools.values())
        for index, limit in enumerate(self.limits):
            if has_gpus and limit.gpu_type != GPU and not any(each[index] for each in self._of_machine.values()):
                message = f"no pool has {limit.unit}; the type {GPU} stands for all GPUs"
                yield Notice(limit.source, message)

    def _amounts(self, capacity: Resources, labels: Mapping[str, str], pool: Pool | None = None) -> Floats:
        gpu_type = self._conventions.gpu_type(labels)
        pattern, capacity_type = (pool.pattern, pool.capacity_type) if pool else ("", capacity_type_of(labels))
        return np.array([limit.amount(capacity, gpu_type, pattern, capacity_type) for limit in self.limits])

    def of_nodes(self, names: Iterable[str]) -> Floats:
        return sum((self._of_node[name] for name in names if name in self._of_node), np.zeros(len(self.limits)))

    def of_machine(self, pool: str, size: int) -> Floats:
        """What one more machine takes, in a pool of that size."""
        price = self._priced(lambda pools: pools[pool].price if size >= pools[pool].prepaid else 0.0)
        return self._of_machine.get(pool, 0.0) + price

    def of_purchases(self, counts: Mapping[str, int]) -> Floats:
        total = self._priced(lambda pools: added_price(pools, counts))
        for name, count in counts.items():
            total += count * self._of_machine.get(name, 0.0)
        return total

    def above_maximum(self, added: Floats, left: Floats) -> list[Reason]:
        """The limits that do not have that much left."""
        permits = Allowance(np.diag(added), left).permits() if self.limits else ()
        return [
            Reason(Code.LIMIT_REACHED, f"the cluster would exceed its maximum of {_words(limit.most, limit)}")
            for limit, count in zip(self.limits, permits, strict=True)
            if not count
        ]

    def below_minimum(self, removed: Floats, earlier: Floats) -> Reason | None:
        """Why that much cannot go on top of the `earlier` removals. Machines that have yet to come do not count."""
        if self._size_hold and self._size_hold.keeps_nodes:
            return Reason(Code.LIMIT_REACHED, f"the cluster keeps its nodes, since {self._size_hold.cause}")
        for limit, amount, rest in zip(self.limits, removed, self._staying - earlier - removed, strict=True):
            if limit.least and amount > 0 and rest < limit.least and not math.isclose(rest, limit.least):
                message = f"the cluster would fall below its minimum of {_words(limit.least, limit)}"
                return Reason(Code.LIMIT_REACHED, message)
        return None


def _words(amount: float, limit: Limit) -> str:
    return f"{amount:.12g} {limit.unit} ({limit.source})"
