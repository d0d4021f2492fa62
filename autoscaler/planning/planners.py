"""Shares the planners between controllers. Each planner runs a scheduler, so a second one starts only if it must."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from autoscaler.model.clock import Clock
from autoscaler.model.options import Options
from autoscaler.planning.planner import Planner

# The longest that pending pods queue behind scale-down.
_PATIENCE = 2.0


class Planners:
    """Take the snapshot inside the `async with`. One taken before would grow old in the queue."""

    def __init__(self, clock: Clock, main: Planner, spare: Planner) -> None:
        self.main, self.spare = main, spare
        self._clock = clock
        self._lock = asyncio.Lock()
        self._was_slow = False

    def reconfigure(self, options: Options) -> None:
        self.main.options = self.spare.options = options

    @asynccontextmanager
    async def for_scale_down(self) -> AsyncIterator[Planner]:
        async with self._lock:
            started = self._clock.monotonic()
            yield self.main
            self._was_slow = self._clock.monotonic() - started > 2 * _PATIENCE

    @asynccontextmanager
    async def for_scale_up(self) -> AsyncIterator[Planner]:
        has_main = False
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if self._was_slow else _PATIENCE):
                has_main = await self._lock.acquire()
        try:
            yield self.main if has_main else self.spare
        finally:
            if has_main:
                self._lock.release()
