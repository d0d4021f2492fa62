"""Picks sets of machine types by the relaxation: one more type at a time, and then any swap that pays."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from autoscaler.advice.candidates import Candidate, as_options, is_too_large
from autoscaler.advice.families import Family
from autoscaler.advice.loads import AdvisedLoad
from autoscaler.model.kinds import GPU
from autoscaler.planning.state.relaxation import Relaxation
from autoscaler.providers.retyping import Oddity

_MOST_COMPARED = 48
# A type that is there already wins against one that is cheaper by less than this.
_INERTIA = 0.002
_LEAST_GAIN = 0.0005

Types = frozenset[str]


class _Score(NamedTuple):
    unserved: int
    """The kinds of pod, and the zones of families, that the set leaves without a pool."""
    price: float


class Pick(NamedTuple):
    candidate: Candidate
    machines: float
    """About how many the load needs at its peak."""
    is_needed: bool
    """Whether some pods can use nothing that today's pools and the rules allow."""


class Chooser:
    """A candidate is given by its index. A set of types has, in each family, all of them that it may have."""

    def __init__(self, candidates: Sequence[Candidate], load: AdvisedLoad) -> None:
        self._candidates = candidates
        self._relaxation = relaxation = Relaxation(load.samples, as_options(candidates, load.daemons), load.namespaces)
        self._score = cache(self._score_of)
        # The planner fills the pools of the highest priority, whatever they cost.
        priorities = np.array([each.family.pools[0].priority for each in candidates])[:, None]
        lowest = priorities.min()
        relaxation.caps *= priorities == np.where(relaxation.caps > 0, priorities, lowest).max(axis=0, initial=lowest)
        # The relaxation fills every machine. A real load leaves some partly empty, and large ones waste more.
        mean_load = np.maximum(relaxation.counts[0] @ relaxation.sizes, 1e-9)
        columns = [relaxation.resources.index(name) for name in ("cpu", "memory")]
        share = np.minimum(1, (relaxation.rooms / mean_load)[:, columns].min(axis=1))
        is_new = np.array([not each.is_present for each in candidates])
        self._prices = relaxation.prices * (1 + load.partly_empty * share) * (1 + _INERTIA * is_new)

        self._by_family: defaultdict[Family, list[int]] = defaultdict(list)
        for index, candidate in enumerate(candidates):
            self._by_family[candidate.family].append(index)
        self._too_large = {i for i, each in enumerate(candidates) if is_too_large(each, i, relaxation)}
        self._fixed = {i for i, each in enumerate(candidates) if any(pool.prepaid for pool in each.pools)}
        self._fixed_types = frozenset(candidates[index].name for index in self._fixed)
        allowed = self._fixed.union(*map(self._allowed_in, self._by_family))
        self._needed = set(relaxation.cheapest_for_the_rest(allowed, self._last_resorts()))
        self._allowed = allowed | self._needed
        self._by_type: defaultdict[str, list[int]] = defaultdict(list)
        for index in sorted(self._allowed):
            self._by_type[candidates[index].name].append(index)
        self._servable = relaxation.caps[sorted(self._allowed)].any(axis=0)

    @property
    def allowed_types(self) -> Types:
        return frozenset(self._by_type)

    def worth_comparing(self) -> list[Candidate]:
        return [self._candidates[index] for index in self._indexes(self._worth_comparing())]

    def unbeaten(self) -> list[Candidate]:
        """Those of the allowed candidates that no other of their family beats."""
        return [self._candidates[index] for index in self._unbeaten()]

    def _unbeaten(self) -> list[int]:
        return [i for own in self._by_family.values() for i in self._relaxation.undominated(self._allowed & set(own))]

    def _allowed_in(self, family: Family) -> list[int]:
        candidates, relaxation, own = self._candidates, self._relaxation, self._by_family[family]
        largest_first = sorted((i for i in own if candidates[i].is_present), key=lambda i: -relaxation.prices[i])
        allowed = [i for i in own if not (candidates[i].oddities or candidates[i].is_excluded or i in self._too_large)]
        if not relaxation.allowed[own].any():
            allowed = []  # Nothing is known of the pods that it is for.
        elif family.is_named and allowed:
            allowed = [min(allowed, key=lambda i: (-np.count_nonzero(relaxation.caps[i]), self._poured([i])))]
        for index in largest_first:
            if self._zones([index]) - self._zones(allowed):
                allowed.append(index)
        return allowed

    def _last_resorts(self) -> list[int]:
        """For the pods that nothing else takes. A GPU is one only if the cluster has not settled on a model yet."""
        has_gpus = any(pool.capacity.get(GPU) for family in self._by_family for pool in family.pools)
        tolerated = set() if has_gpus else {Oddity.ACCELERATOR}
        return [index for index, each in enumerate(self._candidates) if each.oddities <= tolerated]

    def _zones(self, indexes: Collection[int]) -> set[tuple[Family, str]]:
        return {(self._candidates[i].family, pool.zone) for i in indexes for pool in self._candidates[i].pools}

    def _poured(self, indexes: Sequence[int]) -> float:
        return self._relaxation.pour(indexes, self._prices).price

    def _indexes(self, types: Collection[str]) -> list[int]:
        return sorted(index for name in types for index in self._by_type[name])

    def _score_of(self, types: Types) -> _Score:
        indexes, caps = self._indexes(types), self._relaxation.caps
        zones = sum(len(family.sources) for family in self._by_family) - len(self._zones(indexes))
        pods = int((self._servable & ~caps[indexes].any(axis=0)).sum())
        # What does not fill a machine gets one of the smallest, which is half empty on average.
        rest = min((self._prices[index] for index in indexes if caps[index].any()), default=0.0) / 2
        return _Score(zones + pods, round(self._poured(indexes) + rest, 9))

    def _worth_comparing(self) -> list[str]:
        """Those that no other beats. Of too many, those that do best alone, and those of the best mix of all."""
        relaxation, candidates = self._relaxation, self._candidates
        best = self._unbeaten()
        if len({candidates[index].name for index in best}) > _MOST_COMPARED:
            used = [i for i, count in zip(best, relaxation.pour(best, self._prices).machines, strict=True) if count]
            alone = sorted(best, key=lambda i: self._poured([i]) / max(1, int(np.count_nonzero(relaxation.caps[i]))))
            best = [*used, *alone[: _MOST_COMPARED // 2], *best[:: 2 * len(best) // _MOST_COMPARED]]
            best += relaxation.cheapest_for_the_rest(best, self._allowed)
        present = [index for index in self._allowed if candidates[index].is_present]
        present.sort(key=lambda index: (-relaxation.prices[index], index))
        for_zones = [min(own) for each in self._by_family.values() if (own := self._allowed.intersection(each))]
        return list(dict.fromkeys(candidates[index].name for index in (*present, *best, *for_zones)))

    def sets(self, most: int) -> Iterator[Types]:
        """The best that is found of each size, while a further type pays. It passes `most` only to serve all pods."""
        names, fixed = self._worth_comparing(), self._fixed_types
        chosen = fixed
        if chosen and not self._score(chosen).unserved:
            yield chosen
        while (before := self._score(chosen)).unserved or len(chosen) < most:
            larger = min((chosen | {name} for name in names if name not in chosen), key=self._score, default=chosen)
            larger = self._after_swaps(larger, names, fixed)
            after = self._score(larger)
            if after.unserved >= before.unserved and after.price >= before.price * (1 - _LEAST_GAIN):
                return
            chosen = larger
            if not after.unserved:
                yield chosen

    def completed(self, preferred: Sequence[str], most: int) -> Types:
        """The first of those types, with whatever else it takes to serve all pods. Empty if that makes too many."""
        names = self._worth_comparing()
        for count in range(len(preferred), 0, -1):
            chosen = self._fixed_types.union(preferred[:count])
            while self._score(chosen).unserved and len(chosen) < most and not chosen.issuperset(names):
                chosen = min((chosen | {name} for name in names if name not in chosen), key=self._score)
            if len(chosen) <= most and not self._score(chosen).unserved:
                return chosen
        return frozenset()

    def _after_swaps(self, chosen: Types, names: Sequence[str], fixed: Types) -> Types:
        while True:
            start = chosen
            for old in sorted(start - fixed):
                chosen = min([chosen, *(chosen - {old} | {new} for new in names if new not in chosen)], key=self._score)
            if chosen == start:
                return chosen

    def picks(self, types: Types) -> list[Pick]:
        """A family gets a type only if that takes pods which the family could have, or to keep its zones."""
        indexes, candidates, relaxation = self._indexes(types), self._candidates, self._relaxation
        poured = relaxation.pour(indexes, self._prices)
        used = {i for i, takes in zip(indexes, poured.takes, strict=True) if takes.any()}
        items: dict[str, Any] = {name: np.zeros_like(self._servable) for name in types}
        for index, takes in zip(indexes, poured.takes, strict=True):
            items[candidates[index].name] |= takes
        for name in types - {candidates[index].name for index in used}:  # It was chosen for what is left over.
            items[name] = relaxation.caps[self._by_type[name]].any(axis=0)
        kept = [i for i in indexes if i in self._fixed or (items[candidates[i].name] & relaxation.allowed[i]).any()]
        for index in indexes:
            if self._zones([index]) - self._zones(kept):
                kept.append(index)
        machines = dict(zip(indexes, poured.machines.tolist(), strict=True))
        return [Pick(candidates[index], machines[index], index in self._needed) for index in sorted(kept)]

    def saving_with(self, oddity: Oddity) -> tuple[float, list[str]]:
        """The share by which the types with that oddity would lower the price of the best mix, and those that do."""
        odd = {i for i, each in enumerate(self._candidates) if each.oddities == {oddity} and i not in self._too_large}
        allowed = self._relaxation.undominated(self._allowed)
        both = self._relaxation.undominated(odd.union(allowed))
        if not (odd and (before := self._poured(allowed))):
            return 0.0, []
        poured = self._relaxation.pour(both, self._prices)
        used = (index for index, count in zip(both, poured.machines, strict=True) if count and index in odd)
        return max(0.0, 1 - poured.price / before), sorted({self._candidates[index].name for index in used})
