"""Mends a proposal for pods that are spread over hosts and over something wider, such as zones.

The packer fills one machine after another, but such pods bind in rounds: one on each host, while the zones keep step.
So they are dealt out again in that way, with a machine more wherever the rounds come to a halt.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from autoscaler.model.kinds import HOST
from autoscaler.planning.growing.bundles import Bundle
from autoscaler.planning.growing.census import Census
from autoscaler.planning.growing.classes import PodClass
from autoscaler.planning.growing.ordering import Tally, search
from autoscaler.planning.growing.places import Places
from autoscaler.planning.growing.proposal import Proposed
from autoscaler.planning.growing.spread import counts_for
from autoscaler.planning.packing.problem import Ints, how_many_fit

# Each added machine starts the dealing over. A proposal that lacks more than this is left to the repairs.
_MOST_ADDED = 24


def needing_rounds(bundles: Sequence[Bundle]) -> list[Bundle]:
    """The bundles of single pods that have such spreads, and share them with no other bundle."""
    sharing = Counter(term for bundle in bundles for term in bundle.marks)
    found = []
    for bundle in bundles:
        terms = [spread.term for spread in bundle.leader.own_spreads]
        is_combined = len(terms) > 1 and any(term.key == HOST for term in terms)
        if is_combined and bundle.members.total() == 1 and all(sharing[term] == 1 for term in terms):
            found.append(bundle)
    return found


class Levelling:
    def __init__(self, places: Places, census: Census, class_of: Mapping[str, PodClass], allowance: int) -> None:
        self._places, self._census, self._class_of, self._allowance = places, census, class_of, allowance

    def mend(self, bundle: Bundle, proposed: list[Proposed]) -> list[Proposed]:
        """Returns `proposed` itself unless another deal lets more of the bundle's pods bind."""
        pods = [pod for (pod,) in bundle.parcels]
        keys = {pod.key for pod in pods}
        hosts = self._one_for_each_host(bundle, proposed)
        given = np.array([sum(pod.key in keys for pod in host.pods) for host in hosts], np.int64)
        if not given.any():
            return proposed
        most = len(search(self._tallies(bundle, hosts), given, len(pods)))
        best = proposed
        hosts = [Proposed(host.place, [pod for pod in host.pods if pod.key not in keys]) for host in hosts]
        for _ in range(_MOST_ADDED + 1):
            if most == len(pods):
                break
            tallies = self._tallies(bundle, hosts)
            path = search(tallies, self._room(bundle, hosts), len(pods), patience=1)
            if len(path) > most:
                most, best = len(path), [Proposed(host.place, list(host.pods)) for host in hosts]
                for pod, index in zip(pods, path, strict=False):
                    best[index].pods.append(pod)
                best = [host for host in best if host.pods]
            if (pool := self._next_pool(bundle, hosts, path)) is None:
                break
            hosts.append(Proposed(pool, []))
        return best

    def _one_for_each_host(self, bundle: Bundle, proposed: Sequence[Proposed]) -> list[Proposed]:
        """Every proposed machine, and every site that has or could take a pod."""
        places = self._places
        could = np.flatnonzero(~places.is_pool & (places.each_holds(bundle.size, bundle.limit) > 0))
        sites = {place: Proposed(place, []) for place in could.tolist()}
        for one in proposed:
            if not places.is_pool[one.place]:
                sites.setdefault(one.place, Proposed(one.place, [])).pods.extend(one.pods)
        return [*sites.values(), *(one for one in proposed if places.is_pool[one.place])]

    def _room(self, bundle: Bundle, hosts: Sequence[Proposed]) -> Ints:
        places, chosen = self._places, [host.place for host in hosts]
        used = [places.vectors([self._class_of[pod.key].size for pod in host.pods]).sum(axis=0) for host in hosts]
        fitting = how_many_fit(places.rooms[chosen] - np.array(used), places.vectors([bundle.size]))
        return np.minimum(bundle.limit[chosen], fitting)

    def _tallies(self, bundle: Bundle, hosts: Sequence[Proposed]) -> list[Tally]:
        places, tallies = self._places, []
        for spread in bundle.leader.own_spreads:
            key, present = spread.term.key, counts_for(spread, bundle.leader, self._census)
            domains = [
                f"new/{index}" if key == HOST and places.is_pool[host.place] else places.domains(key)[host.place]
                for index, host in enumerate(hosts)
            ]
            opened = [domain for domain, host in zip(domains, hosts, strict=True) if bundle.limit[host.place]]
            tallies.append(Tally(spread, dict.fromkeys(opened, 0) | present, domains))
        return tallies

    def _next_pool(self, bundle: Bundle, hosts: Sequence[Proposed], path: Sequence[int]) -> int | None:
        """The best pool whose machine would take a pod after those of `path`."""
        places = self._places
        bought = Counter(host.place for host in hosts if places.is_pool[host.place])
        if bought.total() >= self._allowance:
            return None
        holds = places.each_holds(bundle.size, bundle.limit)
        pools = [p for p in np.flatnonzero(places.is_pool & (holds > 0)).tolist() if bought[p] < places.stock[p]]
        # A machine smaller than those chosen so far would lower the level for them all.
        level = min((holds[place] for place in bought if holds[place]), default=0)
        for pool in sorted(pools, key=lambda p: (-places.priorities[p], holds[p] < level, places.prices[p], bought[p])):
            tallies = self._tallies(bundle, [*hosts, Proposed(pool, [])])
            for tally in tallies:
                for index in path:
                    tally.add(index, 1)
            if all(tally.skews()[-1] <= tally.max_skew for tally in tallies):
                return pool
        return None
