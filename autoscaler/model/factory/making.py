"""Makes new pods: for a workload, or from a bare template."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from autoscaler.model import kinds
from autoscaler.model.admission import admit, require_admission
from autoscaler.model.claims import Claim
from autoscaler.model.errors import InputError
from autoscaler.model.factory.claims import ephemeral_claim_spec, is_made_at_once, missing_claims
from autoscaler.model.factory.controllers import as_owner, claim_specs, common_template, numbered_template
from autoscaler.model.factory.demands import with_node_terms
from autoscaler.model.factory.revisions import UNSEEN, Revision, Revisions, latest, shown_by
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.pods import Owner, Pod, PodTemplate
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.workloads import Workload


class NewPod(NamedTuple):
    pod: Pod
    claims: list[Claim]
    """Those that its StatefulSet makes for it. All others follow from the pod: see `claims.py`."""
    left_out: list[str]
    """The volumes that are made before the pod is placed, in a zone that nobody can foresee."""


def typical_pod(snapshot: Snapshot, workload: Workload, revision: Revision | None = None) -> PodTemplate:
    """What the workload's pods have in common, by default those of its latest template."""
    template = common_template(workload, revision or latest(workload))
    return admit(snapshot, template, workload.namespace, "pod", as_owner(workload)).template


def pods_of(
    snapshot: Snapshot, workload: Workload, numbers: Iterable[int], like: PodTemplate | None = None
) -> Iterator[NewPod]:
    """A running pod to be `like` shows what webhooks make of the latest template. It raises as `pod_of` does."""
    revisions, newest = Revisions(snapshot), latest(workload)
    owner = (like and like.owner) or as_owner(workload)
    usual = common_template(workload, shown_by(like) if like else newest)
    alike: NewPod | None = None
    for number in numbers:
        name, common = f"{workload.deployment_name or workload.name}-{UNSEEN}-{number}", usual
        if workload.kind is kinds.STATEFUL_SET:
            name = f"{workload.name}-{number}"
            if (revision := revisions.for_ordinal(workload, number)).name != newest.name:
                example = revisions.example(workload, revision)
                common = common_template(workload, shown_by(example) if example else revision)
                if not (example or revision.template):
                    raise InputError(
                        f"pod {name} is below the partition, and its revision {revision.name} is not known"
                    )
        if (template := numbered_template(workload, common, number)) is usual:
            made = alike = alike or pod_of(snapshot, template, workload.namespace, name, owner)
        else:
            made = pod_of(snapshot, template, workload.namespace, name, owner, claim_specs(workload, name))
        yield made._replace(
            pod=replace(made.pod, key=f"{workload.namespace}/{name}", uid=f"{UNSEEN}-{workload.namespace}-{name}")
        )


def pod_of(
    snapshot: Snapshot,
    template: Obj,
    namespace: str,
    name: str,
    owner: Owner | None,
    own_claims: Mapping[str, Obj] = {},
) -> NewPod:
    """Raises InputError if the API server would refuse the pod. `own_claims` are specs, by the names of the claims."""
    spec, classes = template.get("spec", {}), snapshot.of(kinds.STORAGE_CLASS)
    claims = missing_claims(snapshot, namespace, own_claims)
    left_out = []
    for volume in spec.get("volumes", ()):
        claim_name = get_path(volume, "persistentVolumeClaim", "claimName", default="")
        claim = claims.get(claim_name) or snapshot.claims.get(f"{namespace}/{claim_name}")
        wanted = claim.spec if claim and not (claim.uid or claim.volume_name) else {}
        wanted = ephemeral_claim_spec(snapshot, volume) if "ephemeral" in volume else wanted
        if is_made_at_once(storage_class := classes.get(wanted.get("storageClassName", ""))):
            # The scheduler would wait for that volume. All that we know is where its class allows it.
            spec = with_node_terms(spec, _allowed_nodes(storage_class))
            spec = spec | {"volumes": [each for each in spec["volumes"] if each is not volume]}
            left_out.append(volume.get("name", ""))
            claims.pop(claim_name, None)
    pod = admit(snapshot, template | {"spec": spec}, namespace, name, owner)
    require_admission(snapshot, pod.template)
    return NewPod(pod, list(claims.values()), left_out)


def _allowed_nodes(storage_class: Obj | None) -> list[Obj]:
    return [
        {"matchExpressions": [rule | {"operator": "In"} for rule in term.get("matchLabelExpressions", ())]}
        for term in get_path(storage_class, "allowedTopologies", default=())
    ]
