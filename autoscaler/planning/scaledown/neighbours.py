"""Foresees by counting where spreads and anti-affinities let a pod go, so that it needs no question of its own.

It only proposes. A wrong guess costs time, since the scheduler then refuses, and is asked pod by pod.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

import numpy as np

from autoscaler.model.pods import PodTemplate
from autoscaler.model.selectors import required_node_terms, wants_node
from autoscaler.planning.packing.problem import Bools, Ints
from autoscaler.planning.scaledown.zones import zone_preferences
from autoscaler.planning.state.constraints import NamespaceLabels, Spread, Term, TermIndex, canonical, constraints_of
from autoscaler.planning.state.sim_nodes import SimNode, SimNodes


def can_foresee(template: PodTemplate) -> bool:
    constraints = constraints_of(template)
    are_simple = all(
        spread.min_domains == 1 and spread.honours_affinity and not spread.honours_taints
        for spread in constraints.spreads
    )
    return are_simple and not (constraints.affinity or constraints.ports)


def _own_terms(template: PodTemplate) -> list[Term]:
    return [*constraints_of(template).required, *zone_preferences(template)]


class Neighbours:
    """Its masks have one entry for each of the first `nodes`, in their order."""

    def __init__(self, nodes: SimNodes, moving: Collection[PodTemplate], namespaces: NamespaceLabels) -> None:
        present = {pod.template for node in nodes.values() for pod in node.pods}
        terms = {term for template in moving for term in _own_terms(template)}
        terms.update(term for template in present for term in constraints_of(template).anti_affinity)
        self._terms = TermIndex(terms, namespaces)
        self._nodes = list(nodes.values())
        self._position = {name: position for position, name in enumerate(nodes)}
        self._counted: dict[str, SimNode] = {}
        self._selected: defaultdict[Term, Counter[int]] = defaultdict(Counter)
        """By term, and then by the position of a node: the pods that it selects."""
        self._shunning: defaultdict[Term, Counter[int]] = defaultdict(Counter)
        """The same for the pods that have it as an anti-affinity."""
        self._domains: dict[str, Ints] = {}
        self._eligible: dict[bytes, Bools] = {}

    def terms_of(self, template: PodTemplate) -> set[Term]:
        """Pods that have none of these in common cannot change one another's choice."""
        return {*_own_terms(template), *self._terms.selecting(template)}

    def update(self, nodes: SimNodes) -> None:
        for name, position in self._position.items():
            if (before := self._counted.get(name)) is not (node := nodes[name]):
                self._count(before, position, -1)
                self._count(node, position, 1)
                self._counted[name] = node

    def _count(self, node: SimNode | None, position: int, sign: int) -> None:
        for pod in node.pods if node else ():
            for term in () if pod.deleted else self._terms.selecting(pod.template):
                self._selected[term][position] += sign
            for term in constraints_of(pod.template).anti_affinity:
                self._shunning[term][position] += sign

    def allowed(self, template: PodTemplate, old: PodTemplate, home: str) -> Bools:
        """For the successor of a pod that has the template `old`, and is still on `home`."""
        constraints, own = constraints_of(template), self._position[home]
        allowed = np.ones(len(self._nodes), np.bool_)

        def near(term: Term, among: Bools | None = None) -> Ints:
            leaving = own if term in self._terms.selecting(old) else None
            return self._near(term.key, self._selected[term], leaving, among)

        for term in constraints.anti_affinity:
            allowed &= near(term) == 0
        for term in self._terms.selecting(template):
            leaving = own if term in constraints_of(old).anti_affinity else None
            allowed &= self._near(term.key, self._shunning[term], leaving) == 0
        for term in zone_preferences(template):
            counts = near(term)
            allowed &= counts <= counts[own]
        for spread in constraints.spreads:
            eligible = self._eligible_for(template, constraints.spreads)
            counts = near(spread.term, eligible)
            after = counts + (spread.term in self._terms.selecting(template))
            allowed &= eligible & (after - counts[eligible].min(initial=counts.max()) <= spread.max_skew)
        return allowed

    def _near(self, key: str, by_node: Counter[int], leaving: int | None, among: Bools | None = None) -> Ints:
        """For each node, how many of those pods are in its domain. One on the node `leaving` does not count."""
        domains = self._domains_of(key)
        totals = np.zeros(len(domains) + 1, np.int64)
        for position, count in by_node.items():
            if among is None or among[position]:
                totals[domains[position]] += count - (position == leaving)
        totals[0] = 0
        return totals[domains]

    def _domains_of(self, key: str) -> Ints:
        """A number for each value of the label. Nodes without it have 0."""
        if key not in self._domains:
            numbers: dict[str | None, int] = {None: 0}
            values = (node.labels.get(key) for node in self._nodes)
            self._domains[key] = np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int64)
        return self._domains[key]

    def _eligible_for(self, template: PodTemplate, spreads: Iterable[Spread]) -> Bools:
        """The nodes that count for its spreads."""
        spec, keys = template.spec, sorted(spread.term.key for spread in spreads)
        if (rules := canonical((spec.get("nodeSelector"), required_node_terms(spec), keys))) not in self._eligible:
            self._eligible[rules] = np.array(
                [all(key in n.labels for key in keys) and wants_node(spec, n.name, n.labels) for n in self._nodes]
            )
        return self._eligible[rules]
