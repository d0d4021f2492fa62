"""Makes the pods and claims that a workload's controller would make."""

from collections import defaultdict

import msgspec

from autoscaler.model import kinds
from autoscaler.model.admission import admit, with_default_class
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Kind, Obj, get_path
from autoscaler.model.marks import TEMPLATE_HASH
from autoscaler.model.pods import Owner, Pod
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.workloads import Workload

MARK = "what-if"


def admit_written_pods(snapshot: Snapshot) -> None:
    """A pending pod with neither uid nor priority has met no API server, and still lacks the cluster's defaults."""
    if any(snapshot.of(kind) for kind in (kinds.LIMIT_RANGE, kinds.PRIORITY_CLASS, kinds.RUNTIME_CLASS)):
        for pod in list(snapshot.pods.values()):
            if pod.uid == pod.key and pod.is_pending and "priority" not in pod.template.spec:
                pod_template = admit(
                    snapshot, pod.to_object(), pod.template.namespace, pod.name, pod.template.owner
                ).template
                snapshot.pods[pod.key] = msgspec.structs.replace(pod, template=pod_template)


def template_of(workload: Workload) -> Obj:
    if not workload.pod_spec.get("containers"):
        raise InputError("spec.template.spec.containers: missing")
    return workload.template


def add_pods(snapshot: Snapshot, workload: Workload, numbers: range, like: Pod | None = None) -> list[str]:
    """Returns their keys. A running pod to be `like` shows what webhooks make of the template."""
    if not numbers:
        return []
    kind, namespace, name = workload.kind, workload.namespace, workload.name
    template = template_of(workload)
    has_claims = workload.claim_templates or any(
        "ephemeral" in volume or "persistentVolumeClaim" in volume for volume in template["spec"].get("volumes", ())
    )
    pod = Pod("", "", like.template) if like and not (has_claims or like.template.claim_statuses) else None
    owner = Owner(kind.api_version, kind.name, name, workload.uid or f"{MARK}-{namespace}-{name}")
    if kind is kinds.DEPLOYMENT and not pod:
        owner = _add_replica_set(snapshot, workload, owner)
    labels = {kinds.DEPLOYMENT: {TEMPLATE_HASH: MARK}, kinds.JOB: _job_labels(name)}.get(kind, {})
    meta = template.get("metadata", {})
    template = template | {"metadata": meta | {"labels": meta.get("labels", {}) | labels}}
    keys = []
    for index in numbers:
        pod_name = f"{name}-{index}" if kind is kinds.STATEFUL_SET else f"{name}-{MARK}-{index}"
        while f"{namespace}/{pod_name}" in snapshot.pods:
            pod_name += "x"
        uid = f"{MARK}-{namespace}-{pod_name}"
        if has_claims:
            volumes = _volumes(snapshot, workload, Owner("v1", "Pod", pod_name, uid))
            template = template | {"spec": template["spec"] | {"volumes": volumes}}
        if has_claims or pod is None:
            pod = admit(snapshot, template, namespace, pod_name, owner)
        pod = msgspec.structs.replace(pod, key=f"{namespace}/{pod_name}", uid=uid)
        snapshot.pods[pod.key] = pod
        keys.append(pod.key)
    return keys


def _job_labels(name: str) -> dict[str, str]:
    return {"job-name": name, "batch.kubernetes.io/job-name": name}


def _add_replica_set(snapshot: Snapshot, deployment: Workload, parent: Owner) -> Owner:
    """The scheduler spreads pods by their ReplicaSet's selector."""
    owner = Owner(parent.api_version, "ReplicaSet", f"{parent.name}-{MARK}", f"{parent.uid}-set")
    meta: Obj = {"namespace": deployment.namespace, "name": owner.name, "uid": owner.uid}
    meta["ownerReferences"] = [parent.to_reference()]
    snapshot.add({"metadata": meta, "spec": {"replicas": 1} | deployment.obj["spec"]}, kinds.REPLICA_SET)
    return owner


def _volumes(snapshot: Snapshot, workload: Workload, pod: Owner) -> list[Obj]:
    """The pod's volumes. The claims that they need are added to the snapshot."""
    namespace = workload.namespace
    volumes = {volume.get("name", ""): volume for volume in workload.pod_spec.get("volumes", ())}
    specs: dict[str, Obj] = defaultdict(dict)
    for claim in workload.claim_templates:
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
        known = snapshot.claims.get(f"{namespace}/{claim_name}")
        claim = known.obj if known else specs[name]
        if claim and "uid" not in claim["metadata"] and not _admit_claim(snapshot, claim, namespace):
            del volumes[name]
            message = f"volume {name} is made before its pod is placed, in a zone that the plan cannot foresee"
            warn(snapshot, workload.kind, workload.key, message)
    return list(volumes.values())


def _admit_claim(snapshot: Snapshot, claim: Obj, namespace: str) -> bool:
    """Add a new claim, with the default class. False for one that is bound without asking the scheduler."""
    classes = snapshot.of(kinds.STORAGE_CLASS)
    spec = with_default_class(classes, claim.get("spec", {}))
    storage_class = classes.get(spec.get("storageClassName", ""), {})
    if storage_class and storage_class.get("volumeBindingMode") != "WaitForFirstConsumer":
        return False
    meta = claim["metadata"] | {"namespace": namespace, "uid": f"{MARK}-{namespace}-{claim['metadata']['name']}"}
    snapshot.add({"metadata": meta, "spec": spec, "status": {"phase": "Pending"}}, kinds.CLAIM)
    return True


def warn(snapshot: Snapshot, kind: Kind, key: str, message: str) -> None:
    if (notice := Notice(f"{kind.name} {key}", message)) not in snapshot.notices:
        snapshot.notices += (notice,)
