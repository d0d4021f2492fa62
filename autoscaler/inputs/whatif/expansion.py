"""Gives each workload in the files the pods that it would have, and notes the difference in the snapshot."""

from collections.abc import Sequence
from typing import NamedTuple

from autoscaler.inputs.whatif.daemon_sets import start_everywhere
from autoscaler.inputs.whatif.new_pods import add_pods, require_template, warn
from autoscaler.inputs.whatif.other_kinds import ReplicaRange
from autoscaler.inputs.whatif.running import Running, find_running
from autoscaler.model import kinds, words
from autoscaler.model.errors import InputError
from autoscaler.model.factory.revisions import REVISION_HASH, ordinal_of
from autoscaler.model.kinds import Kind
from autoscaler.model.pods import Pod
from autoscaler.model.provider_api import REGISTERED
from autoscaler.model.snapshot import Rejected, Snapshot, WhatIf, WorkloadChange
from autoscaler.model.workloads import Workload, workload_from

_SCALABLE = (kinds.DEPLOYMENT, kinds.STATEFUL_SET)
_NOT_EXPANDED = (kinds.REPLICA_SET, kinds.REPLICATION_CONTROLLER)
MAX_PODS = 500_000
CANNOT_EXPAND = "it may start pods that the plan cannot foresee; describe them as a Deployment or a Job"


class Manifest(NamedTuple):
    """A workload that a file holds. It is in the snapshot by now."""

    kind: Kind
    key: str
    former: Workload | None = None
    """The same workload as the cluster has it, if we know."""
    shown_as: str = ""
    """The kind that the user wrote, if it is another."""
    is_written: bool = False
    """False for a part of a cluster's dump."""


def expand(
    snapshot: Snapshot, manifests: Sequence[Manifest], ranges: Sequence[ReplicaRange], pods: Sequence[str]
) -> None:
    """`pods` are the keys of those that have manifests of their own."""
    if not (manifests or ranges or pods):
        return
    expansion, latest = _Expansion(snapshot, ranges), dict[tuple[Kind, str], Manifest]()
    for key in dict.fromkeys(pods):
        expansion.add_pod(key)
    for manifest in manifests:
        earlier = latest.get(manifest[:2], manifest)
        latest[manifest[:2]] = manifest._replace(former=manifest.former or earlier.former)
    for limits in ranges:
        if kind := next((kind for kind in _SCALABLE if kind.name == limits.kind), None):
            latest.setdefault((kind, limits.key), Manifest(kind, limits.key, snapshot.workloads[kind].get(limits.key)))
    # A DaemonSet comes last, since it may have to displace some of the pods that the others leave.
    for manifest in sorted(latest.values(), key=lambda each: each.kind is kinds.DAEMON_SET):
        try:
            expansion.apply(manifest)
        except InputError as error:
            snapshot.rejected[manifest[:2]] = Rejected(str(error))
    if expansion.changes:
        earlier_changes = snapshot.what_if.changes if snapshot.what_if else []
        snapshot.what_if = WhatIf(expansion.without, [*earlier_changes, *expansion.changes])


class _Expansion:
    def __init__(self, snapshot: Snapshot, ranges: Sequence[ReplicaRange]) -> None:
        self.without = (snapshot.what_if.without if snapshot.what_if else snapshot).copy()
        self.changes: list[WorkloadChange] = []
        self._snapshot, self._running = snapshot, find_running(snapshot)
        self._ranges = {(limits.kind, limits.key): limits for limits in ranges}
        self._room = MAX_PODS

    def add_pod(self, key: str) -> None:
        if (pod := self._snapshot.pods.get(key)) and pod.is_pending and pod.uid == key:
            self.without.pods.pop(key, None)
            self.changes.append(WorkloadChange(kinds.POD.name, key, 0, 1, [key]))

    def apply(self, manifest: Manifest) -> None:
        kind, key, former = manifest.kind, manifest.key, manifest.former
        workload, running = self._snapshot.workloads[kind].get(key), self._running.get((kind.name, key))
        if workload is None:
            return self._scale_unseen(manifest, running)
        # A provider's own Deployment runs in another cluster, and so does cluster-autoscaler's.
        is_autoscaler = key in self._snapshot.of(kinds.AUTOSCALER_FLAGS)
        if workload.is_deleting or is_autoscaler or any(workload.name == api.controller for api in REGISTERED.apis):
            return None
        if former:
            self.without.workloads[kind][key] = former
        if kind is kinds.DAEMON_SET:
            return self._daemon_set(manifest, workload, running)
        if kind in _NOT_EXPANDED:
            if not (workload.uid or running or workload.parent) and _count(workload):
                warn(self._snapshot, kind, key, CANNOT_EXPAND)
            return None
        if manifest.is_written and (workload.is_suspended or (workload.is_paused and running is None)):
            state, pods = "suspended" if workload.is_suspended else "paused", words.count(workload.replicas, "pod")
            warn(self._snapshot, kind, key, f"it is {state}, so the plan leaves out the {pods} that it will start")
        if running is None:
            count = self._within_limits(manifest, _count(workload), is_new=not workload.uid) * (not workload.is_paused)
            return self._note(manifest, 0, count, add_pods(self._snapshot, workload, _numbers(workload, count, [])))
        return self._change(manifest, workload, running)

    def _change(self, manifest: Manifest, workload: Workload, running: Running) -> None:
        kind, key, former = manifest.kind, manifest.key, manifest.former
        snapshot = self._snapshot
        # The pods of a StatefulSet in a dump may lag behind it, so that they alone do not show an edit.
        can_tell = not workload.uid or former or running.replica_sets
        before = running.replicas(former) if can_tell else _count(workload)
        count = self._within_limits(manifest, workload.replicas if workload.states_replicas else before, is_new=False)
        has_template = workload.pod_spec.get("containers")
        is_same = not (can_tell and has_template) or running.is_like(workload, former, snapshot)
        replaced = set() if is_same else {pod.key for pod in running.pods if _is_updated(pod, workload)}
        is_reshaped = bool(replaced) or not (is_same or running.pods)
        if kind is kinds.JOB or (count == before and not is_reshaped):
            if manifest.is_written and not workload.is_suspended:
                warn(snapshot, kind, key, "it already runs in the cluster, and this manifest adds no pods")
            return
        staying = [pod for pod in running.dispensable_first(kind)[::-1][:count] if pod.key not in replaced]
        ending = {pod.key for pod in running.pods} - {pod.key for pod in staying}
        # A paused Deployment grows the ReplicaSets that it has.
        examples = [pod for pod in staying if _is_up_to_date(pod, workload)] if is_same or workload.is_paused else []
        added = add_pods(snapshot, workload, _numbers(workload, count, staying), next(iter(examples), None), ending)
        self._note(manifest, before, count, added, is_reshaped=is_reshaped)

    def _scale_unseen(self, manifest: Manifest, running: Running | None) -> None:
        """An autoscaler's Deployment, of which a snapshot holds only the ReplicaSets and pods."""
        namespace, _, name = manifest.key.partition("/")
        if manifest[:2] in self._snapshot.rejected:
            return
        if not (running and running.pods):
            warn(self._snapshot, manifest.kind, manifest.key, "a HorizontalPodAutoscaler names it, but it is not found")
            return
        before = running.replicas(None)
        if (count := self._within_limits(manifest, before, is_new=False)) > before:
            workload = workload_from(manifest.kind, {"metadata": {"namespace": namespace, "name": name}})
            added = add_pods(self._snapshot, workload, range(before, count), running.pods[0])
            self._note(manifest, before, count, added)

    def _daemon_set(self, manifest: Manifest, workload: Workload, running: Running | None) -> None:
        if workload.uid and not manifest.former:
            return
        require_template(workload)
        if (running or manifest.former) and (running or Running()).is_like(workload, manifest.former, self._snapshot):
            return
        if not manifest.former:
            self.without.discard(kinds.DAEMON_SET, manifest.key)
        added = start_everywhere(self._snapshot, workload)
        change = WorkloadChange(
            kinds.DAEMON_SET.name, manifest.key, len(running.pods) if running else 0, len(added), []
        )
        self.changes.append(change._replace(is_reshaped=bool(running)))

    def _within_limits(self, manifest: Manifest, count: int, *, is_new: bool) -> int:
        """An autoscaler leaves a running workload alone that has been scaled to 0."""
        if (limits := self._ranges.get((manifest.kind.name, manifest.key))) and count >= (0 if is_new else 1):
            count = min(max(count, limits.least), limits.most)
        if not 0 <= count <= self._room:
            raise InputError(f"spec: {count} pods are out of range; all workloads together may add {MAX_PODS}")
        return count

    def _note(
        self, manifest: Manifest, before: int, after: int, added: list[str], *, is_reshaped: bool = False
    ) -> None:
        self._room -= len(added)
        if before or after:
            kind = manifest.shown_as or manifest.kind.name
            self.changes.append(WorkloadChange(kind, manifest.key, before, after, added, is_reshaped))


def _is_updated(pod: Pod, workload: Workload) -> bool:
    """Whether a new template replaces it."""
    return workload.updates_pods and not workload.holds_back(ordinal_of(pod))


def _is_up_to_date(pod: Pod, workload: Workload) -> bool:
    return workload.update_revision in ("", pod.template.labels.get(REVISION_HASH))


def _numbers(workload: Workload, count: int, staying: Sequence[Pod]) -> Sequence[int]:
    """Those of the pods that it lacks."""
    if workload.kind is not kinds.STATEFUL_SET:
        return range(len(staying), count)
    taken, first = set(map(ordinal_of, staying)), workload.first_ordinal
    return [number for number in range(first, first + count) if number not in taken][: count - len(staying)]


def _count(workload: Workload) -> int:
    """How many pods its controller would make."""
    return 0 if workload.has_ended or workload.is_suspended else workload.replicas
