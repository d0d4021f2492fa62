"""The constraints that tie a pod to other pods. They guide proposals; the scheduler enforces them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from autoscaler.model.kinds import HOST, Obj, get_path
from autoscaler.model.pods import PodTemplate
from autoscaler.model.selectors import SelectorIndex, selects

NamespaceLabels = Mapping[str, Mapping[str, str]]
Port = tuple[str, str, int]
"""A clash between one address and all of them is left to the proof."""

canonical = msgspec.json.Encoder(order="sorted").encode


@dataclass(frozen=True, order=True)
class Term:
    """Some pods, and the node label that says which of them are near each other."""

    text: bytes
    key: str = field(compare=False)
    selector: Obj | None = field(compare=False)
    namespaces: frozenset[str] = field(compare=False)
    namespace_selector: Obj | None = field(compare=False)

    @classmethod
    def of(cls, namespace: str, term: Obj) -> "Term":
        by_labels = term.get("namespaceSelector")
        named = term.get("namespaces") or ([namespace] if by_labels is None else [])
        key, selector = term.get("topologyKey", ""), term.get("labelSelector")
        return cls(canonical((key, selector, named, by_labels)), key, selector, frozenset(named), by_labels)

    def matches(self, template: PodTemplate, namespaces: NamespaceLabels) -> bool:
        return (
            template.namespace in self.namespaces
            or selects(self.namespace_selector, namespaces.get(template.namespace, {}))
        ) and selects(self.selector, template.labels)


class TermIndex:
    def __init__(self, terms: Iterable[Term], namespaces: NamespaceLabels) -> None:
        self._index, self._namespaces = SelectorIndex((term.selector, term) for term in terms), namespaces
        self._known: dict[PodTemplate, frozenset[Term]] = {}

    def selecting(self, template: PodTemplate) -> frozenset[Term]:
        """Those of the terms that match such a pod."""
        if (found := self._known.get(template)) is None:
            by_labels = self._index.matching(template.labels)
            found = self._known[template] = frozenset(t for t in by_labels if t.matches(template, self._namespaces))
        return found


@dataclass(frozen=True)
class Spread:
    term: Term
    max_skew: int
    min_domains: int
    honours_affinity: bool
    honours_taints: bool


@dataclass(frozen=True)
class Constraints:
    affinity: tuple[Term, ...]
    anti_affinity: tuple[Term, ...]
    spreads: tuple[Spread, ...]
    ports: frozenset[Port]
    preferred: tuple[Term, ...] = field(compare=False)

    @property
    def required(self) -> tuple[Term, ...]:
        return (*self.affinity, *self.anti_affinity, *(spread.term for spread in self.spreads))


_constraints: WeakKeyDictionary[PodTemplate, Constraints] = WeakKeyDictionary()


def constraints_of(template: PodTemplate) -> Constraints:
    if (constraints := _constraints.get(template)) is None:
        constraints = _constraints[template] = _read(template)
    return constraints


def containers_of(spec: Obj) -> list[Obj]:
    return [*spec.get("initContainers", ()), *spec.get("containers", ())]


def host_ports(spec: Obj) -> list[Obj]:
    """The scheduler overlooks those of init containers that run only once."""
    sidecars = [box for box in spec.get("initContainers", ()) if box.get("restartPolicy") == "Always"]
    return [port for box in (*sidecars, *spec.get("containers", ())) for port in box.get("ports", ())]


def one_to_a_host(template: PodTemplate, namespaces: NamespaceLabels) -> frozenset[Term | Port]:
    """The pod's ports, and its anti-affinities to its own kind. No two pods that share one of them share a host."""
    constraints = constraints_of(template)
    return constraints.ports | {
        term for term in constraints.anti_affinity if term.key == HOST and term.matches(template, namespaces)
    }


def _read(template: PodTemplate) -> Constraints:
    def terms(kind: str, strength: str) -> Any:
        return get_path(
            template.spec, "affinity", kind, strength + "DuringSchedulingIgnoredDuringExecution", default=()
        )

    affinity, anti_affinity = (
        tuple(Term.of(template.namespace, term) for term in terms(kind, "required"))
        for kind in ("podAffinity", "podAntiAffinity")
    )
    preferred = [
        Term.of(template.namespace, weighted.get("podAffinityTerm", {}))
        for weighted in (*terms("podAffinity", "preferred"), *terms("podAntiAffinity", "preferred"))
    ]
    spreads = []
    for constraint in template.spec.get("topologySpreadConstraints", ()):
        spread = _spread(template, constraint)
        if constraint.get("whenUnsatisfiable") == "ScheduleAnyway":
            preferred.append(spread.term)
        else:
            spreads.append(spread)
    ports = frozenset(
        (port["protocol"], port.get("hostIP") or "0.0.0.0", port["hostPort"]) for port in host_ports(template.spec)
    )
    return Constraints(affinity, anti_affinity, tuple(spreads), ports, tuple(preferred))


def _spread(template: PodTemplate, constraint: Obj) -> Spread:
    selector = constraint.get("labelSelector")
    own = {key: template.labels[key] for key in constraint.get("matchLabelKeys", ()) if key in template.labels}
    if own and selector is not None:
        selector = selector | {"matchLabels": selector.get("matchLabels", {}) | own}
    return Spread(
        Term.of(template.namespace, {"topologyKey": constraint.get("topologyKey", ""), "labelSelector": selector}),
        max(1, constraint.get("maxSkew", 1)),
        constraint.get("minDomains", 1),
        constraint.get("nodeAffinityPolicy") != "Ignore",
        constraint.get("nodeTaintsPolicy") == "Honor",
    )
