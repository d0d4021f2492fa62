"""Puts what the factory makes for a manifest into the snapshot."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.factory.claims import end_pod
from autoscaler.model.factory.controllers import replica_set_of
from autoscaler.model.factory.making import NewPod, pods_of
from autoscaler.model.kinds import Kind
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.workloads import Workload


def require_template(workload: Workload) -> None:
    if not workload.pod_spec.get("containers"):
        raise InputError("spec.template.spec.containers: missing")


def add_pods(
    snapshot: Snapshot, workload: Workload, numbers: Sequence[int], like: Pod | None = None, ending: Iterable[str] = ()
) -> list[str]:
    """Returns their keys. They are `like` that running pod, if any, and the `ending` pods make way for them."""
    is_new_version = numbers and workload.kind is kinds.DEPLOYMENT and not like
    maker = replica_set_of(workload) if is_new_version else workload
    if numbers and not like:
        require_template(workload)
    made = list(pods_of(snapshot, maker, numbers, like.template if like else None))
    if is_new_version:
        snapshot.workloads[maker.kind][maker.key] = maker
    for key in ending:
        end_pod(snapshot, snapshot.pods[key])
    keys = []
    for new in made:
        pod = new.pod
        while pod.key in snapshot.pods:
            pod = replace(pod, key=f"{pod.key}x", uid=f"{pod.uid}x")
        keep(snapshot, new._replace(pod=pod), workload.kind, workload.key)
        keys.append(pod.key)
    return keys


def keep(snapshot: Snapshot, new: NewPod, kind: Kind, key: str) -> None:
    """`kind` and `key` are those of its manifest."""
    snapshot.pods[new.pod.key] = new.pod
    for claim in new.claims:
        snapshot.add(claim.obj, kinds.CLAIM)
    for name in new.left_out:
        warn(
            snapshot,
            kind,
            key,
            f"volume {name} is made before its pod is placed, in a zone that the plan cannot foresee",
        )


def warn(snapshot: Snapshot, kind: Kind, key: str, message: str) -> None:
    if (notice := Notice(f"{kind.name} {key}", message)) not in snapshot.notices:
        snapshot.notices += (notice,)
