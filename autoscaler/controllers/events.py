"""Cluster-autoscaler's Events, in the target cluster: they are all that a cluster's tenants can see of us."""

import asyncio
import secrets
import time
from collections.abc import Iterator

from autoscaler.controllers import journal
from autoscaler.controllers.context import Context
from autoscaler.controllers.marks import lacks_permission
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import EVENT, NODE, Obj
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.times import format_time
from autoscaler.providers.mcm.objects import BOUGHT_BY

_MOST_QUEUED = 5000
_PAUSE = 0.02
_WARNINGS = ("FailedScaleUp", "FailedToScaleUpGroup", "ScaleUpTimedOut", "ScaleDownFailed", "ClusterUnhealthy")
# Nobody expects a machine for these.
_SILENT = (Code.TERMINATING, Code.SCHEDULING_GATED, Code.DAEMON_POD, Code.EXPENDABLE, Code.SCALE_UP_DELAYED)

Note = tuple[Obj, str, str]
"""The object, the reason and the message."""


async def run(context: Context) -> None:
    queue: asyncio.Queue[Obj] = asyncio.Queue(_MOST_QUEUED)
    narrator = _Narrator(context)

    def enqueue(happening: journal.Event) -> None:
        plan = happening.plan.id if isinstance(happening, journal.Planned) else getattr(happening, "plan", "")
        for about, reason, message in narrator.notes(happening):
            if queue.full():
                queue.get_nowait()
            if about.get("name"):
                queue.put_nowait(_event(about, reason, message, plan))

    unsubscribe = context.journal.subscribe(enqueue)
    try:
        while True:
            event = await queue.get()
            try:
                await context.target.create(EVENT, event)
                context.disabled.pop("events", None)
            except ClusterError as error:  # An event is not worth a retry. A namespace may be on its way out, too.
                if lacks_permission(error):
                    context.disable("events", error)
            await asyncio.sleep(_PAUSE)
    finally:
        unsubscribe()


def _event(about: Obj, reason: str, message: str, plan: str) -> Obj:
    now = format_time(time.time())
    text = "".join(character if character.isprintable() else " " for character in message[:900])
    return {
        "metadata": {
            "name": f"{about['name'][:200].rstrip('.-')}.{secrets.token_hex(8)}",
            "namespace": about.get("namespace", "default"),
            "annotations": {BOUGHT_BY: plan} if plan else {},
        },
        "involvedObject": {"apiVersion": "v1", **about},
        "type": "Warning" if reason in _WARNINGS else "Normal",
        "reason": reason,
        "message": f"{text} (plan {plan})" if plan else text,
        "source": {"component": "cluster-autoscaler"},  # Tenants' alerts select on it.
        "reportingComponent": "shadowscale",
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }


def _pod(pod: Pod) -> Obj:
    return {"kind": "Pod", "namespace": pod.template.namespace, "name": pod.name, "uid": pod.uid}


def _node(name: str) -> Obj:
    return {"kind": "Node", "name": name, "uid": name}  # As the kubelet does; `kubectl describe node` looks for that.


class _Narrator:
    def __init__(self, context: Context) -> None:
        namespace, _, name = context.status_config_map.partition("/")
        self._status: Obj = {"kind": "ConfigMap", "namespace": namespace, "name": name}
        self._most_nodes = context.options.max_nodes_total
        self._told: dict[str, tuple[Reason, float]] = {}
        self._was_full = False

    def notes(self, happening: journal.Event) -> Iterator[Note]:
        yield from self._growing(happening)
        yield from self._shrinking(happening)

    def _growing(self, happening: journal.Event) -> Iterator[Note]:
        match happening:
            case journal.Planned():
                yield from self._unplaced(happening)
            case journal.Bought(pool=pool, count=count, pods=pods):
                size = pool.size + count
                yield (
                    self._status,
                    "ScaledUpGroup",
                    f"Scale-up: group {pool.name} size set to {size} instead of {pool.size} (max: {pool.max_size})",
                )
                message = f"pod triggered scale-up: [{{{pool.name} {pool.size}->{size} (max: {pool.max_size})}}]"
                yield from ((_pod(pod), "TriggeredScaleUp", message) for pod in pods)
            case journal.BackedOff(pool=pool, code=code, pods=pods):
                message = (
                    f"pool {pool.name} is backed off until {format_time(happening.until)}: {code}: {happening.message}"
                )
                yield self._status, "ScaleUpTimedOut" if code == "Timeout" else "FailedToScaleUpGroup", message
                yield from ((_pod(pod), "FailedScaleUp", message) for pod in pods)
            case journal.Withdrawn(pool=pool, machines=machines):
                yield self._status, "DeleteUnregistered", f"Withdrew from group {pool.name}: {', '.join(machines)}"
            case journal.Joined(node=node, machine=machine, pool=pool):
                yield _node(node), "ScaledUp", f"Machine {machine} was bought from pool {pool.name}"

    def _shrinking(self, happening: journal.Event) -> Iterator[Note]:
        match happening:
            case journal.DrainStarted(node=node, cause=cause, pods=pods):
                yield _node(node), "ScaleDown", f"marked the node as toBeDeleted/unschedulable: {cause}"
                if pods:
                    yield self._status, "ScaleDown", f"Scale-down: removing node {node}, pods to reschedule: {pods}"
                else:
                    yield self._status, "ScaleDownEmpty", f"Scale-down: removing empty node {node}"
            case journal.Evicted(pod=pod):
                yield _pod(pod), "ScaleDown", "deleting pod for node scale down"
            case journal.DrainUndone(node=node, reason=reason, pod=blocking):
                yield _node(node), "ScaleDownFailed", f"failed to drain the node, aborting ScaleDown: {reason.message}"
                if blocking:
                    yield _pod(blocking), "ScaleDownFailed", f"failed to delete pod for ScaleDown: {reason.message}"
            case journal.Removed(node=node, machine=machine):
                yield _node(node), "ScaleDown", f"node removed by cluster autoscaler: Machine {machine}"
            case journal.Braked(brake="ClusterUnhealthy", message=message) if message:
                yield self._status, "ClusterUnhealthy", f"Cluster is unhealthy: {message}"

    def _unplaced(self, planned: journal.Planned) -> Iterator[Note]:
        """A pod is told again only when the answer changes; when only its wording does, at most every ten minutes."""
        told, now = {}, time.monotonic()
        for key, reason in planned.plan.unplaced.items():
            if reason.reason in _SILENT or not (pod := planned.snapshot.pods.get(key)):
                continue
            last = self._told.get(pod.uid)
            if last and last[0].reason == reason.reason and (last[0] == reason or now - last[1] < 600):
                told[pod.uid] = last
            else:
                told[pod.uid] = reason, now
                yield _pod(pod), "NotTriggerScaleUp", f"pod didn't trigger scale-up: {reason.message}"
        self._told = told
        limited = any(reason.reason is Code.LIMIT_REACHED for reason, _ in told.values())
        managed = {machine.node for pool in planned.pools for machine in pool.machines}
        nodes = sum(pool.target for pool in planned.plan.pools.values()) + len(
            planned.snapshot.of(NODE).keys() - managed
        )
        was_full, self._was_full = self._was_full, limited and 0 < self._most_nodes <= nodes
        if self._was_full and not was_full:
            yield self._status, "MaxNodesTotalReached", f"Max total nodes in cluster reached: {self._most_nodes}"
