"""The overshoot step: freezes a MachineSet that holds far more Machines than it should, and its pool with it."""

from autoscaler.model.kinds import Obj, annotations_of
from autoscaler.sandbox.mcm.terms import UNFREEZE, allowance, is_frozen, replicas_of
from autoscaler.sandbox.mcm.world import McmWorld
from autoscaler.sandbox.stores import Store
from autoscaler.sandbox.world import owner_name
from autoscaler.virtual.objects import name_of

ALL_POOLS = "all pools"
"""The step's only key."""

_PERIOD = 60


async def check_freezes(world: McmWorld, _: str) -> float:
    """Nothing freezes or thaws between two checks. There is one each minute, and one when any pool adds a Machine."""
    due, world.machine_added = world.machine_added, False
    if world.clock.now() >= world.next_freeze_check:
        due, world.next_freeze_check = True, world.clock.now() + _PERIOD
    if due:
        await _check(world)
    return max(0.0, world.next_freeze_check - world.clock.now())


async def _check(world: McmWorld) -> None:
    for machine_set in world.sets.all():
        if _overshoots(world, machine_set) != is_frozen(machine_set):
            await _set_frozen(world.sets, machine_set, not is_frozen(machine_set))
            break  # MCM changes one MachineSet in a check, and leaves the others to the next.
    for pool in world.pools.all():
        name = name_of(pool)
        if UNFREEZE in annotations_of(pool):
            for machine_set in world.sets.under(name):
                await _set_frozen(world.sets, machine_set, False)
            await world.pools.patch(pool, {"metadata": {"annotations": {UNFREEZE: None}}}, guarded=False)
        frozen = any(map(is_frozen, world.sets.under(name))) and not world.faults(name).freeze_set_only
        await _set_frozen(world.pools, pool, frozen)


def _overshoots(world: McmWorld, machine_set: Obj) -> bool:
    if not (pool := world.pools.get(owner_name(machine_set))):
        return False
    try:
        limit = replicas_of(pool) + allowance(pool, "maxSurge") + 2
    except (TypeError, ValueError):  # The MachineDeployment step reports it. The other pools are still checked.
        return False
    return len(world.machines.under(name_of(machine_set))) >= limit


async def _set_frozen(store: Store, obj: Obj, frozen: bool) -> None:
    await store.patch(obj, {"metadata": {"labels": {"freeze": "True" if frozen else None}}}, guarded=False)
