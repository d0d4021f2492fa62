"""Repairs a proposal for pods that are spread over hosts and over something wider, such as zones.

The packer fills one machine after another, but such pods bind in rounds: one on each host, while the zones keep step.
So they are dealt out again in that way, with a machine more wherever the rounds come to a halt.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from autoscaler.model.kinds import HOST
from autoscaler.model.pods import Pod
from autoscaler.model.quantities import Resources, larger
from autoscaler.planning.packing.problem import Floats, Ints, how_many_fit
from autoscaler.planning.scaleup.binding_order import SpreadCounts, search
from autoscaler.planning.scaleup.pod_classes import PodClass
from autoscaler.planning.scaleup.pod_groups import GroupClass
from autoscaler.planning.scaleup.proposal import Proposed
from autoscaler.planning.scaleup.spread import counts_for
from autoscaler.planning.scaleup.targets import Targets
from autoscaler.planning.scaleup.topology import TopologyIndex

# Each added machine starts the dealing over. A proposal that lacks more than this is left to the repairs.
_MOST_ADDED = 24
# Pods are dealt as if all were the largest, which wastes too much room where they differ by more than this.
_SIZE_RANGE = 1.5


@dataclass(eq=False)
class SpreadWorkload:
    """The pods under one set of spreads, all taken to be as large and as restricted as any of them."""

    leader: PodClass
    pods: list[Pod]
    size: Resources
    cap: Ints


def spread_over_hosts(group_classes: Sequence[GroupClass]) -> list[SpreadWorkload]:
    """The workloads with such spreads, if their pods are nearly alike and no other pod is counted with them."""
    groups = defaultdict(list)
    for group_class in group_classes:
        spreads = group_class.leader.own_spreads
        if len(spreads) > 1 and any(spread.term.key == HOST for spread in spreads) and group_class.members.total() == 1:
            groups[spreads].append(group_class)
    sharing = Counter(term for group_class in group_classes for term in group_class.matched_terms)
    workloads = []
    for spreads, group in groups.items():
        size = reduce(larger, (group_class.size for group_class in group))
        is_alike = all(
            group_class.leader.node_filter_key == group[0].leader.node_filter_key
            and all(amount <= _SIZE_RANGE * group_class.size.get(name, 0) for name, amount in size.items())
            for group_class in group
        )
        if is_alike and all(sharing[spread.term] == len(group) for spread in spreads):
            pods = [pod for group_class in group for (pod,) in group_class.pod_groups]
            workloads.append(SpreadWorkload(group[0].leader, pods, size, np.min([one.cap for one in group], axis=0)))
    return workloads


class HostSpreadRepair:
    def __init__(self, targets: Targets, topology: TopologyIndex, class_of: Mapping[str, PodClass]) -> None:
        self._targets, self._topology, self._class_of = targets, topology, class_of

    def repair(
        self, workloads: Sequence[SpreadWorkload], proposed: list[Proposed], checkpoint: Callable[[], None]
    ) -> list[Proposed]:
        """Returns `proposed` itself unless another deal lets more pods bind."""
        if not workloads or not proposed:
            return proposed
        hosts = self._one_for_each_host(workloads, proposed)
        # The workloads to deal out again, and how many of their pods would bind as proposed.
        binding: dict[SpreadWorkload, int] = {}
        for workload in workloads:
            keys = {pod.key for pod in workload.pods}
            given = np.array([sum(pod.key in keys for pod in host.pods) for host in hosts], np.int64)
            count = len(search(self._counters(workload, hosts), given, len(keys)))
            # Pods that all bind, one to a host, can stay where they are: no further host upsets them.
            if given.any() and (count < len(keys) or given.max() > 1):
                binding[workload] = count

        # Take their pods off the hosts and deal them out, adding one machine after another until all of them bind.
        keys = {pod.key for workload in binding for pod in workload.pods}
        hosts = [Proposed(host.target, [pod for pod in host.pods if pod.key not in keys]) for host in hosts]
        best, most = proposed, sum(binding.values())
        for _ in range(_MOST_ADDED + 1):
            if most == len(keys):
                break
            checkpoint()
            dealt, paths = self._deal(binding, hosts)
            if (count := sum(map(len, paths.values()))) > most:
                best, most = [host for host in dealt if host.pods], count
            pools = (self._next_pool(w, hosts, path) for w, path in paths.items() if len(path) < len(w.pods))
            if (pool := next((pool for pool in pools if pool is not None), None)) is None:
                break
            hosts.append(Proposed(pool, []))
        return best

    def _one_for_each_host(self, workloads: Sequence[SpreadWorkload], proposed: Sequence[Proposed]) -> list[Proposed]:
        """Every proposed machine, and every node that has or could take a pod."""
        targets = self._targets
        has_room = np.any([targets.each_holds(workload.size, workload.cap) for workload in workloads], axis=0)
        nodes = {target: Proposed(target, []) for target in np.flatnonzero(~targets.is_pool & has_room).tolist()}
        for one in proposed:
            if not targets.is_pool[one.target]:
                nodes.setdefault(one.target, Proposed(one.target, [])).pods.extend(one.pods)
        return [*nodes.values(), *(one for one in proposed if targets.is_pool[one.target])]

    def _deal(
        self, workloads: Iterable[SpreadWorkload], hosts: Sequence[Proposed]
    ) -> tuple[list[Proposed], dict[SpreadWorkload, list[int]]]:
        """The hosts with the workloads' pods added, and for each workload the hosts in the order of binding."""
        targets, chosen = self._targets, [host.target for host in hosts]
        dealt = [Proposed(host.target, list(host.pods)) for host in hosts]
        room = targets.rooms[chosen] - np.array([self._sizes(host.pods).sum(axis=0) for host in hosts])
        paths = {}
        for workload in workloads:
            holds = np.minimum(workload.cap[chosen], how_many_fit(room, targets.vectors([workload.size])))
            paths[workload] = search(self._counters(workload, hosts), holds, len(workload.pods), patience=1)
            for index, pod, size in zip(paths[workload], workload.pods, self._sizes(workload.pods), strict=False):
                dealt[index].pods.append(pod)
                room[index] -= size
        return dealt, paths

    def _sizes(self, pods: Sequence[Pod]) -> Floats:
        return self._targets.vectors([self._class_of[pod.key].size for pod in pods])

    def _counters(self, workload: SpreadWorkload, hosts: Sequence[Proposed]) -> list[SpreadCounts]:
        targets, counters = self._targets, []
        for spread in workload.leader.own_spreads:
            key, present = spread.term.key, counts_for(spread, workload.leader, self._topology)
            domains = [
                f"new/{index}" if key == HOST and targets.is_pool[host.target] else targets.domains(key)[host.target]
                for index, host in enumerate(hosts)
            ]
            opened = [domain for domain, host in zip(domains, hosts, strict=True) if workload.cap[host.target]]
            counters.append(SpreadCounts(spread, dict.fromkeys(opened, 0) | present, domains))
        return counters

    def _next_pool(self, workload: SpreadWorkload, hosts: Sequence[Proposed], path: Sequence[int]) -> int | None:
        """The best pool whose machine would take a pod after those of `path`."""
        targets = self._targets
        bought = Counter(host.target for host in hosts if targets.is_pool[host.target])
        is_for_sale = targets.is_pool & (targets.allowance.after(list(bought.elements())).permits() > 0)
        holds = targets.each_holds(workload.size, workload.cap)
        pools = [p for p in np.flatnonzero(is_for_sale & (holds > 0)).tolist() if bought[p] < targets.stock[p]]
        # A machine smaller than those chosen so far would lower the level for them all.
        level = min((holds[target] for target in bought if holds[target]), default=0)
        pools.sort(key=lambda p: (-targets.priorities[p], holds[p] < level, targets.prices[p], bought[p]))
        for pool in pools:
            counters = self._counters(workload, [*hosts, Proposed(pool, [])])
            for counter in counters:
                for index in path:
                    counter.add(index, 1)
            if all(counter.skews()[-1] <= counter.max_skew for counter in counters):
                return pool
        return None
