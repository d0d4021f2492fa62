"""The cluster's scheduler: its queue and its writes. Where a pod goes is for the real kube-scheduler to say.

The real queue runs on the system's clock, so this one takes its place, with the same default times.
"""

import asyncio
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from autoscaler.model import kinds
from autoscaler.model.kinds import Obj, condition_of, get_path, key_of, labels_of
from autoscaler.model.options import Options
from autoscaler.shadow.api import SERVED
from autoscaler.shadow.config import SchedulerConfig
from autoscaler.shadow.scheduler import Verdict
from autoscaler.toolchain.binaries import Binary
from autoscaler.virtual.admission import is_finished
from autoscaler.virtual.client import VirtualServer
from autoscaler.virtual.objects import is_deleting
from autoscaler.virtual.placing import Placer, nomination_of
from autoscaler.virtual.store import Write, merged

_LAG = 0.05
_LONGEST_BACKOFF = 10.0
_RETRY_ANYWAY = 300.0
_ONLY_FOR_SCORING = (kinds.REPLICA_SET, kinds.REPLICATION_CONTROLLER, kinds.STATEFUL_SET, kinds.SERVICE)


@dataclass
class _Queued:
    due: float
    backoff: float = 0.0
    backoff_ends: float = 0.0


class SchedulingQueue:
    def __init__(self, server: VirtualServer, binary: Binary, options: Options) -> None:
        config = SchedulerConfig.load(options.scheduler_config)
        self._store, self._link = server.store, server.link
        self._profiles = config.schedulers
        self._placer = Placer(binary, config, options)
        self._thread = ThreadPoolExecutor(1, "kube-scheduler")
        self._queue: dict[str, _Queued] = {}
        self._changed = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._store.listeners.append(self._on_write)

    def close(self) -> None:
        self._thread.submit(self._placer.close).result()
        self._thread.shutdown()

    async def run(self) -> None:
        """Runs until cancelled."""
        while True:
            due = min((queued.due for queued in self._queue.values()), default=math.inf)
            timer = self._loop.call_at(due, self._changed.set) if self._queue else None
            await self._changed.wait()
            if timer:
                timer.cancel()
            await asyncio.sleep(_LAG)
            while self._link.is_down:
                await asyncio.sleep(1)
            self._changed.clear()
            self._try_due_pods()

    def _try_due_pods(self) -> None:
        pods = self._store.objects[kinds.POD]
        due = [key for key, queued in self._queue.items() if queued.due <= self._loop.time()]
        due.sort(key=lambda key: -pods[key]["spec"]["priority"])
        while due:
            # Which nominations hold room differs from pod to pod, so while there are any, pods go one at a time.
            count = 1 if any(nomination_of(pods[key]) for key in self._queue) else len(due)
            batch, due = [pods[key] for key in due[:count]], due[count:]
            # Blocking the loop keeps the cluster still, and takes no virtual time.
            verdicts = self._thread.submit(self._placer.place, self._store.objects, batch).result()
            for pod, verdict in zip(batch, verdicts, strict=True):
                self._record(pod, verdict)

    def _record(self, pod: Obj, verdict: Verdict) -> None:
        if verdict.node:
            self._select_node_for_claims(pod, verdict.node)
            condition = {"status": "True"}
        else:
            queued, now = self._queue[key_of(pod)], self._loop.time()
            queued.backoff = min(max(1.0, 2 * queued.backoff), _LONGEST_BACKOFF)
            queued.backoff_ends, queued.due = now + queued.backoff, now + _RETRY_ANYWAY
            condition = {"status": "False", "reason": "Unschedulable", "message": verdict.message}
        old = condition_of(pod, "PodScheduled")
        since = old.get("lastTransitionTime") if old.get("status") == condition["status"] else None
        conditions = [other for other in pod["status"].get("conditions", ()) if other is not old]
        conditions.append({"type": "PodScheduled", **condition, "lastTransitionTime": since or self._store.timestamp()})
        status = {"conditions": conditions, "nominatedNodeName": None}
        new = merged(pod, {"spec": {"nodeName": verdict.node or None}, "status": status})
        if new != pod:
            self._store.put_unchecked(kinds.POD, new)

    def _select_node_for_claims(self, pod: Obj, node: str) -> None:
        for volume in pod["spec"].get("volumes", ()):
            key = f"{pod['metadata']['namespace']}/{get_path(volume, 'persistentVolumeClaim', 'claimName')}"
            if (claim := self._store.objects[kinds.CLAIM].get(key)) and not claim["spec"].get("volumeName"):
                notes = {"volume.kubernetes.io/selected-node": node}
                self._store.patch(kinds.CLAIM, key, {"metadata": {"annotations": notes}})

    def _on_write(self, write: Write) -> None:
        if write.kind is kinds.POD:
            self._on_pod(write)
        elif write.kind is kinds.NODE:
            if not write.old or write.gone or _what_decides(write.old) != _what_decides(write.new):
                self._retry(*self._queue)
        elif write.kind in SERVED and write.kind not in _ONLY_FOR_SCORING:
            self._retry(*self._queue)

    def _on_pod(self, write: Write) -> None:
        pod, old, key = write.new, write.old, key_of(write.new)
        if write.gone or not self._is_ours_to_place(pod):
            self._queue.pop(key, None)
        elif key not in self._queue:
            self._queue[key] = _Queued(self._loop.time())
            self._changed.set()
        elif old and (old["spec"], labels_of(old)) != (pod["spec"], labels_of(pod)):
            self._retry(key)  # A change of status alone, such as a nomination, earns no new try.

        held_before = _room_held(old) if old else ""
        held = "" if write.gone else _room_held(pod)
        if held_before and held_before != held:
            self._retry(*(other for other in self._queue if other != key))
        elif pod["spec"].get("nodeName") and (not old or _as_neighbour(old) != _as_neighbour(pod)):
            pods = self._store.objects[kinds.POD]
            self._retry(*(other for other in self._queue if _minds_other_pods(pods[other])))

    def _is_ours_to_place(self, pod: Obj) -> bool:
        spec = pod["spec"]
        waits = not (spec.get("nodeName") or spec.get("schedulingGates") or is_deleting(pod) or is_finished(pod))
        return waits and spec["schedulerName"] in self._profiles

    def _retry(self, *keys: str) -> None:
        for key in keys:
            self._queue[key].due = self._queue[key].backoff_ends
            self._changed.set()


def _what_decides(node: Obj) -> object:
    return node["spec"], labels_of(node), get_path(node, "status", "allocatable")


def _as_neighbour(pod: Obj) -> object:
    return pod["spec"].get("nodeName"), labels_of(pod), is_deleting(pod)


def _room_held(pod: Obj) -> str:
    """The node on which the pod takes up room, if any."""
    return "" if is_finished(pod) else pod["spec"].get("nodeName") or nomination_of(pod)


def _minds_other_pods(pod: Obj) -> bool:
    affinity = pod["spec"].get("affinity", {})
    return "topologySpreadConstraints" in pod["spec"] or "podAffinity" in affinity or "podAntiAffinity" in affinity
