"""One pool, as its MachineDeployment, its MachineClass and their annotations describe it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
import yaml

from autoscaler.model import kinds, marks
from autoscaler.model.capacity_types import capacity_type_of, places_of
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import ARCHITECTURE, GPU, PREFIX, REGION, ZONE, Obj, get_path
from autoscaler.model.options import Options
from autoscaler.model.pools import Pool
from autoscaler.model.quantities import Resources, format_quantity, parse_resources
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import PRIORITY_CONFIG_MAP, Snapshot
from autoscaler.providers.mcm import guards, objects
from autoscaler.providers.mcm.deployment import MOST_MACHINES, MachineDeploymentView
from autoscaler.providers.mcm.kinds import MACHINE_DEPLOYMENT, POOL_LABEL, VERSION_LABEL
from autoscaler.providers.mcm.machines import describe_machines, find_failures
from autoscaler.providers.mcm.objects import FORMER_PRIORITY
from autoscaler.providers.prices import estimate
from autoscaler.providers.protocol import PoolStatus

# Gardener's kubelet reserves 80m and 1Gi, and evicts at 100Mi of memory and 5 % of the disk.
_RESERVED = {"cpu": 80, "memory": 1124 * 2**20}
_DISK = "ephemeral-storage"


@dataclass(frozen=True)
class PoolHints:
    """What objects of the target cluster say about the pools."""

    priorities: Sequence[tuple[int, re.Pattern[str]]]
    """Cluster-autoscaler's priority expander: numbers, each with an unanchored pattern of pool names."""
    versions: Mapping[str, Sequence[str]]
    """By Gardener's pool label: the Kubernetes versions that DaemonSets select there."""
    warnings: Sequence[Notice]


def read_hints(snapshot: Snapshot) -> PoolHints:
    # New nodes get a label with their Kubernetes version, which no template has. Gardener runs one kube-proxy
    # DaemonSet for each pool and version, and its node selector gives the value away.
    versions: dict[str, list[str]] = {}
    for daemon in snapshot.workloads[kinds.DAEMON_SET].values():
        selector = daemon.pod_spec.get("nodeSelector", {})
        if VERSION_LABEL in selector:
            versions.setdefault(selector.get(POOL_LABEL, ""), []).append(selector[VERSION_LABEL])
    text = get_path(snapshot.of(kinds.CONFIG_MAP).get(PRIORITY_CONFIG_MAP), "data", "priorities", default="")
    try:
        # The base loader leaves every scalar a string, so a pool may be called 010 or no.
        table = msgspec.convert(yaml.load(text, yaml.BaseLoader) or {}, dict[int, list[str]], strict=False)
        priorities = [(priority, re.compile(pattern)) for priority, patterns in table.items() for pattern in patterns]
    except (yaml.YAMLError, msgspec.ValidationError, re.error, RecursionError) as error:
        cause = " ".join(str(error).split())
        warning = Notice(f"ConfigMap {PRIORITY_CONFIG_MAP}", f"data.priorities is ignored: {cause}")
        return PoolHints([], versions, [warning])
    return PoolHints(priorities, versions, [])


def describe_status(view: MachineDeploymentView) -> PoolStatus:
    unmarked = [machine for machine in view.live if machine.name not in view.marked_for_deletion]
    return PoolStatus(
        state=view.state,
        failures=find_failures(view),
        orders=view.orders,
        plans={m.name: m.annotations[marks.PLAN] for m in view.live if marks.PLAN in m.annotations},
        deletion_slots=guards.deletion_slots(view),
        is_catching_up=view.is_lagging or bool(view.awaiting_deletion),
        undeleted=view.undeleted,
        can_force_deletion=bool(view.forceable),
        has_prepared_deletion=any(FORMER_PRIORITY in machine.annotations for machine in unmarked),
        no_drain=guards.no_drain(view),
        no_withdrawal=guards.no_withdrawal(view),
        frozen_since=None if guards.no_growth_once_unfrozen(view) else view.frozen_since,
    )


def describe_pool(
    view: MachineDeploymentView, status: PoolStatus, machine_class: Obj | None, hints: PoolHints, options: Options
) -> Pool:
    """Raises InputError, naming the field, if the pool cannot be used."""
    settings = view.settings
    low, high = _limits(view, options)
    hardware, capacity = _hardware(view, machine_class)
    labels = _labels(view, hardware, hints)
    zone, capacity_type = labels.get(ZONE, ""), settings.capacity_type or capacity_type_of(labels)
    listed = options.price_of(hardware.instance_type, places_of(labels), capacity_type)
    price = listed if settings.price is None else settings.price
    ranks = [priority for priority, pattern in hints.priorities if pattern.search(view.name)]
    return Pool(
        name=view.name,
        kind=MACHINE_DEPLOYMENT.name,
        capacity=capacity,
        price=estimate(capacity, capacity_type) if price is None else price,
        price_is_estimate=price is None,
        min_size=low,
        max_size=high,
        size=view.size,
        machines=tuple(describe_machines(view, status.failures)),
        priority=max(ranks, default=0) if settings.priority is None else settings.priority,
        instance_type=hardware.instance_type,
        zone=zone,
        capacity_type=capacity_type,
        prepaid=settings.prepaid,
        reserved=_reserved(view, capacity),
        labels=labels,
        taints=tuple(map(msgspec.to_builtins, view.body.spec.template.spec.node_template.spec.taints)),
        startup_taints=settings.startup_taints,
        volume_limits=settings.volume_limits,
        devices=settings.devices,
        machine_template=view.body.spec.template.spec.machine_class.name,
        memory=view.state.memory,
        loads=view.state.loads,
        no_growth=guards.no_growth(view),
        no_shrink=guards.no_shrink(view),
        utilization_threshold=settings.scale_down_utilization_threshold,
        gpu_utilization_threshold=settings.scale_down_gpu_utilization_threshold,
        unneeded_time=settings.scale_down_unneeded_time,
        unready_time=settings.scale_down_unready_time,
        disruption_window=settings.disruption_window,
        disruption_budget=settings.disruption_budget,
        provision_time=view.provision_time,
        types=settings.types,
        resource_version=view.obj["metadata"].get("resourceVersion", ""),
    )


def _limits(view: MachineDeploymentView, options: Options) -> tuple[int, int]:
    low, high = options.pool_limits.get(view.name) or (view.settings.min_size, view.settings.max_size)
    if high is None:
        raise InputError(f"annotation {PREFIX}max-size: missing")
    if low > high:
        raise InputError(f"annotation {PREFIX}min-size: {low} is above the max-size of {high}")
    if low > MOST_MACHINES:
        raise InputError(f"its minimum size of {low} is above the limit of {MOST_MACHINES}")
    return low, high


def _hardware(view: MachineDeploymentView, machine_class: Obj | None) -> tuple[objects.Hardware, Resources]:
    name = view.body.spec.template.spec.machine_class.name
    if machine_class is None:
        raise InputError(f"spec.template.spec.class.name: there is no MachineClass {name!r}")
    try:
        hardware = objects.read(machine_class, objects.ClassBody).node_template
    except InputError as error:
        raise InputError(f"MachineClass {name}: {error}") from None
    try:
        declared = parse_resources(hardware.capacity) | parse_resources(hardware.virtual_capacity)
        if missing := [resource for resource in ("cpu", "memory") if not declared.get(resource)]:
            raise InputError(f"{missing[0]}: missing")
    except InputError as error:
        raise InputError(f"MachineClass {name}: nodeTemplate.capacity: {error}") from None
    capacity = {"pods": 110}
    for resource, value in (*declared.items(), *view.settings.capacity.items()):
        if resource != "gpu":
            capacity[resource] = value
        elif value:  # A class may say `gpu: 0`. That must not undo a count under the full name.
            capacity[GPU] = value
    return hardware, {resource: value for resource, value in capacity.items() if value}


def _labels(view: MachineDeploymentView, hardware: objects.Hardware, hints: PoolHints) -> dict[str, str]:
    given = view.body.spec.template.spec.node_template.metadata.labels | view.settings.labels
    labels = {}
    for key, old_key, value in (
        ("kubernetes.io/os", "beta.kubernetes.io/os", "linux"),
        (ARCHITECTURE, "beta.kubernetes.io/arch", hardware.architecture or "amd64"),
        ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type", hardware.instance_type),
        (REGION, "failure-domain.beta.kubernetes.io/region", hardware.region),
        (ZONE, "failure-domain.beta.kubernetes.io/zone", "" if hardware.zone == "no-zone" else hardware.zone),
    ):
        if value := given.get(key, value):
            labels[key] = labels[old_key] = value
    if POOL_LABEL in given and (versions := hints.versions.get(given[POOL_LABEL])):
        labels[VERSION_LABEL] = max(versions, key=lambda version: [int(n) for n in re.findall(r"\d+", version)])
    return labels | given


def _reserved(view: MachineDeploymentView, capacity: Resources) -> Resources:
    given = view.settings.reserved
    if given is None:
        given = {_DISK: capacity[_DISK] // 20} if _DISK in capacity else {}
    reserved: Resources = _RESERVED | given
    for resource, value in reserved.items():
        if resource in capacity and value >= capacity[resource]:
            raise InputError(
                f"annotation {PREFIX}reserved: {resource}={format_quantity(resource, value)} leaves nothing for pods"
            )
    return reserved
