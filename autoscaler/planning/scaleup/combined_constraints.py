"""Divides pods that are under several rules at once, such as a spread by zone and another by capacity type.

Each rule alone says how many pods a domain gets, but not which of them also lie in a domain of the other rule. So a
small integer program counts the pods for each cell, a combination of domains, and takes the cheapest counts.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from autoscaler.planning.packing.program import IntegerProgram
from autoscaler.planning.scaleup.pod_groups import GroupClass
from autoscaler.planning.scaleup.targets import Targets

Cell = tuple[str | None, ...]
_SECONDS = 5.0


@dataclass
class Balance:
    """One rule: the domains that get a pod end up at most `max_skew` above the emptiest."""

    key: str
    group_classes: Sequence[GroupClass]
    present: Mapping[str, int]
    """The selected pods in each domain that is to count. Other domains get none."""
    max_skew: int
    may_rise: bool
    """If not, the emptiest domain counts as empty, as under an anti-affinity or with too few domains."""


def divide(balances: Sequence[Balance], targets: Targets) -> tuple[list[Cell], dict[GroupClass, Counter[Cell]]]:
    """Each target's cell, and how many pod groups of each class go to each cell: as many as the rules allow."""
    keys = list(dict.fromkeys(balance.key for balance in balances))
    cells: list[Cell] = list(zip(*(targets.domains(key) for key in keys), strict=True))
    group_classes = list(dict.fromkeys(group_class for balance in balances for group_class in balance.group_classes))
    program = IntegerProgram()
    pod_groups = _add_pod_groups(program, group_classes, cells, targets)
    for balance in balances:
        by_domain = defaultdict(list)
        for group_class in balance.group_classes:
            for variable, cell in pod_groups[group_class].items():
                by_domain[cell[keys.index(balance.key)]].append(variable)
        _add_balance(program, balance, by_domain)
    divided: dict[GroupClass, Counter[Cell]] = {group_class: Counter() for group_class in group_classes}
    if (values := program.solve(_SECONDS)) is not None:
        for group_class in group_classes:
            for variable, cell in pod_groups[group_class].items():
                divided[group_class][cell] += int(values[variable])
    return cells, {group_class: +counts for group_class, counts in divided.items()}


def _add_pod_groups(
    program: IntegerProgram, group_classes: Sequence[GroupClass], cells: Sequence[Cell], targets: Targets
) -> dict[GroupClass, dict[int, Cell]]:
    """Variables for the pod groups that go to each pool, and to each cell's paid room, which counts as one machine."""
    holds = np.array([targets.each_holds(group_class.size, group_class.cap) for group_class in group_classes])
    paid = defaultdict(list)
    for target in np.flatnonzero(~targets.is_pool).tolist():
        paid[cells[target]].append(target)
    sources = [(cell, holds[:, group].sum(axis=1), 1, 0.0) for cell, group in paid.items()]
    # Prices are scaled to at most 1. A step down in priority outweighs any price, and a pod group left out any machine.
    priorities = sorted(set(targets.priorities[targets.is_pool]), reverse=True)
    for target in np.flatnonzero(targets.is_pool).tolist():
        cost = (
            targets.prices[target] / (targets.prices.max() or 1)
            + 1e-3
            + 10 * priorities.index(targets.priorities[target])
        )
        sources.append((cells[target], holds[:, target], int(targets.stock[target]), cost))
    reward = 10.0 * (len(priorities) + 1)

    pod_groups: dict[GroupClass, dict[int, Cell]] = {group_class: {} for group_class in group_classes}
    for cell, each, stock, cost in sources:
        filled = {program.variable(cost, stock): -1.0}
        for index in np.flatnonzero(each).tolist():
            variable = program.variable(-reward, len(group_classes[index].pod_groups))
            pod_groups[group_classes[index]][variable] = cell
            filled[variable] = 1 / each[index]
        program.require(filled, most=0)
    for group_class, variables in pod_groups.items():
        program.require(dict.fromkeys(variables, 1), most=len(group_class.pod_groups))
    return pod_groups


def _add_balance(program: IntegerProgram, balance: Balance, by_domain: Mapping[str | None, list[int]]) -> None:
    count = sum(len(group_class.pod_groups) for group_class in balance.group_classes)
    lowest = min(balance.present.values(), default=0) if balance.may_rise else 0
    level = program.variable(0, lowest + count if balance.may_rise else 0)
    for domain, variables in by_domain.items():
        if domain not in balance.present:
            program.require(dict.fromkeys(variables, 1), most=0)
    for domain, have in balance.present.items():
        added = dict.fromkeys(by_domain.get(domain, ()), 1)
        program.require(added | {level: -1}, least=-have)
        if have <= lowest + balance.max_skew:
            program.require(added | {level: -1}, most=balance.max_skew - have)
        else:
            # A domain that is too full already may stay so, as long as it gets no more.
            is_used = program.variable(0, 1)
            program.require(added | {is_used: -count}, most=0)
            program.require(added | {level: -1, is_used: have}, most=balance.max_skew)
