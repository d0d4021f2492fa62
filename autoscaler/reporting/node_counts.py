"""Counts nodes in cluster-autoscaler's terms, for its status ConfigMap and its metrics."""

from collections import Counter
from dataclasses import dataclass

from autoscaler.model.marks import DRAIN_TAINT
from autoscaler.model.nodes import Node
from autoscaler.model.options import Options
from autoscaler.model.pools import MachineState, Pool
from autoscaler.model.reasons import Code
from autoscaler.runtime.journal import Planned

STATES = ("ready", "unready", "notStarted", "beingDeleted", "unregistered", "longUnregistered")


@dataclass(frozen=True)
class NodeCounts:
    cluster: Counter[str]
    """By state, nodes outside any pool included."""
    pools: dict[str, Counter[str]]


def count_nodes(planned: Planned) -> NodeCounts:
    nodes = dict(planned.snapshot.nodes)
    pools: dict[str, Counter[str]] = {}
    for pool in planned.pools:
        counts = pools[pool.name] = Counter()
        for machine in pool.machines:
            if node := nodes.pop(machine.node, None):
                counts[_state(node, machine.state)] += 1
            elif machine.state is not MachineState.LEAVING:
                counts["unregistered" if machine.state is MachineState.ARRIVING else "longUnregistered"] += 1
        counts["unregistered"] += max(0, pool.size - sum(m.state is not MachineState.LEAVING for m in pool.machines))
    others = Counter(_state(node, MachineState.RUNNING) for node in nodes.values())
    return NodeCounts(sum(pools.values(), others), pools)


def _state(node: Node, machine: MachineState) -> str:
    if machine is MachineState.LEAVING or node.has_taint(DRAIN_TAINT):
        return "beingDeleted"
    if machine is MachineState.ARRIVING:
        return "notStarted"
    return "ready" if node.ready else "unready"


def is_healthy(counts: Counter[str], options: Options) -> bool:
    broken = counts["unready"] + counts["longUnregistered"]
    return broken <= options.ok_unready_count or broken * 100 <= options.max_unready_percentage * counts.total()


def shows_backoff(pool: Pool) -> bool:
    return pool.no_growth is not None and pool.no_growth.reason is Code.BACKED_OFF
