"""Takes each drain through its phases, to the deletion of its machines, or gives its nodes back.

Each phase is a method. It returns when to look again, which is AT_ONCE if the drain has moved on.
"""

from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from autoscaler.controllers.commands import Admit, DeleteMachine, Evict, Executor
from autoscaler.controllers.drains import AwaitSuccessors, Drain, Drains, Open, Phase, Step
from autoscaler.controllers.index import ClusterIndex
from autoscaler.controllers.planners import Planners
from autoscaler.controllers.runtime.runner import Controller
from autoscaler.controllers.scaledown.eligibility import Eligibility, patient_pools
from autoscaler.controllers.timing import HandOver, Timing
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.kube.client import Client
from autoscaler.model import kinds, schemas
from autoscaler.model.clock import NEVER, Clock
from autoscaler.model.errors import ClusterError, ShadowscaleError
from autoscaler.model.kinds import CA_PREFIX, get_path
from autoscaler.model.nodes import Node
from autoscaler.model.options import Options
from autoscaler.model.plan import Stage
from autoscaler.model.pods import Owner, Pod
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.drainability import blocker, controller_kind
from autoscaler.providers.protocol import DaemonProvider, Refused
from autoscaler.reporting.journal import DrainStarted, DrainUndone, Event, Journal, Removed

# The longest waits, in seconds.
_TAINT_TIME = 30.0
_CREATION_TIME = 5.0  # For a successor that may never come, such as a Job's.
_MISSING_TIME = 30.0  # For one that has to come, because its controller is short of replicas.
_BINDING_TIME = 20.0  # The scheduler tries a refused pod again within 10 seconds.
_OVERDUE = 30.0  # For a pod that is past its grace period. It is on a dead kubelet, or behind a finalizer.
_QUEUE_TIME = 10 * 60.0  # For the provider to finish deleting others of the pool.
_REFUSAL_TIME = 30.0  # For the provider to accept the deletion.
# A drain that cost nothing, or whose node was wanted back, is tried again sooner than one that failed.
_SHORT_COOLDOWN = 30.0

AT_ONCE = 0.0


class Blocked(Exception):
    """The drain's nodes have to be given back."""

    def __init__(self, code: Code, message: str, pod: Pod | None = None) -> None:
        self.reason, self.pod = Reason(code, message), pod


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
    executor: Executor
    journal: Journal
    options: Options
    timing: Timing

    def notice(self, event: Change | Event) -> None:
        for drain in self.drains.active:
            if isinstance(event, Change) and event.kind is kinds.POD:
                drain.evictions.notice(event)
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
        return _wait_until(drain.since + _TAINT_TIME, now, Blocked(Code.CANNOT_TARGET, "the node could not be tainted"))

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
        can_admit = drain.phase is Phase.TAINTED and await self._can_admit(drain)
        async with self.planners.for_scale_down() as planner:
            inventory, (snapshot, _) = self.provider.inventory(), self.index.snapshot(withheld=())
            for name in drain.nodes if drain.phase is Phase.TAINTED else ():
                snapshot.pods |= {pod.key: pod for pod in await self._read_pods(name)}
            pools = patient_pools(inventory)
            proof = await planner.prove_drain(
                snapshot, pools, list(drain.nodes), list(drain.new_nodes), can_admit=can_admit
            )
        drain.evictions.destinations = proof.destinations
        for name in drain.nodes.keys() - set(proof.nodes):
            drain.saving -= pool.price if (pool := inventory.pools.get(drain.nodes[name].pool)) else 0
            self._give_back(drain, [name], Blocked(proof.refused[name].reason, proof.refused[name].message))
        if drain.saving <= 0:
            raise Blocked(Code.NO_PLACE, "replacing only the other nodes would save nothing")
        pods = {key: snapshot.pods[key] for stage in proof.stages for key in stage.pods if key in snapshot.pods}
        if drain.may_evict:
            return proof.stages, pods
        for pod in pods.values():
            self._give_back(drain, [pod.node], Blocked(Code.NOT_EMPTY, f"pod {pod.key} has come to the node"))
        return [], {}

    async def _can_admit(self, drain: Drain) -> bool:
        """Whether successors can be given a toleration. A dry run on one pod of each namespace tells."""
        if not drain.new_nodes or self.timing.hand_over is not HandOver.EXACT:
            return False
        pods = [self.cache.live.pods[key] for name in drain.nodes for key in self.index.workloads.get(name, ())]
        try:
            for pod in {pod.template.namespace: pod for pod in pods}.values():
                await self.executor.execute(Admit(pod, "dry-run"))
        except ClusterError:
            return False
        return True

    async def _evicting(self, drain: Drain, now: float) -> float:
        if not drain.steps:
            return self._split_off(drain, drain.nodes, was_empty=False)
        match step := drain.steps[0]:
            case Open():
                wake = self._open(drain, step, now)
            case AwaitSuccessors():
                wake = self._await_binding(drain, now) if step.until_bound else self._await_order(drain, now)
            case Pod():
                wake = await self._evict(drain, step, now)
        if wake == AT_ONCE:
            drain.steps.popleft()
            drain.since = self.clock.now()
        return wake

    def _open(self, drain: Drain, step: Open, now: float) -> float:
        if drain.closed.intersection(step.nodes):
            drain.closed.difference_update(step.nodes)
            self.journal.record(drain.progress())
        if not self._has_taints(step.nodes) or self.index.held.intersection(step.nodes):
            drain.retry_at = NEVER
            return _wait_until(drain.since + _TAINT_TIME, now, Blocked(Code.CANNOT_TARGET, "a new node stays closed"))
        # From the moment that we saw it open, the scheduler gets a little time to see it too.
        drain.retry_at = min(drain.retry_at, now + min(self.timing.delay_after_taint, 1))
        return drain.retry_at if now < drain.retry_at else AT_ONCE

    async def _evict(self, drain: Drain, planned: Pod, now: float) -> float:
        pod = self._current(planned, now)
        if not pod or pod.deleted or pod.node not in drain.nodes:
            return AT_ONCE
        if now < drain.retry_at:
            return drain.retry_at
        if reason := self._blocker(pod, now):
            return self._give_back(drain, [pod.node], Blocked(reason.reason, reason.message, pod))
        if drain.phase is Phase.EVICTING:
            drain.evictions.expect(pod)
        try:
            await self.executor.execute(Evict(drain.plan, pod, self._grace_period(pod)))
        except ClusterError as error:
            drain.evictions.forget(pod)
            status, deadline = getattr(error, "status", 0), drain.since + self.timing.max_pod_eviction_time
            if status == 403 or now >= deadline:
                code = Code.BUDGET if status == 429 else Code.BLOCKED_BY_POD
                return self._give_back(
                    drain, [pod.node], Blocked(code, f"pod {pod.key} could not be evicted: {error}", pod)
                )
            drain.retry_at = min(deadline, now + min(max(0.5, now - drain.since), 10))
            return drain.retry_at
        drain.evictions.evicted.append(pod)
        return AT_ONCE

    def _await_order(self, drain: Drain, now: float) -> float:
        """Let the scheduler try one controller's successors before the next one's are made, as in the proof."""
        if wake := self._await_creation(drain, now, _replaces_at_once):
            return wake
        is_tried = all(self.cache.live.pods[key].unschedulable_since for key in drain.evictions.unbound)
        return AT_ONCE if is_tried or now >= drain.since + _CREATION_TIME else drain.since + _CREATION_TIME

    def _await_creation(self, drain: Drain, now: float, matters: Callable[[Owner], bool]) -> float:
        owed = [
            pod
            for pod in drain.evictions.evicted
            if (by := pod.template.owner) and drain.evictions.owed[by] and matters(by)
        ]
        if owed and now < drain.since + _CREATION_TIME:
            return drain.since + _CREATION_TIME
        if pod := next((pod for pod in owed if self._is_short_of_replicas(pod)), None):
            message = f"no successor of pod {pod.key} was made; a quota or an admission rule may refuse it"
            return _wait_until(drain.since + _MISSING_TIME, now, Blocked(Code.BLOCKED_BY_POD, message))
        return AT_ONCE

    def _await_binding(self, drain: Drain, now: float) -> float:
        evictions = drain.evictions
        if not (evictions.unbound or evictions.owed):
            return AT_ONCE
        # Until the old pods have ended they may be in the way themselves, by anti-affinity or by a volume.
        if wake := self._await_end(evictions.evicted, now):
            drain.since = NEVER
            return wake
        drain.since = min(drain.since, now)
        if wake := self._await_creation(drain, now, lambda _: True):
            return wake
        evictions.owed.clear()
        if evictions.unbound and now < drain.since + _BINDING_TIME:
            return drain.since + _BINDING_TIME
        refused = [pod for key in evictions.unbound if (pod := self.cache.live.pods[key]).unschedulable_since]
        if refused and drain.closed:  # Open all new nodes, and wait once more.
            drain.steps.insert(1, Open(tuple(drain.closed)))
            drain.steps.insert(2, AwaitSuccessors(until_bound=True))
        elif refused:
            # The proof no longer holds. Keep the nodes that these pods came from, and all that are not yet empty.
            owners = {pod.template.owner for pod in refused}
            kept = {pod.node for pod in evictions.evicted if pod.template.owner in owners}
            kept |= {step.node for step in drain.steps if isinstance(step, Pod)}
            self._give_back(
                drain, kept, Blocked(Code.NO_PLACE, f"pod {refused[0].key} finds no room: {refused[0].refusal}")
            )
            drain.steps = deque([drain.steps[0]])
        return AT_ONCE

    async def _emptying(self, drain: Drain, now: float) -> float:
        """Evict the expendable pods, which have no successor to wait for, and let all pods end."""
        (name,) = drain.nodes
        if drain.pods is None:
            drain.pods = await self._read_pods(name)
            self._refuse_latecomers([pod for pod in drain.pods if not pod.deleted], now)
            drain.steps = deque(pod for pod in drain.pods if not (pod.template.is_daemon or pod.deleted))
        if drain.steps:
            return await self._evicting(drain, now)
        workloads = [pod for pod in drain.pods if not pod.template.is_daemon]
        return self._await_end(workloads, now) or self._enter(drain, Phase.QUEUED)

    async def _queued(self, drain: Drain, now: float) -> float:
        """Wait for those who asked for time, and until the provider can delete one more machine without a freeze."""
        ((name, removal),) = drain.nodes.items()
        delayed_until = drain.since + self.timing.node_deletion_delay_timeout
        if self.cache.live.nodes[name].is_deletion_delayed and now < delayed_until:
            return delayed_until
        if not self.provider.inventory().status[removal.pool].deletion_slots:
            blocked = Blocked(Code.LEAVING, f"other machines of pool {removal.pool} are still being deleted")
            return _wait_until(drain.since + _QUEUE_TIME, now, blocked)
        # Daemons get a chance to flush logs and the like. The provider would simply switch the machine off.
        drain.pods = [pod for pod in drain.pods or () if self._is_daemon_to_evict(pod, was_empty=drain.was_empty)]
        if drain.pods:
            await self._confirm(drain)
        for pod in drain.pods:
            with suppress(ClusterError):
                await self.executor.execute(Evict(drain.plan, pod, self._grace_period(pod)))
        return self._enter(drain, Phase.STOPPING_DAEMONS)

    async def _stopping_daemons(self, drain: Drain, now: float) -> float:
        if self._await_end(drain.pods or (), now) and now < drain.since + _OVERDUE:
            return drain.since + _OVERDUE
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
            return _wait_until(min(deadline, drain.retry_at), now, Blocked(Code.CANNOT_TARGET, str(refusal)))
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
        if not has_begun or blocked.reason.reason is Code.NEEDED:
            cooldown = min(cooldown, _SHORT_COOLDOWN)
        for name in drain.nodes.keys() & set(names):
            self.drains.cooldowns[drain.nodes.pop(name).machine] = self.clock.now() + cooldown, blocked.reason
            self.drains.next_in_line.discard(name)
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
        return [pod for pod in read.pods.values() if not _has_ended(pod, self.clock.now())]

    def _refuse_latecomers(self, pods: Iterable[Pod], now: float) -> None:
        # An expendable pod that tolerates every taint comes straight back, and must not hold the node for ever.
        for pod in pods:
            is_expendable = pod.template.priority < self.options.expendable_priority and not self._blocker(pod, now)
            if not (pod.template.is_daemon or is_expendable):
                raise Blocked(Code.BLOCKED_BY_POD, f"pod {pod.key} is on the node, and was not part of the proof", pod)

    def _blocker(self, pod: Pod, now: float) -> Reason | None:
        return blocker(pod, self.cache.live.at(now), self.options)

    def _current(self, pod: Pod, now: float) -> Pod | None:
        current = self.cache.live.pods.get(pod.key)
        return current if current and current.uid == pod.uid and not _has_ended(current, now) else None

    def _await_end(self, pods: Iterable[Pod], now: float) -> float:
        left = [current for pod in pods if (current := self._current(pod, now))]
        return min((pod.deleted or now) + _OVERDUE for pod in left) if left else AT_ONCE

    def _is_short_of_replicas(self, pod: Pod) -> bool:
        owner, live = pod.template.owner, self.cache.live
        if not owner or (kind := controller_kind(owner)) in (None, kinds.JOB):
            return False
        controller = live.of(kind).get(f"{pod.template.namespace}/{owner.name}")
        siblings = sum(
            each.template.owner == owner and not (each.deleted or each.is_finished) for each in live.pods.values()
        )
        return controller is not None and siblings < get_path(controller, "spec", "replicas", default=1)

    def _grace_period(self, pod: Pod) -> int:
        own: int = pod.template.spec.get("terminationGracePeriodSeconds", 30)
        return min(own, self.timing.max_graceful_termination or own)

    def _is_daemon_to_evict(self, pod: Pod, *, was_empty: bool) -> bool:
        usual = self.timing.evict_daemons_of_empty_nodes if was_empty else self.timing.evict_daemons_of_occupied_nodes
        asked = pod.template.annotations.get(CA_PREFIX + "enable-ds-eviction", str(usual).lower())
        return pod.template.is_daemon and schemas.MIRROR not in pod.template.annotations and asked == "true"


def _steps(stage: Stage, pods: dict[str, Pod]) -> Iterable[Step]:
    if stage.opens:
        yield Open((stage.opens,))
    for owner, run in groupby((pods[key] for key in stage.pods if key in pods), lambda pod: pod.template.owner):
        yield from run
        if owner and _replaces_at_once(owner):
            yield AwaitSuccessors(until_bound=False)
    yield AwaitSuccessors(until_bound=True)


def _replaces_at_once(owner: Owner) -> bool:
    """The other controllers wait for the old pod to end."""
    return owner.kind in ("ReplicaSet", "ReplicationController")


def _has_ended(pod: Pod, now: float) -> bool:
    return pod.is_finished or bool(pod.deleted and now >= pod.deleted + _OVERDUE)


def _wait_until(deadline: float, now: float, then: Blocked) -> float:
    if now >= deadline:
        raise then
    return deadline
