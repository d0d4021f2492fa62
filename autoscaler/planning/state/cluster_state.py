"""Reads a snapshot into nodes: the nodes that are there, and those on their way as they will be."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

from autoscaler.model import kinds
from autoscaler.model.kinds import Kind, Obj, get_path, labels_of
from autoscaler.model.marks import CLOSED_TAINT, HELD_TAINT
from autoscaler.model.nodes import Node, virtual_node
from autoscaler.model.options import Options
from autoscaler.model.pools import Machine, MachineState, Pool, machines_by_node
from autoscaler.model.reasons import Code
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.daemons import Daemons, daemon_name
from autoscaler.planning.state.device_claims import DeviceClaims
from autoscaler.planning.state.device_selectors import NodeObjects
from autoscaler.planning.state.devices import DeviceClasses, is_offered_otherwise
from autoscaler.planning.state.gangs import find_gangs, misspelt_annotations
from autoscaler.planning.state.move_limits import unreadable_limits
from autoscaler.planning.state.pool_devices import can_see_devices, published
from autoscaler.planning.state.provisioning_requests import notices_about, open_requests
from autoscaler.planning.state.reservations import placeholders
from autoscaler.planning.state.siblings import Sibling, provision_deadline
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode, SimNodes, requests_of
from autoscaler.planning.state.templates import PoolTemplate, build_templates
from autoscaler.planning.state.totals import ClusterTotals
from autoscaler.planning.state.volumes import Volumes
from autoscaler.planning.state.worth import Worth

# A CSI driver publishes a node's storage a little after the node is ready, at the latest by its next poll.
_PUBLISH_TIME = 5 * 60
_WHILE_STARTING = tuple(f"node.kubernetes.io/{state}" for state in ("not-ready", "unreachable", "network-unavailable"))
_GIVEN_UP = (MachineState.FAILING, MachineState.FAILED, MachineState.LEAVING)


def _lacks_devices(api_node: Node, pool: Pool, node_objects: NodeObjects) -> bool:
    declared = {name: amount for name, amount in pool.capacity.items() if "/" in name and amount}
    if not declared:
        return False
    offered = api_node.allocatable
    missing = [name for name in declared if not offered.get(name)]
    return not all(is_offered_otherwise(name, declared, offered, node_objects) for name in missing)


class ClusterState:
    def __init__(
        self, snapshot: Snapshot, pools: Sequence[Pool], options: Options, leaving: Collection[str], earlier: SimNodes
    ) -> None:
        """`earlier` are the last plan's nodes. One that has not changed is used again, as the very same object.

        That keeps its cached values, and tells the simulator that it need not send the node to the scheduler again.
        """
        self.snapshot, self.options, self.leaving = snapshot, options, leaving
        self.pools = {pool.name: pool for pool in sorted(pools, key=lambda pool: pool.name)}
        self.machines = machines_by_node(pools)
        self.namespaces = {
            name: {"kubernetes.io/metadata.name": name, **labels_of(namespace)}
            for name, namespace in snapshot.of(kinds.NAMESPACE).items()
        }
        reserved, self.notices = placeholders(snapshot)
        requests = open_requests(snapshot).values()
        reserved += [pod for request in requests for pod in request.placeholders]
        self.pods_by_node = snapshot.pods_by_node()
        for pod in reserved:
            if pod.node:
                self.pods_by_node[pod.node].append(pod)
        unbound = [pod for pod in (*snapshot.pods.values(), *reserved) if not pod.node and not pod.is_finished]
        self.pending = sorted((pod for pod in unbound if not pod.deleted), key=lambda pod: pod.key)
        self.abandoned = [pod.key for pod in unbound if pod.deleted]
        self.gangs = find_gangs(self.pending, snapshot)
        self.notices += [*notices_about(requests), *misspelt_annotations(self.pending, snapshot)]
        self.volumes = Volumes(snapshot, self.pending)
        self.device_classes = DeviceClasses(snapshot, itertools.chain(snapshot.pods.values(), reserved))
        self.unreadable_pods = {
            rejected.node: key for (kind, key), rejected in snapshot.rejected.items() if kind is kinds.POD
        }
        """By node. What they use is unknown, so their nodes take no pods and are never removed."""

        self.nodes = {node.name: _same_as(node, earlier) for node in self._real_nodes()}
        daemons = Daemons(snapshot, self.pods_by_node)
        siblings, storage = self._siblings(), self.volumes.local
        passing = (*options.startup_taints, *options.status_taints)
        self._build_templates = partial(
            build_templates,
            by_pool=siblings,
            daemons=daemons,
            storage=storage,
            passing_taints=passing,
            classes=self.device_classes,
            snapshot=snapshot,
        )
        self.templates, notices = self._build_templates(list(self.pools.values()))
        self.notices += [*notices, *unreadable_limits(self.pools.values())]
        if storage.foreseen:
            capacities = {**snapshot.of(kinds.STORAGE_CAPACITY), **storage.foreseen}
            self.snapshot = replace(snapshot, objects=snapshot.objects | {kinds.STORAGE_CAPACITY: capacities})
            self._await_storage(itertools.chain(*siblings.values()))
        if can_see_devices(snapshot):
            self._await_devices(itertools.chain(*siblings.values()))
        for node in [*self._upcoming_nodes(daemons), *self._held_nodes(daemons)]:
            self.nodes[node.name] = _same_as(node, earlier)

    def add_offers(self, offers: Sequence[Pool]) -> None:
        """From now on they are like any other empty pool. Call it before anything asks for the totals."""
        if offers:
            self.pools = dict(sorted((self.pools | {offer.name: offer for offer in offers}).items()))
            self.templates = dict(sorted((self.templates | self._build_templates(offers)[0]).items()))

    @cached_property
    def totals(self) -> ClusterTotals:
        return ClusterTotals(self.snapshot, self.pools.values(), self.options)

    @cached_property
    def worth(self) -> Worth:
        load = requests_of(
            pod for pod in self.snapshot.pods.values() if not (pod.template.is_daemon or pod.is_finished)
        )
        return Worth(self.templates.values(), load)

    @cached_property
    def device_claims(self) -> DeviceClaims:
        nodes = [*self.nodes.values(), *(template.node for template in self.templates.values())]
        return DeviceClaims(self.snapshot, self.pending, nodes)

    def unused_names(self, stem: str, nodes: Collection[str]) -> Iterator[str]:
        names = (f"{stem}-{number}" for number in itertools.count(1))
        return (name for name in names if name not in nodes and name not in self.machines)

    def _real_nodes(self) -> Iterator[SimNode]:
        snapshot = self.snapshot
        node_objects: defaultdict[str, list[tuple[Kind, Obj]]] = defaultdict(list)
        for name, csi_node in snapshot.of(kinds.CSI_NODE).items():
            node_objects[name].append((kinds.CSI_NODE, csi_node))
        for _, devices in sorted(snapshot.of(kinds.RESOURCE_SLICE).items()):
            node_objects[str(get_path(devices, "spec", "nodeName"))].append((kinds.RESOURCE_SLICE, devices))
        # Expendable pods give way to any pod that may preempt, so their room counts as free.
        # That does not hold while a pod is pending that never preempts.
        cutoff = self.options.expendable_priority
        expendables_stay = any(not pod.template.may_preempt and pod.template.priority >= cutoff for pod in self.pending)
        for name, reported in sorted(snapshot.nodes.items()):
            unheld = reported.without_taint(HELD_TAINT) if reported.hold else reported
            api_node, counted = self.device_classes.with_resources(unheld, node_objects[name])
            pool, machine = self.machines.get(name, (None, None))
            phase = self._phase(api_node, pool, machine, node_objects[name])
            pods = self.pods_by_node.get(name, ())
            running_pods = [
                pod for pod in pods if expendables_stay or pod.template.priority >= cutoff or pod.template.is_daemon
            ]
            node = SimNode(
                api_node,
                phase,
                pool=pool.name if pool else "",
                node_objects=tuple(node_objects[name]),
                running_pods=tuple(running_pods),
                counted_resources=counted,
                is_held=unheld is not reported,
            )
            yield node.closed(phase is NodePhase.UNUSABLE or reported.is_given_back)

    def _phase(
        self, api_node: Node, pool: Pool | None, machine: Machine | None, node_objects: NodeObjects
    ) -> NodePhase:
        name = api_node.name
        if name in self.leaving or name in self.unreadable_pods or (machine and machine.state in _GIVEN_UP):
            return NodePhase.UNUSABLE
        if self._is_starting(api_node, pool, machine, node_objects):
            return NodePhase.UPCOMING
        return NodePhase.READY if api_node.ready else NodePhase.UNUSABLE

    def _is_starting(
        self, api_node: Node, pool: Pool | None, machine: Machine | None, node_objects: NodeObjects
    ) -> bool:
        """Whether the node is not usable yet, but can still be expected to become so."""
        if machine and machine.state is not MachineState.RUNNING:
            return machine.state is MachineState.ARRIVING
        if api_node.has_taint(CLOSED_TAINT):
            return True
        keys = (*self.options.startup_taints, *(pool.startup_taints if pool else ()))
        is_tainted = any(self.snapshot.conventions.is_startup_taint(taint, keys) for taint in api_node.taints)
        # Kubernetes takes these off only some seconds after the node has become ready.
        is_tainted |= api_node.ready and any(map(api_node.has_taint, _WHILE_STARTING))
        if not is_tainted and not (pool and _lacks_devices(api_node, pool, node_objects)):
            return False
        return not api_node.created or self.snapshot.taken_at <= provision_deadline(api_node, pool)

    def _siblings(self) -> dict[str, list[Sibling]]:
        siblings = defaultdict(list)
        for name, (pool, machine) in reversed(self.machines.items()):
            node = self.nodes.get(name)
            if node and node.phase is NodePhase.READY and not machine.outdated:
                siblings[pool.name].append(Sibling(node, pool, machine.created))
        return siblings

    def _await_storage(self, siblings: Iterable[Sibling]) -> None:
        """A young node that lacks its pool's local storage is still upcoming, or we would buy another meanwhile."""
        storage = self.volumes.local
        for node in (sibling.node for sibling in siblings):
            is_young = self.snapshot.taken_at - node.api_node.created < _PUBLISH_TIME
            if is_young and storage.published(self.templates[node.pool].node) and not storage.published(node):
                self.nodes[node.name] = replace(node, phase=NodePhase.UPCOMING)

    def _await_devices(self, siblings: Iterable[Sibling]) -> None:
        """So is one whose drivers have not all published their devices, until its pool's provision time is up."""
        expected = {name: published(template.node).keys() for name, template in self.templates.items()}
        for sibling in siblings:
            node = sibling.node
            is_young = self.snapshot.taken_at <= provision_deadline(node.api_node, sibling.pool)
            if is_young and expected[node.pool] - published(node).keys():
                self.nodes[node.name] = replace(node, phase=NodePhase.UPCOMING)

    def _upcoming_nodes(self, daemons: Daemons) -> Iterator[SimNode]:
        for node in self.nodes.values():
            if node.phase is NodePhase.UPCOMING:
                yield self._as_it_will_be(node, self.templates.get(node.pool), daemons)
        for pool in self.pools.values():
            template = self.templates[pool.name]
            for machine in pool.machines:
                if machine.state is MachineState.ARRIVING and machine.node not in self.nodes:
                    yield template.build(machine.node or machine.name, NodePhase.UPCOMING)
            unmet = pool.size - sum(machine.state is not MachineState.LEAVING for machine in pool.machines)
            if unmet > 0 and not (pool.no_growth and pool.no_growth.reason is Code.BACKED_OFF):
                for name in itertools.islice(self.unused_names(f"{pool.name}-ordered", self.nodes), unmet):
                    yield template.build(name, NodePhase.UPCOMING)

    def _held_nodes(self, daemons: Daemons) -> Iterator[SimNode]:
        """A DaemonSet that does not tolerate the held taint starts only at the release, and needs its room then."""
        for node in self.nodes.values():
            if node.is_held and node.phase is NodePhase.READY:
                yield _with_missing_daemons(node, self.templates.get(node.pool), daemons)

    def _as_it_will_be(self, node: SimNode, template: PoolTemplate | None, daemons: Daemons) -> SimNode:
        """A starting node without its startup taints, and with what the template says that it has yet to report."""
        passing = (*self.options.startup_taints, *self.options.status_taints, *_WHILE_STARTING)
        keys = (*passing, *(template.pool.startup_taints if template else ()))
        taints = [taint for taint in node.taints if not self.snapshot.conventions.is_startup_taint(taint, keys)]
        labels, allocatable, features = node.labels, node.allocatable, node.api_node.declared_features
        node_objects, counted = node.node_objects, node.counted_resources
        if template:
            expected = template.build(node.name, NodePhase.UPCOMING)
            labels = expected.labels | labels
            taints += [taint for taint in expected.taints if taint not in taints]
            allocatable = expected.allocatable | {name: have for name, have in allocatable.items() if have}
            features = features or expected.api_node.declared_features
            node_objects = _reported_or_expected(node.node_objects, expected.node_objects)
            awaited = (name for name in expected.counted_resources if not node.allocatable.get(name))
            counted = tuple(sorted({*counted, *awaited}))
        api_node = virtual_node(node.name, labels, taints, allocatable, features, cordoned=node.api_node.cordoned)
        node = replace(node, api_node=api_node, node_objects=node_objects, counted_resources=counted)
        return _with_missing_daemons(node, template, daemons)


def _with_missing_daemons(node: SimNode, template: PoolTemplate | None, daemons: Daemons) -> SimNode:
    started = {daemon_name(pod) for pod in node.running_pods if pod.template.is_daemon}
    all_daemons = template.node.running_pods if template else daemons.beside(node.api_node)
    return replace(node, running_pods=(*node.running_pods, *(pod for pod in all_daemons if pod.key not in started)))


def _reported_or_expected(reported: NodeObjects, expected: NodeObjects) -> tuple[tuple[Kind, Obj], ...]:
    """The node's own CSINode, and its own slices of each driver, if it has any yet. Empty ones do not count."""

    def source(kind: Kind, obj: Obj) -> object:
        return kind, get_path(obj, "spec", "driver")

    filled = (pair for pair in reported if get_path(pair[1], "spec", "drivers") or get_path(pair[1], "spec", "devices"))
    own = {source(*pair) for pair in filled}
    return (
        *(pair for pair in reported if source(*pair) in own),
        *(pair for pair in expected if source(*pair) not in own),
    )


def _same_as(node: SimNode, earlier: SimNodes) -> SimNode:
    known = earlier.get(node.name)
    return known if known is not None and known == node else node
