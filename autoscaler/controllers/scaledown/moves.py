"""Moves a drain's pods, never more at once than their own rollout would. A move ends when the successor is ready.

Most pods are evicted, and their controller then makes the successor. Where a Deployment can spare no pod, the successor
starts first: the pod is detached from its ReplicaSet, goes on serving, and is evicted once it has been replaced.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from autoscaler.controllers.commands import Admit, Detach, Evict, Executor
from autoscaler.controllers.drains import AT_ONCE, Blocked, Drain, Drains, Move, wait_until
from autoscaler.controllers.index import ClusterIndex
from autoscaler.controllers.scaledown.rollouts import namespace_allows_surge, read_rollout
from autoscaler.kube.cache import ClusterCache
from autoscaler.kube.client import ApiError, Client
from autoscaler.model import kinds
from autoscaler.model.clock import NEVER
from autoscaler.model.errors import ClusterError
from autoscaler.model.options import Options
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.timing import HandOver, Timing
from autoscaler.planning.state.constraints import constraints_of
from autoscaler.planning.state.drainability import Budgets, blocker, has_opted_in, pinned
from autoscaler.planning.state.move_limits import allowed_at_once, why_no_moves
from autoscaler.planning.state.volumes import claim_keys
from autoscaler.planning.state.workloads import controller, controller_kind, workload_of
from autoscaler.providers.protocol import DaemonProvider

# The longest waits, in seconds.
_TRY_TIME = 5.0  # For the scheduler to try one workload's successors before the next one's are made, as in the proof.
_CREATION_TIME = 30.0  # For a successor to be made.
_BINDING_TIME = 20.0  # For one that may have been refused only for now. The scheduler tries again within 10 seconds.
OVERDUE = 30.0  # For a pod that is past its grace period. It is on a dead kubelet, or behind a finalizer.


@dataclass(eq=False, kw_only=True)
class Mover:
    """Its methods return when to look again, or AT_ONCE if their step is done. They raise Blocked to stop the drain."""

    target: Client
    cache: ClusterCache
    index: ClusterIndex
    provider: DaemonProvider
    drains: Drains
    executor: Executor
    options: Options
    timing: Timing

    async def prepare(self, drain: Drain) -> set[str]:
        """Read the rollouts of the drain's workloads. Returns the pods whose successors should start first."""
        live, budgets = self.cache.live, Budgets(self.cache.live)
        wanting = defaultdict(list)
        for pod in filter(self._awaits_successor, self._pods_of(drain)):
            workload = workload_of(pod.template, live)
            if workload not in drain.moves.rollouts:
                drain.moves.rollouts[workload] = await read_rollout(self.target, live, pod)
        drain.moves.watch(live, lambda template: workload_of(template, live))
        for pod in filter(self._awaits_successor, self._pods_of(drain)):
            rollout = drain.moves.rollouts.get(workload_of(pod.template, live))
            if rollout and rollout.surge and (budgets.pinning(pod) or self._surplus(drain, pod) + rollout.spare <= 0):
                wanting[pod.template.namespace].append(pod)
        may_surge = set()
        for pods in wanting.values():
            if await namespace_allows_surge(self.target, pods):
                may_surge |= {pod.key for pod in pods if await self._is_allowed(Detach(pod, dry_run=True))}
        return may_surge

    async def can_admit(self, drain: Drain) -> bool:
        """Whether successors can be given a toleration. A dry run on one pod of each namespace tells."""
        if not drain.new_nodes or self.timing.hand_over is not HandOver.EXACT:
            return False
        examples = {pod.template.namespace: pod for pod in self._pods_of(drain)}
        return all([await self._is_allowed(Admit(pod, "dry-run")) for pod in examples.values()])

    def why_not_spared(self, drain: Drain, pod: Pod) -> Reason | None:
        """Why the pod's workload, which has lost pods already, cannot do without this one."""
        workload = workload_of(pod.template, self.cache.live)
        if not self._awaits_successor(pod) or pod.key in drain.moves.surged or workload not in drain.moves.rollouts:
            return None
        if self._surplus(drain, pod) + max(1, drain.moves.rollouts[workload].spare) > 0:
            return None
        return Reason(Code.BLOCKED_BY_POD, f"{workload} has too few ready pods to spare pod {pod.key}")

    async def start(self, drain: Drain, planned: Pod, now: float) -> float:
        pod, moves = self.current(planned, now), drain.moves
        if not pod or pod.deleted or pod.node not in drain.nodes:
            return AT_ONCE
        if reason := blocker(pod, self.cache.live.at(now), self.options):
            raise Blocked(reason.reason, reason.message, pod)
        workload = workload_of(pod.template, self.cache.live)
        if not self._awaits_successor(pod) or workload not in moves.rollouts:
            return await self.evict(drain, pod, now)
        if wake := self._await_turn(drain, pod, workload, now):
            return wake
        move = Move(
            pod, workload, now, is_surge=pod.key in moves.surged, destination=moves.destinations.get(pod.key, "")
        )
        moves.active.append(move)  # Before the request, since the successor may be seen before the answer is.
        if move.is_surge:
            await self.executor.execute(Detach(pod))
        elif wake := await self.evict(drain, pod, now):
            moves.active.remove(move)
            return wake
        self.drains.moved_at[workload] = now
        return AT_ONCE

    def _await_turn(self, drain: Drain, pod: Pod, workload: str, now: float) -> float:
        """Whatever is in the way may go once the moves under way have ended. So only without any is it an obstacle."""
        moves, rollout = drain.moves, drain.moves.rollouts[workload]
        own = [move for move in moves.active if move.workload == workload]
        if obstacle := self._why_no_move(drain, pod, now):
            if not moves.active:
                raise Blocked(obstacle.reason, obstacle.message)
            return NEVER
        is_surge, budget = pod.key in moves.surged, Budgets(self.cache.live).pinning(pod)
        if self._is_over_parallelism(drain, pod) or len(own) >= max(1, rollout.surge if is_surge else rollout.spare):
            return NEVER
        reason = self.why_not_spared(drain, pod)
        if is_surge and budget and not has_opted_in(pod):  # The eviction API would not be asked until it is too late.
            reason = pinned(pod, budget)
        if own and (reason or (budget and not is_surge)):
            return NEVER
        if reason:
            return wait_until(
                drain.since + self.timing.max_pod_eviction_time, now, Blocked(reason.reason, reason.message, pod)
            )
        untried = [move for move in moves.active if move.workload != workload and self._is_untried(move)]
        if any(move.successor not in self.cache.live.pods for move in untried):
            return NEVER  # Whatever keeps that successor from being made may stop this one too.
        return max((move.since + _TRY_TIME for move in untried if now < move.since + _TRY_TIME), default=AT_ONCE)

    def _why_no_move(self, drain: Drain, pod: Pod, now: float) -> Reason | None:
        removal = drain.nodes[pod.node]
        pool = self.provider.inventory().pools.get(removal.pool)
        return why_no_moves(pool, self.options, now) if pool and removal.cause not in ("requested", "unready") else None

    def _is_over_parallelism(self, drain: Drain, pod: Pod) -> bool:
        busy = {move.pod.node for move in drain.moves.active} & drain.nodes.keys()
        if not busy or pod.node in busy:
            return False
        pools, name = self.provider.inventory().pools, drain.nodes[pod.node].pool
        in_cluster = allowed_at_once(self.options.disruption_budget, sum(pool.size for pool in pools.values()))
        in_pool = allowed_at_once(pools[name].disruption_budget, pools[name].size) if name in pools else 1
        by_pool = Counter(drain.nodes[node].pool for node in busy)
        return len(busy) >= min(self.timing.max_drain_parallelism, in_cluster) or by_pool[name] >= in_pool

    def _is_untried(self, move: Move) -> bool:
        successor = self.cache.live.pods.get(move.successor)
        return not (successor.node or successor.unschedulable_since) if successor else _is_replaced_at_once(move)

    async def evict(self, drain: Drain, pod: Pod, now: float) -> float:
        """A refusal is tried again, since a budget may be spent only for now."""
        first, retry_at = drain.moves.refused.get(pod.key, (now, 0.0))
        if now < retry_at:
            return retry_at
        try:
            await self.executor.execute(Evict(drain.plan, pod, self.grace_period(pod)))
        except ClusterError as error:
            status, deadline = getattr(error, "status", 0), first + self.timing.max_pod_eviction_time
            if status == 404:
                return AT_ONCE
            if status == 403 or now >= deadline:
                code = Code.BUDGET if status == 429 else Code.BLOCKED_BY_POD
                raise Blocked(code, f"pod {pod.key} could not be evicted: {error}", pod) from error
            drain.moves.refused[pod.key] = first, min(deadline, now + min(max(0.5, now - first), 10))
            return drain.moves.refused[pod.key][1]
        drain.moves.evicted[pod.uid] = pod
        return AT_ONCE

    async def follow(self, drain: Drain, now: float) -> float:
        """Ends the moves whose successors are ready. Never returns AT_ONCE."""
        wakes = [NEVER]
        for move in list(drain.moves.active):
            wake = self._await_successor(drain, move, now)
            if not wake and move.is_surge and (pod := self.current(move.pod, now)) and not pod.deleted:
                wake = await self.evict(drain, pod, now)
            if wake:
                wakes.append(wake)
            else:
                drain.moves.active.remove(move)
                drain.since = self.drains.moved_at[move.workload] = now
        return min(wakes)

    def _await_successor(self, drain: Drain, move: Move, now: float) -> float:
        if not (successor := self.cache.live.pods.get(move.successor)):
            return self._await_creation(drain, move, now)
        if successor.ready or successor.phase == "Succeeded":
            move.ready_since = min(move.ready_since, now)
            available = move.ready_since + drain.moves.rollouts[move.workload].min_ready
            return available if now < available and successor.ready else AT_ONCE
        move.ready_since = NEVER
        message = f"pod {successor.key}, the successor of {move.pod.key}, did not become ready in time"
        late = Blocked(Code.BLOCKED_BY_POD, message, move.pod)
        wake = wait_until(max(move.since, successor.created) + self.timing.max_pod_start_time, now, late)
        is_refused = successor.is_pending and successor.unschedulable_since and not successor.nominated
        return min(wake, self._await_binding(drain, move, successor, now)) if is_refused else wake

    def _await_creation(self, drain: Drain, move: Move, now: float) -> float:
        if not _is_replaced_at_once(move) and (wake := self.await_end([move.pod], now)):
            move.waiting_since = NEVER
            return wake
        move.waiting_since = min(move.waiting_since, now)
        # A Job waits up to six minutes before it makes a pod in place of a failed one.
        is_job = _controller_kind(move.pod) is kinds.JOB
        deadline = move.waiting_since + (self.timing.max_pod_start_time if is_job else _CREATION_TIME)
        if not self._lacks_a_pod(drain, move):  # The successor may be a moment behind a change of the workload.
            return move.waiting_since + _TRY_TIME if now < move.waiting_since + _TRY_TIME else AT_ONCE
        message = f"no successor of pod {move.pod.key} was made; a quota or an admission rule may refuse it"
        return wait_until(deadline, now, Blocked(Code.BLOCKED_BY_POD, message, move.pod))

    def _await_binding(self, drain: Drain, move: Move, successor: Pod, now: float) -> float:
        """The scheduler has refused the successor. That stops the drain, unless it is known to pass."""
        blocked = Blocked(Code.NO_PLACE, f"pod {successor.key} finds no room: {successor.refusal}")
        template = successor.template
        may_pass = constraints_of(template).required or claim_keys(successor) or "resourceClaims" in template.spec
        if not (may_pass or drain.new_nodes):
            raise blocked
        # Until the old pods have ended they may be in the way themselves, by anti-affinity or by a volume.
        if may_pass and (wake := self.await_end(drain.moves.evicted.values(), now)):
            move.refused_since = NEVER
            return wake
        move.refused_since = min(move.refused_since, now)
        if drain.closed and now >= move.refused_since + _BINDING_TIME:  # Open all new nodes, and wait once more.
            drain.closed.clear()
            for each in drain.moves.active:
                each.refused_since = now
        return wait_until(move.refused_since + _BINDING_TIME, now, blocked)

    def _lacks_a_pod(self, drain: Drain, move: Move) -> bool:
        """False if the workload has been scaled down, finished or deleted, so that no successor is due."""
        live, kind = self.cache.live, _controller_kind(move.pod)
        if not (own := controller(move.pod.template, live)):
            return kind is None or kind in live.unreadable
        if kind is kinds.JOB:
            return not (own.has_ended or own.is_suspended)
        # A detached pod names its owner until the ReplicaSet's controller has run, which may be down.
        leaving = {each.pod.uid for each in drain.moves.active}
        siblings = (pod for key in drain.moves.siblings[move.workload] if (pod := live.pods[key]).uid not in leaving)
        count = sum(
            pod.template.owner == move.pod.template.owner and not (pod.deleted or pod.is_finished) for pod in siblings
        )
        return count < own.replicas

    def _surplus(self, drain: Drain, pod: Pod) -> int:
        """The workload's ready pods less those that it should have. A successor counts only once its move has ended."""
        live, moves = self.cache.live, drain.moves
        workload, own = workload_of(pod.template, live), controller(pod.template, live)
        active = [move for move in moves.active if move.workload == workload]
        if not own or _controller_kind(pod) is kinds.JOB:
            return -len(active)
        desired = own.desired_replicas or own.replicas
        not_counted = {key for move in active for key in (move.successor, move.pod.key)}
        siblings = (live.pods[key] for key in moves.siblings[workload] - not_counted)
        ready = sum(each.ready and not each.deleted and each.uid not in moves.evicted for each in siblings)
        return int(ready + sum(move.is_surge for move in active) - desired)

    def _awaits_successor(self, pod: Pod) -> bool:
        is_expendable = pod.template.priority < self.options.expendable_priority
        return bool(pod.template.owner and pod.ready and not (pod.deleted or is_expendable))

    def _pods_of(self, drain: Drain) -> list[Pod]:
        return [self.cache.live.pods[key] for name in drain.nodes for key in sorted(self.index.workloads.get(name, ()))]

    async def _is_allowed(self, dry_run: Admit | Detach) -> bool:
        try:
            await self.executor.execute(dry_run)
        except ApiError:
            return False
        return True

    def current(self, pod: Pod, now: float) -> Pod | None:
        """The same pod as it is now, unless it has ended."""
        current = self.cache.live.pods.get(pod.key)
        return current if current and current.uid == pod.uid and not has_ended(current, now) else None

    def await_end(self, pods: Iterable[Pod], now: float) -> float:
        left = [current for pod in pods if (current := self.current(pod, now))]
        return min((pod.deleted or now) + OVERDUE for pod in left) if left else AT_ONCE

    def grace_period(self, pod: Pod) -> int:
        own: int = pod.template.spec.get("terminationGracePeriodSeconds", 30)
        return min(own, self.timing.max_graceful_termination or own)


def has_ended(pod: Pod, now: float) -> bool:
    return pod.is_finished or bool(pod.deleted and now >= pod.deleted + OVERDUE)


def _controller_kind(pod: Pod) -> kinds.Kind | None:
    return controller_kind(pod.template.owner) if pod.template.owner else None


def _is_replaced_at_once(move: Move) -> bool:
    """The other controllers wait for the old pod to end."""
    return _controller_kind(move.pod) in (kinds.REPLICA_SET, kinds.REPLICATION_CONTROLLER)
