"""Pools, as MCM's objects and their annotations describe them. Reading only: this serves files and clusters alike."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import msgspec
import yaml

from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import GPU, PREFIX, ZONE, annotations_of, get_path
from autoscaler.model.options import Options
from autoscaler.model.pools import Pool
from autoscaler.model.quantities import Resources, format_quantity, parse_resources
from autoscaler.model.reasons import Code, Notice, Reason
from autoscaler.model.snapshot import PRIORITY_CONFIG_MAP, Snapshot
from autoscaler.model.times import format_time
from autoscaler.providers.clock import Timeouts
from autoscaler.providers.mcm import objects
from autoscaler.providers.mcm.annotations import PARSERS
from autoscaler.providers.mcm.group import MOST_MACHINES, Family, Group
from autoscaler.providers.prices import estimate, price_warnings, scale_estimates
from autoscaler.providers.state import Order, ProviderSettings

# Gardener's kubelet reserves 80m and 1Gi, and evicts at 100Mi of memory and 5 % of the disk.
_RESERVED = {"cpu": 80, "memory": 1124 * 2**20}
_DISK = "ephemeral-storage"
_POOL_LABEL = "worker.gardener.cloud/pool"
_VERSION_LABEL = "worker.gardener.cloud/kubernetes-version"

Priorities = list[tuple[int, re.Pattern[str]]]


@dataclass
class Reading:
    clock: Timeouts
    """Its `next` is when the same snapshot would read differently."""
    pools: dict[str, Pool] = field(default_factory=dict)
    groups: dict[str, Group] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)


def read_pools(snapshot: Snapshot, options: Options) -> tuple[list[Pool], list[Notice]]:
    inventory = take_inventory(snapshot, options, ProviderSettings())
    return list(inventory.pools.values()), inventory.notices


def take_inventory(
    snapshot: Snapshot, options: Options, terms: ProviderSettings, closed: Mapping[str, Collection[Order]] = {}
) -> Reading:
    inventory = Reading(Timeouts(snapshot.taken_at))
    family, priorities = Family(snapshot), _priorities(snapshot, inventory.notices)
    deployments = snapshot.of(kinds.MACHINE_DEPLOYMENT)
    for _, obj in sorted(deployments.items()):
        name, annotations = obj["metadata"]["name"], annotations_of(obj)
        try:
            if "deletionTimestamp" in obj["metadata"]:
                continue
            if name not in options.pool_limits and PREFIX + "max-size" not in annotations:
                if any(key in PARSERS and key.startswith(PREFIX) for key in annotations):
                    raise InputError(f"annotation {PREFIX}max-size: missing")
                continue
            if name in inventory.pools:
                raise InputError(f"metadata.namespace: {obj['metadata']['namespace']} is the second to have this name")
            group = Group(obj, snapshot, family, terms, inventory.clock, closed.get(name, ()))
            inventory.pools[name] = _pool(group, snapshot, options, priorities, inventory.clock)
            inventory.groups[name] = group
            inventory.notices += _doubts(group, snapshot)
        except InputError as error:
            inventory.notices.append(Notice(f"MachineDeployment {name}", f"pool {name} is left alone: {error}"))
    for name in sorted(options.pool_limits.keys() - {obj["metadata"]["name"] for obj in deployments.values()}):
        inventory.notices.append(Notice(f"MachineDeployment {name}", f"--nodes names pool {name}, which is not there"))
    pools = scale_estimates(list(inventory.pools.values()))
    inventory.pools = {pool.name: pool for pool in pools}
    types = {str(get_path(obj, "nodeTemplate", "instanceType")) for obj in snapshot.of(kinds.MACHINE_CLASS).values()}
    inventory.notices += price_warnings(pools, options.prices, types)
    return inventory


def _doubts(group: Group, snapshot: Snapshot) -> list[Notice]:
    doubts = [f"Machine {name} was named for deletion, but MCM has kept it" for name in sorted(group.stranded)]
    if group.body.status.replicas and group.size and not snapshot.of(kinds.MACHINE):
        doubts.append("no Machines were read, so all its replicas count as on their way; include the Machine objects")
    return [Notice(f"MachineDeployment {group.name}", f"pool {group.name}: {doubt}") for doubt in doubts]


def _priorities(snapshot: Snapshot, notices: list[Notice]) -> Priorities:
    """Cluster-autoscaler's priority expander: numbers, each with unanchored patterns of pool names."""
    text = get_path(snapshot.of(kinds.CONFIG_MAP).get(PRIORITY_CONFIG_MAP), "data", "priorities", default="")
    try:
        # The base loader leaves every scalar a string, so a pool may be called 010 or no.
        table = msgspec.convert(yaml.load(text, yaml.BaseLoader) or {}, dict[int, list[str]], strict=False)
        return [(priority, re.compile(pattern)) for priority, patterns in table.items() for pattern in patterns]
    except (yaml.YAMLError, msgspec.ValidationError, re.error, RecursionError) as error:
        cause = " ".join(str(error).split())
        notices.append(Notice(f"ConfigMap {PRIORITY_CONFIG_MAP}", f"data.priorities is ignored: {cause}"))
        return []


def _hardware(group: Group, snapshot: Snapshot) -> tuple[objects.Hardware, Resources]:
    name = group.body.spec.template.spec.machine_class.name
    key = f"{group.obj['metadata']['namespace']}/{name}"
    if key not in snapshot.of(kinds.MACHINE_CLASS):
        raise InputError(f"spec.template.spec.class.name: there is no MachineClass {name!r}")
    try:
        hardware = objects.read(snapshot.of(kinds.MACHINE_CLASS)[key], objects.ClassBody).node_template
    except InputError as error:
        raise InputError(f"MachineClass {name}: {error}") from None
    try:
        declared = parse_resources(hardware.capacity) | parse_resources(hardware.virtual_capacity)
        if missing := [resource for resource in ("cpu", "memory") if not declared.get(resource)]:
            raise InputError(f"{missing[0]}: missing")
    except InputError as error:
        raise InputError(f"MachineClass {name}: nodeTemplate.capacity: {error}") from None
    capacity = {"pods": 110}
    for source in (declared, group.settings.get("capacity", {})):
        capacity |= {GPU if key == "gpu" else key: value for key, value in source.items() if value or key != "gpu"}
    return hardware, {resource: value for resource, value in capacity.items() if value}


def _labels(group: Group, hardware: objects.Hardware, snapshot: Snapshot) -> dict[str, str]:
    given = {**group.body.spec.template.spec.node_template.metadata.labels, **group.settings.get("labels", {})}
    labels = {}
    for key, old_key, value in (
        ("kubernetes.io/os", "beta.kubernetes.io/os", "linux"),
        ("kubernetes.io/arch", "beta.kubernetes.io/arch", hardware.architecture or "amd64"),
        ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type", hardware.instance_type),
        ("topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region", hardware.region),
        (ZONE, "failure-domain.beta.kubernetes.io/zone", "" if hardware.zone == "no-zone" else hardware.zone),
    ):
        if value := given.get(key, value):
            labels[key] = labels[old_key] = value
    # No template has the version label, yet the pool's kube-proxy selects on it, and so gives it away.
    versions = []
    for daemon in snapshot.of(kinds.DAEMON_SET).values():
        selector = get_path(daemon, "spec", "template", "spec", "nodeSelector", default={})
        if _VERSION_LABEL in selector and selector.get(_POOL_LABEL, "") == given.get(_POOL_LABEL):
            versions.append(selector[_VERSION_LABEL])
    if versions:
        labels[_VERSION_LABEL] = max(versions, key=lambda version: [int(n) for n in re.findall(r"\d+", version)])
    return labels | given


def _reserved(group: Group, capacity: Resources) -> Resources:
    disk = {_DISK: capacity[_DISK] // 20} if _DISK in capacity else {}
    reserved: Resources = _RESERVED | group.settings.get("reserved", disk)
    for resource, value in reserved.items():
        if value >= capacity.get(resource, value + 1):
            raise InputError(
                f"annotation {PREFIX}reserved: {resource}={format_quantity(resource, value)} leaves nothing for pods"
            )
    return reserved


def _pool(group: Group, snapshot: Snapshot, options: Options, priorities: Priorities, clock: Timeouts) -> Pool:
    settings = group.settings
    low, high = options.pool_limits.get(group.name) or (settings.get("min-size", 0), settings["max-size"])
    if low > high:
        raise InputError(f"annotation {PREFIX}min-size: {low} is above the max-size of {high}")
    if low > MOST_MACHINES:
        raise InputError(f"its minimum size of {low} is above the limit of {MOST_MACHINES}")
    hardware, capacity = _hardware(group, snapshot)
    labels = _labels(group, hardware, snapshot)
    price = settings.get("price", options.prices.get(hardware.instance_type))
    ranks = [priority for priority, pattern in priorities if pattern.search(group.name)]
    return Pool(
        name=group.name,
        capacity=capacity,
        price=estimate(capacity) if price is None else price,
        price_is_estimate=price is None,
        min_size=low,
        max_size=high,
        size=group.size,
        machines=tuple(group.machines()),
        priority=settings.get("priority", max(ranks, default=0)),
        instance_type=hardware.instance_type,
        zone=labels.get(ZONE, ""),
        reserved=_reserved(group, capacity),
        labels=labels,
        taints=tuple(map(msgspec.to_builtins, group.body.spec.template.spec.node_template.spec.taints)),
        startup_taints=settings.get("startup-taints", ()),
        volume_limits=settings.get("volume-limits", {}),
        loads=group.ledger.loads,
        no_growth=group.no_growth() or _backed_off(group, clock),
        no_shrink=group.no_shrink(),
        utilization_threshold=settings.get("scale-down-utilization-threshold"),
        gpu_utilization_threshold=settings.get("scale-down-gpu-utilization-threshold"),
        unneeded_time=settings.get("scale-down-unneeded-time"),
        unready_time=settings.get("scale-down-unready-time"),
        provision_time=group.provision_time,
        resource_version=group.obj["metadata"].get("resourceVersion", ""),
    )


def _backed_off(group: Group, clock: Timeouts) -> Reason | None:
    """Only the pool's own failures count. Its twin of the same type and zone may have another stock, or image."""
    backoff = group.ledger.backoff
    if backoff and not clock.passed(backoff.until):
        cause = f"until {format_time(backoff.until)} after {backoff.code}: {backoff.message}"
    elif group.failures:
        cause = f"after {group.failures[0].code}: {group.failures[0].message}"
    else:
        return None
    return Reason(Code.BACKED_OFF, f"pool {group.name} is backed off {cause}")
