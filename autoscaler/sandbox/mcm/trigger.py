"""How MCM reads the list of Machines that an autoscaler wants deleted, mistakes and all."""

import re

from autoscaler.model.kinds import Obj, annotations_of
from autoscaler.sandbox.mcm.terms import MARKED, PRIORITY, STAMP, TRIGGER, now, phase_of, release
from autoscaler.sandbox.mcm.world import McmWorld
from autoscaler.virtual.objects import is_deleting

RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)")


async def mark_listed(world: McmWorld, pool: Obj) -> Obj:
    """Mark the listed Machines, drop the entries that name none, and return the MachineDeployment as it now is."""
    mcm, notes = release(world.mcm_version), annotations_of(pool)
    if not mcm.reads_trigger or TRIGGER not in notes:
        return pool
    stamp = notes.get(STAMP) or now()
    listed: dict[str, tuple[Obj, str]] = {}
    for entry in notes[TRIGGER].split(","):
        name, time = entry, ""
        if mcm.reads_stamps:
            entry = entry if "~" in entry else f"{entry}~{stamp}"
            name, _, time = entry.partition("~")
            if not RFC_3339.fullmatch(time):
                continue
        machine = world.machines.get(name)
        if machine and not is_deleting(machine) and phase_of(machine) != "Failed":
            listed[entry] = machine, time

    changes = {TRIGGER: ",".join(listed) or None} | ({STAMP: stamp} if mcm.reads_stamps else {})
    pool = await world.pools.patch(pool, {"metadata": {"annotations": changes}})
    for machine, time in listed.values():
        marks = {PRIORITY: "1"} | ({MARKED: annotations_of(machine).get(MARKED, time)} if time else {})
        await world.machines.patch(machine, {"metadata": {"annotations": marks}}, guarded=False)
    return pool
