"""One pool, as its MachineDeployment, its MachineClass and their annotations describe it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from autoscaler.model import kinds, marks
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import ARCHITECTURE, GPU, REGION, ZONE, Obj
from autoscaler.model.options import Options
from autoscaler.model.pools import Pool
from autoscaler.model.quantities import Resources, parse_resources
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.describing import (
    INSTANCE_TYPE,
    Priorities,
    limits_of,
    read_priorities,
    reserved_of,
    well_known_labels,
    with_settings,
)
from autoscaler.providers.mcm import guards, objects
from autoscaler.providers.mcm.deployment import MachineDeploymentView
from autoscaler.providers.mcm.kinds import MACHINE_DEPLOYMENT, POOL_LABEL, VERSION_LABEL
from autoscaler.providers.mcm.machines import describe_machines, find_failures
from autoscaler.providers.mcm.objects import FORMER_PRIORITY
from autoscaler.providers.protocol import PoolStatus

# Gardener's kubelet reserves 80m and 1Gi, and evicts at 100Mi of memory and 5 % of the disk.
_RESERVED = {"cpu": 80, "memory": 1124 * 2**20}


@dataclass(frozen=True)
class PoolHints:
    """What objects of the target cluster say about the pools."""

    priorities: Priorities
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
    priorities, warnings = read_priorities(snapshot)
    return PoolHints(priorities, versions, warnings)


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
    low, high = limits_of(view.name, view.settings, options)
    hardware, capacity = _hardware(view, machine_class)
    pool = Pool(
        name=view.name,
        kind=MACHINE_DEPLOYMENT.name,
        capacity=capacity,
        price=0.0,
        min_size=low,
        max_size=high,
        size=view.size,
        machines=tuple(describe_machines(view, status.failures)),
        instance_type=hardware.instance_type,
        reserved=reserved_of(view.settings, capacity, _RESERVED, disk_share=0.05),
        labels=_labels(view, hardware, hints),
        taints=tuple(map(msgspec.to_builtins, view.body.spec.template.spec.node_template.spec.taints)),
        machine_template=view.body.spec.template.spec.machine_class.name,
        memory=view.state.memory,
        loads=view.state.loads,
        no_growth=guards.no_growth(view),
        no_shrink=guards.no_shrink(view),
        provision_time=view.provision_time,
        resource_version=view.obj["metadata"].get("resourceVersion", ""),
    )
    return with_settings(pool, view.settings, hints.priorities, options)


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
    known = {ARCHITECTURE: hardware.architecture, INSTANCE_TYPE: hardware.instance_type, REGION: hardware.region}
    labels = well_known_labels(known | {ZONE: "" if hardware.zone == "no-zone" else hardware.zone}, given)
    if POOL_LABEL in given and (versions := hints.versions.get(given[POOL_LABEL])):
        labels[VERSION_LABEL] = max(versions, key=lambda version: [int(n) for n in re.findall(r"\d+", version)])
    return labels | given
