"""Moves waiting pods to the nodes that were bought for them, by nomination. We never bind a pod.

The scheduler keeps a nominated pod's room free and tries that node first, but forgets the nomination whenever the pod
fails to schedule. So it is set as soon as the Node registers, and renewed until shortly after the node is usable.
"""

import asyncio
import time
from dataclasses import dataclass

from msgspec.structs import replace

from autoscaler.controllers.board import Board
from autoscaler.controllers.journal import Errored, Joined, Landed, Nominated
from autoscaler.controllers.marks import AWAITING, Nominator, annotate, edit_node, for_each, lacks_permission
from autoscaler.kube.cache import Change
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import NODE, POD, annotations_of
from autoscaler.model.plan import Plan
from autoscaler.model.pods import Pod
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.clock import Clock
from autoscaler.providers.mcm.objects import BOUGHT_BY
from autoscaler.providers.mcm.pools import Inventory

_FEATURE = "moving pods to their planned nodes"
_WRITERS = 16
# Each nomination that ends makes the scheduler try the other pods again, which ends theirs. Renewing in the middle of
# that keeps it going for ever, with most nominations off at any moment. So we let it die down first.
_CALM = 0.1
_LAST_RETRIES = 0.02
_FORBIDDEN_PAUSE = 60.0


@dataclass
class _Wish:
    plan: str
    node: str
    since: float = 0.0


class HandOver:
    def __init__(self, board: Board) -> None:
        self._board, self._context, self._tracker = board, board.context, board.tracker
        self._live = board.context.cache.live
        self._nominator = Nominator(board.context.target)
        self._queue: asyncio.Queue[str] = asyncio.Queue()
        self._queued: dict[str, str] = {}
        """Pods in the queue or being written, the latter with the node."""
        self._calm_at = self._renewed_at = 0.0
        self._wishes: dict[str, _Wish] = {}
        self._usable_since: dict[str, float] = {}
        self._ours = {name for name, node in self._live.of(NODE).items() if AWAITING in annotations_of(node)}
        """The nodes whose nominations are ours."""

    @property
    def active(self) -> bool:
        return bool(self._ours)

    async def run(self) -> None:
        unsubscribe = self._context.cache.subscribe(self._changed)
        try:
            await asyncio.gather(*(self._work() for _ in range(_WRITERS)))
        finally:
            unsubscribe()

    def remind(self, snapshot: Snapshot) -> None:
        """Put back into a snapshot the nominations that are being renewed, so that the plan does not reshuffle them."""
        for key, wish in self._wishes.items():
            if (pod := snapshot.pods.get(key)) and (not pod.nominated or pod.nominated in self._ours):
                snapshot.pods[key] = replace(pod, nominated=wish.node)

    async def follow(self, plan: Plan, inventory: Inventory, clock: Clock) -> None:
        """Take a new plan's placements as the wishes."""
        nodes = self._live.of(NODE)
        for name in list(self._ours):
            if name in plan.arriving:
                self._usable_since.pop(name, None)
            else:
                self._usable_since.setdefault(name, clock.now)
        over = {
            name
            for name, since in self._usable_since.items()
            if clock.passed(since + self._context.timing.hand_over_time)
        }
        wishes = {}
        for key in self._tracker.waiting & plan.placements.keys():
            node, wish = plan.placements[key], self._wishes.get(key)
            if node in nodes and (node in plan.arriving or (node in self._ours and node not in over)):
                wishes[key] = wish if wish and wish.node == node else _Wish(plan.id, node)
        try:
            await self._greet(inventory, {wish.node for wish in wishes.values()})
        finally:
            self._wishes = {key: wish for key, wish in wishes.items() if wish.node in self._ours}
            for key in self._tracker.waiting:
                self._check(key)
        await self._finish(plan, clock)

    async def _greet(self, inventory: Inventory, wished: set[str]) -> None:
        """Mark new Nodes, before the first nomination, and link them and their Machines to their plan."""
        nodes = self._live.of(NODE)
        marks: dict[str, dict[str, str | None]] = {name: {AWAITING: "true"} for name in wished - self._ours}
        joined: dict[str, Joined] = {}
        for name, group in inventory.groups.items():
            orders = {m.name: m.order for m in group.live if m.order and BOUGHT_BY not in m.annotations}
            for machine in inventory.pools[name].machines:
                if (order := orders.get(machine.name)) and machine.node in nodes:
                    awaiting = {AWAITING: "true"} if order.for_pods else {}
                    marks[machine.node] = {**marks.get(machine.node, {}), BOUGHT_BY: order.plan, **awaiting}
                    joined[machine.node] = Joined(
                        plan=order.plan,
                        pool=inventory.pools[name],
                        machine=machine.name,
                        node=machine.node,
                        seconds=time.time() - order.at,
                    )

        async def greet(name: str) -> None:
            if await self._annotate(name, marks[name]) and AWAITING in marks[name]:
                self._ours.add(name)
            if name in joined:
                await self._context.provider.sign(joined[name].machine, joined[name].plan)
                self._context.journal.record(joined[name])

        await for_each(marks, greet)

    async def _finish(self, plan: Plan, clock: Clock) -> None:
        """Take the mark off nodes that have their pods. One that never got any keeps it, to be released early."""
        nodes, wished = self._live.of(NODE), {wish.node for wish in self._wishes.values()}
        reserved, patience = set(plan.reserved.values()), self._context.provider.terms.provision_time
        done = {name for name in self._ours if name not in nodes} | {
            name
            for name, since in self._usable_since.items()
            if name not in wished
            and (name in reserved or not self._tracker.never_used(name) or clock.passed(since + patience))
        }
        if in_use := done & {
            *self._queued.values(),
            *(self._live.pods[key].nominated for key in self._tracker.waiting),
        }:
            done -= in_use
            self._tracker.growing.ring_in(1)

        async def unmark(name: str) -> None:
            await self._annotate(name, {AWAITING: None})
            self._ours.discard(name)
            self._usable_since.pop(name, None)

        await for_each(done, unmark)

    async def _annotate(self, name: str, annotations: dict[str, str | None]) -> bool:
        try:
            node = await edit_node(self._context.target, name, lambda node: annotate(node, annotations))
        except ClusterError as error:
            if not lacks_permission(error):
                raise
            self._context.disable(_FEATURE, error)
            return False
        if node:
            await self._context.cache.wait_for_write(NODE, node)
        return node is not None

    def _check(self, key: str) -> None:
        if key not in self._queued and self._is_wrong(key):
            self._queued[key] = ""
            self._queue.put_nowait(key)

    def _is_wrong(self, key: str) -> bool:
        if key not in self._tracker.waiting:
            return False
        pod, wish = self._live.pods[key], self._wishes.get(key)
        if pod.nominated and pod.nominated not in self._ours:
            return False  # The scheduler is preempting for it.
        return pod.nominated != (wish.node if wish else "")

    async def _work(self) -> None:
        while True:
            key = await self._queue.get()
            await self._context.wait_until_fresh()
            while (left := self._calm_at - time.monotonic()) > 0:
                await asyncio.sleep(min(left, _LAST_RETRIES / 2))
            try:
                if self._is_wrong(key):
                    await self._write(key)
            except ClusterError as error:
                if lacks_permission(error):
                    self._context.disable(_FEATURE, error)
                else:
                    self._context.journal.record(Errored(activity="nominating", error=error))
                await asyncio.sleep(_FORBIDDEN_PAUSE if lacks_permission(error) else 2)
            del self._queued[key]
            self._check(key)

    async def _write(self, key: str) -> None:
        pod, wish = self._live.pods[key], self._wishes.get(key)
        self._queued[key] = node = wish.node if wish else ""
        written = await self._nominator.write(key, pod.resource_version, node)
        if written is None:
            await asyncio.sleep(0.02)  # The cache is behind.
            return
        self._renewed_at = time.monotonic()
        self._context.disabled.pop(_FEATURE, None)
        if wish and not wish.since:
            wish.since = time.time()
            self._context.journal.record(Nominated(plan=wish.plan, pod=pod, node=node))
        await self._context.cache.wait_for_write(POD, written)
        if not wish:
            self._tracker.growing.ring_in(0.2)  # The last plan took it as placed.

    def _await_calm(self) -> None:
        now = time.monotonic()
        if now - self._renewed_at < _LAST_RETRIES:  # A slow scheduler had not finished.
            self._calm_at = now + 2 * _CALM
        elif any(self._live.pods[key].nominated for key in self._wishes if key in self._tracker.waiting):
            self._calm_at = now + _CALM
        else:  # No nomination is left whose end could start another round.
            self._calm_at = now + _LAST_RETRIES

    def _changed(self, change: Change) -> None:
        if change.kind is not POD or not (wish := self._wishes.get(change.key)):
            return
        pod = change.new
        if isinstance(pod, Pod) and pod.is_pending:
            if isinstance(change.old, Pod) and change.old.nominated not in ("", pod.nominated):
                self._await_calm()
            self._check(change.key)
            return
        del self._wishes[change.key]
        self._tracker.growing.ring_in(1)
        if isinstance(pod, Pod) and pod.node:
            seconds = time.time() - wish.since if wish.since else 0.0
            self._context.journal.record(Landed(pod=pod, planned_node=wish.node, seconds=seconds))
