"""The workload that a pod belongs to, and whether its successor could start before it stops."""

from collections.abc import Iterable
from dataclasses import replace

from autoscaler.model import kinds, marks
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.pods import Owner, Pod, PodTemplate
from autoscaler.model.selectors import selects
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.switches import is_true
from autoscaler.model.workloads import Workload
from autoscaler.planning.state.volumes import one_node_disks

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


def is_job(owner: Owner) -> bool:
    return controller_kind(owner) is kinds.JOB


def replicas_of(template: PodTemplate, snapshot: Snapshot) -> int | None:
    """The size of the whole workload. None for a Job, and for a controller that we cannot read."""
    own = controller(template, snapshot)
    if own is None or own.kind is kinds.JOB:
        return None
    return own.desired_replicas or (_deployment(own, snapshot) or own).replicas


def surge_of(pod: Pod, snapshot: Snapshot) -> int:
    """How many of these pods may run beside their successors, by taking their `pod-template-hash` off."""
    replica_set = controller(pod.template, snapshot)
    return _max_surge(replica_set, snapshot) if replica_set and not why_no_surge(pod, snapshot) else 0


def why_no_surge(pod: Pod, snapshot: Snapshot) -> str:
    """Why the pod's successor cannot start first, as far as a snapshot shows. Empty if it can."""
    template, replica_set = pod.template, controller(pod.template, snapshot)
    if not (replica_set and replica_set.deployment_name and marks.TEMPLATE_HASH in template.labels):
        return "its controller makes no successor while it runs"
    if not is_true(template.annotations.get(SURGE, "true")):
        return f"it has {SURGE}: {template.annotations[SURGE][:40]}"
    if not _max_surge(replica_set, snapshot):
        return "its rollout allows no surge"
    # The scheduler would bind a second pod with such a volume to another node, where it would never start.
    if disks := one_node_disks(pod, snapshot):
        return f"only one node can attach {disks[0]}"
    if any(claim.get("resourceClaimName") for claim in template.spec.get("resourceClaims", ())):
        return "its successor would need the same ResourceClaim"
    if _is_selected_by_hash(template, snapshot):
        return f"a Service or disruption budget may select it by {marks.TEMPLATE_HASH}"
    return ""


def for_surges(snapshot: Snapshot) -> Snapshot:
    """Without the Services and budgets that mean nothing to `why_no_surge`, which is then quick to ask often."""
    services = {
        key: service
        for key, service in snapshot.of(kinds.SERVICE).items()
        if get_path(service, "spec", "selector", marks.TEMPLATE_HASH)
    }
    budgets = {key: budget for key, budget in snapshot.budgets.items() if selects_on_hash(budget.selector)}
    return replace(snapshot, budgets=budgets, objects=snapshot.objects | {kinds.SERVICE: services})


def _deployment(replica_set: Workload, snapshot: Snapshot) -> Workload | None:
    """Only files have it."""
    return snapshot.workloads[kinds.DEPLOYMENT].get(f"{replica_set.namespace}/{replica_set.deployment_name}")


def _max_surge(replica_set: Workload, snapshot: Snapshot) -> int:
    if replica_set.max_replicas is None and (deployment := _deployment(replica_set, snapshot)):
        return int(deployment.max_unavailable == 0)  # A rollout that may take no pod down has to add one.
    return max(0, (replica_set.max_replicas or 0) - (replica_set.desired_replicas or 0))


def former_replica_set(pod: Pod, replica_sets: Iterable[Workload]) -> Workload | None:
    """The one that would adopt a detached pod again, if that is still there."""
    template = pod.template
    labels = template.labels | {marks.TEMPLATE_HASH: template.annotations.get(marks.DETACHED, "")}
    nearby = (each for each in replica_sets if each.namespace == template.namespace and not each.is_deleting)
    return next((each for each in nearby if selects(each.selector, labels)), None)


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
