"""What goes wrong. Each seed draws only a few kinds of fault, each with its own rate and its own kind of request.

With every fault at once a drain would seldom get far, and its later steps would never be hit.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import structlog

from autoscaler.kube.client import ApiError
from autoscaler.model import marks
from autoscaler.model.errors import ClusterError
from autoscaler.virtual.client import Link, Request
from autoscaler.virtual.loop import VirtualLoop
from benchmarks.chaos.load import Load
from benchmarks.chaos.provider import Provider
from benchmarks.chaos.replicas import Replicas
from benchmarks.chaos.settings import MISTAKES, STOPS, Edit, Operator

_log = structlog.get_logger()

_REFUSALS = {"500": "InternalError", "429": "TooManyRequests", "401": "Unauthorized"}
_BEFORE_THE_SERVER = (*_REFUSALS, "no connection", "slow", "lands late")
_AFTER_THE_SERVER = ("slow answer", "lost answer", "500 though done")
_MADE_BUT_FAILED = ("lost answer", "500 though done", "lands late")
_LATE = (31, 60)
"""Seconds. The client gives up after 30, and a real API server after 60."""
_CHATTER = ("leases", "events", "configmaps")


@dataclass(frozen=True)
class Rule:
    """That share of these requests meets this fate."""

    requests: str
    fate: str
    share: float

    def __str__(self) -> str:
        return f"{self.fate} for {self.share:.0%} of {self.requests}"


def _is_step_of_a_drain(body: object) -> bool:
    return marks.DETACHED in str(body) or marks.DRAIN_TAINT in str(body)


class Faults:
    def __init__(self, loop: VirtualLoop, load: Load, operator: Operator, provider: Provider, seed: int) -> None:
        self._loop, self._load, self._operator = loop, load, operator
        self._settings_status = 0
        """What a read of a ConfigMap fails with, if anything."""
        self._random = random.Random(f"faults {seed}")
        self._machinery = (provider.pool_kind.plural, provider.machine_kind.plural)
        self._is_over = asyncio.Event()
        self._daemon_wrote, self._drain_wrote = asyncio.Event(), asyncio.Event()
        self._rules = [self._draw_rule() for _ in range(self._random.randint(1, 4))]
        if self._random.random() < 0.35:  # The hardest case: a write that spends something, and seems to have failed.
            requests = self._random.choice(["evictions", "evictions", "writes to the provider"])
            self._rules.append(Rule(requests, self._random.choice(_MADE_BUT_FAILED), self._random.uniform(0.5, 1)))
        chances = {
            self._unready_pods: 0.6,
            self._lagging_watches: 0.4,
            self._broken_watches: 0.3,
            self._lost_leaders: 0.4,
            self._slow_plans: 0.2,
            self._changing_settings: 0.4,
        }
        self._troubles = [trouble for trouble, chance in chances.items() if self._random.random() < chance]

    def __str__(self) -> str:
        troubles = [trouble.__name__.strip("_").replace("_", " ") for trouble in self._troubles]
        return "; ".join([*map(str, self._rules), *troubles])

    def _draw_rule(self) -> Rule:
        """The rarer a kind of request, the larger the share that must be hit."""
        shares = {
            "all requests": (0.01, 0.1),
            "reads": (0.05, 0.3),
            "writes": (0.05, 0.3),
            "dry runs": (0.2, 0.6),
            "evictions": (0.3, 0.9),
            "writes to pods": (0.2, 0.7),
            "writes to nodes": (0.1, 0.5),
            "writes to the provider": (0.2, 0.6),
        }
        requests = self._random.choice(list(shares))
        fate = self._random.choice([*_BEFORE_THE_SERVER, *_AFTER_THE_SERVER])
        return Rule(requests, fate, self._random.uniform(*shares[requests]))

    async def strike(self, replicas: Replicas, seconds: float) -> None:
        """Returns when that time is up, and each trouble that had begun has ended."""
        self._loop.call_later(seconds, self._is_over.set)
        async with asyncio.TaskGroup() as tasks:
            for trouble in self._troubles:
                tasks.create_task(self._repeat(trouble, replicas))
            await self._is_over.wait()

    async def _repeat(self, trouble: Callable[[Replicas], Awaitable[None]], replicas: Replicas) -> None:
        while not self._is_over.is_set():
            await trouble(replicas)

    # Requests

    def attach(self, link: Link) -> None:
        link.before, link.after = self._before, self._after

    def _kinds_of(self, request: Request) -> set[str]:
        resource = request.resource
        if resource in _CHATTER:
            return {"all requests"}
        if request.method == "GET":
            return {"all requests", "reads"}
        if request.is_dry_run:
            return {"all requests", "writes", "dry runs"}
        if resource == "pods/eviction":
            return {"all requests", "writes", "evictions"}
        target = "the provider" if resource in self._machinery else resource.partition("/")[0]
        return {"all requests", "writes", f"writes to {target}"}

    def _fate_of(self, request: Request, among: tuple[str, ...]) -> str:
        if self._is_over.is_set():
            return ""
        kinds = self._kinds_of(request)
        for rule in self._rules:
            if rule.fate in among and rule.requests in kinds and self._random.random() < rule.share:
                _log.info("fault", fate=rule.fate, request=f"{request.method} {request.path}", dry=request.is_dry_run)
                return rule.fate
        return ""

    async def _before(self, request: Request) -> None:
        fate, action = self._fate_of(request, _BEFORE_THE_SERVER), f"{request.method} {request.path}"
        if self._settings_status and (request.method, request.resource) == ("GET", "configmaps"):
            raise ApiError(self._settings_status, f'{action}: cannot list resource "configmaps"')
        if fate in _REFUSALS:
            raise ApiError(int(fate), f"{action}: {fate} {_REFUSALS[fate]}", reason=_REFUSALS[fate])
        if fate == "no connection":
            raise ClusterError(f"{action}: connection refused")
        if fate:
            seconds = self._random.uniform(*_LATE) if fate == "lands late" else self._slowness()
            if request.method == "GET":
                await asyncio.sleep(seconds)
            else:
                request.delay = seconds

    async def _after(self, request: Request) -> bool:
        if "writes" in self._kinds_of(request):
            self._daemon_wrote.set()
        if request.resource == "pods/eviction" or (not request.is_dry_run and _is_step_of_a_drain(request.body)):
            self._drain_wrote.set()
        fate = self._fate_of(request, _AFTER_THE_SERVER)
        if fate == "slow answer":
            await asyncio.sleep(self._slowness())
        elif fate == "500 though done":
            raise ApiError(500, f"{request.method} {request.path}: 500 etcdserver: request timed out")
        return fate == "lost answer"

    def _slowness(self) -> float:
        return self._random.uniform(0, self._random.choice([1, 5, 25]))

    # Troubles. Each strikes once, and is over when it returns.

    async def _unready_pods(self, _: Replicas) -> None:
        """Of some workloads, one pod or all of them, as when something that they depend on is down."""
        async with asyncio.TaskGroup() as tasks:
            for app in self._random.sample(self._load.apps, self._random.randint(1, 3)):
                tasks.create_task(self._flap(app.name))

    async def _flap(self, app: str) -> None:
        await self._pause(0, 30)
        pods = self._load.pods_of(app)
        if pods and self._random.random() < 0.4:
            pods = [self._random.choice(pods)]
        for pod in pods:
            self._load.set_ready(pod, False)
        await self._pause(2, 45)
        for pod in pods:
            self._load.set_ready(pod, True)

    async def _lagging_watches(self, replicas: Replicas) -> None:
        await self._pause(5, 60)
        resource = self._random.choice(["", "pods", "pods", "nodes", "replicasets", *self._machinery])
        links, seconds = [replica.target.link for replica in replicas.running], self._slowness()
        _log.info("fault", fate="watches lag", resource=resource or "all", seconds=round(seconds, 1))
        for link in links:
            link.lag_watches(seconds, resource)
        await self._pause(30, 180)
        for link in links:
            link.lag_watches(0, resource)

    async def _broken_watches(self, replicas: Replicas) -> None:
        if not await self._busy_moment(20, 120):
            return
        link, fate = replicas.leader.target.link, self._random.choice(["cut watches", "silent watches", "outage"])
        _log.info("fault", fate=fate)
        if fate == "cut watches":
            link.cut_watches(self._random.choice(["", "pods", "nodes"]))
        elif fate == "silent watches":
            link.silence_open_watches()
        else:
            link.outage(self._slowness())

    async def _lost_leaders(self, replicas: Replicas) -> None:
        if not await self._busy_moment(100, 400):
            return
        fate = self._random.choice(["leader killed", "leader killed", "leader stopped", "leader frozen"])
        _log.info("fault", fate=fate)
        if fate == "leader frozen":
            await replicas.leader.freeze(self._random.uniform(2, 40))
        else:
            await replicas.replace(replicas.leader, is_killed=fate == "leader killed")

    async def _slow_plans(self, _: Replicas) -> None:
        self._loop.thread_time = self._random.uniform(0, 5)
        await self._pause(60, 300)
        self._loop.thread_time = 0

    async def _changing_settings(self, replicas: Replicas) -> None:
        """A stop or a mistake, which the daemon may then become unable to read. A last stop may stay for good."""
        if not await self._busy_moment(0, 60, self._random.choice([self._drain_wrote] * 3 + [self._daemon_wrote])):
            return
        edit = self._random.choice(self._random.choice([STOPS, STOPS, MISTAKES, [Edit()]]))
        _log.info("fault", fate="settings edited", edit=edit)
        self._operator.apply(edit)
        if edit.endangers_cap:
            self._load.overflow()
        if edit == Edit() or self._random.random() < 0.2:
            await self._pause(0, 10)
            self._settings_status = self._random.choice([403, 500])
            _log.info("fault", fate="settings unreadable", status=self._settings_status)
            for replica in replicas.running:
                replica.target.link.cut_watches("configmaps")
        await self._pause(*self._random.choice([(0, 5), (30, 60), (30, 90)]))
        self._settings_status = 0
        if not (self._is_over.is_set() and edit in STOPS and edit.data.get("paused") != "true"):
            _log.info("fault", fate="settings mended")
            self._operator.apply(Edit())

    async def _busy_moment(self, soonest: float, latest: float, wrote: asyncio.Event | None = None) -> bool:
        """Waits until shortly after one of the daemon's writes, since at any other time it is likely to be idle.

        Returns False if the time of faults has ended meanwhile.
        """
        await self._pause(soonest, latest)
        wrote = wrote or self._daemon_wrote
        for _ in range(self._random.randint(1, 6 if wrote is self._daemon_wrote else 2)):
            wrote.clear()
            await self._unless_over(wrote.wait())
        await self._pause(0, self._random.choice([0, 1, 10]))
        return not self._is_over.is_set()

    async def _pause(self, shortest: float, longest: float) -> None:
        await self._unless_over(asyncio.sleep(self._random.uniform(shortest, longest)))

    async def _unless_over(self, waiting: Awaitable[object]) -> None:
        waits = [asyncio.ensure_future(waiting), asyncio.ensure_future(self._is_over.wait())]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
