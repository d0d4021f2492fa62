"""What Kubernetes' own controllers add to a template before they send it to the API server."""

from autoscaler.model import kinds
from autoscaler.model.factory.revisions import REVISION_HASH, UNSEEN, Revision
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.marks import TEMPLATE_HASH
from autoscaler.model.pods import Owner
from autoscaler.model.workloads import Workload, workload_from

_BATCH = "batch.kubernetes.io/"
_DAEMONS_TOLERATE = {
    **dict.fromkeys(("not-ready", "unreachable"), "NoExecute"),
    **dict.fromkeys(("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"), "NoSchedule"),
}


def as_owner(workload: Workload) -> Owner:
    uid = workload.uid or f"{UNSEEN}-{workload.namespace}-{workload.name}"
    return Owner(workload.kind.api_version, workload.kind.name, workload.name, uid)


def replica_set_of(deployment: Workload) -> Workload:
    """The one that it makes for a new template. The scheduler spreads pods by its selector."""
    parent, label, selector = as_owner(deployment), {TEMPLATE_HASH: UNSEEN}, deployment.selector or {}
    meta: Obj = {"namespace": deployment.namespace, "name": f"{parent.name}-{UNSEEN}", "uid": f"{parent.uid}-set"}
    meta |= {"ownerReferences": [parent.to_reference()], "annotations": deployment.annotations}
    spec = {
        "replicas": deployment.replicas,
        "selector": selector | {"matchLabels": selector.get("matchLabels", {}) | label},
        "template": _with(deployment.template, label),
    }
    return workload_from(kinds.REPLICA_SET, {"metadata": meta, "spec": spec})


def common_template(workload: Workload, revision: Revision) -> Obj:
    """What all of its pods of that revision have."""
    template = revision.template
    if workload.kind is kinds.STATEFUL_SET:
        return _with(template, {REVISION_HASH: revision.name} if revision.name else {})
    if workload.kind is kinds.JOB and not workload.has_manual_selector:
        labels = {"job-name": workload.name, "controller-uid": as_owner(workload).uid}
        return _with(template, labels | {_BATCH + key: value for key, value in labels.items()})
    if workload.kind is kinds.DAEMON_SET:
        labels = {REVISION_HASH: UNSEEN, "pod-template-generation": str(workload.generation or 1)}
        return _with(template, labels, tolerations=daemon_tolerations(template.get("spec", {})))
    return template


def numbered_template(workload: Workload, template: Obj, number: int) -> Obj:
    """What only the pod of that ordinal or index has. `template` itself if its pods are all alike."""
    if workload.is_indexed:
        return _with(template, {f"{_BATCH}job-completion-index": str(number)})
    if workload.kind is not kinds.STATEFUL_SET:
        return template
    name = f"{workload.name}-{number}"
    labels = {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(number)}
    return _with(template, labels, volumes=with_own_claims(workload, name, get_path(template, "spec", "volumes") or []))


def claim_specs(stateful_set: Workload, pod_name: str) -> dict[str, Obj]:
    """The claims that it keeps for one pod, by their names."""
    return {f"{_name(claim)}-{pod_name}": claim.get("spec", {}) for claim in stateful_set.claim_templates}


def with_own_claims(stateful_set: Workload, pod_name: str, volumes: list[Obj]) -> list[Obj]:
    """Each claim template takes the place of a volume of the same name."""
    names = [_name(claim) for claim in stateful_set.claim_templates]
    mounts = [{"name": name, "persistentVolumeClaim": {"claimName": f"{name}-{pod_name}"}} for name in names]
    return mounts + [volume for volume in volumes if volume.get("name") not in names]


def _name(claim: Obj) -> str:
    return str(get_path(claim, "metadata", "name", default=""))


def _with(template: Obj, labels: dict[str, str], **spec: object) -> Obj:
    meta = template.get("metadata", {})
    return {"metadata": meta | {"labels": meta.get("labels", {}) | labels}, "spec": template.get("spec", {}) | spec}


def daemon_tolerations(spec: Obj) -> list[Obj]:
    """The template's own, with those that the DaemonSet controller adds to each pod."""
    states = _DAEMONS_TOLERATE | ({"network-unavailable": "NoSchedule"} if spec.get("hostNetwork") else {})
    added = [
        {"key": f"node.kubernetes.io/{state}", "operator": "Exists", "effect": effect}
        for state, effect in states.items()
    ]
    own = spec.get("tolerations", ())
    return [each for each in own if {k: v for k, v in each.items() if k != "tolerationSeconds"} not in added] + added
