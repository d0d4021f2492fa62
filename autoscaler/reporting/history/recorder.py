"""Writes the history, on the leader or in recommend-only mode."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.model import kinds
from autoscaler.model.clock import Clock
from autoscaler.model.kinds import Obj
from autoscaler.model.pods import Pod
from autoscaler.model.pools import MachineState, Pool
from autoscaler.providers.protocol import DaemonProvider, Inventory
from autoscaler.providers.state import ProviderSettings
from autoscaler.reporting.history import surroundings
from autoscaler.reporting.history.demand import DemandTracker
from autoscaler.reporting.history.entries import HEARTBEAT, HISTORY_VERSION, Entry, RecordedNode, RecordedPool
from autoscaler.reporting.history.store import HistoryStore
from autoscaler.runtime.current import CurrentSettings
from autoscaler.runtime.journal import Event, Reconfigured
from autoscaler.runtime.runner import Controller
from autoscaler.settings.exported import export

_T = TypeVar("_T")

_GATHER = 0.5
# A younger Node may belong to a Machine that does not name it yet.
_UNMANAGED_AFTER = 120.0
_TIME_A_POD_EVERY = 10.0


@dataclass(eq=False, kw_only=True)
class HistoryRecorder(Controller):
    activity = "history"

    clock: Clock
    cache: ClusterCache
    provider: DaemonProvider
    store: HistoryStore
    settings: CurrentSettings
    provider_settings: ProviderSettings

    _demand: DemandTracker | None = None
    _paid: float | None = None
    _pools: dict[str, tuple[Pool, bool]] = field(default_factory=dict)
    """As last written: each pool's declaration, and whether a node of it had been seen."""
    _objects: dict[str, Obj] = field(default_factory=dict)
    _shapes: set[str] = field(default_factory=set)
    _written_at: float = 0.0
    _objects_at: float = 0.0
    _is_reconfigured: bool = False
    _machines: dict[str, tuple[MachineState, float]] = field(default_factory=dict)
    """Those that we saw being ordered or begin to leave, and when."""
    _known_machines: set[str] = field(default_factory=set)
    _timed_pod: tuple[str, float] = ("", 0.0)
    _took: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def notice(self, event: Change | Event) -> None:
        self._is_reconfigured |= isinstance(event, Reconfigured)
        if not (self._demand and isinstance(event, Change)):
            return
        if event.kind is kinds.POD:
            old, new = (pod if isinstance(pod, Pod) else None for pod in (event.old, event.new))
            self._demand.notice(event.key, old, new, self.clock.now())
            self._time_pod(old, new)
        elif event.kind in surroundings.KINDS and not (event.old and event.new):
            self._objects_at = 0.0  # Other changes, mostly of a status, can wait for the heartbeat.
        if self._demand.has_changes or event.kind in self.provider.kinds or not self._objects_at:
            self.trigger.fire_in(_GATHER)

    def pause_after(self, seconds: float) -> float:
        return 20 * seconds

    async def reconcile(self, now: float) -> float:
        is_first = self._demand is None
        self._demand = self._demand or DemandTracker(self.cache.live)
        # After a gap, as while the cluster could not be reached, a new segment tells a reader that nothing was seen.
        if is_first or self.store.needs_new_segment or now > self._written_at + 3 * HEARTBEAT:
            if self.store.is_failing and now < self._written_at + HEARTBEAT:
                return self._written_at + HEARTBEAT
            self._written_at = now
            await asyncio.to_thread(self.store.begin, self._whole(self._demand, now))
        elif (entry := self._changes(self._demand, now)) != Entry(at=entry.at) or now >= self._written_at + HEARTBEAT:
            self._written_at = now
            self.store.append(entry)
        return now + 5 if self._demand.has_changes else self._written_at + HEARTBEAT

    async def stop(self) -> None:
        if self._demand and not self.cache.problems():
            self.store.append(self._changes(self._demand, self.clock.now()))

    def _whole(self, demand: DemandTracker, now: float) -> Entry:
        self._paid, self._pools, self._objects, self._shapes = None, {}, {}, set()
        self._objects_at, self._is_reconfigured = 0.0, True
        entry, inventory, live = self._changes(demand, now, everything=True), self.provider.inventory(), self.cache.live
        pods, nodes = live.pods_by_node(), []

        def counted(node: str) -> dict[str, int]:
            return dict(Counter(filter(None, map(demand.name_of, pods[node]))))

        for pool in inventory.pools.values():
            staying = (machine for machine in pool.machines if machine.state is not MachineState.LEAVING)
            nodes += [RecordedNode(pool=pool.name, pods=counted(each.node) if each.node else {}) for each in staying]
        others = (name for name in live.nodes if f"{kinds.NODE.name} {name}" in entry.objects)
        nodes += [RecordedNode(node=name, pods=counted(name)) for name in others]
        return replace(entry, version=HISTORY_VERSION, kubernetes_version=live.kubernetes_version, nodes=nodes)

    def _changes(self, demand: DemandTracker, now: float, *, everything: bool = False) -> Entry:
        inventory = self.provider.inventory()
        load, shapes = demand.changes(now, everything=everything)
        shapes = {name: shape for name, shape in shapes.items() if name not in self._shapes}
        self._shapes.update(shapes)
        before, self._paid = self._paid, round(surroundings.paid_for(inventory.pools.values()), 6)
        self._time_machines(inventory, now, are_new=not everything)
        took, self._took = dict(self._took), defaultdict(list)
        settings = None
        if self._is_reconfigured:
            pools = list(inventory.pools.values())
            settings = export(self.settings.options, self.settings.timing, self.provider_settings, pools)
        self._is_reconfigured = False
        return Entry(
            at=round(now, 1),
            paid=None if self._paid == before else self._paid,
            settings=settings,
            pools=self._changed_pools(inventory),
            objects=self._changed_objects(inventory, now) if now >= self._objects_at + HEARTBEAT else {},
            shapes=shapes,
            load=load,
            took=took,
        )

    def _changed_pools(self, inventory: Inventory) -> dict[str, RecordedPool | None]:
        changed: dict[str, RecordedPool | None] = dict.fromkeys(self._pools.keys() - inventory.pools.keys())
        self._pools = {name: known for name, known in self._pools.items() if name not in changed}
        for name, pool in inventory.pools.items():
            declared, node = surroundings.declared(pool), surroundings.example_of(pool, self.cache.live)
            if self._pools.get(name) not in ((declared, True), (declared, bool(node))):
                self._pools[name] = declared, bool(node)
                surge = inventory.status[name].deletion_slots - 1 + max(0, len(pool.machines) - pool.size)
                changed[name] = RecordedPool(pool=surroundings.as_seen(pool, node), max_surge=max(0, surge))
        return changed

    def _changed_objects(self, inventory: Inventory, now: float) -> dict[str, Obj | None]:
        others = (node for name, node in self.cache.live.nodes.items() if name not in inventory.by_node)
        is_first = not self._objects
        usable = (node for node in others if node.ready and (is_first or now > node.created + _UNMANAGED_AFTER))
        before, self._objects_at = self._objects, now
        nodes = (surroundings.unmanaged(node, self.cache.live.conventions) for node in usable)
        self._objects = dict([*surroundings.objects_in(self.cache.live), *nodes])
        return _difference(before, self._objects)

    def _time_machines(self, inventory: Inventory, now: float, *, are_new: bool) -> None:
        states = {machine.name: machine.state for pool in inventory.pools.values() for machine in pool.machines}
        for name, (state, since) in list(self._machines.items()):
            if states.get(name) is not state:
                del self._machines[name]
                if state is MachineState.LEAVING or states.get(name) is MachineState.RUNNING:
                    self._took["delete" if state is MachineState.LEAVING else "boot"].append(round(now - since, 1))
        for name, state in states.items():
            is_ordered = state is MachineState.ARRIVING and name not in self._known_machines
            if are_new and (is_ordered or state is MachineState.LEAVING):
                self._machines.setdefault(name, (state, now))
        self._known_machines = set(states)

    def _time_pod(self, old: Pod | None, new: Pod | None) -> None:
        if not (old and new) or new.template.is_daemon:
            return
        (uid, since), now = self._timed_pod, self.clock.now()
        if new.uid == uid and new.ready:
            self._took["start"].append(round(now - since, 1))
            self._timed_pod = "", now
        elif (
            new.node
            and not old.node
            and now > since + (self.settings.timing.max_pod_start_time if uid else _TIME_A_POD_EVERY)
        ):
            self._timed_pod = new.uid, now


def _difference(before: Mapping[str, _T], after: Mapping[str, _T]) -> dict[str, _T | None]:
    return {key: after.get(key) for key in (*before, *after) if before.get(key) != after.get(key)}
