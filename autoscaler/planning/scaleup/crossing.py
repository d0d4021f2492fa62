"""Divides pods that are under several rules at once, such as a spread by zone and another by capacity type.

Each rule alone says how many pods a domain gets, but not which of them also lie in a domain of the other rule. So a
small integer program counts the pods for each cell, a combination of domains, and takes the cheapest counts.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from autoscaler.planning.packing.program import IntegerProgram
from autoscaler.planning.scaleup.bundles import Bundle
from autoscaler.planning.scaleup.places import Places

Cell = tuple[str | None, ...]
_SECONDS = 5.0


@dataclass
class Balance:
    """One rule: the domains that get a pod end up at most `max_skew` above the emptiest."""

    key: str
    bundles: Sequence[Bundle]
    present: Mapping[str, int]
    """The selected pods in each domain that is to count. Other domains get none."""
    max_skew: int
    may_rise: bool
    """If not, the emptiest domain counts as empty, as under an anti-affinity or with too few domains."""


def divide(balances: Sequence[Balance], places: Places) -> tuple[list[Cell], dict[Bundle, Counter[Cell]]]:
    """Each place's cell, and each bundle's parcels by cell. As many parcels as the rules allow are given one."""
    keys = list(dict.fromkeys(balance.key for balance in balances))
    cells: list[Cell] = list(zip(*(places.domains(key) for key in keys), strict=True))
    bundles = list(dict.fromkeys(bundle for balance in balances for bundle in balance.bundles))
    program = IntegerProgram()
    parcels = _add_parcels(program, bundles, cells, places)
    for balance in balances:
        by_domain = defaultdict(list)
        for bundle in balance.bundles:
            for variable, cell in parcels[bundle].items():
                by_domain[cell[keys.index(balance.key)]].append(variable)
        _add_balance(program, balance, by_domain)
    divided: dict[Bundle, Counter[Cell]] = {bundle: Counter() for bundle in bundles}
    if (values := program.solve(_SECONDS)) is not None:
        for bundle in bundles:
            for variable, cell in parcels[bundle].items():
                divided[bundle][cell] += int(values[variable])
    return cells, {bundle: +counts for bundle, counts in divided.items()}


def _add_parcels(
    program: IntegerProgram, bundles: Sequence[Bundle], cells: Sequence[Cell], places: Places
) -> dict[Bundle, dict[int, Cell]]:
    """Variables for the parcels that go to each pool, and to each cell's paid room, which counts as one machine."""
    holds = np.array([places.each_holds(bundle.size, bundle.limit) for bundle in bundles])
    paid = defaultdict(list)
    for place in np.flatnonzero(~places.is_pool).tolist():
        paid[cells[place]].append(place)
    sources = [(cell, holds[:, group].sum(axis=1), 1, 0.0) for cell, group in paid.items()]
    # Prices are scaled to at most 1. A step down in priority outweighs any price, and a parcel left out any machine.
    priorities = sorted(set(places.priorities[places.is_pool]), reverse=True)
    for place in np.flatnonzero(places.is_pool).tolist():
        cost = (
            places.prices[place] / (places.prices.max() or 1) + 1e-3 + 10 * priorities.index(places.priorities[place])
        )
        sources.append((cells[place], holds[:, place], int(places.stock[place]), cost))
    reward = 10.0 * (len(priorities) + 1)

    parcels: dict[Bundle, dict[int, Cell]] = {bundle: {} for bundle in bundles}
    for cell, each, stock, cost in sources:
        filled = {program.variable(cost, stock): -1.0}
        for index in np.flatnonzero(each).tolist():
            variable = program.variable(-reward, len(bundles[index].parcels))
            parcels[bundles[index]][variable] = cell
            filled[variable] = 1 / each[index]
        program.require(filled, most=0)
    for bundle, variables in parcels.items():
        program.require(dict.fromkeys(variables, 1), most=len(bundle.parcels))
    return parcels


def _add_balance(program: IntegerProgram, balance: Balance, by_domain: Mapping[str | None, list[int]]) -> None:
    count = sum(len(bundle.parcels) for bundle in balance.bundles)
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
