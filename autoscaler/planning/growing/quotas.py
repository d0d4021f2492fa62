"""Divides among zones, or domains of any other label, the bundles that a spread or an anti-affinity keeps apart."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from autoscaler.model.kinds import HOST
from autoscaler.planning.growing.bundles import Bundle
from autoscaler.planning.growing.census import Census
from autoscaler.planning.growing.places import Places
from autoscaler.planning.growing.spread import Quotas, counts_for, spread_quotas
from autoscaler.planning.packing.problem import Ints
from autoscaler.planning.world.rules import Spread, Term


def find_quotas(bundles: Sequence[Bundle], places: Places, census: Census) -> dict[Bundle, tuple[str, Quotas]]:
    """The label and the quotas of each bundle that has such a rule. Of several rules, the finest counts."""
    groups: defaultdict[Term | Spread, list[Bundle]] = defaultdict(list)
    for bundle in bundles:
        leader = bundle.leader
        rules: list[Term | Spread] = [*leader.rules.repelled, *leader.rules.spreads]
        if own := [rule for rule in rules if _term(rule).key != HOST and _term(rule) in leader.marks]:
            groups[max(own, key=lambda rule: len(set(places.domains(_term(rule).key))))].append(bundle)
    found: dict[Bundle, tuple[str, Quotas]] = {}
    for rule, group in groups.items():
        key = _term(rule).key
        holds = {bundle: places.each_holds(bundle.size, bundle.limit) for bundle in group}
        possible = {bundle: _by_domain(places, key, each * places.stock) for bundle, each in holds.items()}
        paid = {bundle: _by_domain(places, key, each * ~places.is_pool) for bundle, each in holds.items()}
        first = group[0]
        if len(group) > 1:
            found |= {bundle: (key, quotas) for bundle, quotas in _deal(rule, possible, paid, census).items()}
        elif isinstance(rule, Spread):
            present = counts_for(rule, first.leader, census)
            found[first] = key, spread_quotas(rule, len(first.parcels), present, paid[first], possible[first])
        else:
            found[first] = key, dict.fromkeys(possible[first], (0, 1))
    return found


def _term(rule: Term | Spread) -> Term:
    return rule.term if isinstance(rule, Spread) else rule


def _by_domain(places: Places, key: str, amounts: Ints) -> Counter[str]:
    summed: Counter[str] = Counter()
    for domain, amount in zip(places.domains(key), amounts.tolist(), strict=True):
        if domain is not None and amount:
            summed[domain] += amount
    return summed


def _deal(
    rule: Term | Spread, possible: dict[Bundle, Counter[str]], paid: dict[Bundle, Counter[str]], census: Census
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
