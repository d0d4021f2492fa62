"""The week's scenario: two replicas of the daemon in virtual time, a daily load, and troubles that overlap."""

import asyncio
import math
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial

import structlog

from autoscaler.daemon.settings import Settings
from autoscaler.kube.lease import LeaseSettings
from autoscaler.model import kinds
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import GPU, labels_of
from autoscaler.model.options import Consolidate, Options
from autoscaler.reporting.logs import JournalLog
from autoscaler.runtime.journal import Errored, Event
from autoscaler.sandbox import gardener
from autoscaler.sandbox.builders import GPU_TAINT, make, pod_template, workload
from autoscaler.sandbox.faults import FAULT
from autoscaler.sandbox.mcm.terms import UPDATE_RESULT
from autoscaler.sandbox.replica import Replica
from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.virtual.client import Request
from autoscaler.virtual.objects import name_of
from autoscaler.virtual.plane import VirtualControlPlane
from benchmarks import buying, gangs
from benchmarks.invariants import pending_pods
from benchmarks.moves import SOLO_APP, WINDOW, MoveChecks
from benchmarks.scenario import POOL_SETTINGS, POOLS, Scenario, insist, pool_faults
from benchmarks.waits import ELASTIC_APP, EVERYTHING, GPU_APP, GPU_POOL, GPU_POOL_SETTINGS, Waits

MINUTE, HOUR, DAY = 60, 3600, 86400
MCM_RELEASES = ("v0.57.0", "v0.60.2", "v0.60.3", "v0.61.3", "v0.62.1")
"""One of each way to name a machine for deletion, oldest first."""
LEASE = LeaseSettings(duration=60, renew_deadline=40, retry_period=10)
"""Slower than the default, whose renewals every two seconds would take much of the run's time."""

_PEAKS = {"web": 16, "spread": 6, "batch": 2}
_SCALING_WRITES = ("machinedeployments", "machines", "nodes", "pods", "pods/eviction")
_log = structlog.get_logger()

Trouble = Callable[[], Awaitable[None]]


class Week(Scenario):
    def __init__(self, plane: VirtualControlPlane, sandbox: Sandbox, seed: int) -> None:
        # A silent watch is replaced after 75 seconds, and a slow plan may come on top of that.
        super().__init__(sandbox, seed, staleness=3 * MINUTE)
        self.consolidate = Consolidate.REPACK if seed % 2 else Consolidate.REPLACE
        self.daemons: list[Replica] = []
        self._plane = plane
        self.buying = buying.BuyingChecks(sandbox, self.invariants.report)
        self._buying_troubles = buying.BuyingTroubles(sandbox, self.buying, self.random, self._add_load)
        self._gang_troubles = gangs.GangTroubles(sandbox, self.invariants, self.random, self.buying.is_near_a_limit)
        self._waits = Waits(sandbox, self.invariants.report, self.buying.is_near_a_limit)
        self.moves = MoveChecks(sandbox, self.invariants.report)
        self._bursts = dict.fromkeys([*_PEAKS, GPU_APP], 0) | {ELASTIC_APP: buying.ELASTIC_REPLICAS}
        self._curve = 0.0
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._faults: defaultdict[str, list[str]] = defaultdict(list)
        self._awaiting_writes: deque[tuple[str, asyncio.Future[None]]] = deque()

    def troubles(self) -> dict[str, Trouble]:
        """By name. Each one ends by itself."""
        found: dict[str, Trouble] = {
            fault.partition("=")[0]: partial(self._pool_fault, fault) for fault in pool_faults(delay="8m")
        }
        found |= self._buying_troubles.by_name() | self._gang_troubles.by_name()
        return found | {
            "late-gpu": self._late_gpu,
            "not-ready": self._unready_pool,
            "unready-node": lambda: self._make_unready(self.random.uniform(1, 30) * MINUTE),
            "removal-request": self._request_removal,
            "rollout": self._roll,
            "slow-update": partial(self._update_in_place, "slow-update=5m"),
            "update-fails": partial(self._update_in_place, "update-fails"),
            "freeze": partial(self._freeze_pool, set_only=False),
            "freeze-set-only": partial(self._freeze_pool, set_only=True),
            "mcm-down": partial(self._stop_mcm, silently=False),
            "mcm-silent": partial(self._stop_mcm, silently=True),
            "mcm-upgrade": self._upgrade_mcm,
            "api-outage": self._stop_api,
            "leader-cut-off": self._cut_off_leader,
            "cut-watches": self._cut_watches,
            "silent-watches": self._silence_watches,
            "lost-answers": self._lose_answers,
            "killed-leader": self._kill_leader,
            "frozen-leader": self._freeze_leader,
            "slow-plans": self._slow_plans,
            "pod-quota": self._pod_quota,
        }

    async def run(self, days: int, first_share: float = 1) -> None:
        """After each day the troubles end and the load holds still, until the cluster has come to rest.

        `first_share` of the troubles strike on the first day, and half of them on each later one.
        """
        try:
            await self._set_up()
            for day in range(days):
                await self.sandbox.set_mcm_version(self.random.choice(MCM_RELEASES))
                watching = asyncio.create_task(self._waits.watch())
                try:
                    await self._day(share=0.5 if day else first_share)
                    # Longer than the delay after a purchase and the unneeded time together.
                    await self.invariants.check_rest(self._replicas, quiet_time=2 * HOUR, patience=12 * HOUR)
                finally:
                    watching.cancel()
        finally:
            for daemon in self.daemons:
                await daemon.kill()
        for step in self.sandbox.steps.all:
            for crash in step.crashes:
                self.invariants.report(f"the sandbox failed: {crash}")

    async def _set_up(self) -> None:
        box = self.sandbox
        box.timing.early_deletion = 1  # MCM makes a throw-away machine whenever it could.
        everywhere = [{"operator": "Exists"}]
        await box.apply(workload(kinds.DAEMON_SET, pod_template("agent", "100m", tolerations=everywhere)))
        logs = pod_template("logs", "150m", tolerations=everywhere, nodeSelector={kinds.ZONE: "a"})
        await box.apply(workload(kinds.DAEMON_SET, logs))
        await box.add_pool(GPU_POOL, taints=[GPU_TAINT], **GPU_POOL_SETTINGS, **POOL_SETTINGS)
        await box.deploy(GPU_APP, 0, "2", extra={GPU: "1"}, tolerations=[{"key": GPU, "operator": "Exists"}])
        self._replicas[GPU_APP] = 0
        await gangs.add_gang(box)
        await buying.add_elastic_app(box)
        self._replicas[ELASTIC_APP], self.invariants.prepaid[buying.COMMITTED] = buying.ELASTIC_REPLICAS, 1
        self.buying.watch()
        await self._add_budget("web", maxUnavailable=1)
        box.world.pods.listeners.append(self.moves.notice)
        await super()._set_up()
        await box.deploy(SOLO_APP, 1, "300m", annotations={FAULT: "slow-start=40s"})
        self._replicas[SOLO_APP] = 1

    async def _scale(self, app: str, replicas: int) -> None:
        if replicas > self._replicas[app]:
            self.moves.scaled_at[app] = self._plane.clock.now()
        await super()._scale(app, replicas)

    def summary(self) -> str:
        moves = f"{self.moves.moves} moves, {self.moves.surges} with the successor first"
        return f"{moves}, {self.buying.returned} machines for returns to spot; {super().summary()}"

    async def _start_daemon(self) -> None:
        options = Options(
            consolidate=self.consolidate,
            disruption_window=WINDOW,
            cores_total=(0, buying.MOST_CORES),
            max_price_total=buying.MOST_PRICE,
        )
        settings = Settings(options=options, lease=LEASE)
        if self.daemons:  # The status ConfigMap's heartbeat is as costly, so only the first leader writes one.
            settings = replace(settings, status_config_map="")
        daemon = await Replica(self._plane, self.sandbox.namespace, settings).__aenter__()
        self.daemons.append(daemon)
        daemon.daemon.journal.subscribe(JournalLog())
        daemon.daemon.journal.subscribe(self._check_error)
        daemon.target.link.after = daemon.control.link.after = self._notice_write

    def _check_error(self, event: Event) -> None:
        """Only a lost connection, a lost race or a lost Lease may fail a controller."""
        if isinstance(event, Errored):
            is_expected = isinstance(event.error, ClusterError) and getattr(event.error, "status", 409) in (404, 409)
            if not is_expected:
                self.invariants.report(f"{event.activity} failed: {event.error!r}")

    async def _day(self, share: float) -> None:
        """That share of the troubles strikes, each once."""
        troubles = self.troubles()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_the_sun())
            for name in self.random.sample(list(troubles), round(share * len(troubles))):
                tasks.create_task(self._strike(name, troubles[name], after=self.random.uniform(0, DAY)))

    async def _strike(self, name: str, trouble: Trouble, after: float) -> None:
        await asyncio.sleep(after)
        _log.info("trouble begins", trouble=name)
        self.done[name] += 1
        async with asyncio.TaskGroup() as tasks:
            # Most troubles show only while machines are bought or removed.
            if self.random.random() < 0.5:
                tasks.create_task(self._burst(self.random.choice(list(_PEAKS))))
            await trouble()
            _log.info("trouble ends", trouble=name)

    # The load

    async def _follow_the_sun(self) -> None:
        for moment in range(0, DAY, 30 * MINUTE):
            self._curve = 0.55 - 0.4 * math.cos(2 * math.pi * moment / DAY) + self.random.uniform(-0.05, 0.05)
            await self._apply_load()
            await asyncio.sleep(30 * MINUTE)

    async def _burst(self, app: str) -> None:
        extra = self.random.randint(1, 2 if app == GPU_APP else 8)
        await self._add_load(app, extra)
        await asyncio.sleep(self.random.choice([1, 10, 30, 60]) * MINUTE)
        await self._add_load(app, -extra)

    async def _add_load(self, app: str, pods: int) -> None:
        self._bursts[app] += pods
        await self._apply_load()

    async def _apply_load(self) -> None:
        async with self._locks["load"]:
            for app, extra in self._bursts.items():
                await self._scale(app, round(self._curve * _PEAKS.get(app, 0)) + extra)

    # The cloud

    @asynccontextmanager
    async def _with_fault(self, pool: str, fault: str) -> AsyncIterator[None]:
        async def write() -> None:
            await self.sandbox.set_fault(pool, ",".join(self._faults[pool]))

        _log.info("fault", pool=pool, fault=fault)
        with self._waits.trouble(pool):
            self._faults[pool].append(fault)
            await insist(write)
            yield
            self._faults[pool].remove(fault)
            await insist(write)

    async def _pool_fault(self, fault: str) -> None:
        """In two of the three pools, and with more pods than fit, or the daemon would seldom meet it."""
        first, second = self.random.sample(list(POOLS), 2)
        async with self._with_fault(first, fault), self._with_fault(second, fault):
            added = 0
            while added < 20 and not pending_pods(self.sandbox):
                added += 3
                await self._add_load("batch", 3)
                await asyncio.sleep(2)
            await asyncio.sleep(self.random.uniform(5, 50) * MINUTE)
            await self._add_load("batch", -added)
            if fault.startswith("slow-delete"):  # Until those machines go.
                await asyncio.sleep(HOUR + 30 * MINUTE)

    async def _late_gpu(self) -> None:
        async with self._with_fault(GPU_POOL, "late-gpu=5m"):
            await self._burst(GPU_APP)

    async def _unready_pool(self) -> None:
        """Too short for MCM to delete a node by force, which no budget would survive."""
        async with self._with_fault(self.random.choice(list(POOLS)), "not-ready"):
            await asyncio.sleep(self.random.uniform(1, 4) * MINUTE)

    # MCM

    async def _roll(self) -> None:
        pool = self.random.choice(self._pools_to_update())
        async with self._locks[pool]:
            await insist(gardener.roll, self.sandbox, pool)
            await self._finish_update(pool)

    async def _update_in_place(self, fault: str) -> None:
        pool = self.random.choice(self._pools_to_update())
        async with self._locks[pool], self._with_fault(pool, fault):
            await self._until_mcm_has_seen(pool)
            rolling = self.sandbox.world.pools.objects[pool]["spec"]["strategy"]
            await insist(gardener.update_in_place, self.sandbox, pool)
            await self._finish_update(pool)
            await insist(self.sandbox.patch_pool, pool, {"spec": {"strategy": rolling | {"inPlaceUpdate": None}}})

    async def _until_mcm_has_seen(self, pool: str) -> None:
        """MCM stalls an in-place update that it first sees together with a new size, whoever has set that before."""
        while True:
            deployment = self.sandbox.world.pools.objects[pool]
            if deployment.get("status", {}).get("observedGeneration") == deployment["metadata"]["generation"]:
                return
            await asyncio.sleep(MINUTE)

    async def _finish_update(self, pool: str) -> None:
        """Wait until one MachineSet is left. Meanwhile play the operator, who repairs nodes whose update failed."""
        box, repaired = self.sandbox, {"metadata": {"labels": {UPDATE_RESULT: "successful"}}}
        for _ in range(8 * HOUR // (5 * MINUTE)):
            await asyncio.sleep(5 * MINUTE)
            wanted = box.world.pools.objects[pool]["spec"]["template"]["spec"]["class"]
            if [each["spec"]["template"]["spec"]["class"] for each in box.world.sets.under(pool)] == [wanted]:
                return
            for node in box.nodes(pool):
                if labels_of(node).get(UPDATE_RESULT) == "failed":
                    await insist(box.target.patch, kinds.NODE, None, name_of(node), repaired)
        self.invariants.report(f"the update of pool {pool} never ended")

    async def _freeze_pool(self, *, set_only: bool) -> None:
        """MCM's next check lifts the freeze, so the checks are put off."""
        box, pool = self.sandbox, self.random.choice(list(POOLS))
        frozen = {"metadata": {"labels": {"freeze": "True"}}}
        async with self._locks["freeze"], self._with_fault(pool, "freeze-set-only" if set_only else ""):
            self.invariants.frozen_by_hand.add(pool)
            box.steps.safety.pause("freeze")
            for machine_set in box.world.sets.under(pool):
                await insist(box.world.sets.patch, machine_set, frozen, guarded=False)
            if not set_only:
                await insist(box.patch_pool, pool, frozen)
            await asyncio.sleep(self.random.uniform(1, 15) * MINUTE)
            box.steps.safety.resume("freeze")
            self.invariants.frozen_by_hand.remove(pool)

    async def _stop_mcm(self, *, silently: bool) -> None:
        await self._next_write()
        async with self._locks["mcm"]:
            with self._waits.trouble(EVERYTHING):
                await insist(self.sandbox.stop_mcm, silently=silently)
                await asyncio.sleep(self.random.uniform(0.5, 30) * MINUTE)
                await insist(self.sandbox.start_mcm)

    async def _upgrade_mcm(self) -> None:
        await self._next_write()
        async with self._locks["mcm"]:
            newer = MCM_RELEASES[MCM_RELEASES.index(self.sandbox.world.mcm_version) + 1 :]
            await insist(self.sandbox.set_mcm_version, (newer or MCM_RELEASES[-1:])[0])

    # The API server, and the way to it

    async def _stop_api(self) -> None:
        await self._next_write()
        async with self._locks["api"]:
            with self._waits.trouble(EVERYTHING):
                await self.sandbox.restart_api(self.random.choice([2, 20, 120, 600]))

    async def _cut_off_leader(self) -> None:
        leader = await self._busy_leader()
        self.random.choice([leader.target, leader.control]).link.outage(self.random.choice([2, 20, 120]))

    async def _cut_watches(self) -> None:
        for _ in range(5):
            leader = await self._busy_leader()
            leader.target.link.cut_watches()
            leader.control.link.cut_watches()

    async def _silence_watches(self) -> None:
        leader = await self._busy_leader()
        self.random.choice([leader.target, leader.control]).link.silence_open_watches()

    async def _lose_answers(self) -> None:
        leader = await self._busy_leader()
        for resource in _SCALING_WRITES:
            (leader.control if resource.startswith("machine") else leader.target).link.lose_next_answer(resource)

    async def _pod_quota(self) -> None:
        """No pod can be made, so an evicted one has no successor."""
        async with self._locks["quota"]:
            with self._waits.trouble(EVERYTHING):
                await insist(self.sandbox.apply, make(kinds.QUOTA, "full", "default", spec={"hard": {"pods": "1"}}))
                await self._request_removal()
                await asyncio.sleep(self.random.uniform(5, 30) * MINUTE)
                await insist(self.sandbox.target.delete, kinds.QUOTA, "default", "full")

    # The daemon

    async def _kill_leader(self) -> None:
        async with self._locks["process"]:
            leader = await self._busy_leader()
            self.daemons.remove(leader)
            await leader.kill()
            await self._start_daemon()

    async def _freeze_leader(self) -> None:
        async with self._locks["process"]:
            leader = await self._busy_leader()
            await leader.freeze(self.random.choice([10, 35, 90, 600]))

    async def _slow_plans(self) -> None:
        async with self._locks["plans"]:
            self._plane.loop.thread_time = self.random.uniform(3, 30)
            await asyncio.sleep(self.random.uniform(20, 90) * MINUTE)
            self._plane.loop.thread_time = 0

    async def _busy_leader(self) -> Replica:
        await self._next_write()
        return max(self.daemons, key=lambda daemon: daemon.is_leader)

    async def _next_write(self) -> None:
        """Wait until the daemon is in the middle of something. A moment picked by chance would find it idle."""
        entry = self.random.choice(_SCALING_WRITES), self._plane.loop.create_future()
        self._awaiting_writes.append(entry)
        with suppress(TimeoutError):
            await asyncio.wait_for(entry[1], 2 * HOUR)
        self._awaiting_writes.remove(entry)

    async def _notice_write(self, request: Request) -> None:
        for resource, written in self._awaiting_writes:
            if request.method != "GET" and request.resource == resource and not written.done():
                written.set_result(None)
