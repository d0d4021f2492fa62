"""Keeps each Reservation's status true. Events are lost in a restart, so it is always rebuilt whole, from the pods."""

import asyncio
import time
from contextlib import suppress

import structlog

from autoscaler.controllers.context import Context
from autoscaler.controllers.journal import Event, Planned
from autoscaler.controllers.marks import for_each, lacks_permission
from autoscaler.kube.cache import Change
from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.model.kinds import Obj, condition_of, get_path, key_of
from autoscaler.model.outages import outage_key
from autoscaler.model.plan import Plan
from autoscaler.model.quantities import format_resources, total
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import format_time
from autoscaler.model.words import count
from autoscaler.planning.reservations import Usage, usages

_log = structlog.get_logger()

_RESYNC = 30.0
_BATCH = 0.5


async def run(context: Context) -> None:
    live, wake = context.cache.live, asyncio.Event()
    told: dict[str, str] = {}  # For each unreadable Reservation, the fault that its status already names.

    def on_change(change: Change) -> None:
        if change.kind is kinds.RESERVATION:
            told.pop(change.key, None)
        if change.kind is kinds.RESERVATION or (change.kind in (kinds.POD, kinds.NODE) and live.of(kinds.RESERVATION)):
            wake.set()

    def on_happening(happening: Event) -> None:
        if isinstance(happening, Planned):
            wake.set()

    unsubscribe = context.cache.subscribe(on_change), context.journal.subscribe(on_happening)
    try:
        while True:
            await context.wait_until_fresh()
            wake.clear()
            started, pause = time.monotonic(), _RESYNC
            with context.attempt("reservations"):
                pause = min(await _reconcile(context, told), _RESYNC)
            await asyncio.sleep(max(_BATCH, min(4 * (time.monotonic() - started), 10)))
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await wake.wait()
    finally:
        for stop in unsubscribe:
            stop()


async def _reconcile(context: Context, told: dict[str, str]) -> float:
    """Returns the seconds until the next expiry."""
    live = context.cache.live
    unreadable = {key: why.cause for (kind, key), why in live.rejected.items() if kind is kinds.RESERVATION}
    unreadable.pop(outage_key(kinds.RESERVATION), None)  # That is no object.
    if not (unreadable or live.of(kinds.RESERVATION)):
        return _RESYNC
    snapshot = context.cache.snapshot()
    found = await asyncio.to_thread(usages, snapshot)
    for key, cause in unreadable.items():
        if told.get(key) != cause:
            with suppress(ApiError):
                reservation = await context.target.get(kinds.RESERVATION, *key.split("/"))
                found[key] = Usage(
                    reservation, problem=cause, spent=get_path(reservation, "status", "usedBy", default=[])
                )

    async def update(key: str) -> None:
        usage = found[key]
        status = _status(usage, snapshot, context.latest.plan if context.latest else None)
        if status == usage.reservation.get("status") or await _write(context, usage.reservation, status):
            told[key] = usage.problem

    await for_each(found, update)
    for key in told.keys() - unreadable.keys():
        del told[key]
    return min((usage.expires - time.time() for usage in found.values() if not usage.is_expired), default=_RESYNC)


async def _write(context: Context, reservation: Obj, status: Obj) -> bool:
    meta = reservation["metadata"]
    cleared = dict.fromkeys(reservation.get("status", {}))
    gone = dict.fromkeys(get_path(reservation, "status", "allocated", default={}))
    allocated = {"allocated": gone | status["allocated"]} if "allocated" in status else {}
    patch = {"metadata": {"resourceVersion": meta["resourceVersion"]}, "status": cleared | status | allocated}
    try:
        written = await context.target.patch(
            kinds.RESERVATION, meta["namespace"], meta["name"], patch, subresource="status"
        )
    except ApiError as error:
        # Not raised: a webhook that refuses one object would fail the liveness probe, and a restart cures nothing.
        if lacks_permission(error):
            context.disable("the status of reservations", error)
        elif error.status not in (404, 409):  # After those, an event follows.
            _log.warning("cannot write a status", reservation=key_of(reservation), cause=str(error))
        return False
    await context.cache.wait_for_write(kinds.RESERVATION, written)
    return True


def _status(usage: Usage, snapshot: Snapshot, plan: Plan | None) -> Obj:
    phase, reason, message, holding = _judge(usage, snapshot, plan)
    last = condition_of(usage.reservation, "Ready")
    ready = "True" if phase == "Available" else "False"
    since = last.get("lastTransitionTime") if last.get("status") == ready else None
    condition = {"type": "Ready", "status": ready, "reason": reason, "message": message}
    allocated = total(pod.template.requests for pod in usage.owners)
    status = {
        "observedGeneration": usage.reservation["metadata"].get("generation"),
        "phase": phase,
        "nodes": sorted({pod.node for pod in usage.owners} | holding),
        "allocated": format_resources(allocated),
        "currentOwners": [{"name": pod.name, "uid": pod.uid} for pod in usage.owners],
        "usedBy": usage.spent,
        "conditions": [condition | {"lastTransitionTime": since or format_time(snapshot.taken_at)}],
    }
    return {name: value for name, value in status.items() if value} | {"unused": len(usage.stand_ins)}


def _judge(usage: Usage, snapshot: Snapshot, plan: Plan | None) -> tuple[str, str, str, set[str]]:
    """The phase, its reason and message, and the nodes that hold unused room."""
    if usage.problem:
        return "Invalid", "InvalidSpec", usage.problem, set()
    if usage.is_expired:
        return "Expired", "Expired", f"expired at {format_time(usage.expires)}", set()
    if usage.spent and not (usage.stand_ins or usage.waiting):
        return "Used", "Used", f"used once, by {count(len(usage.spent), 'pod')}", set()
    nodes, keys = snapshot.of(kinds.NODE), [pod.key for pod in usage.stand_ins]
    if plan is None:  # A new leader has not planned yet. What it finds stands, unless the facts contradict it.
        found = usage.reservation.get("status", {})
        holding = {node for node in found.get("nodes", ()) if node in nodes} if keys else set()
        intact = found.get("phase") == "Available" and len(holding) == len(found.get("nodes", ()))
        missing = 0 if intact and found.get("unused", 0) >= len(keys) else len(keys)
    else:
        places = [plan.reserved.get(key, "") for key in keys]
        holding = {node for node in places if node in nodes and node not in plan.arriving}
        missing = sum(node not in holding for node in places)
        if why := next((plan.unreserved[key] for key in keys if key in plan.unreserved), None):
            return "Pending", why.reason.value, why.message, holding
    if missing := missing + len(usage.waiting):
        return "Pending", "Waiting", f"waiting for room for {count(missing, 'pod')}", holding
    return "Available", "Available", f"{len(usage.owners)} in use, {len(keys)} unused", holding
