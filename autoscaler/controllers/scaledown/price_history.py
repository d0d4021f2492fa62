"""Remembers the pools' prices, so that pods do not follow a price that goes up and down."""

from collections import deque
from collections.abc import Iterable, Mapping
from itertools import groupby, pairwise

from autoscaler.model.pools import Pool

_MEMORY = 8 * 3600.0


class PriceHistory:
    def __init__(self) -> None:
        self._tables: deque[tuple[float, dict[str, float]]] = deque()
        """From when on the pools had which prices. The first may have held for longer than it says."""

    def record(self, pools: Iterable[Pool], now: float) -> None:
        prices = {pool.name: pool.price for pool in pools}
        if not self._tables or prices != self._tables[-1][1]:
            self._tables.append((now, prices))
        while len(self._tables) > 1 and self._tables[1][0] < now - _MEMORY:
            self._tables.popleft()

    def settles_at(self, changes: Mapping[str, int], least_time: float) -> float:
        """When a saving from paying for that many more or fewer machines of each pool can be trusted.

        It has to last for `least_time`, and for twice as long as any spell for which prices lately favoured one side.
        """
        latest = self._tables[-1][1]

        def saves(table: tuple[float, dict[str, float]]) -> bool:
            return sum(count * table[1].get(name, latest[name]) for name, count in changes.items()) < 0

        turns = [next(spell)[0] for _, spell in groupby(self._tables, saves)][1:]
        if not turns:
            return 0.0
        return turns[-1] + max([least_time, *(2 * (end - start) for start, end in pairwise(turns))])
