"""Has the scheduler place evicted pods again, with reserved room and expendable pods giving way as they would."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.scaledown.successors import describe
from autoscaler.planning.simulation.simulator import Simulator
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.drainability import must_leave
from autoscaler.planning.state.sim_nodes import NodePhase, SimNodes, is_placeholder
from autoscaler.shadow.scheduler import Verdict


def without_unready_room(nodes: SimNodes) -> SimNodes:
    """No pod is evicted for the sake of a node that is not there yet, or that is held for others."""
    return {
        name: node if node.phase is NodePhase.READY and not node.is_held else node.closed()
        for name, node in nodes.items()
    }


def prepare(simulator: Simulator, cluster: ClusterState, nodes: SimNodes, successors: Iterable[Pod]) -> SimNodes:
    """Tell the simulator which pods may be evicted.

    The room of expendable pods normally counts as free. A successor that never preempts cannot have it, so if there
    is one, the returned nodes list their expendable pods.
    """
    templates = {pod.template for pod in successors}
    templates |= {pod.template for node in nodes.values() for pod in node.planned_pods if is_placeholder(pod)}
    simulator.prepare_for(cluster, templates, scoring=True)
    if all(template.may_preempt for template in templates):
        return nodes
    nodes = dict(nodes)
    for name, node in nodes.items():
        counted = {pod.key for pod in node.running_pods}
        running = (pod for pod in cluster.pods_by_node.get(name, ()) if must_leave(pod) and not is_placeholder(pod))
        if expendables := tuple(pod for pod in running if pod.key not in counted):
            nodes[name] = replace(node, expendables=expendables)
    return nodes


def homes_of(nodes: SimNodes, pods: Sequence[Pod]) -> dict[str, str]:
    """Where this plan has put each pod, or else where it runs."""
    homes = {pod.key: pod.node for pod in pods}
    return homes | {pod.key: name for name, node in nodes.items() for pod in node.planned_pods if pod.key in homes}


def reschedule(
    simulator: Simulator,
    nodes: SimNodes,
    pods: Sequence[Pod],
    hints: Mapping[str, str] | None = None,
    *,
    excused: Collection[str] = (),
) -> tuple[SimNodes, dict[str, Reason]]:
    """Also returns, by their old node, why any pod that is not `excused` found no place.

    Reserved room is invisible to the cluster's scheduler, so it gives way, and must then be found again.
    """
    if not pods:
        return nodes, {}
    keys = {pod.key for pod in pods}
    homes = {pod.key: pod.node for pod in pods}
    placeholders = []
    for node in nodes.values():
        for planned in node.planned_pods:
            if planned.key in keys:
                homes[planned.key] = node.name
            elif is_placeholder(planned) and node.phase is NodePhase.READY and not node.is_closed:
                homes[planned.key] = node.name
                placeholders.append((planned, node.name))
    removed = defaultdict(set)
    for key, name in homes.items():
        removed[name].add(key)
    nodes = nodes | {name: nodes[name].without(gone) for name, gone in removed.items()}
    assignments = [(pod, (hints or {}).get(pod.key, "")) for pod in sorted(pods, key=is_placeholder)] + placeholders
    nodes, verdicts = _place(simulator, nodes, assignments)
    refused: dict[str, Reason] = {}
    for (pod, _), verdict in zip(assignments, verdicts, strict=True):
        if not verdict.node and pod.key in excused:
            continue
        if not verdict.node:
            message = f"{describe(pod, simulator.cluster.snapshot)} would have no place: {verdict.message}"
        elif nodes[verdict.node].is_closed:
            where = "a node that is not there yet" if nodes[verdict.node].is_virtual else verdict.node
            message = f"pod {pod.key} tolerates our taint and would land on {where}, which is not to take pods"
        else:
            continue
        # A placeholder that only gave way is not on a node that is being drained, so the first such node is blamed.
        blamed = homes[pod.key if pod.key in keys else pods[0].key]
        refused.setdefault(blamed, Reason(Code.NO_PLACE, message))
    return nodes, refused


def _place(
    simulator: Simulator, nodes: SimNodes, assignments: Sequence[tuple[Pod, str]]
) -> tuple[SimNodes, list[Verdict]]:
    """As in the cluster, a pod takes the room of expendable pods only if it finds no other, and may preempt."""
    as_they_are = {name: node.with_expendables for name, node in nodes.items() if node.expendables}
    if not as_they_are:
        return simulator.place(nodes, assignments)
    _, verdicts = simulator.place(nodes | as_they_are, assignments)
    nodes, preempting = dict(nodes), []
    for index, ((pod, _), verdict) in enumerate(zip(assignments, verdicts, strict=True)):
        if verdict.node:
            nodes[verdict.node] = nodes[verdict.node].with_planned([pod])
        elif pod.template.may_preempt:
            preempting.append(index)
    nodes, second_verdicts = simulator.place(nodes, [assignments[index] for index in preempting])
    for index, verdict in zip(preempting, second_verdicts, strict=True):
        verdicts[index] = verdict
    return nodes, verdicts
