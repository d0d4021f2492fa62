"""The defaults and checks of the API server that matter to scheduling and scaling."""

from collections.abc import Mapping

from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.model.admission import with_default_class
from autoscaler.model.kinds import Kind, Obj, get_path, key_of, labels_of
from autoscaler.model.pods import DEFAULT_SCHEDULER
from autoscaler.model.snapshot import Snapshot

Objects = Mapping[Kind, Mapping[str, Obj]]

_ANNOTATION_LIMIT = 256 * 1024
_SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
_SPEC_DEFAULTS: dict[Kind, Obj] = {
    kinds.POD: {"schedulerName": DEFAULT_SCHEDULER, "terminationGracePeriodSeconds": 30, "restartPolicy": "Always"},
    kinds.NODE: {},
    kinds.REPLICA_SET: {"replicas": 1},
    kinds.DEPLOYMENT: {
        "replicas": 1,
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}},
    },
    kinds.CLAIM: {"volumeMode": "Filesystem"},
}


def is_finished(pod: Obj) -> bool:
    return get_path(pod, "status", "phase") in ("Succeeded", "Failed")


def _is_custom(kind: Kind) -> bool:
    return "." in kind.group and not kind.group.endswith(".k8s.io")


def without_empty_fields(kind: Kind, obj: Obj) -> Obj:
    """Go leaves empty fields out when it writes a typed object. Of a custom resource, only the metadata is typed."""
    result = dict(obj)
    for part in ("metadata",) if _is_custom(kind) else ("metadata", "spec", "status"):
        if obj.get(part):
            result[part] = {name: value for name, value in obj[part].items() if not _is_empty(name, value)}
    return result


def _is_empty(name: str, value: object) -> bool:
    if name in ("labels", "annotations", "unschedulable"):
        return not value
    return value in (None, "", [])


def admit(kind: Kind, obj: Obj) -> Obj:
    """A copy with the defaults filled in, or status 422."""
    obj = without_empty_fields(kind, obj)
    if kind in _SPEC_DEFAULTS:
        obj["spec"] = _SPEC_DEFAULTS[kind] | (obj.get("spec") or {})
    elif kind is kinds.STORAGE_CLASS:
        obj = {"reclaimPolicy": "Delete", "volumeBindingMode": "Immediate"} | obj
    elif kind is kinds.NAMESPACE:
        obj["metadata"]["labels"] = labels_of(obj) | {"kubernetes.io/metadata.name": key_of(obj)}

    if sum(len(f"{key}{value}".encode()) for key, value in kinds.annotations_of(obj).items()) > _ANNOTATION_LIMIT:
        raise _invalid(kind, obj, f"metadata.annotations: may not be more than {_ANNOTATION_LIMIT} bytes")
    if not _is_custom(kind):
        # An object that the scheduler cannot decode would stop its watch of the whole kind.
        reader = Snapshot(taken_at=0)
        reader.add(obj, kind)
        for rejected in reader.rejected.values():
            raise _invalid(kind, obj, rejected.cause)
    return obj


def admit_new(objects: Objects, kind: Kind, obj: Obj) -> Obj:
    obj = admit(kind, obj)
    if kind is kinds.POD:
        if not obj["spec"].get("containers"):
            raise _invalid(kind, obj, "spec.containers: a pod needs at least one")
        _check_quotas(objects, obj)
        containers = [_with_requests(container) for container in obj["spec"]["containers"]]
        obj["spec"] |= {"containers": containers, "priority": _priority(objects, obj)}
    elif kind is kinds.CLAIM:
        obj["spec"] = with_default_class(objects[kinds.STORAGE_CLASS], obj["spec"])
    if kind in (kinds.POD, kinds.CLAIM):
        obj["status"] = {"phase": "Pending"}
    return obj


def _with_requests(container: Obj) -> Obj:
    if not (limits := get_path(container, "resources", "limits")):
        return container
    requests = limits | get_path(container, "resources", "requests", default={})
    return container | {"resources": container["resources"] | {"requests": requests}}


def _priority(objects: Objects, pod: Obj) -> int:
    classes = objects[kinds.PRIORITY_CLASS]
    if not (name := pod["spec"].get("priorityClassName")):
        return next((found["value"] for found in classes.values() if found.get("globalDefault")), 0)
    if name not in classes and name not in _SYSTEM_PRIORITIES:
        raise ApiError(403, f"pod {key_of(pod)}: no PriorityClass with name {name} was found", reason="Forbidden")
    return int(classes[name]["value"] if name in classes else _SYSTEM_PRIORITIES[name])


def _check_quotas(objects: Objects, pod: Obj) -> None:
    namespace = pod["metadata"]["namespace"]
    for quota in objects[kinds.QUOTA].values():
        limit = get_path(quota, "spec", "hard", "pods")
        if limit is None or quota["metadata"]["namespace"] != namespace:
            continue
        pods = objects[kinds.POD].values()
        used = sum(other["metadata"]["namespace"] == namespace and not is_finished(other) for other in pods)
        if used >= int(limit):
            cause = f"exceeded quota: {quota['metadata']['name']}, used: pods={used}, limited: pods={limit}"
            raise ApiError(403, f'pods "{pod["metadata"]["name"]}" is forbidden: {cause}', reason="Forbidden")


def _invalid(kind: Kind, obj: Obj, cause: str) -> ApiError:
    return ApiError(422, f"{kind.name} {key_of(obj)} is invalid: {cause}", reason="Invalid")
