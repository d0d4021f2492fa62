"""`matchLabelKeys` and `mismatchLabelKeys`, which the API server writes into a rule's selector as it creates a pod."""

from collections.abc import Callable, Mapping

from autoscaler.model.kinds import Obj


def with_label_keys(spec: Obj, labels: Mapping[str, str]) -> Obj:
    return _edited(spec, labels, lambda given, terms: given + [term for term in terms if term not in given])


def without_label_keys(spec: Obj, labels: Mapping[str, str]) -> Obj:
    """The spec of a pod with these labels, as it was written."""
    return _edited(spec, labels, lambda given, terms: [term for term in given if term not in terms])


def _edited(spec: Obj, labels: Mapping[str, str], edit: Callable[[list[Obj], list[Obj]], list[Obj]]) -> Obj:
    if not (fields := spec.keys() & {"affinity", "topologySpreadConstraints"}):
        return spec

    def visit(value: object) -> object:
        if isinstance(value, list):
            return [visit(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "labelSelector" not in value:
            return {field: visit(item) for field, item in value.items()}
        terms = [
            {"key": key, "operator": operator, "values": [labels[key]]}
            for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
            for key in value.get(field, ())
            if key in labels
        ]
        if not terms:
            return value
        selector = dict(value["labelSelector"])
        if expressions := edit(selector.pop("matchExpressions", []), terms):
            selector["matchExpressions"] = expressions
        return value | {"labelSelector": selector}

    return spec | {field: visit(spec[field]) for field in fields}
