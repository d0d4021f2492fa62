"""Has the scheduler prove a proposal: in an order that can succeed, and only once for equal nodes."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from autoscaler.model.kinds import HOST
from autoscaler.model.pods import Pod
from autoscaler.planning.scaleup.binding_order import binding_order
from autoscaler.planning.scaleup.pod_classes import PodClass, depths
from autoscaler.planning.scaleup.topology import TopologyIndex
from autoscaler.planning.simulation.simulator import Simulator
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.sim_nodes import SimNodes

Assignment = tuple[Pod, str]
"""A pod and the node proposed for it."""


@dataclass
class Proof:
    nodes: SimNodes
    refused: list[Assignment]


def prove(
    simulator: Simulator,
    nodes: SimNodes,
    assignments: Sequence[Assignment],
    class_of: Mapping[str, PodClass],
    *,
    share: bool = True,
) -> Proof:
    """`class_of` is by pod key. With `share`, one proof serves all nodes that nothing can tell apart."""
    proposed = defaultdict(list)
    for pod, name in assignments:
        proposed[name].append(pod)
    twins = _twins(nodes, proposed, class_of) if share else {}
    # A twin is a node whose proof is left to an equal one. It is shown with its pods from the start, so that no
    # other pod takes their room. If the equal node's proof fails, the twin is emptied and proved by itself.
    assumed = nodes | {name: nodes[name].with_planned(proposed[name]) for name in twins}
    proof = _try(simulator, assumed, [assignment for assignment in assignments if assignment[1] not in twins], class_of)
    failed = {name for name in set(twins.values()) if not set(proposed[name]) <= set(proof.nodes[name].planned_pods)}
    if not (doubted := [name for name, model in twins.items() if model in failed]):
        return proof
    emptied = {name: proof.nodes[name].without({pod.key for pod in proposed[name]}) for name in doubted}
    again = _try(
        simulator, proof.nodes | emptied, [(pod, name) for name in doubted for pod in proposed[name]], class_of
    )
    return Proof(again.nodes, proof.refused + again.refused)


def in_queue_order(
    cluster: ClusterState, nodes: SimNodes, assignments: Sequence[Assignment], class_of: Mapping[str, PodClass]
) -> list[Assignment]:
    """Swap equal pods of a spread, so that the oldest gets the place that can be filled first, and so on.

    The cluster's scheduler tries them in that order. Each one that comes before its turn waits out another backoff.
    """
    spread = [assignment for assignment in assignments if class_of[assignment[0].key].own_spreads]
    if not spread:
        return list(assignments)
    seen = {key: position for position, key in enumerate(cluster.snapshot.pods)}
    queues = defaultdict(list)
    for pod, _ in sorted(spread, key=lambda each: (each[0].created, seen.get(each[0].key, 0)), reverse=True):
        queues[class_of[pod.key]].append(pod)
    ordered = _in_order(spread, class_of, TopologyIndex(nodes, cluster.namespaces))
    others = [assignment for assignment in assignments if not class_of[assignment[0].key].own_spreads]
    return others + [(queues[class_of[pod.key]].pop(), name) for pod, name in ordered]


def _twins(nodes: SimNodes, proposed: Mapping[str, list[Pod]], class_of: Mapping[str, PodClass]) -> dict[str, str]:
    """Each node that needs no proof of its own, with the equal node whose proof counts for it."""
    models: dict[object, str] = {}
    twins = {}
    for name, pods in proposed.items():
        classes = Counter([class_of[pod.key] for pod in pods])
        if nodes[name].is_virtual and not nodes[name].planned_pods and all(pod_class.is_plain for pod_class in classes):
            model = models.setdefault((nodes[name].pool, frozenset(classes.items())), name)
            if model != name:
                twins[name] = model
    return twins


def _try(
    simulator: Simulator, nodes: SimNodes, assignments: Sequence[Assignment], class_of: Mapping[str, PodClass]
) -> Proof:
    refused: list[Assignment] = []
    while assignments:
        assignments = _in_order(assignments, class_of, TopologyIndex(nodes, simulator.cluster.namespaces))
        nodes, verdicts = simulator.place(nodes, assignments)
        failed = [assignment for assignment, verdict in zip(assignments, verdicts, strict=True) if not verdict.node]
        # A pod with a spread or an affinity may only have come too early. It is tried again as long as others land.
        some_landed = len(failed) < len(assignments)
        assignments = []
        for pod, name in failed:
            if some_landed and class_of[pod.key].constraints.required:
                assignments.append((pod, name))
            else:
                refused.append((pod, name))
    return Proof(nodes, refused)


def _in_order(
    assignments: Sequence[Assignment], class_of: Mapping[str, PodClass], topology: TopologyIndex
) -> list[Assignment]:
    """Pods without rules, then leaders before followers, and spread pods so that their domains fill evenly.

    A pod refused on its node may bind elsewhere. Coming last, the pods at risk of that take nobody's room.
    """
    ordered = [assignment for assignment in assignments if class_of[assignment[0].key].is_linked]
    # The sorts are stable, so each one keeps the order of those before it among equals.
    _sort_by_domain_count(ordered, class_of, topology, by_host=True)
    _sort_by_domain_count(ordered, class_of, topology, by_host=False)
    _order_multiple_spreads(ordered, class_of, topology)
    depth = depths({class_of[pod.key] for pod, _ in ordered})
    ordered.sort(key=lambda assignment: depth[class_of[assignment[0].key]])
    unlinked = [assignment for assignment in assignments if not class_of[assignment[0].key].is_linked]
    # A pod that takes any device would take the only one that suits a choosier pod.
    return sorted(unlinked, key=lambda assignment: -class_of[assignment[0].key].choosiness) + ordered


def _sort_by_domain_count(
    assignments: list[Assignment], class_of: Mapping[str, PodClass], topology: TopologyIndex, *, by_host: bool
) -> None:
    """Every domain's first pod, then every domain's second, and so on. Pods that are there already count."""
    counts = {}
    position_in_domain = {}
    for pod, name in assignments:
        terms = (
            spread.term for spread in class_of[pod.key].constraints.spreads if (spread.term.key == HOST) == by_host
        )
        if term := next(terms, None):
            if term not in counts:
                counts[term] = topology.by_domain(term)
            domain = topology.nodes[name].labels.get(term.key, "")
            counts[term][domain] += 1
            position_in_domain[pod.key] = counts[term][domain]
    assignments.sort(key=lambda assignment: position_in_domain.get(assignment[0].key, 0))


def _order_multiple_spreads(
    assignments: list[Assignment], class_of: Mapping[str, PodClass], topology: TopologyIndex
) -> None:
    """Filling one rule's domains evenly can break another, so pods with several spreads are reordered, in place."""
    positions = defaultdict(list)
    for position, (pod, _) in enumerate(assignments):
        if len(spreads := class_of[pod.key].own_spreads) > 1:
            positions[spreads].append(position)
    for group in positions.values():
        alike = [assignments[position] for position in group]
        order = binding_order(class_of[alike[0][0].key], [name for _, name in alike], topology)
        for position, index in zip(group, order, strict=True):
            assignments[position] = alike[index]
