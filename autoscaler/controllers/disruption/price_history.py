"""Remembers the pools' prices, so that pods do not follow a price that goes up and down."""

from collections import deque
from collections.abc import Iterable, Mapping
from itertools import groupby, pairwise

from autoscaler.model.clock import NEVER
from autoscaler.model.pools import Pool

_MEMORY = 8 * 3600.0
_SLOWEST_PLAN = 60.0


class PriceHistory:
    def __init__(self) -> None:
        self._tables: deque[tuple[float, dict[str, float]]] = deque()
        """From when on the pools had which prices. The first may have held for longer than it says."""
        self._watched_since = self._last_seen = -NEVER

    def record(self, pools: Iterable[Pool], now: float, interval: float) -> None:
        """Call it at least once an `interval`. A longer gap means that we were not leading, or saw no cluster."""
        if now > self._last_seen + interval + _SLOWEST_PLAN:
            self._watched_since = now
        self._last_seen = now
        prices = {pool.name: pool.price for pool in pools}
        if not self._tables or prices != self._tables[-1][1]:
            self._tables.append((now, prices))
        while len(self._tables) > 1 and self._tables[1][0] < now - _MEMORY:
            self._tables.popleft()

    def settles_at(self, changes: Mapping[str, int], least_time: float) -> float:
        """When a saving from paying for that many more or fewer machines of each pool can be trusted.

        We must see it last for `least_time`, and twice as long as any spell in which prices lately favoured one side.
        """
        latest = self._tables[-1][1]

        def saves(table: tuple[float, dict[str, float]]) -> bool:
            return sum(count * table[1].get(name, latest[name]) for name, count in changes.items()) < 0

        turns = [next(spell)[0] for _, spell in groupby(self._tables, saves)][1:]
        wait = max([least_time, *(2 * (end - start) for start, end in pairwise(turns))])
        return max(self._watched_since + least_time, max(turns, default=-NEVER) + wait)
