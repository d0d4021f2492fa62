"""Plays an infrastructure provider: asks the cloud for each Machine's VM, and fills in the status of templates."""

from autoscaler.model import kinds
from autoscaler.model.kinds import Obj, annotations_of, get_path
from autoscaler.providers.annotations import read_pairs
from autoscaler.providers.clusterapi.annotations import FROM_ZERO, declared_taints
from autoscaler.providers.clusterapi.kinds import UNINITIALIZED
from autoscaler.sandbox import cloud as simulated
from autoscaler.sandbox.clusterapi.clouds import CLOUDS, Infrastructure
from autoscaler.sandbox.clusterapi.world import ClusterApiWorld, capacity_of_type, owned_by
from autoscaler.sandbox.mcm.terms import now
from autoscaler.virtual.objects import name_of

_RETRY = 60
_WORDS = {"Unauthenticated": "AuthFailure", "Internal": "InternalError", "Uninitialized": "InstanceInitializationError"}


async def fill_template(world: ClusterApiWorld, key: str) -> None:
    """With cores and memory, but never with GPUs."""
    kind, _, name = key.partition("/")
    cloud = next(each for each in CLOUDS.values() if each.template.name == kind)
    if cloud.states_capacity and (template := world.infrastructure[kind].get(name)):
        capacity = capacity_of_type(str(get_path(template, "spec", "template", "spec", cloud.type_field)))
        if capacity.pop("gpu", None):
            await world.infrastructure[kind].set_status(template, {"capacity": capacity})


async def provision(world: ClusterApiWorld, machine: Obj) -> float | None:
    """Until the Machine has a provider ID. Returns when to try again."""
    machine_set, cloud, name = world.set_of(machine), world.cloud_of(machine["spec"]), name_of(machine)
    hardware = world.hardware_of_pool(machine_set) if machine_set else {}
    if not machine_set or not {"cpu", "memory"} <= set(hardware["capacity"]):
        return _RETRY
    if cloud and not world.infrastructure[cloud.machine.name].get(name):
        await world.infrastructure[cloud.machine.name].create(
            {"metadata": {"name": name, **owned_by(machine)}, "spec": {}}
        )
    await world.machines.set_status(machine, {"phase": "Provisioning"}, guarded=False)
    if wait := world.left(machine, "asked", _RETRY if name in world.refusals else world.timing.create):
        return wait
    if refusal := simulated.create_vm(world, machine, hardware, _registration(world, machine_set)):
        code, words = refusal
        said = world.refusals[name] = f"{_WORDS.get(code) or (cloud or CLOUDS['aws']).sold_out}: {words}"
        world.forget(machine, "asked")
        await _report_refusal(world, machine, cloud, said)
        return _RETRY
    world.refusals.pop(name, None)
    await _set_conditions(world, machine, cloud, None, None)
    provisioned = {"initialization": {"infrastructureProvisioned": True}}
    status = provisioned if world.version == "v1beta2" else {"infrastructureReady": True}
    await world.machines.set_status(machine, {**status, "phase": "Provisioned"}, guarded=False)
    spec = {"providerID": simulated.provider_id(simulated.node_name(machine))}
    await world.machines.patch(machine, {"spec": spec}, guarded=False)
    return None


def _registration(world: ClusterApiWorld, machine_set: Obj) -> Obj:
    """The bootstrap configuration makes true what the capacity annotations promise."""
    annotations = annotations_of(machine_set)
    taints = [*declared_taints(annotations), *world.registration_taints, {"key": UNINITIALIZED, "effect": "NoSchedule"}]
    return {"metadata": {"labels": read_pairs(annotations.get(FROM_ZERO + "labels", ""))}, "spec": {"taints": taints}}


async def _report_refusal(world: ClusterApiWorld, machine: Obj, cloud: Infrastructure | None, words: str) -> None:
    if cloud and cloud.condition:
        own = {"type": cloud.condition[0], "status": "False", "reason": cloud.condition[1], "message": words}
        mirrored = own | {"type": "InfrastructureReady", "message": "0 of 2 completed"}
        await _set_conditions(world, machine, cloud, [own], [mirrored])
    elif cloud:
        about = {"kind": cloud.machine.name, "name": name_of(machine), "namespace": world.namespace}
        meta = {"generateName": f"{name_of(machine)}.", "namespace": world.namespace}
        event = {"reason": "GCPMachineReconcile", "type": "Warning", "message": f"Reconcile error - {words}"}
        await world.control.create(
            kinds.EVENT, {"metadata": meta, "involvedObject": about, "lastTimestamp": now(), **event}
        )


async def _set_conditions(
    world: ClusterApiWorld,
    machine: Obj,
    cloud: Infrastructure | None,
    own: list[Obj] | None,
    mirrored: list[Obj] | None,
) -> None:
    if cloud and (made := (store := world.infrastructure[cloud.machine.name]).get(name_of(machine))):
        await store.set_status(made, {"conditions": own}, guarded=False)
    await world.machines.set_status(machine, {"conditions": mirrored}, guarded=False)
