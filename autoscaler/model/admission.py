"""What a pod or a claim turns into once the API server has admitted it, and why a pod would be refused."""

import copy
from collections.abc import Iterator, Mapping

from autoscaler.model import kinds, schemas
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Kind, Obj, annotations_of, get_path
from autoscaler.model.label_keys import with_label_keys
from autoscaler.model.outages import outages
from autoscaler.model.pods import DEFAULT_SCHEDULER, Owner, Pod, PodTemplate, pod_from
from autoscaler.model.quantities import format_quantity, parse_resources
from autoscaler.model.selectors import tolerates
from autoscaler.model.snapshot import Snapshot

DEFAULT_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{state}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for state in ("not-ready", "unreachable")
]
_DEFAULTS = {"schedulerName": DEFAULT_SCHEDULER, "terminationGracePeriodSeconds": 30}
_BUILT_IN_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
_IS_DEFAULT_CLASS = [f"storageclass{stage}.kubernetes.io/is-default-class" for stage in ("", ".beta")]
_STANDARD_RESOURCES = ("cpu", "memory", "ephemeral-storage")


def admit(snapshot: Snapshot, template: Obj, namespace: str, name: str, owner: Owner | None) -> Pod:
    """The pod that a controller would get for a trimmed template. Admission webhooks are beyond our sight."""
    meta = {**template.get("metadata", {}), "name": name, "namespace": namespace}
    meta["ownerReferences"] = [owner.to_reference()] if owner else []
    spec = _DEFAULTS | with_label_keys(template.get("spec", {}), meta.get("labels", {}))
    trimmed = schemas.trim(kinds.POD, {"metadata": meta, "spec": spec})
    spec = trimmed["spec"]
    if "resources" in spec:  # The pod's own limit becomes its request before a LimitRange gives its containers any.
        spec["resources"] = dict(pod_from(copy.deepcopy(trimmed)).template.spec["resources"])
    _apply_limit_ranges(snapshot, namespace, spec)
    _apply_priority(snapshot, spec)
    unmet = [each for each in DEFAULT_TOLERATIONS if "tolerations" not in spec or not tolerates(spec, [each])]
    spec["tolerations"] = [*spec.get("tolerations", ()), *unmet]
    _apply_runtime_class(snapshot, spec)
    return pod_from(trimmed)


def refusal(snapshot: Snapshot, template: PodTemplate) -> str:
    """Why the API server would not create such a pod, as far as we can tell. Empty if it would."""
    spec = template.spec
    for kind, field in ((kinds.PRIORITY_CLASS, "priorityClassName"), (kinds.RUNTIME_CLASS, "runtimeClassName")):
        if (name := spec.get(field)) and not knows_class(snapshot, kind, name) and _has_all(snapshot, kind):
            return f"{field}: {kind.name} {name} is not found"
    rules = list(_limit_rules(snapshot, template.namespace, "Container"))
    for container in containers_of(spec):
        if cause := _bad_resources(container.get("resources", {}), rules):
            return f"container {container.get('name')}: {cause}"
    overhead = parse_resources(spec.get("overhead"))
    for key, rule in _limit_rules(snapshot, template.namespace, "Pod"):
        for resource, most in parse_resources(rule.get("max")).items():
            if template.requests.get(resource, 0) - overhead.get(resource, 0) > most:
                return f"LimitRange {key} allows a pod at most {format_quantity(resource, most)} {resource}"
    return ""


def require_admission(snapshot: Snapshot, template: PodTemplate) -> None:
    if cause := refusal(snapshot, template):
        raise InputError(f"the API server would refuse the pod: {cause}")


def knows_class(snapshot: Snapshot, kind: Kind, name: str) -> bool:
    return name in snapshot.of(kind) or (kind is kinds.PRIORITY_CLASS and name in _BUILT_IN_PRIORITIES)


def containers_of(spec: Obj) -> list[Obj]:
    return [*spec.get("initContainers", ()), *spec.get("containers", ())]


def with_default_class(storage_classes: Mapping[str, Obj], claim_spec: Obj) -> Obj:
    """Of several default classes the newest counts. One that is only in a manifest is newer than all."""
    defaults = [
        (one["metadata"].get("creationTimestamp", "9999"), name)
        for name, one in sorted(storage_classes.items())
        if "true" in map(annotations_of(one).get, _IS_DEFAULT_CLASS)
    ]
    return {"storageClassName": max(defaults, key=lambda each: each[0])[1]} | claim_spec if defaults else claim_spec


def _has_all(snapshot: Snapshot, kind: Kind) -> bool:
    """Whether the kind was listed from a cluster, so that an object which is missing here is missing there."""
    is_listed = snapshot.kubernetes_version or any("uid" in one["metadata"] for one in snapshot.of(kind).values())
    return bool(is_listed) and kind not in snapshot.unreadable and kind not in outages(snapshot)


def _limit_rules(snapshot: Snapshot, namespace: str, subject: str) -> Iterator[tuple[str, Obj]]:
    for key, limit_range in snapshot.of(kinds.LIMIT_RANGE).items():
        if limit_range["metadata"]["namespace"] == namespace:
            rules = get_path(limit_range, "spec", "limits", default=())
            yield from ((key, rule) for rule in rules if rule.get("type") == subject)


def _bad_resources(resources: Obj, rules: list[tuple[str, Obj]]) -> str:
    requests, limits = parse_resources(resources.get("requests")), parse_resources(resources.get("limits"))
    for name, amount in requests.items():
        if name not in _STANDARD_RESOURCES and "/" not in name and not name.startswith("hugepages-"):
            return f"{name!r} is not a resource (such as cpu, memory or example.com/gpu)"
        if amount > limits.get(name, amount):
            return f"its request for {name} is above its limit of {format_quantity(name, limits[name])}"
    for key, rule in rules:
        for name, least in parse_resources(rule.get("min")).items():
            if requests.get(name, least) < least:
                return f"LimitRange {key} asks for at least {format_quantity(name, least)} {name}"
        for name, most in parse_resources(rule.get("max")).items():
            if limits.get(name, most) > most:
                return f"LimitRange {key} allows at most {format_quantity(name, most)} {name}"
    return ""


def _apply_limit_ranges(snapshot: Snapshot, namespace: str, spec: Obj) -> None:
    """A container's own limit becomes its request before any default does."""
    requests: Obj = {}
    limits: Obj = {}
    for _, rule in _limit_rules(snapshot, namespace, "Container"):
        limits = rule.get("max", {}) | rule.get("default", {}) | limits
        for source in ("defaultRequest", "default", "max", "min"):
            requests = rule.get(source, {}) | requests
    for container in containers_of(spec):
        own = container.get("resources", {})
        filled = {
            "requests": requests | own.get("limits", {}) | own.get("requests", {}),
            "limits": limits | own.get("limits", {}),
        }
        container["resources"] = {field: value for field, value in (own | filled).items() if value}


def _apply_priority(snapshot: Snapshot, spec: Obj) -> None:
    classes, name = snapshot.of(kinds.PRIORITY_CLASS), spec.get("priorityClassName", "")
    if not name and (
        defaults := [(one.get("value", 0), key) for key, one in classes.items() if one.get("globalDefault")]
    ):
        name = spec["priorityClassName"] = min(defaults)[1]
    found = classes.get(name, {})
    spec.setdefault("priority", found.get("value", _BUILT_IN_PRIORITIES.get(name, 0)))
    spec.setdefault("preemptionPolicy", found.get("preemptionPolicy", "PreemptLowerPriority"))


def _apply_runtime_class(snapshot: Snapshot, spec: Obj) -> None:
    runtime = snapshot.of(kinds.RUNTIME_CLASS).get(spec.get("runtimeClassName", ""))
    if overhead := get_path(runtime, "overhead", "podFixed"):
        spec.setdefault("overhead", overhead)
    if selector := get_path(runtime, "scheduling", "nodeSelector"):
        spec["nodeSelector"] = spec.get("nodeSelector", {}) | selector
    tolerations = get_path(runtime, "scheduling", "tolerations", default=())
    if {"operator": "Exists"} not in spec["tolerations"]:
        spec["tolerations"] += [each for each in tolerations if each not in spec["tolerations"]]
