"""What the providers share whose pools and machines are objects of an API server."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.kube.client import ApiError
from autoscaler.kube.writes import for_each
from autoscaler.model import marks
from autoscaler.model.clock import Clock
from autoscaler.model.kinds import Kind, Obj, annotations_of, get_path
from autoscaler.model.options import Options
from autoscaler.model.plan import Purchase
from autoscaler.model.pools import Pool
from autoscaler.model.provider_api import ProviderApi
from autoscaler.model.reasons import Notice, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.totals import ClusterTotals
from autoscaler.providers.cloner import Cloner
from autoscaler.providers.clones import mark_of
from autoscaler.providers.on_demand import PoolsOnDemand
from autoscaler.providers.orders import new_order, with_order
from autoscaler.providers.protocol import Failure, Inventory, Refused
from autoscaler.providers.requests import Requests, state_patch, stored_state
from autoscaler.providers.state import Order, PoolState, ProviderSettings, Replacement


class StoredPool(Protocol):
    """A pool as a fresh read shows it."""

    obj: Obj
    size: int
    state: PoolState


class InventorySource(Protocol):
    clones_to_update: dict[str, str]
    """With their patterns, as of the last `read`."""
    has_unused_templates: bool

    def notice(self, kind: Kind, key: str, old: object, new: object) -> None: ...

    def reconfigure(self, options: Options) -> None: ...

    def set_closed_orders(self, pool: str, orders: frozenset[Order]) -> None: ...

    def read(self, now: float) -> Inventory: ...


Ordered = Callable[[StoredPool, Reason | None], tuple[PoolState, int]]
"""Takes a pool and why it may not grow. Returns its state and size after the purchase, or raises Refused."""


class ObjectProvider(ABC):
    """`Provider` and `DaemonProvider` say what each public method promises."""

    _api: Requests
    _cloner: Cloner
    _own_annotations: tuple[str, ...]

    def __init__(
        self,
        api: ProviderApi,
        namespace: str,
        options: Options,
        settings: ProviderSettings | None,
        cache: ClusterCache | None,
        clock: Clock | None,
    ) -> None:
        """`inventory` needs a cache, with `notice` subscribed to it before anything that asks for the inventory."""
        assert api.pool_kind and api.machine_kind
        self._pool_kind, self._machine_kind = api.pool_kind, api.machine_kind
        self._options, self._settings = options, settings or ProviderSettings()
        self._namespace, self._cache, self._clock = namespace, cache, clock or Clock()
        self._closed_orders: dict[str, frozenset[Order]] = {}
        self._on_demand = PoolsOnDemand()
        self._reader: InventorySource | None = None
        self._ordering: dict[str, int] = {}
        """By pool: the size that a purchase under way will give it."""

    @abstractmethod
    def _new_reader(self, snapshot: Snapshot, on_demand: PoolsOnDemand | None = None) -> InventorySource:
        """Only the reader of the cache gets `on_demand`."""

    @abstractmethod
    async def _grow(self, name: str, ordered: Ordered) -> None:
        """Read the pool, and store in one write what `ordered` makes of it."""

    @abstractmethod
    async def clean_up(self) -> set[str]:
        """Remove all that we wrote but sizes. Returns the nodes that are being deleted."""

    async def find_marks(self) -> dict[str, list[str]]:
        """By object: what `clean_up` would take off, in words."""
        found = {}
        for kind in (self._pool_kind, self._machine_kind):
            for obj in filter(self._is_ours, await self._api.list_all(kind)):
                if "deletionTimestamp" in obj["metadata"]:  # It only waits for its finalizers.
                    continue
                own = [f"annotation {key}" for key in self._own_annotations if key in annotations_of(obj)]
                is_empty_clone = kind is self._pool_kind and mark_of(obj) and not get_path(obj, "spec", "replicas")
                if own := ["the whole clone, which is empty"] if is_empty_clone else own:
                    found[f"{kind.name} {obj['metadata']['name']}"] = own
        return found

    async def _remove_annotation(self, kind: Kind, key: str, *, is_copy: bool = False) -> None:
        """The daemon's own role need not allow this for a copy. Nothing reads that, so it can stay."""
        for obj in filter(self._is_ours, await self._api.list_all(kind)):
            with suppress(*[ApiError] * is_copy):
                if key in annotations_of(obj):
                    await self._api.annotate(kind, obj["metadata"]["name"], {key: None})

    def _is_ours(self, obj: Obj) -> bool:
        """Whether that object of the namespace belongs to our cluster."""
        return True

    def _cached_pool(self, name: str) -> Obj:
        assert self._cache
        return self._cache.live.of(self._pool_kind)[f"{self._namespace}/{name}"]

    def notice(self, change: Change) -> None:
        if self._reader:
            self._reader.notice(change.kind, change.key, change.old, change.new)
            pool = change.key.partition("/")[2]
            if change.kind is self._pool_kind and change.new is None and pool in self._closed_orders:
                del self._closed_orders[pool]
                self._reader.set_closed_orders(pool, frozenset())

    def close_orders(self, pool: str) -> None:
        # An order that is no longer stored cannot come back, so only those that still are need remembering.
        self._closed_orders[pool] = frozenset(stored_state(self._cached_pool(pool)).orders)
        self._live_reader().set_closed_orders(pool, self._closed_orders[pool])

    def _live_reader(self) -> InventorySource:
        if self._reader is None:
            assert self._cache
            self._reader = self._new_reader(self._cache.live, self._on_demand)
        return self._reader

    def _read_snapshot(self, snapshot: Snapshot) -> Inventory:
        reader = self._new_reader(snapshot)
        for pool, orders in self._closed_orders.items():
            reader.set_closed_orders(pool, orders)
        return reader.read(snapshot.taken_at)

    async def provision(
        self, pool: Pool, purchases: Sequence[Purchase], plan_id: str, *, replacement: Replacement | None = None
    ) -> None:
        if not purchases:
            return
        if pool.is_offer:
            await self.create_pool(pool)
        order = new_order(pool, purchases, plan_id, round(self._clock.now(), 3))

        def ordered(stored: StoredPool, no_growth: Reason | None) -> tuple[PoolState, int]:
            if "deletionTimestamp" in stored.obj["metadata"]:
                raise Refused(f"pool {pool.name} is being deleted")
            if stored.size != pool.size:
                raise Refused(f"pool {pool.name} now has size {stored.size}, not {pool.size}")
            if reason := self._options.no_purchases or no_growth:
                raise Refused(reason.message)
            if stored.size + order.count > pool.max_size:
                raise Refused(f"pool {pool.name} would exceed its maximum of {pool.max_size}")
            state = with_order(stored.state, order, purchases)
            return replace(state, replacement=replacement or state.replacement), stored.size + order.count

        self._check_totals(pool.name, pool.size + order.count)
        self._ordering[pool.name] = pool.size + order.count
        try:
            await self._grow(pool.name, ordered)
        finally:
            self._ordering.pop(pool.name, None)

    async def force_deletion(self, pool: str) -> None:
        raise Refused(f"no machine of pool {pool} was kept after its deletion")

    async def tidy(self) -> None:
        await for_each(self._tidying_steps(), lambda step: step())

    def _tidying_steps(self) -> list[Callable[[], Awaitable[object]]]:
        reader, pools = self._live_reader(), self.inventory().pools
        updates = [
            partial(self._cloner.update, name, pools[of].max_size) for name, of in reader.clones_to_update.items()
        ]
        return [*[self._cloner.delete_unused_templates] * reader.has_unused_templates, *updates]

    def reconfigure(self, options: Options) -> None:
        self._options = options
        self._live_reader().reconfigure(options)

    def inventory(self) -> Inventory:
        return self._live_reader().read(self._clock.now())

    def list_pools(self, snapshot: Snapshot) -> tuple[list[Pool], list[Notice]]:
        inventory = self._read_snapshot(snapshot)
        return inventory.for_planner(), list(inventory.warnings)

    def failures(self, snapshot: Snapshot) -> list[Failure]:
        return [failure for status in self._read_snapshot(snapshot).status.values() for failure in status.failures]

    async def catch_up(self) -> None:
        await self._api.catch_up()

    def _check_totals(self, name: str, size: int) -> None:
        """Since the plan, other pools or their prices may have changed. Without a cache we know only this pool."""
        if not self._cache or name not in (pools := self.inventory().pools):
            return
        sizes = {other: max(pool.size, self._ordering.get(other, 0)) for other, pool in pools.items()}
        totals = ClusterTotals(
            self._cache.live, [replace(pool, size=sizes[other]) for other, pool in pools.items()], self._options
        )
        if exceeded := totals.above_maximum(totals.of_purchases({name: size - sizes[name]}), totals.left):
            raise Refused(exceeded[0].message)

    async def create_pool(self, offer: Pool) -> None:
        assert self._options.catalogue
        machine_type = self._options.catalogue.types[offer.instance_type]
        with self._on_demand.withholding_after_failure(offer.pattern, self._clock):
            await self._cloner.create(offer.name, offer.pattern, machine_type, offer.max_size)

    async def delete_pool(self, clone: Pool) -> None:
        await self._cloner.delete(clone.name)

    async def annotate_plan(self, machine: str, plan_id: str) -> None:
        await self._api.annotate(self._machine_kind, machine, {marks.PLAN: plan_id})


def changed_state(change: Callable[[PoolState], PoolState], stored: StoredPool) -> Obj | None:
    """The patch, if there is anything to write."""
    state = change(stored.state)
    return None if state == stored.state else state_patch(state)
