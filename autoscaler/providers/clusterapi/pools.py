"""One pool, as its annotations, its infrastructure template and its nodes describe it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from autoscaler.model import marks
from autoscaler.model.capacity_types import SPOT
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import ARCHITECTURE, PREFIX, REGION, ZONE, Obj, annotations_of, get_path
from autoscaler.model.nodes import Node
from autoscaler.model.options import Options
from autoscaler.model.pools import Pool
from autoscaler.model.quantities import Resources, parse_resources
from autoscaler.model.reasons import Reason
from autoscaler.providers.clusterapi import guards
from autoscaler.providers.clusterapi.annotations import FROM_ZERO, MAX_SIZE, MIN_SIZE, declared_taints
from autoscaler.providers.clusterapi.kinds import CLUSTER_API, GROUP, TYPE_FIELDS
from autoscaler.providers.clusterapi.machines import describe_machines, find_failures
from autoscaler.providers.clusterapi.view import PoolView
from autoscaler.providers.describing import (
    INSTANCE_TYPE,
    OS,
    Priorities,
    limits_of,
    reserved_of,
    well_known_labels,
    with_settings,
)
from autoscaler.providers.protocol import PoolStatus

# Under kubeadm a kubelet reserves nothing, and evicts at 100Mi of memory and 10 % of the disk.
_RESERVED = {"cpu": 0, "memory": 100 * 2**20}
_MOST_LEAVING = 50
REACHES_THE_NODE = re.compile(
    rf"(node-role\.kubernetes\.io|(.+\.)?(node-restriction\.kubernetes\.io|node\.{re.escape(GROUP)}))(/|$)"
)


class ClusterHints(NamedTuple):
    """What the rest of the cluster says about the pools."""

    priorities: Priorities
    zones: Mapping[str, str]
    """By failure domain: the zone label of the nodes there."""
    region: str
    no_right: Reason | None
    """Why we may not delete Machines."""


def describe_status(view: PoolView, hints: ClusterHints) -> PoolStatus:
    live = {machine.name: machine for machine in view.live}
    return PoolStatus(
        state=view.state,
        failures=find_failures(view),
        orders={name: order for name, order in view.orders.items() if name in live},
        plans={name: each.annotations[marks.PLAN] for name, each in live.items() if marks.PLAN in each.annotations},
        deletion_slots=max(0, _MOST_LEAVING - len(view.machines) + len(live)),
        is_catching_up=bool(view.uncounted),
        has_prepared_deletion=any(machine.is_hooked for machine in view.live),
        no_drain=guards.no_shrink(view, hints.no_right),
        no_withdrawal=guards.no_withdrawal(view, hints.no_right),
    )


def describe_pool(view: PoolView, status: PoolStatus, hints: ClusterHints, options: Options) -> Pool:
    """Raises InputError, naming the field, if the pool cannot be used."""
    if cause := guards.overwritten(view):
        raise InputError(cause)
    low, high = _limits(view, options)
    node = next((each.node for each in reversed(view.live) if each.node and not view.is_outdated(each)), None)
    labels = _labels(view, node, hints)
    capacity = _declared_capacity(view, labels.get(INSTANCE_TYPE, ""), options)
    if capacity.keys() >= {"cpu", "memory"}:
        reserved = reserved_of(view.settings, capacity, _RESERVED, disk_share=0.1)
    elif shown := node or next((each.node for each in reversed(view.machines) if each.node), None):
        # Only its nodes tell what its machines are, so it must keep one.
        capacity, low = {name: each for name, each in shown.capacity.items() if each} | capacity, max(low, min(1, high))
        reserved = {name: max(0, each - shown.allocatable.get(name, each)) for name, each in capacity.items()}
    else:
        raise InputError(f"annotations {FROM_ZERO}cpu and /memory: missing, and no template or node gives a capacity")
    pool = Pool(
        name=view.name,
        kind=view.obj["kind"],
        capacity={"pods": 110} | capacity,
        price=0.0,
        min_size=low,
        max_size=high,
        size=view.size,
        machines=tuple(describe_machines(view, status.failures)),
        instance_type=labels.get(INSTANCE_TYPE, ""),
        capacity_type=SPOT if _is_spot(template_spec(view.given.template)) else "",
        reserved=reserved,
        labels=labels,
        taints=_taints(view),
        machine_template=view.body.spec.template.spec.infrastructure_ref.name,
        memory=view.state.memory,
        loads=view.state.loads,
        no_growth=guards.no_growth(view),
        no_shrink=status.no_drain,
        provision_time=view.provision_time,
        resource_version=view.obj["metadata"].get("resourceVersion", ""),
    )
    return with_settings(pool, view.settings, hints.priorities, options)


def _limits(view: PoolView, options: Options) -> tuple[int, int]:
    given = annotations_of(view.obj)
    if view.name not in options.pool_limits and PREFIX + "max-size" not in given:
        if missing := [key for key in (MAX_SIZE, MIN_SIZE) if key not in given]:
            raise InputError(f"annotation {missing[0]}: missing")
        if PREFIX + "min-size" not in given and view.settings.min_size > (high := view.settings.max_size or 0):
            raise InputError(f"annotation {MIN_SIZE}: {view.settings.min_size} is above the max-size of {high}")
    return limits_of(view.name, view.settings, options)


def template_spec(template: Obj | None) -> Obj:
    return dict(get_path(template, "spec", "template", "spec", default={}))


def type_of(template: Obj | None) -> str:
    """Other infrastructure providers often use one of the same fields."""
    return str(next(filter(None, map(template_spec(template).get, TYPE_FIELDS.values())), ""))


def _is_spot(spec: Obj) -> bool:
    has_options = "spotMarketOptions" in spec or "spotVMOptions" in spec or spec.get("preemptible")
    return bool(has_options) or "Spot" in (spec.get("marketType"), spec.get("provisioningModel"))


def _declared_capacity(view: PoolView, instance_type: str, options: Options) -> Resources:
    """Annotations outrank the template's status, and that the catalogue."""
    listed = options.catalogue.types.get(instance_type) if options.catalogue else None
    template = view.given.template
    try:
        stated = get_path(template, "status", "capacity", default={})
        of_template = parse_resources(msgspec.convert(stated, dict[str, str | int | float]))
    except (InputError, msgspec.ValidationError) as error:
        reference = view.body.spec.template.spec.infrastructure_ref
        raise InputError(f"{reference.kind} {reference.name}: status.capacity: {error}") from None
    capacity = ({"cpu": listed.cpu, "memory": listed.memory} if listed else {}) | of_template | view.settings.capacity
    return {name: amount for name, amount in capacity.items() if amount}


def _labels(view: PoolView, node: Node | None, hints: ClusterHints) -> dict[str, str]:
    template, seen = view.body.spec.template, node.labels if node else {}
    domain, info = template.spec.failure_domain, get_path(view.given.template, "status", "nodeInfo")
    known = {
        OS: seen.get(OS) or str(get_path(info, "operatingSystem", default="")),
        ARCHITECTURE: seen.get(ARCHITECTURE) or str(get_path(info, "architecture", default="")),
        INSTANCE_TYPE: type_of(view.given.template) or seen.get(INSTANCE_TYPE, ""),
        REGION: seen.get(REGION) or hints.region,
        # On Azure a failure domain is a number, and the zone's label has the region before it.
        ZONE: seen.get(ZONE)
        or hints.zones.get(domain)
        or ((hints.region and f"{hints.region}-{domain}") if domain.isdecimal() else domain),
    }
    given = {key: value for key, value in template.metadata.labels.items() if REACHES_THE_NODE.match(key)}
    given |= view.settings.labels
    return well_known_labels(known, given) | given


def _taints(view: PoolView) -> tuple[Obj, ...]:
    stated = [
        *map(msgspec.to_builtins, view.body.spec.template.spec.taints),
        *declared_taints(annotations_of(view.obj)),
    ]
    by_key = {(taint.get("key"), taint.get("effect")): taint for taint in stated}
    is_startup = CLUSTER_API.conventions.is_startup_taint
    return tuple(taint for taint in by_key.values() if not is_startup(taint, view.settings.startup_taints))
