"""Which nodes should run empty by themselves, and which empty ones are worth keeping for a while.

The scheduler sends each new pod to the emptiest node, so no node ever runs empty. A soft taint on the nodes that the
load does not need makes it fill the others first. That costs no eviction, and a pod that fits nowhere else still lands.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from autoscaler.model.marks import SURPLUS_TAINTS
from autoscaler.model.pods import Pod
from autoscaler.model.quantities import Resources
from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.scaledown.free_room import pod_size
from autoscaler.planning.scaledown.preferences import preferred_nodes
from autoscaler.planning.scaledown.removal_rules import RemovalRules
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.constraints import canonical
from autoscaler.planning.state.expected_pods import Room, countable
from autoscaler.planning.state.sim_nodes import SimNode, SimNodes, requests_of

# How many times the load the untainted nodes hold. The fullest of the tainted ones take the rest, which packs best.
_COVER = 0.9
# The taint outweighs a soft spread. So each of several zones keeps untainted room, also for workloads yet to come.
_COVER_OF_A_ZONE = 1.15
# Each taint that a node has already makes it count as that much emptier, or two like nodes would swap again and again.
_INERTIA = 0.85


def find_surplus(
    cluster: ClusterState, nodes: SimNodes, rules: RemovalRules, holds: Mapping[str, Reason], removed: Sequence[str]
) -> dict[str, int]:
    """By node that the load does not need: how many soft taints it should have. The more, the later it gets a pod."""
    usable = [node for node in nodes.values() if node.takes_pods]
    if cluster.options.no_removals or len(usable) < 2:
        return {}
    loads = {node.name: _load(node) for node in usable}
    first_to_go = {name: position for position, name in enumerate(removed)}

    def is_only_timed(node: SimNode) -> bool:
        return node.name not in holds or holds[node.name].reason is Code.RECENTLY_CHANGED

    def order(node: SimNode) -> tuple[int, int, float, str]:
        pool, taints = cluster.pools[node.pool], sum(map(node.api_node.has_taint, SURPLUS_TAINTS))
        use = cluster.worth.of(loads[node.name]) / (pool.price or 1e-9) * _INERTIA**taints
        return first_to_go.get(node.name, len(removed)), pool.priority, use, node.name

    candidates = sorted((node for node in usable if is_only_timed(node) and rules.may_go_once_empty(node)), key=order)
    if not candidates:
        return {}
    names = {node.name for node in candidates}
    wanted = preferred_nodes([*(node for node in usable if node.name not in names), *reversed(candidates)])
    slack, spent, surplus = _Slack(cluster, usable, loads), rules.spent_already(), []
    for node in candidates:
        is_kept = node.name in wanted and node.name not in first_to_go
        if not is_kept and not rules.size_limit(spent, node) and slack.give_up(node):
            spent = rules.spend(spent, node)
            surplus.append(node.name)
    surplus = [name for name in surplus if name not in wanted]  # Its room is gone all the same, if the plan removes it.
    ranks = len(SURPLUS_TAINTS)
    return {name: ranks - position * ranks // len(surplus) for position, name in enumerate(surplus)}


def _load(node: SimNode) -> Resources:
    return requests_of(pod for pod in node.pods if not pod.template.is_daemon)


class _Slack:
    """How much room is left over once the load has its own. Zones, and nodes for other pods, are counted apart."""

    def __init__(self, cluster: ClusterState, nodes: Collection[SimNode], loads: Mapping[str, Resources]) -> None:
        self._loads = loads
        self._group = {node.name: _group_of(node, cluster) for node in nodes}
        self._nodes_left = Counter(self._group.values())
        self._left: defaultdict[object, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
        cover = _COVER_OF_A_ZONE if len({zone for zone, _ in self._nodes_left}) > 1 else _COVER
        for node in nodes:
            left = self._left[self._group[node.name]]
            for name, amount in self._capacity(node).items():
                left[name] += amount - loads[node.name].get(name, 0) * cover

    def _capacity(self, node: SimNode) -> Resources:
        return {name: max(0, room) + self._loads[node.name].get(name, 0) for name, room in node.room.items()}

    def give_up(self, node: SimNode) -> bool:
        """Whether the other nodes of its group hold the load. If so, its room no longer counts."""
        group, capacity = self._group[node.name], self._capacity(node)
        left = self._left[group]
        if self._nodes_left[group] == 1 or any(left[name] < amount for name, amount in capacity.items() if amount):
            return False
        self._nodes_left[group] -= 1
        for name, amount in capacity.items():
            left[name] -= amount
        return True


def _group_of(node: SimNode, cluster: ClusterState) -> tuple[str, bytes]:
    is_passing = cluster.snapshot.conventions.is_passing_taint
    return node.zone, canonical([taint for taint in node.taints if not is_passing(taint)])


def find_spare(cluster: ClusterState, nodes: SimNodes, empty: Sequence[str], expected: Sequence[Pod]) -> list[str]:
    """Those of the `empty` nodes without which the `expected` pods would wait for a boot. `nodes` are the plan's."""
    if not empty:
        return []
    staying = [Room(node) for node in nodes.values() if node.takes_pods]
    spare: list[str] = []
    cheapest_first = sorted(empty, key=lambda name: cluster.pools[nodes[name].pool].price)
    for pod in sorted(countable(expected, cluster), key=pod_size, reverse=True):
        if any(room.take(pod) for room in staying):
            continue
        rooms = (Room(nodes[name]) for name in cheapest_first if name not in spare)
        if room := next((room for room in rooms if room.take(pod)), None):
            staying.append(room)
            spare.append(room.node.name)
    return sorted(spare)
