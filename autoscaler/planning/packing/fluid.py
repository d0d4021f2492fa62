"""A lower bound: the cost of a demand if items could be poured into fractions of bins."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autoscaler.planning.packing.problem import Bins, Floats, Ints, how_many_fit
from autoscaler.planning.packing.program import INFINITY, Program

_MANY_ITEMS = 200
_STEP = 1.01


class GroupLimit(NamedTuple):
    items: Sequence[int]
    most: Ints
    """[B]: how many of these items, all told, one bin takes."""


class Poured(NamedTuple):
    price: float
    bins: Floats
    """[B]: how many of each are used."""
    amounts: Floats
    """[B, n]: how much of each item they take."""


def lower_bound(sizes: Floats, counts: Ints, bins: Bins, limits: Sequence[GroupLimit] = ()) -> float | None:
    """None if even then the demand does not fit. The allowance is ignored, which can only lower the bound."""
    poured = pour(sizes, counts, bins, limits, exact=len(sizes) <= _MANY_ITEMS)
    return poured.price if poured else None


def pour(
    sizes: Floats, counts: Ints | Floats, bins: Bins, limits: Sequence[GroupLimit] = (), *, exact: bool = True
) -> Poured | None:
    """Unless it is `exact`, similar items are merged, and the result's `amounts` are of the merged ones."""
    caps = np.minimum(bins.caps.reshape(len(bins.rooms), len(sizes)), how_many_fit(bins.rooms[:, None], sizes))
    scale = np.maximum(bins.rooms.max(axis=0, initial=0), 1)
    sizes, rooms, amounts = sizes / scale, np.maximum(bins.rooms, 0) / scale, counts.astype(float)
    # Each limit adds an item without size, as numerous as its group, which needs that many places in bins.
    group_caps = [limit.most * caps[:, limit.items].any(axis=1) for limit in limits]
    group_counts = [counts[list(limit.items)].sum() for limit in limits]
    if not exact:
        # A resource that is plentiful in every bin would only split the groups.
        demands = (amounts @ sizes) / np.maximum(rooms, 1e-9)
        sizes = sizes * (demands >= 0.3 * demands.max(axis=1, keepdims=True)).any(axis=0)
        sizes, amounts, caps = _merge_by_proportions(sizes, amounts, caps)
    first_capped = 0 if exact else len(sizes)
    sizes = np.vstack([sizes, np.zeros((len(limits), sizes.shape[1]))])
    amounts, caps = np.append(amounts, group_counts), np.column_stack([caps, *group_caps])

    # Rows: each item is covered; each bin's resources suffice; no bin holds more of an item than its cap.
    kind, item = np.nonzero(caps)
    n, (b, d), pairs = len(sizes), rooms.shape, len(kind)
    capped = np.flatnonzero(item >= first_capped)
    cap_rows = n + b * d + np.arange(len(capped))
    height = b * d + len(capped)
    program = Program(np.append(amounts, np.full(height, -INFINITY)), np.append(np.full(n, INFINITY), np.zeros(height)))
    pair = np.arange(pairs)
    program.add(
        np.zeros(pairs),
        np.concatenate([pair, np.repeat(pair, d), capped]),
        np.concatenate([item, (n + kind[:, None] * d + np.arange(d)).ravel(), cap_rows]),
        np.concatenate([np.ones(pairs), sizes[item].ravel(), np.ones(len(capped))]),
    )
    program.add(
        bins.prices,
        np.concatenate([np.repeat(np.arange(b), d), kind[capped]]),
        np.concatenate([n + np.arange(b * d), cap_rows]),
        -np.concatenate([rooms.ravel(), caps[kind, item][capped]]).astype(float),
        bins.stock.astype(float),
    )
    if (solved := program.relax()) is None:
        return None
    taken = np.zeros(caps.shape)
    taken[kind, item] = solved[1][:pairs]
    return Poured(solved[0], solved[1][pairs:], taken[:, : n - len(limits)])


def _merge_by_proportions(sizes: Floats, amounts: Floats, caps: Ints) -> tuple[Floats, Floats, Ints]:
    """Pour together items of nearly equal proportions. Rounding their sizes down keeps the bound a bound."""
    largest = np.maximum(sizes.max(axis=1), 1e-12)
    shares = sizes / largest[:, None]
    with np.errstate(divide="ignore"):
        rounded = np.where(shares < 0.05, 0, _STEP ** np.floor(np.log(shares) / np.log(_STEP)))
    merged, group = np.unique(rounded, axis=0, return_inverse=True)
    allowed = np.zeros((len(merged), len(caps)), np.int64)
    np.maximum.at(allowed, group.ravel(), caps.T)
    return merged, np.bincount(group.ravel(), amounts * largest).astype(float), allowed.T
