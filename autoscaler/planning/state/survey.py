"""Reads a snapshot into sites: the nodes that are there, and those on their way as they will be."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from autoscaler.model import kinds
from autoscaler.model.kinds import Kind, Obj, get_path, labels_of
from autoscaler.model.marks import CLOSED_TAINT
from autoscaler.model.nodes import has_taint, is_ready, is_startup_taint, taints_of
from autoscaler.model.options import Options
from autoscaler.model.pods import Pod
from autoscaler.model.pools import Machine, MachineState, Pool
from autoscaler.model.quantities import format_resources, parse_resources
from autoscaler.model.reasons import Code
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import parse_time
from autoscaler.planning.reservations import stand_ins
from autoscaler.planning.state.daemons import Daemons, daemon_name
from autoscaler.planning.state.devices import Companions, DeviceClasses, is_offered_otherwise
from autoscaler.planning.state.siblings import Sibling
from autoscaler.planning.state.sites import Site, Sites, Standing
from autoscaler.planning.state.templates import Template, build_templates, copy_companions
from autoscaler.planning.state.volumes import Volumes

_PROVISION_TIME = 20 * 60
# A CSI driver publishes a node's storage a little after the node is ready, at the latest by its next poll.
_PUBLISH_TIME = 5 * 60
_WHILE_STARTING = tuple(f"node.kubernetes.io/{state}" for state in ("not-ready", "unreachable", "network-unavailable"))
_GIVEN_UP = (MachineState.FAILING, MachineState.FAILED, MachineState.LEAVING)


def is_starting(
    node: Obj, pool: Pool | None, machine: Machine | None, options: Options, now: float, companions: Companions = ()
) -> bool:
    if machine and machine.state is not MachineState.RUNNING:
        return machine.state is MachineState.ARRIVING
    taints = taints_of(node)
    if taints and has_taint(node, CLOSED_TAINT):
        return True
    keys = (*options.startup_taints, *(pool.startup_taints if pool else ()))
    is_tainted = taints and any(is_startup_taint(taint, keys) for taint in taints)
    if not is_tainted and not (pool and _lacks_devices(node, pool, companions)):
        return False
    born = node["metadata"].get("creationTimestamp")
    return not born or now - parse_time(born) <= ((pool and pool.provision_time) or _PROVISION_TIME)


def _lacks_devices(node: Obj, pool: Pool, companions: Companions) -> bool:
    declared = {name: amount for name, amount in pool.capacity.items() if "/" in name and amount}
    if not declared:
        return False
    offered = parse_resources(get_path(node, "status", "allocatable"))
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
        """A site that equals one of `earlier` is that very object, with all that was worked out for it."""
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
        cutoff = self.options.expendable_priority
        polite = any(
            p.template.spec.get("preemptionPolicy") == "Never" and p.template.priority >= cutoff for p in self.pending
        )
        for name, reported in sorted(snapshot.of(kinds.NODE).items()):
            node = self.device_classes.with_resources(reported, companions[name])
            pool, machine = self.machines.get(name, (None, None))
            standing = self._standing(node, pool, machine, companions[name])
            pods = self.pods_by_node.get(name, ())
            residents = [pod for pod in pods if polite or pod.template.priority >= cutoff or pod.template.is_daemon]
            site = Site(name, node, standing, pool.name if pool else "", tuple(companions[name]), tuple(residents))
            yield site.shut(standing is Standing.UNUSABLE)

    def _standing(self, node: Obj, pool: Pool | None, machine: Machine | None, companions: Companions) -> Standing:
        name = node["metadata"]["name"]
        if name in self.leaving or name in self.unreadable_pods or (machine and machine.state in _GIVEN_UP):
            return Standing.UNUSABLE
        if is_starting(node, pool, machine, self.options, self.snapshot.taken_at, companions):
            return Standing.ARRIVING
        return Standing.READY if is_ready(node) else Standing.UNUSABLE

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
            born = site.node["metadata"].get("creationTimestamp")
            is_young = born and self.snapshot.taken_at - parse_time(born) < _PUBLISH_TIME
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
        passing = (*self.options.startup_taints, *self.options.status_taints, *_WHILE_STARTING)
        keys = (*passing, *(template.pool.startup_taints if template else ()))
        taints = [taint for taint in taints_of(site.node) if not is_startup_taint(taint, keys)]
        labels, allocatable, companions = site.labels, site.allocatable, site.companions
        if template:
            labels = template.build(site.name, Standing.ARRIVING).labels | labels
            taints += [taint for taint in taints_of(template.site.node) if taint not in taints]
            allocatable = template.site.allocatable | {name: have for name, have in allocatable.items() if have}
            reported = [
                pair for pair in companions if pair[0] is not kinds.CSI_NODE or get_path(pair[1], "spec", "drivers")
            ]
            have = {kind for kind, _ in reported}
            companions = (
                *reported,
                *(pair for pair in copy_companions(template.site.companions, site.name) if pair[0] not in have),
            )
        status = (template.site.node["status"] if template else {}) | site.node.get("status", {})
        node = {
            "metadata": {"name": site.name, "labels": labels},
            "spec": {**site.node.get("spec", {}), "taints": taints},
            "status": {**status, "allocatable": format_resources(allocatable), "conditions": []},
        }
        there = {daemon_name(pod) for pod in site.residents if pod.template.is_daemon}
        expected: Sequence[Pod] = template.site.residents if template else daemons.on(node, "", ())
        residents = (*site.residents, *(pod for pod in expected if pod.key not in there))
        return replace(site, node=node, companions=companions, residents=residents)


def _same_as(site: Site, earlier: Sites) -> Site:
    return known if (known := earlier.get(site.name)) == site and known else site
