"""The overshoot step: freezes a pool that holds far more Machines than it should."""

from autoscaler.model.kinds import annotations_of
from autoscaler.sandbox.mcm.terms import UNFREEZE, allowance, is_frozen, replicas_of
from autoscaler.sandbox.stores import name_of
from autoscaler.sandbox.world import World

CHECKED = "checked for overshoot"
_PERIOD = 60


async def sync_freeze(world: World, name: str) -> float | None:
    """A pool freezes only when a check is due, each minute or on a new Machine. It thaws at once."""
    if not (pool := world.pools.get(name)):
        return None
    due = CHECKED not in world.marks[pool["metadata"]["uid"]] or not world.left(pool, CHECKED, _PERIOD)
    by_hand = UNFREEZE in annotations_of(pool)
    limit = replicas_of(pool) + allowance(pool, "maxSurge") + 2
    any_frozen = False
    for machine_set in world.sets.under(name):
        over = len(world.machines.under(name_of(machine_set))) >= limit
        frozen = over and (due or is_frozen(machine_set)) and not by_hand
        await world.sets.patch(machine_set, {"metadata": {"labels": {"freeze": "True" if frozen else None}}})
        any_frozen |= frozen
    marks = {"labels": {"freeze": "True" if any_frozen else None}, "annotations": {UNFREEZE: None}}
    await world.pools.patch(pool, {"metadata": marks})
    if due:
        world.forget(pool, CHECKED)
    return world.left(pool, CHECKED, _PERIOD)
