"""Deletes a Machine as slowly as MCM does: cordon, drain, the VM, the Node, and only then the finalizer."""

from autoscaler.kube.client import ApiError
from autoscaler.model.kinds import Obj, condition_of, labels_of
from autoscaler.model.nodes import is_ready
from autoscaler.sandbox import cloud
from autoscaler.sandbox.mcm import terms
from autoscaler.sandbox.mcm.phases import report, timeout
from autoscaler.sandbox.pods import workload_on
from autoscaler.sandbox.world import World
from autoscaler.virtual.kubelets import drawn_for, with_condition
from autoscaler.virtual.objects import is_deleting, name_of

_FORCE_WHEN_UNREADY_FOR = 300
_STUCK = "a disruption budget refuses an eviction"


async def delete_machine(world: World, machine: Obj) -> float | None:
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
            if obstacle == _STUCK:
                await report(world, machine, "Terminating", "Delete/Failed", f"Drain failed: {obstacle}")
            return 1.0 if obstacle == _STUCK else 0.1

    machine = await report(world, machine, "Terminating", "Delete/Processing", "Deleting the machine")
    usual = world.timing.delete + drawn_for(machine, 0, world.timing.delete_spread)
    if wait := world.left(machine, "drained", usual + world.faults(world.pool_of(machine)).slow_delete):
        return wait
    world.vms.pop(cloud.node_name(machine), None)
    if node := world.node_of(machine):
        await world.nodes.delete(node)
    await terms.let_go(world.machines, machine)
    return None


async def set_node_condition(world: World, node: Obj, name: str, status: str, reason: str) -> Obj:
    return await world.nodes.set_status(node, {"conditions": with_condition(node, name, status, reason, terms.now())})


async def drain(world: World, node: Obj, *, force: bool) -> str:
    """One round of a drain that knows no annotation. Returns what it still waits for, if anything."""
    await world.nodes.patch(node, {"spec": {"unschedulable": True}}, guarded=False)
    obstacle = ""
    for pod in workload_on(world, name_of(node)):
        meta = pod["metadata"]
        if force:
            await world.pods.delete(pod, grace_period=0)
            continue
        obstacle = obstacle or "pods are stopping"
        try:
            if not is_deleting(pod):
                await world.target.evict(meta["namespace"], meta["name"], uid=meta["uid"])
        except ApiError as error:
            if error.status not in (404, 409):
                obstacle = _STUCK
    return obstacle
