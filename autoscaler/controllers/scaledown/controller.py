"""Scale-down: makes the whole plan, runs the timers, and starts the drains and replacements that are due."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from autoscaler.controllers import replacement
from autoscaler.controllers.commands import Command, Executor, StartDrain
from autoscaler.controllers.deadlines import plan_expiries
from autoscaler.controllers.drains import Drain, Drains, Phase
from autoscaler.controllers.index import ClusterIndex
from autoscaler.controllers.scaledown.eligibility import Eligibility, Objection, patient_pools
from autoscaler.controllers.scaledown.price_history import PriceHistory
from autoscaler.kube.cache import Change
from autoscaler.model.clock import NEVER, Clock, next_after
from autoscaler.model.nodes import Node
from autoscaler.model.options import Options
from autoscaler.model.plan import Plan, Removal, size_changes
from autoscaler.model.pools import MachineState
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import format_time
from autoscaler.model.timing import Timing
from autoscaler.planning.planner import Pacing
from autoscaler.planning.planners import Planners
from autoscaler.planning.state.commitments import added_machines
from autoscaler.planning.state.drainability import Budgets
from autoscaler.planning.state.move_limits import allowed_at_once, moves_resume
from autoscaler.providers.protocol import DaemonProvider, Inventory
from autoscaler.runtime import journal
from autoscaler.runtime.plans import LatestPlans
from autoscaler.runtime.runner import RESYNC, Controller

# Keeps a round short in a huge half-empty cluster. Later rounds find the rest.
_MOST_MOVED = 1000
# A replacement's drain that is refused before it begins is tried again: a disruption budget may be spent only for now.
_REPLACEMENT_TRIES = 3
# A scan interval below the default is stretched, up to the default, if plans would take more than this of the time.
_SHARE_OF_TIME = 0.03


@dataclass(eq=False, kw_only=True)
class ScaleDownController(Controller):
    activity = "shrinking"

    clock: Clock
    index: ClusterIndex
    provider: DaemonProvider
    planners: Planners
    plans: LatestPlans
    drains: Drains
    eligibility: Eligibility
    executor: Executor
    options: Options
    timing: Timing

    _plan_at: float = 0.0
    """When the next plan is due. Until then, the removals that the last one found due are started as slots free up."""
    _due: Sequence[Removal] = ()
    _latest: journal.Planned | None = None
    _durations: deque[float] = field(default_factory=lambda: deque([0.0], maxlen=2))
    _prices: PriceHistory = field(default_factory=PriceHistory)

    def notice(self, event: Change | journal.Event) -> None:
        if isinstance(event, journal.DrainProgressed) and not event.nodes:
            self.trigger.fire()
            if any(removal.machine in self.drains.cooldowns for removal in self._due):  # The plan has to say why.
                self._plan_in(min(1, self.timing.scan_interval))
        elif isinstance(event, Change) and isinstance(event.new, Node) and event.new.is_removal_requested:
            self._plan_in(1)
        elif isinstance(event, Change) and self.index.may_change_plan(event):
            # Short timers are no use if the plan that starts them comes later than they end.
            half_timer = max(self.timing.unneeded_time / 2, 0.4)
            asked = min(self.timing.scan_interval, half_timer / 2)
            is_busy = self.drains.is_evicting or self.index.unschedulable
            longest = min(Timing.scan_interval, NEVER if is_busy else half_timer)
            self._plan_in(max(asked, min(min(self._durations) / _SHARE_OF_TIME, longest)))
            if event.kind in self.provider.kinds and self._due:
                self.trigger.fire_in(asked)  # A deletion may have ended.

    def _plan_in(self, seconds: float) -> None:
        self._plan_at = min(self._plan_at, self.clock.now() + seconds)
        self.trigger.fire_in(seconds)

    def pause_after(self, seconds: float) -> float:
        """However much changes, this controller plans no more than half of the time."""
        return min(seconds, self.timing.scan_interval)

    async def reconcile(self, now: float) -> float:
        await self.provider.catch_up()
        is_replacing = any(status.state.replacement for status in self.provider.inventory().status.values())
        if self._latest and now < self._plan_at and not is_replacing:
            # Each drain is proved before it starts, so a plan that is some seconds old will do.
            await self._execute(self._start_drain(self._latest.plan, self._latest.snapshot))
            return self._plan_at
        self._plan_at, self._latest = now + RESYNC, None
        expiry = await self._plan_and_act()
        self._plan_at = min(self._plan_at, expiry)
        return self._plan_at

    async def _plan_and_act(self) -> float:
        """Returns when the plan expires."""
        async with self.planners.for_scale_down() as planner:
            started, inventory = self.clock.monotonic(), self.provider.inventory()
            being_placed = self._pods_being_placed()
            snapshot, due = self.index.snapshot(withheld=being_placed | self.drains.successors())
            self._credit_budgets(snapshot)
            self._end_replaced_pods(snapshot)
            now, was_draining = snapshot.taken_at, bool(self.drains.active)
            progress, avoided = replacement.find_replacement(inventory, snapshot), replacement.avoided(inventory, now)
            self.eligibility.check_cluster()
            holds = self._objections(dict.fromkeys(inventory.by_node, ""), snapshot, now)
            pacing = Pacing(
                holds={name: objection.reason for name, objection in holds.items()},
                leaving={*self.drains.by_node(), *(progress.old if progress else ())},
                preferred=self.eligibility.unneeded,
                max_replaced=self.timing.max_scale_down_parallelism,
                max_moved=_MOST_MOVED,
                not_replaced=avoided.nodes,
                no_replacements_from=avoided.pools,
                shortages=replacement.shortages(inventory),
            )
            warnings = [*inventory.warnings, *avoided.warnings]
            plan = await planner.plan(snapshot, patient_pools(inventory), warnings, pacing)
        self.eligibility.update_timers(plan, snapshot.nodes, now)
        objections = self._objections({removal.node: removal.cause for removal in plan.remove}, snapshot, now)
        self._prices.record(inventory.pools.values(), now)
        for name, unsettled in self._unsettled_prices(plan, inventory, now).items():
            if name not in objections or objections[name].until < unsettled.until:
                objections[name] = unsettled
        waiting = _with_replacement({name: each.reason for name, each in objections.items()}, plan, progress)
        self._forget_finished({*_to_go(plan), *pacing.leaving}, now)
        pools, seconds = list(inventory.pools.values()), self.clock.monotonic() - started
        planned = journal.Planned(plan=plan, pools=pools, snapshot=snapshot, seconds=seconds, quick=False)
        self.plans.set_scale_down(planned, waiting, is_partial=bool(being_placed))

        self._durations.append(seconds)
        self._due = [removal for removal in plan.remove if removal.node not in waiting]
        if progress and not was_draining:
            await self._execute(self._continue_replacement(progress, plan, snapshot, inventory))
        await self._execute(self._start_drain(plan, snapshot))
        if {removal.cause for removal in self._due} == {"replacement"} and not (was_draining or being_placed):
            await self._execute(replacement.begin(plan, inventory, snapshot, now))
        self._latest = planned

        timers = [each.until for each in (*holds.values(), *objections.values())]
        timers += [*due, *avoided.ends, *self.index.protected_until.values(), progress.deadline if progress else 0]
        timers += [moves_resume(pool, self.options, now) for pool in pools]
        return next_after(now, *timers, *plan_expiries(plan, snapshot, inventory, self.options))

    def _credit_budgets(self, snapshot: Snapshot) -> None:
        """A budget that our own moves have spent will allow the next one, so it must not change the plan."""
        moved = [pod for drain in self.drains.active for pod in drain.moves.evicted.values()]
        budgets = Budgets(snapshot) if moved else None
        for key in {key for pod in moved if budgets for key in budgets.covering(pod.template)}:
            if not snapshot.budgets[key].disruptions_allowed:
                snapshot.budgets[key] = snapshot.budgets[key].with_allowed(1)

    def _end_replaced_pods(self, snapshot: Snapshot) -> None:
        """A pod that runs on beside its successor needs no place of its own. Finding one might keep another node."""
        pods = snapshot.pods
        for move in (move for drain in self.drains.active for move in drain.moves.active if move.is_surge):
            if (pod := pods.get(move.pod.key)) and move.successor in pods and pods[move.successor].node:
                pods[pod.key] = replace(pod, deleted=pod.deleted or snapshot.taken_at)

    def _forget_finished(self, to_go: set[str], now: float) -> None:
        drains = self.drains
        drains.next_in_line &= to_go
        drains.due_together &= to_go
        drains.moved_at = {name: at for name, at in drains.moved_at.items() if now < at + self.timing.unneeded_time}

    def _pods_being_placed(self) -> set[str]:
        """They are not planned a second time here. Their nodes are held, and a drain's own proof leaves them room."""
        if not self.plans.scale_up:
            return set(self.index.unschedulable)
        plan = self.plans.scale_up.plan
        pods = self.index.unschedulable - plan.unplaced.keys()
        return pods if plan.create or plan.arriving else pods - plan.placements.keys()

    async def _execute(self, commands: Iterator[Command]) -> None:
        for command in commands:
            await self.executor.execute(command)

    def _objections(self, causes: Mapping[str, str], snapshot: Snapshot, now: float) -> dict[str, Objection]:
        nodes = (snapshot.nodes[name] for name in causes if name in snapshot.nodes)
        return {node.name: why for node in nodes if (why := self.eligibility.why_not(node, now, causes[node.name]))}

    def _unsettled_prices(self, plan: Plan, inventory: Inventory, now: float) -> dict[str, Objection]:
        """A node's timer also runs while nobody asks whether it is needed, so it cannot show that a price has held."""
        purchases, removals = replacement.steps_of(plan)
        if not removals or replacement.is_for_priority(plan, inventory):
            return {}
        timers = (inventory.pools[removal.pool].unneeded_time for removal in removals)
        least_time = max(self.timing.unneeded_time if seconds is None else seconds for seconds in timers)
        until = self._prices.settles_at(added_machines(inventory.pools, size_changes(purchases, removals)), least_time)
        if now >= until:
            return {}
        message = f"prices have yet to be seen to hold; it is replaced at {format_time(until)} if the saving lasts"
        return {each.node: Objection(Reason(Code.NOT_UNNEEDED_LONG_ENOUGH, message), until) for each in removals}

    def _start_drain(self, plan: Plan, snapshot: Snapshot) -> Iterator[Command]:
        inventory, draining = self.provider.inventory(), self.drains.by_node()
        slots = self.timing.max_scale_down_parallelism - len(draining)
        drain_slots = self._drain_slots(inventory)
        is_replacing = any(status.state.replacement for status in inventory.status.values())
        # A node is tainted only when the provider can take it. Until then it serves whatever load returns.
        pool_slots = Counter({name: status.deletion_slots for name, status in inventory.status.items()})
        pool_slots.subtract(drain.nodes[name].pool for name, drain in draining.items())
        chosen: list[Removal] = []

        def is_left(name: str) -> bool:
            is_managed = name in inventory.by_node and name not in draining
            return is_managed and inventory.by_node[name][1].state is not MachineState.LEAVING

        for removal in sorted(self._due, key=lambda removal: removal.cause != "requested"):
            # Since the plan, the node may have got a pod, been removed, or been given back after a drain.
            node = snapshot.nodes[removal.node]
            was_used = removal.cause == "empty" and self.index.last_used.get(node.name, 0.0) > snapshot.taken_at
            if was_used or not is_left(node.name) or self.eligibility.why_not(node, self.clock.now(), removal.cause):
                continue
            is_occupied = bool(self.index.workloads.get(removal.node))
            # The workloads of a replacement would be moved twice in a row.
            must_wait = is_replacing and removal.cause == "repack"
            may_drain = min(drain_slots[""], drain_slots[removal.pool]) > 0 and not must_wait
            has_slot = len(chosen) < slots and pool_slots[removal.pool] > 0 and (may_drain or not is_occupied)
            if has_slot and removal.cause != "replacement":
                chosen.append(removal)
                pool_slots[removal.pool] -= 1
                drain_slots.subtract(["", removal.pool] * is_occupied)
        if chosen:
            drain = self._drain(plan.id, chosen, snapshot)
            drain.may_evict = any(self.index.workloads.get(name) for name in drain.nodes)
            if drain.may_evict and not self.drains.due_together:
                self.drains.due_together = {each.node for each in self._due if each.cause != "replacement"}
            is_asked_for = any(each.cause == "requested" for each in chosen)
            later = set(filter(is_left, _to_go(plan))) - drain.nodes.keys()
            yield StartDrain(drain, next_in_line=later if drain.may_evict and not is_asked_for else set())

    def _drain_slots(self, inventory: Inventory) -> Counter[str]:
        """How many nodes with pods a new drain may take: by pool, and in all under the empty name."""
        if self.drains.is_evicting:
            return Counter()
        slots = {name: allowed_at_once(pool.disruption_budget, pool.size) for name, pool in inventory.pools.items()}
        in_all = allowed_at_once(self.options.disruption_budget, sum(pool.size for pool in inventory.pools.values()))
        # Where a budget allows none, only a node that is unready or asked for is ever due.
        return Counter(
            {name: max(1, n) for name, n in (slots | {"": min(in_all, self.timing.max_drain_parallelism)}).items()}
        )

    def _continue_replacement(
        self, progress: replacement.ReplacementProgress, plan: Plan, snapshot: Snapshot, inventory: Inventory
    ) -> Iterator[Command]:
        now, phase, intent = snapshot.taken_at, progress.phase(plan), progress.intent
        tried = [drain for drain in self.drains.of_replacement if drain.plan == intent.plan]
        problems = [*progress.failed.values()]
        if tried and (tried[-1].phase > Phase.PROPOSED or len(tried) >= _REPLACEMENT_TRIES):
            problems += tried[-1].problems
        if now >= progress.deadline:
            problems.append("it was not finished in time")
        if (is_done := phase is replacement.ReplacementPhase.DONE) or problems:
            problem = "" if is_done else problems[0]
            yield from replacement.end(progress, problem, inventory, now, self.timing.unneeded_time)
        elif phase is replacement.ReplacementPhase.DRAINING and not self._is_cooling_down(progress, now):
            drain = self._drain(intent.plan, list(progress.old.values()), snapshot)
            drain.new_nodes, drain.saving = progress.new, NEVER if intent.for_priority else intent.saving
            yield StartDrain(drain, next_in_line=_to_go(plan) - drain.nodes.keys())

    def _is_cooling_down(self, progress: replacement.ReplacementProgress, now: float) -> bool:
        cooldowns = (self.drains.cooldowns.get(removal.machine) for removal in progress.old.values())
        return any(cooldown and now < cooldown[0] for cooldown in cooldowns)

    def _drain(self, plan: str, removals: Sequence[Removal], snapshot: Snapshot) -> Drain:
        nodes = {removal.node: removal for removal in removals}
        uids = {name: snapshot.nodes[name].uid for name in nodes}
        return Drain(plan=plan, nodes=nodes, uids=uids, may_evict=True, since=self.clock.now())


def _to_go(plan: Plan) -> set[str]:
    """The nodes that evicted pods should avoid: those that this plan removes, or a later one will replace."""
    later = (name for name, reason in plan.kept.items() if reason.reason is Code.REPLACEMENT_UNDER_WAY)
    return {*(removal.node for removal in plan.remove), *later}


def _with_replacement(
    waiting: dict[str, Reason], plan: Plan, progress: replacement.ReplacementProgress | None
) -> dict[str, Reason]:
    """The nodes of a replacement go together, and one replacement goes at a time."""
    replaced = [removal.node for removal in plan.remove if removal.cause == "replacement"]
    if progress:
        return waiting | dict.fromkeys(replaced, Reason(Code.REPLACEMENT_UNDER_WAY, "another replacement is under way"))
    if held := next((name for name in replaced if name in waiting), None):
        together = Reason(waiting[held].reason, f"to be replaced with {held}, which waits: {waiting[held].message}")
        return dict.fromkeys(replaced, together) | waiting
    return waiting
