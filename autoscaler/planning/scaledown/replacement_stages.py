"""Simulates the move of pods onto replacement nodes, which start empty and closed. A successor is steered in two ways.

If we may add tolerations, the nodes stay held: a successor that fits nowhere else waits, and is admitted to its node.
If not, they are opened one at a time. With just one empty node open, the pods evicted for it can land only there or in
room that was left over, so each later node is still wholly free for its own.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from autoscaler.model.kinds import ZONE
from autoscaler.model.plan import Stage
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason
from autoscaler.planning.scaledown.removal_rules import RemovalRules, reschedulable_pods
from autoscaler.planning.scaledown.repack import eviction_order
from autoscaler.planning.scaledown.unguided import UnguidedMoves
from autoscaler.planning.scaledown.zones import in_its_zone
from autoscaler.planning.scaleup.attempt import ScaleUpProblem
from autoscaler.planning.scaleup.pod_classes import classify
from autoscaler.planning.scaleup.search import find_nodes
from autoscaler.planning.simulation.deadline import Deadline
from autoscaler.planning.simulation.simulator import Simulator
from autoscaler.planning.state.constraints import constraints_of
from autoscaler.planning.state.sim_nodes import SimNodes, is_placeholder


@dataclass
class SimulatedDrain:
    nodes: SimNodes
    stages: list[Stage]
    refused: dict[str, Reason]
    """By old node. If there is any, the rest of the result is void."""
    destinations: dict[str, str] = field(default_factory=dict)
    """By pod: the new node that its successor is admitted to."""
    surged: set[str] = field(default_factory=set)
    """The pods whose successors start before they are evicted."""


class PackedReplacement(NamedTuple):
    nodes: SimNodes
    """With the pods of the old nodes on the new ones."""
    loads: dict[str, list[Pod]]
    """By new node."""
    left_over: list[Pod]
    """The pods that need room on the other nodes."""


def pack_replacement(
    simulator: Simulator,
    nodes: SimNodes,
    rules: RemovalRules,
    old: Sequence[str],
    new: Collection[str],
    hidden_rules: bool,
    deadline: Deadline,
) -> PackedReplacement:
    """Pack the `old` nodes' pods as if they were pending, onto the `new` nodes, or onto new machines without any."""
    cluster = simulator.cluster
    pods = {pod.key: pod for name in old for pod in rules.successors(nodes[name])}
    old_node_of = {pod.key: name for name in old for pod in nodes[name].pods}
    vacated = {name: node.closed(name not in new) for name, node in nodes.items()}
    for name in old:
        vacated[name] = vacated[name].without({pod.key for pod in reschedulable_pods(nodes[name], cluster)})
    zonal = [in_its_zone(pod, nodes[old_node_of[key]]) for key, pod in pods.items()]
    classes = classify(cluster, vacated, rules.gathering.kept_apart(zonal), hidden_rules=hidden_rules)
    problem = ScaleUpProblem(simulator, vacated, classes, deadline, may_buy=not new)
    packed = find_nodes(problem).nodes
    targets = [name for name in packed if name in new or name not in nodes]
    zone_of = {key: nodes[name].labels.get(ZONE) for key, name in old_node_of.items()}
    loads = {
        name: [pods.pop(pod.key) for pod in load]
        for name, load in _keeping_zones(problem, packed, targets, zone_of).items()
    }
    moved = {pod.key for load in loads.values() for pod in load}
    after = nodes | {name: nodes[name].without(moved).closed() for name in old}
    after |= {name: packed[name].without(old_node_of).with_planned(load) for name, load in loads.items()}
    return PackedReplacement(after, loads, list(pods.values()))


def simulate_replacement(
    moves: UnguidedMoves, nodes: SimNodes, old: Sequence[str], packed: PackedReplacement, *, can_admit: bool
) -> SimulatedDrain:
    """`nodes` are as they were before the packing."""
    moved = {pod.key for load in packed.loads.values() for pod in load}
    nodes = nodes | {name: nodes[name].closed() for name in old}
    nodes |= {name: packed.nodes[name].without(moved).closed() for name in packed.loads}
    if can_admit and not (drain := _admitting(moves, nodes, packed)).refused:
        return drain
    moves.surged.clear()
    return _opening_in_turn(moves, nodes, packed)


def _admitting(moves: UnguidedMoves, nodes: SimNodes, packed: PackedReplacement) -> SimulatedDrain:
    """Any successor takes open room if it finds some, so the pods that need it go first."""
    destinations = {pod.key: name for name, load in packed.loads.items() for pod in load}
    pods = _by_old_node(packed.left_over) + _by_old_node([pod for load in packed.loads.values() for pod in load])
    nodes, refused = moves.move(nodes, pods, destinations)
    return SimulatedDrain(nodes, [stage_of(pods)], refused, destinations)


def _opening_in_turn(moves: UnguidedMoves, nodes: SimNodes, packed: PackedReplacement) -> SimulatedDrain:
    steps = list(packed.loads.items())
    if packed.left_over:
        steps.append(("", packed.left_over))  # A last stage, which opens no node.
    stages = []
    for opens, load in steps:
        if opens:
            nodes = nodes | {opens: nodes[opens].closed(False)}
        ordered = _by_old_node(load)
        nodes, refused = moves.move(nodes, ordered)
        if refused:
            return SimulatedDrain(nodes, [], refused)
        stages.append(stage_of(ordered, opens))
    return SimulatedDrain(nodes, stages, {})


def stage_of(pods: Sequence[Pod], opens: str = "") -> Stage:
    return Stage(opens=opens, pods=[pod.key for pod in pods if not is_placeholder(pod)])


def _by_old_node(pods: Sequence[Pod]) -> list[Pod]:
    """Only so many nodes are drained at once, so a node's pods go together. Pods with an affinity still come last."""
    return sorted(eviction_order(pods), key=lambda pod: (bool(constraints_of(pod.template).affinity), pod.node))


def _keeping_zones(
    problem: ScaleUpProblem, packed: SimNodes, targets: Sequence[str], zone_of: dict[str, str | None]
) -> dict[str, list[Pod]]:
    """Swap equal pods so that each stays in its zone where it can. A spread then holds after every stage."""
    slots = [
        (name, problem.class_of[p.key])
        for name in targets
        for p in packed[name].planned_pods
        if p.key in problem.class_of
    ]
    queues: defaultdict[object, dict[str | None, list[Pod]]] = defaultdict(lambda: defaultdict(list))
    for pod_class in problem.classes:
        for pod in pod_class.pods:
            queues[pod_class][zone_of[pod.key]].append(pod)
    loads: dict[str, list[Pod]] = {name: [] for name in targets}
    in_other_zones = []
    for name, pod_class in slots:
        if queue := queues[pod_class][packed[name].labels.get(ZONE)]:
            loads[name].append(queue.pop())
        else:
            in_other_zones.append((name, pod_class))
    for name, pod_class in in_other_zones:
        loads[name].append(max(queues[pod_class].values(), key=len).pop())
    return loads
