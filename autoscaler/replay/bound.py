"""The least that some pods could cost: poured into fractions of machines, the moment that they need them."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from autoscaler.model.nodes import Node
from autoscaler.model.pods import PodTemplate
from autoscaler.model.pools import Pool, declared_room
from autoscaler.model.quantities import Resources, total
from autoscaler.model.selectors import required_node_terms, tolerates, wants_node
from autoscaler.planning.packing.fluid import lower_bound
from autoscaler.planning.packing.problem import PLENTY, Bins
from autoscaler.planning.state.constraints import canonical


def _suits(template: PodTemplate, pool: Pool) -> bool:
    return tolerates(template.spec, pool.taints) and wants_node(template.spec, "", pool.labels)


def least_price(
    pods: Mapping[PodTemplate, int], pools: Collection[Pool], daemons: Collection[PodTemplate], others: Collection[Node]
) -> float | None:
    """Per hour, or None if the pods do not fit. Minimums and commitments are paid anyway, and `others` are free."""
    floor = sum(pool.price * max(pool.min_size, pool.prepaid) for pool in pools)
    groups: Counter[tuple[tuple[tuple[str, int], ...], tuple[bool, ...]]] = Counter()
    suited: dict[bytes, tuple[bool, ...]] = {}
    for template, count in pods.items():
        spec = template.spec
        rules = canonical((spec.get("tolerations"), spec.get("nodeSelector"), required_node_terms(spec)))
        if rules not in suited:
            suited[rules] = tuple(_suits(template, pool) for pool in pools)
        groups[tuple(sorted(template.requests.items())), suited[rules]] += count
    if not groups:
        return floor
    resources = sorted({name for requests, _ in groups for name, _ in requests})

    def vector(amounts: Resources) -> list[int]:
        return [amounts.get(name, 0) for name in resources]

    rooms = [vector(total(node.allocatable for node in others))]
    caps, prices, stock = [[PLENTY] * len(groups)], [0.0], [1]
    for index, pool in enumerate(pools):
        taken = total(daemon.requests for daemon in daemons if _suits(daemon, pool))
        room = vector({name: amount - taken.get(name, 0) for name, amount in declared_room(pool).items()})
        free = max(pool.min_size, pool.prepaid)
        for price, count in ((0.0, free), (pool.price, max(pool.max_size, pool.size) - free)):
            if count > 0:
                rooms, prices, stock = [*rooms, room], [*prices, price], [*stock, count]
                caps.append([PLENTY * suits[index] for _, suits in groups])
    bins = Bins(
        np.array(rooms, float), np.array(caps), np.array(prices), np.array(stock), np.ones(len(rooms), np.bool_)
    )
    sizes = np.array([vector(dict(requests)) for requests, _ in groups], float)
    poured = lower_bound(sizes, np.array(list(groups.values())), bins)
    return None if poured is None else floor + poured
