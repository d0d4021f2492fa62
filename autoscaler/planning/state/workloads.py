"""The workload that a pod belongs to, and whether its successor could start before it stops."""

from collections.abc import Iterable

from autoscaler.model import kinds, marks
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.pods import Owner, Pod, PodTemplate
from autoscaler.model.selectors import selects
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.workloads import Workload
from autoscaler.planning.state.volumes import claim_name

SURGE = kinds.PREFIX + "surge"
_CONTROLLERS = {k.name: k for k in (kinds.REPLICA_SET, kinds.REPLICATION_CONTROLLER, kinds.STATEFUL_SET, kinds.JOB)}


def controller_kind(owner: Owner) -> kinds.Kind | None:
    """The owner's kind, if it is one of Kubernetes' own that replace their pods."""
    kind = _CONTROLLERS.get(owner.kind)
    return kind if kind and owner.api_version.rpartition("/")[0] == kind.group else None


def controller(template: PodTemplate, snapshot: Snapshot) -> Workload | None:
    if template.owner and (kind := controller_kind(template.owner)):
        return snapshot.workloads[kind].get(f"{template.namespace}/{template.owner.name}")
    return None


def workload_of(template: PodTemplate, snapshot: Snapshot) -> str:
    """Such as `Deployment default/web`, for the pods of all its ReplicaSets. Empty for a pod without an owner."""
    if (own := controller(template, snapshot)) and own.deployment_name:
        return f"{kinds.DEPLOYMENT.name} {template.namespace}/{own.deployment_name}"
    return f"{template.owner.kind} {template.namespace}/{template.owner.name}" if template.owner else ""


def surge_of(pod: Pod, snapshot: Snapshot) -> int:
    """How many of these pods may run beside their successors, by taking their `pod-template-hash` off."""
    template, replica_set = pod.template, controller(pod.template, snapshot)
    if not (replica_set and replica_set.deployment_name) or template.annotations.get(SURGE) == "false":
        return 0
    if marks.TEMPLATE_HASH not in template.labels or _is_selected_by_hash(template, snapshot):
        return 0
    if _has_exclusive_claim(pod, snapshot):
        return 0
    return max(0, (replica_set.max_replicas or 0) - (replica_set.desired_replicas or 0))


def would_be_adopted(pod: Pod, replica_sets: Iterable[Workload]) -> bool:
    """Whether a detached pod still has a ReplicaSet to go back to."""
    template = pod.template
    labels = template.labels | {marks.TEMPLATE_HASH: template.annotations.get(marks.DETACHED, "")}
    return any(
        each.namespace == template.namespace and not each.is_deleting and selects(each.selector, labels)
        for each in replica_sets
    )


def selects_on_hash(selector: Obj | None) -> bool:
    expressions = get_path(selector, "matchExpressions", default=())
    return marks.TEMPLATE_HASH in (*get_path(selector, "matchLabels", default=()), *(e.get("key") for e in expressions))


def _is_selected_by_hash(template: PodTemplate, snapshot: Snapshot) -> bool:
    """Without the label the pod would lose its traffic, or its budget."""
    namespace, own_hash = template.namespace, template.labels[marks.TEMPLATE_HASH]
    services = (each for each in snapshot.of(kinds.SERVICE).values() if each["metadata"]["namespace"] == namespace)
    budgets = (each for each in snapshot.budgets.values() if each.namespace == namespace)
    return (
        kinds.SERVICE in snapshot.unreadable
        or any(get_path(service, "spec", "selector", marks.TEMPLATE_HASH) == own_hash for service in services)
        or any(selects_on_hash(budget.selector) for budget in budgets)
    )


def _has_exclusive_claim(pod: Pod, snapshot: Snapshot) -> bool:
    """The scheduler would bind a second pod with such a volume to another node, where it would never start."""
    spec = pod.template.spec
    names = (claim_name(pod, volume) for volume in spec.get("volumes", ()) if "persistentVolumeClaim" in volume)
    claims = (snapshot.claims.get(f"{pod.template.namespace}/{name}") for name in names)
    has_exclusive_volume = any(claim is None or not claim.is_for_many_nodes for claim in claims)
    return has_exclusive_volume or any(claim.get("resourceClaimName") for claim in spec.get("resourceClaims", ()))
