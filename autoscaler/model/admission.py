"""What a pod template or a claim turns into once the API server has admitted it."""

import copy
from collections.abc import Mapping

from autoscaler.model import kinds, schemas
from autoscaler.model.kinds import Obj, annotations_of, get_path
from autoscaler.model.pods import Owner, Pod, pod_from
from autoscaler.model.snapshot import Snapshot

_BUILT_IN_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


def admit(snapshot: Snapshot, template: Obj, namespace: str, name: str, owner: Owner | None) -> Pod:
    """The pod that a controller would get for a trimmed template. Admission webhooks are beyond our sight."""
    spec = copy.deepcopy(template.get("spec", {}))
    _apply_limit_ranges(snapshot, namespace, spec)
    _apply_priority(snapshot, spec)
    _apply_runtime_class(snapshot, spec)
    meta = {**template.get("metadata", {}), "name": name, "namespace": namespace}
    meta["ownerReferences"] = [owner.to_reference()] if owner else []
    return pod_from(schemas.trim(kinds.POD, {"metadata": meta, "spec": spec}))


def with_default_class(storage_classes: Mapping[str, Obj], claim_spec: Obj) -> Obj:
    for name, storage_class in storage_classes.items():
        if annotations_of(storage_class).get("storageclass.kubernetes.io/is-default-class") == "true":
            return {"storageClassName": name} | claim_spec
    return claim_spec


def _apply_limit_ranges(snapshot: Snapshot, namespace: str, spec: Obj) -> None:
    defaults: Obj = {}
    for limit_range in snapshot.of(kinds.LIMIT_RANGE).values():
        for rule in get_path(limit_range, "spec", "limits", default=()):
            if limit_range["metadata"]["namespace"] == namespace and rule.get("type") == "Container":
                for source in ("defaultRequest", "default", "max", "min"):
                    defaults = rule.get(source, {}) | defaults
    for container in (*spec.get("initContainers", ()), *spec.get("containers", ())):
        resources = container.setdefault("resources", {})
        if requests := defaults | resources.get("limits", {}) | resources.get("requests", {}):
            resources["requests"] = requests


def _apply_priority(snapshot: Snapshot, spec: Obj) -> None:
    classes, name = snapshot.of(kinds.PRIORITY_CLASS), spec.get("priorityClassName")
    found = classes.get(name, {}) if name else next((c for c in classes.values() if c.get("globalDefault")), {})
    spec.setdefault("priority", found.get("value", _BUILT_IN_PRIORITIES.get(name or "", 0)))
    if "preemptionPolicy" in found:
        spec.setdefault("preemptionPolicy", found["preemptionPolicy"])


def _apply_runtime_class(snapshot: Snapshot, spec: Obj) -> None:
    runtime = snapshot.of(kinds.RUNTIME_CLASS).get(spec.get("runtimeClassName", ""))
    if overhead := get_path(runtime, "overhead", "podFixed"):
        spec.setdefault("overhead", overhead)
    if selector := get_path(runtime, "scheduling", "nodeSelector"):
        spec["nodeSelector"] = spec.get("nodeSelector", {}) | selector
    if tolerations := get_path(runtime, "scheduling", "tolerations"):
        spec["tolerations"] = [*spec.get("tolerations", ()), *tolerations]
