"""Keeps each Reservation's status true. Events are lost in a restart, so it is always rebuilt whole, from the pods."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from autoscaler.controllers.answers import Yes, unexpected
from autoscaler.controllers.commands import Executor, PatchReservationStatus
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.kube.client import ApiError, Client
from autoscaler.kube.writes import for_each
from autoscaler.model import kinds
from autoscaler.model.clock import NEVER, next_after
from autoscaler.model.kinds import Obj, condition_of, get_path, key_of
from autoscaler.model.outages import outage_key
from autoscaler.model.plan import Plan
from autoscaler.model.quantities import format_resources, total
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import format_time
from autoscaler.model.words import count
from autoscaler.planning.state.reservations import Usage, usages
from autoscaler.runtime import journal
from autoscaler.runtime.plans import LatestPlans
from autoscaler.runtime.runner import Controller

_log = structlog.get_logger()
_RESYNC = 30.0


@dataclass(eq=False)
class ReservationController(Controller):
    activity = "reservations"

    target: Client
    cache: ClusterCache
    plans: LatestPlans
    executor: Executor
    _told: dict[str, str] = field(default_factory=dict)
    """For each unreadable Reservation, the fault that its status already names."""

    def notice(self, event: Change | journal.Event) -> None:
        if isinstance(event, Change) and event.kind is kinds.RESERVATION:
            self._told.pop(event.key, None)
            self.trigger.fire()
        elif isinstance(event, Change | journal.Planned) and self.cache.live.of(kinds.RESERVATION):
            self.trigger.fire()

    def pause_after(self, seconds: float) -> float:
        return max(0.5, min(4 * seconds, 10))

    async def reconcile(self, now: float) -> float:
        live = self.cache.live
        unreadable = {key: why.cause for (kind, key), why in live.rejected.items() if kind is kinds.RESERVATION}
        unreadable.pop(outage_key(kinds.RESERVATION), None)  # That is no object.
        if not (unreadable or live.of(kinds.RESERVATION)):
            return NEVER
        snapshot = self.cache.snapshot()
        found = await asyncio.to_thread(usages, snapshot)
        for key, cause in unreadable.items():
            if self._told.get(key) != cause:
                with suppress(ApiError):
                    whole = await self.target.get(kinds.RESERVATION, *key.split("/"))
                    found[key] = Usage(whole, problem=cause, spent=get_path(whole, "status", "usedBy", default=[]))

        async def update(key: str) -> None:
            usage, published = found[key], self.plans.published
            status = _status(usage, snapshot, published.plan if published else None)
            if status == usage.reservation.get("status") or await self._write(usage.reservation, status):
                self._told[key] = usage.problem

        await for_each(found, update)
        self._told = {key: cause for key, cause in self._told.items() if key in unreadable}
        return next_after(now, now + _RESYNC, *(usage.expires for usage in found.values()))

    async def _write(self, reservation: Obj, status: Obj) -> bool:
        # In a merge patch, what is to go has to be named with null.
        patch = dict.fromkeys(reservation.get("status", {})) | status
        if "allocated" in status:
            patch["allocated"] = (
                dict.fromkeys(get_path(reservation, "status", "allocated", default={})) | status["allocated"]
            )
        answer = await self.executor.execute(PatchReservationStatus(reservation, patch))
        if problem := unexpected(answer):
            # Not raised: a webhook that refuses one object would fail the liveness probe, and a restart cures nothing.
            _log.warning("cannot write a status", reservation=key_of(reservation), cause=problem)
        return isinstance(answer, Yes)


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
    return {name: value for name, value in status.items() if value} | {"unused": len(usage.placeholders)}


def _judge(usage: Usage, snapshot: Snapshot, plan: Plan | None) -> tuple[str, str, str, set[str]]:
    """The phase, its reason and message, and the nodes that hold unused room."""
    if usage.problem:
        return "Invalid", "InvalidSpec", usage.problem, set()
    if usage.is_expired:
        return "Expired", "Expired", f"expired at {format_time(usage.expires)}", set()
    if usage.spent and not (usage.placeholders or usage.waiting):
        return "Used", "Used", f"used once, by {count(len(usage.spent), 'pod')}", set()
    nodes, keys = snapshot.nodes, [pod.key for pod in usage.placeholders]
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
