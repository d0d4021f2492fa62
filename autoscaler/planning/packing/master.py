"""The covering program: how often to use each known pattern."""

from dataclasses import dataclass

import numpy as np

from autoscaler.planning.packing.problem import Bins, Demand, Floats, Ints
from autoscaler.planning.packing.program import INFINITY, Program

# Prices are scaled to at most 1, so leaving an item out never pays.
_LEFT_OUT = 20.0


@dataclass
class Relaxed:
    cost: float
    uses: Floats
    values: Floats
    """What covering one more of each item would be worth."""
    thresholds: Floats
    """What a pattern must be worth, for each bin, to improve the solution."""


class Master:
    """Rows: one for each item, for each shared supply, for each bin's stock, and for each limit of the allowance."""

    def __init__(self, demand: Demand, chosen: Ints, bins: Bins, prices: Floats) -> None:
        self._prices = prices
        supplies, supply = np.unique(demand.supply[chosen], return_inverse=True)
        covered = np.concatenate([demand.own[chosen], demand.spare[supplies]]).astype(float)
        scale = np.maximum(bins.allowance.uses.max(axis=0), 1e-12)
        self._uses, self._first_limit = bins.allowance.uses / scale, len(covered) + len(bins.stock)
        stock = np.append(bins.stock, np.maximum(bins.allowance.left, 0) / scale)
        self._count, self._first_bin, self._height = len(chosen), len(covered), len(covered) + len(stock)
        self._program = Program(
            np.append(covered, np.full(len(stock), -INFINITY)), np.append(np.full(len(covered), INFINITY), stock)
        )
        self._program.add_dense(np.full(len(covered), _LEFT_OUT), np.eye(len(covered), self._height))
        extras = -np.eye(self._count, self._height)
        extras[np.arange(self._count), self._count + supply] = 1
        self._program.add_dense(np.zeros(self._count), extras, demand.extra[chosen].astype(float))
        self._first_pattern = self._program.width
        self._known: set[tuple[int, bytes]] = set()
        self.kinds = np.zeros(0, np.int64)
        """The bin of each pattern."""
        self.patterns = np.zeros((0, self._count), np.int64)

    def add(self, kinds: Ints, patterns: Ints) -> None:
        new = []
        for index in np.flatnonzero(patterns.any(axis=1)):
            if (key := (int(kinds[index]), patterns[index].tobytes())) not in self._known:
                self._known.add(key)
                new.append(index)
        kinds, patterns = kinds[new], patterns[new]
        matrix = np.zeros((len(new), self._height))
        matrix[:, : self._count] = patterns
        matrix[np.arange(len(new)), self._first_bin + kinds] = 1
        matrix[:, self._first_limit :] = self._uses[kinds]
        self._program.add_dense(self._prices[kinds], matrix)
        self.kinds, self.patterns = np.append(self.kinds, kinds), np.vstack([self.patterns, patterns])

    def relax(self) -> Relaxed | None:
        if (solved := self._program.relax()) is None:
            return None
        cost, variables, duals = solved
        thresholds = self._prices - duals[self._first_bin : self._first_limit] - self._uses @ duals[self._first_limit :]
        return Relaxed(cost, variables[self._first_pattern :], np.maximum(duals[: self._count], 0), thresholds)

    def round(self, seconds: float) -> Ints | None:
        return self._program.round(self._first_pattern, seconds)
