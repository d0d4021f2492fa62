"""Reads what an acting leader has published in its cluster, and finds out whether that leader still runs."""

import asyncio
import time
from contextlib import suppress

from autoscaler.daemon.settings import Settings
from autoscaler.kube.client import ApiError, Client
from autoscaler.kube.election import is_rival
from autoscaler.model import kinds
from autoscaler.model.kinds import Kind, Obj, get_path
from autoscaler.model.times import format_duration, parse_time
from autoscaler.reporting.overview import OVERVIEW_KEY, Overview

# A leader renews its Lease every two seconds, and writes its status once a minute.
_RENEWAL = 4.0
_OLD = 150.0


async def _find(target: Client, kind: Kind, key: str) -> Obj | None:
    namespace, _, name = key.partition("/")
    try:
        return await target.get(kind, namespace, name)
    except ApiError as error:
        if error.status != 404:
            raise
    return None


async def read_overview(target: Client) -> Overview | None:
    text = get_path(await _find(target, kinds.CONFIG_MAP, Settings.status_config_map), "data", OVERVIEW_KEY)
    return Overview.from_json(text, f"data.{OVERVIEW_KEY} of ConfigMap {Settings.status_config_map}") if text else None


async def why_outdated(target: Client, seen: Overview) -> str:
    """Empty if its writer still leads. Our clock may differ from the leader's, so the Lease tells the time."""
    try:
        lease = await _lease(target, seen)
    except ApiError as error:
        if error.status != 403:
            raise
        return _age(seen, time.time())
    holder = lease.get("holderIdentity", "")
    if is_rival(holder):
        return f"The daemon does not act: another autoscaler, {holder}, holds Lease {seen.lease}."
    if not holder:
        return f"The daemon is gone: nobody holds Lease {seen.lease}."
    if holder != seen.leader:
        return f"This news is old: {holder} leads now, and has not published its own yet."
    renewed = parse_time(lease["renewTime"])
    if abs(time.time() - renewed) > _RENEWAL and not await is_renewed(target, seen, lease):
        return f"The daemon is gone: it has not renewed Lease {seen.lease} since {lease['renewTime']}."
    return _age(seen, renewed)


async def _lease(target: Client, seen: Overview) -> Obj:
    return dict(get_path(await _find(target, kinds.LEASE, seen.lease), "spec", default={}))


async def is_renewed(target: Client, seen: Overview, lease: Obj | None = None) -> bool:
    """Whether the Lease changes in the time that a living leader needs for that."""
    lease = lease or await _lease(target, seen)
    with suppress(TimeoutError):
        async with asyncio.timeout(max(_RENEWAL, lease.get("leaseDurationSeconds", 0) / 4)):
            while await _lease(target, seen) == lease:
                await asyncio.sleep(0.25)
            return True
    return False


def _age(seen: Overview, now: float) -> str:
    age = now - parse_time(seen.at)
    return f"This news is old: the leader has not written it for {format_duration(round(age))}." if age > _OLD else ""
