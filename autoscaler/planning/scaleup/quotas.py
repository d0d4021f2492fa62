"""Divides among zones, or domains of any other label, the bundles that a spread or an anti-affinity keeps apart."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autoscaler.model.kinds import HOST
from autoscaler.planning.packing.problem import Bools, Ints
from autoscaler.planning.scaleup.bundles import Bundle
from autoscaler.planning.scaleup.census import Census
from autoscaler.planning.scaleup.crossing import Balance, divide
from autoscaler.planning.scaleup.places import Places
from autoscaler.planning.scaleup.spread import Quotas, counts_for, spread_quotas
from autoscaler.planning.state.rules import Spread, Term


class Share(NamedTuple):
    """How many of a bundle's parcels some places must and may get."""

    places: Bools
    least: int
    most: int


Rule = Term | Spread


def find_shares(bundles: Sequence[Bundle], places: Places, census: Census) -> dict[Bundle, list[Share]]:
    """The shares of each bundle that has such a rule."""
    groups: defaultdict[Rule, list[Bundle]] = defaultdict(list)
    for bundle in bundles:
        for rule in _own_rules(bundle):
            groups[rule].append(bundle)
    shares = {}
    for rules in _entangled(bundles):
        if len(rules) == 1:
            domains = places.domains(_term(rules[0]).key)
            for bundle, quotas in _under_one_rule(rules[0], groups[rules[0]], places, census).items():
                shares[bundle] = [Share(domains == domain, *quota) for domain, quota in quotas.items()]
        else:
            cells, divided = divide([_balance(rule, groups[rule], places, census) for rule in rules], places)
            for bundle, counts in divided.items():
                shares[bundle] = [Share(np.array([c == cell for c in cells]), n, n) for cell, n in counts.items()]
    return shares


def _own_rules(bundle: Bundle) -> list[Rule]:
    leader = bundle.leader
    rules: dict[Rule, None] = dict.fromkeys([*leader.rules.repelled, *leader.rules.spreads])
    return [rule for rule in rules if _term(rule).key != HOST and _term(rule) in leader.marks]


def _entangled(bundles: Sequence[Bundle]) -> list[list[Rule]]:
    """Groups the rules that must be met together, because some bundle is under several of them."""
    group_of: dict[Rule, list[Rule]] = {}
    for bundle in bundles:
        merged = list(dict.fromkeys(other for rule in _own_rules(bundle) for other in group_of.get(rule, [rule])))
        group_of |= dict.fromkeys(merged, merged)
    return [group for rule, group in group_of.items() if rule == group[0]]


def _room(key: str, bundle: Bundle, places: Places) -> tuple[Counter[str], Counter[str]]:
    """How many parcels each domain holds, without and with new machines."""
    each = places.each_holds(bundle.size, bundle.limit)
    return _by_domain(places, key, each * ~places.is_pool), _by_domain(places, key, each * places.stock)


def _under_one_rule(rule: Rule, group: Sequence[Bundle], places: Places, census: Census) -> dict[Bundle, Quotas]:
    paid, possible = {}, {}
    for bundle in group:
        paid[bundle], possible[bundle] = _room(_term(rule).key, bundle, places)
    first = group[0]
    if len(group) > 1:
        return _deal(rule, possible, paid, census)
    if isinstance(rule, Spread):
        present = counts_for(rule, first.leader, census)
        return {first: spread_quotas(rule, len(first.parcels), present, paid[first], possible[first])}
    return {first: dict.fromkeys(possible[first], (0, 1))}


def _balance(rule: Rule, group: Sequence[Bundle], places: Places, census: Census) -> Balance:
    key = _term(rule).key
    paid: Counter[str] = Counter()
    possible: Counter[str] = Counter()
    for bundle in group:
        without_buying, with_buying = _room(key, bundle, places)
        paid |= without_buying
        possible |= with_buying
    if isinstance(rule, Term):
        return Balance(key, group, dict.fromkeys(possible, 0), max_skew=1, may_rise=False)
    present = counts_for(rule, group[0].leader, census)
    # The rule opens the same domains as it would by itself.
    domains = spread_quotas(rule, sum(len(bundle.parcels) for bundle in group), present, paid, possible)
    counts = {domain: present.get(domain, 0) for domain in domains}
    return Balance(key, group, counts, rule.max_skew, may_rise=len(counts) >= rule.min_domains)


def _term(rule: Rule) -> Term:
    return rule.term if isinstance(rule, Spread) else rule


def _by_domain(places: Places, key: str, amounts: Ints) -> Counter[str]:
    summed: Counter[str] = Counter()
    for domain, amount in zip(places.domains(key), amounts.tolist(), strict=True):
        if domain is not None and amount:
            summed[domain] += amount
    return summed


def _deal(
    rule: Rule, possible: dict[Bundle, Counter[str]], paid: dict[Bundle, Counter[str]], census: Census
) -> dict[Bundle, Quotas]:
    """Unlike pods under one rule: each goes to its emptiest domain, those with the least choice first."""
    counts = census.by_domain(_term(rule))
    dealt = {}
    for bundle in sorted(possible, key=lambda bundle: len(possible[bundle])):
        taken: Counter[str] = Counter()
        for _ in bundle.parcels:
            domains = [d for d in possible[bundle] if taken[d] < possible[bundle][d]]
            ranked = sorted((counts[d], taken[d] >= paid[bundle][d], d) for d in domains)
            if ranked and (isinstance(rule, Spread) or not ranked[0][0]):
                taken[ranked[0][-1]] += 1
                counts[ranked[0][-1]] += 1
        dealt[bundle] = {domain: (count, count) for domain, count in taken.items()}
    return dealt
