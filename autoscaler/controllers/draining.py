"""One drain: a few nodes that are proved, tainted, proved again, emptied and removed together, or else given back."""

import asyncio
import itertools
import time
from collections.abc import Iterable, Mapping

from autoscaler.controllers.board import Board
from autoscaler.controllers.evicting import Blocked, Evictions, until
from autoscaler.controllers.journal import DrainStarted, DrainUndone, Errored, Removed
from autoscaler.controllers.marks import CANDIDATE_TAINT, lacks_permission
from autoscaler.controllers.removing import Remover, check_brakes, check_node, check_pool, read_pods
from autoscaler.controllers.timers import Timers
from autoscaler.model.errors import ShadowscaleError
from autoscaler.model.kinds import NODE
from autoscaler.model.marks import CLOSED_TAINT, DRAIN_TAINT
from autoscaler.model.plan import Removal
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Code
from autoscaler.providers.clock import Clock

# A refusal before any taint costs nothing, so it is tried again sooner than a failed drain.
_REFUSAL_REST = 30.0

Stages = list[tuple[str, list[Pod]]]


class Drain:
    def __init__(
        self,
        board: Board,
        timers: Timers,
        plan: str,
        removals: Iterable[Removal],
        *,
        fresh: Mapping[str, str] = {},
        next_up: Mapping[str, str] = {},
        saving: float = float("inf"),
    ) -> None:
        """`fresh` are a replacement's new nodes, and `next_up` the nodes that will be drained later; both give pools.

        Nothing is evicted if the nodes that cannot be drained cost `saving` or more.
        """
        self._board, self._context, self._timers, self._plan = board, board.context, timers, plan
        self._nodes = {removal.node: removal for removal in removals}
        self._fresh, self._next_up, self._saving = fresh, next_up, saving
        self._live = board.context.cache.live
        self._uids = {name: self._live.of(NODE)[name]["metadata"].get("uid", "") for name in self._nodes}
        self._started: set[str] = set()
        self.problems: list[str] = []
        self.evicting = bool(fresh) or any(board.tracker.workloads.get(name) for name in self._nodes)
        """Whether it may yet evict pods. Two drains at once would both count on the same room."""
        board.draining |= self._nodes

    @property
    def began(self) -> bool:
        return bool(self._started)

    async def run(self) -> None:
        evictions = Evictions(self._board, self._plan)
        try:
            await self._drain(evictions)
        except Exception as error:
            await self._undo(list(self._nodes), self._blocked(error))
        finally:
            evictions.close()
            self.evicting = False
            for name in self._nodes:
                self._release(name)
            for name in self._fresh:
                self._board.taints[CLOSED_TAINT].pop(name, None)
            self._board.tracker.growing.ring_in(0.2)
            self._board.tracker.shrinking.ring()

    def _blocked(self, error: Exception) -> Blocked:
        if isinstance(error, Blocked):
            return error
        if lacks_permission(error):
            self._context.disable("removing nodes", error)
        self._context.journal.record(Errored(activity="draining", error=error))
        return Blocked(Code.CANNOT_TARGET, str(error) if isinstance(error, ShadowscaleError) else repr(error))

    async def _drain(self, evictions: Evictions) -> None:
        if self.evicting and self._next_up:
            self._board.taints[CANDIDATE_TAINT] |= self._next_up
            await self._board.apply_taints()
        await self._prove()
        if not self._nodes:
            return
        self._started = set(self._nodes)
        self._board.taints[DRAIN_TAINT] |= {name: removal.pool for name, removal in self._nodes.items()}
        self._board.taints[CLOSED_TAINT] |= self._fresh
        await self._board.apply_taints()
        self._context.disabled.pop("removing nodes", None)
        await self._pause_after_taint()
        if not self._nodes:
            return
        stages = await self._prove()
        counts = {name: sum(pod.node == name for _, pods in stages for pod in pods) for name in self._nodes}
        for name, removal in self._nodes.items():
            self._context.journal.record(
                DrainStarted(plan=self._plan, node=name, cause=removal.cause, pods=counts[name])
            )
        async with asyncio.TaskGroup() as group:
            for name in [name for name in self._nodes if not counts[name]]:
                group.create_task(self._remove(evictions, name, was_empty=True))
            occupied = [name for name in self._nodes if counts[name]]
            try:
                await self._evict(evictions, stages)
            except Exception as error:
                await self._undo(occupied, self._blocked(error))
            self.evicting = False
            self._board.tracker.shrinking.ring()
            for name in self._nodes.keys() & occupied:
                group.create_task(self._remove(evictions, name, was_empty=False))

    async def _pause_after_taint(self) -> None:
        deadline = time.monotonic() + self._context.timing.delay_after_taint

        def wanted() -> set[str]:
            return self._board.wanted_back & self._nodes.keys()

        while self._nodes and await until(wanted, deadline - time.monotonic()):
            await self._undo(wanted(), Blocked(Code.NEEDED, "a pending pod fits on the node"))

    async def _prove(self) -> Stages:
        """Gives back the nodes that cannot go, and returns what to evict from the others."""
        tracker, pools = self._board.tracker, {removal.pool for removal in self._nodes.values()}
        await until(
            lambda: not any(group.lagging for name, group in tracker.inventory().groups.items() if name in pools), 10
        )
        check_brakes(self._board)
        inventory, snapshot = tracker.inventory(), tracker.observe(Clock(self._live.taken_at))
        for name in list(self._started):
            await read_pods(self._board, name, snapshot)
        proof = await self._context.planner.prove_drain(
            snapshot, list(inventory.pools.values()), list(self._nodes), list(self._fresh)
        )
        for name in self._nodes.keys() - set(proof.nodes):
            self._saving -= inventory.pools[self._nodes[name].pool].price if self._fresh else 0
            await self._undo([name], Blocked(proof.refused[name].reason, proof.refused[name].message))
        if self._saving <= 0:
            raise Blocked(Code.NO_PLACE, "replacing only the other nodes would save nothing")
        stages = [
            (stage.opens, [snapshot.pods[key] for key in stage.pods if key in snapshot.pods]) for stage in proof.stages
        ]
        if not self.evicting:  # Another drain may be counting on the room that these pods would need.
            for pod in (pod for _, pods in stages for pod in pods):
                await self._undo([pod.node], Blocked(Code.NOT_EMPTY, f"pod {pod.key} has come to the node"))
            return []
        return stages

    async def _evict(self, evictions: Evictions, stages: Stages) -> None:
        for opens, pods in stages:
            await self._open([opens])
            for owner, run in itertools.groupby(pods, lambda pod: pod.template.owner):
                check_brakes(self._board)
                for pod in run:
                    await self._evict_pod(evictions, pod)
                await evictions.keep_order(owner)
            stranded = await evictions.stranded()
            if stranded and await self._open(self._fresh):
                stranded = await evictions.stranded()
            if stranded:
                # The proof no longer holds. Keep the nodes that these pods came from, and all that are not yet empty.
                owners, evicted = {pod.template.owner for pod in stranded}, {pod.uid for pod in evictions.evicted}
                kept = {
                    p.node for _, pods in stages for p in pods if p.template.owner in owners or p.uid not in evicted
                }
                await self._undo(
                    kept, Blocked(Code.NO_PLACE, f"pod {stranded[0].key} finds no room: {stranded[0].refusal}")
                )
                break
        await self._open(self._fresh)

    async def _evict_pod(self, evictions: Evictions, pod: Pod) -> None:
        if removal := self._nodes.get(pod.node):
            try:
                check_node(self._live.of(NODE).get(pod.node), self._uids[pod.node], removal)
                check_pool(self._board, removal.pool)
                await evictions.evict(pod)
            except Blocked as blocked:
                await self._undo([pod.node], blocked)

    async def _open(self, names: Iterable[str]) -> bool:
        if opened := [name for name in names if self._board.taints[CLOSED_TAINT].pop(name, None)]:
            await self._board.apply_taints()
            await asyncio.sleep(min(self._context.timing.delay_after_taint, 1))
        return bool(opened)

    async def _remove(self, evictions: Evictions, name: str, *, was_empty: bool) -> None:
        removal, never_used = self._nodes[name], self._board.tracker.never_used(name)
        try:
            pool = await Remover(self._board, evictions, removal, self._uids[name]).remove(was_empty=was_empty)
        except Exception as error:
            await self._undo([name], self._blocked(error))
            return
        self._board.doomed.add(self._uids[name])
        self._release(name)
        del self._nodes[name]
        self._context.journal.record(
            Removed(
                plan=self._plan,
                pool=pool,
                machine=removal.machine,
                node=name,
                cause=removal.cause,
                never_used=never_used,
            )
        )

    async def _undo(self, names: Iterable[str], blocked: Blocked) -> None:
        undone = [self._nodes.pop(name) for name in list(names) if name in self._nodes]
        for removal in undone:
            self._board.taints[DRAIN_TAINT].pop(removal.node, None)
            rest = self._context.timing.delay_after_failure
            has_failed = removal.node in self._started and blocked.reason.reason is not Code.NEEDED
            self._timers.rest(removal.machine, blocked.reason, rest if has_failed else min(rest, _REFUSAL_REST))
            self.problems.append(blocked.reason.message)
        try:
            with self._context.attempt("untainting"):  # If it fails, the shrinking loop tries again.
                await self._board.apply_taints()
        finally:
            for removal in undone:
                self._release(removal.node)
        for removal in undone:
            if removal.node in self._started:
                self._context.journal.record(
                    DrainUndone(plan=self._plan, node=removal.node, reason=blocked.reason, pod=blocked.pod)
                )

    def _release(self, name: str) -> None:
        self._board.draining.pop(name, None)
        for holders in self._board.taints.values():
            holders.pop(name, None)
