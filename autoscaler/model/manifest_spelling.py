"""Finds misspelt names in what people write by hand, where dropping them in silence would change its meaning."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

from autoscaler.model import fields, kinds
from autoscaler.model.errors import InputError

# The groups whose kinds we know by heart, with those kinds that we do not read.
_OTHER_KINDS = {
    "": {
        "Binding",
        "ComponentStatus",
        "Endpoints",
        "List",
        "ResourceQuota",
        "Secret",
        "ServiceAccount",
        "Status",
        "Config",
    },
    "apps": set(),
    "batch": set(),
    "autoscaling": {"Scale"},
    "policy": {"Eviction", "PodSecurityPolicy"},
}
# Real fields that we do not read, and whose names are close to some that we do.
_OTHER_FIELDS = {"claims"}
# These only mean something at a certain depth, where they are among the fields that we read.
_OFTEN_MISPLACED = {
    *("requests", "limits", "cpu", "memory", "resources", "nodeSelector", "tolerations", "affinity", "nodeAffinity"),
    *("podAffinity", "podAntiAffinity", "topologySpreadConstraints", "priorityClassName", "containers"),
}
_READ_ON_LOAD = (("batch/v1", "CronJob"), ("autoscaling/v2", "HorizontalPodAutoscaler"))
_CLOSE = 0.8


def check_template(template: object, path: str) -> None:
    """Raises InputError for a field of a pod template that is misspelt or misplaced. Fields of later releases pass."""
    _check(template, fields.TEMPLATE, path)


def _check(value: object, schema: Any, path: str) -> None:
    if isinstance(value, list) and get_origin(schema) is list:
        for index, item in enumerate(value):
            _check(item, get_args(schema)[0], f"{path}[{index}]")
    elif isinstance(value, dict) and is_typeddict(schema):
        known = _fields_of(schema)
        for name, item in value.items():
            if name in known:
                _check(item, known[name], f"{path}.{name}")
            elif name in _OTHER_FIELDS:
                continue
            elif name in _OFTEN_MISPLACED:
                raise InputError(f"{path}.{name}: this field does not belong here")
            elif meant := _closest(str(name)[:100], tuple(known)):
                raise InputError(f"{path}.{ascii(name)[1:-1]}: unknown field; did you mean {meant}?")
            elif "requests" in known:
                raise InputError(f"{path}.{ascii(name)[1:-1][:100]}: unknown field; expected {', '.join(known)}")


@cache
def _fields_of(schema: Any) -> dict[str, Any]:
    return get_type_hints(schema)


@lru_cache(maxsize=256)
def misspelt_kind(api_version: str, name: str) -> str:
    """A hint for a kind that `kind_of` does not know. Empty if it is real, or probably another project's."""
    group = _group(api_version)
    known = [*((kind.api_version, kind.name) for kind in kinds.known_kinds()), *_READ_ON_LOAD]
    if (
        name in _OTHER_KINDS.get(group, ())
        or name.endswith("List")
        or (group, name) in [(_group(v), k) for v, k in known]
    ):
        return ""
    # The group of a custom resource has a dot, and its kind may have any name.
    near = {
        kind: version for version, kind in known if "." not in group or _closest(group[:300], (_group(version),), 0.92)
    }
    if meant := _closest(re.sub(r"\W", "", unicodedata.normalize("NFKC", name[:100])), tuple(near)):
        return f"did you mean {near[meant]} {meant}?"
    return f"{api_version} has no such kind" if group in _OTHER_KINDS else ""


def _group(api_version: str) -> str:
    return api_version.rpartition("/")[0]


@lru_cache(maxsize=1024)
def _closest(word: str, candidates: Iterable[str], cutoff: float = _CLOSE) -> str:
    """Letter case does not count. Nor does the order of letters, for a swap in a short word is a large change."""
    folded = {candidate.lower(): candidate for candidate in candidates}
    swapped = [each for each in folded if sorted(each) == sorted(word.lower())]
    return next((folded[each] for each in swapped or difflib.get_close_matches(word.lower(), folded, 1, cutoff)), "")
