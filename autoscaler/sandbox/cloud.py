"""The simulated cloud: grants or refuses VMs, and plays the kubelet that registers each one's Node."""

from contextlib import suppress

from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.model.kinds import GPU, HOST, PREFIX, ZONE, Obj, annotations_of, condition_of, get_path, labels_of
from autoscaler.model.nodes import taints_of
from autoscaler.model.quantities import Resources, format_resources, parse_resources
from autoscaler.sandbox.devices import publish_devices
from autoscaler.sandbox.faults import faults_of
from autoscaler.sandbox.mcm.terms import UPDATE_RESULT, now
from autoscaler.sandbox.world import Vm, World
from autoscaler.virtual.kubelets import csi_node, with_condition

DISK_DRIVER = "disk.sandbox.shadowscale.dev"

_NOT_READY_TAINT = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}


def node_name(machine: Obj) -> str:
    """Unrelated to the Machine's name, as on most clouds."""
    return f"vm-{machine['metadata']['uid'][-12:]}"


def provider_id(node: str) -> str:
    return f"sandbox://vm/{node}"


def create_vm(world: World, machine: Obj, hardware: Obj, template: Obj) -> tuple[str, str] | None:
    """Returns an error code of MCM's and the cloud's words when the call fails."""
    pool, name = world.pool_of(machine), node_name(machine)
    faults = world.faults(pool)
    if name not in world.vms:
        if faults.unauthenticated:
            return "Unauthenticated", "the credentials have expired"
        if faults.internal:
            return "Internal", "an internal error occurred"
        if _is_sold_out(world, hardware):
            return "ResourceExhausted", f"no {hardware.get('instanceType')} left in zone {hardware.get('zone')}"
        if faults.quota is not None and sum(vm.pool == pool for vm in world.vms.values()) >= faults.quota:
            return "ResourceExhausted", f"the quota of {faults.quota} is used up"
        boot = world.random.uniform(*world.timing.boot) + _straggle(world)
        world.vms[name] = Vm(
            node=name,
            pool=pool,
            hardware=hardware,
            template=template,
            created=world.clock.now(),
            boot=boot,
            straggle=_straggle(world),
        )
    return ("Uninitialized", "the VM could not be initialized") if faults.init_error else None


def _straggle(world: World) -> float:
    return max(0.0, world.random.uniform(-3, 1)) * world.timing.straggle


def _is_sold_out(world: World, hardware: Obj) -> bool:
    sold_out = [pool for pool in world.pools.all() if faults_of(pool).stock_out]
    return any(
        all(world.hardware_of_pool(pool).get(k) == hardware.get(k) for k in ("instanceType", "zone"))
        for pool in sold_out
    )


async def run_vm(world: World, name: str) -> float | None:
    if not (vm := world.vms.get(name)):
        if (node := world.nodes.get(name)) and get_path(node, "spec", "providerID", default="").startswith(
            "sandbox://vm/"
        ):
            await world.nodes.delete(node)  # It registered just as its VM was deleted.
        return None
    faults = world.faults(vm.pool)
    if vm.registered is None:
        if faults.never_join or faults.init_error:
            return None
        if wait := world.clock.left(vm.created, vm.boot + faults.slow_boot):
            return wait
        await _register(world, name, vm)
        vm.registered = world.clock.now()
    if not (node := world.nodes.get(name)):
        return None

    starting = world.clock.left(vm.registered, world.timing.startup + vm.straggle)
    no_devices = world.clock.left(
        vm.registered, world.timing.startup + vm.straggle + world.timing.devices + faults.late_gpu
    )
    vm.started |= not starting and not faults.stuck_taint
    ready = bool(vm.started or world.startup_taint) and not (faults.not_ready or faults_of(node).not_ready)
    reason = "KubeletReady" if ready else "KubeletNotReady"
    status = {"conditions": with_condition(node, "Ready", str(ready), reason, now())}
    node = await world.nodes.set_status(node, status | _resources(world, vm, devices=not no_devices))
    if not no_devices:
        await publish_devices(world, vm, node)

    taints = taints_of(node)
    if vm.started:
        taints = [taint for taint in taints if taint != world.startup_taint]
    if ready:
        taints = [taint for taint in taints if taint != _NOT_READY_TAINT]
    elif _NOT_READY_TAINT not in taints:
        taints.append(_NOT_READY_TAINT)
    await world.nodes.patch(node, {"spec": {"taints": taints or None}})
    updating = await _update_in_place(world, vm, node)
    return min(filter(None, (starting, no_devices, updating)), default=None)


async def _update_in_place(world: World, vm: Vm, node: Obj) -> float:
    """Plays Gardener's node agent. Returns how long it still needs."""
    if condition_of(node, "InPlaceUpdate").get("reason") != "ReadyForUpdate" or UPDATE_RESULT in labels_of(node):
        vm.updating_since = None
        return 0
    if vm.updating_since is None:
        vm.updating_since = world.clock.now()
    faults = world.faults(vm.pool)
    if wait := world.clock.left(vm.updating_since, world.timing.update + faults.slow_update):
        return wait
    result = "failed" if faults.update_fails else "successful"
    await world.nodes.patch(node, {"metadata": {"labels": {UPDATE_RESULT: result}}}, guarded=False)
    return 0


def start_again(world: World, name: str) -> None:
    """After an update, the startup taint stands for as long as on a new node."""
    if vm := world.vms.get(name):
        vm.registered, vm.started = world.clock.now(), False


def _declared(world: World, vm: Vm, annotation: str) -> dict[str, str]:
    """What a pool's annotation promises about its nodes. The sandbox makes it true."""
    pool = world.pools.get(vm.pool)
    text = annotations_of(pool).get(PREFIX + annotation, "") if pool else ""
    return {
        key.strip(): value.strip() for key, is_pair, value in (e.partition("=") for e in text.split(",")) if is_pair
    }


def _resources(world: World, vm: Vm, *, devices: bool) -> Obj:
    declared = {"pods": "110", **vm.hardware["capacity"], **(vm.hardware.get("virtualCapacity") or {})}
    declared[GPU] = declared.pop("gpu")
    capacity: Resources = {
        name: int(value * world.faults(vm.pool).small_node) if name in ("cpu", "memory") else value
        for name, value in parse_resources(declared | _declared(world, vm, "capacity")).items()
        if value and (devices or "/" not in name)
    }
    reserved = parse_resources(world.kubelet_reserves | _declared(world, vm, "reserved"))
    allocatable = {name: max(0, value - reserved.get(name, 0)) for name, value in capacity.items()}
    # Hardware does not change under a running node, so only what it lacks is added.
    known = get_path(world.nodes.get(vm.node), "status", "capacity", default={})
    return {
        field: {name: value for name, value in format_resources(resources).items() if name not in known}
        for field, resources in (("capacity", capacity), ("allocatable", allocatable))
    }


async def _register(world: World, name: str, vm: Vm) -> None:
    hardware = vm.hardware
    labels = {
        HOST: name,
        ZONE: hardware.get("zone"),
        "topology.kubernetes.io/region": hardware.get("region"),
        "node.kubernetes.io/instance-type": hardware.get("instanceType"),
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": hardware.get("architecture") or "amd64",
        **get_path(vm.template, "metadata", "labels", default={}),
        **_declared(world, vm, "labels"),
    }
    ready = ("True", "KubeletReady") if world.startup_taint else ("False", "KubeletNotReady")
    node = world.nodes.get(name) or await world.nodes.create(
        {
            "metadata": {"name": name, "labels": {k: v for k, v in labels.items() if v not in (None, "no-zone")}},
            "spec": {
                "providerID": provider_id(name),
                "taints": [*taints_of(vm.template), world.startup_taint or _NOT_READY_TAINT],
            },
            "status": {
                "conditions": with_condition({}, "Ready", *ready, now()),
                **_resources(world, vm, devices=False),
            },
        }
    )
    declared = {DISK_DRIVER: "", **_declared(world, vm, "volume-limits")}
    limits = {driver: int(limit) if limit.isdecimal() else None for driver, limit in declared.items()}
    with suppress(ApiError):  # It exists already, if the first answer was lost.
        await world.target.create(kinds.CSI_NODE, csi_node(node, limits))
