"""Which pods of a hard spread to nominate to nodes that open together.

The scheduler counts the pods that are nominated to a node as if they ran there. So two pods of one spread on one node
refuse each other. A pod is also refused if its domain is ahead when it is tried. Either way the pod loses its
nomination, and any other pod may take its room. Hence each node gets one nomination from each spread, and those go to
the pods that are tried first, one domain after another. `ranks` looks after the other pods.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from autoscaler.controllers.destinations import Destinations
from autoscaler.controllers.handover.ranks import rely_on_ranks
from autoscaler.controllers.handover.spreads import Placed, count_placed, has_spread, in_spread_order, main_spread
from autoscaler.controllers.index import ClusterIndex
from autoscaler.kube.cache import ClusterCache
from autoscaler.model.pods import Pod, PodTemplate


def are_nominated(waiting: Collection[tuple[Pod, str]]) -> bool:
    """Whether these pods, each with its planned node, have all the nominations that they are going to get."""
    nominated = {(pod.template, pod.nominated) for pod, _ in waiting}
    return rely_on_ranks(waiting) or all(
        (pod.template, node) in nominated if has_spread(pod.template) else pod.nominated == node
        for pod, node in waiting
    )


@dataclass(eq=False)
class SpreadNominations:
    cache: ClusterCache
    index: ClusterIndex
    destinations: Destinations
    _chosen: set[PodTemplate] = field(default_factory=set)
    """The spreads whose nominations were chosen here while their nodes were held."""

    def choose(self, places: Mapping[str, str]) -> dict[str, str]:
        """Takes each pod's planned node, and returns the nominations. Pods without a spread keep theirs."""
        live, wanted = self.cache.live, dict(places)
        spreads: defaultdict[PodTemplate, list[Pod]] = defaultdict(list)
        for key in places:
            if has_spread(live.pods[key].template):
                spreads[live.pods[key].template].append(live.pods[key])
        self._chosen &= spreads.keys()
        incomplete = {live.pods[key].template for key in self.destinations.without_node()} if spreads else set()
        placed = cache(lambda: count_placed(live))
        by_rank = rely_on_ranks((live.pods[key], node) for key, node in places.items())
        for template, pods in spreads.items():
            is_held = any(places[pod.key] in self.index.held for pod in pods)
            if not (is_held or template in self._chosen):
                continue
            for pod in pods:
                del wanted[pod.key]
            if not is_held:  # The scheduler is going through them, and a change would make it start again.
                wanted |= {pod.key: pod.nominated for pod in pods if pod.nominated}
            elif template not in incomplete:
                self._chosen.add(template)
                wanted |= {} if by_rank else self._one_to_a_node(pods, places, placed)
        return wanted

    def _one_to_a_node(
        self, pods: Sequence[Pod], places: Mapping[str, str], placed: Callable[[], Placed]
    ) -> dict[str, str]:
        live, key = self.cache.live, main_spread(pods[0].template).term.key
        by_node = sorted(pods, key=lambda pod: places[pod.key])
        nodes = [places[pod.key] for pod in in_spread_order(by_node, places, live, placed, is_complete=True)]
        free = defaultdict(list)
        for node in dict.fromkeys(nodes):
            free[live.nodes[node].labels.get(key)].append(node)
        turns = zip(self.index.in_queue_order(pods), (live.nodes[node].labels.get(key) for node in nodes), strict=True)
        return {pod.key: free[domain].pop() for pod, domain in turns if free[domain]}
