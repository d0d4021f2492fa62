"""Packs a demand, choosing the method by how many kinds of item are left.

    many      one good bin after another, each from a sample of the items
    some      column generation; fix what the relaxation uses whole, and solve again for the rest
    few       list every pattern, and solve the integer program

Effort is counted in iterations, so equal input gives an equal answer unless the time budget cuts the search short.
"""

import time
from collections.abc import Callable

import numpy as np

from autoscaler.planning.packing.master import Master, Relaxed
from autoscaler.planning.packing.patterns import every_full_pattern, fill
from autoscaler.planning.packing.problem import Bins, Demand, Floats, Ints, Items, Packed, how_many_fit
from autoscaler.planning.packing.program import INFINITY, Program

_MANY_ITEMS = 130
_SAMPLE = 300
_FEW_PATTERNS = 400
_SEARCHES = 160
_FIRST_ROUNDS, _LATER_ROUNDS = 40, 3
# Of two equally priced answers, prefer the one with fewer bins.
_PER_BIN = 1e-4
# Where a limit leaves items out, using little of it counts this many times as much as a low price.
_SCARCITY = 10


def pack(items: Items, bins: Bins, demand: Demand, seconds: float, checkpoint: Callable[[], None]) -> list[Packed]:
    """What is packed is struck off `demand` and off what `bins` has left. `checkpoint` may raise to abort."""
    return _Solver(items, bins, demand, seconds, checkpoint).run()


class _Solver:
    def __init__(
        self, items: Items, bins: Bins, demand: Demand, seconds: float, checkpoint: Callable[[], None]
    ) -> None:
        self.items, self.bins, self.demand, self.checkpoint = items, bins, demand, checkpoint
        self.deadline = time.monotonic() + seconds
        self.rng = np.random.default_rng(0)
        self.prices = bins.prices / (bins.prices.max(initial=0) or 1) + _PER_BIN
        self.caps = np.zeros_like(bins.caps)
        for kind, room in enumerate(bins.rooms):
            self.caps[kind] = np.minimum(bins.caps[kind], how_many_fit(room, items.sizes))
        self.packed: list[Packed] = []

    def run(self) -> list[Packed]:
        if not self.wanted().size:
            return []
        values = self.plain_values()
        while (wanted := self.wanted()).size > _MANY_ITEMS:
            self.take_best_bin(wanted, values)
            # Prices follow what is left. Else the items that suit them best are used up, and the rest pack badly.
            values = 0.7 * values + 0.3 * self.plain_values()
        self.dive(values)
        while (wanted := self.wanted()).size:
            self.take_best_bin(wanted, values)
        return self.packed

    def wanted(self) -> Ints:
        """The items that are still needed, and that some bin in stock can take."""
        self.checkpoint()
        in_stock = self.bins.available() > 0
        possible = self.caps[in_stock].any(axis=0)
        for kind, content in self.bins.fixed_content.items():
            possible |= in_stock[kind] & (content > 0)
        return np.flatnonzero(possible & (self.demand.want() > 0))

    def limits(self, chosen: Ints) -> Ints:
        in_stock = self.bins.available() > 0
        return np.minimum(self.caps[:, chosen], self.demand.want()[chosen]) * in_stock[:, None]

    def fixed_content(self, chosen: Ints) -> tuple[Ints, Ints]:
        kinds = np.array([kind for kind in self.bins.fixed_content if self.bins.stock[kind]], np.int64)
        contents = np.array([self.bins.fixed_content[kind][chosen] for kind in kinds], np.int64)
        return kinds, np.minimum(contents.reshape(len(kinds), len(chosen)), self.demand.want()[chosen])

    def take(self, kind: int, chosen: Ints, pattern: Ints, times: int) -> None:
        bins = self.bins
        counts = [(int(chosen[index]), int(pattern[index])) for index in np.flatnonzero(pattern)]
        for _ in range(min(times, bins.available()[kind])):
            content = {item: got for item, count in counts if (got := self.demand.take(item, count))}
            if not content:
                return
            bins.stock[kind] -= 1
            bins.allowance.left -= bins.allowance.uses[kind]
            self.packed.append(Packed(int(kind), content))

    def plain_values(self) -> Floats:
        """Each item's worth at the prices per resource that the bins that can be bought imply."""
        buyable = self.caps.any(axis=1) & (self.bins.bought if self.bins.bought.any() else True)
        if self.bins.prices[buyable].any():  # A few free bins say nothing of what the others charge.
            buyable &= self.bins.prices > 0
        rooms = np.maximum(self.bins.rooms[buyable], 0)
        largest = np.maximum(np.maximum(rooms.max(axis=0, initial=0), self.items.sizes.max(axis=0)), 1)
        sizes = self.items.sizes / largest
        needed = self.demand.want() @ sizes
        program = Program(np.full(len(rooms), -INFINITY), self.prices[buyable])
        program.add_dense(-needed, (rooms / largest).T, np.ones(len(needed)))
        solved = program.relax()
        # A resource that is not scarce still gets a small price, or the items that need much of it are left for last.
        values: Floats = sizes @ ((solved[1] if solved else 0) + 0.15 * needed / (needed.max() or 1))
        return values

    def search(self, items: Items, limits: Ints, values: Floats, kinds: Ints, start: Ints | None = None) -> Ints:
        start = np.zeros_like(limits[kinds]) if start is None else start
        return fill(items, values, self.bins.rooms[kinds], limits[kinds], start, self.rng)

    def spread_over_bins(self, limits: Ints, searches: int) -> Ints:
        usable = np.flatnonzero(limits.any(axis=1))
        return np.repeat(usable, max(1, searches // max(1, len(usable))))

    def with_scarcity(self, wanted: Ints) -> Floats:
        """The bins' prices, with a charge for each limit that the wanted items would use up."""
        bins, uses = self.bins, self.bins.allowance.uses
        if not (for_sale := bins.bought & (bins.available() > 0)).any():
            return self.prices
        needed = self.demand.want()[wanted] @ self.items.sizes[wanted]
        rooms = bins.rooms[for_sale]
        counts = np.divide(needed, rooms, out=np.zeros_like(rooms), where=rooms > 0).max(axis=1)
        cheapest = int((counts * self.prices[for_sale]).argmin())
        use = uses[for_sale][cheapest]
        is_scarce = counts[cheapest] * use > np.maximum(bins.allowance.left, 0)
        charges = (uses[:, is_scarce] / use[is_scarce]).sum(axis=1) * self.prices[for_sale][cheapest]
        prices: Floats = self.prices + _SCARCITY * charges
        return prices

    def take_best_bin(self, wanted: Ints, values: Floats) -> None:
        prices = self.with_scarcity(wanted)
        if wanted.size > _SAMPLE:
            wanted = np.sort(self.rng.choice(wanted, _SAMPLE, replace=False))
        limits, worth = self.limits(wanted), values[wanted]
        kinds = self.spread_over_bins(limits, 32 if time.monotonic() < self.deadline else 1)
        # Large items count a little extra: the small ones are needed later, to fill gaps.
        patterns = self.search(self.items.subset(wanted), limits, worth**1.1, kinds)
        kinds, patterns = (np.concatenate(p) for p in zip((kinds, patterns), self.fixed_content(wanted), strict=True))
        best = int((patterns @ (worth + 1e-12) / prices[kinds]).argmax())
        used = patterns[best] > 0
        times = (self.demand.want()[wanted][used] // patterns[best][used]).min()
        self.take(kinds[best], wanted, patterns[best], int(times))

    def dive(self, values: Floats) -> None:
        last: tuple[Ints, Master] | None = None
        while (wanted := self.wanted()).size and time.monotonic() < self.deadline:
            items, limits = self.items.subset(wanted), self.limits(wanted)
            master = Master(self.demand, wanted, self.bins, self.prices)
            master.add(*self.fixed_content(wanted))
            if self.finish_exactly(wanted, items, limits, master):
                return
            if last:
                kinds, earlier = last[1].kinds, last[1].patterns[:, np.searchsorted(last[0], wanted)]
                master.add(kinds, np.minimum(earlier, limits[kinds]))
            else:
                kinds = self.spread_over_bins(limits, _SEARCHES)
                master.add(kinds, self.search(items, limits, values[wanted], kinds))
            relaxed = self.generate(items, limits, master, _LATER_ROUNDS if last else _FIRST_ROUNDS)
            before = len(self.packed)
            if relaxed:
                self.fix(wanted, master, relaxed)
            if relaxed is None or len(self.packed) == before:
                return
            promising = master.patterns @ relaxed.values > relaxed.thresholds[master.kinds] * 0.98
            master.kinds, master.patterns = master.kinds[promising], master.patterns[promising]
            last = wanted, master

    def finish_exactly(self, wanted: Ints, items: Items, limits: Ints, master: Master) -> bool:
        listed: list[tuple[Ints, Ints]] = []
        allowed = _FEW_PATTERNS
        for kind in sorted(np.flatnonzero(limits.any(axis=1)), key=lambda kind: -limits[kind].sum()):
            patterns = every_full_pattern(items, self.bins.rooms[kind], limits[kind], 10 * _FEW_PATTERNS)
            if patterns is None or (allowed := allowed - len(patterns)) < 0:
                return False
            listed.append((np.full(len(patterns), kind), patterns))
        for kinds, patterns in listed:
            master.add(kinds, patterns)
        uses = master.round(max(0.1, self.deadline - time.monotonic()))
        if uses is not None:
            # Bins of fixed content first, so that their content is not struck off by another bin's surplus.
            for index in np.flatnonzero(uses):
                self.take(master.kinds[index], wanted, master.patterns[index], int(uses[index]))
        return True

    def generate(self, items: Items, limits: Ints, master: Master, rounds: int) -> Relaxed | None:
        """Add patterns that improve the relaxation, until they stop helping."""
        costs: list[float] = []
        while (relaxed := master.relax()) and len(costs) < rounds and time.monotonic() < self.deadline:
            self.checkpoint()
            costs.append(relaxed.cost)
            if len(costs) > 4 and costs[-5] - costs[-1] < 2e-4 * costs[-1]:
                break
            # Half of the searches start empty. The others rebuild part of a pattern in use, where any gain counts.
            from_empty = self.spread_over_bins(limits, _SEARCHES // 2)
            in_use = np.flatnonzero((relaxed.uses > 1e-9) & limits[master.kinds].any(axis=1))
            parents = self.rng.choice(in_use, _SEARCHES // 2) if in_use.size else in_use
            kinds = np.append(from_empty, master.kinds[parents])
            start = np.zeros_like(limits[kinds])
            start[len(from_empty) :] = self.rng.binomial(master.patterns[parents], 0.6)
            patterns = self.search(items, limits, relaxed.values, kinds, start)
            gains = patterns @ relaxed.values / relaxed.thresholds[kinds] - 1
            best = np.argsort(-gains, kind="stable")[: min(60, int((gains > 1e-6).sum()))]
            master.add(kinds[best], patterns[best])
        return relaxed

    def fix(self, wanted: Ints, master: Master, relaxed: Relaxed) -> None:
        whole = np.floor(relaxed.uses + 1e-6).astype(np.int64)
        if whole.any():
            for index in np.flatnonzero(whole):
                self.take(master.kinds[index], wanted, master.patterns[index], int(whole[index]))
            return
        # Round up the most used patterns, a few at a time while many bins remain, as long as they are needed in full.
        steps = 1 + int(relaxed.uses.sum() / 5)
        for index in np.argsort(-relaxed.uses, kind="stable")[:steps]:
            if relaxed.uses[index] > 1e-6 and (master.patterns[index] <= self.demand.want()[wanted]).all():
                self.take(master.kinds[index], wanted, master.patterns[index], 1)
