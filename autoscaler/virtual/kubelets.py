"""The kubelets' part: what they report of nodes and pods, and their work on the in-memory cluster. No container runs.

The functions only build objects, so the sandbox's kubelets use them on a real API server too.
"""

import zlib
from collections import defaultdict
from collections.abc import Mapping

from autoscaler.model import kinds
from autoscaler.model.kinds import ZONE, Obj, condition_of, get_path, key_of
from autoscaler.model.nodes import is_ready
from autoscaler.virtual.admission import is_finished
from autoscaler.virtual.objects import is_deleting, make, name_of
from autoscaler.virtual.store import ObjectStore, Write
from autoscaler.virtual.work_queue import WorkQueue

_POD_CONDITIONS = ("Ready", "ContainersReady")


def drawn_for(obj: Obj, low: float, high: float) -> float:
    """A random number in the range, which is the same whenever it is drawn for this object."""
    return low + (high - low) * zlib.crc32(obj["metadata"]["uid"].encode()) / 2**32


def with_condition(node: Obj, name: str, status: str, reason: str, now: str) -> list[Obj]:
    """The node's conditions with this one set. It keeps its times if it has not changed."""
    conditions: list[Obj] = get_path(node, "status", "conditions", default=[])
    present = condition_of(node, name)
    if (present.get("status"), present.get("reason")) == (status, reason):
        return conditions
    new = {"type": name, "status": status, "reason": reason, "lastTransitionTime": now, "lastHeartbeatTime": now}
    return [*(condition for condition in conditions if condition["type"] != name), new]


def csi_node(node: Obj, volume_limits: Mapping[str, int | None]) -> Obj:
    """The node's storage drivers, each with the most volumes that it attaches, or None for no limit."""
    name, drivers = name_of(node), []
    for driver_name, limit in volume_limits.items():
        driver: Obj = {"name": driver_name, "nodeID": name, "topologyKeys": [ZONE]}
        if limit is not None:
            driver["allocatable"] = {"count": limit}
        drivers.append(driver)
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]}
    return make(kinds.CSI_NODE, name, meta={"ownerReferences": [owner]}, spec={"drivers": drivers})


def started_status(pod: Obj, now: str, *, ready: bool, has_succeeded: bool = False) -> Obj:
    """The status of a pod whose containers have been started."""
    conditions = [c for c in get_path(pod, "status", "conditions", default=()) if c["type"] not in _POD_CONDITIONS]
    conditions += [{"type": name, "status": str(ready), "lastTransitionTime": now} for name in _POD_CONDITIONS]
    started = get_path(pod, "status", "startTime") or now
    state = {"terminated": {"exitCode": 0}} if has_succeeded else {"running": {"startedAt": started}}
    containers = [
        {"name": c["name"], "image": c["image"], "imageID": "", "restartCount": 0, "ready": ready, "state": state}
        for c in pod["spec"]["containers"]
    ]
    phase = "Succeeded" if has_succeeded else "Running"
    return {"phase": phase, "conditions": conditions, "startTime": started, "containerStatuses": containers}


class Kubelets:
    """A bound pod starts, and is ready while its node is. It stops at once when it is deleted, or its node is."""

    def __init__(self, store: ObjectStore, start_time: tuple[float, float]) -> None:
        """A pod takes a random number of seconds in the range `start_time`, from its binding until it runs."""
        self.step = WorkQueue("kubelets", self._sync, workers=1)
        self._store, self._start_time = store, start_time
        self._bound_at: defaultdict[str, dict[str, float]] = defaultdict(dict)
        """By node, and then by the key of the pod."""
        store.listeners.append(self._on_write)

    def _on_write(self, write: Write) -> None:
        if write.kind is kinds.POD and (node := write.new["spec"].get("nodeName")):
            self._on_bound_pod(write, node)
        elif write.kind is kinds.NODE and (write.gone or (write.old and is_ready(write.old) != is_ready(write.new))):
            for key in self._bound_at.get(name_of(write.new), ()):
                self.step.wake(key)

    def _on_bound_pod(self, write: Write, node: str) -> None:
        key, on_node = key_of(write.new), self._bound_at[node]
        if write.gone:
            on_node.pop(key, None)
            if not on_node:
                del self._bound_at[node]
        elif key not in on_node or is_deleting(write.new):
            on_node.setdefault(key, self._store.clock.now())
            self.step.wake(key)

    async def _sync(self, key: str) -> float | None:
        store = self._store
        pod = store.objects[kinds.POD].get(key)
        if pod is None or not pod["spec"].get("nodeName"):
            return None
        node = store.objects[kinds.NODE].get(pod["spec"]["nodeName"])
        if node is None or is_deleting(pod):
            store.delete(kinds.POD, key, {"gracePeriodSeconds": 0})
            return None
        starts_at = self._bound_at[name_of(node)][key] + drawn_for(pod, *self._start_time)
        if store.clock.now() < starts_at:
            return starts_at - store.clock.now()
        if not is_finished(pod) and condition_of(pod, "Ready").get("status") != str(is_ready(node)):
            store.set_status(kinds.POD, pod, started_status(pod, store.timestamp(), ready=is_ready(node)))
        return None
