"""Plays the kubelets' part for pods: bound ones run, and deleted ones go. No container is started."""

from autoscaler.kube.client import ApiError
from autoscaler.model.kinds import Obj, condition_of, controller_of, get_path
from autoscaler.model.nodes import is_ready
from autoscaler.sandbox.faults import faults_of
from autoscaler.sandbox.mcm.terms import now
from autoscaler.sandbox.world import World
from autoscaler.virtual.admission import is_finished
from autoscaler.virtual.kubelets import drawn_for, started_status
from autoscaler.virtual.objects import is_deleting, name_of

CONTROL_HOST = "sandbox-control-plane"
"""Where MCM's own pod runs in a single cluster. It is not a Node."""

STUCK = "a disruption budget refuses an eviction"
_ORPHAN_GRACE = 1.0


def workload_on(world: World, node: str) -> list[Obj]:
    """The pods that a node's removal would disturb."""
    return [
        pod
        for pod in world.pods.under(node)
        if (controller_of(pod) or {}).get("kind") != "DaemonSet" and not is_finished(pod)
    ]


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
    if is_finished(pod):
        return None
    if not get_path(pod, "status", "startTime") and (
        starting := world.left(pod, "bound", drawn_for(pod, *world.timing.pod_start))
    ):
        return starting

    left = None if faults.finish is None else world.left(pod, "started", faults.finish)
    warming = world.left(pod, "started", faults.slow_start) if faults.slow_start else 0
    ready = (not node or is_ready(node)) and not (faults.not_ready or warming) and left != 0
    if condition_of(pod, "Ready").get("status") != str(ready) or left == 0:
        await world.pods.set_status(pod, started_status(pod, now(), ready=ready, has_succeeded=left == 0))
    return min(filter(None, (left, warming)), default=None)


async def drain(world: World, node: Obj, *, force: bool) -> str:
    """One round of a drain that knows no annotation. Returns what it still waits for, if anything."""
    await world.nodes.patch(node, {"spec": {"unschedulable": True}}, guarded=False)
    obstacle = ""
    for pod in workload_on(world, name_of(node)):
        meta = pod["metadata"]
        if force:
            await world.pods.delete(pod, grace_period=0)
            continue
        obstacle = obstacle or "pods are stopping"
        try:
            if not is_deleting(pod):
                await world.target.evict(meta["namespace"], meta["name"], uid=meta["uid"])
        except ApiError as error:
            if error.status not in (404, 409):
                obstacle = STUCK
    return obstacle
