"""Keeps a move from crowding a pod into a zone that it would rather avoid. The scheduler only prefers not to."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from autoscaler.model.kinds import get_path
from autoscaler.model.pods import Pod, PodTemplate, pod_from
from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.state.constraints import NamespaceLabels, Term, constraints_of
from autoscaler.planning.state.sim_nodes import SimNode, SimNodes


def zone_preferences(template: PodTemplate) -> list[Term]:
    return [term for term in avoided(template) if _is_zonal(term)]


def avoided(template: PodTemplate) -> list[Term]:
    """The terms of its soft spreads and preferred anti-affinities."""
    if not (preferred := constraints_of(template).preferred):
        return []
    liked = get_path(template.spec, "affinity", "podAffinity", "preferredDuringSchedulingIgnoredDuringExecution")
    affinities = {Term.of(template.namespace, each.get("podAffinityTerm", {})) for each in liked or ()}
    return [term for term in preferred if term not in affinities]


def zone_spreads(template: PodTemplate) -> list[Term]:
    return [spread.term for spread in constraints_of(template).spreads if _is_zonal(spread.term)]


def crowding(pod: Pod) -> Reason:
    return Reason(
        Code.ZONE_PREFERENCE, f"pod {pod.key} would land in a zone that its preferred spread or anti-affinity avoids"
    )


def in_its_zone(pod: Pod, node: SimNode) -> Pod:
    """The pod with a node selector for its present zone, if it has a preference that a move could worsen."""
    zones = {term.key: node.labels[term.key] for term in zone_preferences(pod.template) if term.key in node.labels}
    if not zones:
        return pod
    obj = copy.deepcopy(pod.to_object())
    obj["spec"]["nodeSelector"] = obj["spec"].get("nodeSelector", {}) | zones
    return replace(pod, template=pod_from(obj).template)


def _is_zonal(term: Term) -> bool:
    return term.key.rpartition("/")[2] == "zone"


class ZoneCounts:
    """How many pods each term selects in each zone. It counts a node again only when that has changed."""

    def __init__(self, namespaces: NamespaceLabels) -> None:
        self._namespaces = namespaces
        self._counted: defaultdict[Term, dict[str, tuple[SimNode, int]]] = defaultdict(dict)

    def more_crowded(self, nodes: SimNodes, pod: Pod, home: str, terms: Iterable[Term]) -> set[str]:
        """The nodes in whose zone the pod would have more such neighbours than at `home`, where it still is."""
        crowded: set[str] = set()
        for term in terms:
            counts, own = self._by_zone(nodes, term), nodes[home].labels.get(term.key)
            counts[own] -= term.matches(pod.template, self._namespaces)
            crowded.update(name for name, node in nodes.items() if counts[node.labels.get(term.key)] > counts[own])
        return crowded

    def _by_zone(self, nodes: SimNodes, term: Term) -> Counter[str | None]:
        counted = self._counted[term]
        counts: Counter[str | None] = Counter()
        for name, node in nodes.items():
            if name not in counted or counted[name][0] is not node:
                running = (pod for pod in node.pods if not pod.deleted)
                counted[name] = node, sum(term.matches(pod.template, self._namespaces) for pod in running)
            counts[node.labels.get(term.key)] += counted[name][1]
        return counts
