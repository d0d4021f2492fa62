"""Keeps a workload that runs on several nodes from ending on one. It is a part of the rule in `state/move_costs.py`.

That matters if the workload prefers several hosts, or if the one node is spot. Where it could run on spot, any node
that may be removed counts too: from there a later plan would take all of it to one spot node.
"""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from autoscaler.model.capacity_types import SPOT, capacity_type_of
from autoscaler.model.kinds import HOST
from autoscaler.model.pods import Pod, PodTemplate, pod_from
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.selectors import tolerates, wants_node
from autoscaler.planning.scaledown.zones import avoided
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.constraints import constraints_of
from autoscaler.planning.state.drainability import must_leave
from autoscaler.planning.state.sim_nodes import SimNode, SimNodes, fits, is_placeholder, requests_of
from autoscaler.planning.state.workloads import workload_of

_APART = "kept-apart-while-packing"  # A label that only the shadow API sees.


def planned_homes(nodes: SimNodes) -> dict[str, str]:
    """By pod: where the plan has moved it so far."""
    return {pod.key: name for name, node in nodes.items() for pod in node.planned_pods if pod.node}


class Gathering:
    def __init__(self, cluster: ClusterState, must_stay: Callable[[str], bool]) -> None:
        self._cluster, self._must_stay = cluster, must_stay
        self._minding: dict[PodTemplate, bool] = {}

    def minds(self, pod: Pod) -> bool:
        """Whether moving this pod could be refused."""
        return bool(self._members(pod))

    def forbidden(self, pod: Pod, moved: Mapping[str, str]) -> str:
        """The node that the pod must not move to, if any, given the `planned_homes`."""
        homes = (moved.get(other.key, other.node) for other in self._members(pod) if other.key != pod.key)
        only = next(homes, "")
        if not only or any(home != only for home in homes):
            return ""
        node = self._cluster.nodes.get(only)
        is_lasting = node is not None and not self._is_spot(node) and self._must_stay(only)
        return "" if is_lasting and not self._prefers_hosts(pod.template) else only

    def refusals(self, nodes: SimNodes, pods: Iterable[Pod]) -> dict[str, Reason]:
        """By old node: why these pods may not be where they have just been moved to."""
        watched = [pod for pod in pods if self.minds(pod)]
        moved = planned_homes(nodes) if watched else {}
        gathered = {
            workload_of(pod.template, self._cluster.snapshot): pod  # It is enough that the last one stays.
            for pod in watched
            if self.forbidden(pod, moved) == moved.get(pod.key)
        }
        return {pod.node: self.reason(pod, moved[pod.key]) for pod in gathered.values()}

    def reason(self, pod: Pod, name: str) -> Reason:
        node = self._cluster.nodes.get(name)
        if self._prefers_hosts(pod.template):
            where = "one host, against its spread or anti-affinity"
        else:
            where = "one spot node" if node and self._is_spot(node) else "one node, which a spot node could replace"
        workload = workload_of(pod.template, self._cluster.snapshot)
        return Reason(Code.GATHERS, f"moving pod {pod.key} would gather all of {workload} on {where}")

    def kept_apart(self, pods: Sequence[Pod]) -> list[Pod]:
        """For the packer. If a whole workload is among these pods, two of them get an anti-affinity to each other."""
        by_workload = defaultdict(list)
        for pod in pods:
            if self.minds(pod):
                by_workload[workload_of(pod.template, self._cluster.snapshot)].append(pod)
        whole = [own for own in by_workload.values() if len(own) >= len(self._members(own[0]))]
        by_node = [{pod.node: pod for pod in own} for own in whole if self._fit_one_machine(own)]
        # They are taken from the same nodes where possible, so that keeping one node can serve many workloads.
        shared = Counter(name for own in by_node for name in own)
        changed = {
            own[name].key: _shunning(own[name], str(serial))
            for serial, own in enumerate(by_node)
            for name in sorted(own, key=lambda name: (-shared[name], name))[:2]
        }
        return [changed.get(pod.key, pod) for pod in pods]

    def _fit_one_machine(self, pods: Iterable[Pod]) -> bool:
        requests = requests_of(pods)
        return any(fits(requests, template.node.allocatable) for template in self._cluster.templates.values())

    def _members(self, pod: Pod) -> Sequence[Pod]:
        """All pods of its workload, if this move could gather them. One that is not for a saving may."""
        if pod.template not in self._minding:
            self._minding[pod.template] = self._prefers_hosts(pod.template) or self._may_use_spot(pod.template)
        if not (self._minding[pod.template] and pod.node):
            return ()
        home = self._cluster.nodes[pod.node].api_node
        if home.is_removal_requested or not home.ready:
            return ()
        return self._on_several_nodes.get(workload_of(pod.template, self._cluster.snapshot), ())

    @cached_property
    def _on_several_nodes(self) -> dict[str, list[Pod]]:
        cluster = self._cluster
        by_template = defaultdict(list)
        by_workload: defaultdict[str, list[Pod]] = defaultdict(list)
        for name, node in cluster.nodes.items():
            for pod in cluster.pods_by_node.get(name, ()) if node.api_node.ready else ():
                by_template[pod.template].append(pod)
        for template, pods in by_template.items():
            if template.owner and not is_placeholder(pods[0]):
                by_workload[workload_of(template, cluster.snapshot)] += filter(must_leave, pods)
        return {name: pods for name, pods in by_workload.items() if len({pod.node for pod in pods}) > 1}

    def _prefers_hosts(self, template: PodTemplate) -> bool:
        """A hard spread counts too, since the scheduler finds no skew on the last host that it looks at."""
        spreads = (spread.term for spread in constraints_of(template).spreads if spread.max_skew == 1)
        terms = (*avoided(template), *spreads)
        return any(term.key == HOST and term.matches(template, self._cluster.namespaces) for term in terms)

    def _may_use_spot(self, template: PodTemplate) -> bool:
        spec = template.spec
        return any(tolerates(spec, node.taints) and wants_node(spec, node.name, node.labels) for node in self._spot)

    @cached_property
    def _spot(self) -> list[SimNode]:
        cluster = self._cluster
        buyable = (template.node for name, template in cluster.templates.items() if cluster.pools[name].max_size)
        return list(filter(self._is_spot, (*buyable, *cluster.nodes.values())))

    def _is_spot(self, node: SimNode) -> bool:
        pool = self._cluster.pools.get(node.pool)
        return SPOT in (pool and pool.capacity_type, capacity_type_of(node.labels))


def _shunning(pod: Pod, serial: str) -> Pod:
    obj = copy.deepcopy(pod.to_object())
    obj["metadata"].setdefault("labels", {})[_APART] = serial
    rules = obj["spec"].setdefault("affinity", {}).setdefault("podAntiAffinity", {})
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {_APART: serial}}}
    rules.setdefault("requiredDuringSchedulingIgnoredDuringExecution", []).append(term)
    return replace(pod, template=pod_from(obj).template)
