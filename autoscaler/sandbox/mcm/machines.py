"""The Machine step: asks the cloud for a VM, and then follows its Node's health."""

import json
import math

from autoscaler.model.kinds import Obj, annotations_of, get_path, labels_of
from autoscaler.model.nodes import has_taint, is_ready, taints_of
from autoscaler.providers.mcm.kinds import GARDENER_STARTUP_TAINT
from autoscaler.sandbox import cloud
from autoscaler.sandbox.mcm import terms
from autoscaler.sandbox.mcm.deletion import delete_machine
from autoscaler.sandbox.mcm.phases import report, timeout
from autoscaler.sandbox.mcm.preservation import claim_preservation, sync_preservation
from autoscaler.sandbox.mcm.terms import expiry_of, phase_of
from autoscaler.sandbox.mcm.updating import UNCHECKED_PHASES, follow_update
from autoscaler.sandbox.mcm.world import CLOUD_SAYS, McmWorld
from autoscaler.virtual.objects import is_deleting, name_of

_LAST_APPLIED = "node.machine.sapcloud.io/last-applied-anno-labels-taints"
_BAD_CONDITIONS = ("KernelDeadlock", "ReadonlyFilesystem", "DiskPressure", "NetworkUnavailable")


async def sync_machine(world: McmWorld, name: str) -> float | None:
    if not (machine := world.machines.get(name)):
        return None
    if is_deleting(machine):
        return await delete_machine(world, machine)
    machine = await terms.hold(world.machines, machine)
    if phase_of(machine) in ("", "CrashLoopBackOff"):
        return await _create(world, machine)
    waits = []
    if phase_of(machine) != "Failed":
        waits.append(await follow_update(world, machine))
        machine = world.machines.get(name) or machine
    if phase_of(machine) not in ("Failed", *UNCHECKED_PHASES):
        waits.append(await _follow_health(world, machine))
    waits.append(await sync_preservation(world, world.machines.get(name) or machine))
    return min((wait for wait in waits if wait is not None), default=None)


def hurry_refused_siblings(world: McmWorld, machine: Obj) -> list[str]:
    """When a Machine comes or goes, MCM looks at all others of its class, and so asks the cloud again for the refused.

    Returns the names of those.
    """
    if not terms.release(world.mcm_version).retries_siblings:
        return []
    refused = [
        other
        for other in world.machines_of(world.pool_of(machine))
        if phase_of(other) == "CrashLoopBackOff" and other["spec"].get("class") == machine["spec"].get("class")
    ]
    for other in refused:
        world.marks[other["metadata"]["uid"]]["refused"] = -math.inf
    return list(map(name_of, refused))


async def _create(world: McmWorld, machine: Obj) -> float | None:
    hardware = world.hardware_of(machine["spec"])
    if not {"cpu", "memory", "gpu"} <= set(hardware.get("capacity") or ()):
        return None  # As in MCM, a missing or invalid class gives neither a status nor a timeout.
    if phase_of(machine):
        exhausted = get_path(machine, "status", "lastOperation", "errorCode") == "ResourceExhausted"
        wait = world.left(machine, "refused", terms.release(world.mcm_version).exhausted_retry if exhausted else 180)
    else:
        wait = world.left(machine, "asked", world.timing.create)
    if wait:
        return wait

    refusal = cloud.create_vm(world, machine, hardware, get_path(machine, "spec", "nodeTemplate", default={}))
    if (node := cloud.node_name(machine)) in world.vms:
        priority = annotations_of(machine).get(terms.PRIORITY, "3")
        meta = {"labels": {"node": node}, "annotations": {terms.PRIORITY: priority}}
        spec = {"providerID": f"sandbox:///{hardware.get('region')}/{node}"}
        machine = await world.machines.patch(machine, {"metadata": meta, "spec": spec})
    if not refusal:
        await report(world, machine, "Pending", "Create/Processing", "Creating machine on cloud provider")
        return None
    code, message = refusal[0], ("Provider error: " if refusal[0] == "Uninitialized" else CLOUD_SAYS) + refusal[1]
    phase = "CrashLoopBackOff" if _creation_time_left(world, machine) else "Failed"
    refused_at = world.clock.now()
    await report(world, machine, phase, "Create/Failed", message, code=code)
    world.marks[machine["metadata"]["uid"]]["refused"] = refused_at
    return 0


def _creation_time_left(world: McmWorld, machine: Obj) -> float:
    return world.left(machine, "created", timeout(machine, "creationTimeout"))


def _is_healthy(node: Obj) -> bool:
    conditions = get_path(node, "status", "conditions", default=())
    return is_ready(node) and not any(c["type"] in _BAD_CONDITIONS and c["status"] != "False" for c in conditions)


async def _follow_health(world: McmWorld, machine: Obj) -> float | None:
    name, phase, node = name_of(machine), phase_of(machine), world.node_of(machine)
    if node:
        node = await _sync_template(world, machine, node)
    elif phase != "Pending" and terms.release(world.mcm_version).follows_node_deletion:
        await world.machines.delete(machine)
        return None
    healthy = node is not None and _is_healthy(node)

    if phase == "Pending":
        if node and healthy and not has_taint(node, GARDENER_STARTUP_TAINT):
            await report(world, machine, "Running", "Create/Successful", f"Machine {name} joined the cluster")
        elif left := _creation_time_left(world, machine):
            return left
        else:
            await _fail(world, machine, "Create/Failed", f"Machine {name} failed to join the cluster in time")
    elif healthy:
        world.forget(machine, "unhealthy")
        if phase != "Running":
            await report(world, machine, "Running", "HealthCheck/Successful", f"Machine {name} is healthy again")
    else:
        left = world.left(machine, "unhealthy", timeout(machine, "healthTimeout"))
        machine = await report(world, machine, "Unknown", "HealthCheck/Processing", f"Machine {name} is unhealthy")
        if left or not _is_next_to_fail(world, machine):
            return left or 1.0
        await _fail(world, machine, "HealthCheck/Failed", f"Machine {name} has been unhealthy for too long")
    return None


def _is_next_to_fail(world: McmWorld, machine: Obj) -> bool:
    pool = world.pool_of(machine)
    siblings = [m for m in world.machines_of(pool) if not expiry_of(m)]
    whole = len(world.machines_of(pool)) >= terms.replicas_of(world.pools.get(pool) or {})
    if not whole or any(is_deleting(m) or phase_of(m) not in ("Running", "Unknown") for m in siblings):
        return False
    unknown = [m for m in siblings if phase_of(m) == "Unknown"]
    return name_of(min(unknown, key=lambda m: world.since(m, "unhealthy"), default=machine)) == name_of(machine)


async def _fail(world: McmWorld, machine: Obj, operation: str, description: str) -> None:
    machine, expiry = await claim_preservation(world, machine)
    await report(world, machine, "Failed", operation, description, expiry=expiry)


async def _sync_template(world: McmWorld, machine: Obj, node: Obj) -> Obj:
    template = get_path(machine, "spec", "nodeTemplate", default={})
    applied = json.dumps(template, sort_keys=True)
    if annotations_of(node).get(_LAST_APPLIED) == applied and terms.MACHINE_LABEL in labels_of(node):
        return node
    before = json.loads(annotations_of(node).get(_LAST_APPLIED, "{}"))
    meta = {
        field: dict.fromkeys(get_path(before, "metadata", field, default={}))
        | get_path(template, "metadata", field, default={})
        for field in ("labels", "annotations")
    }
    meta["labels"][terms.MACHINE_LABEL] = name_of(machine)
    meta["annotations"][_LAST_APPLIED] = applied
    ours = {(taint["key"], taint["effect"]) for taint in taints_of(before) + taints_of(template)}
    taints = [taint for taint in taints_of(node) if (taint["key"], taint["effect"]) not in ours] + taints_of(template)
    return await world.nodes.patch(node, {"metadata": meta, "spec": {"taints": taints or None}})
