"""Whose turn it is. A workload never gives up more pods at once than its own rollout would.

Most pods are evicted, and their controller then makes the successor. Where a Deployment can spare no pod, the successor
starts first: the pod is detached from its ReplicaSet, goes on serving, and is evicted once it has been replaced.

Nothing here is remembered from the proof. It is worked out anew for each pod: first from the cache, to see whether it
is worth asking, and then from what the API server has just said.
"""

from collections import Counter
from enum import Enum, auto

from autoscaler.controllers.disruption.cluster import Cluster
from autoscaler.controllers.disruption.eligibility import why_not_evict
from autoscaler.controllers.disruption.ledger import PodEviction, WriteOutcome
from autoscaler.controllers.disruption.phases import Evicting, Move, Rollout, Stop
from autoscaler.controllers.disruption.steps import Until, WorkloadState, until_or_stop
from autoscaler.controllers.disruption.successors import TRY_TIME, is_untried
from autoscaler.model.clock import NEVER
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.drainability import Budgets, has_opted_in, pinned
from autoscaler.planning.state.move_costs import gap_refusal
from autoscaler.planning.state.move_limits import allowed_at_once
from autoscaler.planning.state.workloads import controller, replicas_of, surge_of, workload_of


class Way(Enum):
    EVICT = auto()
    SURGE = auto()
    DISCARD = auto()
    """Evict a pod that serves nobody, and wait for no successor."""


def one_at_a_time(pod: Pod, live: Snapshot) -> Rollout:
    """The rollout of the pod's workload, as far as its own controller tells. Only a Deployment can say more."""
    own = controller(pod.template, live)
    if own is None:
        return Rollout(replicas=None, max_unavailable=1, max_surge=0, min_ready_seconds=0)
    return Rollout(replicas_of(pod.template, live), 1, surge_of(pod, live), own.min_ready_seconds)


def from_cache(pod: Pod, workload: str, rollout: Rollout, drain: Evicting, cluster: Cluster) -> WorkloadState:
    """The workload as the cache has it, with the rollout that was last read."""
    pods = {each.uid: each for each in cluster.owned.of_workload(pod.template.namespace, workload)}
    moving = (pod, *(move.pod for move in drain.moves if move.workload == workload))
    pods |= {latest.uid: latest for each in moving if (latest := cluster.latest(each))}
    replicas = replicas_of(pod.template, cluster.live)
    return WorkloadState(name=workload, rollout=rollout._replace(replicas=replicas), pods=list(pods.values()))


def why_not_now(pod: Pod, drain: Evicting, cluster: Cluster, now: float) -> Until | Stop | None:
    """What keeps a ready pod from moving, whatever its own workload could spare."""
    others = [move for move in drain.moves if move.pod.uid != pod.uid]
    if _is_over_parallelism(pod, others, drain, cluster):
        return Until(NEVER)
    # As in the proof, the scheduler tries one workload's successors before those of the next are made.
    workload = workload_of(pod.template, cluster.live)
    untried = [move for move in others if move.workload != workload and is_untried(move, cluster)]
    if any(not move.successor for move in untried):
        return Until(NEVER)  # Whatever keeps that successor from being made may stop this one too.
    tried_by = max((move.since + TRY_TIME for move in untried), default=now)
    return Until(tried_by) if now < tried_by else None


def turn(pod: Pod, state: WorkloadState, drain: Evicting, cluster: Cluster, now: float) -> Way | Until | Stop:
    """How the pod may move now, or else how long it waits."""
    if reason := why_not_evict(pod, cluster, now):
        return Stop(reason, pod)
    if not pod.ready:
        return Way.DISCARD
    if obstacle := why_not_now(pod, drain, cluster, now):
        return obstacle
    rollout = state.rollout
    way = Way.SURGE if rollout.max_surge and pod.key in drain.proof.surged else Way.EVICT
    under_way = sum(move.workload == state.name and move.pod.uid != pod.uid for move in drain.moves)
    if under_way >= max(1, rollout.max_surge if way is Way.SURGE else rollout.max_unavailable):
        return Until(NEVER)

    budget = Budgets(cluster.live).pinning(pod)
    if way is Way.SURGE:
        # The eviction API would be asked about the budget only when the successor is running already.
        reason = pinned(pod, budget) if budget and not has_opted_in(pod) else None
    else:
        left = serving(state, drain, cluster, without=pod)
        reason = why_not_spared(pod, state.name, rollout, left, cannot_surge=pod.key in drain.proof.cannot_surge)
        is_worth_a_gap = pod.node in drain.proof.worth_a_gap
        if not is_worth_a_gap and (gap := gap_refusal(pod, cluster.live, replicas=rollout.replicas)):
            return Stop(gap, pod)
    if under_way and (reason or (budget and way is Way.EVICT)):
        return Until(NEVER)  # That may end with the workload's own moves.
    if reason:
        return until_or_stop(drain.since + cluster.timing.max_pod_eviction_time, now, Stop(reason, pod))
    return way


def why_not_spared(pod: Pod, workload: str, rollout: Rollout, left: int, *, cannot_surge: bool) -> Reason | None:
    """Why the workload cannot do with the ready pods that evicting this one would leave.

    A workload that allows no pod to be unavailable still gives up one, but only if its successor cannot start first.
    """
    if rollout.replicas is None:
        return None
    spare = rollout.max_unavailable
    if spare == 0 and (cannot_surge or not rollout.max_surge):
        spare = 1
    if left >= rollout.replicas - spare:
        return None
    return Reason(Code.BLOCKED_BY_POD, f"{workload} has too few ready pods to spare pod {pod.key}")


def why_not_retire(
    move: Move, state: WorkloadState, drain: Evicting, cluster: Cluster, now: float
) -> Until | Stop | None:
    """What keeps a detached pod serving although its successor was ready: that or another may be unready by now."""
    rollout = state.rollout
    if rollout.replicas is None or not any(pod.uid == move.pod.uid and pod.ready for pod in state.pods):
        return None
    # Pods that the workload lacked are waited for too, since one of them may have been taken for the successor.
    needed = rollout.replicas - max(rollout.max_unavailable, move.unready_before)
    successor = next((pod for pod in state.pods if pod.key == move.successor), None)
    has_successor = not move.successor or bool(successor and successor.ready and not successor.deleted)
    if has_successor and serving(state, drain, cluster, without=move.pod) >= needed:
        return None
    reason = Reason(Code.BLOCKED_BY_POD, f"{move.workload} has too few ready pods to spare pod {move.pod.key}")
    replaced_at = min(move.ready_since + rollout.min_ready_seconds, move.missing_since)
    return until_or_stop(replaced_at + cluster.timing.max_pod_eviction_time, now, Stop(reason, move.pod))


def serving(state: WorkloadState, drain: Evicting, cluster: Cluster, *, without: Pod) -> int:
    """How many other pods of the workload are available. A successor counts only once its move is over."""
    unproven = {move.successor for move in drain.moves if move.pod.uid != without.uid}
    others = (pod for pod in _members(state, drain, cluster) if pod.uid != without.uid and pod.key not in unproven)
    return sum(pod.ready and pod.uid not in state.warming_up for pod in others)


def unready_anyway(state: WorkloadState, drain: Evicting, cluster: Cluster) -> int:
    """How many of the workload's pods are not ready, aside from the successors of the moves under way."""
    under_way = sum(move.workload == state.name for move in drain.moves)
    return max(0, sum(not pod.ready for pod in _members(state, drain, cluster)) - under_way)


def _members(state: WorkloadState, drain: Evicting, cluster: Cluster) -> list[Pod]:
    """One that we may have evicted is not among them, and a detached one is."""
    detached = {move.pod.uid for move in drain.moves if move.is_surge and move.workload == state.name}
    return [
        pod
        for pod in state.pods
        if pod.uid in detached or workload_of(pod.template, cluster.live) == state.name
        if not (pod.deleted or pod.is_finished) and cluster.outcome(PodEviction.of(pod)) is WriteOutcome.NOT_MADE
    ]


def _is_over_parallelism(pod: Pod, others: list[Move], drain: Evicting, cluster: Cluster) -> bool:
    """Whether pods are leaving as many other nodes as they may at once, in the cluster or in this node's pool."""
    busy = {move.pod.node for move in others}
    if not busy or pod.node in busy:
        return False
    pools, own_pool = cluster.inventory.pools, drain.nodes[pod.node].removal.pool
    in_cluster = allowed_at_once(cluster.options.disruption_budget, sum(pool.size for pool in pools.values()))
    if len(busy) >= min(cluster.timing.max_drain_parallelism, in_cluster):
        return True
    in_pool = allowed_at_once(pools[own_pool].disruption_budget, pools[own_pool].size) if own_pool in pools else 1
    return Counter(drain.nodes[name].removal.pool for name in busy)[own_pool] >= in_pool
