"""Prices for the pools that have none, in the unit of those that do."""

import difflib
import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec.structs import replace

from autoscaler.inputs.prices import Prices, repeated_in, table_notices_of
from autoscaler.model.capacity_types import SPOT, as_capacity_type
from autoscaler.model.kinds import GPU
from autoscaler.model.pools import Pool
from autoscaler.model.quantities import Resources
from autoscaler.model.reasons import Notice
from autoscaler.model.words import some

# Per hour, in the proportions of the large clouds' on-demand prices.
_UNIT_PRICES = {"cpu": 0.033 / 1000, "memory": 0.0045 / 2**30, GPU: 0.7}
# Of the on-demand price. The clouds give from about 50 to 90 % off.
_SPOT_SHARE = 0.4
_MOST_NAMED = 5
# difflib's measure, from 0 to 1. Two swapped letters in a name of five still reach it.
_ALIKE = 0.75


def estimate(capacity: Resources, capacity_type: str = "") -> float:
    share = _SPOT_SHARE if capacity_type == SPOT else 1
    return round(share * sum(unit * capacity.get(resource, 0) for resource, unit in _UNIT_PRICES.items()), 6)


def scale_estimates(pools: Sequence[Pool]) -> list[Pool]:
    """Known prices may be in any currency. An estimate in another would always win, or always lose."""
    known = [pool for pool in pools if pool.price and not pool.price_is_estimate]
    ratios = [pool.price / guess for pool in known if (guess := estimate(pool.capacity, pool.capacity_type))]
    if not ratios:
        return list(pools)
    # Of two middle ratios the higher, so that a pool does not win for lack of a price.
    scale = statistics.median_high(ratios)
    return [replace(pool, price=round(pool.price * scale, 6)) if pool.price_is_estimate else pool for pool in pools]


def price_warnings(
    pools: Sequence[Pool], prices: Mapping[str, float], types: Collection[str], declared_by: str = "pool"
) -> Iterator[Notice]:
    """`types` are all instance types that the provider has, managed or not. `declared_by` is what declares one."""
    estimated = [pool.name for pool in pools if pool.price_is_estimate]
    if estimated and len(estimated) < len(pools):
        message = (
            f"no price is given for pool {some(estimated, _MOST_NAMED)}; it is estimated from the other pools' prices"
        )
        yield Notice("prices", message)
    if (of_table := table_notices_of(prices)) is not None:
        yield from of_table
        return
    source = prices.source if isinstance(prices, Prices) else Prices.source
    parts = [key.split("/") for key in prices.keys() - set(types)]
    used = {pool.instance_type for pool in pools}
    zones = {name for first, *rest in parts for name in rest if first in used and not as_capacity_type(name)}
    if unknown := sorted(zones - {place for pool in pools for place in pool.places}):
        yield Notice(source, f"no pool is in the zone {some(unknown, _MOST_NAMED)}")
    if twice := sorted(repeated_in(prices)):
        yield Notice(source, f"the prices name {some(twice, _MOST_NAMED)} twice; the later entry counts")
    if misspelt := _misspelt(pools, {key.partition("/")[0] for key in prices}, types):
        yield Notice(source, f"no {declared_by} has the instance type {some(misspelt, _MOST_NAMED)}")


def _misspelt(pools: Sequence[Pool], listed: set[str], types: Collection[str]) -> list[str]:
    """A long list is a catalogue. A name in it is suspect only if it alone resembles a type that the list lacks."""
    spare = {name.casefold(): name for name in listed - set(types)}
    if len(listed) <= len(types):
        return sorted(spare.values())
    lacking = {pool.instance_type for pool in pools} - listed
    matches = (difflib.get_close_matches(name.casefold(), spare, 2, _ALIKE) for name in lacking)
    return sorted({spare[alike[0]] for alike in matches if len(alike) == 1})
