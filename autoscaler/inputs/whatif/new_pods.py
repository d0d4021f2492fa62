"""Gives workloads that have no pods yet the pods and claims that their controllers would make."""

from collections import defaultdict
from collections.abc import Collection

import msgspec

from autoscaler.model import kinds
from autoscaler.model.admission import admit, with_default_class
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Kind, Obj, controller_of, get_path, key_of
from autoscaler.model.marks import TEMPLATE_HASH
from autoscaler.model.pods import Owner
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import Rejected, Snapshot

WORKLOADS = (kinds.DEPLOYMENT, kinds.STATEFUL_SET, kinds.JOB)
MAX_PODS = 500_000

_MARK = "what-if"


def imagined_pods(snapshot: Snapshot) -> dict[str, list[str]]:
    """The keys of the pods that `expand` made, by workload."""
    result = defaultdict(list)
    for pod in snapshot.pods.values():
        if pod.uid.startswith(_MARK) and (owner := pod.template.owner):
            kind = "Deployment" if owner.kind == "ReplicaSet" else owner.kind
            result[f"{kind} {pod.template.namespace}/{owner.name.removesuffix(f'-{_MARK}')}"].append(pod.key)
    return result


def admit_written_pods(snapshot: Snapshot) -> None:
    """A pending pod with neither uid nor priority has met no API server, and still lacks the cluster's defaults."""
    if any(snapshot.of(kind) for kind in (kinds.LIMIT_RANGE, kinds.PRIORITY_CLASS, kinds.RUNTIME_CLASS)):
        for pod in list(snapshot.pods.values()):
            if pod.uid == pod.key and pod.is_pending and "priority" not in pod.template.spec:
                pod_template = admit(
                    snapshot, pod.to_object(), pod.template.namespace, pod.name, pod.template.owner
                ).template
                snapshot.pods[pod.key] = msgspec.structs.replace(pod, template=pod_template)


def expand(snapshot: Snapshot, workloads: Collection[tuple[Kind, str]]) -> None:
    if not workloads:
        return
    started, room = _started(snapshot), MAX_PODS
    for kind, key in dict.fromkeys(workloads):
        if (workload := snapshot.of(kind).get(key)) is None:
            continue
        if (kind.name, key) in started:
            if "uid" not in workload["metadata"]:
                _warn(snapshot, kind, key, "it already runs in the cluster, so this manifest adds no pods")
            continue
        try:
            if not 0 <= (count := _count(kind, workload)) <= room:
                raise InputError(f"spec: {count} pods are out of range; all workloads together may add {MAX_PODS}")
            _add_pods(snapshot, kind, workload, count)
            room -= count
        except InputError as error:
            snapshot.rejected[kind, key] = Rejected(str(error))


def _started(snapshot: Snapshot) -> set[tuple[str, str]]:
    """The kind and key of every controller of a pod or ReplicaSet."""
    started = set()
    for replica_set in snapshot.of(kinds.REPLICA_SET).values():
        if reference := controller_of(replica_set):
            started.add((reference.get("kind", ""), f"{replica_set['metadata']['namespace']}/{reference.get('name')}"))
    for pod_template in {pod.template for pod in snapshot.pods.values()}:
        if pod_template.owner:
            started.add((pod_template.owner.kind, f"{pod_template.namespace}/{pod_template.owner.name}"))
            if suffix := pod_template.labels.get(TEMPLATE_HASH):  # The files need not hold the ReplicaSet.
                started.add(
                    ("Deployment", f"{pod_template.namespace}/{pod_template.owner.name.removesuffix(f'-{suffix}')}")
                )
    return started


def _count(kind: Kind, workload: Obj) -> int:
    spec, meta = workload.get("spec", {}), workload["metadata"]
    if "deletionTimestamp" in meta or meta["name"] == "machine-controller-manager":  # That one runs in another cluster.
        return 0
    if kind is not kinds.JOB:
        return int(spec.get("replicas", 1))
    ended = any(kinds.condition_of(workload, end).get("status") == "True" for end in ("Complete", "Failed"))
    parallelism = spec.get("parallelism", 1)
    return 0 if ended or spec.get("suspend") else int(min(parallelism, spec.get("completions", parallelism)))


def _add_pods(snapshot: Snapshot, kind: Kind, workload: Obj, count: int) -> None:
    namespace, name = workload["metadata"]["namespace"], workload["metadata"]["name"]
    template = get_path(workload, "spec", "template", default={})
    if count and not get_path(template, "spec", "containers"):
        raise InputError("spec.template.spec.containers: missing")
    owner = Owner(kind.api_version, kind.name, name, workload["metadata"].get("uid", f"{_MARK}-{namespace}-{name}"))
    if kind is kinds.DEPLOYMENT and count:
        owner = _add_replica_set(snapshot, workload, owner)
    labels = {kinds.DEPLOYMENT: {TEMPLATE_HASH: _MARK}, kinds.JOB: _job_labels(name)}.get(kind, {})
    meta = template.get("metadata", {})
    template = template | {"metadata": meta | {"labels": meta.get("labels", {}) | labels}}
    has_claims = get_path(workload, "spec", "volumeClaimTemplates") or any(
        "ephemeral" in volume or "persistentVolumeClaim" in volume
        for volume in get_path(template, "spec", "volumes", default=())
    )
    pod = None
    for index in range(count):
        pod_name = f"{name}-{index}" if kind is kinds.STATEFUL_SET else f"{name}-{_MARK}-{index}"
        while f"{namespace}/{pod_name}" in snapshot.pods:
            pod_name += "x"
        uid = f"{_MARK}-{namespace}-{pod_name}"
        if has_claims:
            volumes = _volumes(snapshot, kind, workload, Owner("v1", "Pod", pod_name, uid))
            template = template | {"spec": template["spec"] | {"volumes": volumes}}
        if has_claims or pod is None:
            pod = admit(snapshot, template, namespace, pod_name, owner)
        pod = msgspec.structs.replace(pod, key=f"{namespace}/{pod_name}", uid=uid)
        snapshot.pods[pod.key] = pod


def _job_labels(name: str) -> dict[str, str]:
    return {"job-name": name, "batch.kubernetes.io/job-name": name}


def _add_replica_set(snapshot: Snapshot, deployment: Obj, parent: Owner) -> Owner:
    """The scheduler spreads pods by their ReplicaSet's selector."""
    owner = Owner(parent.api_version, "ReplicaSet", f"{parent.name}-{_MARK}", f"{parent.uid}-set")
    meta = {"namespace": deployment["metadata"]["namespace"], "name": owner.name, "uid": owner.uid}
    meta["ownerReferences"] = [parent.to_reference()]
    snapshot.add({"metadata": meta, "spec": {"replicas": 1} | deployment["spec"]}, kinds.REPLICA_SET)
    return owner


def _volumes(snapshot: Snapshot, kind: Kind, workload: Obj, pod: Owner) -> list[Obj]:
    """The pod's volumes. The claims that they need are added to the snapshot."""
    namespace, spec = workload["metadata"]["namespace"], workload["spec"]
    volumes = {volume.get("name", ""): volume for volume in get_path(spec, "template", "spec", "volumes", default=())}
    specs: dict[str, Obj] = defaultdict(dict)
    for claim in spec.get("volumeClaimTemplates", ()):
        name = get_path(claim, "metadata", "name", default="")
        volumes[name] = {"name": name, "persistentVolumeClaim": {"claimName": f"{name}-{pod.name}"}}
        specs[name] = {"metadata": {"name": f"{name}-{pod.name}"}, "spec": claim.get("spec", {})}
    for name, volume in list(volumes.items()):
        if "ephemeral" in volume:
            meta = {"name": f"{pod.name}-{name}", "ownerReferences": [pod.to_reference()]}
            specs[name] = {
                "metadata": meta,
                "spec": get_path(volume, "ephemeral", "volumeClaimTemplate", "spec", default={}),
            }
        claim_name = get_path(specs[name], "metadata", "name") or get_path(volume, "persistentVolumeClaim", "claimName")
        claim = snapshot.of(kinds.CLAIM).get(f"{namespace}/{claim_name}") or specs[name]
        if claim and "uid" not in claim["metadata"] and not _admit_claim(snapshot, claim, namespace):
            del volumes[name]
            message = f"volume {name} is made before its pod is placed, in a zone that the plan cannot foresee"
            _warn(snapshot, kind, key_of(workload), message)
    return list(volumes.values())


def _admit_claim(snapshot: Snapshot, claim: Obj, namespace: str) -> bool:
    """Add a new claim, with the default class. False for one that is bound without asking the scheduler."""
    classes = snapshot.of(kinds.STORAGE_CLASS)
    spec = with_default_class(classes, claim.get("spec", {}))
    storage_class = classes.get(spec.get("storageClassName", ""), {})
    if storage_class and storage_class.get("volumeBindingMode") != "WaitForFirstConsumer":
        return False
    meta = claim["metadata"] | {"namespace": namespace, "uid": f"{_MARK}-{namespace}-{claim['metadata']['name']}"}
    snapshot.add({"metadata": meta, "spec": spec, "status": {"phase": "Pending"}}, kinds.CLAIM)
    return True


def _warn(snapshot: Snapshot, kind: Kind, key: str, message: str) -> None:
    if (notice := Notice(f"{kind.name} {key}", message)) not in snapshot.notices:
        snapshot.notices += (notice,)
