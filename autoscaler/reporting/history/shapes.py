"""Cuts pods down to what a replay needs, and frees them from the objects that a replay lacks."""

import hashlib
from typing import Any, Literal

import msgspec

from autoscaler.model import kinds, marks
from autoscaler.model.kinds import CA_PREFIX, Obj, get_path
from autoscaler.model.pods import Pod
from autoscaler.model.selectors import required_node_terms
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.volumes import claim_name, one_node_disks
from autoscaler.planning.state.workloads import controller_kind
from autoscaler.reporting.history.entries import Shape

# These tell one pod or revision from another. A replay's controllers set their own.
_PASSING_LABELS = (
    *(marks.TEMPLATE_HASH, "controller-revision-hash", "pod-template-generation", "apps.kubernetes.io/pod-index"),
    *("statefulset.kubernetes.io/pod-name", "batch.kubernetes.io/job-completion-index"),
    *("controller-uid", "batch.kubernetes.io/controller-uid"),
)
_LEFT_OUT = ("resourceClaims", "priorityClassName", "runtimeClassName", "schedulingGates", "volumes")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def shape_id(shape: Shape) -> str:
    return hashlib.blake2b(msgspec.json.encode(shape, order="sorted"), digest_size=6).hexdigest()


def shape_of(pod: Pod, snapshot: Snapshot) -> Shape:
    template = pod.template
    spec, annotations = plain_spec(template.spec), dict(template.annotations)
    for terms in _volume_terms(pod, snapshot):
        # A node has to match any one term, and all of that term.
        both = [
            {field: own.get(field, []) + other.get(field, []) for field in own | other}
            for own in required_node_terms(spec) or [{}]
            for other in terms
        ]
        node_affinity = get_path(spec, "affinity", "nodeAffinity", default={}) | {
            _REQUIRED: {"nodeSelectorTerms": both}
        }
        spec["affinity"] = spec.get("affinity", {}) | {"nodeAffinity": node_affinity}
    if "resourceClaims" in template.spec:
        annotations[CA_PREFIX + "safe-to-evict"] = "false"
    labels = {key: value for key, value in template.labels.items() if key not in _PASSING_LABELS}
    meta = {name: value for name, value in (("labels", labels), ("annotations", annotations)) if value}
    moves_as = _moves_as(pod, snapshot)
    return Shape(namespace=template.namespace, template={"metadata": meta, "spec": spec}, moves_as=moves_as)


def plain_spec(spec: Obj) -> Obj:
    """Without images, claims, classes, and rules that select by a passing label."""
    plain: Obj = _without_passing_labels({field: value for field, value in spec.items() if field not in _LEFT_OUT})
    for container in (*plain.get("initContainers", ()), *plain.get("containers", ())):
        container.pop("image", None)
        container.get("resources", {}).pop("claims", None)
    if local := [volume for volume in spec.get("volumes", ()) if "emptyDir" in volume or "hostPath" in volume]:
        plain["volumes"] = local
    return plain


def _without_passing_labels(value: Any, field: str = "") -> Any:
    """Always a copy."""
    if isinstance(value, dict):
        return {key: _without_passing_labels(item, key) for key, item in value.items() if key not in _PASSING_LABELS}
    if not isinstance(value, list):
        return value
    if field == "matchExpressions":
        value = [each for each in value if each.get("key") not in _PASSING_LABELS]
    return list(map(_without_passing_labels, value))


def _moves_as(pod: Pod, snapshot: Snapshot) -> Literal["Deployment", "StatefulSet", ""]:
    """A Job's pod would start its work again, which a replay cannot show. One with a disk stops before it moves."""
    kind = controller_kind(pod.template.owner) if pod.template.owner else None
    if kind in (None, kinds.JOB):
        return ""
    return "StatefulSet" if kind is kinds.STATEFUL_SET or one_node_disks(pod, snapshot) else "Deployment"


def _volume_terms(pod: Pod, snapshot: Snapshot) -> list[list[Obj]]:
    """For each bound volume, the nodes that can reach it. One that is tied to a single host is left out."""
    found = []
    for volume in pod.template.spec.get("volumes", ()):
        if "persistentVolumeClaim" in volume or "ephemeral" in volume:
            claim = snapshot.claims.get(f"{pod.template.namespace}/{claim_name(pod, volume)}")
            bound = snapshot.of(kinds.VOLUME).get(claim.volume_name) if claim else None
            terms = get_path(bound, "spec", "nodeAffinity", "required", "nodeSelectorTerms")
            if terms and kinds.HOST not in str(terms) and terms not in found:
                found.append(terms)
    return found
