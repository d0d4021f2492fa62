"""How many pods of a class each place may take, going by the feasible nodes and the pods already there."""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from autoscaler.model.kinds import HOST
from autoscaler.planning.packing.problem import PLENTY, Ints
from autoscaler.planning.scaleup.census import Census
from autoscaler.planning.scaleup.classes import PodClass, Waiting
from autoscaler.planning.scaleup.places import Places
from autoscaler.planning.scaleup.spread import counts_for
from autoscaler.planning.state.rules import Spread, Term
from autoscaler.planning.state.sites import Site

Limits = dict[PodClass, Ints]


def find_limits(
    waiting: Waiting, places: Places, census: Census, allows: Callable[[PodClass, Site], bool], *, strict_hosts: bool
) -> Limits:
    """Affinity to a host is left to the bundles. With `strict_hosts`, assume that some host stays without a pod."""
    limits: Limits = {}
    shared: dict[object, Ints] = {}
    for pod_class, pods in waiting.items():
        kin = pod_class.kin
        if kin not in shared:
            allowed = np.array([allows(pod_class, site) for site in places.sites], np.int64)
            shared[kin] = _keep_apart(pod_class, allowed * PLENTY, places, census)
        limits[pod_class] = shared[kin]
        for spread in pod_class.rules.spreads:
            limit = limits[pod_class] * ~places.within(spread.term.key, [None])
            if spread.term.key == HOST and spread.term in pod_class.marks:
                limit = _level_hosts(pod_class, len(pods), spread, limit, places, census, strict_hosts)
            limits[pod_class] = limit
    _keep_together(waiting, limits, places, census)
    return limits


def _keep_apart(pod_class: PodClass, limit: Ints, places: Places, census: Census) -> Ints:
    rules = pod_class.rules
    for term in rules.repelled:
        limit = limit * ~places.within(term.key, census.by_domain(term))
    for term in pod_class.marks:
        repelling = (census.sites[name].labels for name in census.shunning.get(term, ()))
        limit = limit * ~places.within(term.key, {labels[term.key] for labels in repelling if term.key in labels})
    for port in rules.ports:
        limit = limit * np.array([site.name not in census.shunning.get(port, ()) for site in places.sites], np.bool_)
    return np.minimum(limit, 1) if pod_class.is_alone else limit


def _level_hosts(
    pod_class: PodClass, count: int, spread: Spread, limit: Ints, places: Places, census: Census, strict: bool
) -> Ints:
    """Lower the caps so that no host ends up more than maxSkew above the emptiest."""
    present = counts_for(spread, pod_class, census)
    here = np.array([present.get(host, 0) for host in places.domains(HOST)], np.int64)
    more = dict(zip(places.domains(HOST), places.each_holds(pod_class.size, limit).tolist(), strict=True))
    # The host that ends up with the fewest pods sets the level for all. New hosts are taken to fill evenly.
    lowest = 0 if strict else min((have + more.get(host, 0) for host, have in present.items()), default=PLENTY)
    most = lowest + spread.max_skew
    if len(present) < spread.min_domains:
        most = min(most, max(spread.max_skew, math.ceil((count + sum(present.values())) / spread.min_domains)))
    return np.clip(most - here, 0, limit)


def _keep_together(waiting: Waiting, limits: Limits, places: Places, census: Census) -> None:
    """Confine pods with an affinity to the domains of the pods that it selects, or choose one domain for them all."""
    followers: defaultdict[Term, list[PodClass]] = defaultdict(list)
    for pod_class in waiting:
        for term in pod_class.rules.attracted:
            if term.key != HOST:
                followers[term].append(pod_class)
    for term, group in followers.items():
        domains = list(census.by_domain(term))
        leaders = [pod_class for pod_class in waiting if term in pod_class.marks]
        # Leaders that must themselves keep apart are placed first. Their followers find them in the next round.
        apart = any(
            rule.key == term.key for c in leaders for rule in (*c.rules.repelled, *(s.term for s in c.rules.spreads))
        )
        if not domains and leaders and not apart:
            together = list(dict.fromkeys([*group, *leaders]))
            if domains := _best_domain(term.key, together, waiting, limits, places):
                group = together
        for pod_class in group:
            limits[pod_class] = limits[pod_class] * places.within(term.key, domains)


def _best_domain(key: str, group: list[PodClass], waiting: Waiting, limits: Limits, places: Places) -> list[str]:
    """The domain with room for most of the group, and among those the cheapest. Empty if none suits them all."""
    holds = [(len(waiting[c]), places.each_holds(c.size, limits[c])) for c in group]
    scores = {}
    for domain in sorted(set(places.domains(key)) - {None}):
        inside = places.within(key, [domain])
        if all(each[inside].any() for _, each in holds):
            unmet, price = 0, 0.0
            for count, each in holds:
                unmet += max(0, count - int(each[inside] @ places.stock[inside]))
                to_buy = max(0, count - int(each[inside & ~places.is_pool].sum()))
                if (sellers := inside & places.is_pool & (each > 0)).any():
                    price += to_buy * (places.prices[sellers] / each[sellers]).min()
            scores[domain] = (unmet, price)
    return sorted(scores, key=lambda domain: scores[domain])[:1]
