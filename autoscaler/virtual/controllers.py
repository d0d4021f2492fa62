"""The part of kube-controller-manager that the in-memory cluster needs, and the writes that wake it."""

from collections.abc import Callable, Iterable

from autoscaler.model import kinds
from autoscaler.model.kinds import Kind, Obj, controller_of, get_path, key_of, labels_of
from autoscaler.model.nodes import taints_of
from autoscaler.virtual import budgets, workloads
from autoscaler.virtual.admission import is_finished
from autoscaler.virtual.client import VirtualServer
from autoscaler.virtual.objects import is_deleting, name_of
from autoscaler.virtual.store import ObjectStore, Write, owner_uids
from autoscaler.virtual.work_queue import WorkQueue


def _bind_volume(store: ObjectStore, volume: Obj) -> None:
    """Only a volume that names its claim is bound, as a provisioned one does."""
    if not (reference := get_path(volume, "spec", "claimRef")):
        return
    claim = store.objects[kinds.CLAIM].get(f"{reference['namespace']}/{reference['name']}")
    if claim and reference.get("uid") in (None, claim["metadata"]["uid"]):
        bound = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        store.patch(kinds.CLAIM, key_of(claim), {"metadata": bound, "spec": {"volumeName": name_of(volume)}})
        store.set_status(kinds.CLAIM, claim, {"phase": "Bound"})
        store.set_status(kinds.VOLUME, volume, {"phase": "Bound"})
    elif "uid" in reference:
        store.set_status(kinds.VOLUME, volume, {"phase": "Released"})


_SYNCS: dict[Kind, Callable[[ObjectStore, Obj], float | None]] = {
    kinds.DEPLOYMENT: workloads.sync_deployment,
    kinds.REPLICA_SET: workloads.sync_replica_set,
    kinds.DAEMON_SET: workloads.sync_daemon_set,
    kinds.POD: workloads.sync_ownership,
    kinds.BUDGET: budgets.sync_budget,
    kinds.VOLUME: _bind_volume,
}


def _what_counts(pod: Obj) -> object:
    """Other changes, such as a binding, need not make its owner count all its pods again."""
    owners = pod["metadata"].get("ownerReferences")
    return labels_of(pod), owners, budgets.is_healthy(pod), is_deleting(pod), is_finished(pod)


def _for_daemons(node: Obj) -> object:
    return labels_of(node), [taint for taint in taints_of(node) if taint["effect"] != "PreferNoSchedule"]


class ControllerManager:
    """One queue of uids serves all kinds. It works on the store directly, and rests while the server is down."""

    def __init__(self, server: VirtualServer) -> None:
        self._store, self._link = server.store, server.link
        self.step = WorkQueue("kube-controller-manager", self._sync, workers=1, lag=0.02)
        self._store.listeners.append(self._on_write)

    async def _sync(self, uid: str) -> float | None:
        if self._link.is_down:
            return 1.0
        if uid not in self._store.by_uid:
            return None
        kind, obj = self._store.by_uid[uid]
        if self._has_lost_its_owners(obj):
            self._store.delete(kind, key_of(obj))
        elif kind in _SYNCS and not is_deleting(obj):
            return _SYNCS[kind](self._store, obj)
        return None

    def _has_lost_its_owners(self, obj: Obj) -> bool:
        owners = owner_uids(obj)
        return bool(owners) and not any(uid in self._store.by_uid for uid in owners)

    def _on_write(self, write: Write) -> None:
        store, obj = self._store, write.new
        namespace = obj["metadata"].get("namespace")
        if write.kind is kinds.POD and write.old and not write.gone and _what_counts(write.old) == _what_counts(obj):
            return
        if write.kind is kinds.REPLICA_SET and not write.old:  # It adopts before it counts what is missing.
            self._wake(pod for pod in store.within(kinds.POD, namespace) if not controller_of(pod))
        if write.gone:
            self._wake(store.dependents(obj))
        elif write.kind in _SYNCS or self._has_lost_its_owners(obj):
            self._wake([obj])
        if write.kind is kinds.NODE:
            if write.gone or not write.old or _for_daemons(write.old) != _for_daemons(obj):
                self._wake(store.objects[kinds.DAEMON_SET].values())
        elif write.kind is kinds.CLAIM:
            self._wake(store.objects[kinds.VOLUME].values())
        elif write.kind is kinds.DEPLOYMENT:
            self._wake(store.within(kinds.BUDGET, namespace))
        elif write.kind in (kinds.POD, kinds.REPLICA_SET):
            self._wake_those_above(write)

    def _wake_those_above(self, write: Write) -> None:
        for version in filter(None, (write.old, write.new)):
            for uid in owner_uids(version):
                self.step.wake(uid)
            if write.kind is kinds.POD:
                self._wake(budgets.budgets_of(self._store, version))

    def _wake(self, objects: Iterable[Obj]) -> None:
        for obj in objects:
            self.step.wake(obj["metadata"]["uid"])
