"""Asks the real scheduler about simulated nodes.

Each question brings the whole cluster as it should look. The simulator remembers what the scheduler has been sent,
and sends only the difference.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from autoscaler.model import kinds
from autoscaler.model.kinds import Kind, Obj, get_path, key_of
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.selectors import selects
from autoscaler.planning.simulation.allocations import Allocations, Trial
from autoscaler.planning.simulation.manifests import (
    aggregate_pod,
    node_manifest,
    pod_manifest,
    without_size_and_neighbours,
)
from autoscaler.planning.simulation.objections import without_counts
from autoscaler.planning.simulation.relevant_pods import RelevantPods
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.constraints import constraints_of
from autoscaler.planning.state.sim_nodes import SimNode, SimNodes
from autoscaler.planning.state.volumes import claim_keys, scheduled_volumes
from autoscaler.shadow.scheduler import Scheduler, Verdict

_MIRRORED = (kinds.VOLUME, kinds.STORAGE_CLASS, kinds.CSI_DRIVER, kinds.ATTACHMENT)
_FOR_SCORING = (kinds.SERVICE, kinds.REPLICATION_CONTROLLER, kinds.REPLICA_SET, kinds.STATEFUL_SET)
_FIRST_WITH_DEVICES = 34
NO_CLAIMS = "pods with dynamic resource claims can be planned from Kubernetes 1.34 on"


@dataclass
class _Shown:
    """What the scheduler has been sent of one node."""

    node: SimNode | None = None
    manifest: Obj = field(default_factory=dict)
    node_objects: Sequence[tuple[Kind, Obj]] = ()
    """Its CSINode. `Allocations` shows its devices."""
    pod_keys: dict[Pod, str] = field(default_factory=dict)
    """The pods that it sees one by one, with their keys in its view."""
    aggregated: Sequence[Pod] = ()
    aggregate_key: str = ""
    """The key of the one pod that stands for the aggregated ones."""


class Simulator:
    def __init__(self, start: Callable[[], Scheduler], cluster: ClusterState) -> None:
        """`start` is called when the scheduler is first needed, which for many plans is never."""
        self._start = start
        self._scheduler: Scheduler | None = None
        self._shown: dict[str, _Shown] = {}
        self._with_devices = False
        self._with_volumes = False
        self._allocations: Allocations | None = None
        self.cluster = cluster
        self._relevant = RelevantPods(cluster, (), scoring=False)
        self._is_current = False

    def close(self) -> None:
        if self._scheduler:
            self._scheduler.close()

    def prepare_for(self, cluster: ClusterState, to_schedule: Collection[PodTemplate], *, scoring: bool) -> None:
        """Name the pods that the following questions may be about. That decides which other pods are relevant."""
        relevant = RelevantPods(cluster, to_schedule, scoring=scoring)
        with_devices = any(map(cluster.device_classes.needed_by, to_schedule))
        if (relevant.identity, with_devices) != (self._relevant.identity, self._with_devices):
            for shown in self._shown.values():
                shown.node = None
        self.cluster, self._relevant, self._is_current = cluster, relevant, False
        self._with_devices = with_devices
        self._with_volumes = any(scheduled_volumes(template.spec) for template in to_schedule)

    def place(self, nodes: SimNodes, assignments: Sequence[tuple[Pod, str]]) -> tuple[SimNodes, list[Verdict]]:
        """Schedule each pod in turn, first on the node named with it, if any. Returns the nodes with those bound."""
        if not assignments:
            return nodes, []
        trials = [(pod, {**pod_manifest(pod), "status": {"nominatedNodeName": hint}}) for pod, hint in assignments]
        verdicts = self._judge(nodes, trials, binds=True)
        landed = defaultdict(list)
        for (pod, _), verdict in zip(assignments, verdicts, strict=True):
            if verdict.node:
                landed[verdict.node].append(pod)
                self._shown[verdict.node].pod_keys[pod] = verdict.key
            else:
                verdict.message = without_counts(_with_real_name(verdict, pod))
        nodes = nodes | {name: nodes[name].with_planned(pods) for name, pods in landed.items()}
        for name in landed:
            self._shown[name].node = nodes[name]
        return nodes, verdicts

    def ask(self, nodes: SimNodes, pods: Sequence[Pod], *, alone: bool = False) -> list[Verdict]:
        """Every node that each pod could use. With `alone`, whatever its size and whatever other pods are near."""
        if not pods:
            return []
        trials = [(pod, without_size_and_neighbours(pod_manifest(pod)) if alone else pod_manifest(pod)) for pod in pods]
        verdicts = self._judge(_without_catch_all_anti_affinity(nodes) if alone else nodes, trials, binds=False)
        for pod, verdict in zip(pods, verdicts, strict=True):
            verdict.message = _with_real_name(verdict, pod)
        return verdicts

    def count_claims(self, nodes: SimNodes, pod: Pod, most: Mapping[str, int]) -> Mapping[str, int]:
        """For how many such pods each of some nodes has devices, up to its `most`."""
        self._show(nodes)
        return self._allocations.count(pod, most, nodes) if self._allocations else most

    def _show(self, nodes: SimNodes) -> Scheduler:
        scheduler = self._scheduler = self._scheduler or self._start()
        if not self._is_current:
            self._mirror(scheduler)
        for name in self._shown.keys() - nodes.keys():
            shown = self._shown.pop(name)
            self._set_pods(scheduler, shown, name, (), ())
            self._set_node_objects(scheduler, shown, ())
            scheduler.view.delete(kinds.NODE, name)
        for name, node in nodes.items():
            shown = self._shown.get(name) or self._shown.setdefault(name, _Shown())
            if shown.node is not node:
                self._update(scheduler, shown, node)
        for kind, obj in self.cluster.volumes.provisioned(nodes.values()):
            scheduler.view.put(kind, obj)
        if self._with_devices and self._allocations:
            self._allocations.show(nodes)
        return scheduler

    def _judge(self, nodes: SimNodes, trials: Sequence[Trial], *, binds: bool) -> list[Verdict]:
        scheduler = self._show(nodes)
        if allocations := self._allocations if self._with_devices else None:
            return allocations.place(trials) if binds else allocations.ask(trials)
        # A scheduler that cannot allocate would take no notice of a pod's claims.
        manifests = [manifest for pod, manifest in trials if not pod.template.spec.get("resourceClaims")]
        verdicts = iter(scheduler.place(manifests) if binds else scheduler.ask(manifests))
        return [
            Verdict(pod.key, message=NO_CLAIMS) if pod.template.spec.get("resourceClaims") else next(verdicts)
            for pod, _ in trials
        ]

    def _mirror(self, scheduler: Scheduler) -> None:
        view, cluster, snapshot = scheduler.view, self.cluster, self.cluster.snapshot
        for kind in (*_MIRRORED, *_FOR_SCORING):
            view.mirror(kind, snapshot.of(kind))
        if self._with_volumes:
            # Capacities change with every new volume, and each change restarts the scheduler. Only pods with
            # volumes are judged by them, so for all others the old ones may stay.
            view.mirror(kinds.STORAGE_CAPACITY, snapshot.of(kinds.STORAGE_CAPACITY))
        if self._with_devices and knows_devices(scheduler.binary.minor):
            self._allocations = self._allocations or Allocations(scheduler, cluster)
        if self._allocations:
            self._allocations.follow(cluster)
        view.mirror(kinds.CLAIM, {key: claim.obj for key, claim in cluster.volumes.claims.items()})
        namespaces = {
            name: {"metadata": {"name": name, "labels": labels}} for name, labels in cluster.namespaces.items()
        }
        view.mirror(kinds.NAMESPACE, namespaces)
        self._is_current = True

    def _update(self, scheduler: Scheduler, shown: _Shown, node: SimNode) -> None:
        relevant, pod_keys = self._relevant, shown.pod_keys
        single: list[Pod] = []
        aggregated: list[Pod] = []
        for pod in node.pods:
            (single if relevant[pod.template] or (pod_keys and pod in pod_keys) else aggregated).append(pod)
        manifest = node_manifest(node, len(aggregated))
        if self._with_devices and knows_devices(scheduler.binary.minor):
            for resource in node.counted_resources:
                manifest["status"]["allocatable"].pop(resource, None)
        if manifest != shown.manifest:
            scheduler.view.put(kinds.NODE, manifest)
        node_objects = [pair for pair in node.node_objects if pair[0] is kinds.CSI_NODE]
        self._set_node_objects(scheduler, shown, node_objects)
        self._set_pods(scheduler, shown, node.name, single, aggregated)
        shown.node, shown.manifest = node, manifest

    def _set_node_objects(self, scheduler: Scheduler, shown: _Shown, node_objects: Sequence[tuple[Kind, Obj]]) -> None:
        if node_objects != shown.node_objects:
            for kind, obj in shown.node_objects:
                scheduler.view.delete(kind, key_of(obj))
            for kind, obj in node_objects:
                scheduler.view.put(kind, obj)
            shown.node_objects = node_objects

    def _set_pods(
        self, scheduler: Scheduler, shown: _Shown, node_name: str, single: Sequence[Pod], aggregated: Sequence[Pod]
    ) -> None:
        for pod in shown.pod_keys.keys() - set(single):
            self._remove_pod(scheduler, pod, shown.pod_keys.pop(pod))
        for pod in single:
            if pod not in shown.pod_keys:
                shown.pod_keys[pod] = scheduler.add_pod(pod_manifest(pod), node_name)
        if aggregated != shown.aggregated:
            scheduler.remove_pod(shown.aggregate_key)
            shown.aggregated = aggregated
            shown.aggregate_key = scheduler.add_pod(aggregate_pod(aggregated), node_name) if aggregated else ""

    def _remove_pod(self, scheduler: Scheduler, pod: Pod, key: str) -> None:
        """Take a pod away, along with the volumes that the scheduler assumed for it."""
        view = scheduler.view
        scheduler.remove_pod(key)
        if unbound := [claim for claim in claim_keys(pod) if self.cluster.volumes.is_unbound(claim)]:
            for claim in unbound:
                view.put(kinds.CLAIM, self.cluster.volumes.claims[claim].obj)
            for volume in list(view.of(kinds.VOLUME).values()):
                if get_path(volume, "status", "phase") == "Available":
                    view.put(kinds.VOLUME, volume)


def _with_real_name(verdict: Verdict, pod: Pod) -> str:
    return verdict.message.replace(verdict.key.partition("/")[2], pod.name)


def _without_catch_all_anti_affinity(nodes: SimNodes) -> SimNodes:
    """Leave out the pods whose anti-affinity even selects a pod without labels, by `NotIn` or `DoesNotExist`.

    To ask about a pod regardless of its neighbours, we strip its labels. That gets it past all other anti-affinities.
    """
    templates = {pod.template for node in nodes.values() for pod in node.pods}
    catch_all = {
        template
        for template in templates
        if any(selects(term.selector, {}) for term in constraints_of(template).anti_affinity)
    }
    if not catch_all:
        return nodes
    keys = {name: {pod.key for pod in node.pods if pod.template in catch_all} for name, node in nodes.items()}
    return {name: node.without(keys[name]) if keys[name] else node for name, node in nodes.items()}


def knows_devices(version: str) -> bool:
    """Whether a scheduler of that version can allocate the devices that we show it."""
    return int(version.split(".")[1].rstrip("+")) >= _FIRST_WITH_DEVICES
