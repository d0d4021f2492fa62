"""Gives the advised pools their minimums and maximums, so that a zone is bounded as it is today.

Its maximums together allow about the same spending. Its minimums keep at least as many nodes, cores and memory.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from autoscaler.advice.choice import Pick
from autoscaler.advice.families import Family
from autoscaler.model.pools import Pool
from autoscaler.providers.retyping import Retyped

# A node reports less memory than a catalogue lists, and that is no reason for one more.
_SLACK = 0.9


def with_limits(picks: Sequence[Pick]) -> list[Retyped]:
    by_family = defaultdict(list)
    for pick in picks:
        by_family[pick.candidate.family].append(pick)
    return [each for family, own in by_family.items() for each in _of_family(family, own)]


def _of_family(family: Family, picks: Sequence[Pick]) -> Iterator[Retyped]:
    needs = {pick: pick.machines * pick.candidate.pools[0].price for pick in picks}
    budget = _most_spent(family.pools)
    # What the load needs of each type comes first, and they share the rest evenly.
    spare = max(0.0, budget - sum(needs.values())) / len(picks)
    whole = max(budget, sum(needs.values())) or 1.0
    for zone in (source.zone for source in family.sources):
        today = [pool for pool in family.pools if pool.zone == zone]
        advised = [(pick, each) for pick in picks for each in pick.candidate.zones if each.pool.zone == zone]
        kept = {each.pool.name for _, each in advised}
        dropped = [pool for pool in today if pool.name not in kept]
        minimums = _minimums(dropped, [each.pool for _, each in advised])
        most_nodes = sum(pool.max_size for pool in today)
        for pick, each in advised:
            pool = each.pool
            if not dropped and len(advised) == len(today):
                yield each
                continue
            most = math.ceil(_most_spent(today) * (needs[pick] + spare) / whole / (pool.price or 1) - 1e-9)
            most = max(1, min(most, max(most_nodes, math.ceil(2 * pick.machines))))
            if spare or pick.is_needed:  # Its pods may all have to run in this zone.
                most = max(most, math.ceil(pick.machines))
            least = pool.min_size + minimums.get(pool.name, 0)
            most = max(most if most_nodes else 0, least, pool.size, pool.prepaid)
            yield each._replace(pool=replace(pool, min_size=least, max_size=most))


def _most_spent(pools: Sequence[Pool]) -> float:
    return sum(pool.price * pool.max_size for pool in pools)


def _minimums(dropped: Sequence[Pool], advised: Sequence[Pool]) -> dict[str, int]:
    """Those of the dropped pools go to the one pool that makes up for them at the lowest price."""
    if not (nodes := sum(pool.min_size for pool in dropped)):
        return {}
    cores, memory = (sum(pool.min_size * pool.capacity[name] for pool in dropped) for name in ("cpu", "memory"))

    def count(pool: Pool) -> int:
        return math.ceil(max(nodes, cores / pool.capacity["cpu"], _SLACK * memory / pool.capacity["memory"]))

    best = min(advised, key=lambda pool: count(pool) * pool.price)
    return {best.name: count(best)}
