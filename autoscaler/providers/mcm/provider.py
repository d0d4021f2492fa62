"""MCM as a `Provider` and a `DaemonProvider`, whose docstrings say what each method promises."""

import dataclasses
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial

from msgspec.structs import replace

from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.kube.client import ApiError, Client
from autoscaler.kube.writes import for_each
from autoscaler.model import marks
from autoscaler.model.clock import Clock
from autoscaler.model.kinds import AUTOSCALER_FLAGS, DEPLOYMENT, Kind, Obj, annotations_of, get_path
from autoscaler.model.options import Options
from autoscaler.model.plan import Purchase
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.totals import ClusterTotals
from autoscaler.providers.mcm import guards
from autoscaler.providers.mcm.api import McmApi, state_patch, stored_state
from autoscaler.providers.mcm.cloner import Cloner
from autoscaler.providers.mcm.deployment import MachineDeploymentView
from autoscaler.providers.mcm.inventory import InventoryReader
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_DEPLOYMENT, MACHINE_SET, MCM
from autoscaler.providers.mcm.orders import new_order, with_order
from autoscaler.providers.mcm.removal import MachineRemover
from autoscaler.providers.on_demand import PoolsOnDemand
from autoscaler.providers.protocol import Confirm, Failure, Inventory, Refused
from autoscaler.providers.state import Order, PoolState, ProviderSettings, Replacement


class McmProvider:
    kinds = (*MCM.kinds, DEPLOYMENT)

    def __init__(
        self,
        client: Client,
        namespace: str,
        options: Options,
        settings: ProviderSettings | None = None,
        *,
        cache: ClusterCache | None = None,
        clock: Clock | None = None,
    ) -> None:
        """`inventory` needs a cache, with `notice` subscribed to it before anything that asks for the inventory."""
        self._options, self._settings = options, settings or ProviderSettings()
        self._namespace, self._cache, self._clock = namespace, cache, clock or Clock()
        self._closed_orders: dict[str, frozenset[Order]] = {}
        self._api = McmApi(client, namespace, self._settings, cache, self._clock, self._closed_orders)
        self._remover = MachineRemover(self._api, self._settings, self._clock)
        self._cloner, self._on_demand = Cloner(self._api), PoolsOnDemand()
        self._reader: InventoryReader | None = None
        self._ordering: dict[str, int] = {}
        """By pool: the size that a purchase under way will give it."""

    def notice(self, change: Change) -> None:
        if self._reader:
            self._reader.notice(change.kind, change.key, change.old, change.new)
            pool = change.key.partition("/")[2]
            if change.kind is MACHINE_DEPLOYMENT and change.new is None and pool in self._closed_orders:
                del self._closed_orders[pool]
                self._reader.set_closed_orders(pool, frozenset())

    def reconfigure(self, options: Options) -> None:
        self._options = options
        self._live_reader().reconfigure(options)

    def shows_failure(self, obj: object) -> bool:
        return bool(get_path(obj, "status", "lastOperation", "state") == "Failed")

    def inventory(self) -> Inventory:
        return self._live_reader().read(self._clock.now())

    def close_orders(self, pool: str) -> None:
        assert self._cache
        # An order that is no longer stored cannot come back, so only those that still are need remembering.
        deployment = self._cache.live.of(MACHINE_DEPLOYMENT)[f"{self._namespace}/{pool}"]
        self._closed_orders[pool] = frozenset(stored_state(deployment).orders)
        self._live_reader().set_closed_orders(pool, self._closed_orders[pool])

    def _live_reader(self) -> InventoryReader:
        if self._reader is None:
            assert self._cache
            self._reader = InventoryReader(self._cache.live, self._options, self._settings, self._on_demand)
        return self._reader

    def list_pools(self, snapshot: Snapshot) -> tuple[list[Pool], list[Notice]]:
        inventory = self._read_snapshot(snapshot)
        return inventory.for_planner(), list(inventory.warnings)

    def failures(self, snapshot: Snapshot) -> list[Failure]:
        return [failure for status in self._read_snapshot(snapshot).status.values() for failure in status.failures]

    def _read_snapshot(self, snapshot: Snapshot) -> Inventory:
        # Whoever has a provider may act, and so must not take over the pools of cluster-autoscaler unasked.
        objects = {kind: each for kind, each in snapshot.objects.items() if kind is not AUTOSCALER_FLAGS}
        reader = InventoryReader(dataclasses.replace(snapshot, objects=objects), self._options, self._settings)
        for pool, orders in self._closed_orders.items():
            reader.set_closed_orders(pool, orders)
        return reader.read(snapshot.taken_at)

    async def catch_up(self) -> None:
        await self._api.catch_up()

    async def provision(
        self, pool: Pool, purchases: Sequence[Purchase], plan_id: str, *, replacement: Replacement | None = None
    ) -> None:
        if not purchases:
            return
        if pool.is_offer:
            await self.create_pool(pool)
        order = new_order(pool, purchases, plan_id, round(self._clock.now(), 3))

        def decide(view: MachineDeploymentView) -> Obj:
            if "deletionTimestamp" in view.obj["metadata"]:
                raise Refused(f"pool {pool.name} is being deleted")
            if view.size != pool.size:
                raise Refused(f"pool {pool.name} now has size {view.size}, not {pool.size}")
            if reason := self._options.no_purchases or guards.no_growth(view):
                raise Refused(reason.message)
            if view.size + order.count > pool.max_size:
                raise Refused(f"pool {pool.name} would exceed its maximum of {pool.max_size}")
            if view.awaiting_deletion:  # MCM might never see the lower size, and keep the drained machine for ever.
                raise Refused(f"MCM has not yet begun to delete Machine {view.awaiting_deletion[0]}")
            state = replace(
                with_order(view.state, order, purchases),
                replacement=replacement or view.state.replacement,
                deleting=tuple(name for name in view.state.deleting if name in view.undeleted),
            )
            return state_patch(state) | {"spec": {"replicas": view.size + order.count}}

        self._check_totals(pool.name, pool.size + order.count)
        self._ordering[pool.name] = pool.size + order.count
        try:
            await self._api.change_pool(pool.name, decide)
        finally:
            self._ordering.pop(pool.name, None)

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

    async def tidy_clones(self) -> None:
        reader, pools = self._live_reader(), self.inventory().pools
        steps: list[Callable[[], Awaitable[object]]] = [self._cloner.delete_unused_classes] * reader.has_unused_classes
        steps += [
            partial(self._cloner.update, name, pools[of].max_size) for name, of in reader.clones_to_update.items()
        ]
        await for_each(steps, lambda step: step())

    async def deprovision(
        self, pool: Pool, machines: Sequence[str], *, withdrawing: bool = False, confirm: Confirm | None = None
    ) -> None:
        await self._remover.deprovision(pool, machines, withdrawing, confirm)

    async def force_deletion(self, pool: str) -> None:
        await self._remover.force(pool)

    async def cancel_deletions(self, pools: Collection[str]) -> set[str]:
        return await self._remover.cancel(pools)

    async def update_state(self, pool: str, change: Callable[[PoolState], PoolState]) -> None:
        def decide(view: MachineDeploymentView) -> Obj | None:
            state = change(view.state)
            return None if state == view.state else state_patch(state)

        await self._api.change_pool(pool, decide)

    async def annotate_plan(self, machine: str, plan_id: str) -> None:
        await self._api.annotate(MACHINE, machine, {marks.PLAN: plan_id})

    async def clean_up(self) -> tuple[list[str], set[str]]:
        deployments = await self._api.list_all(MACHINE_DEPLOYMENT)
        deleting_nodes = await self._remover.cancel([obj["metadata"]["name"] for obj in deployments])
        for deployment in deployments:
            await self._remover.force_awaited(deployment)
        changed = await self._cloner.delete_all_unused()
        changed += await self._remove_annotation(MACHINE_DEPLOYMENT, marks.POOL_STATE)
        # MCM copies a MachineDeployment's annotations to its MachineSet, and never takes them off.
        changed += await self._remove_annotation(MACHINE_SET, marks.POOL_STATE)
        changed += await self._remove_annotation(MACHINE, marks.PLAN)
        return changed, deleting_nodes

    async def _remove_annotation(self, kind: Kind, key: str) -> list[str]:
        changed = []
        for obj in await self._api.list_all(kind):
            if key not in annotations_of(obj):
                continue
            try:
                await self._api.annotate(kind, obj["metadata"]["name"], {key: None})
                changed.append(f"{kind.name} {obj['metadata']['name']}")
            except ApiError:
                # The daemon's own role may not write MachineSets. Nothing reads their copy, so it can stay.
                if kind is not MACHINE_SET:
                    raise
        return changed
