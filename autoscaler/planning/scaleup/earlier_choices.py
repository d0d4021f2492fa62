"""Where earlier plans sent the pending pods. A toleration cannot be taken back, so each plan starts from there."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from autoscaler.model.pods import Pod
from autoscaler.planning.scaleup.pod_classes import PendingByClass, PodClass
from autoscaler.planning.scaleup.proof import Assignment
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode, SimNodes, fits


class Destination(NamedTuple):
    """The pods that a plan put on one node."""

    pods: Sequence[str]
    node: str = ""
    """Empty until a Node has registered. Any upcoming machine of the `pool` will do then."""
    pool: str = ""


@dataclass(frozen=True)
class EarlierChoices:
    firm: Mapping[str, str] = field(default_factory=dict)
    """By pod: a registered Node, which the pod may have been admitted or nominated to."""
    tentative: Mapping[str, str] = field(default_factory=dict)
    """By pod: a machine that has no Node yet. A cheaper packing may overrule these."""

    @classmethod
    def of(cls, cluster: ClusterState, destinations: Sequence[Destination]) -> "EarlierChoices":
        """The last plan's `destinations` count first. A new leader has none, and finds the marks on the pods."""
        registered = cluster.snapshot.nodes
        by_hold = {registered[name].hold: name for name, node in cluster.nodes.items() if node.is_held}
        firm = {pod.key: name for pod in cluster.pending if (name := _marked_for(pod, by_hold))}
        firm |= {key: each.node for each in destinations if each.node for key in each.pods}
        unregistered = defaultdict(list)
        for name, node in reversed(cluster.nodes.items()):
            if node.phase is NodePhase.UPCOMING and name not in registered:
                unregistered[node.pool].append(name)
        tentative: dict[str, str] = {}
        for each in destinations:
            if not each.node and unregistered[each.pool]:
                tentative |= dict.fromkeys(each.pods, unregistered[each.pool].pop())
        return cls(firm, tentative)

    def assignments(
        self,
        nodes: SimNodes,
        pending: PendingByClass,
        allows: Callable[[PodClass, SimNode], bool],
        *,
        firm_only: bool,
    ) -> list[Assignment]:
        """Each pending pod with the node that was chosen for it, if it still fits there.

        The scheduler would put a pod that no longer fits elsewhere, into another pod's room.
        """
        names = self.firm if firm_only else {**self.firm, **self.tentative}
        if not names:
            return []
        rooms: dict[str, dict[str, int]] = {}
        assignments = []
        for pod_class, pods in pending.items():
            for pod in pods:
                if (node := nodes.get(names.get(pod.key, ""))) is None or not allows(pod_class, node):
                    continue
                room, requests = rooms.setdefault(node.name, dict(node.room)), pod.template.requests
                if fits(requests, room):
                    room |= {resource: room[resource] - amount for resource, amount in requests.items()}
                    assignments.append((pod, node.name))
        return assignments


def _marked_for(pod: Pod, by_hold: Mapping[str, str]) -> str:
    return next((by_hold[hold] for hold in reversed(pod.tolerated_holds) if hold in by_hold), pod.nominated)
