"""Waiting for a condition, with a deadline that is generous enough for a busy machine."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from autoscaler.virtual.loop import is_virtual

_PAUSE = 0.05
_LONGEST_PAUSE = 0.25


async def eventually(check: Callable[[], Any], what: str = "", timeout: float | None = None) -> Any:
    """Call `check`, which may be async, until it gives something true, and return that.

    The default `timeout` is 90 seconds. In virtual time, where a machine takes minutes to boot, it is an hour.
    """
    loop, virtual = asyncio.get_running_loop(), is_virtual()
    if timeout is None:
        timeout = 3600.0 if virtual else 90.0
    started = loop.time()
    while True:
        asked = loop.time()
        result = check()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        if (waited := loop.time() - started) > timeout:
            raise TimeoutError(f"waited {timeout:.0f} s for {what or check}")
        if virtual:  # Each look costs real time, so a long wait looks less often: at least once a second.
            await asyncio.sleep(min(_PAUSE + waited / 100, 1.0))
        else:  # A check that sends requests is made less often, so as not to slow down what it waits for.
            await asyncio.sleep(min(_PAUSE + 10 * (loop.time() - asked), _LONGEST_PAUSE))
