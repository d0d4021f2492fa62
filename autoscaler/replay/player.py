"""Runs one daemon on an in-memory cluster, while the entries of a history take effect."""

import asyncio
import gc
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeVar

from msgspec.structs import replace

from autoscaler.daemon.settings import Settings
from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.model.admission import admit
from autoscaler.model.capacity_types import find_price
from autoscaler.model.kinds import Kind, Obj
from autoscaler.model.nodes import node_from
from autoscaler.model.pools import Pool
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.sim_nodes import fits
from autoscaler.providers.on_demand import offers_of
from autoscaler.replay import waste
from autoscaler.replay.bound import Bound, best_for_their_price
from autoscaler.replay.meter import Meter
from autoscaler.replay.objects import put_object
from autoscaler.replay.pods import PodPlayer
from autoscaler.replay.source import Recording, Warnings
from autoscaler.reporting.history.entries import HEARTBEAT, Entry, RecordedPool, Shape
from autoscaler.runtime import journal
from autoscaler.virtual.cloud import Cloud, CloudPace, CloudPhase, CloudPool
from autoscaler.virtual.loop import run
from autoscaler.virtual.plane import VirtualControlPlane
from autoscaler.virtual.replica import MemoryReplica

_T = TypeVar("_T")

# Before the history begins, the DaemonSets get this long to start on the machines that were there already.
_WARM_UP = 300.0
# No connection dies in silence here.
_BOOKMARK_PERIOD = 86400.0
_MOST_BOUNDS, _BOUNDS_IN_A_ROW = 1500, 100


@dataclass(frozen=True, kw_only=True)
class Trial:
    """What is tried on a history."""

    settings: Settings
    pace: CloudPace
    pools: Sequence[Pool] = ()
    """They count over the history's pools of the same name."""
    objects: Mapping[str, Obj] = field(default_factory=dict)
    prices: Mapping[str, float] = field(default_factory=dict)
    """They count over the history's."""


def play(recording: Recording, trial: Trial, warnings: Warnings, on_progress: Callable[[float], None]) -> "Player":
    """`on_progress` hears the share that has been played."""

    async def main() -> Player:
        options = trial.settings.options
        minor = options.kubernetes_version or recording.kubernetes_version
        async with (
            VirtualControlPlane(minor=minor, options=options, bookmark_period=_BOOKMARK_PERIOD) as plane,
            Cloud(plane.target.store, trial.pace) as cloud,
        ):
            plane.target.serve(*kinds.ASKING_FOR_ROOM)  # The daemon would else keep asking for them.
            player = Player(plane, cloud, recording, trial, warnings)
            if minor not in ("", plane.minor):
                warnings.add(
                    f"the history is of Kubernetes {minor}, but the nearest scheduler that we have is {plane.minor}"
                )
            await player.run(on_progress)
            return player

    # As in the daemon: Python's default looks for cycles far too often.
    gc.freeze()
    gc.set_threshold(20_000)
    return run(main(), start=recording.start - _WARM_UP)


class Player:
    def __init__(
        self, plane: VirtualControlPlane, cloud: Cloud, recording: Recording, trial: Trial, warnings: Warnings
    ) -> None:
        self.meter = Meter(plane.clock, recording.start, recording.end)
        self.pods = PodPlayer(plane.target.store, self._count_pods, warnings.add)
        self.pools: dict[str, Pool] = {}
        self.evictions = self.bought = 0
        self._plane, self._cloud, self._store = plane, cloud, plane.target.store
        self._recording, self._trial, self._warnings = recording, trial, warnings
        self._objects: dict[str, tuple[Kind, str]] = {}
        self._shapes: dict[str, Shape] = {}
        self._by_pool: defaultdict[str, dict[str, float]] = defaultdict(dict)
        """By figure of the meter."""
        self._bound: Bound | None = None
        self._has_begun = False
        self._unneeded: frozenset[str] = frozenset()
        self._bound_is_due = asyncio.Event()
        cloud.listeners.append(self._count_machines)

    async def run(self, on_progress: Callable[[float], None]) -> None:
        entries = self._recording.entries()
        first = next(entries)
        await self._warm_up(first)
        async with MemoryReplica(self._plane, self._cloud, self._trial.settings) as replica:
            replica.daemon.journal.subscribe(self._note)
            duties = self._follow_bound(replica.daemon.cache.live), self._show_progress(on_progress)
            chores = [asyncio.create_task(duty) for duty in duties]
            try:
                await self._play(chain([first], entries), replica)
            finally:
                for chore in chores:
                    chore.cancel()
            for chore in chores:
                if chore.done():
                    chore.result()
        on_progress(1.0)

    async def _warm_up(self, first: Entry) -> None:
        """Bring up the machines that were there when the history began."""
        for pool in self._trial.pools:
            recorded = first.pools.get(pool.name) or RecordedPool(pool=pool)
            self._put_pool(replace(recorded, pool=pool))
        self._put_surroundings(first)
        for name, pool in self.pools.items():
            size = pool.size if self._recording.is_csv else sum(node.pool == name for node in first.nodes)
            self._cloud.add_running(name, min(size, pool.max_size))
        for name, obj in self._trial.objects.items():
            self._put_object(name, obj)
        await self._sleep_until(self._recording.start)
        self._has_begun = True

    async def _play(self, entries: Iterator[Entry], replica: MemoryReplica) -> None:
        is_first = True
        for entry in entries:
            self.meter.count_time(not entry.version or entry.at - self._plane.clock.now() < 3 * HEARTBEAT)
            await self._sleep_until(entry.at)
            self.meter.count_time(True)
            self._plane.check()
            self._cloud.check()
            replica.check()
            if entry.paid is not None:
                self.meter.set("paid", entry.paid)
            self._put_surroundings(entry)
            if entry.version or self._recording.is_csv:
                self._shapes = {}
            self._shapes |= entry.shapes
            if entry.load or entry.version:
                self.pods.play(entry.load, self._shapes, is_whole=bool(entry.version))
            if is_first:
                is_first = False
                self._bind(entry)

    async def _sleep_until(self, moment: float) -> None:
        await asyncio.sleep(moment - self._plane.clock.now())

    def _bind(self, first: Entry) -> None:
        """Put the first pods on the nodes where they were recorded."""
        free_nodes = {name: [m.node for m in pool.machines.values()] for name, pool in self._cloud.pools.items()}
        for recorded in first.nodes:
            if free_nodes.get(recorded.pool) and self._is_as_large_as_recorded(recorded.pool, first):
                node = free_nodes[recorded.pool].pop()
            else:
                node = recorded.node
            if node in self._store.objects[kinds.NODE]:
                self.pods.bind(node, recorded.pods)

    def _is_as_large_as_recorded(self, name: str, first: Entry) -> bool:
        """The pods of a pool that is tried with smaller machines are left to the scheduler."""
        recorded, capacity = first.pools.get(name), self.pools[name].capacity
        if recorded is None:
            return False
        return fits({resource: recorded.pool.capacity.get(resource, 0) for resource in capacity}, capacity)

    def _put_surroundings(self, entry: Entry) -> None:
        tried = {pool.name for pool in self._trial.pools}
        for name, recorded in _changes(entry, entry.pools, self.pools).items():
            pool = recorded.pool if recorded else self.pools.get(name)
            # With a catalogue, the replay's daemon makes and deletes clones of its own.
            is_left_to_daemon = pool and pool.is_clone and self._trial.settings.options.catalogue and self._has_begun
            if name in tried or is_left_to_daemon:
                continue
            if recorded:
                self._put_pool(replace(recorded, pool=with_tried_price(recorded.pool, self._trial)))
            elif name in self.pools:
                closed = replace(self.pools[name], min_size=0, max_size=0, prepaid=0)
                self._put_pool(RecordedPool(pool=closed))
        for name, obj in _changes(entry, entry.objects, self._objects).items():
            if name not in self._trial.objects:
                self._put_object(name, obj)

    def _put_pool(self, recorded: RecordedPool) -> None:
        """A new pool starts empty, since the daemon of the replay decides what to buy."""
        pool = recorded.pool if self._trial.settings.options.catalogue else replace(recorded.pool, pattern="")
        if limits := self._trial.settings.options.pool_limits.get(pool.name):
            pool = replace(pool, min_size=limits[0], max_size=limits[1])
        self.pools[pool.name], self._bound = pool, None
        # The daemon must go by the price that is metered, and by the provision time of the settings that are tried.
        declared = replace(pool, price_is_estimate=False, provision_time=None)
        self._cloud.put_pool(declared, most_leaving=recorded.max_surge + 1)

    def _put_object(self, name: str, obj: Obj | None) -> None:
        try:
            if obj:
                self._objects[name] = put_object(self._store, obj)
            elif (known := self._objects.pop(name, None)) and known[0] is not kinds.NAMESPACE:
                self._store.delete(*known)
        except ApiError as error:
            self._warnings.add(f"skipped {name}: {error}")
        self._bound = None
        self._bound_is_due.set()

    def _count_machines(self, pool: CloudPool) -> None:
        declared, phases = pool.declared, [machine.phase for machine in pool.machines.values()]
        if declared.name not in self.pools:
            self.pools[declared.name], self._bound = declared, None
        booting = phases.count(CloudPhase.BOOTING) + phases.count(CloudPhase.STARTING)
        cost = declared.price * max(declared.prepaid, pool.billed)
        for figure, value in (("machines", pool.billed), ("cost", cost), (waste.BOOTING, declared.price * booting)):
            self._by_pool[figure][declared.name] = value
            self.meter.set(f"{figure} {declared.name}", value)
            self.meter.set(figure, sum(self._by_pool[figure].values()))
        self._bound_is_due.set()

    def _count_pods(self) -> None:
        self.meter.set("running", self.pods.running.total())
        self.meter.set("waiting", self.pods.waiting)
        self._bound_is_due.set()

    def _note(self, event: journal.Event) -> None:
        if isinstance(event, journal.Evicted):
            self.evictions += not event.pod.template.is_daemon
        elif isinstance(event, journal.Bought):
            self.bought += event.count
        elif isinstance(event, journal.BackedOff):
            self._warnings.add(f"pool {event.pool.name} was backed off after {event.code}")
        elif isinstance(event, journal.Errored) and getattr(event.error, "status", 0) not in (404, 409):
            self._warnings.add(f"{event.activity} failed: {event.error}")
        elif isinstance(event, journal.Planned):
            if event.unneeded != self._unneeded:
                self._unneeded = event.unneeded
                self._bound_is_due.set()
            # Those about a pool say that it differs from its template, which is no news of a made-up one.
            for warning in (each for each in event.plan.warnings if not each.object.startswith("Pool ")):
                self._warnings.add(f"{warning.object}: {warning.message}")

    async def _follow_bound(self, seen: Snapshot) -> None:
        """Also meters where the rest of the cost goes. `seen` is the daemon's cache."""
        clock, pause = self._plane.clock, (self._recording.end - self._recording.start) / _MOST_BOUNDS
        turn = 0.0
        while True:
            self._bound_is_due.clear()
            if (price := self._least_price()) is not None:
                self.meter.set("bound", price)
            cluster, options = seen.at(clock.now()), self._trial.settings.options
            causes = waste.unused(self._cloud.pools.values(), cluster, self.pods.running, self._unneeded, options)
            for cause, price in causes.items():
                self.meter.set(cause, price)
            await self._bound_is_due.wait()
            # Turns that a quiet time has left unused are saved up, so that rare changes are followed at once.
            turn = max(turn, clock.now() - _BOUNDS_IN_A_ROW * pause) + pause
            await asyncio.sleep(max(turn - clock.now(), min(pause, 1.0)))

    def _least_price(self) -> float | None:
        if self._bound is None:
            sets, nodes = (self._store.objects[kind] for kind in (kinds.DAEMON_SET, kinds.NODE))
            specs = (each["spec"]["template"] for each in sets.values())
            daemons = [admit(Snapshot(), spec, "default", "x", None).template for spec in specs]
            others = [node_from(nodes[key]) for kind, key in self._objects.values() if kind is kinds.NODE]
            patterns = (pool for pool in self.pools.values() if pool.types)
            offers = [each for pool in patterns for each in offers_of(pool, self._trial.settings.options).values()]
            self._bound = Bound([*self.pools.values(), *best_for_their_price(offers, daemons)], daemons, others)
        return self._bound.least_price(self.pods.running, {name: pool.size for name, pool in self._cloud.pools.items()})

    async def _show_progress(self, on_progress: Callable[[float], None]) -> None:
        pause = math.ceil((span := self._recording.end - self._recording.start) / 200)
        while True:
            await asyncio.sleep(pause)
            on_progress((self._plane.clock.now() - self._recording.start) / span)


def with_tried_price(pool: Pool, trial: Trial) -> Pool:
    price = find_price(trial.prices, pool.instance_type, pool.places, pool.capacity_type)
    if price is None and pool.price_is_estimate:
        price = trial.settings.options.price_of(pool.instance_type, pool.places, pool.capacity_type)
    return pool if price is None else replace(pool, price=price, price_is_estimate=False)


def _changes(entry: Entry, given: Mapping[str, _T | None], known: Iterable[str]) -> dict[str, _T | None]:
    """What the entry gives, by name. One that describes the whole cluster also has None for all that it leaves out."""
    gone = known if entry.version else ()
    return {**dict.fromkeys(gone), **given}
