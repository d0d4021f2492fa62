"""Why the machines of one moment cost more than their pods use. Each machine's unused share goes to one cause."""

from collections.abc import Collection, Iterable, Mapping

from autoscaler.model.options import Options
from autoscaler.model.pods import PodTemplate
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.drainability import first_blocker
from autoscaler.planning.state.sim_nodes import fits, requests_of
from autoscaler.virtual.cloud import CloudPhase, CloudPool

BOOTING, TIMERS, UNMOVABLE, FRAGMENTS = "booting", "timers", "unmovable_pods", "fragments"
DEARER_TYPES, MINIMUMS = "dearer_types", "minimums"
SAMPLED = (TIMERS, UNMOVABLE, FRAGMENTS, MINIMUMS)
"""The causes that `unused` tells apart. Booting is metered exactly, and dearer types are the rest."""


def unused(
    pools: Iterable[CloudPool],
    cluster: Snapshot,
    running: Collection[PodTemplate],
    unneeded: Collection[str],
    options: Options,
) -> dict[str, float]:
    """Per hour, by cause. A machine is as full as its fullest resource. `unneeded` nodes wait for a timer."""
    found = dict.fromkeys(SAMPLED, 0.0)
    by_node, cleared = cluster.pods_by_node(), {pod.template for pod in cluster.pods.values() if pod.template.is_daemon}
    for pool in pools:
        declared = pool.declared
        found[MINIMUMS] += declared.price * max(0, declared.prepaid - pool.billed)
        is_at_minimum = pool.size <= max(declared.min_size, declared.prepaid)
        for machine in pool.machines.values():
            if machine.phase is CloudPhase.DELETING:
                found[TIMERS] += declared.price
            if machine.phase is not CloudPhase.RUNNING or not (node := cluster.nodes.get(machine.node)):
                continue
            pods = by_node[node.name]
            used, is_empty = requests_of(pods), all(pod.template.is_daemon for pod in pods)
            room = {name: amount - used.get(name, 0) for name, amount in node.allocatable.items() if amount}
            share = 1.0 if is_empty else max(0.0, min(left / node.allocatable[name] for name, left in room.items()))
            if is_at_minimum:
                cause = MINIMUMS
            elif is_empty or node.name in unneeded:
                cause = TIMERS
            elif any(fits(each.requests, room) for each in running) and first_blocker(pods, cluster, options, cleared):
                cause = UNMOVABLE
            else:
                cause = FRAGMENTS
            found[cause] += declared.price * share
    return found


def split(above_bound: float, metered: Mapping[str, float]) -> dict[str, float]:
    """All six causes, adding up to `above_bound`.

    The bound pays for minimums too, and wastes room where a type suits the pods badly. What was metered beyond the
    gap is therefore taken off the minimums, and then off all causes alike.
    """
    found, gap = dict(metered), max(0.0, above_bound)
    found[MINIMUMS] -= min(found[MINIMUMS], max(0.0, sum(found.values()) - gap))
    scale = min(1.0, gap / (sum(found.values()) or 1))
    found = {cause: amount * scale for cause, amount in found.items()}
    return found | {DEARER_TYPES: max(0.0, gap - sum(found.values()))}
