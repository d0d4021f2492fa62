"""Finds the pods of a workload by its name, and sums up what becomes of them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.plan import Plan
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.words import count, some
from autoscaler.reporting.table import paragraphs


class NamedWorkload(NamedTuple):
    kind: str
    key: str
    pods: list[Pod]

    @property
    def example(self) -> str:
        """The pod to explain in full: a pending one, if there is any."""
        return min(self.pods, key=lambda pod: (not pod.is_pending, pod.key)).key


def _controllers(template: PodTemplate, snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    if owner := template.owner:
        yield owner.kind, owner.name
        kind = {"ReplicaSet": kinds.REPLICA_SET, "Job": kinds.JOB}.get(owner.kind)
        workload = snapshot.workloads[kind].get(f"{template.namespace}/{owner.name}") if kind else None
        if workload and workload.parent:
            yield workload.parent


def find_workload(name: str, snapshot: Snapshot, *, pods_first: bool) -> NamedWorkload | None:
    """By `NAME`, `NAMESPACE/NAME` or `KIND/NAME`. With `pods_first`, None if a pod has that very name."""
    found = defaultdict(list)
    for pod in snapshot.pods.values():
        if pods_first and name in (pod.key, pod.name):
            return None
        for kind, own in () if pod.is_finished else _controllers(pod.template, snapshot):
            if name in (own, key := f"{pod.template.namespace}/{own}", f"{kind.lower()}/{own}"):
                found[kind, key].append(pod)
    if len(found) > 1:
        names = some(sorted(f"{kind} {key}" for kind, key in found), 5)
        raise InputError(f"several workloads are named {name!r}: {names}; give the namespace or the kind too")
    return next((NamedWorkload(kind, key, pods) for (kind, key), pods in found.items()), None)


def workload_text(workload: NamedWorkload, plan: Plan) -> str:
    def fate(pod: Pod) -> str:
        if why := plan.unplaced.get(pod.key):
            return f"left pending ({why.reason})"
        if pod.key in plan.placements:
            return "to be moved" if pod.node else "pending, with room in the plan"
        return "on a node" if pod.node else "pending"

    fates = ", ".join(f"{number:,} {what}" for what, number in Counter(map(fate, workload.pods)).most_common())
    return paragraphs([f"{workload.kind} {workload.key} has {count(len(workload.pods), 'pod')}: {fates}. One of them:"])
