"""Finds again the packing that machines on their way were bought for, so that nothing is bought twice."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from autoscaler.model.pods import Pod
from autoscaler.model.pools import Load
from autoscaler.planning.scaleup.pod_classes import PendingByClass, PodClass, load_id
from autoscaler.planning.scaleup.proof import Assignment
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode, SimNodes, fits


def load_of(pods: Iterable[Pod]) -> Load:
    load: Counter[str] = Counter()
    for template, count in Counter([pod.template for pod in pods if not pod.template.is_daemon]).items():
        load[load_id(template)] += count
    return dict(sorted(load.items()))


def restore_packing(
    cluster: ClusterState,
    nodes: SimNodes,
    pending: PendingByClass,
    known: Sequence[Assignment],
    allows: Callable[[PodClass, SimNode], bool],
) -> list[Assignment]:
    """Waiting pods for each upcoming node, to complete one of its pool's stored loads. Some places are `known`."""
    upcoming = [s for s in nodes.values() if s.awaits_pods and s.pool and cluster.pools[s.pool].loads]
    if not upcoming or len(known) == sum(map(len, pending.values())):
        return []
    known_on, placed = defaultdict(list), {pod.key for pod, _ in known}
    for pod, name in known:
        known_on[name].append(pod)
    upcoming = [node.with_planned(known_on[node.name]) for node in upcoming]
    queues: defaultdict[str, list[tuple[PodClass, Pod]]] = defaultdict(list)
    for pod_class, pods in pending.items():
        names = {template: load_id(template) for template in {pod.template for pod in pods}}
        for pod in reversed(pods):
            if pod.key not in placed:
                queues[names[pod.template]].append((pod_class, pod))
    open_loads = {name: _undelivered(cluster, nodes, name) for name in {node.pool for node in upcoming}}
    assignments = []
    # Nodes that have pods already go first, because those pods show which load is theirs.
    for node, have in sorted(((node, load_of(node.pods)) for node in upcoming), key=lambda pair: not pair[1]):
        loads = open_loads[node.pool]
        if not (loads := +loads):
            continue
        best = max(loads, key=lambda load: _match_score(dict(load), have, queues))
        open_loads[node.pool][best] -= 1
        room = dict(node.room)
        for name, count in best:
            queue, missing = queues[name], count - have.get(name, 0)
            for index in range(len(queue) - 1, -1, -1):
                pod_class, pod = queue[index]
                if missing <= 0 or not fits(pod.template.requests, room):
                    break
                if allows(pod_class, node):
                    del queue[index]
                    missing -= 1
                    room |= {resource: room[resource] - amount for resource, amount in pod.template.requests.items()}
                    assignments.append((pod, node.name))
    return assignments


def _undelivered(cluster: ClusterState, nodes: SimNodes, pool: str) -> Counter[tuple[tuple[str, int], ...]]:
    """The pool's loads, newest first, less those that a ready node already carries."""
    loads = Counter(tuple(sorted(load.items())) for load in reversed(cluster.pools[pool].loads))
    newest = sorted(cluster.pools[pool].machines, key=lambda machine: -machine.created)[: loads.total()]
    ready = (node for m in newest if (node := nodes.get(m.node)) and node.phase is NodePhase.READY)
    return loads - Counter(tuple(load_of(node.pods).items()) for node in ready if not node.is_held)


def _match_score(load: Load, have: Load, queues: dict[str, list[tuple[PodClass, Pod]]]) -> tuple[int, float]:
    there = sum(min(count, have.get(name, 0)) for name, count in load.items())
    possible = sum(min(count, have.get(name, 0) + len(queues[name])) for name, count in load.items())
    return there, possible / max(1, sum(load.values()))
