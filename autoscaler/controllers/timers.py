"""The waiting periods of shrinking. Each belongs to one node or one pool, so that a busy pool holds up no other."""

import time
from collections.abc import Collection, Mapping

from autoscaler.controllers.context import Context
from autoscaler.controllers.tracker import Tracker
from autoscaler.model.kinds import NODE, annotations_of
from autoscaler.model.nodes import REMOVE_ANNOTATION
from autoscaler.model.plan import Plan, Removal
from autoscaler.model.pools import MachineState, Pool
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.times import format_time
from autoscaler.planning.planner import Pacing
from autoscaler.providers.clock import Clock
from autoscaler.providers.mcm.pools import Inventory
from autoscaler.providers.state import PoolState

# Keeps a round short in a huge half-empty cluster. Later rounds find the rest.
_MOST_MOVED = 1000


class Timers:
    def __init__(self, context: Context, tracker: Tracker) -> None:
        self._context, self._timing, self._tracker = context, context.timing, tracker
        self._since: dict[str, float] = {}
        """When each machine was first found unneeded. Not by node, because node names are reused."""
        self._resting: dict[str, tuple[float, Reason]] = {}
        self._held: dict[str, str] = {}

    def rest(self, machine: str, reason: Reason, seconds: float) -> None:
        """Leave a machine alone after a drain that did not work out."""
        until = time.time() + seconds
        self._resting[machine] = (
            until,
            Reason(reason.reason, f"{reason.message}; not tried again before {format_time(until)}"),
        )

    def is_resting(self, machine: str) -> bool:
        return machine in self._resting

    def pacing(self, holds: Mapping[str, Reason], leaving: Collection[str] = ()) -> Pacing:
        most = self._timing.max_scale_down_parallelism
        return Pacing(holds=holds, leaving=leaving, max_replaced=most, max_moved=_MOST_MOVED)

    def holds(self, inventory: Inventory, clock: Clock) -> dict[str, Reason]:
        """The nodes that the planner must leave alone, so that it looks for others."""
        self._resting = {machine: rest for machine, rest in self._resting.items() if not clock.passed(rest[0])}
        self._held, holds, nodes = {}, {}, self._context.cache.live.of(NODE)
        for name, pool in inventory.pools.items():
            delay = self._delay(name, inventory.groups[name].ledger, clock)
            for machine in pool.machines:
                if machine.node not in nodes or machine.state is MachineState.LEAVING:
                    continue
                requested = annotations_of(nodes[machine.node]).get(REMOVE_ANNOTATION) == "true"
                if machine.name in self._resting:
                    holds[machine.node] = self._resting[machine.name][1]
                elif delay and not requested and not self._tracker.never_used(machine.node):
                    holds[machine.node], self._held[machine.name] = delay, machine.node
        return holds

    def _delay(self, pool: str, ledger: PoolState, clock: Clock) -> Reason | None:
        for verb, until in (
            ("grew", ledger.grown + self._timing.delay_after_add),
            ("shrank", ledger.shrunk + self._timing.delay_after_delete),
        ):
            if not clock.passed(until):
                return Reason(Code.RECENTLY_CHANGED, f"pool {pool} {verb} lately, and rests until {format_time(until)}")
        return None

    def waiting(self, plan: Plan, inventory: Inventory, clock: Clock) -> dict[str, Reason]:
        """Start and stop the nodes' timers, and say which of the plan's removals are not due."""
        since = {removal.machine: self._since.get(removal.machine, clock.now) for removal in plan.remove}
        # Nobody asked whether a held node is needed. If it turns out not to be, it was not since its pods last changed.
        for name, node in self._held.items():
            since[name] = max(self._since.get(name, clock.now), self._tracker.touched.get(node, 0.0))
        # MCM lags for a moment after each change of size. That must not start everybody's wait again.
        for pool in inventory.pools.values():
            if pool.no_shrink and pool.no_shrink.reason is Code.PROVIDER_DOWN:
                since |= {
                    m.name: self._since[m.name] for m in pool.machines if m.name in self._since.keys() - since.keys()
                }
        self._since = since
        waiting = {}
        for removal in plan.remove:
            start = since[removal.machine]
            if not clock.passed(due := start + self._period(removal, inventory.pools[removal.pool])):
                state = "unready" if removal.cause == "unready" else "unneeded"
                message = f"{state} since {format_time(start)}; it goes at {format_time(due)} if that lasts"
                waiting[removal.node] = Reason(Code.NOT_UNNEEDED_LONG_ENOUGH, message)
        replaced = [removal.node for removal in plan.remove if removal.cause == "replacement"]
        if last := next((node for node in replaced if node in waiting), None):
            together = Reason(
                Code.NOT_UNNEEDED_LONG_ENOUGH, f"to be replaced with {last}, which is {waiting[last].message}"
            )
            waiting = dict.fromkeys(replaced, together) | waiting
        return waiting

    def _period(self, removal: Removal, pool: Pool) -> float:
        if removal.cause == "requested":
            return 0.0
        if removal.cause == "unready":
            return self._timing.unready_time if pool.unready_time is None else pool.unready_time
        period = self._timing.unneeded_time if pool.unneeded_time is None else pool.unneeded_time
        return min(period, self._timing.unused_time) if self._tracker.never_used(removal.node) else period
