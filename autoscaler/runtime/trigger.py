"""Decides when a controller reconciles next. Many requests before that moment make one reconcile."""

import asyncio
from contextlib import suppress

from autoscaler.model.clock import NEVER

# In batch windows, so that a steady trickle of pods cannot put off their machines for ever.
_LONGEST_BATCH = 5
_LEAST_SHARE = 0.05


class Trigger:
    """Its times are the event loop's, which is virtual in virtual time."""

    def __init__(self) -> None:
        self._moved = asyncio.Event()
        self._reset()

    def _reset(self) -> None:
        self._urgent = False
        self._due = self._batch_due = self._batch_limit = NEVER

    def fire(self) -> None:
        self._urgent = True
        self._moved.set()

    def fire_in(self, seconds: float) -> None:
        """No later than that, unless a batch is being gathered."""
        if (due := asyncio.get_running_loop().time() + seconds) < self._due:
            self._due = due
            self._moved.set()

    def batch(self, window: float, passed: float = 0.0) -> None:
        """Fire once this has not been called for `window` seconds, of which some have `passed` already."""
        now = asyncio.get_running_loop().time()
        self._batch_limit = min(self._batch_limit, now + _LONGEST_BATCH * window)
        self._batch_due = min(self._batch_limit, now + max(window - passed, window * _LEAST_SHARE))
        self._moved.set()

    async def wait(self) -> None:
        while not self._urgent:
            due = self._due if self._batch_due == NEVER else self._batch_due
            self._moved.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(None if due == NEVER else due):
                    await self._moved.wait()
                continue
            break
        self._reset()
