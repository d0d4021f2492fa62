"""What we remember about a pool. It is stored with the pool's size, in one write, so a new leader finds both."""

import random
from collections.abc import Collection
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from autoscaler.model.errors import InputError
from autoscaler.model.pools import Load

STATE_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class ProviderSettings:
    """How we deal with the provider. Times are seconds, and the defaults are Gardener's."""

    provision_time: float = 20 * 60
    initial_backoff: float = 5 * 60
    max_backoff: float = 30 * 60
    backoff_reset: float = 3 * 3600
    mcm_version: str = ""
    """Such as `v0.62.1`. Empty means the tag of MCM's image."""
    records_removals: bool = False
    """Whether to store when a pool last shrank. Only `--scale-down-delay-after-delete` needs that write."""


class _Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    pass


class Order(_Record, frozen=True, kw_only=True):
    """One purchase that has not fully arrived."""

    plan: str
    at: float
    count: int
    for_pods: bool = True
    """False for one that only fills the pool up to its minimum."""
    newest: float = 0.0
    """When the pool's youngest machine was made, by the provider's clock. The order's machines are no older."""
    twins: tuple[str, ...] = ()
    """Machines that were made in that same second, and are not the order's."""


class Backoff(_Record, frozen=True, kw_only=True):
    at: float
    until: float
    failures: int
    code: str
    message: str
    nodes: tuple[str, ...] = ()
    """The nodes that it concerns, if not the pool."""


class Replacement(_Record, frozen=True, kw_only=True):
    """Machines bought to take over from others. Every pool that sells some of them holds a copy."""

    plan: str
    at: float
    saving: float
    nodes: dict[str, str]
    """The nodes to be replaced, and their UIDs."""
    counts: dict[str, int]
    """How many machines each pool adds."""


class PoolState(_Record, frozen=True, kw_only=True):
    version: int
    grown: float = 0.0
    shrunk: float = 0.0
    orders: tuple[Order, ...] = ()
    loads: tuple[Load, ...] = ()
    backoff: Backoff | None = None
    replacement: Replacement | None = None
    replacement_backoff: Backoff | None = None
    """No replacement is bought from this pool, because it did not deliver one."""
    drain_backoff: Backoff | None = None
    """These nodes of the pool are not replaced, because they could not be drained after a purchase for that."""
    deleting: tuple[str, ...] = ()
    """Machines that the size was lowered for, without naming them to the provider."""
    deleting_since: float = 0.0
    epoch: int = 0
    """Raised only to change the object, so that a write decided on its earlier version fails."""

    def without(self, closed: Collection[Order]) -> "PoolState":
        """Less the orders that have arrived in full. The loads go with the last of them."""
        orders = tuple(order for order in self.orders if order not in closed)
        return replace(self, orders=orders, loads=self.loads if orders else ())

    def is_backed_off(self, now: float) -> bool:
        return self.backoff is not None and now < self.backoff.until

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def from_json(cls, text: str) -> "PoolState":
        try:
            ledger = msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError as error:
            raise InputError(f"{error}; remove the annotation to start afresh") from None
        if ledger.version > STATE_VERSION:
            raise InputError(f"it has format version {ledger.version}; this release reads up to {STATE_VERSION}")
        return ledger


EMPTY = PoolState(version=STATE_VERSION)


def next_backoff(last: Backoff | None, code: str, message: str, now: float, terms: ProviderSettings) -> Backoff:
    """Doubles with each failure. Jitter keeps a fleet of clusters from asking the cloud again all at once."""
    failures = last.failures + 1 if last and now - last.at < terms.backoff_reset else 1
    pause = min(terms.initial_backoff * 2 ** min(failures - 1, 30), terms.max_backoff) * random.uniform(0.8, 1.0)
    return Backoff(at=round(now, 3), until=round(now + pause, 3), failures=failures, code=code, message=message[:500])
