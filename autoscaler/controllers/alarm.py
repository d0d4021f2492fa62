"""Decides when a loop runs its next round. With nothing to ring it, the loop sleeps for ever."""

import asyncio
import math
import time
from contextlib import suppress

from autoscaler.providers.clock import Clock

_LONGEST_BATCH = 5
"""In windows, so that a steady trickle of pods cannot put off their machines for ever."""


class Alarm:
    def __init__(self) -> None:
        self._moved = asyncio.Event()
        self._reset()

    def _reset(self) -> None:
        self._urgent = False
        self._due = self._batch_due = self._batch_limit = math.inf

    def ring(self) -> None:
        self._urgent = True
        self._moved.set()

    def ring_in(self, seconds: float) -> None:
        """No later than that, unless a batch is being gathered."""
        if (due := time.monotonic() + seconds) < self._due:
            self._due = due
            self._moved.set()

    def follow(self, clock: Clock) -> None:
        self.ring_in(clock.next - time.time() + 0.01)

    def gather(self, window: float) -> None:
        """Ring once this has not been called for `window` seconds."""
        now = time.monotonic()
        self._batch_limit = min(self._batch_limit, now + _LONGEST_BATCH * window)
        self._batch_due = min(self._batch_limit, now + window)
        self._moved.set()

    async def wait(self) -> None:
        while not self._urgent:
            left = (self._due if self._batch_due == math.inf else self._batch_due) - time.monotonic()
            if left <= 0:
                break
            self._moved.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(None if left == math.inf else left):
                    await self._moved.wait()
        self._reset()
