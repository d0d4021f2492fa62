"""The MachineSet step: makes and deletes Machines until there are as many as its replicas, deleting ones included."""

from autoscaler.model.kinds import Obj, annotations_of, get_path
from autoscaler.model.nodes import is_ready
from autoscaler.sandbox.clusterapi.world import DELETE_MARK, ClusterApiWorld, owned_by
from autoscaler.sandbox.mcm.terms import replicas_of
from autoscaler.sandbox.world import owner_name
from autoscaler.virtual.objects import is_deleting, name_of

FINALIZER = "machine.cluster.x-k8s.io"


async def sync_set(world: ClusterApiWorld, name: str) -> None:
    if not (machine_set := world.sets.get(name)) or is_deleting(machine_set) or world.is_paused(machine_set):
        return
    machines, wanted = world.machines.under(name), replicas_of(machine_set)
    missing = wanted - len(machines)
    for _ in range(0 if world.blocked else missing):
        await _create_machine(world, machine_set)
    for machine in sorted(machines, key=lambda each: _rank(world, each))[: max(0, -missing)]:
        if not is_deleting(machine):
            if len(world.sets.under(owner_name(machine_set))) < 2:
                world.picked.append(name_of(machine))
            await world.machines.delete(machine)
    machines, is_blocked = world.machines.under(name), world.blocked and missing > 0
    why = f"Scaling up from {len(machines)} to {wanted} replicas is blocked because:\n* {world.blocked}"
    conditions = (
        [{"type": "ScalingUp", "status": "True", "reason": "ScalingUp", "message": why}] if is_blocked else None
    )
    status = {"replicas": len(machines), "observedGeneration": machine_set["metadata"]["generation"]}
    status |= {"conditions": conditions} if world.version == "v1beta2" else {"v1beta2": {"conditions": conditions}}
    await world.sets.set_status(machine_set, status)


def _rank(world: ClusterApiWorld, machine: Obj) -> tuple[int, str]:
    """The lowest goes first. A deletion or a mark counts only once the cache shows it."""
    is_seen = not world.until_seen(machine)
    order = is_seen and is_deleting(machine), is_seen and DELETE_MARK in annotations_of(machine)
    is_unhealthy = not ((node := world.node_of(machine)) and is_ready(node))
    return [*order, is_unhealthy, True].index(True), name_of(machine)


async def _create_machine(world: ClusterApiWorld, machine_set: Obj) -> None:
    name = f"{name_of(machine_set)}-{''.join(world.random.choices('bcdfghjklmnpqrstvwxz', k=5))}"
    template, pool = machine_set["spec"]["template"], world.pools.get(owner_name(machine_set))
    spec = template["spec"] | {"clusterName": machine_set["spec"].get("clusterName", "")}
    if cloud := world.cloud_of(spec):
        spec["infrastructureRef"] = spec["infrastructureRef"] | {"kind": cloud.machine.name, "name": name}
    if pool and len(world.machines_of(name_of(pool))) >= replicas_of(pool) and len(world.sets.under(name_of(pool))) < 2:
        world.throw_aways.add(name)
    meta = {"name": name, "labels": get_path(template, "metadata", "labels", default={}), "finalizers": [FINALIZER]}
    await world.machines.create({"metadata": meta | owned_by(machine_set), "spec": spec})
