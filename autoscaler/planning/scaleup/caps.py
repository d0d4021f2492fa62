"""How many pods of a class each target may take, going by the feasible nodes and the pods already there."""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from autoscaler.model.kinds import HOST
from autoscaler.planning.packing.problem import PLENTY, Ints
from autoscaler.planning.scaleup.pod_classes import PendingByClass, PodClass
from autoscaler.planning.scaleup.spread import counts_for
from autoscaler.planning.scaleup.targets import Targets
from autoscaler.planning.scaleup.topology import TopologyIndex
from autoscaler.planning.state.constraints import Spread, Term
from autoscaler.planning.state.sim_nodes import SimNode

Caps = dict[PodClass, Ints]


def find_caps(
    pending: PendingByClass,
    targets: Targets,
    topology: TopologyIndex,
    most: Callable[[PodClass, SimNode], int],
    *,
    strict_hosts: bool,
) -> Caps:
    """Affinity to a host is left to the pod groups. With `strict_hosts`, assume that some host stays without a pod."""
    caps: Caps = {}
    shared: dict[object, Ints] = {}
    for pod_class, pods in pending.items():
        constraint_key = pod_class.constraint_key
        if constraint_key not in shared:
            allowed = np.array([most(pod_class, node) for node in targets.nodes], np.int64)
            shared[constraint_key] = _keep_apart(pod_class, allowed, targets, topology)
        caps[pod_class] = shared[constraint_key]
        for spread in pod_class.constraints.spreads:
            cap = caps[pod_class] * ~targets.within(spread.term.key, [None])
            if spread.term.key == HOST and spread.term in pod_class.matched_terms:
                cap = _level_hosts(pod_class, len(pods), spread, cap, targets, topology, strict_hosts)
            caps[pod_class] = cap
    _keep_together(pending, caps, targets, topology)
    return caps


def _keep_apart(pod_class: PodClass, cap: Ints, targets: Targets, topology: TopologyIndex) -> Ints:
    constraints = pod_class.constraints
    for term in constraints.anti_affinity:
        cap = cap * ~targets.within(term.key, topology.by_domain(term))
    for term in pod_class.matched_terms:
        repelling = (topology.nodes[name].labels for name in topology.conflicting_nodes.get(term, ()))
        cap = cap * ~targets.within(term.key, {labels[term.key] for labels in repelling if term.key in labels})
    for port in constraints.ports:
        cap = cap * np.array(
            [node.name not in topology.conflicting_nodes.get(port, ()) for node in targets.nodes], np.bool_
        )
    return np.minimum(cap, 1) if pod_class.is_alone else cap


def _level_hosts(
    pod_class: PodClass, count: int, spread: Spread, cap: Ints, targets: Targets, topology: TopologyIndex, strict: bool
) -> Ints:
    """Lower the caps so that no host ends up more than maxSkew above the emptiest."""
    present = counts_for(spread, pod_class, topology)
    here = np.array([present.get(host, 0) for host in targets.domains(HOST)], np.int64)
    more = dict(zip(targets.domains(HOST), targets.each_holds(pod_class.size, cap).tolist(), strict=True))
    # The host that ends up with the fewest pods sets the level for all. New hosts are taken to fill evenly.
    lowest = 0 if strict else min((have + more.get(host, 0) for host, have in present.items()), default=PLENTY)
    most = lowest + spread.max_skew
    if len(present) < spread.min_domains:
        most = min(most, max(spread.max_skew, math.ceil((count + sum(present.values())) / spread.min_domains)))
    return np.clip(most - here, 0, cap)


def _keep_together(pending: PendingByClass, caps: Caps, targets: Targets, topology: TopologyIndex) -> None:
    """Confine pods with an affinity to the domains of the pods that it selects, or choose one domain for them all."""
    followers: defaultdict[Term, list[PodClass]] = defaultdict(list)
    for pod_class in pending:
        for term in pod_class.constraints.affinity:
            if term.key != HOST:
                followers[term].append(pod_class)
    for term, group in followers.items():
        domains = list(topology.by_domain(term))
        leaders = [pod_class for pod_class in pending if term in pod_class.matched_terms]
        # Leaders that must themselves keep apart are placed first. Their followers find them in the next round.
        apart = any(
            rule.key == term.key
            for c in leaders
            for rule in (*c.constraints.anti_affinity, *(s.term for s in c.constraints.spreads))
        )
        if not domains and leaders and not apart:
            together = list(dict.fromkeys([*group, *leaders]))
            if domains := _best_domain(term.key, together, pending, caps, targets):
                group = together
        for pod_class in group:
            caps[pod_class] = caps[pod_class] * targets.within(term.key, domains)


def _best_domain(key: str, group: list[PodClass], pending: PendingByClass, caps: Caps, targets: Targets) -> list[str]:
    """The domain with room for most of the group, and among those the cheapest. Empty if none suits them all."""
    holds = [(len(pending[c]), targets.each_holds(c.size, caps[c])) for c in group]
    scores = {}
    for domain in sorted(set(targets.domains(key)) - {None}):
        inside = targets.within(key, [domain])
        if all(each[inside].any() for _, each in holds):
            unmet, price = 0, 0.0
            for count, each in holds:
                unmet += max(0, count - int(each[inside] @ targets.stock[inside]))
                to_buy = max(0, count - int(each[inside & ~targets.is_pool].sum()))
                if (sellers := inside & targets.is_pool & (each > 0)).any():
                    price += to_buy * (targets.prices[sellers] / each[sellers]).min()
            scores[domain] = (unmet, price)
    return sorted(scores, key=lambda domain: scores[domain])[:1]
