"""What a drain does next, from its taint to the deletion of its machines. `step` reads values and changes nothing."""

from dataclasses import replace
from typing import Any, TypeVar

from autoscaler.controllers.answers import No, Yes
from autoscaler.controllers.commands import CallOffDeletion, Detach, Evict
from autoscaler.controllers.disruption import evicting
from autoscaler.controllers.disruption.cluster import OVERDUE, Cluster, has_ended
from autoscaler.controllers.disruption.eligibility import STOPS, why_not_empty
from autoscaler.controllers.disruption.evicting import MARKING_TIME
from autoscaler.controllers.disruption.ledger import MachineDeletion, PodEviction, WriteOutcome
from autoscaler.controllers.disruption.phases import (
    Alone,
    CallingOff,
    Deleting,
    Drain,
    Emptying,
    Evicting,
    ProvedMoves,
    Queued,
    Stop,
    Stopping,
    StoppingDaemons,
    Tainted,
    Tainting,
    Together,
)
from autoscaler.controllers.disruption.steps import (
    Delete,
    Next,
    NodeState,
    Prove,
    ReadNode,
    Reply,
    Request,
    Step,
    Wait,
    WorkloadState,
    give_back,
    send_unless_paused,
    until_or_stop,
    wait_or_give_back,
)
from autoscaler.model import schemas
from autoscaler.model.clock import NEVER
from autoscaler.model.kinds import CA_PREFIX
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Code, Reason
from autoscaler.providers.protocol import Refused
from autoscaler.runtime.journal import DrainStarted

_Phase = TypeVar("_Phase", bound=Drain)

# The longest waits, in seconds.
_QUEUE_TIME = 10 * 60.0  # For the provider to finish deleting others of the pool.
_ANSWER_TIME = 30.0  # For a yes to any request that is not about a pod's move.
_PROVIDER_TIME = 10.0  # After a move, for the provider to show as running again.
_LONGEST_PAUSE = 10.0  # Between two tries.


class Vetoed(Refused):
    """The last look before a deletion has found something against it."""

    def __init__(self, stop: Stop) -> None:
        super().__init__(stop.reason.message)
        self.stop = stop


def step(drain: Drain, cluster: Cluster, now: float, reply: Reply | None = None) -> Step:
    if _is_deleted(drain, cluster):
        return Next(drain.without(drain.nodes))
    if reply and not isinstance(reply.answer, Yes):
        return _after_failure(drain, reply, cluster, now)
    if isinstance(drain, CallingOff):
        return _calling_off(drain, cluster, now)
    told = reply.answer.value if reply and isinstance(reply.answer, Yes) else None
    for name in drain.nodes:
        objection = _objection(drain, name, cluster.live.nodes.get(name), cluster)
        if objection and (result := _after_objection(drain, name, objection, cluster, now, told)):
            return result
    return _step_in_phase(drain, cluster, now, told)


def _after_objection(drain: Drain, name: str, stop: Stop, cluster: Cluster, now: float, told: object) -> Step | None:
    """Most objections give the node back at once. None if the drain is doing what this one calls for already."""
    code = stop.reason.reason
    if code in STOPS and isinstance(drain, Evicting):
        return None if isinstance(drain, Stopping) else Next(evicting.stopped(drain, stop, cluster, now))
    if code is Code.PROVIDER_DOWN and not isinstance(drain, Tainting | Tainted):
        # The pod that is moving may be the provider's own. To give up now would bring it back to this node, for ever.
        if isinstance(drain, Evicting) and drain.moves:
            read = told if isinstance(told, WorkloadState) else None
            return evicting.step(drain, cluster, now, read, may_begin=False)
        if now < drain.since + _PROVIDER_TIME:
            return Wait(drain, drain.since + _PROVIDER_TIME)
    return undo(drain, stop, cluster, now, [name])


def _step_in_phase(drain: Drain, cluster: Cluster, now: float, told: object) -> Step:
    """`told` is what the last step's request has brought, if anything."""
    match drain:
        case Tainting():
            return _tainting(drain, cluster, now)
        case Tainted():
            return _tainted(drain, cluster, now, told if isinstance(told, ProvedMoves) else None)
        case Evicting():
            return evicting.step(drain, cluster, now, told if isinstance(told, WorkloadState) else None)
        case Emptying():
            return _emptying(drain, cluster, now, told if isinstance(told, NodeState) else None)
        case Queued():
            return _queued(drain, cluster, now, told if isinstance(told, NodeState) else None)
        case StoppingDaemons():
            return _stopping_daemons(drain, cluster, now)
        case Deleting():
            return _deleting(drain, cluster, now)
    raise NotImplementedError(drain)


def _tainting(drain: Tainting, cluster: Cluster, now: float) -> Step:
    new, deadline = drain.new_nodes, drain.since + MARKING_TIME
    to_hold = [cluster.live.nodes.get(name) for name in new.closed if new.are_held]
    if not (cluster.shows_marks([*drain.nodes, *new.closed]) and all(node and node.hold for node in to_hold)):
        stop = Stop(Reason(Code.CANNOT_TARGET, "the node could not be tainted"))
        return wait_or_give_back(drain, until_or_stop(deadline, now, stop))
    # The soft taints are worth waiting for. Without them the next proof only has less to count on.
    if drain.may_evict and not cluster.shows_marks(cluster.next_in_line) and now < deadline:
        return Wait(drain, deadline)
    return Next(_enter(Tainted, drain, now))


def _tainted(drain: Tainted, cluster: Cluster, now: float, proof: ProvedMoves | None) -> Step:
    """Bindings that were under way may still land. Then the drain is proved with the pods that are really there."""
    if now < (quiet_at := drain.since + cluster.timing.delay_after_taint):
        return Wait(drain, quiet_at)
    if proof is None:
        return send_unless_paused(drain, Prove(), now)
    proved = drain.after(proof)
    started = [
        DrainStarted(plan=drain.plan, node=name, cause=target.removal.cause, pods=len(proof.pods_on(name)))
        for name, target in proved.nodes.items()
    ]
    given_back = {name: Stop(reason) for name, reason in proof.refused.items()}
    moving = _enter(Evicting, proved, now, proof=proof, tasks=proof.tasks).without(given_back)
    return Next(moving, given_back=given_back, events=started)


def _emptying(drain: Emptying, cluster: Cluster, now: float, read: NodeState | None) -> Step:
    if read:
        pods = [pod for pod in read.pods if not has_ended(pod, now)]
        latecomers = replace(read, pods=[pod for pod in pods if not pod.deleted])
        if stop := why_not_empty(latecomers, cluster, now):
            return give_back(drain, stop)
        return Next(replace(drain, pods=tuple(pods), failing_since=NEVER))
    if drain.pods is None:
        return send_unless_paused(drain, ReadNode(drain.node), now)
    workloads = [pod for pod in drain.pods if not pod.template.is_daemon]
    if pod := _first_to_evict(workloads, cluster, now):
        return send_unless_paused(drain, Evict(drain.plan, pod, cluster.grace_period(pod)), now)
    if next_end := cluster.next_end(workloads, now):
        return Wait(drain, next_end)
    daemons = tuple(pod for pod in drain.pods if _is_daemon_to_evict(pod, drain, cluster))
    return Next(_enter(Queued, drain, now, daemons=daemons))


def _queued(drain: Queued, cluster: Cluster, now: float, read: NodeState | None) -> Step:
    delayed_until = drain.since + cluster.timing.node_deletion_delay_timeout
    if cluster.live.nodes[drain.node].is_deletion_delayed and now < delayed_until:
        return Wait(drain, delayed_until)
    if not cluster.inventory.status[drain.removal.pool].deletion_slots:
        stop = Stop(Reason(Code.LEAVING, f"other machines of pool {drain.removal.pool} are still being deleted"))
        return wait_or_give_back(drain, until_or_stop(drain.since + _QUEUE_TIME, now, stop))
    if not drain.daemons:
        return Next(_enter(Deleting, drain, now))
    # A pod that has come meanwhile would be left without its daemons.
    if read is None:
        return send_unless_paused(drain, ReadNode(drain.node), now)
    if objection := last_look(drain, read, cluster, now):
        return give_back(drain, objection)
    return Next(_enter(StoppingDaemons, drain, now, daemons=drain.daemons))


def _stopping_daemons(drain: StoppingDaemons, cluster: Cluster, now: float) -> Step:
    if pod := _first_to_evict(drain.daemons, cluster, now):
        return send_unless_paused(drain, Evict(drain.plan, pod, cluster.grace_period(pod)), now)
    if cluster.next_end(drain.daemons, now) and now < drain.since + OVERDUE:
        return Wait(drain, drain.since + OVERDUE)
    return Next(_enter(Deleting, drain, now))


def _deleting(drain: Deleting, cluster: Cluster, now: float) -> Step:
    status = cluster.inventory.status[drain.removal.pool]
    if not status.deletion_slots and cluster.outcome(_deletion(drain)) is WriteOutcome.NOT_MADE:
        return Next(_enter(Queued, drain, now))  # Another node of the pool was quicker.
    if status.is_catching_up and now < drain.since + _ANSWER_TIME:
        return Wait(drain, drain.since + _ANSWER_TIME)
    return send_unless_paused(replace(drain, is_sent=True), Delete(), now)


def _calling_off(drain: CallingOff, cluster: Cluster, now: float) -> Step:
    if cluster.outcome(_deletion(drain)) is WriteOutcome.NOT_MADE:
        return give_back(drain, drain.stop)
    return send_unless_paused(drain, CallOffDeletion(drain.removal), now)


def last_look(drain: Alone, read: NodeState, cluster: Cluster, now: float) -> Stop | None:
    """What the API server itself has to say against deleting the machine, which cannot be undone."""
    return _objection(drain, drain.node, read.node, cluster) or why_not_empty(read, cluster, now)


def undo(drain: Drain, stop: Stop, cluster: Cluster, now: float, names: list[str] | None = None) -> Next:
    """Give back these nodes, or else all. One that may have been deleted is first asked about."""
    if isinstance(drain, Deleting | CallingOff) and cluster.outcome(_deletion(drain)) is WriteOutcome.UNKNOWN:
        return Next(_enter(CallingOff, drain, now, stop=stop))
    return give_back(drain, stop, names)


def _after_failure(drain: Drain, reply: Reply, cluster: Cluster, now: float) -> Step:
    """A plain no ends the drain. After anything else it tries again, for a while, and is then undone."""
    request, answer = reply.request, reply.answer
    assert not isinstance(answer, Yes)
    if isinstance(answer.error, Vetoed):
        return undo(drain, answer.error.stop, cluster, now)
    if isinstance(drain, StoppingDaemons) and isinstance(request, Evict) and isinstance(answer, No):
        # As under cluster-autoscaler, a daemon that refuses to go does not keep its node.
        return Next(replace(drain, daemons=tuple(pod for pod in drain.daemons if pod.uid != request.pod.uid)))

    is_by_budget = isinstance(answer, No) and answer.is_by_budget
    is_final = isinstance(answer, No) and not (answer.is_outdated or is_by_budget)
    failing_since = min(drain.failing_since, now)
    deadline = failing_since + _patience(drain, cluster)
    if not isinstance(drain, CallingOff) and (is_final or now >= deadline):
        return undo(drain, _why_failed(request, str(answer.error), is_by_budget=is_by_budget), cluster, now)
    pause = min(max(0.5, now - failing_since), _LONGEST_PAUSE)
    return Next(replace(drain, failing_since=failing_since, paused_until=min(deadline, now + pause)))


def _patience(drain: Drain, cluster: Cluster) -> float:
    if isinstance(drain, CallingOff):
        return NEVER  # The ledger gives up on the deletion by itself, once its request can no longer land.
    return cluster.timing.max_pod_eviction_time if isinstance(drain, Evicting | Emptying) else _ANSWER_TIME


def _why_failed(request: Request, error: str, *, is_by_budget: bool) -> Stop:
    if isinstance(request, Evict | Detach):
        message = f"pod {request.pod.key} could not be {'evicted' if isinstance(request, Evict) else 'detached'}"
        return Stop(Reason(Code.BUDGET if is_by_budget else Code.BLOCKED_BY_POD, f"{message}: {error}"), request.pod)
    return Stop(Reason(Code.CANNOT_TARGET, error))


def _objection(drain: Drain, name: str, node: Node | None, cluster: Cluster) -> Stop | None:
    if node is None or node.uid != drain.nodes[name].uid:
        return Stop(Reason(Code.CANNOT_TARGET, f"node {name} is gone"))
    reason = cluster.why_not(node, drain)
    return Stop(reason) if reason else None


def _is_deleted(drain: Drain, cluster: Cluster) -> bool:
    is_sent = isinstance(drain, CallingOff) or (isinstance(drain, Deleting) and drain.is_sent)
    return is_sent and isinstance(drain, Alone) and cluster.outcome(_deletion(drain)) is WriteOutcome.MADE


def _deletion(drain: Alone) -> MachineDeletion:
    return MachineDeletion(drain.removal.pool, (drain.removal.machine,))


def _first_to_evict(pods: list[Pod] | tuple[Pod, ...], cluster: Cluster, now: float) -> Pod | None:
    left = (pod for pod in pods if cluster.running(pod, now))
    return next((pod for pod in left if cluster.outcome(PodEviction.of(pod)) is not WriteOutcome.MADE), None)


def _is_daemon_to_evict(pod: Pod, drain: Alone, cluster: Cluster) -> bool:
    timing, annotations = cluster.timing, pod.template.annotations
    usual = timing.evict_daemons_of_empty_nodes if drain.was_empty else timing.evict_daemons_of_occupied_nodes
    asked = annotations.get(CA_PREFIX + "enable-ds-eviction", str(usual).lower())
    return pod.template.is_daemon and schemas.MIRROR not in annotations and asked == "true"


def _enter(phase: type[_Phase], drain: Together | Alone, now: float, **own: Any) -> _Phase:
    """The same nodes in the next phase. `own` are the fields that only that phase has."""
    if isinstance(drain, Together):
        own |= {"may_evict": drain.may_evict, "new_nodes": drain.new_nodes}
    else:
        own |= {"was_empty": drain.was_empty}
    return phase(plan=drain.plan, nodes=drain.nodes, since=now, **own)
