"""Proves a drain once more, against the cluster as it is just before the drain starts."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from autoscaler.model.marks import CLOSED_TAINT, DRAIN_TAINT
from autoscaler.model.plan import DrainProof, Stage
from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.scaledown.removal_rules import RemovalRules
from autoscaler.planning.scaledown.repack import eviction_order
from autoscaler.planning.scaledown.replacement_stages import (
    SimulatedDrain,
    pack_replacement,
    simulate_replacement,
    stage_of,
)
from autoscaler.planning.scaledown.rescheduling import prepare, without_unready_room
from autoscaler.planning.scaledown.unguided import UnguidedMoves
from autoscaler.planning.simulation.deadline import Deadline
from autoscaler.planning.simulation.simulator import Simulator
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.drainability import pinned
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode, SimNodes, is_placeholder


class DrainRequest(NamedTuple):
    nodes: Sequence[str]
    new_nodes: Collection[str] = ()
    """Those that were bought to replace them."""
    can_admit: bool = False
    """Whether the new nodes may stay held, with successors let in by tolerations."""
    may_surge: Collection[str] = ()
    """The pods whose successors should start before they stop."""


def prove_drain(
    simulator: Simulator,
    cluster: ClusterState,
    nodes: SimNodes,
    rules: RemovalRules,
    request: DrainRequest,
    hidden_rules: bool,
    deadline: Deadline,
) -> DrainProof:
    """`nodes` hold the pending pods already: a drain must not take their room."""
    names = request.nodes
    refused = {name: Reason(Code.NOT_MANAGED, "the node is gone") for name in names if name not in nodes}
    spent = rules.spent_already()
    for name in names:
        if name in refused:
            continue
        node = nodes[name]
        if reason := rules.protection(node) or rules.limit_reached(spent, node) or rules.unprovable(node):
            refused[name] = reason
        else:
            spent = rules.spend(spent, nodes[name])
    new_nodes = [name for name in request.new_nodes if name in nodes and nodes[name].phase is not NodePhase.UNUSABLE]
    # The simulation taints the nodes that go. Those that stay lose their taint before any pod is evicted.
    nodes = nodes | {name: _without_taint(nodes[name], DRAIN_TAINT) for name in names if name in nodes}
    nodes |= {name: replace(_without_taint(nodes[name], CLOSED_TAINT), phase=NodePhase.UPCOMING) for name in new_nodes}
    nodes = without_unready_room(nodes)
    allowed = [name for name in names if name not in refused]
    nodes = prepare(simulator, cluster, nodes, [pod for name in allowed for pod in rules.successors(nodes[name])])

    def simulate(going: Sequence[str]) -> SimulatedDrain:
        moves = UnguidedMoves(simulator, rules.gathering, request.may_surge)
        if new_nodes:
            packed = pack_replacement(simulator, nodes, rules, going, new_nodes, hidden_rules, deadline)
            drain = simulate_replacement(moves, nodes, going, packed, can_admit=request.can_admit)
        else:
            drain = _node_by_node(moves, nodes, rules, going)
        drain.surged = moves.surged
        if drain.refused:
            return drain
        for pod in (pod for name in going for pod in rules.evicted(nodes[name])):
            if pod.key not in moves.surged and (budget := rules.budgets.pinning(pod)) and not is_placeholder(pod):
                drain.refused.setdefault(pod.node, pinned(pod, budget))
        for name in going:
            if reason := rules.gap_refusal(name, is_replaced=bool(request.new_nodes), surged=moves.surged):
                drain.refused.setdefault(name, reason)
        return drain

    going, drain, stuck = _drainable_together(allowed, simulate)
    stages = drain.stages
    planned = {key for one in stages for key in one.pods}
    evicted = (pod for name in going for pod in rules.evicted(nodes[name]) if not is_placeholder(pod))
    if expendable := [pod.key for pod in evicted if pod.key not in planned]:
        stages = [*stages, Stage(pods=expendable)]
    return DrainProof(
        nodes=going,
        stages=stages,
        refused=refused | stuck,
        destinations=drain.destinations,
        surged=sorted(drain.surged),
        worth_a_gap=[
            name for name in going if not rules.gaps.why_not_worth_one(name, is_replaced=bool(request.new_nodes))
        ],
    )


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


def _node_by_node(moves: UnguidedMoves, nodes: SimNodes, rules: RemovalRules, going: Sequence[str]) -> SimulatedDrain:
    nodes = nodes | {name: nodes[name].closed() for name in going}
    pods = [pod for name in going for pod in eviction_order(rules.successors(nodes[name]))]
    nodes, refused = moves.move(nodes, pods)
    stage = stage_of(pods)
    return SimulatedDrain(nodes, [stage] if stage.pods else [], refused)
