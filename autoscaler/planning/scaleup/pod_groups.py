"""Pods that must share a host are packed as one pod group. Every other pod is a group by itself.

A pod with a required affinity is called a follower here, and the pods that the affinity selects are its leaders.
Pods that share a claim for a node's device must share a host too.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from autoscaler.model.kinds import HOST
from autoscaler.model.pods import Pod
from autoscaler.model.quantities import Resources, total
from autoscaler.planning.packing.problem import Ints
from autoscaler.planning.scaleup.caps import Caps
from autoscaler.planning.scaleup.pod_classes import PendingByClass, PodClass, depths
from autoscaler.planning.scaleup.targets import Targets
from autoscaler.planning.scaleup.topology import TopologyIndex
from autoscaler.planning.state.constraints import Port, Term

_PodGroup = list[tuple[PodClass, Pod]]


@dataclass(eq=False)
class GroupClass:
    """Pod groups that each have the same number of pods of each class."""

    members: Counter[PodClass]
    pod_groups: list[list[Pod]]
    cap: Ints
    """How many pod groups each target may take."""

    @property
    def leader(self) -> PodClass:
        return next(iter(self.members))

    @property
    def size(self) -> Resources:
        shared = {key: size for member in self.members for key, size in member.shared_claims.items()}
        return total([*(pod_class.size for pod_class in self.members.elements()), *shared.values()])

    @property
    def matched_terms(self) -> set[Term | Port]:
        """The terms that select a pod of the group, and the ports that it uses."""
        terms: set[Term | Port] = {term for member in self.members for term in member.matched_terms}
        return terms.union(*(member.constraints.ports for member in self.members))

    @property
    def conflicts(self) -> set[Term | Port]:
        """A pod that matches one of these terms, or uses one of these ports, may not share a host with the group."""
        terms: set[Term | Port] = {t for c in self.members for t in c.constraints.anti_affinity if t.key == HOST}
        return terms.union(*(c.constraints.ports for c in self.members))


def _host_terms(pod_class: PodClass) -> set[Term]:
    return {term for term in pod_class.constraints.affinity if term.key == HOST}


def _group_class(members: Counter[PodClass], pod_groups: list[list[Pod]], caps: Caps) -> GroupClass:
    return GroupClass(members, pod_groups, np.min([caps[c] // count for c, count in members.items()], axis=0))


def group_pods(pending: PendingByClass, caps: Caps, targets: Targets, topology: TopologyIndex) -> list[GroupClass]:
    """A pod that fits into no pod group of those it follows is left out. It gets its turn once they are placed."""
    followers = [pod_class for pod_class in pending if _host_terms(pod_class)]
    followed = {term for pod_class in followers for term in _host_terms(pod_class)}
    group_classes = []
    sharing = {c: pods for c, pods in pending.items() if c.shared_claims and not _host_terms(c)}
    pod_groups = _around_claims(sharing, caps, targets)
    for pod_class, pods in pending.items():
        if not _host_terms(pod_class) and pod_class not in sharing:
            if pod_class.matched_terms & followed:
                pod_groups += [[(pod_class, pod)] for pod in pods]
            else:
                group_classes.append(GroupClass(Counter([pod_class]), [[pod] for pod in pods], caps[pod_class]))
    caps = dict(caps)
    for follower in sorted(followers, key=depths(pending).__getitem__):
        terms, pods = _host_terms(follower), list(pending[follower])
        hosts = [pod_group for pod_group in pod_groups if any(terms <= member.matched_terms for member, _ in pod_group)]
        if not hosts:
            if terms <= follower.matched_terms and not any(topology.matching(term) for term in terms):
                pod_groups.append([(follower, pods.pop())])  # The first of a group that follows itself may go anywhere.
                hosts = pod_groups[-1:]
            else:
                for term in terms:
                    caps[follower] = caps[follower] * targets.within(HOST, topology.by_domain(term))
                pod_groups += [[(follower, pod)] for pod in pods]
        # Add one follower to each group in turn, until the groups are full or no follower is left.
        while hosts and pods:
            hosts = [pod_group for pod_group in hosts if pods and _join(pod_group, follower, pods, caps, targets)]
    alike = defaultdict(list)
    for pod_group in pod_groups:
        alike[tuple(member for member, _ in pod_group)].append([pod for _, pod in pod_group])
    return group_classes + [_group_class(Counter(members), pods, caps) for members, pods in alike.items()]


def _around_claims(sharing: PendingByClass, caps: Caps, targets: Targets) -> list[_PodGroup]:
    """One pod group for the pods that claims tie together. Those that no node could hold as well are left out."""
    tied: dict[str, list[PodClass]] = {}
    for pod_class in sharing:
        classes = [*dict.fromkeys(other for key in pod_class.shared_claims for other in tied.get(key, ())), pod_class]
        tied |= {key: classes for member in classes for key in member.shared_claims}
    pod_groups = []
    for together in dict.fromkeys(map(tuple, tied.values())):
        pod_group: _PodGroup = []
        for pod_class in together:
            pods = sharing[pod_class][::-1]
            if not pod_group:
                pod_group.append((pod_class, pods.pop()))
            while pods and _join(pod_group, pod_class, pods, caps, targets):
                pass
        pod_groups.append(pod_group)
    return pod_groups


def _join(pod_group: _PodGroup, follower: PodClass, pods: list[Pod], caps: Caps, targets: Targets) -> bool:
    """Move one of `pods` into the group, unless they conflict or no node could hold the result."""
    members = Counter(member for member, _ in pod_group)
    present, newcomer = _group_class(members, [], caps), _group_class(Counter([follower]), [], caps)
    joined = _group_class(members + newcomer.members, [], caps)
    clashes = present.matched_terms & newcomer.conflicts or present.conflicts & newcomer.matched_terms
    if clashes or not targets.each_holds(joined.size, joined.cap).any():
        return False
    pod_group.append((follower, pods.pop()))
    return True
