"""The claims that controllers make for a pod once it exists: for its ephemeral volumes and for its devices.

They follow from the pod's name and template. So a new pod carries none, and its replicas share one PodTemplate.
"""

import copy
from collections.abc import Mapping

from autoscaler.model import kinds
from autoscaler.model.admission import with_default_class
from autoscaler.model.claims import Claim, pending_claim
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.pods import Pod, PodTemplate, pod_from
from autoscaler.model.snapshot import Snapshot


def ephemeral_claim_spec(snapshot: Snapshot, volume: Obj) -> Obj:
    spec = get_path(volume, "ephemeral", "volumeClaimTemplate", "spec", default={})
    return with_default_class(snapshot.of(kinds.STORAGE_CLASS), spec)


def is_made_at_once(storage_class: Obj | None) -> bool:
    """Whether its volumes are made without asking the scheduler where."""
    return storage_class is not None and storage_class.get("volumeBindingMode") != "WaitForFirstConsumer"


def missing_claims(snapshot: Snapshot, namespace: str, specs: Mapping[str, Obj]) -> dict[str, Claim]:
    """Of the claims that a StatefulSet keeps for a pod, those that it has yet to make. Both are by name."""
    return {
        name: pending_claim(namespace, name, with_default_class(snapshot.of(kinds.STORAGE_CLASS), spec))
        for name, spec in specs.items()
        if f"{namespace}/{name}" not in snapshot.claims
    }


def new_volume_claims(snapshot: Snapshot, pod: Pod) -> list[Claim]:
    """Those of its ephemeral volumes that have not been made yet."""
    if "volumes" not in pod.template.spec:
        return []
    claims = (
        pending_claim(
            pod.template.namespace, f"{pod.name}-{volume.get('name')}", ephemeral_claim_spec(snapshot, volume)
        )
        for volume in pod.template.spec["volumes"]
        if "ephemeral" in volume
    )
    return [claim for claim in claims if claim.key not in snapshot.claims]


def device_wishes(snapshot: Snapshot, template: PodTemplate) -> dict[str, Obj]:
    """The spec of each claim that every such pod gets for itself, by the name of its entry in `resourceClaims`.

    Where the ResourceClaimTemplate is not known, a claim that was made from it tells as much. Without
    either, the entry is left out.
    """
    templates, claims = snapshot.of(kinds.RESOURCE_CLAIM_TEMPLATE), snapshot.of(kinds.RESOURCE_CLAIM)
    wishes = {}
    for entry in template.spec.get("resourceClaims", ()):
        if name := entry.get("resourceClaimTemplateName"):
            declared = get_path(templates.get(f"{template.namespace}/{name}"), "spec")
            if source := declared or claims.get(f"{template.namespace}/{_made_for(template, entry)}"):
                wishes[entry.get("name", "")] = source.get("spec", {})
    return wishes


def end_pod(snapshot: Snapshot, pod: Pod) -> None:
    """Take it out of the snapshot, with the claims that were made for it. That frees its devices."""
    template = snapshot.pods.pop(pod.key).template
    for status in template.claim_statuses:
        snapshot.discard(kinds.RESOURCE_CLAIM, f"{template.namespace}/{status.get('resourceClaimName')}")
    for volume in template.spec.get("volumes", ()):
        if "ephemeral" in volume:
            snapshot.discard(kinds.CLAIM, f"{pod.key}-{volume.get('name')}")


def unbind_pod(snapshot: Snapshot, pod: Pod) -> None:
    """Put a pending pod that is just like it in its place. That one has yet to get its claims."""
    end_pod(snapshot, pod)
    template = pod.template
    if template.claim_statuses:
        template = pod_from(copy.deepcopy(pod.to_object() | {"status": {}})).template
    snapshot.pods[pod.key] = Pod(pod.key, pod.uid, template, created=pod.created)


def _made_for(template: PodTemplate, entry: Obj) -> str:
    made = (
        each.get("resourceClaimName", "") for each in template.claim_statuses if each.get("name") == entry.get("name")
    )
    return next(made, "")
