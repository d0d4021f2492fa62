"""Proposes which nodes to empty into the others, by arithmetic alone."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby

from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.scaledown.free_room import FreeRoom, pod_size
from autoscaler.planning.scaledown.removal_rules import RemovalRules, Spent
from autoscaler.planning.scaledown.successors import describe
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.constraints import constraints_of
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode, SimNodes
from autoscaler.planning.state.volumes import claim_keys

# A node's timer restarts whenever a plan leaves it out. So one small pod that comes and goes must not swap two similar
# nodes, and the last plan's are given up only for others that save this many times as much.
_INERTIA = 1.1


def eviction_order(pods: Sequence[Pod]) -> list[Pod]:
    """Constrained and large pods first, while there is most choice.

    Pods with an affinity come last, so that the pods that they must be near have moved before them.
    """

    def key(pod: Pod) -> tuple[bool, bool, bool, float, str]:
        constraints = constraints_of(pod.template)
        is_free = not (
            constraints.required or constraints.ports or "nodeSelector" in pod.template.spec or claim_keys(pod)
        )
        return bool(constraints.affinity), pod.template.may_preempt, is_free, -pod_size(pod), pod.key

    return sorted(pods, key=key)


class Repack:
    def __init__(
        self, cluster: ClusterState, rules: RemovalRules, preferred: Sequence[str], checkpoint: Callable[[], None]
    ) -> None:
        """The `preferred` nodes are those of the last plan, in the order in which to try them again."""
        self._preference = {name: position for position, name in enumerate(preferred)}
        self._cluster, self._rules, self._checkpoint = cluster, rules, checkpoint

    def propose(
        self, nodes: SimNodes, candidates: Sequence[SimNode], spent: Spent, most_pods: int
    ) -> tuple[list[str], dict[str, Reason]]:
        """The nodes to remove, and why the other candidates stay. `most_pods` limits the moves; 0 is no limit."""
        pods = {node.name: self._rules.successors(node) for node in candidates}
        resources = self._cluster.device_claims.resources_of(pod for own in pods.values() for pod in own)
        prices = {node.name: self._cluster.pools[node.pool].price for node in candidates}
        loads = {name: sum(map(pod_size, own)) + 1e-3 * len(own) for name, own in pods.items()}
        # No one order is best: the least load for the money frees most in general, but a dear node may be worth more,
        # and the fewest pods for the money may save as much with fewer evictions.
        scores: list[Callable[[str], tuple[float, float]]] = [
            lambda name: (loads[name] / (prices[name] or 1e-9), -prices[name]),
            lambda name: (-prices[name], loads[name]),
            lambda name: (len(pods[name]) / (prices[name] or 1e-9), loads[name]),
        ]
        orders = [tuple(self._ordered(candidates, scores[0], nodes, self._preference))] if self._preference else []
        orders += [tuple(self._ordered(candidates, score, nodes, {})) for score in scores]
        results = [self._follow(order, nodes, pods, resources, spent, most_pods) for order in dict.fromkeys(orders)]

        def saved_by(name: str) -> float:
            saving = prices[name] - self._rules.eviction_cost(nodes[name])
            return saving * _INERTIA if name in self._preference else saving

        def worth(chosen: list[str]) -> tuple[int, float, int, int]:
            """Requested removals count most, then the saving, then (for free nodes) their number, then few moves."""
            asked_for = sum(nodes[name].api_node.is_removal_requested for name in chosen)
            saving = round(sum(map(saved_by, chosen)), 9)
            return asked_for, saving, len(chosen) if not saving else 0, -sum(len(pods[name]) for name in chosen)

        return max(results, key=lambda result: worth(result[0]))

    def _ordered(
        self,
        candidates: Sequence[SimNode],
        score: Callable[[str], tuple[float, float]],
        nodes: SimNodes,
        first: Mapping[str, int],
    ) -> Iterator[str]:
        """Requested removals lead, and then the nodes in `first`. Among equals, the zone with most nodes left does."""
        zone_of = {name: pool.zone for name, pool in self._cluster.pools.items()}
        zones = Counter(
            zone_of[node.pool] for node in nodes.values() if node.pool and node.name not in self._cluster.leaving
        )

        def key(node: SimNode) -> tuple[bool, int, bool, tuple[float, float]]:
            preference = first.get(node.name, len(first))
            is_target = node.phase is NodePhase.READY and not node.is_closed
            return not node.api_node.is_removal_requested, preference, is_target, score(node.name)

        for _, equals in groupby(sorted(candidates, key=key), key=key):
            queues = defaultdict(list)
            for node in reversed(list(equals)):
                queues[zone_of[node.pool]].append(node.name)
            while queues:
                zone = max(queues, key=zones.__getitem__)
                zones[zone] -= 1
                yield queues[zone].pop()
                if not queues[zone]:
                    del queues[zone]

    def _follow(
        self,
        order: Sequence[str],
        nodes: SimNodes,
        pods: dict[str, list[Pod]],
        resources: Sequence[str],
        spent: Spent,
        most_pods: int,
    ) -> tuple[list[str], dict[str, Reason]]:
        # Pods go to the nodes least likely to be removed themselves.
        targets = [nodes[name] for name in (*(name for name in nodes if name not in pods), *reversed(order))]
        open_nodes = [node for node in targets if node.phase is NodePhase.READY and not node.is_closed]
        room = FreeRoom(open_nodes, resources, self._cluster.device_claims)
        chosen, kept, moved = [], {}, 0
        for name in order:
            self._checkpoint()
            if reason := self._rules.limit_reached(spent, nodes[name]):
                kept[name] = reason
            elif most_pods and moved >= most_pods and pods[name]:
                kept[name] = Reason(Code.MOVE_LIMIT_REACHED, f"other nodes go first: {moved} pods are to move already")
            elif stuck := room.empty(name, pods[name]):
                whose = "" if stuck in pods[name] else "it takes in pods from nodes that go, and "
                which = describe(stuck, self._cluster.snapshot)
                kept[name] = Reason(Code.NO_PLACE, f"{whose}no other node has room for {which}")
            else:
                chosen.append(name)
                spent = self._rules.spend(spent, nodes[name])
                moved += len(pods[name])
        return chosen, kept
