"""Follows the cache change by change, so that no round scans all pods, and wakes the loops only for what matters."""

import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from autoscaler.controllers.alarm import Alarm
from autoscaler.controllers.context import Context
from autoscaler.controllers.marks import AWAITING
from autoscaler.kube.cache import Change
from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import CA_PREFIX, DO_NOT_DISRUPT, Obj, annotations_of, get_path
from autoscaler.model.nodes import REMOVE_ANNOTATION
from autoscaler.model.plan import Plan
from autoscaler.model.pods import DEFAULT_SCHEDULER, Pod
from autoscaler.model.pools import MachineState
from autoscaler.model.reasons import Code
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import parse_duration
from autoscaler.providers.clock import Clock
from autoscaler.providers.mcm.objects import BOUGHT_BY
from autoscaler.providers.mcm.pools import Inventory

_MACHINE_KINDS = (kinds.MACHINE, kinds.MACHINE_SET, kinds.MACHINE_DEPLOYMENT, kinds.MACHINE_CLASS, kinds.DEPLOYMENT)
_POOL_KINDS = (*_MACHINE_KINDS, kinds.NODE, kinds.CONFIG_MAP, kinds.DAEMON_SET)
# A scheduler of another name may not exist, and then nobody ever refuses its pods.
_USUAL_SCHEDULERS = (DEFAULT_SCHEDULER, "bin-packing-scheduler")
_VERDICT_TIME = 5.0
# For the few things that end with no change to any object, and at a time that only the planner knows.
_RECHECK = 60.0
# While nodes open, a round would only slow the renewal of nominations.
_UNHURRIED = 1.0
# A deletion takes up to 40 seconds, and MCM looks only once a minute whether it can lift a freeze.
_SHORT_FREEZE = 120.0


class Tracker:
    def __init__(self, context: Context) -> None:
        self.growing, self.shrinking = Alarm(), Alarm()
        self.waiting: set[str] = set()
        """Pending pods that the cluster's scheduler has refused, or will never look at."""
        self.touched: dict[str, float] = {}
        """When a workload pod last came to or left each node. A node that never had one is absent."""
        self.workloads: defaultdict[str, set[str]] = defaultdict(set)
        self.arriving: Collection[str] = ()
        self._context, self._live = context, context.cache.live
        self._unjudged: set[str] = set()
        self._protected_until: dict[str, float] = {}
        self._inventory: Inventory | None = None
        self._frozen_since: dict[str, float] = {}
        # Short timers are no use if the round that starts them comes later than they end.
        self._shrink_delay = min(context.timing.scan_interval, max(context.timing.unneeded_time / 4, 0.2))
        for key, pod in self._live.pods.items():
            self._pod_changed(key, None, pod)
        self.close = context.cache.subscribe(self._changed)
        self.growing.ring()
        self.shrinking.ring()

    def inventory(self) -> Inventory:
        """The pools as the cache has them now."""
        if self._inventory is None or time.time() >= self._inventory.clock.next:
            self._live.taken_at = time.time()
            self._inventory = self._context.provider.inventory(self._live)
        return self._inventory

    def close_orders(self, pool: str) -> None:
        self._context.provider.close_orders(self.inventory().groups[pool])
        self._inventory = None

    def briefly_frozen(self, clock: Clock) -> set[str]:
        """The pools whose only obstacle is a freeze that is likely to lift soon."""
        inventory = self.inventory()
        self._frozen_since = {
            name: min(group.frozen_since, self._frozen_since.get(name, clock.now))
            for name, group in inventory.groups.items()
            if group.frozen_since is not None
        }
        return {
            name
            for name, since in self._frozen_since.items()
            if inventory.groups[name].grows_when_thawed and not clock.passed(since + _SHORT_FREEZE)
        }

    def observe(self, clock: Clock, withheld: Collection[str] = ()) -> Snapshot:
        """A snapshot without the pods that the cluster's scheduler may yet place by itself."""
        snapshot = self._context.cache.snapshot()
        for key in (*self._unjudged, *self.waiting.intersection(withheld)):
            del snapshot.pods[key]
        for key in self.waiting.difference(withheld):
            pod = snapshot.pods[key]
            if not pod.unschedulable_since and not clock.passed(pod.created + _VERDICT_TIME):
                del snapshot.pods[key]
        return snapshot

    def never_used(self, node: str) -> bool:
        obj = self._live.of(kinds.NODE).get(node)
        return bool(obj and node not in self.touched and {AWAITING, BOUGHT_BY} <= annotations_of(obj).keys())

    def note_timers(self, plan: Plan, snapshot: Snapshot, clock: Clock, *, shrinking: bool) -> None:
        """Tell the clock when the same objects would give another plan."""
        for key, reason in plan.unplaced.items():
            if reason.reason is Code.SCALE_UP_DELAYED and (pod := snapshot.pods.get(key)):
                asked = _duration(pod.template.annotations.get(CA_PREFIX + "pod-scale-up-delay", ""))
                clock.passed(max(pod.created + max(asked, self._context.options.new_pod_delay), clock.now + 0.5))
        inventory = self.inventory()
        clock.passed(inventory.clock.next)
        machines = (machine for pool in inventory.pools.values() for machine in pool.machines)
        if any(machine.state is MachineState.RUNNING and machine.node in plan.arriving for machine in machines):
            clock.passed(clock.now + _RECHECK)
        if shrinking:
            for moment in self._protected_until.values():
                clock.passed(moment)
            if any(reason.reason is Code.SYSTEM_POD for reason in plan.kept.values()):
                clock.passed(clock.now + 10 * _RECHECK)

    def changed(self) -> None:
        """Something has happened that may alter a plan, but that nobody is waiting for."""
        self.growing.ring_in(self._context.timing.scan_interval)
        self.shrinking.ring_in(self._shrink_delay)

    def _changed(self, change: Change) -> None:
        kind, key, old, new = change
        if isinstance(old, Pod | None) and isinstance(new, Pod | None) and kind is kinds.POD:
            self._pod_changed(key, old, new)
            return
        self.changed()
        if kind in _POOL_KINDS:
            self._inventory = None
        if kind in _MACHINE_KINDS:
            self.growing.ring_in(0.1 if get_path(new, "status", "lastOperation", "state") == "Failed" else _UNHURRIED)
        elif kind in (kinds.RESERVATION, kinds.KOORDINATOR_RESERVATION):
            self.growing.ring_in(self._context.timing.batch_window)
        elif kind is kinds.NODE and not isinstance(new, Pod):
            self._node_changed(key, old is None, new)

    def _node_changed(self, name: str, added: bool, node: Obj | None) -> None:
        if node is None:
            self.touched.pop(name, None)
        elif added:
            self.growing.ring()  # Its pods must be nominated before its startup taint goes.
        elif name in self.arriving:
            self.growing.ring_in(_UNHURRIED)
        elif REMOVE_ANNOTATION in annotations_of(node):
            self.shrinking.ring_in(1)

    def _pod_changed(self, key: str, old: Pod | None, new: Pod | None) -> None:
        self.waiting.discard(key)
        self._unjudged.discard(key)
        if new and new.is_pending:
            unseen = new.template.spec.get("schedulingGates") or new.template.scheduler not in _USUAL_SCHEDULERS
            (self.waiting if new.unschedulable_since or unseen else self._unjudged).add(key)
        if _essence(old) != _essence(new) or old is new:
            self._place(key, old, new)
            if new and new.is_pending and new.unschedulable_since:
                self.growing.gather(self._context.timing.batch_window)
            if old or key not in self._unjudged:
                self.changed()
        elif old and new and old.nominated != new.nominated and (new.nominated or old.nominated) not in self.arriving:
            self.changed()

    def _place(self, key: str, old: Pod | None, new: Pod | None) -> None:
        self._protected_until.pop(key, None)
        if old and key in self.workloads.get(old.node, ()):
            self.workloads[old.node].remove(key)
            if not self.workloads[old.node]:
                del self.workloads[old.node]
            if old.node in self.touched:
                self.touched[old.node] = time.time()
        if new and new.node and not new.template.is_daemon:
            if new.node in self._live.of(kinds.NODE) or not (new.deleted or new.is_finished):
                self.touched[new.node] = time.time()
            if not new.is_finished:
                self.workloads[new.node].add(key)
            if seconds := _duration(new.template.annotations.get(DO_NOT_DISRUPT, "")):
                self._protected_until[key] = (new.started or new.created) + seconds


def _essence(pod: Pod | None) -> object:
    """What a plan depends on. Readiness counts only through the disruption budgets, which have their own status."""
    return pod and (
        pod.uid,
        pod.template,
        pod.node,
        pod.is_finished,
        pod.deleted,
        pod.started,
        bool(pod.unschedulable_since),
    )


def _duration(text: str) -> float:
    with suppress(InputError):
        return parse_duration(text) if text else 0.0
    return 0.0
