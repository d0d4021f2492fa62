"""Follows each move from the eviction or detachment until the pod's successor is ready, or is given up on."""

from collections.abc import Sequence
from dataclasses import replace

from autoscaler.controllers.disruption.cluster import Cluster
from autoscaler.controllers.disruption.ledger import PodDetachment, PodEviction
from autoscaler.controllers.disruption.phases import Evicting, Move, Stop
from autoscaler.controllers.disruption.steps import Until, until_or_stop
from autoscaler.controllers.owners import OwnerKey, PodsByOwner
from autoscaler.model import kinds
from autoscaler.model.clock import NEVER
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.constraints import constraints_of
from autoscaler.planning.state.volumes import claim_keys
from autoscaler.planning.state.workloads import controller, controller_kind

# The longest waits, in seconds.
TRY_TIME = 5.0
"""For the scheduler to try a successor that has been made."""
_CREATION_TIME = 30.0  # For a successor to be made.
_BINDING_TIME = 20.0  # For one that may have been refused only for now. The scheduler tries again within 10 seconds.


def with_successors(moves: Sequence[Move], live: Snapshot, owned: PodsByOwner) -> tuple[Move, ...]:
    """Give each move a pod that its workload has got since the move began. No pod succeeds two moves."""
    found = list(moves)
    # The latest move has the fewest pods to choose from, so it chooses first.
    for index in reversed(range(len(found))):
        move = found[index]
        if move.successor in live.pods and _could_succeed(live.pods[move.successor], move):
            continue
        pods = owned.of_workload(move.pod.template.namespace, move.workload)
        candidates = [pod for pod in pods if _could_succeed(pod, move)]
        if not candidates:
            found[index] = replace(move, successor="")
            continue
        # A StatefulSet's successor has the same name.
        chosen = next((pod for pod in candidates if pod.key == move.pod.key), candidates[0])
        found = [replace(other, not_successors=other.not_successors | {chosen.uid}) for other in found]
        found[index] = replace(move, successor=chosen.key)
    return tuple(found)


def _could_succeed(pod: Pod, move: Move) -> bool:
    if pod.uid in move.not_successors or pod.deleted:
        return False
    # A Job's pod may do its work before we ever see it ready. One that is meant to run on must not have ended.
    may_finish = _controller_kind(move.pod) in (kinds.JOB, None)
    return not pod.is_finished or (may_finish and pod.phase == "Succeeded")


def observe(drain: Evicting, cluster: Cluster, now: float) -> Evicting:
    """The drain with each move's successor, and with the times since when each has been as it is."""

    def since(began: float, is_so: bool) -> float:
        return min(began, now) if is_so else NEVER

    def timed(move: Move) -> Move:
        successor = cluster.live.pods.get(move.successor)
        # A cache that has yet to show the move has not seen its successor either, nor the workload's latest size.
        is_shown = (PodDetachment if move.is_surge else PodEviction).of(move.pod) not in cluster.writes
        is_due = (is_shown and _is_replaced_at_once(move)) or cluster.running(move.pod, now) is None
        is_stuck = successor is not None and _is_refused(successor) and not _in_the_way(successor, drain, cluster, now)
        return replace(
            move,
            missing_since=since(move.missing_since, successor is None and is_due),
            refused_since=since(move.refused_since, is_stuck),
            ready_since=since(move.ready_since, successor is not None and successor.ready),
        )

    moves = with_successors(drain.moves, cluster.live, cluster.owned)
    return replace(drain, moves=tuple(timed(move) if drain.has_begun(move) else move for move in moves))


def needs_all_new_nodes(drain: Evicting, now: float) -> bool:
    """Whether a successor has found no room in a replacement, while some of the new nodes are still closed."""
    return bool(drain.new_nodes.closed) and any(now >= move.refused_since + _BINDING_TIME for move in drain.moves)


def why_not_over(move: Move, drain: Evicting, cluster: Cluster, now: float) -> Until | Stop | None:
    """None once the successor is available, or none is owed."""
    successor = cluster.live.pods.get(move.successor)
    if successor is None:
        return _await_creation(move, drain, cluster, now)
    if successor.phase == "Succeeded":
        return None
    if successor.ready:
        available_at = move.ready_since + drain.rollouts[move.workload].min_ready_seconds
        return Until(available_at) if now < available_at else None
    deadline = max(move.since, successor.created) + cluster.timing.max_pod_start_time
    if now >= deadline:
        message = f"pod {successor.key}, the successor of {move.pod.key}, did not become ready in time"
        return Stop(Reason(Code.BLOCKED_BY_POD, message), move.pod, successor)
    if not _is_refused(successor):
        return Until(deadline)
    binding = _await_binding(move, successor, drain, cluster, now)
    return Until(min(deadline, binding.at)) if isinstance(binding, Until) else binding


def is_untried(move: Move, cluster: Cluster) -> bool:
    """Whether the scheduler is about to try the move's successor for the first time."""
    if successor := cluster.live.pods.get(move.successor):
        return not (successor.node or successor.unschedulable_since)
    return _is_replaced_at_once(move)


def _await_creation(move: Move, drain: Evicting, cluster: Cluster, now: float) -> Until | Stop | None:
    if move.missing_since == NEVER:  # Its controller waits for the old pod to end, or the cache is behind.
        return Until(cluster.next_end([move.pod], now) or now)
    if not _lacks_a_pod(move, drain, cluster):
        # The successor may still be a moment behind a change of the workload.
        return Until(move.missing_since + TRY_TIME) if now < move.missing_since + TRY_TIME else None
    # A Job waits up to six minutes before it makes a pod in place of a failed one.
    patience = cluster.timing.max_pod_start_time if _controller_kind(move.pod) is kinds.JOB else _CREATION_TIME
    message = f"no successor of pod {move.pod.key} was made; a quota or an admission rule may refuse it"
    stop = Stop(Reason(Code.BLOCKED_BY_POD, message), move.pod, successor=move.pod)
    return until_or_stop(move.missing_since + patience, now, stop)


def _await_binding(move: Move, successor: Pod, drain: Evicting, cluster: Cluster, now: float) -> Until | Stop:
    """The scheduler has refused the successor. That stops the drain at once, unless there is reason to hope."""
    stop = Stop(Reason(Code.NO_PLACE, f"pod {successor.key} finds no room: {successor.refusal}"), successor=successor)
    if old_pods_end := _in_the_way(successor, drain, cluster, now):
        return Until(old_pods_end)
    if _minds_other_pods(successor) or drain.new_nodes.names:
        return until_or_stop(move.refused_since + _BINDING_TIME, now, stop)
    return stop


def _in_the_way(successor: Pod, drain: Evicting, cluster: Cluster, now: float) -> float | None:
    """Evicted pods can keep a successor out until they end, by anti-affinity or by a volume. Returns when one ends."""
    return cluster.next_end(drain.evicted, now) if _minds_other_pods(successor) else None


def _minds_other_pods(pod: Pod) -> bool:
    return bool(constraints_of(pod.template).required or claim_keys(pod) or "resourceClaims" in pod.template.spec)


def _is_refused(pod: Pod) -> bool:
    return pod.is_pending and bool(pod.unschedulable_since) and not pod.nominated


def _lacks_a_pod(move: Move, drain: Evicting, cluster: Cluster) -> bool:
    """False if the workload has been scaled down, finished or deleted, so that no successor is owed."""
    own, owner = controller(move.pod.template, cluster.live), OwnerKey.of(move.pod)
    if own is None or owner is None:
        kind = _controller_kind(move.pod)
        return kind is None or kind in cluster.live.unreadable
    if own.kind is kinds.JOB:
        return not (own.has_ended or own.is_suspended)
    # A detached pod names its owner until the ReplicaSet's controller has run, which may be down.
    leaving = {each.pod.uid for each in drain.moves}
    staying = [pod for pod in cluster.owned.of_owner(owner) if not (pod.uid in leaving or pod.deleted)]
    return sum(not pod.is_finished for pod in staying) < own.replicas


def _controller_kind(pod: Pod) -> kinds.Kind | None:
    return controller_kind(pod.template.owner) if pod.template.owner else None


def _is_replaced_at_once(move: Move) -> bool:
    """The other controllers wait for the old pod to end."""
    return _controller_kind(move.pod) in (kinds.REPLICA_SET, kinds.REPLICATION_CONTROLLER)
