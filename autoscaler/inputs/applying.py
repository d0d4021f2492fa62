"""What the cluster makes of a manifest that is applied to it: an object that has no uid yet."""

import math
import re
from collections.abc import Iterable

from msgspec.structs import replace

from autoscaler.inputs.whatif.new_pods import keep
from autoscaler.model import kinds, manifest_spelling, schemas
from autoscaler.model.admission import with_default_class
from autoscaler.model.budgets import Budget, budget_from
from autoscaler.model.claims import claim_from
from autoscaler.model.errors import InputError
from autoscaler.model.factory.making import pod_of
from autoscaler.model.kinds import Kind, Obj, get_path
from autoscaler.model.pods import Pod
from autoscaler.model.selectors import selects
from autoscaler.model.snapshot import Rejected, Snapshot, Value
from autoscaler.model.workloads import WORKLOAD_KINDS

# The fields of a spec that a controller sets where a manifest does not. An autoscaler sets `replicas`.
_FILLED_IN = {
    kinds.CLAIM: ("volumeName", "storageClassName", "volumeMode", "volumeAttributesClassName"),
    kinds.VOLUME: ("claimRef", "volumeMode"),
    kinds.NODE: ("providerID", "unschedulable", "taints"),
    kinds.RESERVATION: (),
}


def apply(snapshot: Snapshot, kind: Kind, key: str, manifest: Obj) -> None:
    """Add it, or lay it over the object that the cluster has. A bad one is noted in `rejected`."""
    stored = _stored(snapshot.get(kind, key))
    try:
        if kind is kinds.POD:
            manifest_spelling.check_template({"spec": manifest.get("spec")}, "")
        elif kind is kinds.POD_TEMPLATE:
            manifest_spelling.check_template(manifest.get("template"), "template")
        elif kind in WORKLOAD_KINDS:
            manifest_spelling.check_template(get_path(manifest, "spec", "template"), "spec.template")
        snapshot.add(_laid_over(kind, schemas.trim(kind, manifest), stored) if stored else manifest, kind)
    except InputError as error:
        snapshot.discard(kind, key)
        node = get_path(stored or manifest, "spec", "nodeName", default="")
        snapshot.rejected[kind, kinds.key_as_written(kind, manifest)] = Rejected(str(error).lstrip("."), str(node))


def _stored(value: Value | None) -> Obj | None:
    """The object, if it came from a cluster."""
    if isinstance(value, Pod):
        return value.to_object() if value.uid != value.key else None
    obj = value if value is None or isinstance(value, dict) else value.obj
    return obj if obj and "uid" in obj["metadata"] else None


def _laid_over(kind: Kind, manifest: Obj, stored: Obj) -> Obj:
    """The trimmed manifest, with what the cluster has filled in. A pod's spec cannot change, so it stays as it is."""
    meta, old_meta = manifest["metadata"], stored["metadata"]
    meta = (
        old_meta | meta | {field: old_meta.get(field, {}) | meta.get(field, {}) for field in ("labels", "annotations")}
    )
    if kind is kinds.POD:
        return stored | {"metadata": meta}
    result = manifest | {"metadata": meta}
    old_spec = stored.get("spec", {})
    if filled := {field: old_spec[field] for field in _FILLED_IN.get(kind, ("replicas",)) if field in old_spec}:
        result["spec"] = filled | manifest.get("spec", {})
    if "status" in stored:
        result["status"] = stored["status"]
    if kind is kinds.BUDGET and result.get("spec") != old_spec:
        result.pop("status", None)
    elif get_path(result, "spec", "template") != old_spec.get("template") and kind in (
        kinds.STATEFUL_SET,
        kinds.DAEMON_SET,
    ):
        # That marks the revision and the counts in its status as out of date.
        result["status"] = {"observedGeneration": meta.get("generation", 0)} | result.get("status", {})
        meta["generation"] = meta.get("generation", 0) + 1
    return result


def admit_claims(snapshot: Snapshot) -> None:
    """A new claim gets the default class, or the volume that it names."""
    for claim in [claim for claim in snapshot.claims.values() if not (claim.uid or claim.is_bound)]:
        if claim.volume_name in snapshot.of(kinds.VOLUME):
            snapshot.claims[claim.key] = claim_from(claim.obj | claim.bound_to(claim.volume_name).obj)
        elif not claim.volume_name:
            spec = with_default_class(snapshot.of(kinds.STORAGE_CLASS), claim.spec)
            snapshot.claims[claim.key] = claim_from(claim.obj | {"spec": spec})


def admit_pods(snapshot: Snapshot) -> None:
    """A pending pod with neither uid nor priority has met no API server."""
    for pod in list(snapshot.pods.values()):
        old = pod.template
        if pod.uid == pod.key and pod.is_pending and "priority" not in old.spec and not old.claim_statuses:
            try:
                new = pod_of(snapshot, pod.to_object(), old.namespace, pod.name, old.owner)
            except InputError as error:
                del snapshot.pods[pod.key]
                snapshot.rejected[kinds.POD, pod.key] = Rejected(str(error))
            else:
                keep(snapshot, new._replace(pod=replace(pod, template=new.pod.template)), kinds.POD, pod.key)


def count_for_budgets(snapshot: Snapshot, keys: Iterable[str]) -> None:
    """Give new or changed budgets the status that the disruption controller would, once the new pods are ready."""
    for budget in [budget for key in keys if (budget := snapshot.budgets.get(key)) and "status" not in budget.obj]:
        try:
            snapshot.budgets[budget.key] = budget_from(budget.obj | {"status": _status(snapshot, budget)})
        except InputError as error:
            snapshot.rejected[kinds.BUDGET, budget.key] = Rejected(str(error))


def _status(snapshot: Snapshot, budget: Budget) -> Obj:
    spec = budget.obj.get("spec", {})
    pods = [
        pod
        for pod in snapshot.pods.values()
        if pod.template.namespace == budget.namespace
        and not (pod.deleted or pod.is_finished)
        and selects(budget.selector, pod.template.labels)
    ]
    field = "maxUnavailable" if "maxUnavailable" in spec else "minAvailable"
    if not (found := re.fullmatch(r"([0-9]{1,10})(%?)", str(spec.get(field, 0)))):
        raise InputError(f"spec.{field}: {spec[field]!r} is not a number of pods or a percentage (such as 1 or 25%)")
    number = math.ceil(int(found[1]) * len(pods) / 100) if found[2] else int(found[1])
    desired = max(0, len(pods) - number) if field == "maxUnavailable" else number
    healthy = sum(pod.ready or (pod.is_pending and not pod.created) for pod in pods)
    status = {"currentHealthy": healthy, "desiredHealthy": desired, "disruptionsAllowed": max(0, healthy - desired)}
    return status | {"observedGeneration": budget.generation}
