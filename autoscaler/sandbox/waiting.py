"""Waiting for a condition, with a deadline that is generous enough for a busy machine."""

import asyncio
import inspect
import time
from collections.abc import Callable
from typing import Any


async def eventually(check: Callable[[], Any], what: str = "", timeout: float = 90.0) -> Any:
    """Call `check`, which may be async, until it gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while True:
        result = check()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:.0f} s for {what or check}")
        await asyncio.sleep(0.05)
