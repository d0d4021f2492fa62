"""Mends a proposal for pods that are spread over hosts and over something wider, such as zones.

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
from autoscaler.planning.scaleup.bundles import Bundle
from autoscaler.planning.scaleup.census import Census
from autoscaler.planning.scaleup.classes import PodClass
from autoscaler.planning.scaleup.ordering import Tally, search
from autoscaler.planning.scaleup.places import Places
from autoscaler.planning.scaleup.proposal import Proposed
from autoscaler.planning.scaleup.spread import counts_for

# Each added machine starts the dealing over. A proposal that lacks more than this is left to the repairs.
_MOST_ADDED = 24
# Pods are dealt as if all were the largest, which wastes too much room where they differ by more than this.
_SIZE_RANGE = 1.5


@dataclass(eq=False)
class Workload:
    """The pods under one set of spreads, all taken to be as large and as restricted as any of them."""

    leader: PodClass
    pods: list[Pod]
    size: Resources
    limit: Ints


def needing_rounds(bundles: Sequence[Bundle]) -> list[Workload]:
    """The workloads with such spreads, if their pods are nearly alike and no other pod is counted with them."""
    groups = defaultdict(list)
    for bundle in bundles:
        spreads = bundle.leader.own_spreads
        if len(spreads) > 1 and any(spread.term.key == HOST for spread in spreads) and bundle.members.total() == 1:
            groups[spreads].append(bundle)
    sharing = Counter(term for bundle in bundles for term in bundle.marks)
    workloads = []
    for spreads, group in groups.items():
        size = reduce(larger, (bundle.size for bundle in group))
        is_alike = all(
            bundle.leader.family == group[0].leader.family
            and all(amount <= _SIZE_RANGE * bundle.size.get(name, 0) for name, amount in size.items())
            for bundle in group
        )
        if is_alike and all(sharing[spread.term] == len(group) for spread in spreads):
            pods = [pod for bundle in group for (pod,) in bundle.parcels]
            workloads.append(Workload(group[0].leader, pods, size, np.min([b.limit for b in group], axis=0)))
    return workloads


class Levelling:
    def __init__(self, places: Places, census: Census, class_of: Mapping[str, PodClass], allowance: int) -> None:
        self._places, self._census, self._class_of, self._allowance = places, census, class_of, allowance

    def mend(
        self, workloads: Sequence[Workload], proposed: list[Proposed], checkpoint: Callable[[], None]
    ) -> list[Proposed]:
        """Returns `proposed` itself unless another deal lets more pods bind."""
        if not workloads or not proposed:
            return proposed
        hosts = self._one_for_each_host(workloads, proposed)
        binding = {}
        for workload in workloads:
            keys = {pod.key for pod in workload.pods}
            given = np.array([sum(pod.key in keys for pod in host.pods) for host in hosts], np.int64)
            count = len(search(self._tallies(workload, hosts), given, len(keys)))
            # Pods that all bind, one to a host, can stay where they are: no further host upsets them.
            if given.any() and (count < len(keys) or given.max() > 1):
                binding[workload] = count
        keys = {pod.key for workload in binding for pod in workload.pods}
        hosts = [Proposed(host.place, [pod for pod in host.pods if pod.key not in keys]) for host in hosts]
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

    def _one_for_each_host(self, workloads: Sequence[Workload], proposed: Sequence[Proposed]) -> list[Proposed]:
        """Every proposed machine, and every site that has or could take a pod."""
        places = self._places
        has_room = np.any([places.each_holds(workload.size, workload.limit) for workload in workloads], axis=0)
        sites = {place: Proposed(place, []) for place in np.flatnonzero(~places.is_pool & has_room).tolist()}
        for one in proposed:
            if not places.is_pool[one.place]:
                sites.setdefault(one.place, Proposed(one.place, [])).pods.extend(one.pods)
        return [*sites.values(), *(one for one in proposed if places.is_pool[one.place])]

    def _deal(
        self, workloads: Iterable[Workload], hosts: Sequence[Proposed]
    ) -> tuple[list[Proposed], dict[Workload, list[int]]]:
        """The hosts with the workloads' pods added, and for each workload the hosts in the order of binding."""
        places, chosen = self._places, [host.place for host in hosts]
        dealt = [Proposed(host.place, list(host.pods)) for host in hosts]
        room = places.rooms[chosen] - np.array([self._sizes(host.pods).sum(axis=0) for host in hosts])
        paths = {}
        for workload in workloads:
            holds = np.minimum(workload.limit[chosen], how_many_fit(room, places.vectors([workload.size])))
            paths[workload] = search(self._tallies(workload, hosts), holds, len(workload.pods), patience=1)
            for index, pod, size in zip(paths[workload], workload.pods, self._sizes(workload.pods), strict=False):
                dealt[index].pods.append(pod)
                room[index] -= size
        return dealt, paths

    def _sizes(self, pods: Sequence[Pod]) -> Floats:
        return self._places.vectors([self._class_of[pod.key].size for pod in pods])

    def _tallies(self, workload: Workload, hosts: Sequence[Proposed]) -> list[Tally]:
        places, tallies = self._places, []
        for spread in workload.leader.own_spreads:
            key, present = spread.term.key, counts_for(spread, workload.leader, self._census)
            domains = [
                f"new/{index}" if key == HOST and places.is_pool[host.place] else places.domains(key)[host.place]
                for index, host in enumerate(hosts)
            ]
            opened = [domain for domain, host in zip(domains, hosts, strict=True) if workload.limit[host.place]]
            tallies.append(Tally(spread, dict.fromkeys(opened, 0) | present, domains))
        return tallies

    def _next_pool(self, workload: Workload, hosts: Sequence[Proposed], path: Sequence[int]) -> int | None:
        """The best pool whose machine would take a pod after those of `path`."""
        places = self._places
        bought = Counter(host.place for host in hosts if places.is_pool[host.place])
        if bought.total() >= self._allowance:
            return None
        holds = places.each_holds(workload.size, workload.limit)
        pools = [p for p in np.flatnonzero(places.is_pool & (holds > 0)).tolist() if bought[p] < places.stock[p]]
        # A machine smaller than those chosen so far would lower the level for them all.
        level = min((holds[place] for place in bought if holds[place]), default=0)
        for pool in sorted(pools, key=lambda p: (-places.priorities[p], holds[p] < level, places.prices[p], bought[p])):
            tallies = self._tallies(workload, [*hosts, Proposed(pool, [])])
            for tally in tallies:
                for index in path:
                    tally.add(index, 1)
            if all(tally.skews()[-1] <= tally.max_skew for tally in tallies):
                return pool
        return None
