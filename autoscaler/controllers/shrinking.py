"""The slow loop: makes the whole plan, runs the timers, and starts the drains and replacements that are due."""

import asyncio
import dataclasses
import time
from collections import Counter

import structlog

from autoscaler.controllers import replacing
from autoscaler.controllers.board import Board
from autoscaler.controllers.draining import Drain
from autoscaler.controllers.marks import CANDIDATE_TAINT
from autoscaler.controllers.publishing import Publisher
from autoscaler.controllers.replacing import Progress
from autoscaler.controllers.timers import Timers
from autoscaler.model.kinds import NODE
from autoscaler.model.plan import Plan, Removal
from autoscaler.model.pools import MachineState
from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.health import unhealthy
from autoscaler.providers.clock import Clock
from autoscaler.providers.mcm.objects import FORMER_PRIORITY
from autoscaler.providers.mcm.pools import Inventory
from autoscaler.providers.protocol import Refused

_log = structlog.get_logger()
_RETRY = 2.0
_REPLACEMENT_TRIES = 3


class Shrinking:
    def __init__(self, board: Board, publisher: Publisher, tasks: asyncio.TaskGroup) -> None:
        self._board, self._context, self._tracker = board, board.context, board.tracker
        self._publisher, self._tasks = publisher, tasks
        self._timers = Timers(board.context, board.tracker)
        self._drains: dict[Drain, asyncio.Task[None]] = {}
        self._replacing: list[Drain] = []
        """The drains tried for the current replacement."""
        self._inherited = False

    async def run(self) -> None:
        while True:
            await self._tracker.shrinking.wait()
            await self._context.wait_until_fresh()
            started, in_doubt = time.monotonic(), "shrinking" in self._context.failing_since
            with self._context.attempt("shrinking"):
                if in_doubt:
                    await self._context.provider.catch_up()
                await self._tidy()
                await self._round()
            if since := self._context.failing_since.get("shrinking"):
                self._tracker.shrinking.ring_in(min(_RETRY + time.monotonic() - since, 30))
            # However much changes, this loop takes no more than half of the time.
            await asyncio.sleep(min(time.monotonic() - started, self._context.timing.scan_interval))

    async def _tidy(self) -> None:
        """Undo what an earlier leader, or a drain that was cut off from the API server, left behind."""
        with self._context.attempt("untainting"):
            await self._board.apply_taints(inherit=not self._inherited)
            self._inherited = True
            groups = self._tracker.inventory().groups
            lined_up = {
                name
                for name, group in groups.items()
                if any(FORMER_PRIORITY in member.annotations and not member.named for member in group.live)
            }
            if lined_up := lined_up - {removal.pool for removal in self._board.draining.values()}:
                await self._context.provider.reprieve(lined_up)
        if "untainting" in self._context.failing_since:
            self._tracker.shrinking.ring_in(_RETRY + self._context.timing.scan_interval)

    async def _round(self) -> None:
        self._drains = {drain: task for drain, task in self._drains.items() if not task.done()}
        async with self._board.ordering:  # Not in the middle of a purchase.
            started, clock, inventory = time.monotonic(), Clock(time.time()), self._tracker.inventory()
            snapshot, pools = self._tracker.observe(clock, self._board.successors), list(inventory.pools.values())
        progress, busy = replacing.find_replacement(inventory, snapshot), bool(self._drains)
        holds = self._timers.holds(inventory, clock)
        if progress:
            reason = Reason(Code.NEEDED, f"bought by plan {progress.intent.plan} to replace {', '.join(progress.old)}")
            holds |= dict.fromkeys(progress.fresh, reason)
        pacing = self._timers.pacing(holds, {*self._board.draining, *(progress.old if progress else ())})
        avoided = replacing.avoided(inventory, clock)
        pacing = dataclasses.replace(pacing, not_replaced=avoided.nodes, no_replacements_from=avoided.pools)
        plan = await self._context.planner.plan(snapshot, pools, [*inventory.notices, *avoided.notices], pacing)
        sick = unhealthy(snapshot, pools, self._context.options)
        self._context.brake("ClusterUnhealthy", sick.message if sick else "")
        waiting = self._timers.waiting(plan, inventory, clock)
        replaced = [removal.node for removal in plan.remove if removal.cause == "replacement"]
        if progress:
            waiting |= dict.fromkeys(replaced, Reason(Code.REPLACEMENT_UNDER_WAY, "another replacement is under way"))
        self._publisher.full(plan, waiting, pools, snapshot, time.monotonic() - started)
        self._tracker.note_timers(plan, snapshot, clock, shrinking=True)
        unneeded = {removal.node for removal in plan.remove}
        candidates = self._board.taints[CANDIDATE_TAINT]
        if not busy and not any(pool.no_shrink for pool in pools if pool.name in candidates.values()):
            self._board.taints[CANDIDATE_TAINT] = {name: pool for name, pool in candidates.items() if name in unneeded}
            await self._tidy()
        due = [removal for removal in plan.remove if removal.node not in waiting and removal.cause != "replacement"]
        try:
            if progress and not busy:
                await self._carry_on(progress, plan, clock)
            self._start_drain(plan, due)
            if replaced and replaced[0] not in waiting and not (due or busy or self._context.cache.problems()):
                await replacing.begin(self._board, plan, inventory, snapshot)
        except Refused as refusal:
            _log.info("postponed", cause=str(refusal))
            self._tracker.shrinking.ring_in(_RETRY)
        self._tracker.shrinking.follow(clock)

    async def _carry_on(self, progress: Progress, plan: Plan, clock: Clock) -> None:
        """A drain that was refused before it began is tried again: a disruption budget may be spent only for now."""
        problem = progress.problem
        if not problem and self._replacing and (last := self._replacing[-1]).problems:
            problem = last.problems[0] if last.began or len(self._replacing) >= _REPLACEMENT_TRIES else ""
        if not problem and clock.passed(progress.deadline):
            problem = "it was not finished in time"
        if problem or not progress.old:
            await replacing.end(self._board, progress, problem if progress.old else "")
            self._replacing = []
        elif progress.is_ready(plan) and not any(self._timers.is_resting(old.machine) for old in progress.old.values()):
            nodes = self._context.cache.live.of(NODE)
            removals = [removal for name, removal in progress.old.items() if name in nodes]
            intent = progress.intent
            drain = Drain(self._board, self._timers, intent.plan, removals, fresh=progress.fresh, saving=intent.saving)
            self._replacing.append(self._launch(drain))

    def _start_drain(self, plan: Plan, due: list[Removal]) -> None:
        timing, inventory = self._context.timing, self._tracker.inventory()
        slots = timing.max_scale_down_parallelism - len(self._board.draining)
        evicting = any(drain.evicting for drain in self._drains)
        drain_slots = 0 if evicting else timing.max_drain_parallelism
        removable = self._removable(inventory)
        # A node is tainted only when MCM can take it. Until then it serves whatever load returns.
        room = Counter({name: group.removable() for name, group in inventory.groups.items()})
        room.subtract(removal.pool for removal in self._board.draining.values())
        chosen: list[Removal] = []
        for removal in sorted(due, key=lambda removal: removal.cause != "requested"):
            occupied = bool(self._tracker.workloads.get(removal.node))
            if removal.node in self._board.needed:
                self._tracker.changed()
            elif occupied and not drain_slots:
                continue
            elif len(chosen) < slots and removal.machine in removable and room[removal.pool] > 0:
                chosen.append(removal)
                room[removal.pool] -= 1
                drain_slots -= occupied
        if chosen:
            next_up = {
                removal.node: removal.pool
                for removal in plan.remove
                if removal not in chosen and removal.cause != "replacement"
            }
            self._launch(Drain(self._board, self._timers, plan.id, chosen, next_up=next_up))

    def _removable(self, inventory: Inventory) -> set[str]:
        """The machines that are still there and not being drained."""
        nodes = self._context.cache.live.of(NODE)
        return {
            machine.name
            for pool in inventory.pools.values()
            for machine in pool.machines
            if machine.state is not MachineState.LEAVING
            and machine.node in nodes
            and machine.node not in self._board.draining
        }

    def _launch(self, drain: Drain) -> Drain:
        self._drains[drain] = self._tasks.create_task(drain.run(), name="drain")
        return drain
