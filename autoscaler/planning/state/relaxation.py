"""What a load would cost on some machine types, if pods could be poured into fractions of machines.

It takes milliseconds, and so can compare thousands of types. It only proposes: a plan or a replay proves the choice.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from autoscaler.model.kinds import get_path
from autoscaler.model.pods import PodTemplate
from autoscaler.model.pools import Pool, declared_room
from autoscaler.model.quantities import Resources, total
from autoscaler.model.selectors import tolerates, wants_node
from autoscaler.planning.packing.fluid import pour
from autoscaler.planning.packing.problem import PLENTY, Bins, Bools, Floats, Ints, how_many_fit
from autoscaler.planning.state.constraints import canonical, one_to_a_host

_MOST_ITEMS = 60
# Sizes within such a ratio become one item, with the first ratio that leaves few enough.
_RATIOS = (1.001, 1.2, 1.5, 2.0, 4.0)

PodCounts = Mapping[PodTemplate, float]


class TypeOption(NamedTuple):
    """One machine type, in the pools of one or more zones."""

    pools: Sequence[Pool]
    room: Resources
    """For pods, beside the DaemonSets'."""
    kin: Hashable
    """Options with the same kin differ in no label or taint but the instance type."""


def suits(template: PodTemplate, pool: Pool) -> bool:
    """By the labels and taints that the pool declares."""
    return tolerates(template.spec, pool.taints) and wants_node(template.spec, "", pool.labels)


def room_beside(daemons: Collection[PodTemplate], pool: Pool) -> Resources:
    taken = total(daemon.requests for daemon in daemons if suits(daemon, pool))
    return {name: amount - taken.get(name, 0) for name, amount in declared_room(pool).items()}


class Pouring(NamedTuple):
    price: float
    machines: Floats
    """For each chosen option: the most that any sample needs."""
    takes: Bools
    """[chosen options, items]"""


class Relaxation:
    """Options are given by their index. Pods of nearly the same size that may use the same options are one item."""

    def __init__(
        self, samples: Sequence[PodCounts], options: Sequence[TypeOption], namespaces: Mapping[str, dict[str, str]]
    ) -> None:
        """`samples` are the load at several moments, and count equally."""
        templates = list(dict.fromkeys(template for sample in samples for template in sample))
        self.resources = sorted({"cpu", "memory"}.union(*(template.requests for template in templates)))
        self.prices: Floats = np.array([sum(p.price for p in each.pools) / len(each.pools) for each in options])
        self.rooms = self._vectors([each.room for each in options])
        sizes = self._vectors([template.requests for template in templates])
        counts = np.array([[sample.get(template, 0) for template in templates] for sample in samples], float)
        allowed = _allowed(templates, options)
        is_alone = [bool(one_to_a_host(template, namespaces)) for template in templates]
        items = _merged(sizes, [(each.tobytes(), alone) for each, alone in zip(allowed, is_alone, strict=True)])

        weights = counts.sum(axis=0) + 1e-9
        shape = len(items), len(self.resources)
        self.sizes = np.array([np.average(sizes[item], axis=0, weights=weights[item]) for item in items]).reshape(shape)
        self.counts = np.array([counts[:, item].sum(axis=1) for item in items]).reshape(-1, len(samples)).T
        """[samples, items]"""
        self.allowed: Bools = np.array([allowed[item[0]] for item in items], np.bool_).reshape(-1, len(options)).T
        """[options, items], whatever their size."""
        largest = np.array([sizes[item].max(axis=0) for item in items]).reshape(shape)
        # Workloads that are one item may share a host with each other.
        per_host = [round(weights[item].sum() / weights[item].max()) if is_alone[item[0]] else PLENTY for item in items]
        fitting = how_many_fit(self.rooms[:, None], self.sizes) * (how_many_fit(self.rooms[:, None], largest) > 0)
        self.caps: Ints = np.minimum(fitting, np.array(per_host, np.int64)) * self.allowed
        """[options, items]: the most that one machine takes."""

    def _vectors(self, amounts: Sequence[Resources]) -> Floats:
        rows = [[max(0, each.get(name, 0)) for name in self.resources] for each in amounts]
        return np.array(rows, float).reshape(len(amounts), len(self.resources))

    def undominated(self, among: Collection[int]) -> list[int]:
        """Less those that another beats: it costs no more, and has as much room for all that the load can use."""
        rooms = np.minimum(self.rooms, (self.counts @ self.sizes).max(axis=0))
        traits = np.hstack([rooms, np.minimum(self.caps, np.ceil(self.counts.max(axis=0)))])
        kept: list[int] = []
        for option in sorted(among, key=lambda option: (self.prices[option], *-self.rooms[option], option)):
            if self.caps[option].any() and not (traits[kept] >= traits[option]).all(axis=1).any():
                kept.append(option)
        return kept

    def cheapest_for_the_rest(self, chosen: Collection[int], among: Collection[int]) -> list[int]:
        """For each item that none of the `chosen` takes, the cheapest option that does, if any."""
        added: list[int] = []
        by_price = sorted(among, key=lambda option: self.prices[option])
        for item in np.argsort(self.caps[by_price].astype(np.bool_).sum(axis=0), kind="stable"):
            if not self.caps[[*chosen, *added], item].any():
                added += [option for option in by_price if self.caps[option, item]][:1]
        return added

    def pour(self, chosen: Sequence[int], prices: Floats | None = None) -> Pouring:
        """Of the items that any of them takes. `prices` are for all options, and count in place of theirs."""
        options = list(chosen)
        items = self.caps[options].any(axis=0)
        machines, takes = np.zeros(len(options)), np.zeros((len(options), len(self.sizes)), np.bool_)
        if not items.any():
            return Pouring(0.0, machines, takes)
        costs = (self.prices if prices is None else prices)[options]
        plenty = np.full(len(options), PLENTY)
        bins = Bins(self.rooms[options], self.caps[options][:, items], costs, plenty, plenty > 0)
        price = 0.0
        for counts in self.counts:
            if poured := pour(self.sizes[items], counts[items], bins):
                price, machines = price + poured.price, np.maximum(machines, poured.bins)
                takes[:, items] |= poured.amounts > 1e-7
        return Pouring(price / len(self.counts), machines, takes)


def _allowed(templates: Sequence[PodTemplate], options: Sequence[TypeOption]) -> list[Bools]:
    """For each template, the options whose labels and taints suit it."""
    by_rules: dict[bytes, Bools] = {}
    found = []
    for template in templates:
        spec = template.spec
        affinity = get_path(spec, "affinity", "nodeAffinity")
        rules = canonical((spec.get("nodeSelector"), affinity, spec.get("tolerations"), "resourceClaims" in spec))
        if rules not in by_rules:
            kins = range(len(options)) if b"instance-type" in rules else [each.kin for each in options]
            answers = {
                kin: any(
                    suits(template, pool) and bool(pool.devices or pool.memory or "resourceClaims" not in spec)
                    for pool in option.pools
                )
                for kin, option in dict(zip(kins, options, strict=True)).items()
            }
            by_rules[rules] = np.array([answers[kin] for kin in kins], np.bool_)
        found.append(by_rules[rules])
    return found


def _merged(sizes: Floats, kinds: Sequence[Hashable]) -> list[list[int]]:
    """Groups of rows. Those in one group are of one kind, and of about the same size."""
    groups: defaultdict[Hashable, list[int]] = defaultdict(list)
    for ratio in _RATIOS:
        groups.clear()
        steps = np.where(sizes > 0, np.ceil(np.log(np.maximum(sizes, 1)) / math.log(ratio)), -1)
        for row, kind in enumerate(kinds):
            groups[kind, steps[row].tobytes()].append(row)
        if len(groups) <= _MOST_ITEMS:
            break
    return list(groups.values())
