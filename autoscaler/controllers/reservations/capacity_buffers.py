"""Keeps each CapacityBuffer's status true. The planner finds the room."""

import asyncio
from dataclasses import dataclass

import structlog

from autoscaler.controllers.answers import Yes, unexpected
from autoscaler.controllers.commands import Executor, SetBufferStatus
from autoscaler.controllers.reservations.conditions import StatusCondition, changed_conditions
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.kube.writes import for_each
from autoscaler.model import kinds
from autoscaler.model.clock import NEVER
from autoscaler.model.kinds import get_path, key_of
from autoscaler.model.plan import Plan
from autoscaler.model.words import count
from autoscaler.planning.state.capacity_buffers import ACTIVE, CapacityBuffer, capacity_buffers
from autoscaler.runtime.journal import Event, Planned
from autoscaler.runtime.plans import LatestPlans
from autoscaler.runtime.runner import Controller

_log = structlog.get_logger()
_RETRY = 30.0


@dataclass(eq=False)
class CapacityBufferController(Controller):
    activity = "capacity buffers"

    cache: ClusterCache
    plans: LatestPlans
    executor: Executor

    def notice(self, event: Change | Event) -> None:
        # Whatever changes a buffer's size or its room also leads to a plan.
        if isinstance(event, Planned) and self.cache.live.of(kinds.CAPACITY_BUFFER):
            self.trigger.fire()

    def pause_after(self, seconds: float) -> float:
        return max(0.5, min(4 * seconds, 10))

    async def reconcile(self, now: float) -> float:
        if not (self.cache.live.of(kinds.CAPACITY_BUFFER) and (planned := self.plans.scale_up)):
            return NEVER
        buffers = await asyncio.to_thread(capacity_buffers, self.cache.snapshot())
        are_written = await for_each(buffers.values(), lambda buffer: self._write(buffer, planned.plan, now))
        return NEVER if all(are_written) else now + _RETRY

    async def _write(self, buffer: CapacityBuffer, plan: Plan, now: float) -> bool:
        template = get_path(buffer.template, "metadata", default={})
        fields = {
            "replicas": None if buffer.problem else len(buffer.placeholders),
            "provisioningStrategy": ACTIVE,
            "podTemplateRef": {"name": template["name"]} if template else None,
            "podTemplateGeneration": template.get("generation"),
        }
        changed = changed_conditions(buffer.obj, self._conditions(buffer, plan), now)
        if not changed and all(get_path(buffer.obj, "status", name) == value for name, value in fields.items()):
            return True
        answer = await self.executor.execute(SetBufferStatus(buffer.obj, changed, fields))
        if problem := unexpected(answer):
            _log.warning("cannot write a status", capacity_buffer=key_of(buffer.obj), cause=problem)
        return isinstance(answer, Yes)

    def _conditions(self, buffer: CapacityBuffer, plan: Plan) -> list[StatusCondition]:
        if buffer.problem:
            return [
                StatusCondition(name, "False", "InvalidSpec", buffer.problem)
                for name in ("ReadyForProvisioning", "Provisioning")
            ]
        keys = [pod.key for pod in buffer.placeholders]
        ready = StatusCondition(
            "ReadyForProvisioning", "True", "Resolved", f"it asks for room for {count(len(keys), 'pod')}"
        )
        if why := next((plan.unreserved[key] for key in keys if key in plan.unreserved), None):
            return [ready, StatusCondition("Provisioning", "False", why.reason.value, why.message)]
        places = [plan.reserved.get(key, "") for key in keys]
        if missing := sum(node not in self.cache.live.nodes or node in plan.arriving for node in places):
            waiting = f"waiting for room for {count(missing, 'pod')}"
            return [ready, StatusCondition("Provisioning", "False", "RequiresNewCapacity", waiting)]
        return [
            ready,
            StatusCondition("Provisioning", "True", "FitsExistingCapacity", "the cluster has all of its room"),
        ]
