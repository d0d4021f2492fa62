"""Reads a snapshot into sites: the nodes that are there, and those on their way as they will be."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from autoscaler.model import kinds
from autoscaler.model.kinds import Kind, Obj, get_path, labels_of
from autoscaler.model.marks import CLOSED_TAINT
from autoscaler.model.nodes import Node, is_startup_taint, virtual_node
from autoscaler.model.options import Options
from autoscaler.model.pools import Machine, MachineState, Pool
from autoscaler.model.reasons import Code
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.reservations import stand_ins
from autoscaler.planning.state.daemons import Daemons, daemon_name
from autoscaler.planning.state.devices import Companions, DeviceClasses, is_offered_otherwise, slices_of
from autoscaler.planning.state.siblings import Sibling
from autoscaler.planning.state.sites import Site, Sites, Standing
from autoscaler.planning.state.templates import Template, build_templates
from autoscaler.planning.state.volumes import Volumes

_PROVISION_TIME = 20 * 60
# A CSI driver publishes a node's storage a little after the node is ready, at the latest by its next poll.
_PUBLISH_TIME = 5 * 60
_WHILE_STARTING = tuple(f"node.kubernetes.io/{state}" for state in ("not-ready", "unreachable", "network-unavailable"))
_GIVEN_UP = (MachineState.FAILING, MachineState.FAILED, MachineState.LEAVING)


def is_starting(
    api_node: Node,
    pool: Pool | None,
    machine: Machine | None,
    options: Options,
    now: float,
    companions: Companions = (),
) -> bool:
    """Whether the node is not usable yet, but can still be expected to become so."""
    if machine and machine.state is not MachineState.RUNNING:
        return machine.state is MachineState.ARRIVING
    if api_node.has_taint(CLOSED_TAINT):
        return True
    keys = (*options.startup_taints, *(pool.startup_taints if pool else ()))
    is_tainted = any(is_startup_taint(taint, keys) for taint in api_node.taints)
    if not is_tainted and not (pool and _lacks_devices(api_node, pool, companions)):
        return False
    provision_time = (pool and pool.provision_time) or _PROVISION_TIME
    return not api_node.created or now - api_node.created <= provision_time


def _lacks_devices(api_node: Node, pool: Pool, companions: Companions) -> bool:
    declared = {name: amount for name, amount in pool.capacity.items() if "/" in name and amount}
    if not declared:
        return False
    offered = api_node.allocatable
    missing = [name for name in declared if not offered.get(name)]
    return not all(is_offered_otherwise(name, declared, offered, companions) for name in missing)


def machines_by_node(pools: Sequence[Pool]) -> dict[str, tuple[Pool, Machine]]:
    """Node names can be reused, and then the newest machine has the name."""
    pairs = [(pool, machine) for pool in pools for machine in pool.machines if machine.node]
    return {machine.node: (pool, machine) for pool, machine in sorted(pairs, key=lambda pair: pair[1].created)}


class Survey:
    def __init__(
        self, snapshot: Snapshot, pools: Sequence[Pool], options: Options, leaving: Collection[str], earlier: Sites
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
        reserved, self.notices = stand_ins(snapshot)
        self.pods_by_node = snapshot.pods_by_node()
        for pod in reserved:
            if pod.node:
                self.pods_by_node[pod.node].append(pod)
        unbound = [pod for pod in (*snapshot.pods.values(), *reserved) if not pod.node and not pod.is_finished]
        self.pending = sorted((pod for pod in unbound if not pod.deleted), key=lambda pod: pod.key)
        self.abandoned = [pod.key for pod in unbound if pod.deleted]
        self.volumes = Volumes(snapshot, self.pending)
        self.device_classes = DeviceClasses(snapshot)
        self.unreadable_pods = {
            rejected.node: key for (kind, key), rejected in snapshot.rejected.items() if kind is kinds.POD
        }
        """By node. What they use is unknown, so their nodes take no pods and are never removed."""

        self.sites = {site.name: _same_as(site, earlier) for site in self._real_sites()}
        daemons = Daemons(snapshot, self.pods_by_node)
        siblings, storage = self._siblings(), self.volumes.local
        passing = (*options.startup_taints, *options.status_taints)
        self.templates, notices = build_templates(list(self.pools.values()), siblings, daemons, storage, passing)
        self.notices += notices
        if storage.foreseen:
            capacities = {**snapshot.of(kinds.STORAGE_CAPACITY), **storage.foreseen}
            self.snapshot = replace(snapshot, objects=snapshot.objects | {kinds.STORAGE_CAPACITY: capacities})
            self._await_storage(itertools.chain(*siblings.values()))
        for site in list(self._arriving_sites(daemons)):
            self.sites[site.name] = _same_as(site, earlier)

    def unused_names(self, stem: str, sites: Collection[str]) -> Iterator[str]:
        names = (f"{stem}-{number}" for number in itertools.count(1))
        return (name for name in names if name not in sites and name not in self.machines)

    def _real_sites(self) -> Iterator[Site]:
        snapshot = self.snapshot
        companions: defaultdict[str, list[tuple[Kind, Obj]]] = defaultdict(list)
        for name, csi_node in snapshot.of(kinds.CSI_NODE).items():
            companions[name].append((kinds.CSI_NODE, csi_node))
        for _, devices in sorted(snapshot.of(kinds.RESOURCE_SLICE).items()):
            companions[str(get_path(devices, "spec", "nodeName"))].append((kinds.RESOURCE_SLICE, devices))
        # Expendable pods give way to any pod that may preempt, so their room counts as free.
        # That does not hold while a pod is pending that never preempts.
        cutoff = self.options.expendable_priority
        expendables_stay = any(not pod.template.may_preempt and pod.template.priority >= cutoff for pod in self.pending)
        for name, reported in sorted(snapshot.nodes.items()):
            api_node, counted = self.device_classes.with_resources(reported, companions[name])
            pool, machine = self.machines.get(name, (None, None))
            standing = self._standing(api_node, pool, machine, companions[name])
            pods = self.pods_by_node.get(name, ())
            residents = [
                pod for pod in pods if expendables_stay or pod.template.priority >= cutoff or pod.template.is_daemon
            ]
            site = Site(
                api_node,
                standing,
                pool=pool.name if pool else "",
                companions=tuple(companions[name]),
                residents=tuple(residents),
                counted_resources=counted,
            )
            yield site.shut(standing is Standing.UNUSABLE)

    def _standing(self, api_node: Node, pool: Pool | None, machine: Machine | None, companions: Companions) -> Standing:
        name = api_node.name
        if name in self.leaving or name in self.unreadable_pods or (machine and machine.state in _GIVEN_UP):
            return Standing.UNUSABLE
        if is_starting(api_node, pool, machine, self.options, self.snapshot.taken_at, companions):
            return Standing.ARRIVING
        return Standing.READY if api_node.ready else Standing.UNUSABLE

    def _siblings(self) -> dict[str, list[Sibling]]:
        siblings = defaultdict(list)
        for name, (pool, machine) in reversed(self.machines.items()):
            site = self.sites.get(name)
            if site and site.standing is Standing.READY and not machine.outdated:
                siblings[pool.name].append(Sibling(site, pool, machine.created))
        return siblings

    def _await_storage(self, siblings: Iterable[Sibling]) -> None:
        """A young node that lacks its pool's local storage is still arriving, or we would buy another meanwhile."""
        storage = self.volumes.local
        for site in (sibling.site for sibling in siblings):
            is_young = self.snapshot.taken_at - site.api_node.created < _PUBLISH_TIME
            if is_young and storage.published(self.templates[site.pool].site) and not storage.published(site):
                self.sites[site.name] = replace(site, standing=Standing.ARRIVING)

    def _arriving_sites(self, daemons: Daemons) -> Iterator[Site]:
        for site in self.sites.values():
            if site.standing is Standing.ARRIVING:
                yield self._as_it_will_be(site, self.templates.get(site.pool), daemons)
        for pool in self.pools.values():
            template = self.templates[pool.name]
            for machine in pool.machines:
                if machine.state is MachineState.ARRIVING and machine.node not in self.sites:
                    yield template.build(machine.node or machine.name, Standing.ARRIVING)
            unmet = pool.size - sum(machine.state is not MachineState.LEAVING for machine in pool.machines)
            if unmet > 0 and not (pool.no_growth and pool.no_growth.reason is Code.BACKED_OFF):
                for name in itertools.islice(self.unused_names(f"{pool.name}-ordered", self.sites), unmet):
                    yield template.build(name, Standing.ARRIVING)

    def _as_it_will_be(self, site: Site, template: Template | None, daemons: Daemons) -> Site:
        """A starting node without its startup taints, and with what the template says that it has yet to report."""
        passing = (*self.options.startup_taints, *self.options.status_taints, *_WHILE_STARTING)
        keys = (*passing, *(template.pool.startup_taints if template else ()))
        taints = [taint for taint in site.taints if not is_startup_taint(taint, keys)]
        labels, allocatable, features = site.labels, site.allocatable, site.api_node.declared_features
        companions, counted = site.companions, site.counted_resources
        if template:
            expected = template.build(site.name, Standing.ARRIVING)
            labels = expected.labels | labels
            taints += [taint for taint in expected.taints if taint not in taints]
            allocatable = expected.allocatable | {name: have for name, have in allocatable.items() if have}
            features = features or expected.api_node.declared_features
            companions = _reported_or_expected(site.companions, expected.companions)
            if not slices_of(site.companions):
                counted = expected.counted_resources
        api_node = virtual_node(site.name, labels, taints, allocatable, features, cordoned=site.api_node.cordoned)
        started = {daemon_name(pod) for pod in site.residents if pod.template.is_daemon}
        all_daemons = template.site.residents if template else daemons.beside(api_node)
        residents = (*site.residents, *(pod for pod in all_daemons if pod.key not in started))
        return replace(site, api_node=api_node, companions=companions, residents=residents, counted_resources=counted)


def _reported_or_expected(reported: Companions, expected: Companions) -> tuple[tuple[Kind, Obj], ...]:
    """Of each kind the node's own objects, if it has any yet. A CSINode without drivers does not count."""
    own = [(kind, obj) for kind, obj in reported if kind is not kinds.CSI_NODE or get_path(obj, "spec", "drivers")]
    own_kinds = {kind for kind, _ in own}
    return (*own, *((kind, obj) for kind, obj in expected if kind not in own_kinds))


def _same_as(site: Site, earlier: Sites) -> Site:
    known = earlier.get(site.name)
    return known if known is not None and known == site else site
