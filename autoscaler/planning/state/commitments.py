"""What a pool costs when its first machines are paid for whether they run or not."""

from collections.abc import Iterable, Mapping

from autoscaler.model.pools import Pool


def billed_machines(pool: Pool, change: int = 0) -> int:
    """How many machines are paid for once the pool's size has changed by that much."""
    return max(pool.size + change, pool.prepaid)


def hourly_price(pools: Iterable[Pool], changes: Mapping[str, int]) -> float:
    """Of these pools, once their sizes have changed by that much."""
    return sum(pool.price * billed_machines(pool, changes.get(pool.name, 0)) for pool in pools)


def added_machines(pools: Mapping[str, Pool], changes: Mapping[str, int]) -> dict[str, int]:
    """By pool: how many more machines are paid for after the changes, or how many fewer."""
    return {name: billed_machines(pools[name], n) - billed_machines(pools[name]) for name, n in changes.items()}


def added_price(pools: Mapping[str, Pool], changes: Mapping[str, int]) -> float:
    return sum(pools[name].price * count for name, count in added_machines(pools, changes).items())
