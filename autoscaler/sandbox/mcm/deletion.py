"""Deletes a Machine as slowly as MCM does: cordon, drain, the VM, the Node, and only then the finalizer."""

from autoscaler.model.kinds import Obj, condition_of, labels_of
from autoscaler.model.nodes import is_ready
from autoscaler.sandbox import cloud
from autoscaler.sandbox.mcm import terms
from autoscaler.sandbox.mcm.phases import report, timeout
from autoscaler.sandbox.mcm.world import McmWorld
from autoscaler.sandbox.pods import STUCK, drain
from autoscaler.virtual.kubelets import drawn_for, with_condition

_FORCE_WHEN_UNREADY_FOR = 300


async def delete_machine(world: McmWorld, machine: Obj) -> float | None:
    if terms.FINALIZER not in machine["metadata"].get("finalizers", ()):
        return None
    patience = world.left(machine, "deleted", timeout(machine, "drainTimeout"))
    reason = "Unhealthy" if terms.phase_of(machine) == "Failed" else "ScaleDown"
    if terms.phase_of(machine) != "Terminating":
        machine = await report(world, machine, "Terminating", "Delete/Processing", "Deleting the machine")

    if node := world.node_of(machine):
        if not condition_of(node, "Terminating"):
            node = await set_node_condition(world, node, "Terminating", "True", reason)
        dead = not is_ready(node) and not world.left(machine, "unhealthy", _FORCE_WHEN_UNREADY_FOR)
        force = not patience or dead or labels_of(machine).get("force-deletion", "").lower() == "true"
        if obstacle := await drain(world, node, force=force):
            if obstacle == STUCK:
                await report(world, machine, "Terminating", "Delete/Failed", f"Drain failed: {obstacle}")
            return 1.0 if obstacle == STUCK else 0.1

    machine = await report(world, machine, "Terminating", "Delete/Processing", "Deleting the machine")
    usual = world.timing.delete + drawn_for(machine, 0, world.timing.delete_spread)
    if wait := world.left(machine, "drained", usual + world.faults(world.pool_of(machine)).slow_delete):
        return wait
    world.vms.pop(cloud.node_name(machine), None)
    if node := world.node_of(machine):
        await world.nodes.delete(node)
    await terms.let_go(world.machines, machine)
    return None


async def set_node_condition(world: McmWorld, node: Obj, name: str, status: str, reason: str) -> Obj:
    return await world.nodes.set_status(node, {"conditions": with_condition(node, name, status, reason, terms.now())})
