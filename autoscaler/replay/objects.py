"""Turns the pools and objects of a history into those of the in-memory cluster."""

from collections.abc import Mapping
from typing import Any

from autoscaler.kube.client import ApiError
from autoscaler.model import kinds, schemas
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import GPU, Kind, Obj, get_path, key_of
from autoscaler.model.quantities import format_resources
from autoscaler.providers.mcm.annotations import GARDENER
from autoscaler.reporting.history.entries import RecordedPool
from autoscaler.sandbox import builders
from autoscaler.virtual.objects import make
from autoscaler.virtual.store import ObjectStore, merged

_READY = {"conditions": [{"type": "Ready", "status": "True"}]}
_KINDS = (kinds.NAMESPACE, kinds.DAEMON_SET, kinds.BUDGET, kinds.NODE)


def _pairs(values: Mapping[str, object]) -> str | None:
    return ",".join(f"{key}={value}" for key, value in values.items()) or None


def put_pool(store: ObjectStore, namespace: str, recorded: RecordedPool, size: int) -> None:
    """A pool that exists keeps its size and its taints, since a change of those would replace its machines."""
    pool = recorded.pool
    timers = {"unneeded": pool.unneeded_time, "unready": pool.unready_time}
    gardeners = {f"scale-down-{name}-time": f"{seconds:f}s" for name, seconds in timers.items() if seconds is not None}
    thresholds = {"utilization": pool.utilization_threshold, "gpu-utilization": pool.gpu_utilization_threshold}
    gardeners |= {f"scale-down-{name}-threshold": str(share) for name, share in thresholds.items() if share is not None}
    machine_class, deployment = builders.pool(
        pool.name,
        price=pool.price,
        low=pool.min_size,
        high=pool.max_size,
        replicas=size,
        surge=recorded.max_surge,
        taints=pool.taints,
        labels={key: value for key, value in pool.labels.items() if key == kinds.POOL_LABEL},
        annotations={GARDENER + key: value for key, value in gardeners.items()},
        priority=pool.priority,
        prepaid=pool.prepaid,
        capacity_type=pool.capacity_type or None,
        reserved=_pairs(format_resources({"cpu": 0, "memory": 0} | pool.reserved)),
        volume_limits=_pairs(pool.volume_limits),
        disruption_window=pool.disruption_window or None,
        disruption_budget=pool.disruption_budget or None,
    )
    if labels := _pairs(pool.labels):
        deployment["metadata"]["annotations"][kinds.PREFIX + "labels"] = labels
    capacity = format_resources(pool.capacity)
    capacity["gpu"] = capacity.pop(GPU, "0")
    hardware = {"capacity": capacity, "instanceType": pool.instance_type or pool.name, "zone": pool.zone or "no-zone"}
    machine_class["nodeTemplate"] |= hardware
    for obj in (machine_class, deployment):
        obj["metadata"]["namespace"] = namespace
    _put(store, kinds.MACHINE_CLASS, machine_class)
    if key_of(deployment) in store.objects[kinds.MACHINE_DEPLOYMENT]:
        store.patch(kinds.MACHINE_DEPLOYMENT, key_of(deployment), {"metadata": deployment["metadata"]})
    else:
        store.create(kinds.MACHINE_DEPLOYMENT, deployment)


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
    meta["annotations"] = {key: value for key, value in meta["annotations"].items() if not key.startswith("sandbox.")}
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
