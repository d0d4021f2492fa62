"""The step of a drain that is moving its pods: end the moves that are over, and then go on to the next task."""

from dataclasses import replace

from autoscaler.controllers.commands import Detach, Evict
from autoscaler.controllers.disruption import moves, successors
from autoscaler.controllers.disruption.cluster import Cluster
from autoscaler.controllers.disruption.eligibility import why_no_move, why_not_evict, why_not_evict_detached
from autoscaler.controllers.disruption.ledger import PodDetachment, PodEviction, WriteOutcome
from autoscaler.controllers.disruption.moves import Way
from autoscaler.controllers.disruption.phases import AwaitBindings, Emptying, Evicting, Move, Open, Stop, Stopping
from autoscaler.controllers.disruption.steps import (
    Next,
    ReadWorkload,
    Send,
    Step,
    Until,
    Wait,
    WorkloadState,
    give_back,
    send_unless_paused,
    until_or_stop,
    wait_or_give_back,
)
from autoscaler.model import marks
from autoscaler.model.clock import NEVER
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.state.workloads import controller, workload_of

MARKING_TIME = 30.0
"""The longest wait for a taint or an annotation to show."""
# When the API server knows better than the cache, the cache gets this long to catch up before we ask again.
_CATCH_UP_TIME = 1.0


def step(drain: Evicting, cluster: Cluster, now: float, read: WorkloadState | None, *, may_begin: bool = True) -> Step:
    """`read` is what the API server has just said of a workload, if the last step asked.

    Unless it `may_begin` more, it only carries on with the moves that are under way.
    """
    drain = successors.observe(drain, cluster, now)
    if read:
        drain = replace(drain, rollouts={**drain.rollouts, read.name: read.rollout})
    if successors.needs_all_new_nodes(drain, now):
        waiting_anew = tuple(replace(move, refused_since=NEVER) for move in drain.moves)
        return Next(replace(drain, moves=waiting_anew, new_nodes=replace(drain.new_nodes, closed=frozenset())))
    if isinstance(drain, Stopping):
        return _stopping(drain, cluster, now)

    wake = NEVER
    for move in [move for move in drain.moves if drain.has_begun(move)]:
        followed = _follow(move, drain, cluster, now, read)
        if not isinstance(followed, Wait):
            return followed
        wake = min(wake, followed.until)

    busy = {task.node for task in drain.tasks if isinstance(task, Pod)} | {move.pod.node for move in drain.moves}
    if emptied := [name for name in drain.nodes if name not in busy]:
        alone = [
            Emptying(
                plan=drain.plan, nodes={name: drain.nodes[name]}, since=now, was_empty=not drain.proof.pods_on(name)
            )
            for name in emptied
        ]
        return Next(drain.without(emptied), split_off=alone)

    has_task = drain.tasks and (may_begin or not all(map(drain.has_begun, drain.moves)))
    result = _next_task(drain, cluster, now, read) if has_task else Wait(drain, NEVER)
    return Wait(result.drain, min(wake, result.until)) if isinstance(result, Wait) else result


def stopped(drain: Evicting, stop: Stop, cluster: Cluster, now: float) -> Stopping:
    """It lets go of its detached pods, for `reattach.py` to deal with. An eviction in doubt counts as made."""
    evictions = tuple(
        move
        for move in drain.moves
        if not move.is_surge
        if drain.has_begun(move) or cluster.outcome(PodEviction.of(move.pod)) is not WriteOutcome.NOT_MADE
    )
    return Stopping(**vars(replace(_got_on(drain, now), tasks=(), moves=evictions)), stop=stop)


def _stopping(drain: Stopping, cluster: Cluster, now: float) -> Step:
    """The taints and holds steer each successor to the place that was proved, so they stay until it has a node."""
    unbound = [move for move in drain.moves if not ((pod := cluster.live.pods.get(move.successor)) and pod.node)]
    verdicts = (successors.why_not_over(move, drain, cluster, now) for move in unbound)
    waits = [verdict.at for verdict in verdicts if isinstance(verdict, Until)]
    return Wait(drain, min(waits)) if waits else give_back(drain, drain.stop)


def _follow(move: Move, drain: Evicting, cluster: Cluster, now: float, read: WorkloadState | None) -> Step:
    if verdict := successors.why_not_over(move, drain, cluster, now):
        return wait_or_give_back(drain, verdict)
    if move.is_surge and cluster.outcome(PodEviction.of(move.pod)) is not WriteOutcome.MADE:
        return _retire(move, drain, cluster, now, read)
    others = tuple(other for other in drain.moves if other is not move)
    evicted = (*drain.evicted, move.pod) if move.is_surge else drain.evicted
    return Next(replace(_got_on(drain, now), moves=others, evicted=evicted))


def _retire(move: Move, drain: Evicting, cluster: Cluster, now: float, read: WorkloadState | None) -> Step:
    """Evict a detached pod that has been replaced."""
    if not read or read.name != move.workload:
        cached = moves.from_cache(move.pod, move.workload, drain.rollouts[move.workload], drain, cluster)
        verdict = moves.why_not_retire(move, cached, drain, cluster, now)
        return wait_or_give_back(drain, verdict) if verdict else _read_workload(move.pod, cached, drain, now)
    pod = _find(move.pod, read)
    if pod and marks.DETACHED not in pod.template.annotations:
        return give_back(drain, Stop(Reason(Code.BLOCKED_BY_POD, f"pod {pod.key} has been attached again"), pod))
    own, live = controller(move.pod.template, cluster.live), cluster.live.at(now)
    if pod and own and (reason := why_not_evict_detached(pod, own, live, cluster.options)):
        return give_back(drain, Stop(reason, pod))
    verdict = moves.why_not_retire(move, read, drain, cluster, now)
    if isinstance(verdict, Stop):
        return give_back(drain, verdict)
    if verdict or not pod:
        return _let_the_cache_catch_up(drain, now)
    # If this request is slow and the pod is attached again meanwhile, it must fail.
    return Send(drain, Evict(drain.plan, pod, cluster.grace_period(pod), only_if_unchanged=True))


def _next_task(drain: Evicting, cluster: Cluster, now: float, read: WorkloadState | None) -> Step:
    match task := drain.tasks[0]:
        case Open():
            return _open(task, drain, cluster, now)
        case AwaitBindings():
            pods = (cluster.live.pods.get(move.successor) for move in drain.moves)
            return Next(_task_done(drain, now)) if all(pod and pod.node for pod in pods) else Wait(drain, NEVER)
        case Pod():
            return _move(task, drain, cluster, now, read)


def _open(task: Open, drain: Evicting, cluster: Cluster, now: float) -> Step:
    if task.node in drain.new_nodes.closed:
        return Next(replace(drain, new_nodes=replace(drain.new_nodes, closed=drain.new_nodes.closed - {task.node})))
    node = cluster.live.nodes.get(task.node)
    if node and (node.hold or node.has_taint(marks.CLOSED_TAINT)):
        stop = Stop(Reason(Code.CANNOT_TARGET, "a new node stays closed"))
        return wait_or_give_back(drain, until_or_stop(drain.since + MARKING_TIME, now, stop))
    # From the moment that we saw it open, the scheduler gets a little time to see it too.
    seen = replace(task, seen_open_at=min(task.seen_open_at, now))
    if now < (usable_at := seen.seen_open_at + min(cluster.timing.delay_after_taint, 1)):
        return Wait(replace(drain, tasks=(seen, *drain.tasks[1:])), usable_at)
    return Next(_task_done(drain, now))


def _move(planned: Pod, drain: Evicting, cluster: Cluster, now: float, read: WorkloadState | None) -> Step:
    """Evict or detach the pod that is first in line. If the outcome is not known, that is decided and sent again."""
    move, pod = drain.move_of(planned), cluster.running(planned, now)
    is_surge = bool(move and move.is_surge)
    outcome = cluster.outcome(PodDetachment.of(planned) if is_surge else PodEviction.of(planned))
    if pod is None or outcome is WriteOutcome.MADE:
        evicted = drain.evicted if is_surge else (*drain.evicted, planned)
        return Next(replace(_task_done(drain, now), evicted=evicted))
    if move and outcome is WriteOutcome.NOT_MADE:
        return Next(replace(drain, moves=tuple(other for other in drain.moves if other is not move)))
    if reason := why_not_evict(pod, cluster, now):
        return give_back(drain, Stop(reason, pod))
    if not cluster.is_expendable(pod) and (reason := _why_no_move(pod.node, drain, cluster, now)):
        # The moves under way are finished first.
        has_others = any(other is not move for other in drain.moves)
        return Wait(drain, NEVER) if has_others else give_back(drain, Stop(reason))
    if not pod.template.owner or cluster.is_expendable(pod):
        return send_unless_paused(drain, Evict(drain.plan, pod, cluster.grace_period(pod)), now)
    if not cluster.shows_marks([pod.node]):
        stop = Stop(Reason(Code.CANNOT_TARGET, f"the moves could not be noted on node {pod.node}"))
        return wait_or_give_back(drain, until_or_stop(drain.since + MARKING_TIME, now, stop))

    workload = workload_of(pod.template, cluster.live)
    rollout = drain.rollouts.get(workload)
    cached = moves.from_cache(pod, workload, rollout or moves.one_at_a_time(pod, cluster.live), drain, cluster)
    if read and read.name == workload:
        return _begin_move(pod, read, cached, drain, cluster, now)
    verdict: Way | Until | Stop | None = None
    if rollout:
        verdict = moves.turn(pod, cached, drain, cluster, now)
    elif pod.ready:
        verdict = moves.why_not_now(pod, drain, cluster, now)
    if isinstance(verdict, Until | Stop):
        return wait_or_give_back(drain, verdict)
    return _read_workload(pod, cached, drain, now)


def _why_no_move(node: str, drain: Evicting, cluster: Cluster, now: float) -> Reason | None:
    removal = drain.nodes[node].removal
    pool = cluster.inventory.pools[removal.pool]
    return why_no_move(cluster.live.nodes[node], removal.cause, pool, cluster.options, now)


def _begin_move(
    planned: Pod, read: WorkloadState, cached: WorkloadState, drain: Evicting, cluster: Cluster, now: float
) -> Step:
    pod = _find(planned, read)
    if pod is None or marks.DETACHED in pod.template.annotations:
        return _let_the_cache_catch_up(drain, now)
    way = moves.turn(pod, read, drain, cluster, now)
    if isinstance(way, Stop):
        return give_back(drain, way)
    if isinstance(way, Until):
        return _let_the_cache_catch_up(drain, now)
    if way is Way.DISCARD:
        # It may turn ready before the request arrives, and is then owed its turn like any other.
        return Send(drain, Evict(drain.plan, pod, cluster.grace_period(pod), only_if_unchanged=True))
    move = drain.move_of(pod) or Move(
        pod=pod,
        workload=read.name,
        since=now,
        is_surge=False,
        unready_before=moves.unready_anyway(read, drain, cluster),
        not_successors=frozenset(each.uid for each in (*read.pods, *cached.pods)),
    )
    others = (other for other in drain.moves if other is not move)
    drain = replace(drain, moves=(*others, replace(move, is_surge=way is Way.SURGE)))
    if way is Way.SURGE:
        return Send(drain, Detach(pod))
    is_gap = read.rollout.replicas == 1 and not moves.serving(read, drain, cluster, without=pod)
    gap = f"{read.name} has no ready pod until its successor has started" if is_gap else ""
    return Send(drain, Evict(drain.plan, pod, cluster.grace_period(pod), gap=gap))


def _read_workload(pod: Pod, cached: WorkloadState, drain: Evicting, now: float) -> Step:
    shared = set(pod.template.labels.items()).intersection(*(each.template.labels.items() for each in cached.pods))
    labels = {key: value for key, value in sorted(shared) if key != marks.TEMPLATE_HASH}
    return send_unless_paused(drain, ReadWorkload(pod, cached.name, labels), now)


def _find(pod: Pod, read: WorkloadState) -> Pod | None:
    """The pod as the API server has it, unless it is on its way out."""
    return next((each for each in read.pods if each.uid == pod.uid and not (each.deleted or each.is_finished)), None)


def _let_the_cache_catch_up(drain: Evicting, now: float) -> Next:
    return Next(replace(drain, paused_until=now + _CATCH_UP_TIME))


def _task_done(drain: Evicting, now: float) -> Evicting:
    return replace(_got_on(drain, now), tasks=drain.tasks[1:])


def _got_on(drain: Evicting, now: float) -> Evicting:
    return replace(drain, since=now, paused_until=0.0, failing_since=NEVER)
