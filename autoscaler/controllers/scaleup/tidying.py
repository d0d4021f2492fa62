"""Lets the provider finish what needs several writes, whoever began it. It waits for no plan and no pause."""

from dataclasses import dataclass

from autoscaler.controllers.commands import Executor, Tidy, execute_if_permitted
from autoscaler.kube.cache import Change
from autoscaler.model import kinds
from autoscaler.model.clock import NEVER
from autoscaler.providers.protocol import DaemonProvider
from autoscaler.runtime.journal import Event
from autoscaler.runtime.runner import Controller

_RETRY = 10.0


@dataclass(eq=False)
class TidyController(Controller):
    activity = "tidying"

    provider: DaemonProvider
    executor: Executor

    def notice(self, event: Change | Event) -> None:
        if isinstance(event, Change) and (event.kind in self.provider.kinds or event.kind is kinds.SETTINGS_MAP):
            self.trigger.fire_in(0.3)

    async def reconcile(self, now: float) -> float:
        if not self.provider.inventory().needs_tidying:
            return NEVER
        await execute_if_permitted(self.executor, [Tidy()])
        return now + _RETRY
