"""The workload that a pod belongs to, and whether its successor could start before it stops."""

from collections.abc import Iterable

from autoscaler.model import kinds, marks
from autoscaler.model.kinds import Obj, annotations_of, controller_of, get_path
from autoscaler.model.pods import Owner, Pod, PodTemplate
from autoscaler.model.selectors import selects
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.volumes import claim_name

SURGE = kinds.PREFIX + "surge"
_CONTROLLERS = {k.name: k for k in (kinds.REPLICA_SET, kinds.REPLICATION_CONTROLLER, kinds.STATEFUL_SET, kinds.JOB)}
_SHARED_ACCESS = {"ReadWriteMany", "ReadOnlyMany"}


def controller_kind(owner: Owner) -> kinds.Kind | None:
    """The owner's kind, if it is one of Kubernetes' own that replace their pods."""
    kind = _CONTROLLERS.get(owner.kind)
    return kind if kind and owner.api_version.rpartition("/")[0] == kind.group else None


def controller(template: PodTemplate, snapshot: Snapshot) -> Obj | None:
    if template.owner and (kind := controller_kind(template.owner)):
        return snapshot.of(kind).get(f"{template.namespace}/{template.owner.name}")
    return None


def deployment_name(replica_set: Obj | None) -> str:
    owner = (replica_set and controller_of(replica_set)) or {}
    return str(owner.get("name", "")) if owner.get("kind") == kinds.DEPLOYMENT.name else ""


def workload_of(template: PodTemplate, snapshot: Snapshot) -> str:
    """Such as `Deployment default/web`, for the pods of all its ReplicaSets. Empty for a pod without an owner."""
    if name := deployment_name(controller(template, snapshot)):
        return f"{kinds.DEPLOYMENT.name} {template.namespace}/{name}"
    return f"{template.owner.kind} {template.namespace}/{template.owner.name}" if template.owner else ""


def noted_replicas(replica_set: Obj | None, which: str) -> int | None:
    """`desired` or `max`. A Deployment notes both on its ReplicaSets, which Gardener's role may read."""
    text = annotations_of(replica_set).get(f"deployment.kubernetes.io/{which}-replicas", "") if replica_set else ""
    return int(text) if text.isdecimal() and len(text) < 11 else None


def surge_of(pod: Pod, snapshot: Snapshot) -> int:
    """How many of these pods may run beside their successors, by taking their `pod-template-hash` off."""
    template, replica_set = pod.template, controller(pod.template, snapshot)
    if not deployment_name(replica_set) or template.annotations.get(SURGE) == "false":
        return 0
    if marks.TEMPLATE_HASH not in template.labels or _is_selected_by_hash(template, snapshot):
        return 0
    if _has_exclusive_claim(pod, snapshot):
        return 0
    return max(0, (noted_replicas(replica_set, "max") or 0) - (noted_replicas(replica_set, "desired") or 0))


def would_be_adopted(pod: Pod, replica_sets: Iterable[Obj]) -> bool:
    """Whether a detached pod still has a ReplicaSet to go back to."""
    template = pod.template
    labels = template.labels | {marks.TEMPLATE_HASH: template.annotations.get(marks.DETACHED, "")}
    return any(
        each["metadata"]["namespace"] == template.namespace and "deletionTimestamp" not in each["metadata"]
        for each in replica_sets
        if selects(get_path(each, "spec", "selector"), labels)
    )


def selects_on_hash(selector: Obj | None) -> bool:
    expressions = get_path(selector, "matchExpressions", default=())
    return marks.TEMPLATE_HASH in (*get_path(selector, "matchLabels", default=()), *(e.get("key") for e in expressions))


def _is_selected_by_hash(template: PodTemplate, snapshot: Snapshot) -> bool:
    """Without the label the pod would lose its traffic, or its budget."""

    def selectors(kind: kinds.Kind) -> list[Obj]:
        near = (obj for obj in snapshot.of(kind).values() if obj["metadata"]["namespace"] == template.namespace)
        return [get_path(obj, "spec", "selector", default={}) for obj in near]

    own = template.labels[marks.TEMPLATE_HASH]
    by_service = any(selector.get(marks.TEMPLATE_HASH) == own for selector in selectors(kinds.SERVICE))
    return by_service or kinds.SERVICE in snapshot.unreadable or any(map(selects_on_hash, selectors(kinds.BUDGET)))


def _has_exclusive_claim(pod: Pod, snapshot: Snapshot) -> bool:
    """The scheduler would bind a second pod with such a volume to another node, where it would never start."""
    spec = pod.template.spec
    names = (claim_name(pod, volume) for volume in spec.get("volumes", ()) if "persistentVolumeClaim" in volume)
    claims = (snapshot.of(kinds.CLAIM).get(f"{pod.template.namespace}/{name}") for name in names)
    return any(
        _SHARED_ACCESS.isdisjoint(get_path(claim, "spec", "accessModes", default=())) for claim in claims
    ) or any(claim.get("resourceClaimName") for claim in spec.get("resourceClaims", ()))
