"""The way into planning. It keeps the work on a thread of its own, and the scheduler warm while there is any."""

import asyncio
import math
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Self, TypeVar

from autoscaler.model.errors import SchedulerError
from autoscaler.model.options import Options
from autoscaler.model.plan import DrainProof, Plan
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.core import Pacing, PlannerCore
from autoscaler.planning.scaledown.drain_proof import DrainRequest
from autoscaler.planning.scaleup.earlier_choices import Destination

__all__ = ["Destination", "Pacing", "Planner"]

T = TypeVar("T")

IDLE_SECONDS = 30.0
_TRIES = 3
_ALL_AT_ONCE = Pacing()


class Planner:
    def __init__(self, options: Options, idle_seconds: float = IDLE_SECONDS) -> None:
        """The scheduler is stopped after `idle_seconds` without a question, or never if that is infinite."""
        self.options = options
        """They may be replaced between two questions, all but those that choose and start the scheduler."""
        self._idle_seconds = idle_seconds
        self._core = PlannerCore(options)
        self._thread = ThreadPoolExecutor(1, "planner")
        self._lock = asyncio.Lock()
        self._idle: asyncio.TimerHandle | None = None
        self.scheduler_restarts = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._idle:
            self._idle.cancel()
        self._core.interrupt.set()
        stopped = self._on_thread(self._core.stop_scheduler)
        self._thread.shutdown(wait=False)
        await asyncio.shield(stopped)

    @property
    def scheduler_minor(self) -> str:
        """Empty until a scheduler has been needed."""
        return binary.minor if (binary := self._core.binary) else ""

    async def plan(
        self, snapshot: Snapshot, pools: Sequence[Pool], notices: Sequence[Notice] = (), pacing: Pacing = _ALL_AT_ONCE
    ) -> Plan:
        return await self._run(lambda: self._core.plan(snapshot, pools, notices, pacing))

    async def prove_drain(
        self,
        snapshot: Snapshot,
        pools: Sequence[Pool],
        nodes: Collection[str],
        new_nodes: Collection[str] = (),
        *,
        can_admit: bool = False,
        may_surge: Collection[str] = (),
    ) -> DrainProof:
        """Which of `nodes` can be drained now, and in which order. `DrainRequest` explains the rest."""
        request = DrainRequest(list(nodes), list(new_nodes), can_admit, may_surge)
        return await self._run(lambda: self._core.prove_drain(snapshot, pools, request))

    async def explain_pod(self, snapshot: Snapshot, pools: Sequence[Pool], pod_key: str) -> dict[str, str]:
        """For each pool, the scheduler's objection to a new node of it, or the limit in the way. Empty if none."""
        return await self._run(lambda: self._core.explain_pod(snapshot, pools, pod_key))

    async def _run(self, question: Callable[[], T]) -> T:
        async with self._lock:
            if self._idle:
                self._idle.cancel()
            self._core.interrupt.clear()
            self._core.reconfigure(self.options)
            answer = self._on_thread(lambda: self._persist(question))
            try:
                return await asyncio.shield(answer)
            except asyncio.CancelledError:
                self._core.interrupt.set()
                with suppress(Exception):
                    await answer
                raise
            finally:
                if math.isfinite(self._idle_seconds):
                    self._idle = asyncio.get_running_loop().call_later(self._idle_seconds, self._stop_when_idle)

    def _on_thread(self, work: Callable[[], T]) -> asyncio.Future[T]:
        # Through the loop, because one that runs in virtual time must know that there is work to wait for.
        return asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _stop_when_idle(self) -> None:
        with suppress(RuntimeError):  # The planner was closed meanwhile.
            self._on_thread(self._core.stop_scheduler)

    def _persist(self, question: Callable[[], T], tries: int = _TRIES) -> T:
        try:
            return question()
        except BaseException as error:
            self._core.stop_scheduler()  # Its view is no longer known.
            if not isinstance(error, SchedulerError) or tries == 1:
                raise
        self.scheduler_restarts += 1
        return self._persist(question, tries - 1)
