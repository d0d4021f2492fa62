"""Decides: plans, publishes the plan, and hands the nodes and replacements that are due to the queue."""

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from autoscaler.controllers.answers import Unknown, Yes, ask, require
from autoscaler.controllers.commands import Command, Executor, SettleOrders
from autoscaler.controllers.disruption import replacement
from autoscaler.controllers.disruption.eligibility import Eligibility, Objection
from autoscaler.controllers.disruption.phases import NewNodes, ProvedMoves, Tainting, Target
from autoscaler.controllers.disruption.proof import Prover
from autoscaler.controllers.disruption.queue import ENDED, RECOVERED, Queue
from autoscaler.controllers.disruption.rounds import Round, Rounds, patient_pools
from autoscaler.controllers.disruption.slots import next_drain
from autoscaler.controllers.index import ClusterIndex
from autoscaler.kube.cache import Change
from autoscaler.model.clock import NEVER, Clock, next_after
from autoscaler.model.nodes import Node
from autoscaler.model.plan import Removal
from autoscaler.model.pools import MachineState
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.timing import HandOver, Timing
from autoscaler.providers.protocol import DaemonProvider
from autoscaler.runtime.current import CurrentSettings
from autoscaler.runtime.journal import DrainProgressed, Errored, Event, Journal, Planned
from autoscaler.runtime.plans import LatestPlans
from autoscaler.runtime.runner import Controller

# A scan interval below the default is stretched, up to the default, if plans would take more than this of the time.
_SHARE_OF_TIME = 0.03
# In recommend-only mode a node stays due, and is proved again this often.
_PROOF_LIFETIME = 5 * 60.0


@dataclass(eq=False, kw_only=True)
class DisruptionController(Controller):
    activity = "shrinking"

    clock: Clock
    index: ClusterIndex
    provider: DaemonProvider
    rounds: Rounds
    plans: LatestPlans
    eligibility: Eligibility
    prover: Prover
    queue: Queue
    executor: Executor
    journal: Journal
    settings: CurrentSettings
    recommend_only: bool
    """Then each node that is due is proved as if its drain were the next, and none is started."""

    _plan_at: float = 0.0
    """When the next plan is due. Until then, the removals that the last one found due are started as slots free up."""
    _round: Round | None = None
    _due: Sequence[Removal] = ()
    _plan_seconds: deque[float] = field(default_factory=lambda: deque([0.0], maxlen=2))
    _busy_seconds: float = 0.0
    _proved_at: dict[str, float] = field(default_factory=dict)
    """By node, in recommend-only mode."""

    def notice(self, event: Change | Event) -> None:
        if isinstance(event, DrainProgressed):
            self._drain_progressed(event)
        elif isinstance(event, Change) and isinstance(event.new, Node) and event.new.is_removal_requested:
            self._plan_in(1)
        elif isinstance(event, Change) and self.index.may_change_plan(event):
            self._plan_in(self._scan_interval())
            if event.kind in self.provider.kinds and self._due:
                self.trigger.fire_in(self._wanted_interval())  # A deletion may have ended, and left its slot.

    def _drain_progressed(self, event: DrainProgressed) -> None:
        if event.phase == ENDED:
            self.trigger.fire()  # Its slot is free.
        cooldowns = self.queue.view().cooldowns
        was_given_back = event.phase == ENDED and any(removal.machine in cooldowns for removal in self._due)
        if was_given_back or event.phase == RECOVERED:  # The published plan is wrong about that node now.
            self._plan_in(min(1, self.settings.timing.scan_interval))

    def _half_a_timer(self) -> float:
        return max(self.settings.timing.settling_time / 2, 0.4)

    def _wanted_interval(self) -> float:
        """Short timers are no use if the plan that starts them comes later than they end."""
        return min(self.settings.timing.scan_interval, self._half_a_timer() / 2)

    def _scan_interval(self) -> float:
        """How long a change waits for its plan: as wanted, or longer where plans are slow."""
        if (lazy := self.settings.timing.lazy_scan_interval) and not self.provider.inventory().replacement:
            return max(lazy, self._wanted_interval())
        affordable = min(self._plan_seconds) / _SHARE_OF_TIME
        longest = Timing.scan_interval
        if not (self.queue.view().is_evicting or self.index.unschedulable):
            longest = min(longest, self._half_a_timer())
        return max(self._wanted_interval(), min(affordable, longest))

    def _plan_in(self, seconds: float) -> None:
        self._plan_at = min(self._plan_at, self.clock.now() + seconds)
        self.trigger.fire_in(seconds)

    def pause_after(self, seconds: float) -> float:
        """However much changes, this controller plans no more than half of the time."""
        return min(self._busy_seconds, self.settings.timing.scan_interval)

    async def reconcile(self, now: float) -> float:
        # While an order is in doubt the executor buys no replacement. So an answer other than yes needs nothing more.
        await self.executor.execute(SettleOrders())
        await self.provider.catch_up()
        self._busy_seconds = 0.0
        is_replacing = self.provider.inventory().replacement is not None
        if self._round and now < self._plan_at and not is_replacing:
            # Each drain is proved before it starts, so a plan that is some seconds old will do.
            await self._start_drain(self._round)
            return self._plan_at
        self._plan_at, self._round = now + self.settings.timing.resync_interval, None
        self.queue.follow_setbacks()
        planned = await self.rounds.plan()
        self._plan_seconds.append(planned.seconds)
        self._busy_seconds = planned.seconds
        self.eligibility.note_plan(planned.plan, planned.snapshot, planned.inventory)
        self.queue.forget_finished(planned.to_go() | planned.leaving)
        if self.recommend_only:
            await self._prove_all_that_are_due(planned)
        expiry = self._publish(planned)
        self._plan_at = min(self._plan_at, expiry)
        await self._act(planned)
        self._round = planned
        return self._plan_at

    def _objections(self, planned: Round, removals: Iterable[Removal], now: float) -> dict[str, Objection]:
        nodes = planned.snapshot.nodes
        answers = {each.node: self.eligibility.why_not(nodes[each.node], now, each.cause) for each in removals}
        return {name: objection for name, objection in answers.items() if objection}

    def _publish(self, planned: Round) -> float:
        """With the reason for each node that is not due yet. Returns when the plan expires."""
        plan, now = planned.plan, planned.snapshot.taken_at
        objections = self._objections(planned, plan.remove, now)
        self._due = [removal for removal in plan.remove if removal.node not in objections]
        pools = patient_pools(planned.inventory)
        self.plans.set_scale_down(
            Planned(plan=plan, pools=pools, snapshot=planned.snapshot, seconds=planned.seconds, quick=False),
            {name: objection.reason for name, objection in objections.items()},
            is_partial=planned.is_partial,
        )
        return next_after(now, *planned.expiries, *(objection.until for objection in objections.values()))

    async def _act(self, planned: Round) -> None:
        if planned.progress and not planned.had_drains:
            await self._continue_replacement(planned, planned.progress)
        await self._start_drain(planned)
        only_a_replacement_is_due = {removal.cause for removal in self._due} == {"replacement"}
        if only_a_replacement_is_due and not (planned.had_drains or planned.is_partial):
            await self._begin_replacement(planned)

    async def _begin_replacement(self, planned: Round) -> None:
        """Its plan counts on the successors of single replicas to start first. That is asked before any purchase."""
        known = self.queue.view().cannot_surge
        refused = await self.prover.refused_surges([removal.node for removal in self._due])
        self.queue.note_surges(allowed=(), refused=refused)
        if refused - known.keys():
            self._plan_in(0)
        elif not (self._objections(planned, self._due, self.clock.now()) or self.settings.options.no_purchases):
            now = planned.snapshot.taken_at
            await self._execute(replacement.begin(planned.plan, planned.inventory, planned.snapshot, now))

    async def _start_drain(self, planned: Round) -> None:
        if self.recommend_only:
            return
        # Since the plan, a node may have got a pod, been removed, or been given back after a drain.
        due = [removal for removal in self._due if removal.cause != "replacement"]
        objections = self._objections(planned, due, self.clock.now())
        eligible = [removal for removal in due if removal.node not in objections]
        drains, inventory = self.queue.view(), self.provider.inventory()
        if chosen := next_drain(eligible, self.index.workloads, drains, inventory, self.settings):
            drain = self._propose(planned, chosen)
            later = self._next_in_line(planned, drain)
            if proof := await self._prove(drain, later):
                self.queue.add(drain, proof, later, [removal.node for removal in due] if drain.may_evict else [])

    async def _prove_all_that_are_due(self, planned: Round) -> None:
        now = planned.snapshot.taken_at
        removals = [removal for removal in planned.plan.remove if removal.cause != "replacement"]
        objections = self._objections(planned, removals, now)
        due = {removal.node: removal for removal in removals if removal.node not in objections}
        self._proved_at = {
            name: at for name, at in self._proved_at.items() if name in due and now < at + _PROOF_LIFETIME
        }
        unproved = [removal for name, removal in due.items() if name not in self._proved_at]
        empty = [removal for removal in unproved if removal.node not in self.index.workloads]
        for together in filter(None, [empty, *([removal] for removal in unproved if removal not in empty)]):
            drain = self._propose(planned, together)
            if proof := await self._prove(drain, self._next_in_line(planned, drain)):
                self.queue.refuse(drain, proof.refused)
                self._proved_at |= dict.fromkeys(drain.after(proof).nodes, now)

    async def _continue_replacement(self, planned: Round, progress: replacement.ReplacementProgress) -> None:
        now, intent, drains = planned.snapshot.taken_at, progress.intent, self.queue.view()
        phase, timing = progress.phase(planned.plan), self.settings.timing
        problem = "" if phase is replacement.ReplacementPhase.DONE else progress.problem(drains.replacement, now)
        if phase is replacement.ReplacementPhase.DONE or problem:
            await self._execute(replacement.end(progress, problem, planned.inventory, now, timing.settling_time))
            return
        for removal in progress.old.values():
            if reason := self.eligibility.why_call_off(removal, now):
                await self._execute(replacement.call_off(progress, reason, planned.inventory))
                return
        if phase is not replacement.ReplacementPhase.DRAINING or self.recommend_only:
            return
        if any(self.eligibility.why_not_again(removal, now) for removal in progress.old.values()):
            return
        new_nodes = NewNodes(
            names=frozenset(progress.new),
            closed=frozenset(progress.new),
            are_held=timing.hand_over is not HandOver.NOMINATE,
            saving=NEVER if intent.for_priority else intent.saving,
        )
        drain = self._propose(planned, progress.old.values())
        drain = replace(drain, plan=intent.plan, may_evict=True, new_nodes=new_nodes)
        later = self._next_in_line(planned, drain)
        if proof := await self._prove(drain, later):
            self.queue.add(drain, proof, later, due=())

    def _propose(self, planned: Round, removals: Iterable[Removal]) -> Tainting:
        nodes = {removal.node: Target(removal, planned.snapshot.nodes[removal.node].uid) for removal in removals}
        has_pods = any(name in self.index.workloads for name in nodes)
        return Tainting(plan=planned.plan.id, nodes=nodes, since=self.clock.now(), may_evict=has_pods)

    def _next_in_line(self, planned: Round, drain: Tainting) -> set[str]:
        """The nodes that the drain's pods should avoid. A removal that somebody asked for does not wait for that."""
        if not drain.may_evict or any(target.removal.cause == "requested" for target in drain.nodes.values()):
            return set()
        by_node = self.provider.inventory().by_node
        others = planned.to_go().difference(drain.nodes, self.queue.view().by_node())
        return {name for name in others if name in by_node and by_node[name][1].state is not MachineState.LEAVING}

    async def _prove(self, drain: Tainting, later: Collection[str]) -> ProvedMoves | None:
        """If a request fails, nothing is known. The nodes with pods are then asked about again in a while."""
        objections = {
            name: objection.reason
            for name, target in drain.nodes.items()
            if (node := self.eligibility.live.nodes.get(name))
            if (objection := self.eligibility.why_not(node, self.clock.now(), target.removal.cause, drain))
        }
        answer = await ask(self.prover.prove(drain, later, objections))
        if isinstance(answer, Yes):
            self.queue.note_surges(allowed=answer.value.surged, refused=answer.value.cannot_surge)
            return answer.value
        if isinstance(answer, Unknown):
            self.journal.record(Errored(activity=self.activity, error=answer.error))
        reason = Reason(Code.CANNOT_TARGET, f"its drain could not be proved: {answer.error}")
        occupied = [name for name in drain.nodes if name in self.index.workloads]
        self.queue.refuse(drain, dict.fromkeys(occupied or drain.nodes, reason))
        return None

    async def _execute(self, commands: Iterable[Command]) -> None:
        for command in commands:
            require(await self.executor.execute(command))
