"""Finds an order in which pods with several spreads can be bound. Each rule must hold after every single pod."""

from collections.abc import Sequence

import numpy as np

from autoscaler.planning.packing.problem import Ints
from autoscaler.planning.scaleup.pod_classes import PodClass
from autoscaler.planning.scaleup.spread import counts_for
from autoscaler.planning.scaleup.topology import TopologyIndex
from autoscaler.planning.state.constraints import Spread

_DEAD_ENDS = 500


class SpreadCounts:
    """One spread's pods by domain, while pods are added to cells and taken back."""

    def __init__(self, spread: Spread, present: dict[str, int], domains: Sequence[str]) -> None:
        """`present` has the domains that count, and `domains` that of each cell."""
        numbers = {domain: number for number, domain in enumerate(dict.fromkeys([*present, *domains]))}
        self.max_skew = spread.max_skew
        self._counted = len(present) if len(present) >= spread.min_domains else 0
        self._counts = np.array([present.get(domain, 0) for domain in numbers], np.int64)
        self._domain_of = np.array([numbers[domain] for domain in domains])

    def add(self, cell: int, count: int) -> None:
        self._counts[self._domain_of[cell]] += count

    def skews(self) -> Ints:
        """For each cell, the skew that one more pod there would cause."""
        lowest = int(self._counts[: self._counted].min()) if self._counted else 0
        skews: Ints = self._counts[self._domain_of] + 1 - lowest
        return skews


def binding_order(pod_class: PodClass, homes: Sequence[str], topology: TopologyIndex) -> list[int]:
    """`homes` has the node proposed for each pod. Returns their indices, with any that no order lets in at the end."""
    spreads = pod_class.own_spreads
    cells: dict[tuple[str, ...], list[int]] = {}
    for index, name in enumerate(homes):
        labels = topology.nodes[name].labels
        cells.setdefault(tuple(labels.get(spread.term.key, "") for spread in spreads), []).append(index)
    counters = [
        SpreadCounts(spread, counts_for(spread, pod_class, topology), domains)
        for spread, domains in zip(spreads, zip(*cells, strict=True), strict=True)
    ]
    queues = [indices[::-1] for indices in cells.values()]
    path = search(counters, np.array([len(queue) for queue in queues]), len(homes))
    ordered = [queues[cell].pop() for cell in path]
    return ordered + [index for queue in queues for index in queue]


def search(counters: Sequence[SpreadCounts], left: Ints, count: int, patience: int = _DEAD_ENDS) -> list[int]:
    """Cells for up to `count` pods in turn, found depth first. `left` is how many pods each cell may get."""
    count = min(count, int(left.sum()))
    path: list[int] = []
    longest: list[int] = []
    dead_ends: set[bytes] = set()

    def add(cell: int, change: int) -> None:
        left[cell] -= change
        for counter in counters:
            counter.add(cell, change)

    def leads_on(cell: int) -> bool:
        after = left.copy()
        after[cell] -= 1
        return after.tobytes() not in dead_ends

    while len(path) < count and len(dead_ends) < patience:
        allowed = np.flatnonzero(
            np.all([left > 0, *(counter.skews() <= counter.max_skew for counter in counters)], axis=0)
        )
        # The emptiest domains go first, and among those the cell with most still to come.
        skews = np.sum([counter.skews()[allowed] for counter in counters], axis=0)
        cell = next(filter(leads_on, map(int, allowed[np.lexsort((-left[allowed], skews))])), None)
        if cell is not None:
            path.append(cell)
            add(cell, 1)
        elif path:
            longest = max(longest, path.copy(), key=len)
            dead_ends.add(left.tobytes())
            add(path.pop(), -1)
        else:
            break
    return max(longest, path, key=len)
