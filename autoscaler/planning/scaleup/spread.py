"""The arithmetic of a hard topology spread: which domains count, and how many pods each must and may get."""

from collections.abc import Mapping

from autoscaler.model.selectors import tolerates, wants_node
from autoscaler.planning.scaleup.pod_classes import PodClass
from autoscaler.planning.scaleup.topology import TopologyIndex
from autoscaler.planning.state.constraints import Spread

Quotas = dict[str, tuple[int, int]]
"""The least and the most, by domain."""


def counts_for(spread: Spread, pod_class: PodClass, topology: TopologyIndex) -> dict[str, int]:
    """The selected pods in each domain that the scheduler counts today."""
    spec, matching = pod_class.template.spec, topology.matching(spread.term)
    keys = {other.term.key for other in pod_class.constraints.spreads}
    counts: dict[str, int] = {}
    for node in topology.nodes.values():
        labels = node.labels
        if (
            keys <= labels.keys()
            and (not spread.honours_affinity or wants_node(spec, node.name, labels))
            and (not spread.honours_taints or (not node.is_closed and tolerates(spec, node.taints)))
        ):
            counts[labels[spread.term.key]] = counts.get(labels[spread.term.key], 0) + matching[node.name]
    return counts


def spread_quotas(
    spread: Spread, count: int, present: Mapping[str, int], paid: Mapping[str, int], possible: Mapping[str, int]
) -> Quotas:
    """`paid` and `possible` say how many more pods each domain holds, without and with new machines."""
    quotas = _level(spread, count, present, paid)
    if _held(quotas) >= count:
        return quotas
    # Every domain that the pods could use is opened, but for one so small that it would hold all the others back.
    unopened = sorted((domain for domain in possible if domain not in present), key=lambda domain: possible[domain])
    choices = [
        _level(spread, count, {**present, **dict.fromkeys(unopened[skipped:], 0)}, possible)
        for skipped in range(len(unopened) + 1)
    ]
    return max(choices, key=lambda quotas: min(count, _held(quotas)))


def _held(quotas: Quotas) -> int:
    return sum(most for _, most in quotas.values())


def _level(spread: Spread, count: int, present: Mapping[str, int], room: Mapping[str, int]) -> Quotas:
    """Raise the emptiest domain no further than it takes to let all the pods in."""

    def at(level: int) -> Quotas:
        return {
            domain: (max(0, level - have), max(0, min(level + spread.max_skew - have, room.get(domain, 0))))
            for domain, have in present.items()
        }

    if len(present) < max(1, spread.min_domains):
        return at(0)
    level, highest = min(present.values()), min(have + room.get(domain, 0) for domain, have in present.items())
    while level < highest and _held(at(level)) < count:
        level += 1
    return at(level)
