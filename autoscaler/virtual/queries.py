"""Which objects a list or a watch asks for."""

import re
from collections.abc import Callable

from autoscaler.kube.client import ApiError, Params
from autoscaler.model.kinds import Obj, get_path, labels_of
from autoscaler.model.selectors import selects

_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(]*\))")
_COMPARISON = re.compile(r"([\w./-]+) *(!=|==|=) *([^=!]*)")
_MEMBERSHIP = re.compile(r"([\w./-]+) +(in|notin) *\((.*)\)")
_PRESENCE = re.compile(r"(!?)([\w./-]+)")


def matcher(namespace: str, params: Params) -> Callable[[Obj], bool]:
    labels = [_requirement(term) for term in _terms(params.get("labelSelector"))]
    fields = [_requirement(term) for term in _terms(params.get("fieldSelector"))]

    def matches(obj: Obj) -> bool:
        if namespace and obj["metadata"].get("namespace") != namespace:
            return False
        if not labels and not fields:
            return True
        values = {field["key"]: str(get_path(obj, *field["key"].split("."), default="")) for field in fields}
        return selects({"matchExpressions": labels}, labels_of(obj)) and selects({"matchExpressions": fields}, values)

    return matches


def _terms(selector: object) -> list[str]:
    return [term.strip() for term in _COMMA_OUTSIDE_BRACKETS.split(str(selector))] if selector else []


def _requirement(term: str) -> Obj:
    if found := _COMPARISON.fullmatch(term):
        return {"key": found[1], "operator": "NotIn" if found[2] == "!=" else "In", "values": [found[3]]}
    if found := _MEMBERSHIP.fullmatch(term):
        values = [value.strip() for value in found[3].split(",")]
        return {"key": found[1], "operator": "In" if found[2] == "in" else "NotIn", "values": values}
    if found := _PRESENCE.fullmatch(term):
        return {"key": found[2], "operator": "DoesNotExist" if found[1] else "Exists"}
    raise ApiError(400, f"unable to parse the selector {term!r}", reason="BadRequest")
