"""Runs one daemon on an in-memory cluster, while the entries of a history take effect."""

import asyncio
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from dataclasses import replace as replace_fields
from itertools import chain

from msgspec.structs import replace

from autoscaler.daemon.settings import Settings
from autoscaler.kube.client import ApiError
from autoscaler.kube.lease import LeaseSettings
from autoscaler.model import kinds
from autoscaler.model.admission import admit
from autoscaler.model.capacity_types import find_price
from autoscaler.model.kinds import Kind, Obj
from autoscaler.model.nodes import node_from
from autoscaler.model.pools import Pool
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.sim_nodes import fits
from autoscaler.replay.bound import least_price
from autoscaler.replay.meter import Meter
from autoscaler.replay.objects import put_object, put_pool
from autoscaler.replay.pods import PodPlayer
from autoscaler.replay.source import Recording, Warnings
from autoscaler.reporting.history.entries import HEARTBEAT, Entry, RecordedPool, Shape
from autoscaler.runtime import journal
from autoscaler.sandbox.replica import Replica
from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.sandbox.world import Pace
from autoscaler.virtual.loop import run
from autoscaler.virtual.objects import name_of
from autoscaler.virtual.plane import VirtualControlPlane

_WARM_UP = 300.0
# There is no rival, and a renewal every two seconds would take much of the run's time.
_LEASE = LeaseSettings(duration=4 * 86400, renew_deadline=2 * 86400, retry_period=86400)
_MOST_BOUNDS = 5000


@dataclass(frozen=True, kw_only=True)
class Trial:
    """What is tried on a history."""

    settings: Settings
    pace: Pace
    pools: Sequence[Pool] = ()
    """They count over the history's pools of the same name."""
    objects: Mapping[str, Obj] = field(default_factory=dict)
    prices: Mapping[str, float] = field(default_factory=dict)
    """They count over the history's."""


def play(recording: Recording, trial: Trial, warnings: Warnings, on_progress: Callable[[float], None]) -> "Player":
    """`on_progress` hears how many seconds have been played."""

    async def main() -> Player:
        options = trial.settings.options
        minor = options.kubernetes_version or recording.kubernetes_version
        async with VirtualControlPlane(minor=minor, options=options) as plane, Sandbox(plane, timing=Pace()) as sandbox:
            player = Player(plane, sandbox, recording, trial, warnings)
            if minor not in ("", plane.minor):
                warnings.add(
                    f"the history is of Kubernetes {minor}, but the nearest scheduler that we have is {plane.minor}"
                )
            await player.run(on_progress)
            return player

    return run(main(), start=recording.start - _WARM_UP)


class Player:
    def __init__(
        self, plane: VirtualControlPlane, sandbox: Sandbox, recording: Recording, trial: Trial, warnings: Warnings
    ) -> None:
        self.meter = Meter(plane.clock, recording.start, recording.end)
        self.pods = PodPlayer(plane.target.store, self._count_pods, warnings.add)
        self.pools: dict[str, Pool] = {}
        self.evictions = self.bought = 0
        self._plane, self._sandbox, self._store = plane, sandbox, plane.target.store
        self._recording, self._trial, self._warnings = recording, trial, warnings
        self._objects: dict[str, tuple[Kind, str]] = {}
        self._shapes: dict[str, Shape] = {}
        self._bound_is_due = asyncio.Event()

    async def run(self, on_progress: Callable[[float], None]) -> None:
        entries = self._recording.entries()
        first = next(entries)
        await self._warm_up(first)
        settings = replace_fields(self._trial.settings, lease=_LEASE, status_config_map="", recommend_only=False)
        async with Replica(self._plane, self._sandbox.namespace, settings) as replica:
            replica.daemon.journal.subscribe(self._note)
            chores = [asyncio.create_task(chore) for chore in (self._follow_bound(), self._look_after(on_progress))]
            try:
                await self._play(chain([first], entries), replica)
            finally:
                for chore in chores:
                    chore.cancel()
            for chore in chores:
                if chore.done():
                    chore.result()
        on_progress(self._recording.end - self._recording.start)

    async def _warm_up(self, first: Entry) -> None:
        """Bring up the machines that were there when the history began."""
        box = self._sandbox
        box.world.machines.listeners.append(self._count_machines)
        for pool in self._trial.pools:
            recorded = first.pools.get(pool.name) or RecordedPool(pool=pool)
            size = sum(node.pool == pool.name for node in first.nodes) if first.version else pool.size
            self._put_pool(replace(recorded, pool=pool), size)
        self._put_surroundings(first)
        for name, obj in self._trial.objects.items():
            self._put_object(name, obj)
        await self._sleep_until(self._recording.start)
        vars(box.timing).update(vars(self._trial.pace))

    async def _play(self, entries: Iterator[Entry], replica: Replica) -> None:
        is_first = True
        for entry in entries:
            self.meter.count_time(not entry.version or entry.at - self._plane.clock.now() < 3 * HEARTBEAT)
            await self._sleep_until(entry.at)
            self.meter.count_time(True)
            self._plane.check()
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
        nodes = {name: list(map(name_of, self._sandbox.nodes(name))) for name in self.pools}
        for recorded in first.nodes:
            pool, was = self.pools.get(recorded.pool), first.pools.get(recorded.pool)
            # The pods of a pool that is tried with smaller machines are left to the scheduler.
            if (
                pool
                and was
                and nodes[pool.name]
                and fits({n: was.pool.capacity.get(n, 0) for n in pool.capacity}, pool.capacity)
            ):
                self.pods.bind(nodes[pool.name].pop(), recorded.pods)
            elif recorded.node in self._store.objects[kinds.NODE]:
                self.pods.bind(recorded.node, recorded.pods)

    def _put_surroundings(self, entry: Entry) -> None:
        tried = {pool.name for pool in self._trial.pools}
        pools: dict[str, RecordedPool | None] = dict.fromkeys(self.pools if entry.version else ())
        for name, recorded in (pools | entry.pools).items():
            if name in tried:
                continue
            if recorded:
                pool = recorded.pool
                price = find_price(self._trial.prices, pool.instance_type, pool.zone, pool.capacity_type)
                pool = pool if price is None else replace(pool, price=price, price_is_estimate=False)
                self._put_pool(replace(recorded, pool=pool), sum(node.pool == name for node in entry.nodes))
            elif name in self.pools:
                self._put_pool(RecordedPool(pool=replace(self.pools[name], min_size=0, max_size=0, prepaid=0)), 0)
        objects: dict[str, Obj | None] = dict.fromkeys(self._objects if entry.version else ())
        for name, obj in (objects | entry.objects).items():
            if name not in self._trial.objects:
                self._put_object(name, obj)

    def _put_pool(self, recorded: RecordedPool, size: int) -> None:
        pool = recorded.pool
        if limits := self._trial.settings.options.pool_limits.get(pool.name):
            pool = replace(pool, min_size=limits[0], max_size=limits[1])
        # A pool that appears later starts empty, since the daemon of the replay decides what to buy.
        size = min(size, pool.max_size) if self._plane.clock.now() < self._recording.start else 0
        self.pools[pool.name] = pool
        put_pool(self._store, self._sandbox.namespace, replace(recorded, pool=pool), size)
        self._count_machines({})

    def _put_object(self, name: str, obj: Obj | None) -> None:
        try:
            if obj:
                self._objects[name] = put_object(self._store, obj)
            elif (known := self._objects.pop(name, None)) and known[0] is not kinds.NAMESPACE:
                self._store.delete(*known)
        except ApiError as error:
            self._warnings.add(f"skipped {name}: {error}")
        self._bound_is_due.set()

    def _count_machines(self, _: Obj) -> None:
        counts = {name: len(self._sandbox.world.machines_of(name)) for name in self.pools}
        self.meter.set("machines", sum(counts.values()))
        self.meter.set("cost", sum(pool.price * max(pool.prepaid, counts[name]) for name, pool in self.pools.items()))

    def _count_pods(self) -> None:
        self.meter.set("running", self.pods.running.total())
        self.meter.set("waiting", self.pods.waiting)
        self._bound_is_due.set()

    def _note(self, event: journal.Event) -> None:
        if isinstance(event, journal.Evicted):
            self.evictions += not event.pod.template.is_daemon
        elif isinstance(event, journal.Bought):
            self.bought += event.count
        elif isinstance(event, journal.Errored) and getattr(event.error, "status", 0) not in (404, 409):
            self._warnings.add(f"{event.activity} failed: {event.error}")
        elif isinstance(event, journal.Planned):
            # Those about a pool say that it differs from its template, which is no news of a made-up one.
            for warning in (each for each in event.plan.warnings if not each.object.startswith("Pool ")):
                self._warnings.add(f"{warning.object}: {warning.message}")

    async def _follow_bound(self) -> None:
        sets, nodes = (self._store.objects[kind] for kind in (kinds.DAEMON_SET, kinds.NODE))
        while True:
            self._bound_is_due.clear()
            daemons = [
                admit(Snapshot(), each["spec"]["template"], "default", "x", None).template for each in sets.values()
            ]
            others = [node_from(nodes[key]) for kind, key in self._objects.values() if kind is kinds.NODE]
            sizes = self._sandbox.sizes()
            pools = [replace(pool, size=sizes.get(name, 0)) for name, pool in self.pools.items()]
            if (price := least_price(self.pods.running, pools, daemons, others)) is not None:
                self.meter.set("bound", price)
            await asyncio.sleep((self._recording.end - self._recording.start) / _MOST_BOUNDS)
            await self._bound_is_due.wait()

    async def _look_after(self, on_progress: Callable[[float], None]) -> None:
        pause = min(3600, math.ceil((self._recording.end - self._recording.start) / 1000))
        while True:
            await asyncio.sleep(pause)
            self._sandbox.history.clear()  # It would grow with the length of the run.
            on_progress(self._plane.clock.now() - self._recording.start)
