"""The gap between MCM's writes: a MachineSet learns which Machines are named before it gets its lower count.

If it acts in that gap, it deletes them and makes replacements, which the lower count then throws away. Who wins the
race is decided here, and not left to this computer's load, so that a test has the same outcome every time.
"""

import asyncio

from autoscaler.model.kinds import Obj
from autoscaler.sandbox.mcm.sets import next_change
from autoscaler.sandbox.mcm.terms import phase_of, release
from autoscaler.sandbox.mcm.world import McmWorld
from autoscaler.sandbox.world import owner_name
from autoscaler.virtual.objects import is_deleting, name_of

_LONGEST = 10.0  # Reached only when a step is paused, or its writes fail.


async def before_lowering(world: McmWorld, machine_set: Obj) -> None:
    """If the set wins the race, wait until it has done all that its old count tells it to."""
    if not next_change(world, machine_set).victims:
        return
    # These releases delete and replace in a single pass, which the mark on the Machine sets off.
    always = release(world.mcm_version).deletes_priority_one_at_once
    if not always and not _set_wins(world):
        return
    opened = world.clock.now()
    world.between_writes.add(owner_name(machine_set))
    try:
        while _is_busy(world, name_of(machine_set)) and world.clock.left(opened, _LONGEST):
            await asyncio.sleep(0.01)
    finally:
        world.between_writes.discard(owner_name(machine_set))


def _set_wins(world: McmWorld) -> bool:
    """Wins are evenly spaced and begin with the first race, because most tests are too short to meet a random one."""
    world.races += 1
    if world.early_deletions >= world.races * world.timing.early_deletion:
        return False
    world.early_deletions += 1
    return True


def _is_busy(world: McmWorld, name: str) -> bool:
    if not (machine_set := world.sets.get(name)):
        return False
    change = next_change(world, machine_set)
    still_counted = any(is_deleting(m) and phase_of(m) != "Terminating" for m in world.machines.under(name))
    return bool(change.victims or change.additions or still_counted)
