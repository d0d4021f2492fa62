"""Answers ProvisioningRequests with cluster-autoscaler's conditions, which Kueue reads. The planner finds the room."""

import asyncio
from dataclasses import dataclass

import structlog

from autoscaler.controllers.answers import Yes, unexpected
from autoscaler.controllers.commands import Executor, SetConditions
from autoscaler.controllers.reservations.conditions import StatusCondition, changed_conditions
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.kube.writes import for_each
from autoscaler.model import kinds
from autoscaler.model.clock import NEVER, next_after
from autoscaler.model.kinds import Obj, key_of
from autoscaler.model.times import format_time
from autoscaler.model.words import count
from autoscaler.planning.state.provisioning_requests import ProvisioningRequest, is_open, open_requests
from autoscaler.runtime.journal import Event, Planned
from autoscaler.runtime.plans import LatestPlans
from autoscaler.runtime.runner import Controller

_log = structlog.get_logger()
_RETRY = 30.0


_ACCEPTED = StatusCondition("Accepted", "True", "Accepted", "shadowscale serves this request")


@dataclass(eq=False)
class ProvisioningRequestController(Controller):
    activity = "provisioning requests"

    cache: ClusterCache
    plans: LatestPlans
    executor: Executor
    _has_open: bool = False

    def notice(self, event: Change | Event) -> None:
        kind = event.kind if isinstance(event, Change) else None
        is_news = kind in (kinds.POD, kinds.POD_TEMPLATE) or (isinstance(event, Planned) and event.quick)
        if kind is kinds.PROVISIONING_REQUEST or (self._has_open and is_news):
            self.trigger.fire()

    def pause_after(self, seconds: float) -> float:
        return max(0.2, min(4 * seconds, 10))

    async def reconcile(self, now: float) -> float:
        self._has_open = any(map(is_open, self.cache.live.of(kinds.PROVISIONING_REQUEST).values()))
        if not self._has_open:
            return NEVER
        requests, planned = await asyncio.to_thread(open_requests, self.cache.snapshot()), self.plans.scale_up
        as_planned = await asyncio.to_thread(open_requests, planned.snapshot) if planned else {}

        async def answer(key: str) -> bool:
            request, seen = requests[key], as_planned.get(key)
            ending = _ending(request, now)
            conditions = [_ACCEPTED, *ending]
            is_same = seen and seen.obj["metadata"].get("uid") == request.obj["metadata"].get("uid")
            if planned and seen and is_same and not ending:
                conditions += _progress(request, seen, planned)
            return await self._write(request.obj, conditions, now)

        retry = NEVER if all(await for_each(requests, answer)) else now + _RETRY
        return next_after(now, retry, *(request.expires for request in requests.values()))

    async def _write(self, obj: Obj, wanted: list[StatusCondition], now: float) -> bool:
        if not (changed := changed_conditions(obj, wanted, now)):
            return True
        answer = await self.executor.execute(SetConditions(obj, changed))
        if problem := unexpected(answer):
            # Not raised: a webhook that refuses one object would fail the liveness probe, and a restart cures nothing.
            _log.warning("cannot write a status", provisioning_request=key_of(obj), cause=problem)
        return isinstance(answer, Yes)


def _ending(request: ProvisioningRequest, now: float) -> list[StatusCondition]:
    """What can be told without a plan."""
    if request.is_provisioned and request.is_consumed:
        return [StatusCondition("BookingExpired", "True", "CapacityBookingConsumed", "all of its pods have been bound")]
    if request.is_provisioned and now >= request.expires:
        return [
            StatusCondition("BookingExpired", "True", "CapacityReservationTimeExpired", "its room is no longer kept")
        ]
    if request.problem and not request.is_provisioned:
        kind, status = ("Failed", "True") if now >= request.expires else ("Provisioned", "False")
        return [StatusCondition(kind, status, "FailedToCreatePods", request.problem)]
    if now >= request.expires:
        return [StatusCondition("Failed", "True", "Expired", f"it had no room by {format_time(request.expires)}")]
    return []


def _progress(request: ProvisioningRequest, seen: ProvisioningRequest, planned: Planned) -> list[StatusCondition]:
    """`seen` is the request as the plan has it."""
    if request.is_provisioned or seen.problem:
        return []
    plan, keys = planned.plan, [pod.key for pod in (*seen.placeholders, *seen.waiting)]
    places, refusals = plan.placements | plan.reserved, plan.unplaced | plan.unreserved
    if refusal := next((refusals[key] for key in keys if key in refusals), None):
        kind, status = ("Provisioned", "False") if request.may_retry or request.may_buy else ("Failed", "True")
        return [StatusCondition(kind, status, "CapacityIsNotFound", refusal.message)]
    nodes = {places.get(key, "") for key in keys}
    if coming := sum(name not in planned.snapshot.nodes or name in plan.arriving for name in nodes):
        return [StatusCondition("Provisioned", "False", "CapacityIsComing", f"waiting for {count(coming, 'machine')}")]
    reason = "CapacityIsProvisioned" if request.may_buy else "CapacityIsFound"
    return [StatusCondition("Provisioned", "True", reason, "the cluster has room for all of its pods")]
