"""Shares the planners between controllers. Each planner runs a scheduler, so a second one starts only if it must."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress

from autoscaler.model.clock import Clock
from autoscaler.model.kinds import CA_PREFIX
from autoscaler.model.options import Options
from autoscaler.model.plan import Plan
from autoscaler.model.pools import MachineState
from autoscaler.model.reasons import Code
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.planner import Planner
from autoscaler.providers.protocol import Inventory

# The longest that pending pods queue behind scale-down.
_PATIENCE = 2.0
# For the few things that end with no change to any object, and at a time that only the planner knows.
_RECHECK = 60.0


class Planners:
    """Take the snapshot inside the `async with`. One taken before would grow old in the queue."""

    def __init__(self, clock: Clock, main: Planner, spare: Planner) -> None:
        self.main, self.spare = main, spare
        self._clock = clock
        self._lock = asyncio.Lock()
        self._was_slow = False

    @asynccontextmanager
    async def for_scale_down(self) -> AsyncIterator[Planner]:
        async with self._lock:
            started = self._clock.monotonic()
            yield self.main
            self._was_slow = self._clock.monotonic() - started > 2 * _PATIENCE

    @asynccontextmanager
    async def for_scale_up(self) -> AsyncIterator[Planner]:
        has_main = False
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if self._was_slow else _PATIENCE):
                has_main = await self._lock.acquire()
        try:
            yield self.main if has_main else self.spare
        finally:
            if has_main:
                self._lock.release()


def plan_expiries(plan: Plan, snapshot: Snapshot, inventory: Inventory, options: Options) -> Iterator[float]:
    """The moments at which the same objects would give another plan."""
    now = snapshot.taken_at
    yield inventory.valid_until
    for key, reason in plan.unplaced.items():
        if reason.reason is Code.SCALE_UP_DELAYED and (pod := snapshot.pods.get(key)):
            delay = max(pod.template.annotated_duration(CA_PREFIX + "pod-scale-up-delay"), options.new_pod_delay)
            yield max(pod.created + delay, now + 0.5)
    # A node whose machine runs and that still counts as upcoming is waiting for its devices, but not for ever.
    upcoming = (inventory.by_node[node][1] for node in plan.arriving if node in inventory.by_node)
    if any(machine.state is MachineState.RUNNING for machine in upcoming):
        yield now + _RECHECK
