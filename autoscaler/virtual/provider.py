"""The in-memory cloud as a `DaemonProvider`, whose docstrings say what each method promises."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from msgspec.structs import replace

from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.kube.client import Client
from autoscaler.model.clock import NEVER, Clock
from autoscaler.model.kinds import NODE, Kind
from autoscaler.model.nodes import Node
from autoscaler.model.options import Options
from autoscaler.model.plan import Purchase
from autoscaler.model.pools import MachineState, Pool
from autoscaler.model.provider_api import REGISTERED, ProviderApi
from autoscaler.model.reasons import Notice
from autoscaler.planning.state.totals import ClusterTotals
from autoscaler.providers.on_demand import PoolsOnDemand
from autoscaler.providers.prices import price_warnings
from autoscaler.providers.protocol import Confirm, Inventory, Refused
from autoscaler.providers.state import Order, PoolState, ProviderSettings, Replacement
from autoscaler.virtual.cloud import Cloud, CloudMachine, CloudPhase, CloudPool
from autoscaler.virtual.inventory import PoolReading, open_order, read_pool

POOL = Kind("memory.shadowscale.dev/v1", "Pool", "pools", namespaced=False)
"""No API server has it. It is the kind under which the cache's subscribers hear that a pool has changed."""
MEMORY = ProviderApi(name="the in-memory cloud", conventions=REGISTERED.conventions)
"""It has no objects to watch and no marks of its own. But a replay gives it the pools and nodes of any provider."""


class MemoryProvider:
    kinds = (POOL,)

    def __init__(
        self,
        cloud: Cloud,
        client: Client,
        cache: ClusterCache,
        clock: Clock,
        options: Options,
        settings: ProviderSettings,
    ) -> None:
        """Nothing is sent through `client`. Its write guard keeps a daemon that does not lead from the cloud too."""
        self._cloud, self._client, self._cache, self._clock = cloud, client, cache, clock
        self._options, self._settings = options, settings
        self._readings: dict[str, PoolReading] = {}
        """By pool. A change drops the pool's reading, and with it the inventory."""
        self._inventory: Inventory | None = None
        self._on_demand = PoolsOnDemand()

    @contextmanager
    def listening(self) -> Iterator[Self]:
        """Enter it before anything that asks for the inventory subscribes to the cache."""
        self._cloud.listeners.append(self._on_pool)
        unsubscribe = self._cache.subscribe(self._on_change)
        try:
            yield self
        finally:
            unsubscribe()
            self._cloud.listeners.remove(self._on_pool)

    def _on_pool(self, pool: CloudPool) -> None:
        name = pool.declared.name
        self._forget(name)
        is_refusing = any(machine.phase is CloudPhase.REFUSED for machine in pool.machines.values())
        self._cache.tell(Change(POOL, name, None, {"isRefusing": is_refusing}))

    def _on_change(self, change: Change) -> None:
        """A machine's state depends on whether the cache has its Node, and on whether that is ready."""
        if change.kind is not NODE or _readiness(change.old) == _readiness(change.new):
            return
        for name, pool in self._cloud.pools.items():
            if any(machine.node == change.key for machine in pool.machines.values()):
                self._forget(name)

    def _forget(self, pool: str) -> None:
        self._readings.pop(pool, None)
        self._inventory = None

    def shows_failure(self, obj: object) -> bool:
        return isinstance(obj, dict) and bool(obj["isRefusing"])

    def reconfigure(self, options: Options) -> None:
        self._options, self._readings, self._inventory = options, {}, None

    def inventory(self) -> Inventory:
        now = self._clock.now()
        if self._inventory is None or now >= self._inventory.valid_until:
            readings = {name: self._reading(name, now) for name in sorted(self._cloud.pools)}
            pools = {name: reading.pool for name, reading in readings.items()}
            offered = self._on_demand.read(pools, self._options, now)
            self._inventory = Inventory(
                pools=offered.pools,
                status={name: reading.status for name, reading in readings.items()},
                warnings=[*self._option_warnings(list(pools.values())), *offered.notices],
                valid_until=min((reading.valid_until for reading in readings.values()), default=NEVER),
                offers=offered.offers,
                needs_tidying=any(self._outdated_clones()),
            )
        return self._inventory

    def _reading(self, name: str, now: float) -> PoolReading:
        if name not in self._readings or now >= self._readings[name].valid_until:
            source, nodes = self._cloud.pools[name], self._cache.live.nodes
            self._readings[name] = read_pool(source, nodes, self._options, self._settings, now)
        return self._readings[name]

    def _option_warnings(self, pools: list[Pool]) -> Iterator[Notice]:
        for name in sorted(self._options.pool_limits.keys() - self._cloud.pools.keys()):
            yield Notice("--nodes", f"it names pool {name}, which is not there")
        yield from price_warnings(pools, self._options.prices, {pool.instance_type for pool in pools})

    async def catch_up(self) -> None:
        """The inventory is read from the cloud itself, so it is never behind."""

    async def provision(
        self, pool: Pool, purchases: Sequence[Purchase], plan_id: str, *, replacement: Replacement | None = None
    ) -> None:
        if not purchases:
            return
        self._check_purchase(pool, len(purchases))
        for_pods = any(purchase.purpose != "minimum" for purchase in purchases)
        order = Order(plan=plan_id, at=self._clock.now(), count=len(purchases), for_pods=for_pods)
        state = self._source(pool.name).state
        state = replace(
            state,
            grown=order.at,
            orders=(*state.orders, order),
            loads=(*state.loads, *(purchase.load for purchase in purchases if purchase.load)),
            replacement=replacement or state.replacement,
        )
        self._check_leadership()
        self._cloud.order(pool.name, order, state)

    def _check_purchase(self, planned: Pool, count: int) -> None:
        size, pools = self._source(planned.name).size, self.inventory().pools
        if size != planned.size:
            raise Refused(f"pool {planned.name} now has size {size}, not {planned.size}")
        if size + count > pools[planned.name].max_size:
            raise Refused(f"pool {planned.name} would exceed its maximum of {pools[planned.name].max_size}")
        totals = ClusterTotals(self._cache.live, pools.values(), self._options)
        if exceeded := totals.above_maximum(totals.of_purchases({planned.name: count}), totals.left):
            raise Refused(exceeded[0].message)

    async def deprovision(
        self, pool: Pool, machines: Sequence[str], *, withdrawing: bool = False, confirm: Confirm | None = None
    ) -> None:
        victims = self._victims(pool.name, machines, withdrawing)
        if victims and confirm:
            await confirm()
            victims = self._victims(pool.name, machines, withdrawing)  # The cloud has gone on meanwhile.
        if not victims:
            return
        source = self._source(pool.name)
        state = _without_ordered(source, victims)
        if not withdrawing:
            state = replace(state, shrunk=self._clock.now())
        self._check_leadership()
        self._cloud.delete(pool.name, victims, state)

    def _victims(self, name: str, machines: Collection[str], withdrawing: bool) -> list[CloudMachine]:
        """Those of the machines that are not leaving yet. Raises Refused unless all of them may go."""
        source, pool = self._source(name), self.inventory().pools[name]
        victims = [m for m in pool.machines if m.name in machines and m.state is not MachineState.LEAVING]
        for victim in victims:
            if withdrawing and victim.state is not MachineState.FAILING:
                raise Refused(f"machine {victim.name} has recovered")
        if victims and pool.size - len(victims) < pool.min_size:
            raise Refused(f"pool {name} would fall below its minimum of {pool.min_size}")
        return [source.machines[victim.name] for victim in victims]

    async def create_pool(self, offer: Pool) -> None:
        self._check_leadership()
        if offer.name not in self._cloud.pools:
            self._cloud.put_pool(replace(offer, is_offer=False), most_leaving=self._source(offer.pattern).most_leaving)

    async def delete_pool(self, clone: Pool) -> None:
        self._check_leadership()
        if self._source(clone.name).machines:
            raise Refused(f"pool {clone.name} is not empty")
        self._cloud.delete_pool(clone.name)

    async def tidy(self) -> None:
        self._check_leadership()
        for clone in list(self._outdated_clones()):
            self._cloud.put_pool(clone, most_leaving=self._source(clone.pattern).most_leaving)

    def _outdated_clones(self) -> Iterator[Pool]:
        """As they should be."""
        for name, source in self._cloud.pools.items():
            offer = self._on_demand.allowed_by(source.declared.pattern).get(name)
            if offer and (wanted := replace(offer, is_offer=False)) != source.declared:
                yield wanted

    async def force_deletion(self, pool: str) -> None:
        """The cloud never keeps a machine that it was asked to delete, so there is none to force."""

    async def cancel_deletions(self, pools: Collection[str]) -> set[str]:
        """A deletion is one step, so none is ever only prepared."""
        machines = (machine for pool in self._cloud.pools.values() for machine in pool.machines.values())
        return {machine.node for machine in machines if machine.phase is CloudPhase.DELETING}

    async def update_state(self, pool: str, change: Callable[[PoolState], PoolState]) -> None:
        before = self._source(pool).state
        if (after := change(before)) != before:
            self._check_leadership()
            self._cloud.set_state(pool, after)

    def close_orders(self, pool: str) -> None:
        state = self._source(pool).state
        self._cloud.set_state(pool, state.without(state.orders))

    async def annotate_plan(self, machine: str, plan_id: str) -> None:
        self._check_leadership()
        self._cloud.note_plan(machine, plan_id)

    def _source(self, pool: str) -> CloudPool:
        if pool not in self._cloud.pools:
            raise Refused(f"there is no pool {pool}")
        return self._cloud.pools[pool]

    def _check_leadership(self) -> None:
        if self._client.write_guard:
            self._client.write_guard()


def _readiness(node: object) -> bool | None:
    """None if there is no node."""
    return node.ready if isinstance(node, Node) else None


def _without_ordered(source: CloudPool, victims: list[CloudMachine]) -> PoolState:
    """An open order waits for one machine fewer for each of its own that is deleted."""
    deleted = Counter(open_order(source, victim) for victim in victims)
    orders = [replace(order, count=order.count - deleted[order]) for order in source.state.orders]
    return replace(source.state, orders=tuple(order for order in orders if order.count > 0))
