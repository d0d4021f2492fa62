"""The packing problem: n kinds of item, B kinds of bin, d resources."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

PLENTY = 10**9


@dataclass
class Demand:
    """How many of each item are still to be packed.

    Besides its `own` count, an item may take up to `extra` from a `spare` count that it shares with other items.
    `supply` says which of the spare counts that is.
    That is how a spread says: three in each zone, and one more in any two of them.
    """

    own: Ints
    extra: Ints
    supply: Ints
    spare: Ints

    @classmethod
    def fixed(cls, counts: Ints) -> "Demand":
        zeros = np.zeros_like(counts)
        return cls(counts.copy(), zeros, zeros, np.zeros(1, np.int64))

    def want(self) -> Ints:
        return self.own + np.minimum(self.extra, self.spare[self.supply])

    def take(self, item: int, count: int) -> int:
        """Strike off up to `count`, and return how many that was."""
        own = min(count, int(self.own[item]))
        extra = min(count - own, int(self.extra[item]), int(self.spare[self.supply[item]]))
        self.own[item] -= own
        self.extra[item] -= extra
        self.spare[self.supply[item]] -= extra
        return own + extra


@dataclass
class Items:
    sizes: Floats
    """[n, d]"""
    tags: Bools
    """[n, t]: an item may not share a bin with another that conflicts with one of its tags."""
    conflicts: Bools

    @classmethod
    def unrelated(cls, sizes: Floats) -> "Items":
        none = np.zeros((len(sizes), 0), np.bool_)
        return cls(sizes, none, none)

    def subset(self, chosen: Ints) -> "Items":
        return Items(self.sizes[chosen], self.tags[chosen], self.conflicts[chosen])

    @cached_property
    def clashes(self) -> Bools:
        """[n, n]. An item that conflicts with itself is held back by its caps, not here."""
        hits = self.tags.astype(np.float32) @ self.conflicts.T.astype(np.float32) > 0
        return (hits | hits.T) & ~np.eye(len(hits), dtype=np.bool_)


@dataclass
class Allowance:
    """l limits that all bins draw on together, such as their number or the sum of their prices."""

    uses: Floats
    """[B, l]: what one bin of each kind takes."""
    left: Floats
    """[l]"""

    @classmethod
    def unlimited(cls, kinds: int = 0) -> "Allowance":
        return cls(np.zeros((kinds, 0)), np.zeros(0))

    def permits(self) -> Ints:
        """How many bins of each kind could be had, if no other were taken."""
        shares = np.full(self.uses.shape, float(PLENTY))
        np.divide(np.maximum(self.left, 0), self.uses, out=shares, where=self.uses > 0)
        # Three machines at 0.1 are within a limit of 0.3, though not in floating point.
        return np.asarray(shares.min(axis=1, initial=PLENTY) + 1e-9, np.int64)

    def after(self, kinds: Sequence[int]) -> "Allowance":
        """What is left once one bin is taken for each entry."""
        return Allowance(self.uses, self.left - self.uses[list(kinds)].sum(axis=0))


@dataclass
class Bins:
    rooms: Floats
    """[B, d]"""
    caps: Ints
    """[B, n]: the most of an item that one such bin takes."""
    prices: Floats
    stock: Ints
    bought: Bools
    """Which bins are new, and not there already."""
    allowance: Allowance = field(default_factory=Allowance.unlimited)
    fixed_content: dict[int, Ints] = field(default_factory=dict)
    """Bins that can only be had with exactly this content."""

    def __post_init__(self) -> None:
        if not self.allowance.left.size:
            self.allowance = Allowance.unlimited(len(self.stock))

    def available(self) -> Ints:
        return np.minimum(self.stock, self.allowance.permits())


@dataclass(frozen=True)
class Packed:
    bin: int
    content: dict[int, int]


def how_many_fit(rooms: Floats, sizes: Floats) -> Ints:
    """How often each size goes into each room. The two broadcast against each other over all but the last axis."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.where(sizes > 0, np.maximum(rooms, 0) // sizes, PLENTY)
    return np.asarray(ratios.min(axis=-1), np.int64)
