"""Label selectors and tolerations, for pre-filtering and for rules outside the scheduler (budgets, DaemonSets)."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

from autoscaler.model.kinds import Obj, get_path

_T = TypeVar("_T")


def _holds(requirement: Obj, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(requirement.get("key", "")), requirement.get("values") or []
    match requirement.get("operator"):
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt" | "Lt" as operator:
            try:
                difference = int(value or "") - int(values[0])
            except (ValueError, IndexError):
                return False
            return difference > 0 if operator == "Gt" else difference < 0
    return False


def selects(selector: Obj | None, labels: Mapping[str, str]) -> bool:
    """A missing selector matches nothing, an empty one everything."""
    return (
        selector is not None
        and all(labels.get(key) == value for key, value in (selector.get("matchLabels") or {}).items())
        and all(_holds(requirement, labels) for requirement in selector.get("matchExpressions") or ())
    )


def required_node_terms(spec: Obj) -> list[Obj]:
    path = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")
    return list(get_path(spec, *path, default=()))


def matches_node_term(term: Obj, name: str, labels: Mapping[str, str]) -> bool:
    """An empty term matches no node."""
    fields = term.get("matchFields", ())
    return bool(term) and selects(term, labels) and all(_holds(field, {"metadata.name": name}) for field in fields)


def wants_node(spec: Obj, name: str, labels: Mapping[str, str]) -> bool:
    """Whether the pod's node selector and required node affinity allow the node."""
    if "nodeSelector" not in spec and "affinity" not in spec:
        return True
    terms = required_node_terms(spec)
    return selects({"matchLabels": spec.get("nodeSelector")}, labels) and (
        not terms or any(matches_node_term(term, name, labels) for term in terms)
    )


def tolerates(spec: Obj, taints: Iterable[Obj]) -> bool:
    """Whether the pod tolerates every taint that would keep it off a node."""
    return all(
        any(
            toleration.get("effect") in (None, "", taint.get("effect"))
            and toleration.get("key") in (None, "", taint.get("key"))
            and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
            for toleration in spec.get("tolerations", ())
        )
        for taint in taints
        if taint.get("effect") != "PreferNoSchedule"
    )


class SelectorIndex(Generic[_T]):
    """Finds the selectors that match some labels, without trying them all."""

    def __init__(self, entries: Iterable[tuple[Obj | None, _T]]) -> None:
        self._by_label: defaultdict[tuple[str, str] | None, list[tuple[int, Obj, _T]]] = defaultdict(list)
        """Each stands under the rarest label that it requires, or under None."""
        numbered = [(number, *entry) for number, entry in enumerate(entries)]
        required = [list(get_path(selector, "matchLabels", default={}).items()) for _, selector, _ in numbered]
        uses = Counter(label for labels in required for label in labels)
        for (number, selector, value), labels in zip(numbered, required, strict=True):
            if selector is not None:
                self._by_label[min(labels, key=uses.__getitem__, default=None)].append((number, selector, value))

    def matching(self, labels: Mapping[str, str]) -> list[_T]:
        """Their values, in the order of the entries."""
        candidates = (each for label in (None, *labels.items()) for each in self._by_label.get(label, ()))
        found = {number: value for number, selector, value in candidates if selects(selector, labels)}
        return [found[number] for number in sorted(found)]
