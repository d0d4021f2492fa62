"""Takes each drain through its phases, to the deletion of its machines, or gives its nodes back.

Each phase is a method. It returns when to look again, which is AT_ONCE if the drain has moved on.
"""

from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from autoscaler.controllers.commands import DeleteMachine, Evict, Executor
from autoscaler.controllers.drains import AT_ONCE, AwaitBindings, Blocked, Drain, Drains, Open, Phase, Step, wait_until
from autoscaler.controllers.index import ClusterIndex
from autoscaler.controllers.scaledown.eligibility import Eligibility, patient_pools
from autoscaler.controllers.scaledown.moves import OVERDUE, Mover, has_ended
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.kube.client import Client
from autoscaler.model import kinds, schemas
from autoscaler.model.clock import NEVER, Clock
from autoscaler.model.errors import ClusterError, ShadowscaleError
from autoscaler.model.kinds import CA_PREFIX
from autoscaler.model.nodes import Node
from autoscaler.model.options import Options
from autoscaler.model.plan import Stage
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Code
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.timing import HandOver, Timing
from autoscaler.planning.planners import Planners
from autoscaler.planning.state.drainability import blocker
from autoscaler.providers.protocol import DaemonProvider, Refused
from autoscaler.runtime.journal import DrainStarted, DrainUndone, Event, Journal, Removed
from autoscaler.runtime.runner import Controller

# The longest waits, in seconds.
_TAINT_TIME = 30.0
_QUEUE_TIME = 10 * 60.0  # For the provider to finish deleting others of the pool.
_REFUSAL_TIME = 30.0  # For the provider to accept the deletion.
# A drain that cost nothing, or whose node was wanted back, is tried again sooner than one that failed.
_SHORT_COOLDOWN = 30.0
# A plan cannot foresee these, and so would propose the same drain again.
_LASTING = (Code.NO_PLACE, Code.ZONE_PREFERENCE, Code.BLOCKED_BY_POD)


@dataclass(eq=False, kw_only=True)
class DrainController(Controller):
    activity = "draining"

    clock: Clock
    target: Client
    """Only to read what the cache may not show yet."""
    cache: ClusterCache
    index: ClusterIndex
    provider: DaemonProvider
    planners: Planners
    drains: Drains
    eligibility: Eligibility
    mover: Mover
    executor: Executor
    journal: Journal
    options: Options
    timing: Timing

    def notice(self, event: Change | Event) -> None:
        for drain in self.drains.active:
            if isinstance(event, Change) and event.kind is kinds.POD:
                drain.moves.notice(event)
            self.trigger.fire_in(0.02)

    async def reconcile(self, now: float) -> float:
        if self.drains.active:
            self.eligibility.check_cluster()
        self.drains.cooldowns = {name: each for name, each in self.drains.cooldowns.items() if now < each[0]}
        return min([await self._advance(drain) for drain in list(self.drains.active)], default=NEVER)

    async def _advance(self, drain: Drain) -> float:
        phases: dict[Phase, Callable[[Drain, float], Awaitable[float]]] = {
            Phase.PROPOSED: self._proposed,
            Phase.TAINTING: self._tainting,
            Phase.TAINTED: self._tainted,
            Phase.EVICTING: self._evicting,
            Phase.EMPTYING: self._emptying,
            Phase.QUEUED: self._queued,
            Phase.STOPPING_DAEMONS: self._stopping_daemons,
            Phase.DELETING: self._deleting,
        }
        while self._check_nodes(drain):
            try:
                if wake := await phases[drain.phase](drain, self.clock.now()):
                    return wake
            except Blocked as blocked:
                self._give_back(drain, drain.nodes, blocked)
            except Exception as error:
                message = str(error) if isinstance(error, ShadowscaleError) else repr(error)
                self._give_back(drain, drain.nodes, Blocked(Code.CANNOT_TARGET, message))
                self._end(drain)
                raise
        self._end(drain)
        return NEVER

    async def _proposed(self, drain: Drain, now: float) -> float:
        """The proof counts on the soft taints of the nodes that are next in line, so it waits for them."""
        if drain.may_evict and not self._has_taints(self.drains.next_in_line) and now < drain.since + _TAINT_TIME:
            return drain.since + _TAINT_TIME
        await self._prove(drain)
        if drain.nodes:
            drain.closed, drain.holds = set(drain.new_nodes), self.timing.hand_over is not HandOver.NOMINATE
            self._enter(drain, Phase.TAINTING)
        return AT_ONCE

    async def _tainting(self, drain: Drain, now: float) -> float:
        if self._has_taints([*drain.nodes, *drain.closed]) and self.drains.held() <= self.index.held:
            return self._enter(drain, Phase.TAINTED)
        return wait_until(drain.since + _TAINT_TIME, now, Blocked(Code.CANNOT_TARGET, "the node could not be tainted"))

    async def _tainted(self, drain: Drain, now: float) -> float:
        """Bindings that were under way may still land. Then the drain is proved with the pods that are really there."""
        if now < drain.since + self.timing.delay_after_taint:
            return drain.since + self.timing.delay_after_taint
        stages, pods = await self._prove(drain)
        counts = Counter(pod.node for pod in pods.values())
        for name, removal in drain.nodes.items():
            self.journal.record(DrainStarted(plan=drain.plan, node=name, cause=removal.cause, pods=counts[name]))
        self._split_off(drain, [name for name in drain.nodes if not counts[name]], was_empty=True)
        drain.steps = deque(step for stage in stages for step in _steps(stage, pods))
        return self._enter(drain, Phase.EVICTING)

    async def _prove(self, drain: Drain) -> tuple[Sequence[Stage], dict[str, Pod]]:
        """Gives back the nodes that cannot go. Returns the stages in which to evict from the others, and their pods."""
        may_surge = await self.mover.prepare(drain) if drain.may_evict else set()
        can_admit = await self.mover.can_admit(drain)
        async with self.planners.for_scale_down() as planner:
            inventory, (snapshot, _) = self.provider.inventory(), self.index.snapshot(withheld=())
            for name in drain.nodes if drain.phase is Phase.TAINTED else ():
                snapshot.pods |= {pod.key: pod for pod in await self._read_pods(name)}
            pools = patient_pools(inventory)
            proof = await planner.prove_drain(
                snapshot, pools, drain.nodes, drain.new_nodes, can_admit=can_admit, may_surge=may_surge
            )
        drain.moves.destinations, drain.moves.surged = proof.destinations, set(proof.surged)
        for name in drain.nodes.keys() - set(proof.nodes):
            drain.saving -= pool.price if (pool := inventory.pools.get(drain.nodes[name].pool)) else 0
            self._give_back(drain, [name], Blocked(proof.refused[name].reason, proof.refused[name].message))
        if drain.saving <= 0:
            raise Blocked(Code.NO_PLACE, "replacing only the other nodes would save nothing")
        pods = {key: snapshot.pods[key] for stage in proof.stages for key in stage.pods if key in snapshot.pods}
        if drain.may_evict:
            for pod in pods.values():
                if reason := self.mover.why_not_spared(drain, pod):
                    names = drain.nodes if drain.new_nodes else [pod.node]
                    self._give_back(drain, names, Blocked(reason.reason, reason.message))
            return proof.stages, pods
        for pod in pods.values():
            self._give_back(drain, [pod.node], Blocked(Code.NOT_EMPTY, f"pod {pod.key} has come to the node"))
        return [], {}

    async def _evicting(self, drain: Drain, now: float) -> float:
        closed = len(drain.closed)
        wake = await self.mover.follow(drain, now)
        if len(drain.closed) < closed:
            self.journal.record(drain.progress())
        busy = {step.node for step in drain.steps if isinstance(step, Pod)} | {m.pod.node for m in drain.moves.active}
        self._split_off(drain, drain.nodes.keys() - busy, was_empty=False)
        if not (drain.nodes and drain.steps):
            return wake if drain.nodes else AT_ONCE
        match step := drain.steps[0]:
            case Open():
                step_wake = self._open(drain, step, now)
            case AwaitBindings():
                successors = (self.cache.live.pods.get(move.successor) for move in drain.moves.active)
                step_wake = AT_ONCE if all(pod and pod.node for pod in successors) else NEVER
            case Pod():
                step_wake = await self.mover.start(drain, step, now)
        if step_wake == AT_ONCE:
            drain.steps.popleft()
            drain.since = self.clock.now()
        return min(wake, step_wake)

    def _open(self, drain: Drain, step: Open, now: float) -> float:
        if drain.closed.intersection(step.nodes):
            drain.closed.difference_update(step.nodes)
            self.journal.record(drain.progress())
        if not self._has_taints(step.nodes) or self.index.held.intersection(step.nodes):
            drain.retry_at = NEVER
            return wait_until(drain.since + _TAINT_TIME, now, Blocked(Code.CANNOT_TARGET, "a new node stays closed"))
        # From the moment that we saw it open, the scheduler gets a little time to see it too.
        drain.retry_at = min(drain.retry_at, now + min(self.timing.delay_after_taint, 1))
        return drain.retry_at if now < drain.retry_at else AT_ONCE

    async def _emptying(self, drain: Drain, now: float) -> float:
        """Evict the expendable pods, which have no successor to wait for, and let all pods end."""
        (name,) = drain.nodes
        if drain.pods is None:
            drain.pods = await self._read_pods(name)
            self._refuse_latecomers([pod for pod in drain.pods if not pod.deleted], now)
        workloads = [pod for pod in drain.pods if not pod.template.is_daemon]
        for pod in workloads:
            is_left = not (pod.deleted or pod.uid in drain.moves.evicted) and self.mover.current(pod, now)
            if is_left and (wake := await self.mover.evict(drain, pod, now)):
                return wake
        return self.mover.await_end(workloads, now) or self._enter(drain, Phase.QUEUED)

    async def _queued(self, drain: Drain, now: float) -> float:
        """Wait for those who asked for time, and until the provider can delete one more machine without a freeze."""
        ((name, removal),) = drain.nodes.items()
        delayed_until = drain.since + self.timing.node_deletion_delay_timeout
        if self.cache.live.nodes[name].is_deletion_delayed and now < delayed_until:
            return delayed_until
        if not self.provider.inventory().status[removal.pool].deletion_slots:
            blocked = Blocked(Code.LEAVING, f"other machines of pool {removal.pool} are still being deleted")
            return wait_until(drain.since + _QUEUE_TIME, now, blocked)
        # Daemons get a chance to flush logs and the like. The provider would simply switch the machine off.
        drain.pods = [pod for pod in drain.pods or () if self._is_daemon_to_evict(pod, was_empty=drain.was_empty)]
        if drain.pods:
            await self._confirm(drain)
        for pod in drain.pods:
            with suppress(ClusterError):
                await self.executor.execute(Evict(drain.plan, pod, self.mover.grace_period(pod)))
        return self._enter(drain, Phase.STOPPING_DAEMONS)

    async def _stopping_daemons(self, drain: Drain, now: float) -> float:
        if self.mover.await_end(drain.pods or (), now) and now < drain.since + OVERDUE:
            return drain.since + OVERDUE
        return self._enter(drain, Phase.DELETING)

    async def _deleting(self, drain: Drain, now: float) -> float:
        ((name, removal),) = drain.nodes.items()
        inventory, never_used = self.provider.inventory(), self.index.never_used(name)
        pool, status = inventory.pools[removal.pool], inventory.status[removal.pool]
        if not status.deletion_slots:  # Another node of the pool was quicker.
            drain.pods = []
            return self._enter(drain, Phase.QUEUED)
        deadline = drain.since + _REFUSAL_TIME
        if now < deadline and (status.is_catching_up or now < drain.retry_at):
            return deadline if status.is_catching_up else drain.retry_at
        try:
            await self.executor.execute(DeleteMachine(pool, removal.machine, partial(self._confirm, drain)))
        except Refused as refusal:  # The provider's own read may have found it in the middle of a step.
            drain.retry_at = now + 1
            return wait_until(min(deadline, drain.retry_at), now, Blocked(Code.CANNOT_TARGET, str(refusal)))
        drain.nodes.clear()
        self.drains.next_in_line.discard(name)
        self.journal.record(
            Removed(
                plan=drain.plan,
                pool=pool,
                machine=removal.machine,
                node=name,
                cause=removal.cause,
                never_used=never_used,
            )
        )
        return AT_ONCE

    async def _confirm(self, drain: Drain) -> None:
        """The last look, at the API server itself. A deletion cannot be undone."""
        (name,), read = drain.nodes, Snapshot()
        read.add(await self.target.get(kinds.NODE, None, name), kinds.NODE)
        if blocked := self._objection(drain, name, read.nodes.get(name)):
            raise blocked
        self._refuse_latecomers(await self._read_pods(name), self.clock.now())

    def _check_nodes(self, drain: Drain) -> bool:
        """Gives back the nodes that may no longer go. Returns whether any is left."""
        for name in list(drain.nodes):
            if blocked := self._objection(drain, name, self.cache.live.nodes.get(name)):
                self._give_back(drain, [name], blocked)
        return bool(drain.nodes)

    def _objection(self, drain: Drain, name: str, node: Node | None) -> Blocked | None:
        if node is None or node.uid != drain.uids[name]:
            return Blocked(Code.CANNOT_TARGET, f"node {name} is gone")
        objection = self.eligibility.why_not(node, self.clock.now(), drain.nodes[name].cause, drain)
        return Blocked(objection.reason.reason, objection.reason.message) if objection else None

    def _enter(self, drain: Drain, phase: Phase) -> float:
        drain.phase, drain.since = phase, self.clock.now()
        self.journal.record(drain.progress())
        return AT_ONCE

    def _split_off(self, drain: Drain, names: Iterable[str], *, was_empty: bool) -> float:
        """These nodes need no more evictions, and go on without waiting for one another."""
        for name in list(names):
            nodes = {name: drain.nodes.pop(name)}
            alone = Drain(plan=drain.plan, nodes=nodes, uids=drain.uids, may_evict=False, since=0, was_empty=was_empty)
            alone.problems = drain.problems
            self.drains.active.append(alone)
            self._enter(alone, Phase.EMPTYING)
        return AT_ONCE

    def _give_back(self, drain: Drain, names: Iterable[str], blocked: Blocked) -> float:
        """The taint controller takes the taints off. Pods that were evicted stay where they have gone."""
        has_begun = drain.phase > Phase.PROPOSED
        cooldown = self.timing.delay_after_failure
        # A replacement's new machines stand idle meanwhile, and it is tried only a few times.
        would_recur = blocked.reason.reason in _LASTING and not drain.new_nodes
        if blocked.reason.reason in (Code.NEEDED, Code.OUTSIDE_WINDOW) or not (has_begun or would_recur):
            cooldown = min(cooldown, _SHORT_COOLDOWN)
        for name in drain.nodes.keys() & set(names):
            self.drains.cooldowns[drain.nodes.pop(name).machine] = self.clock.now() + cooldown, blocked.reason
            self.drains.next_in_line.discard(name)
            drain.moves.active = [move for move in drain.moves.active if move.pod.node != name]
            drain.problems.append(blocked.reason.message)
            if has_begun:
                self.journal.record(DrainUndone(plan=drain.plan, node=name, reason=blocked.reason, pod=blocked.pod))
            self.journal.record(drain.progress())
        return AT_ONCE

    def _end(self, drain: Drain) -> None:
        self.drains.active.remove(drain)
        self.journal.record(drain.progress())

    def _has_taints(self, names: Iterable[str]) -> bool:
        wanted, nodes = self.drains.wanted_taints(), self.cache.live.nodes
        return all(nodes[name].our_taints == wanted.get(name, set()) for name in names if name in nodes)

    async def _read_pods(self, node: str) -> list[Pod]:
        """The node's pods as the API server has them now, less those that have ended."""
        read = Snapshot()
        for obj in await self.target.list(kinds.POD, field_selector=f"spec.nodeName={node}"):
            read.add(obj, kinds.POD)
        for (_, key), rejected in read.rejected.items():
            raise Blocked(Code.BLOCKED_BY_POD, f"pod {key} cannot be read: {rejected.cause}")
        return [pod for pod in read.pods.values() if not has_ended(pod, self.clock.now())]

    def _refuse_latecomers(self, pods: Iterable[Pod], now: float) -> None:
        # An expendable pod that tolerates every taint comes straight back, and must not hold the node for ever.
        for pod in pods:
            is_expendable = pod.template.priority < self.options.expendable_priority and not blocker(
                pod, self.cache.live.at(now), self.options
            )
            if not (pod.template.is_daemon or is_expendable):
                raise Blocked(Code.BLOCKED_BY_POD, f"pod {pod.key} is on the node, and was not part of the proof", pod)

    def _is_daemon_to_evict(self, pod: Pod, *, was_empty: bool) -> bool:
        usual = self.timing.evict_daemons_of_empty_nodes if was_empty else self.timing.evict_daemons_of_occupied_nodes
        asked = pod.template.annotations.get(CA_PREFIX + "enable-ds-eviction", str(usual).lower())
        return pod.template.is_daemon and schemas.MIRROR not in pod.template.annotations and asked == "true"


def _steps(stage: Stage, pods: dict[str, Pod]) -> Iterable[Step]:
    if stage.opens:
        yield Open((stage.opens,))
    yield from (pods[key] for key in stage.pods if key in pods)
    yield AwaitBindings()
