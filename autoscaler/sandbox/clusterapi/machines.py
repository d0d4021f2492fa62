"""The Machine step: links a Machine to its Node, checks its health, and deletes it with a drain and hooks."""

from autoscaler.model.kinds import Obj, annotations_of, get_path, labels_of
from autoscaler.model.nodes import is_ready, taints_of
from autoscaler.providers.clusterapi.kinds import CLUSTER_NAME, GROUP, UNINITIALIZED
from autoscaler.sandbox import cloud
from autoscaler.sandbox.clusterapi.infrastructure import provision
from autoscaler.sandbox.clusterapi.sets import FINALIZER
from autoscaler.sandbox.clusterapi.world import ClusterApiWorld
from autoscaler.sandbox.pods import drain
from autoscaler.virtual.kubelets import drawn_for
from autoscaler.virtual.objects import is_deleting, name_of

_HOOKS = f"pre-terminate.delete.hook.machine.{GROUP}"
_SYNCED_LABELS = ("node-role.kubernetes.io", "node-restriction.kubernetes.io", f"node.{GROUP}")
# As a MachineHealthCheck would have it.
_HEALTH_TIMEOUT = 10 * 60


async def sync_machine(world: ClusterApiWorld, name: str) -> float | None:
    if not (machine := world.machines.get(name)) or world.is_paused(machine):
        return None
    if is_deleting(machine):
        return world.until_seen(machine) or await _delete(world, machine)
    retry = None if machine["spec"].get("providerID") else await provision(world, machine)
    if node := world.nodes.get(cloud.node_name(machine)):
        await _link(world, machine, node)
    if node and is_ready(node):
        world.forget(machine, "unhealthy")
        return None
    if left := world.left(machine, "unhealthy", _HEALTH_TIMEOUT):
        return min(left, retry or left)
    await world.machines.delete(machine)
    return None


async def _link(world: ClusterApiWorld, machine: Obj, node: Obj) -> None:
    """The phase becomes `Running` and the taint comes off, whether or not the Node is ready."""
    await world.machines.set_status(machine, {"phase": "Running", "nodeRef": {"name": name_of(node)}}, guarded=False)
    labels = {key: value for key, value in labels_of(machine).items() if key.partition("/")[0].endswith(_SYNCED_LABELS)}
    annotations = {f"{GROUP}/machine": name_of(machine), CLUSTER_NAME: machine["spec"]["clusterName"]}
    taints = [taint for taint in taints_of(node) if taint["key"] != UNINITIALIZED]
    patch = {"metadata": {"labels": labels, "annotations": annotations}, "spec": {"taints": taints or None}}
    await world.nodes.patch(node, patch)


async def _delete(world: ClusterApiWorld, machine: Obj) -> float | None:
    """The drain has no time limit."""
    machine = await world.machines.set_status(machine, {"phase": "Deleting"}, guarded=False)
    if (node := world.node_of(machine)) and await drain(world, node, force=False):
        return 0.5
    if any(key.startswith(_HOOKS) for key in annotations_of(machine)):
        return None
    usual = world.timing.delete + drawn_for(machine, 0, world.timing.delete_spread)
    if wait := world.left(machine, "drained", usual + world.faults(world.pool_of(machine)).slow_delete):
        return wait
    world.vms.pop(name := cloud.node_name(machine), None)
    world.refusals.pop(name_of(machine), None)
    if node := world.nodes.get(name):
        await world.nodes.delete(node)
    others = [each for each in get_path(machine, "metadata", "finalizers", default=()) if each != FINALIZER]
    await world.machines.patch(machine, {"metadata": {"finalizers": others or None}})
    return None
