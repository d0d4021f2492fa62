"""Keeps a Machine for inspection, even a failed one, which then still fills its place in the pool."""

from autoscaler.model.kinds import Obj, annotations_of, get_path
from autoscaler.model.times import format_time
from autoscaler.sandbox.mcm.deletion import set_node_condition
from autoscaler.sandbox.mcm.terms import PRESERVE, SCALE_DOWN_DISABLED, expiry_of, phase_of, release
from autoscaler.sandbox.mcm.world import McmWorld
from autoscaler.sandbox.pods import drain
from autoscaler.virtual.loop import running_clock

_DURATION = 96 * 3600


def _request(world: McmWorld, machine: Obj) -> str:
    if not release(world.mcm_version).preserves:
        return ""
    node = world.node_of(machine)
    return (annotations_of(node).get(PRESERVE) if node else "") or annotations_of(machine).get(PRESERVE, "")


def _new_expiry() -> str:
    return format_time(running_clock().now() + _DURATION)


async def claim_preservation(world: McmWorld, machine: Obj) -> tuple[Obj, str]:
    """For a Machine that is about to fail: the time until which it is preserved, or none."""
    pool = world.pool_of(machine)
    places = get_path(world.pools.get(pool), "spec", "autoPreserveFailedMachineMax", default=0)
    taken = sum(annotations_of(m).get(PRESERVE) == "auto-preserved" for m in world.machines_of(pool))
    if release(world.mcm_version).preserves and not _request(world, machine) and taken < places:
        machine = await world.machines.patch(machine, {"metadata": {"annotations": {PRESERVE: "auto-preserved"}}})
    wanted = _request(world, machine) in ("now", "when-failed", "auto-preserved")
    return machine, expiry_of(machine) or (_new_expiry() if wanted else "")


async def sync_preservation(world: McmWorld, machine: Obj) -> float | None:
    request, failed = _request(world, machine), phase_of(machine) == "Failed"
    if not expiry_of(machine):
        if request != "now":
            return None
        machine = await world.machines.set_status(machine, {"currentStatus": {"preserveExpiryTime": _new_expiry()}})
    left = world.left(machine, "preserved", _DURATION)
    goes_on = left and (request == "now" or (failed and request in ("when-failed", "auto-preserved")))
    notes: Obj = (
        dict.fromkeys(SCALE_DOWN_DISABLED, "true") if goes_on else dict.fromkeys([*SCALE_DOWN_DISABLED, PRESERVE])
    )
    if node := world.node_of(machine):
        node = await world.nodes.patch(node, {"metadata": {"annotations": notes}})
        node = await set_node_condition(world, node, "Preserved", str(bool(goes_on)), "PreservedByMCM")
        if goes_on and failed and await drain(world, node, force=False):
            return 1.0
    if goes_on:
        return left
    machine = await world.machines.patch(machine, {"metadata": {"annotations": {PRESERVE: None}}})
    await world.machines.set_status(machine, {"currentStatus": {"preserveExpiryTime": None}})
    world.forget(machine, "preserved")
    return None
