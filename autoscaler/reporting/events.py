"""Cluster-autoscaler's Events, in the target cluster: they are all that a cluster's tenants can see of us."""

import secrets
from collections import deque
from collections.abc import Iterator

import structlog

from autoscaler.kube.cache import Change
from autoscaler.kube.client import Client, lacks_permission
from autoscaler.model.clock import NEVER, Clock
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import EVENT, Obj
from autoscaler.model.marks import PLAN
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.snapshot import SETTINGS_CONFIG_MAP
from autoscaler.model.times import format_time
from autoscaler.model.words import count as count_of
from autoscaler.runtime import journal
from autoscaler.runtime.current import CurrentSettings
from autoscaler.runtime.health import Features
from autoscaler.runtime.runner import Controller

_log = structlog.get_logger()
_MOST_QUEUED = 5000
_PAUSE = 0.02
_WARNINGS = (
    "ScaleDownGap",
    *("FailedScaleUp", "FailedToScaleUpGroup", "ScaleUpTimedOut"),
    *("ScaleDownFailed", "ClusterUnhealthy", "InvalidSettings"),
)
# Nobody expects a machine for these.
_SILENT = (Code.TERMINATING, Code.SCHEDULING_GATED, Code.DAEMON_POD, Code.EXPENDABLE, Code.SCALE_UP_DELAYED)

Note = tuple[Obj, str, str]
"""The object, the reason and the message."""


class EventWriter(Controller):
    activity = "events"

    def __init__(
        self, clock: Clock, target: Client, features: Features, status_config_map: str, settings: CurrentSettings
    ) -> None:
        self._clock, self._target, self._features = clock, target, features
        self._narrator, self._settings = _Narrator(clock, status_config_map), settings
        self._queue: deque[Obj] = deque(maxlen=_MOST_QUEUED)
        self._is_failing = False

    def notice(self, event: Change | journal.Event) -> None:
        if isinstance(event, Change):
            return
        plan = event.plan.id if isinstance(event, journal.Planned) else getattr(event, "plan", "")
        for about, reason, message in self._narrator.notes(event, self._settings.options.max_nodes_total):
            if about.get("name"):
                self._queue.append(_event(about, reason, message, plan, format_time(self._clock.now())))
                self.trigger.fire_in(_PAUSE)

    async def reconcile(self, now: float) -> float:
        if not self._queue:
            return NEVER
        try:
            await self._target.create(EVENT, self._queue.popleft())
            self._features.enable("events")
            self._is_failing = False
        except ClusterError as error:  # An event is not worth a retry. A namespace may be on its way out, too.
            if lacks_permission(error):
                self._features.disable("events", error)
            elif not self._is_failing:
                _log.warning("cannot write an event", cause=str(error))
            self._is_failing = True
        return self._clock.now() + _PAUSE if self._queue else NEVER


def _event(about: Obj, reason: str, message: str, plan: str, now: str) -> Obj:
    text = "".join(character if character.isprintable() else " " for character in message[:900])
    return {
        "metadata": {
            "name": f"{about['name'][:200].rstrip('.-')}.{secrets.token_hex(8)}",
            "namespace": about.get("namespace", "default"),
            "annotations": {PLAN: plan} if plan else {},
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
    def __init__(self, clock: Clock, status_config_map: str) -> None:
        namespace, _, name = status_config_map.partition("/")
        self._status: Obj = {"kind": "ConfigMap", "namespace": namespace, "name": name}
        self._clock = clock
        self._told: dict[str, tuple[Reason, float]] = {}
        self._was_full = False

    def notes(self, event: journal.Event, most_nodes: int) -> Iterator[Note]:
        match event:
            case journal.Planned():
                yield from self._unplaced(event, most_nodes)
            case journal.Reconfigured(source=source):
                yield self._about(source), "Reconfigured", f"{source} now applies"
            case journal.SettingsRefused(source=source, message=message):
                yield self._about(source), "InvalidSettings", message
        yield from self._scale_up(event)
        yield from self._scale_down(event)

    def _about(self, source: str) -> Obj:
        namespace, _, name = SETTINGS_CONFIG_MAP.partition("/")
        is_config_map = source == f"ConfigMap {SETTINGS_CONFIG_MAP}"
        return {"kind": "ConfigMap", "namespace": namespace, "name": name} if is_config_map else self._status

    def _scale_up(self, event: journal.Event) -> Iterator[Note]:
        match event:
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
                message = f"pool {pool.name} is backed off until {format_time(event.until)}: {code}: {event.message}"
                yield self._status, "ScaleUpTimedOut" if code == "Timeout" else "FailedToScaleUpGroup", message
                yield from ((_pod(pod), "FailedScaleUp", message) for pod in pods)
            case journal.GangBackedOff(gang=gang, nodes=nodes, pods=pods):
                message = (
                    f"{gang} gives back {count_of(len(nodes), 'machine')}, and waits until {format_time(event.until)}"
                )
                yield from ((_pod(pod), "FailedScaleUp", f"{message}: {event.message}") for pod in pods)
            case journal.Withdrawn(pool=pool, machines=machines):
                yield self._status, "DeleteUnregistered", f"Withdrew from group {pool.name}: {', '.join(machines)}"
            case journal.Joined(node=node, machine=machine, pool=pool):
                yield _node(node), "ScaledUp", f"Machine {machine} was bought from pool {pool.name}"

    def _scale_down(self, event: journal.Event) -> Iterator[Note]:
        match event:
            case journal.DrainStarted(node=node, cause=cause, pods=pods):
                yield _node(node), "ScaleDown", f"marked the node as toBeDeleted/unschedulable: {cause}"
                if pods:
                    yield self._status, "ScaleDown", f"Scale-down: removing node {node}, pods to reschedule: {pods}"
                else:
                    yield self._status, "ScaleDownEmpty", f"Scale-down: removing empty node {node}"
            case journal.Evicted(pod=pod, gap=gap):
                yield _pod(pod), "ScaleDown", "deleting pod for node scale down"
                if gap:
                    yield _pod(pod), "ScaleDownGap", f"this move means a gap: {gap}"
            case journal.DrainUndone(node=node, reason=reason, pod=blocking):
                yield _node(node), "ScaleDownFailed", f"failed to drain the node, aborting ScaleDown: {reason.message}"
                if blocking:
                    yield _pod(blocking), "ScaleDownFailed", f"failed to delete pod for ScaleDown: {reason.message}"
            case journal.Removed(node=node, machine=machine):
                yield _node(node), "ScaleDown", f"node removed by cluster autoscaler: Machine {machine}"
            case journal.Braked(brake="ClusterUnhealthy", message=message) if message:
                yield self._status, "ClusterUnhealthy", f"Cluster is unhealthy: {message}"

    def _unplaced(self, planned: journal.Planned, most_nodes: int) -> Iterator[Note]:
        """A pod is told again only when the answer changes; when only its wording does, at most every ten minutes."""
        told, now = {}, self._clock.monotonic()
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
        nodes = sum(pool.target for pool in planned.plan.pools.values()) + len(planned.snapshot.nodes.keys() - managed)
        was_full, self._was_full = self._was_full, limited and 0 < most_nodes <= nodes
        if self._was_full and not was_full:
            yield self._status, "MaxNodesTotalReached", f"Max total nodes in cluster reached: {most_nodes}"
