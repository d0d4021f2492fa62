"""Adds to a pod's spec what a template demands beyond it, so that a node that suits the result suits both."""

from collections.abc import Callable, Mapping

from autoscaler.model.admission import DEFAULT_TOLERATIONS
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.label_keys import with_label_keys, without_label_keys
from autoscaler.model.pods import DEFAULT_SCHEDULER, PodTemplate
from autoscaler.model.quantities import Resources, format_resources, larger, parse_resources
from autoscaler.model.selectors import required_node_terms

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_REPLACED = ("hostNetwork", "hostUsers", "runtimeClassName")


def with_demands_of(template: PodTemplate, spec: Obj, labels: Mapping[str, str]) -> Obj:
    """Equal to `spec` if the template asks for nothing more. `labels` are the pod's."""
    wanted = with_label_keys(as_written(template), {**labels, **template.labels})
    merged = {
        field: merge(spec, wanted)
        for field, merge in _MERGES.items()
        if field in wanted and wanted[field] != spec.get(field)
    }
    if "resources" in spec or "resources" in wanted:
        merged["resources"] = _pod_level(spec, template)
    taken = {field: wanted[field] for field in _REPLACED if field in wanted}
    if template.scheduler != DEFAULT_SCHEDULER:  # A webhook may have chosen another for a template that names none.
        taken["schedulerName"] = template.scheduler
    if wanted.get("priorityClassName", spec.get("priorityClassName")) != spec.get("priorityClassName"):
        taken |= {field: wanted[field] for field in ("priorityClassName", "priority", "preemptionPolicy")}
    if not template.may_preempt:
        taken["preemptionPolicy"] = "Never"
    return spec | taken | {field: value for field, value in merged.items() if value}


def as_written(template: PodTemplate) -> Obj:
    return without_label_keys(template.spec, template.labels)


def beyond(spec: Obj, former: Obj, wanted: Obj) -> Obj:
    """A pod's spec with the `wanted` template in place of its `former` one, in the fields that nobody has touched."""
    touched = {field: value for field, value in spec.items() if value != former.get(field)}
    return without_tolerations(wanted | touched, of=former, but=wanted)


def without_tolerations(spec: Obj, *, of: Obj, but: Obj) -> Obj:
    lost = [each for each in of.get("tolerations", ()) if each not in but.get("tolerations", ())]
    return spec | {"tolerations": [each for each in spec.get("tolerations", ()) if each not in lost]} if lost else spec


def overruled_by(wanted: Obj, spec: Obj) -> Obj:
    """A pod has one volume or device claim of a name, and one spread of a kind. Where both have it, `wanted` counts."""
    for field in {"volumes", "resourceClaims", "topologySpreadConstraints"} & wanted.keys() & spec.keys():
        declared = {_slot(each): each for each in wanted[field]}
        spec = spec | {field: [declared.get(_slot(each), each) for each in spec[field]]}
    return spec


def conflicting_label(one: Obj, other: Obj) -> str:
    """A label of which the two node selectors ask for different values."""
    selector = other.get("nodeSelector", {})
    return next((key for key, value in one.get("nodeSelector", {}).items() if selector.get(key, value) != value), "")


def with_node_terms(spec: Obj, terms: list[Obj]) -> Obj:
    """With these as required node affinity, on top of its own."""
    if not terms or terms == (own_terms := required_node_terms(spec)):
        return spec
    # A node has to match any one term, and all of that term.
    required = {_REQUIRED: {"nodeSelectorTerms": [_both(own, other) for own in own_terms or [{}] for other in terms]}}
    affinity = spec.get("affinity", {})
    return spec | {"affinity": affinity | {"nodeAffinity": affinity.get("nodeAffinity", {}) | required}}


def _union(own: list[Obj], wanted: list[Obj]) -> list[Obj]:
    return own + [item for item in wanted if item not in own]


def _requests(holder: Obj) -> Resources:
    return parse_resources(get_path(holder, "resources", "requests"))


def _containers(own: list[Obj], wanted: list[Obj]) -> list[Obj]:
    """Matched by name, so that an injected sidecar still counts beside a container that grows."""
    unmatched = list(wanted)
    merged = []
    for container in own:
        declared = next((one for one in unmatched if one.get("name") == container.get("name")), None)
        if declared is not None:
            unmatched.remove(declared)
        merged.append(_container(container, declared) if declared else container)
    return merged + unmatched


def _container(own: Obj, wanted: Obj) -> Obj:
    merged = dict(own)
    if (requests := larger(_requests(own), _requests(wanted))) != _requests(own):
        merged["resources"] = own.get("resources", {}) | {"requests": format_resources(requests)}
    for field in ("ports", "restartPolicyRules"):
        if entries := _union(own.get(field, []), wanted.get(field, [])):
            merged[field] = entries
    return merged


def _pod_level(spec: Obj, template: PodTemplate) -> Obj:
    """A pod-level request hides those of the containers, so it has to cover the template's whole size."""
    own = _requests(spec)
    overhead = parse_resources(template.spec.get("overhead"))
    whole = {name: template.requests.get(name, 0) - overhead.get(name, 0) for name in own | _requests(template.spec)}
    if (requests := larger(own, whole)) == own:
        return {}
    return {**spec.get("resources", {}), "requests": format_resources(requests)}


def _slot(entry: Obj) -> tuple[object, ...]:
    return entry.get("name"), entry.get("topologyKey"), entry.get("whenUnsatisfiable")


def _by_name(own: list[Obj], wanted: list[Obj]) -> list[Obj]:
    names = {each.get("name") for each in own}
    return own + [each for each in wanted if each.get("name") not in names]


def _spreads(spec: Obj, wanted: Obj) -> list[Obj]:
    """A pod has one rule for each key and strength. Its own has the selector that admission has completed."""
    rules = {_slot(rule): rule for rule in spec.get("topologySpreadConstraints", ())}
    for rule in wanted.get("topologySpreadConstraints", ()):
        if _slot(rule) not in rules or rule.get("maxSkew", 1) < rules[_slot(rule)].get("maxSkew", 1):
            rules[_slot(rule)] = rule
    return list(rules.values())


def _affinity(spec: Obj, wanted: Obj) -> Obj:
    """Only the required rules. The preferences stay the pod's own."""
    affinity = dict(with_node_terms(spec, required_node_terms(wanted)).get("affinity", {}))
    for kind in ("podAffinity", "podAntiAffinity"):
        if declared := get_path(wanted, "affinity", kind, _REQUIRED):
            own = get_path(affinity, kind, _REQUIRED, default=[])
            affinity[kind] = affinity.get(kind, {}) | {_REQUIRED: _union(own, declared)}
    return affinity


def _both(one: Obj, other: Obj) -> Obj:
    return {field: _union(one.get(field, []), other.get(field, [])) for field in one | other}


def _tolerations(own: list[Obj], wanted: list[Obj]) -> list[Obj]:
    return _union(own, [each for each in wanted if each not in DEFAULT_TOLERATIONS])


def _of_lists(field: str, merge: Callable[[list[Obj], list[Obj]], list[Obj]]) -> Callable[[Obj, Obj], object]:
    return lambda spec, wanted: merge(spec.get(field, []), wanted[field])


_MERGES: dict[str, Callable[[Obj, Obj], object]] = {
    **{field: _of_lists(field, _containers) for field in ("containers", "initContainers")},
    **{field: _of_lists(field, _by_name) for field in ("volumes", "resourceClaims")},
    "tolerations": _of_lists("tolerations", _tolerations),
    "overhead": lambda *specs: format_resources(larger(*(parse_resources(one.get("overhead")) for one in specs))),
    "nodeSelector": lambda spec, wanted: spec.get("nodeSelector", {}) | wanted["nodeSelector"],
    "affinity": _affinity,
    "topologySpreadConstraints": _spreads,
}
"""For each field, what a pod's spec and a template's make of it together."""
