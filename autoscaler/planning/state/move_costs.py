"""What a move may cost a workload. `plan`, `explain`, the daemon's plans and proofs, and each eviction ask here.

cost                          allowed                                               asked through
a gang's progress             if the pod is marked safe to evict                    `lost_work`
local data                    the same                                              `lost_work`
a gap for a single replica    the same, or if the node's removal is worth a gap     `gap_refusal`, `scaledown.gaps`
a disk that two pods share    never                                                 `shared_disk`
all pods on one spot node     only if they had one node before                      `scaledown.gathering`
all pods on one host          the same, for a workload that prefers several         `scaledown.gathering`
"""

from collections.abc import Iterable

from autoscaler.model import kinds
from autoscaler.model.kinds import CA_PREFIX
from autoscaler.model.options import Options
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.switches import is_true
from autoscaler.planning.state.gangs import gang_of
from autoscaler.planning.state.provisioning_requests import request_of
from autoscaler.planning.state.volumes import one_node_disks
from autoscaler.planning.state.workloads import controller, is_job, replicas_of, workload_of

SAFE_TO_EVICT = CA_PREFIX + "safe-to-evict"
GAP_UTILIZATION = 0.5
"""Below this share of a node, its removal is worth a gap. It is cluster-autoscaler's default threshold."""


def is_marked_safe(template: PodTemplate) -> bool:
    return is_true(template.annotations.get(SAFE_TO_EVICT, ""))


def lost_work(pod: Pod, snapshot: Snapshot, options: Options) -> Reason | None:
    """What would be lost with the pod, wherever its successor ran."""
    if is_marked_safe(pod.template):
        return None
    # A request may be gone, or hidden from us, while its pods still work together.
    gang, request = gang_of(pod.template, snapshot), request_of(pod.template)
    if gang or request:
        name = gang.name if gang else f"ProvisioningRequest {request}"
        return Reason(Code.GANG, f"pod {pod.key} runs as a member of {name}, which needs all of its pods")
    if options.skip_nodes_with_local_storage:
        excused = pod.template.annotations.get(SAFE_TO_EVICT + "-local-volumes", "").split(",")
        for volume in pod.template.spec.get("volumes", ()):
            on_disk = "hostPath" in volume or ("emptyDir" in volume and volume["emptyDir"].get("medium") != "Memory")
            if on_disk and volume.get("name") not in excused:
                return Reason(Code.LOCAL_STORAGE, f"pod {pod.key} keeps data in local volume {volume.get('name')}")
    return None


def shared_disk(moving: Iterable[Pod], on_node: Iterable[Pod], snapshot: Snapshot) -> Reason | None:
    """Successors are scheduled one by one, and the scheduler does not know that a disk attaches to one node only.

    So nothing would keep two pods of one disk together, and one of them might never start.
    """
    users = {disk: pod for pod in moving for disk in one_node_disks(pod, snapshot)}
    for other in on_node if users else ():
        for disk in () if other.deleted else one_node_disks(other, snapshot):
            if (pod := users.get(disk)) and pod.key != other.key:
                message = f"pods {other.key} and {pod.key} share {disk}, which only one node can attach"
                return Reason(Code.SHARED_DISK, message)
    return None


def is_single_replica(pod: Pod, snapshot: Snapshot) -> bool:
    """Whether nothing serves in the pod's place, from its eviction until its successor is ready."""
    return replicas_of(pod.template, snapshot) == 1


def gap_refusal(pod: Pod, snapshot: Snapshot, *, replicas: int | None = None) -> Reason | None:
    """Why the pod may not stop before its successor is ready, unless the removal of its node is worth a gap.

    `replicas` is the size of its workload, for a caller who knows that better than the snapshot.
    """
    owner, own = pod.template.owner, controller(pod.template, snapshot)
    is_bare_replica_set = own and own.kind is kinds.REPLICA_SET and not own.deployment_name
    if owner is None or is_job(owner) or is_bare_replica_set or is_marked_safe(pod.template):
        return None
    if not (is_single_replica(pod, snapshot) if replicas is None else replicas == 1):
        return None
    workload = workload_of(pod.template, snapshot)
    return Reason(Code.GAP, f"moving pod {pod.key} would leave a gap: it is the only replica of {workload}")
