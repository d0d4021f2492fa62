"""Pods that must share a host are packed as one pod group. Every other pod is a group by itself.

A pod with a required affinity is called a follower here, and the pods that the affinity selects are its leaders.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from autoscaler.model.kinds import HOST
from autoscaler.model.pods import Pod
from autoscaler.model.quantities import Resources, total
from autoscaler.planning.packing.problem import Ints
from autoscaler.planning.scaleup.census import Census
from autoscaler.planning.scaleup.classes import PodClass, Waiting, depths
from autoscaler.planning.scaleup.limits import Limits
from autoscaler.planning.scaleup.places import Places
from autoscaler.planning.state.rules import Port, Term

_Parcel = list[tuple[PodClass, Pod]]


@dataclass(eq=False)
class Bundle:
    """Pod groups that each have the same number of pods of each class."""

    members: Counter[PodClass]
    parcels: list[list[Pod]]
    limit: Ints
    """How many parcels each place may take."""

    @property
    def leader(self) -> PodClass:
        return next(iter(self.members))

    @property
    def size(self) -> Resources:
        return total(pod_class.size for pod_class in self.members.elements())

    @property
    def marks(self) -> set[Term | Port]:
        return {mark for c in self.members for marks in (c.marks, c.rules.ports) for mark in marks}

    @property
    def shuns(self) -> set[Term | Port]:
        """A pod that matches one of these terms, or uses one of these ports, may not share a host with the group."""
        terms: set[Term | Port] = {t for c in self.members for t in c.rules.repelled if t.key == HOST}
        return terms.union(*(c.rules.ports for c in self.members))


def _host_terms(pod_class: PodClass) -> set[Term]:
    return {term for term in pod_class.rules.attracted if term.key == HOST}


def _bundle(members: Counter[PodClass], parcels: list[list[Pod]], limits: Limits) -> Bundle:
    return Bundle(members, parcels, np.min([limits[c] // count for c, count in members.items()], axis=0))


def make_bundles(waiting: Waiting, limits: Limits, places: Places, census: Census) -> list[Bundle]:
    """A pod that fits into no parcel of those it follows is left out. It gets its turn once they are placed."""
    followers = [pod_class for pod_class in waiting if _host_terms(pod_class)]
    followed = {term for pod_class in followers for term in _host_terms(pod_class)}
    bundles = []
    parcels: list[_Parcel] = []
    for pod_class, pods in waiting.items():
        if not _host_terms(pod_class):
            if pod_class.marks & followed:
                parcels += [[(pod_class, pod)] for pod in pods]
            else:
                bundles.append(Bundle(Counter([pod_class]), [[pod] for pod in pods], limits[pod_class]))
    limits = dict(limits)
    for follower in sorted(followers, key=depths(waiting).__getitem__):
        terms, pods = _host_terms(follower), list(waiting[follower])
        hosts = [parcel for parcel in parcels if any(terms <= member.marks for member, _ in parcel)]
        if not hosts:
            if terms <= follower.marks and not any(census.matching(term) for term in terms):
                parcels.append([(follower, pods.pop())])  # The first of a group that follows itself may go anywhere.
                hosts = parcels[-1:]
            else:
                for term in terms:
                    limits[follower] = limits[follower] * places.within(HOST, census.by_domain(term))
                parcels += [[(follower, pod)] for pod in pods]
        # Add one follower to each group in turn, until the groups are full or no follower is left.
        while hosts and pods:
            hosts = [parcel for parcel in hosts if pods and _join(parcel, follower, pods, limits, places)]
    alike = defaultdict(list)
    for parcel in parcels:
        alike[tuple(member for member, _ in parcel)].append([pod for _, pod in parcel])
    return bundles + [_bundle(Counter(members), pods, limits) for members, pods in alike.items()]


def _join(parcel: _Parcel, follower: PodClass, pods: list[Pod], limits: Limits, places: Places) -> bool:
    """Move one of `pods` into the group, unless they conflict or no node could hold the result."""
    members = Counter(member for member, _ in parcel)
    present, newcomer = _bundle(members, [], limits), _bundle(Counter([follower]), [], limits)
    joined = _bundle(members + newcomer.members, [], limits)
    clashes = present.marks & newcomer.shuns or present.shuns & newcomer.marks
    if clashes or not places.each_holds(joined.size, joined.limit).any():
        return False
    parcel.append((follower, pods.pop()))
    return True
