"""Where the pods that a rule speaks of already are."""

from collections import Counter, defaultdict
from functools import cached_property

from autoscaler.model.pods import PodTemplate
from autoscaler.planning.state.constraints import NamespaceLabels, Port, Term, constraints_of
from autoscaler.planning.state.sim_nodes import SimNodes


class TopologyIndex:
    """Answers are by node name, and worked out only when asked for."""

    def __init__(self, nodes: SimNodes, namespaces: NamespaceLabels) -> None:
        self.nodes = nodes
        self._namespaces = namespaces
        self._matching: dict[Term, Counter[str]] = {}

    @cached_property
    def _homes(self) -> dict[PodTemplate, list[str]]:
        homes = defaultdict(list)
        for node in self.nodes.values():
            for pod in node.pods:
                if not pod.deleted:
                    homes[pod.template].append(node.name)
        return homes

    def matching(self, term: Term) -> Counter[str]:
        if term not in self._matching:
            found = (homes for template, homes in self._homes.items() if term.matches(template, self._namespaces))
            self._matching[term] = Counter(name for homes in found for name in homes)
        return self._matching[term]

    @cached_property
    def conflicting_nodes(self) -> dict[Term | Port, set[str]]:
        """The nodes with a pod that keeps a term's pods away, or that holds a port."""
        found: defaultdict[Term | Port, set[str]] = defaultdict(set)
        for template, homes in self._homes.items():
            constraints = constraints_of(template)
            for term in constraints.anti_affinity:
                found[term].update(homes)
            for port in constraints.ports:
                found[port].update(homes)
        return dict(found)

    def by_domain(self, term: Term) -> Counter[str]:
        counts: Counter[str] = Counter()
        for name, count in self.matching(term).items():
            if term.key in (labels := self.nodes[name].labels):
                counts[labels[term.key]] += count
        return counts
