"""The least that some pods could cost: poured into fractions of machines, the moment that they need them."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import numpy as np
from msgspec.structs import replace

from autoscaler.model.nodes import Node
from autoscaler.model.pods import PodTemplate
from autoscaler.model.pools import Pool, declared_room
from autoscaler.model.quantities import total
from autoscaler.model.selectors import required_node_terms
from autoscaler.planning.packing.fluid import lower_bound
from autoscaler.planning.packing.problem import PLENTY, Bins
from autoscaler.planning.state.constraints import canonical
from autoscaler.planning.state.relaxation import room_beside, suits

_MANY = 1000

_Group = tuple[tuple[tuple[str, int], ...], tuple[bool, ...]]
"""What some pods request, and which pools suit them."""


def best_for_their_price(offers: Collection[Pool], daemons: Collection[PodTemplate]) -> Iterator[Pool]:
    """Of each pattern's offers, those that no other beats in room for the money. They stand for all the others.

    Each is made so large that any pod fits, since it may be a larger and dearer type that takes the pod.
    """
    for pattern in {offer.pattern for offer in offers}:
        own = [offer for offer in offers if offer.pattern == pattern]
        rooms = [room_beside(daemons, offer) for offer in own]
        names = sorted({name for room in rooms for name in room})
        values = np.array(
            [[room.get(name, 0) / each.price for name in names] for each, room in zip(own, rooms, strict=True)]
        )
        kept: list[int] = []
        for index in np.lexsort(-values.T):
            if not (values[kept] >= values[index]).all(axis=1).any():
                kept.append(index)
                capacity = {name: _MANY * max(0, amount) for name, amount in rooms[index].items()}
                daemons_share = {name: room - rooms[index][name] for name, room in declared_room(own[index]).items()}
                scaled = total([capacity, daemons_share])
                yield replace(own[index], capacity=scaled, reserved={}, price=_MANY * own[index].price)


class Bound:
    """For one set of pools and DaemonSets. Minimums and commitments are paid anyway, and `others` are free."""

    def __init__(self, pools: Collection[Pool], daemons: Collection[PodTemplate], others: Collection[Node]) -> None:
        self._pools = pools
        self._floor = sum(pool.price * max(pool.min_size, pool.prepaid) for pool in pools)
        self._free_room = total(node.allocatable for node in others)
        self._rooms = [room_beside(daemons, pool) for pool in pools]
        self._suited: dict[bytes, tuple[bool, ...]] = {}
        self._last: tuple[object, float | None] = None, None

    def least_price(self, pods: Mapping[PodTemplate, int], sizes: Mapping[str, int]) -> float | None:
        """Per hour, or None if the pods do not fit. A pool may have more machines than its maximum, by `sizes`."""
        groups: Counter[_Group] = Counter()
        for template, count in pods.items():
            groups[tuple(sorted(template.requests.items())), self._pools_for(template)] += count
        limits = [max(pool.max_size, sizes.get(pool.name, 0)) for pool in self._pools]
        if self._last[0] != (groups, limits):
            poured = self._pour(groups, limits) if groups else 0.0
            self._last = (groups, limits), None if poured is None else self._floor + poured
        return self._last[1]

    def _pools_for(self, template: PodTemplate) -> tuple[bool, ...]:
        spec = template.spec
        rules = canonical((spec.get("tolerations"), spec.get("nodeSelector"), required_node_terms(spec)))
        if rules not in self._suited:
            self._suited[rules] = tuple(suits(template, pool) for pool in self._pools)
        return self._suited[rules]

    def _pour(self, groups: Mapping[_Group, int], limits: list[int]) -> float | None:
        resources = sorted({name for requests, _ in groups for name, _ in requests})
        rooms, caps, prices, stock = [self._free_room], [[PLENTY] * len(groups)], [0.0], [1]
        for index, pool in enumerate(self._pools):
            free = max(pool.min_size, pool.prepaid)
            for price, count in ((0.0, free), (pool.price, limits[index] - free)):
                if count > 0:
                    rooms, prices, stock = [*rooms, self._rooms[index]], [*prices, price], [*stock, count]
                    caps.append([PLENTY * suited[index] for _, suited in groups])
        requests = [dict(requests) for requests, _ in groups]
        room_table, size_table = (
            np.array([[each.get(name, 0) for name in resources] for each in rows], float) for rows in (rooms, requests)
        )
        bins = Bins(room_table, np.array(caps), np.array(prices), np.array(stock), np.ones(len(rooms), np.bool_))
        return lower_bound(size_table, np.array(list(groups.values())), bins)
