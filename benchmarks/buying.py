"""Spot with a fall-back, a commitment and the cluster's limits during a week: their troubles, and their promises.

One app has three pools to itself, and each of its pods takes a machine. The limits are on the whole cluster.
"""

import asyncio
import json
import random
from collections.abc import Awaitable, Callable

from autoscaler.model import marks
from autoscaler.model.kinds import PREFIX, Obj, annotations_of, get_path
from autoscaler.model.nodes import REMOVE_ANNOTATION, is_ready
from autoscaler.model.quantities import parse_resources
from autoscaler.sandbox.mcm.terms import phase_of, replicas_of
from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.virtual.loop import running_clock
from autoscaler.virtual.objects import is_deleting, name_of
from benchmarks.gangs import GANG_POOLS
from benchmarks.invariants import is_replacing, pending_pods
from benchmarks.moves import is_open
from benchmarks.scenario import POOL_SETTINGS, POOLS, insist
from benchmarks.waits import ELASTIC_APP, GPU_POOL, GPU_POOL_SETTINGS

COMMITTED, SPOT, ON_DEMAND = "committed", "spot", "on-demand"
OWN_POOLS: dict[str, Obj] = {
    COMMITTED: {"cpu": 4, "gib": 20, "price": 1.2, "prepaid": 1},
    SPOT: {"cpu": 4, "gib": 24, "price": 0.4, "capacity_type": "spot"},
    ON_DEMAND: {"cpu": 4, "gib": 28, "price": 1.0},
}
"""Each has a machine type of its own, because that is what a stock-out strikes."""
MOST_CORES, MOST_PRICE = 72, 22.0
ELASTIC_REPLICAS = 2

_ALL_POOLS = POOLS | OWN_POOLS | GANG_POOLS | {GPU_POOL: GPU_POOL_SETTINGS}
_MINUTE, _HOUR = 60, 3600
# The longest pause after a failed try, and the timers of a first machine and of the rest, with as much to spare.
_RETURN_TIME = 10 * _HOUR


class BuyingChecks:
    def __init__(self, sandbox: Sandbox, report: Callable[[str], None]) -> None:
        self.returned = 0
        """The machines that were bought for a return to spot."""
        self._sandbox, self._report = sandbox, report
        self._sizes = sandbox.sizes()
        self._deleted: set[str] = set()

    def watch(self) -> None:
        self._sizes = self._sandbox.sizes()
        self._sandbox.world.pools.listeners.append(self._check_purchase)
        self._sandbox.world.machines.listeners.append(self._check_deletion)

    def _totals(self, sizes: dict[str, int]) -> tuple[float, float]:
        """Cores, and the price. That is taken at its lowest, since the daemon may not have seen it rise."""
        pools = [(_ALL_POOLS[name], size) for name, size in sizes.items()]
        cores = sum(pool["cpu"] * size for pool, size in pools)
        for name in sizes:  # A node that is smaller than declared counts as it is.
            reported = (parse_resources(get_path(node, "status", "capacity")) for node in self._sandbox.nodes(name))
            cores -= sum(_ALL_POOLS[name]["cpu"] - capacity["cpu"] / 1000 for capacity in reported)
        return cores, sum(pool["price"] * max(size, pool.get("prepaid", 0)) for pool, size in pools)

    def is_near_a_limit(self) -> bool:
        """Whether the largest or the dearest machine could not be added, counting those that are on their way out."""
        box = self._sandbox
        cores, price = self._totals({name: max(n, len(box.machines(name))) for name, n in box.sizes().items()})
        return cores + GPU_POOL_SETTINGS["cpu"] > MOST_CORES or price + GPU_POOL_SETTINGS["price"] > MOST_PRICE

    def _check_purchase(self, pool: Obj) -> None:
        name, sizes = name_of(pool), self._sandbox.sizes()
        added, self._sizes[name] = sizes.get(name, 0) - self._sizes.get(name, 0), sizes.get(name, 0)
        if added <= 0:
            return
        cores, price = self._totals(sizes)
        if cores > MOST_CORES or (price > MOST_PRICE + 1e-9 and name != COMMITTED):
            self._report(f"pool {name} grew beyond the limits, to {cores:g} cores at {price:g} an hour")
        if name in (SPOT, ON_DEMAND) and not sizes[COMMITTED] and self._is_alone_in_growing(name):
            self._report(f"pool {name} grew while a prepaid machine was unused")
        if name == ON_DEMAND and is_replacing(pool) and not self._is_on_request(pool):
            self._report("pods were moved to the fall-back")
        self.returned += added * (name == SPOT and is_replacing(pool))

    def _is_on_request(self, pool: Obj) -> bool:
        """A node whose removal is requested does not wait for a price to hold."""
        requested = {name_of(node) for node in self._sandbox.nodes() if REMOVE_ANNOTATION in annotations_of(node)}
        return requested.issuperset(json.loads(annotations_of(pool)[marks.POOL_STATE])["replacement"]["nodes"])

    def _is_alone_in_growing(self, name: str) -> bool:
        """One plan's purchases are made in any order, so with a second pod waiting the prepaid machine may follow."""
        waiting = sum(ELASTIC_APP in name_of(pod) for pod in pending_pods(self._sandbox))
        return waiting <= self._sandbox.sizes()[name] - len(self._sandbox.nodes(name))

    def _check_deletion(self, machine: Obj) -> None:
        world, name = self._sandbox.world, name_of(machine)
        if world.pool_of(machine) != COMMITTED or not is_deleting(machine) or name in self._deleted:
            return
        self._deleted.add(name)
        node = world.node_of(machine)
        was_sound = node and is_ready(node) and phase_of(machine) != "Failed"
        if was_sound and REMOVE_ANNOTATION not in annotations_of(node) and not replicas_of(world.pools.get(COMMITTED)):
            self._report(f"the prepaid machine {name} was removed")

    async def await_return(self) -> None:
        """Call it once spot delivers again. Only the time counts in which pods may be moved and machines bought."""
        waited, box = 0, self._sandbox

        def is_on_fall_back(pod: Obj) -> bool:
            return get_path(pod, "spec", "nodeName") in map(name_of, box.nodes(ON_DEMAND))

        while any(map(is_on_fall_back, box.pods(ELASTIC_APP))):
            await asyncio.sleep(5 * _MINUTE)
            waited += 5 * _MINUTE * (is_open(running_clock().now()) and not self.is_near_a_limit())
            if waited > _RETURN_TIME:
                self._report(f"pods have not returned to spot in {waited / _HOUR:.0f} hours")
                return


async def add_elastic_app(sandbox: Sandbox, replicas: int = ELASTIC_REPLICAS) -> None:
    label, taint = {"team": ELASTIC_APP}, {"key": "team", "value": ELASTIC_APP, "effect": "NoSchedule"}
    for name, settings in OWN_POOLS.items():
        await sandbox.add_pool(name, labels=label, taints=[taint], **settings, **POOL_SETTINGS)
    await sandbox.deploy(ELASTIC_APP, replicas, "3", nodeSelector=label, tolerations=[taint])


class BuyingTroubles:
    def __init__(
        self,
        sandbox: Sandbox,
        checks: BuyingChecks,
        chance: random.Random,
        add_load: Callable[[str, int], Awaitable[None]],
    ) -> None:
        self._sandbox, self._checks, self._random, self._add_load = sandbox, checks, chance, add_load
        self._spot = asyncio.Lock()

    def by_name(self) -> dict[str, Callable[[], Awaitable[None]]]:
        return {"spot-shortage": self._shortage, "price-wobble": self._wobble, "over-the-limits": self._exceed_limits}

    async def _shortage(self) -> None:
        """It may outlast the first try to return."""
        async with self._spot:
            await insist(self._sandbox.set_fault, SPOT, "stock-out")
            await self._add_load(ELASTIC_APP, 3)
            await asyncio.sleep(self._random.uniform(20, 150) * _MINUTE)
            await insist(self._sandbox.set_fault, SPOT, "")
            await self._checks.await_return()
            await self._add_load(ELASTIC_APP, -3)

    async def _wobble(self) -> None:
        """Spot is dearer than on-demand half of the time, but never for as long as the unneeded time."""
        async with self._spot:
            for price in (1.3, OWN_POOLS[SPOT]["price"]) * 6:
                patch = {"metadata": {"annotations": {PREFIX + "price": str(price)}}}
                await insist(self._sandbox.patch_pool, SPOT, patch)
                await asyncio.sleep(self._random.uniform(2, 15) * _MINUTE)

    async def _exceed_limits(self) -> None:
        pods = MOST_CORES // 3
        await self._add_load("batch", pods)
        await asyncio.sleep(self._random.uniform(10, 40) * _MINUTE)
        await self._add_load("batch", -pods)
