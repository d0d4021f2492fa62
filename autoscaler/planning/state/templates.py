"""What a new node of each pool will look like, from the pool's declaration and from live nodes.

Siblings are the pool's ten newest ready nodes of its present class. An empty pool goes by those of its worker pool in
other zones. One odd sibling is outvoted, unless it is the newest: if that has less, the next node probably will too.
Where siblings contradict the declaration and win, the plan warns, since only the declaration is left at zero.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median_low

from autoscaler.model import kinds
from autoscaler.model.kinds import Kind, Obj, get_path
from autoscaler.model.nodes import virtual_node
from autoscaler.model.pools import Pool, declared_room
from autoscaler.model.quantities import Resources, format_quantity
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.daemons import Daemons
from autoscaler.planning.state.device_selectors import NodeObjects
from autoscaler.planning.state.devices import MACHINE_RESOURCES, DeviceClasses, new_devices
from autoscaler.planning.state.labels import gained_taints, new_labels, per_node_keys
from autoscaler.planning.state.local_storage import LocalStorage
from autoscaler.planning.state.node_features import expected_features
from autoscaler.planning.state.pool_devices import PoolDevices, stored_memory
from autoscaler.planning.state.siblings import Sibling, Siblings, find_siblings
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode

_TOLERANCE = 0.02


@dataclass(frozen=True)
class PoolTemplate:
    pool: Pool
    node: SimNode
    per_node_keys: tuple[str, ...]
    """The labels whose value is the node's name."""

    def build(self, name: str, phase: NodePhase) -> SimNode:
        labels = self.node.labels | dict.fromkeys(self.per_node_keys, name)
        model = self.node.api_node
        api_node = virtual_node(name, labels, model.taints, model.allocatable, model.declared_features)
        node_objects = copy_node_objects(self.node.node_objects, name)
        return replace(self.node, api_node=api_node, phase=phase, node_objects=node_objects)


def copy_node_objects(node_objects: NodeObjects, name: str) -> tuple[tuple[Kind, Obj], ...]:
    copies = []
    for index, (kind, original) in enumerate(node_objects):
        if kind is kinds.CSI_NODE:
            meta = {"name": name, "annotations": kinds.annotations_of(original)}
            copies.append((kind, {"metadata": meta, "spec": original.get("spec", {})}))
        else:
            device_pool = original["spec"].get("pool", {})
            renamed = device_pool | {"name": f"{device_pool.get('name', '')}@{name}"}
            spec = original["spec"] | {"nodeName": name, "pool": renamed}
            copies.append((kind, {"metadata": {"name": f"{name}-{index}"}, "spec": spec}))
    return tuple(copies)


def build_templates(
    pools: Sequence[Pool],
    by_pool: Mapping[str, Sequence[Sibling]],
    daemons: Daemons,
    storage: LocalStorage,
    passing_taints: Collection[str],
    classes: DeviceClasses,
    snapshot: Snapshot,
) -> tuple[dict[str, PoolTemplate], list[Notice]]:
    """`by_pool` has each pool's own nodes, newest first."""
    templates, conventions = {}, snapshot.conventions
    notices: list[Notice] = []
    usual_features = expected_features(node for node in snapshot.nodes.values() if node.ready)
    examples = [own[0].node for own in by_pool.values() if own]
    version = {key: node.labels[key] for node in examples for key in conventions.version_labels if key in node.labels}
    found = find_siblings(pools, by_pool, conventions)
    for pool in pools:
        name, siblings = f"{pool.name}-template", found[pool.name]
        sample = [sibling.node for sibling in siblings.sample]
        keys = per_node_keys(pool, siblings)
        labels = version | _zone_labels(pool, by_pool) | new_labels(pool, siblings) | dict.fromkeys(keys, name)
        labels |= storage.foresee(pool.name, [sibling.node for sibling in siblings.wide_sample], keys)
        taints = [*pool.taints, *gained_taints(pool, siblings, passing_taints)]
        devices = PoolDevices(pool, siblings, snapshot)
        slices = [(kinds.RESOURCE_SLICE, {"spec": spec}) for specs in devices.expected.values() for spec in specs]
        node_objects = copy_node_objects([*_csi_node(pool, name, siblings), *slices], name)
        allocatable, counted = _with_served(_allocatable(pool, siblings), node_objects, siblings, classes)
        api_node = virtual_node(name, labels, taints, allocatable, _features(pool, siblings, usual_features))
        running_pods = daemons.beside(
            api_node,
            siblings=[node.name for node in sample],
            newest=[sibling.node.name for sibling in siblings.newest],
            examples=[node.name for node in examples],
        )
        node = SimNode(
            api_node, NodePhase.NEW, pool.name, node_objects, running_pods, is_virtual=True, counted_resources=counted
        )
        notices += devices.notices()
        templates[pool.name] = PoolTemplate(pool, node, keys)
        # Nobody has declared a clone, so nobody could correct it.
        if siblings.own and not pool.is_clone and (differences := _differences(pool, node)):
            message = f"the pool's nodes differ from its template, so plans follow the nodes: {differences}"
            notices.append(Notice(f"Pool {pool.name}", message))
    return templates, notices


def _zone_labels(pool: Pool, by_pool: Mapping[str, Sequence[Sibling]]) -> dict[str, str]:
    """Those that storage drivers have given to the nodes of a pattern or its clones, which share one zone."""
    newest = (own[0] for own in by_pool.values() if own and own[0].pool.pattern == pool.pattern) if pool.pattern else ()
    return {key: value for sibling in newest for key, value in sibling.node.labels.items() if value == pool.zone}


def _allocatable(pool: Pool, siblings: Siblings) -> Resources:
    declared = declared_room(pool)
    if not siblings.sample:
        # Other pools may be configured otherwise, so they can only show that a machine is smaller than declared.
        for name in {"cpu", "memory"} & declared.keys():
            seen = [sibling.node.allocatable.get(name, 0) for sibling in siblings.same_type]
            declared[name] = min([declared[name], *filter(None, seen)])
        return declared
    room = {name: amount for name in MACHINE_RESOURCES if (amount := siblings.least(name) or declared.get(name))}
    # A node without devices may be broken, so until there are two, the other zones have a say.
    first, *more = siblings.sample
    more = more or [one for one in siblings.wide_sample[1:] if one.pool.capacity == pool.capacity]
    room |= new_devices(declared, [sibling.node for sibling in (first, *more)])
    # Where this zone is declared otherwise than the one that we go by, its own declaration holds.
    theirs = declared_room(first.pool)
    for name in declared.keys() | theirs.keys():
        if name in declared and declared[name] != theirs.get(name):
            room[name] = declared[name]
        elif name not in declared and name not in MACHINE_RESOURCES:
            room.pop(name, None)
    return dict(sorted(room.items()))


def _csi_node(pool: Pool, name: str, siblings: Siblings) -> NodeObjects:
    """Every driver that some sibling has, since one may be slow to register, with its usual attach limit."""
    csi_nodes = _csi_nodes(siblings.sample) or _csi_nodes(siblings.wide_sample) or _csi_nodes(siblings.same_type)
    drivers: dict[str, Obj] = {}
    limits = defaultdict(list)
    for csi_node in csi_nodes:
        for driver in csi_node["spec"]["drivers"]:
            drivers.setdefault(driver.get("name", ""), driver | {"nodeID": name})
            if (count := get_path(driver, "allocatable", "count")) is not None:
                limits[driver.get("name", "")].append(count)
    for key, count in ({key: median_low(counts) for key, counts in limits.items()} | pool.volume_limits).items():
        drivers[key] = {"name": key, "nodeID": name, **drivers.get(key, {}), "allocatable": {"count": count}}
    meta = csi_nodes[0]["metadata"] if csi_nodes else {}
    return [(kinds.CSI_NODE, {"metadata": meta, "spec": {"drivers": list(drivers.values())}})] if drivers else []


def _csi_nodes(siblings: Sequence[Sibling]) -> list[Obj]:
    node_objects = (pair for sibling in siblings for pair in sibling.node.node_objects)
    return [obj for kind, obj in node_objects if kind is kinds.CSI_NODE and get_path(obj, "spec", "drivers")]


def _features(pool: Pool, siblings: Siblings, usual: Sequence[str]) -> Sequence[str]:
    if siblings.sample:
        return siblings.sample[0].node.api_node.declared_features
    return usual if (remembered := stored_memory(pool).features) is None else remembered


def _with_served(
    allocatable: Resources, node_objects: NodeObjects, siblings: Siblings, classes: DeviceClasses
) -> tuple[Resources, tuple[str, ...]]:
    """With the resources that DeviceClasses serve from those objects, unless a sibling has a device plugin for them."""
    nodes = [sibling.node for sibling in siblings.wide_sample]
    offered = {name for n in nodes for name, have in n.allocatable.items() if have and name not in n.counted_resources}
    theirs = {name for node in nodes for name in node.counted_resources} - offered
    served, _ = classes.count(node_objects, without=offered)
    return {name: amount for name, amount in allocatable.items() if name not in theirs} | served, tuple(sorted(served))


def _differences(pool: Pool, node: SimNode) -> str:
    resources = [
        f"{name} is {format_quantity(name, real)}, not {format_quantity(name, amount)}"
        for name, amount in declared_room(pool).items()
        if abs((real := node.allocatable.get(name, 0)) - amount) > _TOLERANCE * amount
    ]
    labels = [f"label {k} is {node.labels[k]}, not {v}" for k, v in pool.labels.items() if node.labels[k] != v]
    taints = [f"every node has taint {taint.get('key')}" for taint in node.taints if taint not in pool.taints]
    return "; ".join([*resources, *labels, *taints])
