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
from autoscaler.planning.scaledown.rescheduling import reschedule
from autoscaler.planning.scaleup.attempt import ScaleUpProblem
from autoscaler.planning.scaleup.pod_classes import classify
from autoscaler.planning.scaleup.proof import prove
from autoscaler.planning.scaleup.search import find_nodes
from autoscaler.planning.simulation.deadline import Deadline
from autoscaler.planning.simulation.simulator import Simulator
from autoscaler.planning.state.sim_nodes import SimNodes, is_placeholder


class NewNodes(NamedTuple):
    names: Collection[str] = ()
    """None means that they are yet to be chosen and bought."""
    can_admit: bool = False


@dataclass
class SimulatedDrain:
    nodes: SimNodes
    stages: list[Stage]
    refused: dict[str, Reason]
    """By old node. If there is any, the rest of the result is void."""
    destinations: dict[str, str] = field(default_factory=dict)
    """As in `DrainProof`."""


def simulate_replacement(
    simulator: Simulator,
    nodes: SimNodes,
    rules: RemovalRules,
    old: Sequence[str],
    new: NewNodes,
    hidden_rules: bool,
    deadline: Deadline,
) -> SimulatedDrain:
    """Pack the `old` nodes' pods onto the `new` ones, and simulate the drain."""
    cluster, new_nodes = simulator.cluster, new.names
    pods = [pod for name in old for pod in rules.successors(nodes[name])]
    old_node_of = {pod.key: name for name in old for pod in nodes[name].pods}
    nodes = nodes | {name: nodes[name].closed() for name in old}

    # First pack the pods as if they were pending, and only the new nodes could take any.
    vacated = {name: node.closed(name not in new_nodes) for name, node in nodes.items()}
    for name in old:
        vacated[name] = vacated[name].without({pod.key for pod in reschedulable_pods(nodes[name], cluster)})
    classes = classify(cluster, vacated, pods, hidden_rules=hidden_rules)
    problem = ScaleUpProblem(simulator, vacated, classes, deadline, may_buy=not new_nodes)
    packed = find_nodes(problem).nodes
    targets = [name for name in packed if name in new_nodes or name not in nodes]
    zone_of = {key: nodes[name].labels.get(ZONE) for key, name in old_node_of.items()}
    loads = _keeping_zones(problem, packed, targets, zone_of)

    # Then simulate the drain.
    nodes |= {name: (nodes.get(name) or packed[name].without(old_node_of)).closed() for name in targets}
    assigned = {pod.key for load in loads.values() for pod in load}
    left_over = [pod for pod in pods if pod.key not in assigned]
    held = _admitting(problem, nodes, loads, left_over) if new.can_admit else None
    return held or _opening_in_turn(simulator, nodes, loads, left_over)


def _admitting(
    problem: ScaleUpProblem, nodes: SimNodes, loads: dict[str, list[Pod]], left_over: list[Pod]
) -> SimulatedDrain | None:
    """None if that way fails. Any successor takes open room if it finds some, so the pods that need it go first."""
    first, second = eviction_order(left_over), eviction_order([pod for load in loads.values() for pod in load])
    nodes, refused = reschedule(problem.simulator, nodes, first)
    before = {pod.key: name for name, node in nodes.items() for pod in node.planned_pods}
    nodes, _ = reschedule(problem.simulator, nodes, second)
    after = {pod.key: name for name, node in nodes.items() for pod in node.planned_pods}
    moved = {pod.key for pod in second}
    lost_reserved_room = before.keys() - moved - after.keys()
    if refused or lost_reserved_room or any(nodes[after[key]].is_closed for key in moved & after.keys()):
        return None
    waiting = [(pod, name) for name, load in loads.items() for pod in load if pod.key not in after]
    opened = nodes | {name: nodes[name].closed(False) for name in loads}
    proof = prove(problem.simulator, opened, waiting, problem.class_of, share=False)
    if proof.refused:
        return None
    destinations = {pod.key: name for name, load in loads.items() for pod in load}
    destinations |= {pod.key: name for name in loads for pod in proof.nodes[name].planned_pods if pod.key in moved}
    stages = [Stage(pods=[pod.key for pod in pods if not is_placeholder(pod)]) for pods in (first, second) if pods]
    return SimulatedDrain(proof.nodes, stages, {}, destinations)


def _opening_in_turn(
    simulator: Simulator, nodes: SimNodes, loads: dict[str, list[Pod]], left_over: list[Pod]
) -> SimulatedDrain:
    steps = list(loads.items())
    if left_over:
        steps.append(("", left_over))  # A last stage, which opens no node.
    stages = []
    for opens, load in steps:
        if opens:
            nodes = nodes | {opens: nodes[opens].closed(False)}
        ordered = eviction_order(load)
        nodes, refused = reschedule(simulator, nodes, ordered)
        if refused:
            return SimulatedDrain(nodes, [], refused)
        stages.append(Stage(opens=opens, pods=[pod.key for pod in ordered if not is_placeholder(pod)]))
    return SimulatedDrain(nodes, stages, {})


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
