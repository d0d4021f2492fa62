"""Scale-up: takes back machines that failed, plans for the pending pods, and buys what the plan says."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

import structlog
from msgspec.structs import replace

from autoscaler.controllers.answers import Answer, No, Unknown, Yes, require
from autoscaler.controllers.arrivals import Arrivals
from autoscaler.controllers.commands import Buy, Command, Executor, SettleOrders
from autoscaler.controllers.deadlines import plan_expiries
from autoscaler.controllers.destinations import Destinations
from autoscaler.controllers.disruption.drains import DrainsView
from autoscaler.controllers.disruption.ledger import Ledger
from autoscaler.controllers.disruption.replacement import find_replacement
from autoscaler.controllers.disruption.rounds import patient_pools
from autoscaler.controllers.gangs import Gangs
from autoscaler.controllers.index import ClusterIndex
from autoscaler.controllers.scaleup.failures import Failures
from autoscaler.controllers.scaleup.unused import UnusedNodeGuard
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.kube.writes import for_each
from autoscaler.model import kinds, marks
from autoscaler.model.clock import NEVER, Clock, next_after
from autoscaler.model.plan import Plan
from autoscaler.model.pools import MachineState, Pool
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.planner import Pacing, Planner
from autoscaler.planning.planners import Planners
from autoscaler.planning.state.provisioning_requests import is_open
from autoscaler.planning.state.totals import waits_for_others
from autoscaler.providers.protocol import DaemonProvider, Inventory
from autoscaler.runtime.current import CurrentSettings
from autoscaler.runtime.journal import (
    DrainUndone,
    Errored,
    Event,
    Journal,
    Landed,
    NominationEnded,
    Planned,
    Removed,
)
from autoscaler.runtime.plans import LatestPlans
from autoscaler.runtime.runner import RETRY, Controller

_log = structlog.get_logger()
_RESERVATIONS = (kinds.RESERVATION, kinds.KOORDINATOR_RESERVATION, kinds.CAPACITY_BUFFER)
# How long a pool is left out after the API server has refused to change it.
_DENIAL_TIME = 30.0
# A deletion takes up to 40 seconds, and a provider may look only once a minute whether it can lift a freeze.
_SHORT_FREEZE = 120.0
# A short freeze is waited out if buying elsewhere costs this many times as much.
_WORTH_WAITING = 1.25


@dataclass(eq=False, kw_only=True)
class ScaleUpController(Controller):
    activity = "growing"

    clock: Clock
    cache: ClusterCache
    index: ClusterIndex
    arrivals: Arrivals
    provider: DaemonProvider
    planners: Planners
    plans: LatestPlans
    drains: DrainsView
    ledger: Ledger
    destinations: Destinations
    gangs: Gangs
    failures: Failures
    guard: UnusedNodeGuard
    executor: Executor
    journal: Journal
    settings: CurrentSettings

    _had_demand: bool = False
    _denied: dict[str, tuple[float, Reason]] = field(default_factory=dict)
    """By pool: until when it is left out, and why."""
    _frozen_since: dict[str, float] = field(default_factory=dict)

    def notice(self, event: Change | Event) -> None:
        if isinstance(event, DrainUndone | Removed):
            self.trigger.fire_in(0.2)
        elif isinstance(event, Landed | NominationEnded):
            self.trigger.fire_in(self._unhurried(share=0.1))
        elif isinstance(event, Change) and self.index.may_change_plan(event):
            self._changed(event)

    def _changed(self, change: Change) -> None:
        upcoming = self.plans.scale_up.plan.arriving if self.plans.scale_up else {}
        if self.index.is_newly_refused(change):
            self.trigger.batch(self.settings.timing.batch_window, passed=self.index.quiet_time())
        elif change.kind in (*kinds.ASKING_FOR_ROOM, kinds.POD_TEMPLATE, kinds.SETTINGS_MAP):
            self.trigger.fire_in(self.settings.timing.batch_window)
        elif change.kind in self.provider.kinds:
            self.trigger.fire_in(0.1 if self.provider.shows_failure(change.new) else self._unhurried(share=0.03))
        elif change.kind is kinds.NODE and (change.old is None or change.key in upcoming):
            self.trigger.fire_in(self._unhurried(share=0.1))
        else:
            timing, planned = self.settings.timing, self.plans.scale_up
            lazy = 0.0 if planned and planned.plan.unplaced else timing.lazy_scan_interval
            self.trigger.fire_in(max(timing.scan_interval, lazy, self._unhurried(share=0.03)))

    def _unhurried(self, share: float) -> float:
        """While machines boot, much changes and the plan hardly does. So planning then gets a share of the time."""
        return min(max(1.0, self.plans.scale_up.seconds / share), 5.0) if self.plans.scale_up else 1.0

    async def reconcile(self, now: float) -> float:
        answers = [await self.executor.execute(SettleOrders())] if self.ledger.unknown_orders() else []
        await self.provider.catch_up()
        self._denied = {pool: denial for pool, denial in self._denied.items() if now < denial[0]}
        self.guard.forget_served()
        inventory = self.provider.inventory()
        for name in inventory.pools.keys() - self._denied.keys():
            commands = self.failures.handle(inventory.pools[name], inventory.status[name], now)
            answers.append(answer := await self._execute(name, commands, now))
            if isinstance(answer, Unknown):  # Its machines fail, and its backoff may not have been stored.
                self._deny(name, answer, until=self.clock.now() + RETRY)
        inventory, wake = self.provider.inventory(), NEVER
        has_demand = self._has_demand(inventory)
        # One more plan follows the last demand, so that what is published no longer shows it.
        if has_demand or self._had_demand:
            wake, purchases = await self._plan_and_buy(now)
            answers += purchases
        self._had_demand = has_demand
        # Only now, so that one pool whose requests fail does not hold up the others.
        require(*(answer for answer in answers if isinstance(answer, Unknown)))
        return min(wake, next_after(now, inventory.valid_until, *(until for until, _ in self._denied.values())))

    def _has_demand(self, inventory: Inventory) -> bool:
        return bool(
            self.index.unschedulable
            or self.index.awaiting_pods
            or self.index.held
            or any(self.cache.live.of(kind) for kind in _RESERVATIONS)
            or any(map(is_open, self.cache.live.of(kinds.PROVISIONING_REQUEST).values()))
            or any(pool.size < pool.min_size for pool in inventory.pools.values())
            or any(status.state.orders for status in inventory.status.values())
        )

    async def _plan_and_buy(self, now: float) -> tuple[float, list[Answer[object]]]:
        """Returns when the plan expires, and each pool's answer."""
        async with self.planners.for_scale_up() as planner:
            started, inventory, options = self.clock.monotonic(), self.provider.inventory(), self.settings.options
            snapshot, due = self.index.snapshot(withheld=self.drains().successors())
            replacement = find_replacement(inventory, snapshot)
            busy = {*self.drains().by_node(), *(replacement.old if replacement else ())}
            leaving = busy - self._offer_tainted_nodes(snapshot, inventory, busy)
            destinations, expected = self.destinations.for_planner(), self.arrivals.to_buy_for(now)
            pacing = Pacing(scale_down=False, leaving=leaving, destinations=destinations, to_buy_for=expected)
            pools = self._pools_to_plan_with(inventory)
            plan = await self._plan(planner, snapshot, pools, inventory, pacing)
        pools, inventory = [pool for pool in pools if pool.name in plan.pools], inventory.after(plan)
        seconds = self.clock.monotonic() - started
        self.plans.set_scale_up(Planned(plan=plan, pools=pools, snapshot=snapshot, seconds=seconds, quick=True))
        if self.settings.options is not options:  # The plan may pass a cap that has been set meanwhile.
            return now, []
        open_nodes = snapshot.nodes.keys() - busy - set(replacement.new if replacement else ()) - self.gangs.set_aside()
        decided = self._decide(plan, snapshot, inventory, sum(pool.size for pool in pools), open_nodes, now)
        answers = []
        for _, together in groupby(list(decided), lambda each: waits_for_others(inventory.pools[each[0]], options)):
            answers += await for_each(list(together), lambda each: self._execute(each[0], [each[1]], now))
        self._close_orders(plan, inventory)
        thaws = (since + _SHORT_FREEZE for since in self._frozen_since.values())
        return next_after(now, *due, *thaws, *plan_expiries(plan, snapshot, inventory, self.settings.options)), answers

    def _pools_to_plan_with(self, inventory: Inventory) -> list[Pool]:
        """A purchase counts as made until we know otherwise. Its pool does not grow again before that."""
        pools = {pool.name: pool for pool in (*patient_pools(inventory), *inventory.offers.values())}
        for name in self._denied.keys() & pools.keys():
            pools[name] = replace(pools[name], no_growth=self._denied[name][1])
        for order in self.ledger.unknown_orders():
            if (pool := pools.get(order.pool)) and not order.is_inherited:
                reason = Reason(Code.PROVIDER_DOWN, f"it is not yet known whether pool {pool.name} has taken our order")
                pools[pool.name] = replace(pool, size=pool.size + order.count, no_growth=reason)
        return list(pools.values())

    def _offer_tainted_nodes(self, snapshot: Snapshot, inventory: Inventory, busy: Collection[str]) -> set[str]:
        """Take our drain taint off the snapshot's nodes that could be given back, and return their names.

        Those are the empty ones that wait for their deletion, and those whose drain has ended. If the plan puts a pod
        on one, its drain sees that and gives it back.
        """
        offered, deleted = set(), self.ledger.deleted_machines()
        for name, node in list(snapshot.nodes.items()):
            is_ours = marks.TAINTED in node.annotations and node.has_taint(marks.DRAIN_TAINT)
            if not is_ours or (name in busy and self.index.workloads.get(name)):
                continue
            _, machine = inventory.by_node.get(name, (None, None))
            if machine and machine.state is MachineState.RUNNING and machine.name not in deleted:
                snapshot.nodes[name] = node.without_taint(marks.DRAIN_TAINT)
                offered.add(name)
        return offered

    async def _plan(
        self, planner: Planner, snapshot: Snapshot, pools: list[Pool], inventory: Inventory, pacing: Pacing
    ) -> Plan:
        """Counts on a pool that has only just been frozen, if the others are much dearer. Its purchase then waits."""
        now = snapshot.taken_at
        self._frozen_since = {
            name: min(status.frozen_since, self._frozen_since.get(name, now))
            for name, status in inventory.status.items()
            if status.frozen_since is not None and name not in self._denied
        }
        thawing = {name for name, since in self._frozen_since.items() if now < since + _SHORT_FREEZE}
        at_once = await planner.plan(snapshot, pools, inventory.warnings, pacing)
        if not (thawing and at_once.create):
            return at_once
        thawed = [replace(pool, no_growth=None) if pool.name in thawing else pool for pool in pools]
        later = await planner.plan(snapshot, thawed, inventory.warnings, pacing)
        price_at_once, price_later = (plan.cost.after - plan.cost.before for plan in (at_once, later))
        return later if price_at_once > _WORTH_WAITING * price_later else at_once

    def _decide(
        self, plan: Plan, snapshot: Snapshot, inventory: Inventory, total_size: int, open_nodes: set[str], now: float
    ) -> Iterator[tuple[str, Command]]:
        """For each pool: a purchase, or a backoff if its new nodes go unused, or nothing."""
        pods_on = {node: [snapshot.pods[key] for key in keys] for node, keys in self.plans.pods_planned_on.items()}
        for node, name in plan.arriving.items():
            self.guard.expect(name, pods_on.get(node, ()))
        again = [pod.key for purchase in plan.create for pod in pods_on.get(purchase.node, ())]
        if again and self.destinations.are_landing(again):
            # More pods may yet lose their room, and one purchase for all of them is cheaper than one for each.
            self.trigger.fire_in(1)
            return
        for pool in sorted(inventory.pools.values(), key=lambda pool: waits_for_others(pool, self.settings.options)):
            name, status = pool.name, inventory.status[pool.name]
            if status.state.is_backed_off(now):
                continue
            purchases = [purchase for purchase in plan.create if purchase.pool == name]
            pods = [pod for purchase in purchases for pod in pods_on.get(purchase.node, ())]
            judgement = self.guard.judge(pool, status, plan, pods, open_nodes)
            if judgement.problem:
                message = f"{judgement.problem}; run `shadowscale doctor`"
                yield name, self.failures.back_off(pool, status, plan.id, "Unused", message, judgement.pods, now)
            elif purchases and judgement.may_buy:
                yield name, Buy(plan.id, pool, purchases, pods, total_size)
                total_size += len(purchases)

    async def _execute(self, pool: str, commands: Iterable[Command], now: float) -> Answer[object]:
        """One after another, until one is not carried out. Returns the last answer."""
        for command in commands:
            answer = await self.executor.execute(command)
            if isinstance(answer, No):
                self._note_refusal(pool, answer, now)
            if not isinstance(answer, Yes):
                return answer
        return Yes(None)

    def _note_refusal(self, pool: str, refusal: No, now: float) -> None:
        if refusal.is_outdated:
            _log.info("postponed", cause=str(refusal.error))
            self.trigger.fire_in(RETRY)
            return
        # A permission is missing, or an admission rule is in the way. Another pool may serve the pods.
        self.journal.record(Errored(activity=self.activity, error=refusal.error))
        self._deny(pool, refusal, until=now + _DENIAL_TIME)
        self.trigger.fire()

    def _deny(self, pool: str, answer: No | Unknown, until: float) -> None:
        self._denied[pool] = until, Reason(Code.BACKED_OFF, f"pool {pool} cannot be changed: {answer.error}")

    def _close_orders(self, plan: Plan, inventory: Inventory) -> None:
        """Forget what has arrived in full, so that a machine which is made later is not timed by an old order."""
        growing = {*plan.arriving.values(), *(purchase.pool for purchase in plan.create)}
        current = self.provider.inventory()
        for name, status in inventory.status.items():
            if name in growing or not status.state.orders or status.failures or current.status.get(name) != status:
                continue
            pool = inventory.pools[name]
            states = [machine.state for machine in pool.machines if machine.state is not MachineState.LEAVING]
            running = {machine.name for machine in pool.machines if machine.state is MachineState.RUNNING}
            unannotated = running & (status.orders.keys() - status.plans.keys())
            if len(states) >= pool.size and MachineState.ARRIVING not in states and not unannotated:
                self.provider.close_orders(name)
