"""Which moves mean a gap, and which removals are worth one. It is a part of the rule in `state/move_costs.py`."""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property

from autoscaler.model.kinds import HOST
from autoscaler.model.pods import Owner, Pod, PodTemplate
from autoscaler.model.reasons import Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.scaledown.utilization import utilization
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.constraints import constraints_of
from autoscaler.planning.state.move_costs import GAP_UTILIZATION, gap_refusal
from autoscaler.planning.state.workloads import for_surges, is_job, replicas_of, why_no_surge, workload_of

_REFUSED = "the cluster does not let its successor start first"


class Gaps:
    def __init__(self, cluster: ClusterState, cannot_surge: Collection[str] = ()) -> None:
        """Our manifests' permissions are assumed, but for the pods that the daemon has learnt `cannot_surge`."""
        self._cluster, self._cannot_surge = cluster, cannot_surge
        self._sizes: dict[PodTemplate, int | None] = {}

    def of(self, pod: Pod) -> str:
        """In words, if moving the pod would leave its workload without a ready one. Else empty."""
        if self._replicas(pod) != 1 or not (obstacle := self._obstacle(pod)):
            return ""
        return f"it is the only replica of {workload_of(pod.template, self._cluster.snapshot)}, and {obstacle}"

    def why_not_worth_one(self, name: str, *, is_replaced: bool) -> str:
        """Empty if the removal of that node is worth a gap."""
        node = self._cluster.nodes[name]
        if node.api_node.is_removal_requested or not node.api_node.ready:
            return ""
        if is_replaced:
            return "no replacement is worth that"
        if (share := max(utilization(node, self._cluster.options).values())) >= GAP_UTILIZATION:
            return f"only a node under half full is worth that, and this one is {share:.0%} full"
        return ""

    def refusal(
        self, name: str, pods: Iterable[Pod], *, is_replaced: bool, surged: Collection[str] | None = None
    ) -> Reason | None:
        """Why these pods keep that node. A proof knows which have `surged`, and a plan has to foresee it."""
        for pod in pods:
            if (replicas := self._replicas(pod)) != 1 or (surged is not None and pod.key in surged):
                continue
            obstacle = self._obstacle(pod) or ("" if surged is None else _REFUSED)
            if obstacle and (reason := gap_refusal(pod, self._cluster.snapshot, replicas=replicas)):
                if not (limit := self.why_not_worth_one(name, is_replaced=is_replaced)):
                    return None
                return Reason(reason.reason, f"{reason.message}, and {obstacle}; {limit}")
        return None

    def _replicas(self, pod: Pod) -> int | None:
        if pod.template not in self._sizes:
            self._sizes[pod.template] = self._size(pod.template)
        return self._sizes[pod.template]

    def _size(self, template: PodTemplate) -> int | None:
        """A controller that we cannot read is taken to want the pods that it has."""
        if template.owner is None or is_job(template.owner) or template.is_reserved_room:
            return None
        replicas = replicas_of(template, self._cluster.snapshot)
        return self._running[template.namespace, template.owner] if replicas is None else replicas

    @cached_property
    def _running(self) -> Counter[tuple[str, Owner | None]]:
        pods = (pod for pods in self._cluster.pods_by_node.values() for pod in pods if not pod.deleted)
        return Counter((pod.template.namespace, pod.template.owner) for pod in pods)

    @cached_property
    def _for_surges(self) -> Snapshot:
        return for_surges(self._cluster.snapshot)

    def _obstacle(self, pod: Pod) -> str:
        """What keeps its successor from starting first."""
        if obstacle := why_no_surge(pod, self._for_surges):
            return obstacle
        for term in constraints_of(pod.template).anti_affinity:
            if term.key != HOST and term.matches(pod.template, self._cluster.namespaces):
                return f"its anti-affinity keeps its successor out of the same {term.key}"
        return _REFUSED if pod.key in self._cannot_surge else ""
