"""The pod that a controller will make in place of an evicted one. It is the pod that a drain has to find room for.

Neither a running pod nor a template tells all. The pod may have been resized in place, or be of another revision. The
template lacks what admission webhooks add. So a successor is taken to ask for all that either of them asks for.
"""

import copy
from typing import NamedTuple

from autoscaler.model import kinds
from autoscaler.model.admission import containers_of, knows_class, refusal
from autoscaler.model.claims import Claim
from autoscaler.model.factory import demands
from autoscaler.model.factory.claims import ephemeral_claim_spec, is_made_at_once, missing_claims
from autoscaler.model.factory.controllers import claim_specs, numbered_template, with_own_claims
from autoscaler.model.factory.making import typical_pod
from autoscaler.model.factory.revisions import REVISION_HASH, Revision, Revisions, ordinal_of, shown_by
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.label_keys import with_label_keys
from autoscaler.model.pods import Pod, PodTemplate, pod_from
from autoscaler.model.selectors import wants_node
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.workloads import Workload

# An ephemeral volume's claim is named after the volume. No real volume has a dot in its name.
_RENEWED = ".successor"


class Successor(NamedTuple):
    template: PodTemplate
    """The pod's own, if the two do not differ or we cannot tell."""
    doubt: str = ""
    """Why we cannot prove that it will run. Then the pod must not be evicted."""
    claims: tuple[Claim, ...] = ()
    """Those that its StatefulSet has yet to make."""


class _Doubt(Exception):
    pass


class SuccessorFactory:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._revisions = snapshot, Revisions(snapshot)
        self._typical: dict[tuple[str, int], tuple[PodTemplate, str]] = {}
        """With its refusal, by the workload and the identity of the template."""

    def make(self, pod: Pod, workload: Workload | None) -> Successor:
        """`workload` is the pod's controller. Without one, as with a custom controller, the pod stands for itself."""
        old = pod.template
        try:
            spec, labels = self._as_made(pod, workload) if workload else (old.spec, old.labels)
            self._check_devices(old.namespace, spec)
            if "volumes" in spec:
                spec = spec | {"volumes": [self._renewed(pod, volume) for volume in spec["volumes"]]}
        except _Doubt as doubt:
            return Successor(old, str(doubt))
        wanted = claim_specs(workload, pod.name) if workload else {}
        claims = tuple(missing_claims(self._snapshot, old.namespace, wanted).values())
        if (spec, labels) == (old.spec, old.labels) and not old.claim_statuses:
            return Successor(old, claims=claims)
        meta = pod.to_object()["metadata"] | {"labels": labels}
        return Successor(pod_from(copy.deepcopy({"metadata": meta, "spec": spec})).template, claims=claims)

    def _as_made(self, pod: Pod, workload: Workload) -> tuple[Obj, dict[str, str]]:
        if node := workload.pod_spec.get("nodeName"):
            raise _Doubt(f"its template has nodeName: {node}")
        first, *others = self._revisions.after(pod, workload)
        example = self._example(pod, workload, first)
        spec, labels = example or self._outdated(pod, workload, first)
        declared = spec
        if first.template:
            made = self._admitted(workload, first, spec if example else pod.template.spec, is_shown=bool(example))
            declared, spec = made.spec, demands.with_demands_of(made, spec, labels)
        for other in others:
            made = self._admitted(workload, other, spec, is_shown=False)
            if key := demands.conflicting_label(spec, made.spec):
                raise _Doubt(f"a rollout is under way, and its two templates select other values of {key}")
            spec = demands.without_tolerations(demands.with_demands_of(made, spec, labels), of=declared, but=made.spec)
        if workload.claim_templates:
            volumes = with_own_claims(workload, pod.name, spec.get("volumes", []))
            if any(volume not in spec.get("volumes", ()) for volume in volumes):
                spec = spec | {"volumes": volumes}
        return spec, labels

    def _example(self, pod: Pod, workload: Workload, revision: Revision) -> tuple[Obj, dict[str, str]] | None:
        """The spec and labels of a pod that was made from the revision: the pod's own, or a sibling's in its name."""
        old = pod.template
        if _is_made_from(old, workload, revision):
            return old.spec, old.labels
        if example := revision.name and self._revisions.example(workload, revision):
            template = numbered_template(workload, shown_by(example).template, ordinal_of(pod))
            labels = template["metadata"]["labels"]
            return with_label_keys(template["spec"], labels), labels
        return None

    def _outdated(self, pod: Pod, workload: Workload, revision: Revision) -> tuple[Obj, dict[str, str]]:
        """The spec and labels of a pod that may be of another revision, as far as they may hold for this one."""
        old = pod.template
        if not revision.template:
            raise _Doubt(f"it will be made from revision {revision.name}, of which we know neither template nor pod")
        made, spec, labels = self._made(workload, revision)[0], demands.as_written(old), old.labels
        if (own := self._revisions.named(workload, labels.get(REVISION_HASH, ""))).template:
            former = self._made(workload, own)[0]
            spec = demands.beyond(spec, demands.as_written(former), demands.as_written(made))
            labels = {key: value for key, value in labels.items() if key not in former.labels}
        else:  # What only the pod tolerates may come from a webhook, or from a template that is gone.
            spec = demands.without_tolerations(spec, of=spec, but=made.spec)
        labels = labels | made.labels
        return with_label_keys(demands.overruled_by(demands.as_written(made), spec), labels), labels

    def _made(self, workload: Workload, revision: Revision) -> tuple[PodTemplate, str]:
        if (key := (workload.key, id(revision.template))) not in self._typical:
            made = typical_pod(self._snapshot, workload, revision)
            self._typical[key] = made, refusal(self._snapshot, made)
        return self._typical[key]

    def _admitted(self, workload: Workload, revision: Revision, seen: Obj, *, is_shown: bool) -> PodTemplate:
        """The revision's pod. What we may not read of admission must show in the spec that we have `seen`.

        `is_shown` says that this spec was made from that very revision.
        """
        snapshot, (made, refused) = self._snapshot, self._made(workload, revision)
        if refused:
            raise _Doubt(f"the API server would refuse it: {refused}")
        for kind, field in ((kinds.PRIORITY_CLASS, "priorityClassName"), (kinds.RUNTIME_CLASS, "runtimeClassName")):
            if (name := made.spec.get(field)) and name != seen.get(field) and not knows_class(snapshot, kind, name):
                raise _Doubt(f"its template names {kind.name} {name}, which we cannot read")
        if (
            kinds.LIMIT_RANGE in snapshot.unreadable
            and not is_shown
            and (name := _left_to_limit_ranges(made.spec, seen))
        ):
            raise _Doubt(f"a LimitRange that we may not read may give its container {name} another size")
        return made

    def _check_devices(self, namespace: str, spec: Obj) -> None:
        for entry in spec.get("resourceClaims", ()):
            name = entry.get("resourceClaimTemplateName")
            if name and f"{namespace}/{name}" not in self._snapshot.of(kinds.RESOURCE_CLAIM_TEMPLATE):
                is_hidden = kinds.RESOURCE_CLAIM_TEMPLATE in self._snapshot.unreadable
                raise _Doubt(f"its ResourceClaimTemplate {name} {'may not be read' if is_hidden else 'is not found'}")

    def _renewed(self, pod: Pod, volume: Obj) -> Obj:
        """A generic ephemeral volume dies with its pod, and a new one is made where the successor lands.

        A class that binds at once makes it anywhere. Where that makes no difference, the old volume stands for it.
        """
        if "ephemeral" not in volume:
            return volume
        snapshot, name = self._snapshot, volume.get("name", "")
        class_name = ephemeral_claim_spec(snapshot, volume).get("storageClassName", "")
        if not (storage_class := snapshot.of(kinds.STORAGE_CLASS).get(class_name)):
            raise _Doubt(f"the StorageClass of its ephemeral volume {name} is not found")
        if not is_made_at_once(storage_class):
            return volume | {"name": name + _RENEWED}
        claim = snapshot.claims.get(f"{pod.key}-{name}")
        old = snapshot.of(kinds.VOLUME).get(claim.volume_name if claim else "")
        where = demands.with_node_terms(
            {}, get_path(old, "spec", "nodeAffinity", "required", "nodeSelectorTerms") or []
        )
        is_everywhere = not where or all(wants_node(where, node.name, node.labels) for node in snapshot.nodes.values())
        if not (old and (is_everywhere or _has_one_place(storage_class))):
            raise _Doubt(f"its ephemeral volume {name} is made before it is placed, in a zone that nobody can foresee")
        return volume


def _is_made_from(pod: PodTemplate, workload: Workload, revision: Revision) -> bool:
    """Whether we can be sure of it. Anyone may edit the template of a ReplicaSet that no Deployment owns."""
    if workload.kind is kinds.STATEFUL_SET and revision.name:
        return pod.labels.get(REVISION_HASH) == revision.name
    is_fixed = workload.kind is kinds.JOB or workload.deployment_name or workload.generation == 1
    return bool(is_fixed) or not revision.template


def _left_to_limit_ranges(declared: Obj, seen: Obj) -> str:
    """A container that lacks a request, unless a running one lacks it too, which shows that there is no default."""
    running = {each.get("name"): get_path(each, "resources", "requests", default={}) for each in containers_of(seen)}
    for container in containers_of(declared):
        lacking = {"cpu", "memory"}.difference(get_path(container, "resources", "requests", default={}))
        if lacking.intersection(running.get(container.get("name"), lacking)):
            return str(container.get("name"))
    return ""


def _has_one_place(storage_class: Obj) -> bool:
    terms = storage_class.get("allowedTopologies", ())
    return len(terms) == 1 and all(
        len(rule.get("values", ())) == 1 for rule in terms[0].get("matchLabelExpressions", ())
    )
