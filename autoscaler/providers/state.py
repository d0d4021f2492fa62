"""What we remember about a pool. It is stored with the pool's size, in one write, so a new leader finds both."""

from collections.abc import Collection
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from autoscaler.model.devices import NodeMemory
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


class _Stored(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """The fields' names are the keys of the stored JSON, so none may be renamed."""


class Order(_Stored, frozen=True, kw_only=True):
    """One purchase that has not fully arrived."""

    plan: str
    at: float
    count: int
    for_pods: bool = True
    """False for one that only fills the pool up to its minimum."""
    newest: float = 0.0
    """When the pool's youngest machine had been made at the time of the order. The order's machines are no older.

    A new machine does not say which order it fills, so it is told by its age. This is a time by the provider's clock,
    unlike `at`, so the comparison holds even if our clock is wrong.
    """
    twins: tuple[str, ...] = ()
    """Earlier machines from the very second of `newest`. Creation times are too coarse to tell them from new ones."""


class Backoff(_Stored, frozen=True, kw_only=True):
    at: float
    until: float
    failures: int
    code: str
    message: str
    nodes: tuple[str, ...] = ()
    """The nodes that it concerns, if not the pool."""
    since: float = 0.0
    """When the failures began, if this is not the first."""


class Replacement(_Stored, frozen=True, kw_only=True):
    """Machines bought to take over from others. Every pool that sells some of them holds a copy."""

    plan: str
    at: float
    saving: float
    nodes: dict[str, str]
    """The nodes to be replaced, and their UIDs."""
    counts: dict[str, int]
    """How many machines each pool adds."""
    returns: bool = False
    """Whether the pods return to a pool that their nodes stood in for."""
    for_priority: bool = False
    """Whether they move to a higher priority, which need not save anything."""


class PoolState(_Stored, frozen=True, kw_only=True):
    version: int
    grown: float = 0.0
    """When we last raised the size."""
    shrunk: float = 0.0
    """When we last lowered it, if `records_removals` was set."""
    orders: tuple[Order, ...] = ()
    loads: tuple[Load, ...] = ()
    backoff: Backoff | None = None
    replacement: Replacement | None = None
    replacement_backoff: Backoff | None = None
    """No replacement is bought from this pool, because it did not deliver one."""
    drain_backoff: Backoff | None = None
    """These nodes of the pool are not replaced, because they could not be drained after a purchase for that."""
    gang_backoffs: dict[str, Backoff] = {}
    """By gang: the last time that it gave back machines of this pool."""
    deleting: tuple[str, ...] = ()
    """Machines that the size was lowered for, without naming them to the provider."""
    deleting_since: float = 0.0
    memory: NodeMemory | None = None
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
            state = msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError as error:
            raise InputError(f"{error}; remove the annotation to start afresh") from None
        if state.version > STATE_VERSION:
            raise InputError(f"it has format version {state.version}; this release reads up to {STATE_VERSION}")
        return state


EMPTY = PoolState(version=STATE_VERSION)
