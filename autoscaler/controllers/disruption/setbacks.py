"""Keeps a node whose drain a successor has failed, until something has changed that could make it end otherwise.

The proof did not foresee that failure and would not foresee the next, and each try costs the workload a pod.
"""

from dataclasses import dataclass, replace

from autoscaler.controllers.owners import OwnerKey, PodsByOwner
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Pod
from autoscaler.model.quantities import total
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.selectors import tolerates, wants_node
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.sim_nodes import requests_of
from autoscaler.planning.state.workloads import controller

# Some causes end without a sign that we could see, such as an admission rule or a registry that is down.
_LONGEST = 24 * 3600.0


@dataclass(frozen=True, kw_only=True)
class Setback:
    node: str
    reason: Reason
    owner: OwnerKey
    successor: Pod
    """Or the pod that was moved, if none was made."""
    lapses: float
    wishes: object
    """What the user had asked of the workload and of the node."""
    siblings: frozenset[str]
    """The UIDs of the owner's other pods. That these run elsewhere says nothing about a new one."""
    places: frozenset[object] | None
    """If the scheduler refused the successor: the nodes that might have suited it, and so have been ruled out."""


def after(node: str, reason: Reason, successor: Pod, owner: OwnerKey, live: Snapshot, owned: PodsByOwner) -> Setback:
    """`live` is taken at the moment of the failure."""
    return Setback(
        node=node,
        reason=reason,
        owner=owner,
        successor=successor,
        lapses=live.taken_at + _LONGEST,
        wishes=_wishes(node, successor, live),
        siblings=frozenset(pod.uid for pod in owned.of_owner(owner)) - {successor.uid},
        places=_places(node, successor, live) if reason.reason is Code.NO_PLACE else None,
    )


def observe(setback: Setback, live: Snapshot, owned: PodsByOwner) -> Setback | None:
    """None once the drain is worth another try."""
    node, successor = setback.node, setback.successor
    if node not in live.nodes or live.taken_at >= setback.lapses or _wishes(node, successor, live) != setback.wishes:
        return None
    new_pods = (pod for pod in owned.of_owner(setback.owner) if pod.uid not in setback.siblings)
    if any(pod.ready and pod.node != node for pod in new_pods):
        return None
    if setback.places is None:
        return setback
    places = _places(node, successor, live)
    return replace(setback, places=places) if places <= setback.places else None


def _wishes(name: str, pod: Pod, live: Snapshot) -> object:
    """The number of replicas is left out, since another autoscaler may change it all the time."""
    own, node = controller(pod.template, live), live.nodes.get(name)
    return own and own.obj.get("spec", {}) | {"replicas": None}, node and node.is_removal_requested


def _places(drained: str, pod: Pod, live: Snapshot) -> frozenset[object]:
    """By arithmetic. A node that is labelled anew counts as another."""
    spec, pods_on = pod.template.spec, live.pods_by_node()

    def suits(node: Node) -> bool:
        if not (wants_node(spec, node.name, node.labels) and tolerates(spec, node.taints)):
            return False
        needed = total([pod.template.requests, requests_of(pods_on[node.name])])
        return all(needed[name] <= node.allocatable.get(name, 0) for name in pod.template.requests)

    others = (node for node in live.nodes.values() if node.name != drained and node.ready and not node.cordoned)
    return frozenset((node.uid, frozenset(node.labels.items())) for node in others if suits(node))
