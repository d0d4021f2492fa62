"""Runs controllers. It alone retries them, holds them while the cache is stale, and reports on their health."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import structlog

from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.model.clock import Clock
from autoscaler.providers.protocol import Refused
from autoscaler.runtime.health import STALE_CACHE, Brakes, Liveness
from autoscaler.runtime.journal import Errored, Event, Journal
from autoscaler.runtime.trigger import Trigger

_log = structlog.get_logger()

RETRY = 2.0
_LONGEST_RETRY = 30.0


class Controller(ABC):
    activity: ClassVar[str]
    """Its name in logs and probes. It is public, as the label `type` of the metric `errors_total`."""
    needs_fresh_cache: ClassVar[bool] = True

    @cached_property
    def trigger(self) -> Trigger:
        return Trigger()

    @abstractmethod
    def notice(self, event: Change | Event) -> None:
        """Hears every change in the cache and every event in the journal, and fires `trigger` for those that matter."""

    @abstractmethod
    async def reconcile(self, now: float) -> float:
        """Do what is due, and return when to look again if nothing changes. It never waits for the cluster."""

    def pause_after(self, seconds: float) -> float:
        """The least time between a reconcile that took so long and the next one."""
        return 0.0

    async def stop(self) -> None:  # noqa: B027
        """Undo what must not outlast this leader. It is called once no controller reconciles any more."""


@dataclass(frozen=True)
class Runner:
    clock: Clock
    cache: ClusterCache
    journal: Journal
    liveness: Liveness
    brakes: Brakes
    resync_interval: float

    async def run(self, controllers: Sequence[Controller]) -> None:
        """Until it is cancelled. It returns only once every controller has stopped."""
        with ExitStack() as stack:
            for controller in controllers:
                stack.callback(self.cache.subscribe(controller.notice))
                stack.callback(self.journal.subscribe(controller.notice))
            tasks = {asyncio.create_task(self._loop(each), name=each.activity) for each in controllers}
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                done.pop().result()  # A loop ends only by a bug in this file, and that ends the daemon.
            finally:
                # A cancellation can be swallowed when it meets a timeout, as after a long freeze. So repeat it.
                while tasks := {task for task in tasks if task.cancel()}:
                    await asyncio.wait(tasks, timeout=0.5)
                for controller in controllers:
                    await controller.stop()

    async def _loop(self, controller: Controller) -> None:
        _log.info("controller started", controller=controller.activity)
        while True:
            if controller.needs_fresh_cache:
                await self._wait_until_fresh()
            started = self.clock.monotonic()
            controller.trigger.fire_in(min(await self._reconcile(controller), self.resync_interval))
            await asyncio.sleep(controller.pause_after(self.clock.monotonic() - started))
            await controller.trigger.wait()

    async def _reconcile(self, controller: Controller) -> float:
        """Returns the seconds until the next one."""
        try:
            with self.liveness.reconciling(controller.activity):
                try:
                    wake = await controller.reconcile(self.clock.now())
                except Refused as refusal:
                    _log.info("postponed", cause=str(refusal))
                    return RETRY
        except Exception as error:  # One controller's bug must not stop the others.
            self.journal.record(Errored(activity=controller.activity, error=error))
            return min(RETRY + self.liveness.failing_for(controller.activity), _LONGEST_RETRY)
        # A little late rather than a little early, which would find the timer still running.
        return max(0.0, wake - self.clock.now()) + 0.002

    async def _wait_until_fresh(self) -> None:
        while problems := self.cache.problems():
            self.brakes.set(STALE_CACHE, next(iter(problems.values())))
            await asyncio.sleep(0.2)
        self.brakes.set(STALE_CACHE, "")
