"""One replica of the real daemon on the in-memory cluster: its controllers, election and planners, but no HTTP port."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, asynccontextmanager, suppress
from typing import Self, TypeVar

from autoscaler.daemon.daemon import Daemon
from autoscaler.daemon.settings import Settings
from autoscaler.kube.cache import ClusterCache
from autoscaler.planning.planner import Planner
from autoscaler.planning.planners import Planners
from autoscaler.providers.protocol import DaemonProvider
from autoscaler.runtime.journal import Event, Leading, Planned
from autoscaler.virtual.cloud import Cloud
from autoscaler.virtual.loop import PROCESS
from autoscaler.virtual.plane import VirtualControlPlane
from autoscaler.virtual.provider import MEMORY, MemoryProvider

_E = TypeVar("_E", bound=Event)
_MOST_EVENTS = 10_000


class BaseReplica(ABC):
    """Use it as an async context manager. Leaving it is a clean stop, unless it has been killed."""

    def __init__(self, plane: VirtualControlPlane, settings: Settings | None = None) -> None:
        self.target = plane.target.connect()
        self.control = self.target if plane.control is plane.target else plane.control.connect()
        self.is_leader = False
        self.plans_made = 0
        self._events: deque[Event] = deque(maxlen=_MOST_EVENTS)
        self._clock, self._settings = plane.clock, settings or Settings()
        self._loop = plane.loop
        self._stack = AsyncExitStack()

    @abstractmethod
    def _open_daemon(self, planners: Planners) -> AbstractAsyncContextManager[Daemon]:
        """A daemon with its provider, whose caches are filling."""

    async def __aenter__(self) -> Self:
        token = PROCESS.set(self)
        try:
            await self._start()
        finally:
            PROCESS.reset(token)
        return self

    async def _start(self) -> None:
        enter, settings = self._stack.enter_async_context, self._settings
        # Virtual pauses cost nothing, while starting a scheduler again takes real time. So they never count as idle.
        main, spare = [await enter(Planner(settings.options, idle_seconds=math.inf)) for _ in range(2)]
        self.daemon = await enter(self._open_daemon(Planners(self._clock, main, spare)))
        self.daemon.journal.subscribe(self._note)
        self._task = asyncio.create_task(self.daemon.run(), name="daemon")
        self._stack.push_async_callback(self._stop)

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def check(self) -> None:
        """Raise what has ended the daemon, if anything has."""
        if self._task.done():
            self._task.result()

    async def kill(self) -> None:
        """Nothing more reaches the cluster, so the Lease is not given up either."""
        self.target.kill()
        self.control.kill()
        await self._stack.aclose()

    async def freeze(self, seconds: float) -> None:
        """It stands still for that long, wherever it is, and then goes on with what it knew."""
        self._loop.freeze(self)
        try:
            await asyncio.sleep(seconds)
        finally:
            self._loop.thaw(self)

    def events(self, kind: type[_E]) -> list[_E]:
        """The latest of that kind in its journal. Plans are not kept, because each holds a snapshot."""
        return [event for event in self._events if isinstance(event, kind)]

    def _note(self, event: Event) -> None:
        if isinstance(event, Planned):
            self.plans_made += 1
        else:
            self._events.append(event)
        if isinstance(event, Leading):
            self.is_leader = event.leader

    async def _stop(self) -> None:
        self._task.cancel()
        with suppress(asyncio.CancelledError):
            await self._task


class MemoryReplica(BaseReplica):
    """Its machines come from the in-memory cloud."""

    def __init__(self, plane: VirtualControlPlane, cloud: Cloud, settings: Settings | None = None) -> None:
        super().__init__(plane, settings)
        self._cloud, self._bookmark_period = cloud, plane.bookmark_period

    @asynccontextmanager
    async def _open_daemon(self, planners: Planners) -> AsyncIterator[Daemon]:
        settings, clock = self._settings, self._clock
        cache = ClusterCache(self.target, self.control, "default", MEMORY, clock, bookmark_period=self._bookmark_period)
        async with cache:

            def open_provider(stack: ExitStack) -> DaemonProvider:
                provider = MemoryProvider(self._cloud, self.target, cache, clock, settings.options, settings.provider)
                return stack.enter_context(provider.listening())

            yield Daemon(
                settings=settings,
                clock=clock,
                target=self.target,
                control=self.control,
                cache=cache,
                planners=planners,
                open_provider=open_provider,
            )
