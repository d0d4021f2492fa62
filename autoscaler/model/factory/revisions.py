"""Which of its templates a controller will make a pod from."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from autoscaler.model import kinds
from autoscaler.model.factory.demands import as_written
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.workloads import Workload

REVISION_HASH = "controller-revision-hash"
UNSEEN = "what-if"
"""Stands for the hash of a template that its controller has not seen yet."""


class Revision(NamedTuple):
    template: Obj
    """Empty if we do not know it."""
    name: str = ""
    """What the pods of a StatefulSet have in their label. Empty for other kinds, and if it has no status."""


def shown_by(pod: PodTemplate) -> Revision:
    """A running pod as a template. It holds what webhooks have added, too."""
    template = {"metadata": {"labels": pod.labels, "annotations": pod.annotations}, "spec": as_written(pod)}
    return Revision(template, pod.labels.get(REVISION_HASH, ""))


def latest(workload: Workload) -> Revision:
    if workload.kind is not kinds.STATEFUL_SET:
        return Revision(workload.template)
    return Revision(workload.template, workload.update_revision if workload.uid and workload.is_observed else UNSEEN)


def ordinal_of(pod: Pod) -> int:
    """Of a StatefulSet's pod. -1 if its name has none."""
    number = pod.name.rpartition("-")[2]
    return int(number) if number.isdecimal() and len(number) < 11 else -1


class Revisions:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def for_ordinal(self, workload: Workload, ordinal: int) -> Revision:
        """Below its partition a StatefulSet makes pods as it did before its template changed."""
        newest, current = latest(workload), workload.current_revision
        is_old = workload.holds_back(ordinal) and current not in ("", newest.name)
        return self.named(workload, current) if is_old else newest

    def after(self, pod: Pod, workload: Workload) -> list[Revision]:
        """What the pod's controller will make its successor from. During a rollout it may be either of two."""
        if workload.kind is kinds.STATEFUL_SET:
            revision, current = self.for_ordinal(workload, ordinal_of(pod)), workload.current_revision
            # Without a partition, a count of pods that changes as they go decides which ones are updated.
            is_rolling = workload.updates_pods and workload.partition is None and current not in ("", revision.name)
            is_old = pod.template.labels.get(REVISION_HASH) == current
            return [self.named(workload, current), revision] if is_rolling and is_old else [revision]
        key = f"{workload.namespace}/{workload.deployment_name}"
        newest = self._snapshot.workloads[kinds.DEPLOYMENT].get(key) or self._newest_sets.get(key)
        if newest and not newest.is_paused and newest.pod_spec not in ({}, workload.pod_spec):
            return [latest(workload), latest(newest)]
        return [latest(workload)]

    def named(self, stateful_set: Workload, name: str) -> Revision:
        stored = self._snapshot.of(kinds.CONTROLLER_REVISION).get(f"{stateful_set.namespace}/{name}")
        return Revision(get_path(stored, "data", "spec", "template", default={}), name)

    def example(self, stateful_set: Workload, revision: Revision) -> PodTemplate | None:
        """A pod that was made from the revision."""
        return self._examples[stateful_set.key].get(revision.name)

    @cached_property
    def _examples(self) -> defaultdict[str, dict[str, PodTemplate]]:
        found: defaultdict[str, dict[str, PodTemplate]] = defaultdict(dict)
        for template in (pod.template for pod in self._snapshot.pods.values()):
            owner = template.owner
            if owner and owner.kind == kinds.STATEFUL_SET.name and (name := template.labels.get(REVISION_HASH)):
                found[f"{template.namespace}/{owner.name}"].setdefault(name, template)
        return found

    @cached_property
    def _newest_sets(self) -> dict[str, Workload]:
        """A live snapshot holds no Deployments. Their newest ReplicaSets stand for them."""
        newest: dict[str, Workload] = {}
        for one in self._snapshot.workloads[kinds.REPLICA_SET].values():
            if one.template and (name := one.deployment_name):
                other = newest.setdefault(key := f"{one.namespace}/{name}", one)
                if other is not one and (one.revision or 0) >= (other.revision or 0):
                    newest[key] = one
        return newest
