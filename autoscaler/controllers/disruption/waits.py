"""Says in words what a drain is waiting for."""

from autoscaler.controllers.disruption import phases
from autoscaler.model.clock import NEVER
from autoscaler.model.pods import Pod
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.words import some

_BY_PHASE: dict[type[phases.Drain], str] = {
    phases.Tainting: "its taint",
    phases.Tainted: "the pause after its taint, and a second proof",
    phases.Queued: "its turn to be deleted",
    phases.StoppingDaemons: "its DaemonSets' pods to stop",
    phases.Deleting: "the provider to take the deletion",
    phases.CallingOff: "an answer to whether its deletion was made",
}


def waits_for(drain: phases.Drain, node: str, live: Snapshot) -> str:
    if isinstance(drain, phases.Evicting):
        return _while_evicting(drain, node, live)
    if isinstance(drain, phases.Emptying):
        left = [pod.key for pod in drain.pods or () if pod.key in live.pods and not pod.template.is_daemon]
        return f"{some(left) or 'its pods'} to stop"
    return _BY_PHASE[type(drain)]


def _while_evicting(drain: phases.Evicting, node: str, live: Snapshot) -> str:
    first = drain.tasks[0] if drain.tasks else None
    if isinstance(first, Pod) and drain.failing_since != NEVER:
        return f"the eviction of {first.key}, which a disruption budget or the API server has refused"
    for move in sorted(drain.moves, key=lambda move: move.pod.node != node):
        if (successor := live.pods.get(move.successor)) is None:
            return f"a successor of {move.pod.key} to be made"
        return f"{successor.key}, the successor of {move.pod.key}, to {'be ready' if successor.node else 'find a node'}"
    if isinstance(first, Pod):
        return f"the workload or the disruption budget of {first.key} to allow its move"
    return f"the new node {first.node} to open" if isinstance(first, phases.Open) else "the successors to be bound"
