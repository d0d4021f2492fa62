"""Divides among zones, or domains of any other label, the pod groups that a spread or an anti-affinity keeps apart."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autoscaler.model.kinds import HOST
from autoscaler.planning.packing.problem import Bools, Ints
from autoscaler.planning.scaleup.combined_constraints import Balance, divide
from autoscaler.planning.scaleup.pod_groups import GroupClass
from autoscaler.planning.scaleup.spread import Quotas, counts_for, spread_quotas
from autoscaler.planning.scaleup.targets import Targets
from autoscaler.planning.scaleup.topology import TopologyIndex
from autoscaler.planning.state.constraints import Spread, Term


class Share(NamedTuple):
    """How many of a group class's pod groups some targets must and may get."""

    targets: Bools
    least: int
    most: int


Constraint = Term | Spread


def find_shares(
    group_classes: Sequence[GroupClass], targets: Targets, topology: TopologyIndex
) -> dict[GroupClass, list[Share]]:
    """The shares of each group class that has such a rule."""
    subject_to: defaultdict[Constraint, list[GroupClass]] = defaultdict(list)
    for group_class in group_classes:
        for constraint in _own_constraints(group_class):
            subject_to[constraint].append(group_class)
    shares = {}
    for constraints in _connected(group_classes):
        if len(constraints) == 1:
            (only,) = constraints
            domains = targets.domains(_term(only).key)
            for group_class, quotas in _under_one_constraint(only, subject_to[only], targets, topology).items():
                shares[group_class] = [Share(domains == domain, *quota) for domain, quota in quotas.items()]
        else:
            balances = [_balance(constraint, subject_to[constraint], targets, topology) for constraint in constraints]
            cells, divided = divide(balances, targets)
            for group_class, counts in divided.items():
                shares[group_class] = [Share(np.array([c == cell for c in cells]), n, n) for cell, n in counts.items()]
    return shares


def _own_constraints(group_class: GroupClass) -> list[Constraint]:
    """The spreads and anti-affinities that select these very pods, over something wider than a host."""
    leader = group_class.leader
    declared: list[Constraint] = [*leader.constraints.anti_affinity, *leader.constraints.spreads]
    return [one for one in dict.fromkeys(declared) if _term(one).key != HOST and _term(one) in leader.matched_terms]


def _connected(group_classes: Sequence[GroupClass]) -> list[list[Constraint]]:
    """The sets of constraints that must be met together, because some pods are under several of them."""
    set_of: dict[Constraint, list[Constraint]] = {}
    for group_class in group_classes:
        reached = (other for own in _own_constraints(group_class) for other in set_of.get(own, [own]))
        merged = list(dict.fromkeys(reached))
        set_of |= dict.fromkeys(merged, merged)
    return [members for constraint, members in set_of.items() if constraint == members[0]]


def _room(key: str, group_class: GroupClass, targets: Targets) -> tuple[Counter[str], Counter[str]]:
    """How many pod groups each domain holds, without and with new machines."""
    each = targets.each_holds(group_class.size, group_class.cap)
    return _by_domain(targets, key, each * ~targets.is_pool), _by_domain(targets, key, each * targets.stock)


def _under_one_constraint(
    constraint: Constraint, group: Sequence[GroupClass], targets: Targets, topology: TopologyIndex
) -> dict[GroupClass, Quotas]:
    paid, possible = {}, {}
    for group_class in group:
        paid[group_class], possible[group_class] = _room(_term(constraint).key, group_class, targets)
    first = group[0]
    if len(group) > 1:
        return _deal(constraint, possible, paid, topology)
    if isinstance(constraint, Spread):
        present = counts_for(constraint, first.leader, topology)
        return {first: spread_quotas(constraint, len(first.pod_groups), present, paid[first], possible[first])}
    return {first: dict.fromkeys(possible[first], (0, 1))}


def _balance(constraint: Constraint, group: Sequence[GroupClass], targets: Targets, topology: TopologyIndex) -> Balance:
    key = _term(constraint).key
    paid: Counter[str] = Counter()
    possible: Counter[str] = Counter()
    for group_class in group:
        without_buying, with_buying = _room(key, group_class, targets)
        paid |= without_buying
        possible |= with_buying
    if isinstance(constraint, Term):
        return Balance(key, group, dict.fromkeys(possible, 0), max_skew=1, may_rise=False)
    present = counts_for(constraint, group[0].leader, topology)
    # The rule opens the same domains as it would by itself.
    count = sum(len(group_class.pod_groups) for group_class in group)
    domains = spread_quotas(constraint, count, present, paid, possible)
    counts = {domain: present.get(domain, 0) for domain in domains}
    return Balance(key, group, counts, constraint.max_skew, may_rise=len(counts) >= constraint.min_domains)


def _term(constraint: Constraint) -> Term:
    return constraint.term if isinstance(constraint, Spread) else constraint


def _by_domain(targets: Targets, key: str, amounts: Ints) -> Counter[str]:
    summed: Counter[str] = Counter()
    for domain, amount in zip(targets.domains(key), amounts.tolist(), strict=True):
        if domain is not None and amount:
            summed[domain] += amount
    return summed


def _deal(
    constraint: Constraint,
    possible: dict[GroupClass, Counter[str]],
    paid: dict[GroupClass, Counter[str]],
    topology: TopologyIndex,
) -> dict[GroupClass, Quotas]:
    """Several classes under one constraint: each pod goes to its emptiest domain, those with least choice first."""
    counts = topology.by_domain(_term(constraint))
    dealt = {}
    for group_class in sorted(possible, key=lambda group_class: len(possible[group_class])):
        taken: Counter[str] = Counter()
        for _ in group_class.pod_groups:
            domains = [d for d in possible[group_class] if taken[d] < possible[group_class][d]]
            if not domains:
                break
            # Among equally empty domains, one that still has paid room comes first.
            present, _needs_machine, best = min((counts[d], taken[d] >= paid[group_class][d], d) for d in domains)
            if present and not isinstance(constraint, Spread):
                break  # An anti-affinity needs an empty domain.
            taken[best] += 1
            counts[best] += 1
        dealt[group_class] = {domain: (count, count) for domain, count in taken.items()}
    return dealt
