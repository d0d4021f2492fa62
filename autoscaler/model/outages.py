"""Optional kinds that the API server fails to serve, and which nodes must stay until it does again.

Such a kind is noted in `Snapshot.rejected`, under a key that stands for all of its objects. So it shows among a plan's
warnings, and is kept in a snapshot file. A forbidden kind is no outage: the role's author has chosen to do without it.
"""

from collections.abc import Sequence

from autoscaler.model import kinds
from autoscaler.model.kinds import Kind
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.snapshot import Rejected, Snapshot

# Any node may hold reserved room, and the settings may forbid its removal.
_FOR_ANY_NODE = (*kinds.ASKING_FOR_ROOM, kinds.POD_TEMPLATE, kinds.SETTINGS_MAP)
_CONTROLLERS = (kinds.JOB, kinds.STATEFUL_SET, kinds.REPLICATION_CONTROLLER)
_STORAGE = (kinds.STORAGE_CLASS, kinds.CSI_NODE, kinds.CSI_DRIVER, kinds.STORAGE_CAPACITY, kinds.ATTACHMENT)
_DEVICES = (kinds.RESOURCE_CLAIM, kinds.RESOURCE_CLAIM_TEMPLATE, kinds.RESOURCE_SLICE, kinds.DEVICE_CLASS)
_NODE_LOCAL_VOLUMES = {"name", "emptyDir", "hostPath", "configMap", "secret", "projected", "downwardAPI", "image"}


def outage_key(kind: Kind) -> str:
    return "*/*" if kind.namespaced else "*"


def note_outage(snapshot: Snapshot, kind: Kind, cause: str) -> None:
    snapshot.rejected[kind, outage_key(kind)] = Rejected(f"{kind.plural} cannot be read: {cause}")


def outages(snapshot: Snapshot) -> dict[Kind, str]:
    """What the snapshot holds of these kinds is incomplete or out of date."""
    return {kind: rejected.cause for (kind, key), rejected in snapshot.rejected.items() if key == outage_key(kind)}


def kept_by_outage(snapshot: Snapshot, moving: Sequence[Pod]) -> Reason | None:
    """Why it cannot be proved that a node may go, when these pods would have to leave it."""
    for kind, cause in outages(snapshot).items():
        if kind in _FOR_ANY_NODE or kind in snapshot.conventions.needed_for_removal:
            return Reason(Code.CLUSTER_UNHEALTHY, f"no node is removed while {cause}")
        for pod in moving:
            if _depends_on(pod.template, kind):
                return Reason(Code.BLOCKED_BY_POD, f"pod {pod.key} is not moved while {cause}")
    return None


def _depends_on(template: PodTemplate, kind: Kind) -> bool:
    """Whether objects of the kind may decide if the pod comes back, or where it fits."""
    if kind in _CONTROLLERS:
        return template.owner is not None and template.owner.kind == kind.name
    if kind is kinds.CONTROLLER_REVISION:
        return _depends_on(template, kinds.STATEFUL_SET)
    if kind in _STORAGE:
        return any(volume.keys() - _NODE_LOCAL_VOLUMES for volume in template.spec.get("volumes", ()))
    if kind in _DEVICES:  # A DeviceClass may serve an extended resource, too.
        return bool(template.spec.get("resourceClaims")) or any("/" in resource for resource in template.requests)
    return kind is not kinds.CONFIG_MAP  # That one only ranks the pools.
