"""The quick loop: takes back machines that failed, plans for the waiting pods, buys, and hands the pods over."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import structlog
from msgspec.structs import replace

from autoscaler.controllers import failures
from autoscaler.controllers.board import Board
from autoscaler.controllers.handover import HandOver
from autoscaler.controllers.journal import Bought, Errored
from autoscaler.controllers.marks import lacks_permission
from autoscaler.controllers.publishing import Publisher
from autoscaler.controllers.replacing import find_replacement
from autoscaler.controllers.runaway import Expectations
from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.model.marks import DRAIN_TAINT
from autoscaler.model.nodes import taints_of
from autoscaler.model.plan import Plan
from autoscaler.model.pods import Pod
from autoscaler.model.pools import MachineState, Pool
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.planner import Pacing
from autoscaler.providers.clock import Clock
from autoscaler.providers.mcm.objects import BOUGHT_BY
from autoscaler.providers.mcm.pools import Inventory
from autoscaler.providers.protocol import Refused

_log = structlog.get_logger()
_FEATURE = "changing the size of pools"
_RETRY = 2.0
_DENIAL_TIME = 30.0
_WORTH_WAITING = 1.25


class Growing:
    def __init__(self, board: Board, handover: HandOver, publisher: Publisher) -> None:
        self._board, self._context, self._tracker = board, board.context, board.tracker
        self._handover, self._publisher = handover, publisher
        self._expected = Expectations(board.tracker)
        self._had_demand = False
        self._denied: dict[str, tuple[float, Reason]] = {}

    async def run(self) -> None:
        while True:
            await self._tracker.growing.wait()
            await self._context.wait_until_fresh()
            in_doubt = "growing" in self._context.failing_since
            with self._context.attempt("growing"):
                async with self._board.ordering:
                    if in_doubt:  # A purchase may have gone through without our hearing of it.
                        await self._context.provider.catch_up()
                    await self._round()
            if "growing" in self._context.failing_since:
                self._tracker.growing.ring_in(
                    min(_RETRY + time.monotonic() - self._context.failing_since["growing"], 30)
                )

    async def _round(self) -> None:
        self._expected.forget_served()
        clock = Clock(time.time())
        await self._handle_failures(clock)
        started, inventory = time.monotonic(), self._tracker.inventory()
        clock.passed(inventory.clock.next)
        self._tracker.growing.follow(clock)
        demand = self._has_demand(inventory)
        if not demand and not self._had_demand:
            return
        snapshot = self._tracker.observe(clock, self._board.successors)
        pools = [
            replace(pool, no_growth=self._denied[name][1]) if self._is_denied(name, clock) else pool
            for name, pool in inventory.pools.items()
        ]
        self._handover.remind(snapshot)
        replacement = find_replacement(inventory, snapshot)
        leaving = {*self._board.draining, *(replacement.old if replacement else ())}
        returnable = self._offer_idle_nodes(snapshot)
        plan = await self._plan(snapshot, pools, inventory, Pacing(shrink=False, leaving=leaving - returnable), clock)
        self._had_demand = demand
        if plan.arriving.keys() != set(self._tracker.arriving):
            self._tracker.changed()
        self._tracker.arriving = plan.arriving
        self._board.needed = {node for key, node in plan.placements.items() if key in self._tracker.waiting}
        self._board.wanted_back = self._board.needed & returnable
        self._publisher.quick(plan, pools, snapshot, time.monotonic() - started)
        try:
            if not self._context.cache.problems():
                await self._buy(plan, snapshot, inventory, leaving | set(replacement.fresh if replacement else ()))
        finally:
            await self._handover.follow(plan, inventory, clock)
        self._close_orders(plan, inventory)
        self._tracker.note_timers(plan, snapshot, clock, shrinking=False)
        self._tracker.growing.follow(clock)

    def _offer_idle_nodes(self, snapshot: Snapshot) -> set[str]:
        """Show the planner the empty nodes that wait for their deletion as they would be without our taint."""
        nodes = snapshot.objects.get(kinds.NODE, {})
        idle = {name for name in self._board.draining if name in nodes and not self._tracker.workloads.get(name)}
        for name in idle:
            taints = [taint for taint in taints_of(nodes[name]) if taint["key"] != DRAIN_TAINT]
            nodes[name] = nodes[name] | {"spec": nodes[name].get("spec", {}) | {"taints": taints}}
        return idle

    async def _plan(
        self, snapshot: Snapshot, pools: list[Pool], inventory: Inventory, pacing: Pacing, clock: Clock
    ) -> Plan:
        """Counts on a pool that is briefly frozen, if the others are much dearer. Buying there is postponed."""
        planner = self._context.quick_planner
        thawing = {name for name in self._tracker.briefly_frozen(clock) if not self._is_denied(name, clock)}
        plan = await planner.plan(snapshot, pools, inventory.notices, pacing)
        if not thawing or not plan.create:
            return plan
        thawed = [replace(pool, no_growth=None) if pool.name in thawing else pool for pool in pools]
        later = await planner.plan(snapshot, thawed, inventory.notices, pacing)
        price_now, price_later = (each.cost.after - each.cost.before for each in (plan, later))
        return later if price_now > _WORTH_WAITING * price_later else plan

    def _has_demand(self, inventory: Inventory) -> bool:
        live = self._context.cache.live
        return bool(
            self._tracker.waiting
            or self._handover.active
            or live.of(kinds.RESERVATION)
            or live.of(kinds.KOORDINATOR_RESERVATION)
            or any(pool.size < pool.min_size for pool in inventory.pools.values())
            or any(group.ledger.orders for group in inventory.groups.values())
        )

    async def _handle_failures(self, clock: Clock) -> None:
        for name, group in self._tracker.inventory().groups.items():
            pool = self._tracker.inventory().pools.get(name)
            if pool is None or not (group.failures or group.stranded) or self._is_denied(name, clock):
                continue
            with self._writing(name):
                if group.failures and not failures.is_backed_off(group):
                    # After a restart we may not know whom the machine was for, and then all waiting pods are told.
                    await failures.note_failure(
                        self._board, pool, group, self._expected.pods(name) or self._tracker.waiting
                    )
                self._expected.drop(name)
                await failures.withdraw(self._board, pool, group)

    @contextmanager
    def _writing(self, pool: str) -> Iterator[None]:
        """One pool's refusal, by our own guards or by an admission rule, must not hold up the others."""
        try:
            yield
        except Refused as refusal:
            _log.info("postponed", cause=str(refusal))
            self._tracker.growing.ring_in(_RETRY)
        except ApiError as error:
            if error.status not in (400, 403, 422):
                raise
            if lacks_permission(error):
                self._context.disable(_FEATURE, error)
            self._context.journal.record(Errored(activity="growing", error=error))
            self._denied[pool] = (
                time.time() + _DENIAL_TIME,
                Reason(Code.BACKED_OFF, f"pool {pool} cannot be changed: {error}"),
            )
            self._tracker.growing.ring()

    def _is_denied(self, pool: str, clock: Clock) -> bool:
        return pool in self._denied and not clock.passed(self._denied[pool][0])

    async def _buy(self, plan: Plan, snapshot: Snapshot, inventory: Inventory, busy: set[str]) -> None:
        pods_on: defaultdict[str, list[Pod]] = defaultdict(list)
        for key, node in plan.placements.items():
            if (pod := snapshot.pods.get(key)) and pod.is_pending:
                pods_on[node].append(pod)
        for node, name in plan.arriving.items():
            self._expected.expect(name, pods_on[node])
        nodes = snapshot.of(kinds.NODE).keys() - busy
        for pool in inventory.pools.values():
            purchases = [purchase for purchase in plan.create if purchase.pool == pool.name]
            pods = [pod for purchase in purchases for pod in pods_on[purchase.node]]
            with self._writing(pool.name):
                if await self._runs_away(pool, inventory, plan, pods, nodes) or not purchases:
                    continue
                await self._context.provider.provision(pool, purchases, plan.id)
                self._context.disabled.pop(_FEATURE, None)
                self._expected.expect(pool.name, pods, plan.id)
                purpose = "pods" if any(purchase.purpose == "pods" for purchase in purchases) else "minimum"
                self._context.journal.record(
                    Bought(plan=plan.id, pool=pool, count=len(purchases), purpose=purpose, pods=pods)
                )

    async def _runs_away(self, pool: Pool, inventory: Inventory, plan: Plan, pods: list[Pod], nodes: set[str]) -> bool:
        group = inventory.groups[pool.name]
        idle = self._expected.idle_nodes(pool, group, plan, nodes)
        usable = [node for node in idle if node not in plan.arriving]
        wanted = any(purchase.pool == pool.name and purchase.purpose == "pods" for purchase in plan.create)
        keys = [pod.key for pod in pods] or (self._expected.let_down(pool, plan) if usable else [])
        if failures.is_backed_off(group):
            return True
        if usable and (keys or wanted):
            problem = f"new node {usable[0]} does not take the pods that it was bought for"
        elif idle and wanted:
            return True  # It may still gain what it lacks.
        elif pod := self._expected.struck_out(pool, group, plan, pods):
            problem = f"none of the nodes bought for pod {pod.key} has taken it"
        else:
            return False
        self._expected.drop(pool.name)
        await failures.back_off(self._board, pool, plan.id, "Unused", f"{problem}; run `shadowscale doctor`", keys)
        return True

    def _close_orders(self, plan: Plan, planned_with: Inventory) -> None:
        """Forget what has arrived in full, so that a machine which MCM makes later is not timed by an old order."""
        busy = {*plan.arriving.values(), *(purchase.pool for purchase in plan.create)}
        inventory = self._tracker.inventory()
        for name, group in inventory.groups.items():
            ledger, pool = group.ledger, inventory.pools[name]
            if name in busy or not ledger.orders or name not in planned_with.pools:
                continue
            states = [machine.state for machine in pool.machines if machine.state is not MachineState.LEAVING]
            unsigned = any(m.order and m.phase == "Running" and BOUGHT_BY not in m.annotations for m in group.live)
            if len(states) >= pool.size and not (group.failures or unsigned or MachineState.ARRIVING in states):
                self._tracker.close_orders(name)
