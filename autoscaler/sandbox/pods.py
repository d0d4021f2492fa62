"""Plays the kubelets' part for pods: bound ones run, and deleted ones go. No container is started."""

from autoscaler.model.kinds import Obj, condition_of, controller_of, get_path
from autoscaler.model.nodes import is_ready
from autoscaler.sandbox.faults import faults_of
from autoscaler.sandbox.mcm.terms import now
from autoscaler.sandbox.world import World, drawn_for
from autoscaler.virtual.objects import is_deleting

CONTROL_HOST = "sandbox-control-plane"
"""Where MCM's own pod runs in a single cluster. It is not a Node."""

_ORPHAN_GRACE = 1.0


def workload_on(world: World, node: str) -> list[Obj]:
    """The pods that a node's removal would disturb."""
    return [
        pod
        for pod in world.pods.under(node)
        if (controller_of(pod) or {}).get("kind") != "DaemonSet" and not _is_finished(pod)
    ]


def _is_finished(pod: Obj) -> bool:
    return get_path(pod, "status", "phase") in ("Succeeded", "Failed")


async def run_pod(world: World, key: str) -> float | None:
    pod = world.pods.get(key)
    if not pod or not (host := get_path(pod, "spec", "nodeName")):
        return None
    node, faults = world.nodes.get(host), faults_of(pod)
    if get_path(node, "status", "nodeInfo", "containerRuntimeVersion"):
        return None  # A real kubelet's, as in a kind cluster.
    orphaned = not node and host != CONTROL_HOST
    if orphaned or is_deleting(pod):
        stopping = min(faults.slow_stop, get_path(pod, "metadata", "deletionGracePeriodSeconds", default=0))
        if wait := world.left(pod, "orphaned", _ORPHAN_GRACE) if orphaned else world.left(pod, "deleted", stopping):
            return wait
        await world.pods.delete(pod, grace_period=0)
        return None
    if _is_finished(pod):
        return None
    if not get_path(pod, "status", "startTime") and (
        starting := world.left(pod, "bound", drawn_for(pod, *world.timing.pod_start))
    ):
        return starting

    left = None if faults.finish is None else world.left(pod, "started", faults.finish)
    warming = world.left(pod, "started", faults.slow_start) if faults.slow_start else 0
    ready = (not node or is_ready(node)) and not (faults.not_ready or warming) and left != 0
    if condition_of(pod, "Ready").get("status") != str(ready) or left == 0:
        ours = ("Ready", "ContainersReady")
        conditions = [c for c in get_path(pod, "status", "conditions", default=()) if c["type"] not in ours]
        conditions += [{"type": name, "status": str(ready), "lastTransitionTime": now()} for name in ours]
        started = get_path(pod, "status", "startTime") or now()
        containers = [
            {"name": c["name"], "image": c["image"], "imageID": "", "restartCount": 0, "ready": ready}
            | {"state": {"terminated": {"exitCode": 0}} if left == 0 else {"running": {"startedAt": started}}}
            for c in pod["spec"]["containers"]
        ]
        status = {"conditions": conditions, "startTime": started, "containerStatuses": containers}
        await world.pods.set_status(pod, status | {"phase": "Succeeded" if left == 0 else "Running"})
    return min(filter(None, (left, warming)), default=None)
