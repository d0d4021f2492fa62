"""The one place that reads the time, so that the daemon can also run in virtual time."""

import asyncio
import math
import time

NEVER = math.inf
"""As a moment: there is nothing to wake up for."""


class Clock:
    def now(self) -> float:
        """Seconds since 1970, to compare with the times in objects."""
        return time.time()

    def monotonic(self) -> float:
        """The event loop's time, to measure how long something takes. Setting the system's clock does not move it."""
        return asyncio.get_running_loop().time()


def next_after(now: float, *moments: float) -> float:
    """The earliest of the moments that is still ahead."""
    return min((moment for moment in moments if moment > now), default=NEVER)
