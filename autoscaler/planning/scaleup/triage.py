"""Sorts the pending pods into those that are demand, those that have a place already, and those that buy nothing."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from autoscaler.model import kinds
from autoscaler.model.kinds import CA_PREFIX
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.selectors import required_node_terms
from autoscaler.model.times import format_duration
from autoscaler.planning.simulation.simulator import NO_CLAIMS
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode, SimNodes, is_placeholder


@dataclass
class Triage:
    nodes: SimNodes
    demand: list[Pod] = field(default_factory=list)
    unplaced: dict[str, Reason] = field(default_factory=dict)
    daemons: dict[str, str] = field(default_factory=dict)
    """Daemon pods waiting for an upcoming or held node, which has set their room aside already."""


def triage(cluster: ClusterState, schedulers: Collection[str], *, knows_devices: bool) -> Triage:
    result = Triage(dict(cluster.nodes))
    for (kind, key), rejected in cluster.snapshot.rejected.items():
        if kind is kinds.POD and not rejected.node:
            result.unplaced[key] = Reason(Code.INVALID_POD, rejected.cause)
    result.unplaced |= dict.fromkeys(cluster.abandoned, Reason(Code.TERMINATING, "it is being deleted"))
    for pod in cluster.pending:
        node = result.nodes.get(pod.nominated)
        if node and _preempts(pod, node, cluster):
            victims = {other.key for other in node.running_pods if other.deleted}
            result.nodes[node.name] = replace(node.without(victims), planned_pods=(*node.planned_pods, pod))
        elif pod.template.is_daemon and (home := _own_node(pod, cluster.nodes)) and home.awaits_pods:
            result.daemons[pod.key] = home.name
        elif reason := _why_not_demand(pod, cluster, schedulers, knows_devices):
            result.unplaced[pod.key] = reason
        else:
            result.demand.append(pod)
    return result


def _preempts(pod: Pod, node: SimNode, cluster: ClusterState) -> bool:
    """Whether the nomination is the cluster's scheduler's. One of ours is only a hint, and is proved again."""
    others = cluster.pods_by_node.get(node.name, ())
    has_victims = pod.template.may_preempt and any(other.template.priority < pod.template.priority for other in others)
    return node.phase is NodePhase.READY and has_victims


def _own_node(pod: Pod, nodes: SimNodes) -> SimNode | None:
    fields = (field for term in required_node_terms(pod.template.spec) for field in term.get("matchFields", ()))
    return next((nodes[name] for field in fields for name in field.get("values", ()) if name in nodes), None)


def _why_not_demand(pod: Pod, cluster: ClusterState, schedulers: Collection[str], knows_devices: bool) -> Reason | None:
    template, options = pod.template, cluster.options
    if gates := template.spec.get("schedulingGates"):
        return Reason(Code.SCHEDULING_GATED, f"held by scheduling gate {', '.join(g.get('name', '') for g in gates)}")
    if template.priority < options.expendable_priority:
        message = f"its priority {template.priority} is below {options.expendable_priority}, so it buys no machine"
        return Reason(Code.EXPENDABLE, message)
    if template.scheduler not in schedulers:
        message = (
            f"scheduler {template.scheduler} is not one of {', '.join(schedulers)}; add it with --scheduler-config"
        )
        return Reason(Code.UNKNOWN_SCHEDULER, message)
    if template.is_daemon and not _own_node(pod, cluster.nodes):
        return Reason(Code.DAEMON_POD, "a daemon's pod belongs to one node, so a new machine would not help it")
    if template.spec.get("resourceClaims") and not knows_devices:
        return Reason(Code.UNSCHEDULABLE, NO_CLAIMS)
    delay = max(options.new_pod_delay, template.annotated_duration(CA_PREFIX + "pod-scale-up-delay"))
    if delay and cluster.snapshot.taken_at < pod.created + delay and not is_placeholder(pod):
        return Reason(Code.SCALE_UP_DELAYED, f"it buys no machine until it is {format_duration(delay)} old")
    return None
