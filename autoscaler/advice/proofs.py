"""Has a real plan or replay prove each set of types that is proposed."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from autoscaler.advice.choice import Chooser, Types
from autoscaler.advice.families import type_of
from autoscaler.advice.limits import with_limits
from autoscaler.advice.loads import AdvisedLoad, Progress
from autoscaler.advice.result import Proved
from autoscaler.model.pools import Pool
from autoscaler.providers.retyping import Retyped, slug

# A further type, or any change at all, must save this share.
_LEAST_SAVING = 0.001
_PLENTY = 5000
_MOST_SETS = 7

_T = TypeVar("_T")


class TriedSet(NamedTuple):
    pools: list[Retyped]
    proved: Proved

    @property
    def types(self) -> list[str]:
        return sorted({type_of(each.pool) for each in self.pools})


class _Prover:
    """Tells the progress over as many proofs as there can be."""

    def __init__(self, load: AdvisedLoad, chooser: Chooser, on_progress: Progress, expected: int) -> None:
        self._load, self._chooser, self._on_progress, self._expected = load, chooser, on_progress, expected
        self._turns = itertools.count()

    def prove(self, pools: Sequence[Pool] | None) -> Proved:
        turn = next(self._turns)
        self._on_progress(min(1, turn / self._expected))
        return self._load.prove(pools, lambda share: self._on_progress(min(1, (turn + share) / self._expected)))

    def attempt(self, types: Types) -> TriedSet:
        pools = _named(with_limits(self._chooser.picks(types)), self._load.pools)
        tried = TriedSet(pools, self.prove([each.pool for each in pools]))
        used = {type_of(each.pool) for each in pools if tried.proved.machines.get(each.pool.name)}
        # A type that got no machine is dropped, unless some pool would then be left without a successor.
        fewer = frozenset[str]() if self._load.is_history else self._chooser.completed(sorted(used), len(types) - 1)
        if fewer and fewer >= used:
            return better(self.attempt(fewer), tried, self._load)
        return tried

    def liked_by_a_plan(self) -> list[str]:
        """The types that a plan over many buys. Those on which it spends most come first."""
        candidates = self._chooser.worth_comparing()
        pools = [replace(pool, min_size=0, max_size=_PLENTY) for each in candidates for pool in each.pools]
        machines, spent = self.prove(pools).machines, defaultdict[str, float](float)
        for pool in (pool for pool in pools if pool.name in machines):
            spent[type_of(pool)] += pool.price * machines[pool.name]
        return sorted(spent, key=lambda name: -spent[name])


def try_sets(load: AdvisedLoad, chooser: Chooser, most: int, on_progress: Progress) -> tuple[Proved, list[TriedSet]]:
    """Today's pools, and sets of more and more types, each of which does better than the one before."""
    sets = _first_and_last(list(chooser.sets(most)), _MOST_SETS)
    prover = _Prover(load, chooser, on_progress, 1 + (len(sets) if load.is_history else min(most, _MOST_SETS) + 2))
    today = prover.prove(None)
    if not load.is_history:
        # The relaxation does not see that pods and machines come whole. A plan is quick enough to be asked too.
        liked = prover.liked_by_a_plan()
        largest = min(most, len(liked))
        sizes = [*range(max(map(len, sets), default=0) + 1, largest), largest]
        more = (chooser.completed(liked[:size], most) for size in _first_and_last(sizes, _MOST_SETS + 1 - len(sets)))
        sets = list(dict.fromkeys([*sets, *filter(None, more)]))
    steps: list[TriedSet] = []
    for each in sorted(map(prover.attempt, sets), key=lambda each: (len(each.types), each.proved.cost)):
        if not steps or better(steps[-1], each, load) is each:
            steps = [*(step for step in steps if len(step.types) < len(each.types)), each]
    on_progress(1.0)
    return today, steps


def _first_and_last(items: list[_T], count: int) -> list[_T]:
    return items if len(items) <= count else [*items[: count - 1], items[-1]]


def better(simpler: TriedSet, other: TriedSet, load: AdvisedLoad) -> TriedSet:
    """Pods that do not run are cheap, so those count first. In a replay, a few end while any machine boots."""
    fewer, more = sorted((simpler, other), key=lambda each: each.proved.pods_without_node)
    least = fewer.proved.pods_without_node
    if more.proved.pods_without_node > (1.5 * least + 2 if load.is_history else least):
        return fewer
    return other if other.proved.cost < simpler.proved.cost * (1 - _LEAST_SAVING) else simpler


def _named(pools: Sequence[Retyped], today: Sequence[Pool]) -> list[Retyped]:
    """A new pool is called by its type and zone, where that tells it from all others."""
    short = [slug(f"{each.pool.instance_type}-{each.pool.zone}") for each in pools]
    taken = {pool.name for pool in today}
    return [
        each._replace(pool=replace(each.pool, name=name))
        if each.machine_type and short.count(name) == 1 and name not in taken and len(name) <= len(each.pool.name) + 9
        else each
        for each, name in zip(pools, short, strict=True)
    ]
