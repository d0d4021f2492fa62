"""Proves a drain once more, against the cluster as it is just before the drain starts."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from autoscaler.model.marks import CLOSED_TAINT, DRAIN_TAINT
from autoscaler.model.plan import DrainProof, Stage
from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.scaledown.removal_rules import RemovalRules
from autoscaler.planning.scaledown.repack import eviction_order
from autoscaler.planning.scaledown.replacement_stages import NewNodes, SimulatedDrain, simulate_replacement
from autoscaler.planning.scaledown.rescheduling import prepare, reschedule, without_unready_room
from autoscaler.planning.simulation.deadline import Deadline
from autoscaler.planning.simulation.simulator import Simulator
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode, SimNodes, is_placeholder


def prove_drain(
    simulator: Simulator,
    cluster: ClusterState,
    nodes: SimNodes,
    rules: RemovalRules,
    names: Sequence[str],
    new: NewNodes,
    hidden_rules: bool,
    deadline: Deadline,
) -> DrainProof:
    """`nodes` hold the pending pods already: a drain must not take their room."""
    refused = {name: Reason(Code.NOT_MANAGED, "the node is gone") for name in names if name not in nodes}
    spent = rules.spent_already()
    for name in names:
        if name in refused:
            continue
        if reason := rules.protection(nodes[name]) or rules.limit_reached(spent, nodes[name]):
            refused[name] = reason
        else:
            spent = rules.spend(spent, nodes[name])
    new_nodes = [name for name in new.names if name in nodes and nodes[name].phase is not NodePhase.UNUSABLE]
    # The simulation taints the nodes that go. Those that stay lose their taint before any pod is evicted.
    nodes = nodes | {name: _without_taint(nodes[name], DRAIN_TAINT) for name in names if name in nodes}
    nodes |= {name: replace(_without_taint(nodes[name], CLOSED_TAINT), phase=NodePhase.UPCOMING) for name in new_nodes}
    nodes = without_unready_room(nodes)
    allowed = [name for name in names if name not in refused]
    nodes = prepare(simulator, cluster, nodes, [pod for name in allowed for pod in rules.successors(nodes[name])])

    def simulate(going: Sequence[str]) -> SimulatedDrain:
        if new_nodes:
            usable = NewNodes(new_nodes, new.can_admit)
            return simulate_replacement(simulator, nodes, rules, going, usable, hidden_rules, deadline)
        return _node_by_node(simulator, nodes, rules, going)

    going, drain, stuck = _drainable_together(allowed, simulate)
    stages = drain.stages
    planned = {key for one in stages for key in one.pods}
    evicted = (pod for name in going for pod in rules.evicted(nodes[name]) if not is_placeholder(pod))
    if expendable := [pod.key for pod in evicted if pod.key not in planned]:
        stages = [*stages, Stage(pods=expendable)]
    return DrainProof(nodes=going, stages=stages, refused=refused | stuck, destinations=drain.destinations)


def _drainable_together(
    names: Sequence[str], simulate: Callable[[Sequence[str]], SimulatedDrain]
) -> tuple[list[str], SimulatedDrain, dict[str, Reason]]:
    """Returns the nodes that can go together, their drain, and why the others stay."""
    refused: dict[str, Reason] = {}
    proved = SimulatedDrain({}, [], {})
    # A node that stays after all changes where the others' pods go, so the proof starts over without it.
    while going := [name for name in names if name not in refused]:
        drain = simulate(going)
        if not drain.refused:
            proved = drain
            break
        refused |= drain.refused
    # A refused node stays and loses its taint. The nodes that were refused before it could not use its room, so all
    # but the last get another try.
    for doubtful in list(refused)[:-1]:
        more = [name for name in names if name in going or name == doubtful]
        if not (drain := simulate(more)).refused:
            going, proved = more, drain
            del refused[doubtful]
    return going, proved, refused


def _without_taint(node: SimNode, key: str) -> SimNode:
    return replace(node, api_node=node.api_node.without_taint(key))


def _node_by_node(simulator: Simulator, nodes: SimNodes, rules: RemovalRules, going: Sequence[str]) -> SimulatedDrain:
    nodes = nodes | {name: nodes[name].closed() for name in going}
    keys = []
    for name in going:
        pods = eviction_order(rules.successors(nodes[name]))
        nodes, refused = reschedule(simulator, nodes, pods)
        if refused:
            return SimulatedDrain(nodes, [], refused)
        keys += [pod.key for pod in pods if not is_placeholder(pod)]
    return SimulatedDrain(nodes, [Stage(pods=keys)] if keys else [], {})
