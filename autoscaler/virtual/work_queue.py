"""The work queue of a simulated controller. A test can pause it or slow it down."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from autoscaler.kube.client import ApiError
from autoscaler.model.errors import ClusterError, InputError

_log = structlog.get_logger()

Act = Callable[[str], Awaitable[float | None]]
"""Brings one object in order, and returns the seconds after which to look again, if it should."""


class WorkQueue:
    def __init__(self, name: str, act: Act, *, workers: int = 8, lag: float = 0.0) -> None:
        self.name = name
        self.lag = lag
        """Seconds between a change and this step's look at it."""
        self.active: set[str] = set()
        self.crashes: list[str] = []
        self._act, self._workers = act, workers
        self._queue: asyncio.Queue[str] = asyncio.Queue()
        self._due: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._complaints: dict[str, str] = {}
        self._holders: set[str] = set()
        self._open = asyncio.Event()
        self._open.set()

    def wake(self, key: str) -> None:
        if key and key not in self._due:
            self._due.add(key)
            if key not in self.active:
                self._enqueue(key)

    def wake_sleepers(self) -> None:
        for key in [*self._timers, *self.active]:
            self.wake(key)

    @property
    def is_idle(self) -> bool:
        return not self.active and not (self._due and self._open.is_set())

    def pause(self, holder: str = "") -> None:
        """Passes that are under way still end. Changes are remembered for later."""
        self._holders.add(holder)
        self._open.clear()

    def resume(self, holder: str = "") -> None:
        self._holders.discard(holder)
        if not self._holders:
            self._open.set()

    async def run(self) -> None:
        try:
            await asyncio.gather(*(self._work() for _ in range(self._workers)))
        finally:
            for timer in self._timers.values():
                timer.cancel()

    def _enqueue(self, key: str) -> None:
        asyncio.get_running_loop().call_later(self.lag, self._queue.put_nowait, key)

    async def _work(self) -> None:
        while True:
            key = await self._queue.get()
            await self._open.wait()
            self._due.discard(key)
            self.active.add(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            again = await self._try(key)
            self.active.discard(key)
            if key in self._due:
                self._enqueue(key)
            elif again is not None:
                self._timers[key] = asyncio.get_running_loop().call_later(again, self.wake, key)

    async def _try(self, key: str) -> float | None:
        try:
            return await self._act(key)
        except ClusterError as error:
            status = error.status if isinstance(error, ApiError) else 0
            if status in (400, 422):
                self._complain(key, error)
            return 0.05 if status == 409 else 0.5
        except InputError as error:
            self._complain(key, error)
        except Exception as error:  # Custom kinds have no schema here, so any shape of object can arrive.
            self.crashes.append(f"{self.name} {key}: {error!r}")
            self._complain(key, InputError(f"it is malformed: {error!r}"))
        return None

    def _complain(self, key: str, error: Exception) -> None:
        if self._complaints.get(key) != str(error):
            self._complaints[key] = str(error)
            _log.warning("a simulated controller skips an object", step=self.name, object=key, cause=str(error))
