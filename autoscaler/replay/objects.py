"""Turns the objects of a history into those of the in-memory cluster."""

from typing import Any

from autoscaler.kube.client import ApiError
from autoscaler.model import kinds, schemas
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Kind, Obj, get_path, key_of
from autoscaler.virtual.objects import make
from autoscaler.virtual.store import ObjectStore, merged

_READY = {"conditions": [{"type": "Ready", "status": "True"}]}
_KINDS = (kinds.NAMESPACE, kinds.DAEMON_SET, kinds.BUDGET, kinds.NODE)


def put_object(store: ObjectStore, obj: Obj) -> tuple[Kind, str]:
    """Raises ApiError for one that is malformed."""
    if (kind := kinds.kind_of(obj)) not in _KINDS:
        raise ApiError(422, "a history holds no objects of this kind")
    assert kind
    obj = _trimmed(kind, obj)
    if kind is kinds.DAEMON_SET:
        template = runnable(store, obj["metadata"]["namespace"], get_path(obj, "spec", "template", default={}))
        obj["spec"] = {
            "selector": {"matchLabels": get_path(template, "metadata", "labels", default={})},
            "template": template,
        }
    elif kind is kinds.NODE:
        obj["status"] = obj.get("status", {}) | _READY
    elif kind is kinds.BUDGET:
        _ensure(store, kinds.NAMESPACE, obj["metadata"]["namespace"])
    _put(store, kind, obj)
    return kind, key_of(obj)


def runnable(store: ObjectStore, namespace: str, template: Obj) -> Obj:
    """The pod template with what the cluster needs to admit it. Raises ApiError for one that is malformed."""
    pod = _trimmed(kinds.POD, merged(template, {"metadata": {"name": "pod", "namespace": namespace}}))
    spec = pod.get("spec", {})
    if not spec.get("containers"):
        raise ApiError(422, "spec.containers: missing")
    _ensure(store, kinds.NAMESPACE, namespace)
    spec["containers"] = [{"name": "main", "image": "none", **container} for container in spec["containers"]]
    if priority := spec.pop("priority", 0):
        spec["priorityClassName"] = f"priority{priority}"
        _ensure(store, kinds.PRIORITY_CLASS, spec["priorityClassName"], value=priority)
    meta = {field: pod["metadata"].get(field, {}) for field in ("labels", "annotations")}
    return {"metadata": meta, "spec": spec}


def _trimmed(kind: Kind, obj: Obj) -> Obj:
    try:
        trimmed = schemas.trim(kind, obj)
        schemas.normalise(trimmed.get("spec", {}), "spec")
    except InputError as error:
        raise ApiError(422, str(error)) from None
    return trimmed


def _ensure(store: ObjectStore, kind: Kind, name: str, **body: Any) -> None:
    if name not in store.objects[kind]:
        store.create(kind, make(kind, name, **body))


def _put(store: ObjectStore, kind: Kind, obj: Obj) -> None:
    (store.update if key_of(obj) in store.objects[kind] else store.create)(kind, obj)
