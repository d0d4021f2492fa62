"""Where the pods that a rule speaks of already are."""

from collections import Counter, defaultdict
from functools import cached_property

from autoscaler.model.pods import PodTemplate
from autoscaler.planning.state.rules import NamespaceLabels, Port, Term, rules_of
from autoscaler.planning.state.sites import Sites


class Census:
    """Answers are by site name, and worked out only when asked for."""

    def __init__(self, sites: Sites, namespaces: NamespaceLabels) -> None:
        self.sites = sites
        self._namespaces = namespaces
        self._matching: dict[Term, Counter[str]] = {}

    @cached_property
    def _homes(self) -> dict[PodTemplate, list[str]]:
        homes = defaultdict(list)
        for site in self.sites.values():
            for pod in site.pods:
                if not pod.deleted:
                    homes[pod.template].append(site.name)
        return homes

    def matching(self, term: Term) -> Counter[str]:
        if term not in self._matching:
            found = (homes for shape, homes in self._homes.items() if term.matches(shape, self._namespaces))
            self._matching[term] = Counter(name for homes in found for name in homes)
        return self._matching[term]

    @cached_property
    def shunning(self) -> dict[Term | Port, set[str]]:
        """The sites with a pod that keeps a term's pods away, or that holds a port."""
        found: defaultdict[Term | Port, set[str]] = defaultdict(set)
        for shape, homes in self._homes.items():
            rules = rules_of(shape)
            for term in rules.repelled:
                found[term].update(homes)
            for port in rules.ports:
                found[port].update(homes)
        return dict(found)

    def by_domain(self, term: Term) -> Counter[str]:
        counts: Counter[str] = Counter()
        for name, count in self.matching(term).items():
            if term.key in (labels := self.sites[name].labels):
                counts[labels[term.key]] += count
        return counts
