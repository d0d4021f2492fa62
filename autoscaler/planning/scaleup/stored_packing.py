"""Finds again the packing that machines on their way were bought for, so that nothing is bought twice."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from autoscaler.model.pods import Pod
from autoscaler.model.pools import Load
from autoscaler.planning.scaleup.pod_classes import PendingByClass, PodClass, load_id
from autoscaler.planning.scaleup.proof import Assignment
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode, SimNodes, fits

_Queues = defaultdict[str, list[tuple[PodClass, Pod]]]
"""The waiting pods, by the name that a load has for their kind. The next one is at the end."""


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
    upcoming = [node for node in nodes.values() if node.awaits_pods and node.pool and cluster.pools[node.pool].loads]
    if not upcoming or len(known) == sum(map(len, pending.values())):
        return []
    known_on = defaultdict(list)
    for pod, name in known:
        known_on[name].append(pod)
    upcoming = [node.with_planned(known_on[node.name]) for node in upcoming]
    queues = _queues(pending, without={pod.key for pod, _ in known})
    open_loads = {pool: _undelivered(cluster, nodes, pool) for pool in {node.pool for node in upcoming}}
    present = {node.name: load_of(node.pods) for node in upcoming}
    assignments = []
    # Nodes that have pods already go first, because those pods show which load is theirs.
    for node in sorted(upcoming, key=lambda node: not present[node.name]):
        have, loads = present[node.name], open_loads[node.pool]
        if not loads.total():
            continue
        unused = (load for load, count in loads.items() if count)
        best = max(unused, key=lambda load: _match_score(dict(load), have, queues))
        loads[best] -= 1
        missing = {name: count - have.get(name, 0) for name, count in best}
        assignments += [(pod, node.name) for pod in _take(queues, missing, node, allows)]
    return assignments


def _queues(pending: PendingByClass, without: Collection[str]) -> _Queues:
    queues: _Queues = defaultdict(list)
    for pod_class, pods in pending.items():
        names = {template: load_id(template) for template in {pod.template for pod in pods}}
        for pod in reversed(pods):
            if pod.key not in without:
                queues[names[pod.template]].append((pod_class, pod))
    return queues


def _take(queues: _Queues, wanted: Load, node: SimNode, allows: Callable[[PodClass, SimNode], bool]) -> list[Pod]:
    """Take the wanted pods out of the queues, as far as they may use the node and fit on it."""
    room, taken = dict(node.room), []
    for name, missing in wanted.items():
        queue = queues[name]
        for index in reversed(range(len(queue))):
            pod_class, pod = queue[index]
            if missing <= 0 or not fits(pod.template.requests, room):
                break
            if allows(pod_class, node):
                del queue[index]
                missing -= 1
                room |= {resource: room[resource] - amount for resource, amount in pod.template.requests.items()}
                taken.append(pod)
    return taken


def _undelivered(cluster: ClusterState, nodes: SimNodes, pool: str) -> Counter[tuple[tuple[str, int], ...]]:
    """The pool's loads, newest first, less those that a ready node already carries."""
    loads = Counter(tuple(sorted(load.items())) for load in reversed(cluster.pools[pool].loads))
    newest = sorted(cluster.pools[pool].machines, key=lambda machine: -machine.created)[: loads.total()]
    ready = (node for m in newest if (node := nodes.get(m.node)) and node.phase is NodePhase.READY)
    return loads - Counter(tuple(load_of(node.pods).items()) for node in ready if not node.is_held)


def _match_score(load: Load, have: Load, queues: _Queues) -> tuple[int, float]:
    """How many of the load's pods the node has already, and what share of the load it could get in all."""
    there = sum(min(count, have.get(name, 0)) for name, count in load.items())
    possible = sum(min(count, have.get(name, 0) + len(queues[name])) for name, count in load.items())
    return there, possible / max(1, sum(load.values()))
