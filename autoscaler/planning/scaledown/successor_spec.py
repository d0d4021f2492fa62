"""Adds to a pod's spec what a template demands beyond it, so that a node that suits the result suits both."""

from collections.abc import Mapping

from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.pods import PodTemplate
from autoscaler.model.quantities import Resources, format_resources, larger, parse_resources
from autoscaler.model.selectors import required_node_terms

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def with_demands_of(template: PodTemplate, spec: Obj, labels: Mapping[str, str]) -> Obj:
    """Equal to `spec` if the template asks for nothing more. `labels` are the pod's."""
    wanted = template.spec
    merged = {
        "containers": _containers(spec.get("containers", []), wanted.get("containers", [])),
        "initContainers": _containers(spec.get("initContainers", []), wanted.get("initContainers", [])),
        "overhead": format_resources(larger(*(parse_resources(one.get("overhead")) for one in (spec, wanted)))),
        "resources": _pod_level(spec, template),
        "nodeSelector": spec.get("nodeSelector", {}) | wanted.get("nodeSelector", {}),
        "affinity": _affinity(spec, wanted, labels),
        "topologySpreadConstraints": _spreads(spec, wanted),
        "tolerations": _union(spec.get("tolerations", []), wanted.get("tolerations", [])),
        "volumes": _volumes(spec.get("volumes", []), wanted.get("volumes", [])),
    }
    if wanted.get("preemptionPolicy") == "Never":
        merged["preemptionPolicy"] = "Never"
    return spec | {field: value for field, value in merged.items() if value}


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


def _volumes(own: list[Obj], wanted: list[Obj]) -> list[Obj]:
    """A StatefulSet's claim takes the place of a template's volume of the same name, so only a like source wins."""
    declared = {volume.get("name"): volume for volume in wanted}
    merged = []
    for volume in own:
        other = declared.pop(volume.get("name"), volume)
        merged.append(other if "ephemeral" in volume and "ephemeral" in other else volume)
    return merged + list(declared.values())


def _spreads(spec: Obj, wanted: Obj) -> list[Obj]:
    """A pod has one rule for each key and strength. Its own has the selector that admission has completed."""

    def slot(rule: Obj) -> tuple[object, object]:
        return rule.get("topologyKey"), rule.get("whenUnsatisfiable")

    rules = {slot(rule): rule for rule in spec.get("topologySpreadConstraints", ())}
    for rule in wanted.get("topologySpreadConstraints", ()):
        if slot(rule) not in rules or rule.get("maxSkew", 1) < rules[slot(rule)].get("maxSkew", 1):
            rules[slot(rule)] = rule
    return list(rules.values())


def _affinity(spec: Obj, wanted: Obj, labels: Mapping[str, str]) -> Obj:
    """Only the required rules. The preferences stay the pod's own."""
    affinity = dict(spec.get("affinity", {}))
    own_terms, wanted_terms = required_node_terms(spec), required_node_terms(wanted)
    if wanted_terms and wanted_terms != own_terms:
        # A node has to match any one term, and all of that term.
        terms = [_both(own, other) for own in own_terms or [{}] for other in wanted_terms]
        affinity["nodeAffinity"] = affinity.get("nodeAffinity", {}) | {_REQUIRED: {"nodeSelectorTerms": terms}}
    for kind in ("podAffinity", "podAntiAffinity"):
        if declared := get_path(wanted, "affinity", kind, _REQUIRED):
            own = get_path(affinity, kind, _REQUIRED, default=[])
            added = [_with_label_keys(term, labels) for term in declared if term not in own]
            affinity[kind] = affinity.get(kind, {}) | {_REQUIRED: _union(own, added)}
    return affinity


def _both(one: Obj, other: Obj) -> Obj:
    return {field: _union(one.get(field, []), other.get(field, [])) for field in one | other}


def _with_label_keys(term: Obj, labels: Mapping[str, str]) -> Obj:
    """The API server writes `matchLabelKeys` and `mismatchLabelKeys` into the selector when it creates a pod."""
    added = [
        {"key": key, "operator": operator, "values": [labels[key]]}
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
        for key in term.get(field, ())
        if key in labels
    ]
    if not added or "labelSelector" not in term:
        return term
    selector = term["labelSelector"]
    return term | {"labelSelector": selector | {"matchExpressions": selector.get("matchExpressions", []) + added}}
