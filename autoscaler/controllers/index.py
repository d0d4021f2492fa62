"""Follows the cache change by change, so that no reconcile has to scan all pods."""

from collections.abc import Collection, Iterable

from autoscaler.controllers.owners import PodsByOwner
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.model import kinds, marks
from autoscaler.model.clock import Clock
from autoscaler.model.kinds import DO_NOT_DISRUPT
from autoscaler.model.nodes import Node
from autoscaler.model.pods import DEFAULT_SCHEDULER, Pod
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.daemons import daemon_name

# A scheduler of another name may not exist, and then nobody ever refuses its pods.
_USUAL_SCHEDULERS = (DEFAULT_SCHEDULER, "bin-packing-scheduler")
_VERDICT_TIME = 5.0


class ClusterIndex:
    def __init__(self, clock: Clock, cache: ClusterCache) -> None:
        self.unschedulable: set[str] = set()
        """Pending pods that the cluster's scheduler has refused, or will never look at."""
        self.workloads: dict[str, set[str]] = {}
        """By node: its pods, daemons and finished ones aside. A node without any is absent."""
        self.daemons: dict[str, dict[str, str]] = {}
        """By node, and then by pod: the DaemonSets that have a pod on it."""
        self.last_used: dict[str, float] = {}
        """When such a pod last came to or left each node. A node that never had one is absent."""
        self.protected_until: dict[str, float] = {}
        """By pod: when its `do-not-disrupt` time ends."""
        self.awaiting_pods: set[str] = set()
        """The nodes with that annotation."""
        self.detached: set[str] = set()
        """The running pods that we have taken from their ReplicaSets."""
        self.held: set[str] = set()
        """The nodes with the held taint."""
        self.ranked: set[str] = set()
        """The nodes with the soft taints that follow it."""
        self.owned = PodsByOwner(cache.live)
        self._last_tried: dict[str, str] = {}
        """By pending pod: its resource version after the cluster's scheduler last refused it."""
        self._clock, self._cache = clock, cache
        self._untried: set[str] = set()
        """Pending pods that the cluster's scheduler may yet place by itself."""
        self._last_came = clock.monotonic()
        for key, pod in cache.live.pods.items():
            self._pod_changed(key, None, pod)
        for name, node in cache.live.nodes.items():
            self._node_changed(name, node)

    def notice(self, change: Change) -> None:
        kind, key, old, new = change
        if kind is kinds.POD and isinstance(old, Pod | None) and isinstance(new, Pod | None):
            self.owned.notice(old, new)
            self._pod_changed(key, old, new)
        elif kind is kinds.NODE and isinstance(new, Node | None):
            self._node_changed(key, new)

    def may_change_plan(self, change: Change) -> bool:
        if isinstance(change.old, Node) and isinstance(change.new, Node):
            return _apart_from_surplus(change.old) != _apart_from_surplus(change.new)
        if change.kind is not kinds.POD:
            return True
        old, new = (pod if isinstance(pod, Pod) else None for pod in (change.old, change.new))
        if old is None:
            return change.key not in self._untried
        if new is None or _planned_fields(old) != _planned_fields(new):
            return True
        return old.nominated != new.nominated and (new.nominated or old.nominated) not in self.awaiting_pods

    def is_newly_refused(self, change: Change) -> bool:
        old, new = change.old, change.new
        if not (isinstance(new, Pod) and new.is_pending and new.unschedulable_since):
            return False
        return not isinstance(old, Pod) or _planned_fields(old) != _planned_fields(new)

    def quiet_time(self) -> float:
        """Since the last pod came to the cluster's scheduler. 0 while that has yet to try some."""
        return 0.0 if self._untried else self._clock.monotonic() - self._last_came

    def snapshot(self, withheld: Collection[str]) -> tuple[Snapshot, list[float]]:
        """A snapshot for planning, and the moments at which pods that it leaves out for now would be in it.

        It lacks the `withheld` pending pods, and those that the cluster's scheduler has not had time to try.
        """
        snapshot, due = self._cache.snapshot(), []
        for key in self._untried.union(self.unschedulable.intersection(withheld)):
            del snapshot.pods[key]
        for key in self.unschedulable.difference(withheld):
            pod = snapshot.pods[key]
            if not pod.unschedulable_since and snapshot.taken_at < pod.created + _VERDICT_TIME:
                due.append(pod.created + _VERDICT_TIME)
                del snapshot.pods[key]
        return snapshot, due

    def never_used(self, name: str) -> bool:
        """Whether we bought the node for pods, and none came."""
        is_unused = name in self.awaiting_pods and name not in self.last_used
        return is_unused and marks.PLAN in self._cache.live.nodes[name].annotations

    def in_queue_order(self, pods: Iterable[Pod]) -> list[Pod]:
        """The cluster's scheduler tries refused pods of one priority again in the order in which it refused them."""
        return sorted(pods, key=lambda pod: self._last_tried[pod.key].zfill(32))

    def _node_changed(self, name: str, node: Node | None) -> None:
        self.awaiting_pods.discard(name)
        self.held.discard(name)
        self.ranked.discard(name)
        if node and node.is_ranked:
            self.ranked.add(name)
        if node and node.hold:
            self.held.add(name)
        if node is None:
            self.last_used.pop(name, None)
        elif marks.AWAITING_PODS in node.annotations:
            self.awaiting_pods.add(name)

    def _pod_changed(self, key: str, old: Pod | None, new: Pod | None) -> None:
        was_untried = key in self._untried
        self.unschedulable.discard(key)
        self._untried.discard(key)
        self.detached.discard(key)
        self._note_try(key, old, new)
        if new and marks.DETACHED in new.template.annotations and not new.deleted:
            self.detached.add(key)
        if new and new.is_pending:
            is_unseen = new.template.spec.get("schedulingGates") or new.template.scheduler not in _USUAL_SCHEDULERS
            (self.unschedulable if new.unschedulable_since or is_unseen else self._untried).add(key)
            if not was_untried and not (old and _planned_fields(old) == _planned_fields(new)):
                self._last_came = self._clock.monotonic()
        if old and new and _planned_fields(old) == _planned_fields(new):
            return
        if old:
            self._remove(old)
        if new and new.node and new.template.is_daemon and not new.is_finished:
            self.daemons.setdefault(new.node, {})[key] = daemon_name(new)
        if new and new.node and not new.template.is_daemon:
            self._add(new)

    def _note_try(self, key: str, old: Pod | None, new: Pod | None) -> None:
        """A failed try shows as a new message, or as a nomination that was dropped."""
        if not (new and new.is_pending):
            self._last_tried.pop(key, None)
        elif (
            key not in self._last_tried
            or not old
            or old.refusal != new.refusal
            or (old.nominated and not new.nominated)
        ):
            self._last_tried[key] = new.resource_version

    def _remove(self, pod: Pod) -> None:
        self.protected_until.pop(pod.key, None)
        if self.daemons.get(pod.node, {}).pop(pod.key, None) and not self.daemons[pod.node]:
            del self.daemons[pod.node]
        if pod.key in self.workloads.get(pod.node, ()):
            self.workloads[pod.node].remove(pod.key)
            if not self.workloads[pod.node]:
                del self.workloads[pod.node]
            if pod.node in self.last_used:
                self.last_used[pod.node] = self._clock.now()

    def _add(self, pod: Pod) -> None:
        if pod.node in self._cache.live.nodes or not (pod.deleted or pod.is_finished):
            self.last_used[pod.node] = self._clock.now()
        if not pod.is_finished:
            self.workloads.setdefault(pod.node, set()).add(pod.key)
        if seconds := pod.template.annotated_duration(DO_NOT_DISRUPT):
            self.protected_until[pod.key] = (pod.started or pod.created) + seconds


def _apart_from_surplus(node: Node) -> object:
    """A plan's own surplus taints and timers call for no further plan."""
    taints = [taint for taint in node.taints if taint.get("key") not in marks.SURPLUS_TAINTS]
    notes = {key: text for key, text in node.annotations.items() if key not in (marks.TAINTED, marks.UNNEEDED_SINCE)}
    meta = node.obj["metadata"] | {"annotations": notes, "resourceVersion": ""}
    return meta, node.obj.get("spec", {}) | {"taints": taints}, node.obj.get("status")


def _planned_fields(pod: Pod) -> object:
    """What a plan depends on. Readiness counts only through the disruption budgets, which have their own status."""
    return pod.uid, pod.template, pod.node, pod.is_finished, pod.deleted, pod.started, bool(pod.unschedulable_since)
