"""When and for how long nothing is bought from a pool that has failed. It is the same for any provider."""

import dataclasses
import random

from msgspec.structs import replace

from autoscaler.model.clock import next_after
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.times import format_time
from autoscaler.providers.protocol import PoolStatus
from autoscaler.providers.state import Backoff, PoolState, ProviderSettings

# Failures that are less than this apart are one shortage. It outlasts the longest pause between two tries.
_ONE_SHORTAGE = 2 * 24 * 3600


def next_backoff(last: Backoff | None, code: str, message: str, now: float, settings: ProviderSettings) -> Backoff:
    """Doubles with each failure. Jitter keeps a fleet of clusters from asking the cloud again all at once."""
    failures = last.failures + 1 if last and now - last.at < settings.backoff_reset else 1
    longest = min(settings.initial_backoff * 2 ** min(failures - 1, 30), settings.max_backoff)
    pause = longest * random.uniform(0.8, 1.0)
    since = (last.since or last.at) if last and now - last.at < _ONE_SHORTAGE else 0.0
    at, until = round(now, 3), round(now + pause, 3)
    return Backoff(at=at, until=until, failures=failures, code=code, message=message[:500], since=since)


def apply_backoff(pool: Pool, status: PoolStatus, now: float) -> tuple[Pool, PoolStatus]:
    """Stops the pool from growing while a stored backoff lasts, or while it has a failing machine.

    Only the pool's own failures count. Another of the same type and zone may have another stock, or image.
    """
    if gangs := {name: _for_gang(name, each) for name, each in status.state.gang_backoffs.items() if now < each.until}:
        pool = replace(pool, gang_backoffs=gangs)
    backoff = status.state.backoff
    if backoff and status.state.is_backed_off(now):
        code, message, until = backoff.code, backoff.message, f"until {format_time(backoff.until)} "
    elif status.failures:
        code, message, until = status.failures[0].code, status.failures[0].message, ""
    else:
        return pool, status
    # Withdrawing a failed order may freeze the pool for a minute, which must not hide the cloud's words.
    if pool.no_growth is None or pool.no_growth.reason is Code.FROZEN:
        reason = Reason(Code.BACKED_OFF, f"pool {pool.name} is backed off {until}after {code}: {message}")
        pool = replace(pool, no_growth=reason, backoff_code=code)
    # The end of a freeze would not let this pool grow, so no pod should wait for that.
    return pool, dataclasses.replace(status, frozen_since=None)


def _for_gang(name: str, backoff: Backoff) -> Reason:
    until = format_time(backoff.until)
    return Reason(Code.BACKED_OFF, f"{name} gave its machines back, and gets none until {until}: {backoff.message}")


def backoff_end(state: PoolState, now: float) -> float:
    """When `apply_backoff` gives another answer for the same pool."""
    return next_after(now, *(each.until for each in (state.backoff, *state.gang_backoffs.values()) if each))
