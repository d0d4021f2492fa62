"""The labels and taints of a new node: what its pool declares, and what every node gains after it has joined."""

import re
from collections import Counter
from collections.abc import Collection, Iterator

from autoscaler.model import kinds
from autoscaler.model.kinds import HOST, ZONE, Obj, get_path
from autoscaler.model.pools import Pool
from autoscaler.planning.state.siblings import Sibling, Siblings
from autoscaler.planning.state.sim_nodes import SimNode

_NAMES_A_NODE = re.compile(r"(node|host)[^/]*$", re.IGNORECASE)
_NAMES_A_PLACE = re.compile(r"^topology\.(?!.*region$)|zone|subnet|rack|datacenter", re.IGNORECASE)


def per_node_keys(pool: Pool, siblings: Siblings) -> tuple[str, ...]:
    """The labels that have another value on every node, as the host name has. Drivers of local disks add such."""
    keys = {HOST}
    for sibling in siblings.sample:
        node = sibling.node
        names = (node.name, node.labels.get(HOST))
        keys |= {key for key, value in node.labels.items() if value in names}
        keys |= {key for key in _topology_keys(node) if _differs_by_node(key, siblings)}
    declared, conventions = pool.labels.keys() - {HOST}, siblings.conventions
    explained = {key for key in keys if conventions.is_reported_label(key) or conventions.is_machine_label(key)}
    return tuple(sorted(keys - declared - explained))


def _topology_keys(node: SimNode) -> Iterator[str]:
    for kind, node_object in node.node_objects:
        if kind is kinds.CSI_NODE:
            for driver in get_path(node_object, "spec", "drivers", default=()):
                yield from (key for key in driver.get("topologyKeys", ()) if key in node.labels)


def _differs_by_node(key: str, siblings: Siblings) -> bool:
    first = siblings.sample[0]
    values = [one.node.labels[key] for one in siblings.sample if one.pool is first.pool and key in one.node.labels]
    if len(values) > 1:
        return len(set(values)) == len(values)
    return bool(_NAMES_A_NODE.search(key))


def new_labels(pool: Pool, siblings: Siblings) -> dict[str, str]:
    """What the pool declares holds, but for the labels that nodes report. The caller sets those of `per_node_keys`."""
    conventions = siblings.conventions
    votes: Counter[tuple[str, str]] = Counter()
    for sibling in siblings.sample:
        votes.update(sibling.node.labels.items() if siblings.own else _across_zones(pool, sibling, siblings))
    learned = {
        key: value
        for (key, value), count in votes.items()
        if 2 * count > len(siblings.sample)
        and not conventions.is_machine_label(key)
        and not _is_hand_made(key, siblings)
    }
    reported = {key: value for key, value in learned.items() if conventions.is_reported_label(key)}
    return learned | pool.labels | reported


def _across_zones(pool: Pool, sibling: Sibling, siblings: Siblings) -> Iterator[tuple[str, str]]:
    """The labels of another zone's node, as far as they can hold for a node of `pool`."""
    labels = sibling.node.labels
    for key, value in labels.items():
        if key in sibling.pool.labels and not siblings.conventions.is_reported_label(key):
            continue  # The other zone declares it, and this one would if it had it.
        if value == labels.get(ZONE):
            yield from [(key, pool.zone)] if pool.zone else []
        elif not _is_zonal(key, sibling, siblings):
            yield key, value


def _is_zonal(key: str, sibling: Sibling, siblings: Siblings) -> bool:
    """Whether the sibling's label says, by its name or its value, where the node is."""
    labels = sibling.node.labels
    if _NAMES_A_PLACE.search(key) or (ZONE in labels and f"-{labels[ZONE]}-" in f"-{labels[key]}-"):
        return True
    if not siblings.conventions.is_reported_label(key) and key in _topology_keys(sibling.node):
        return True
    return key in siblings.differing_by_zone


def _is_hand_made(key: str, siblings: Siblings) -> bool:
    if siblings.conventions.is_reported_label(key):
        return False
    if not any(key in sibling.node.labels for sibling in siblings.newest):
        return True
    if len(siblings.sample) > 1:
        return False
    if not siblings.own:
        return "/" not in key  # Kubernetes asks programs to give their labels a prefix.
    only, *others = siblings.wide_sample
    return bool(others) and not any(key in one.node.labels for one in others) and not _is_zonal(key, only, siblings)


def gained_taints(pool: Pool, siblings: Siblings, passing_keys: Collection[str]) -> list[Obj]:
    """Undeclared taints that every node of the worker pool has. One node alone may have been tainted by hand."""
    everyone = [*siblings.own, *siblings.other_zones]
    if len(everyone) < 2:
        return []
    declared = {(taint.get("key"), taint.get("effect")) for taint in (*pool.taints, *everyone[0].pool.taints)}
    return [
        taint
        for taint in everyone[0].node.taints
        if (taint.get("key"), taint.get("effect")) not in declared
        and taint.get("effect") != "PreferNoSchedule"
        and not siblings.conventions.is_passing_taint(taint, (*passing_keys, *pool.startup_taints))
        and all(taint in sibling.node.taints for sibling in everyone)
    ]
