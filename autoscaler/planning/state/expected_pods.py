"""Arithmetic for pods that do not exist yet. It never places one: it only sizes purchases and times removals."""

from collections.abc import Iterable

from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.selectors import tolerates, wants_node
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.constraints import one_to_a_host
from autoscaler.planning.state.sim_nodes import SimNode, fits


def countable(pods: Iterable[Pod], cluster: ClusterState) -> list[Pod]:
    """Those whose requests say how much room they take. Of pods that cannot share a host, one stands for all."""
    kept, loners = [], set[PodTemplate]()
    for pod in pods:
        template = pod.template
        is_expendable = template.priority < cluster.options.expendable_priority
        if is_expendable or "resourceClaims" in template.spec or template in loners:
            continue
        if one_to_a_host(template, cluster.namespaces):
            loners.add(template)
        kept.append(pod)
    return kept


class Room:
    """What is left on one node."""

    def __init__(self, node: SimNode) -> None:
        self.node, self._left = node, node.room

    def suits(self, template: PodTemplate) -> bool:
        node, spec = self.node, template.spec
        has_room = fits(template.requests, self._left)
        return has_room and tolerates(spec, node.taints) and wants_node(spec, node.name, node.labels)

    def take(self, pod: Pod) -> bool:
        """Whether there was room for it."""
        if suits := self.suits(pod.template):
            self._left = self._left | {name: self._left[name] - need for name, need in pod.template.requests.items()}
        return suits
