"""Narrows the clones that could be made down to the few that are worth a place in one plan."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.pools import Pool, declared_room
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.relaxation import Relaxation, TypeOption
from autoscaler.planning.state.sim_nodes import requests_of

_FEW = 8
_MOST_POURED = 40
_MOST_REMEMBERED = 200


class Shortlist:
    """It remembers its answers for as long as the offers stay the same, since most plans are for much the same pods."""

    def __init__(self) -> None:
        self._offers: Sequence[Pool] = ()
        self._answers: dict[object, list[Pool]] = {}

    def choose(self, cluster: ClusterState, offers: Sequence[Pool], loads: Iterable[Iterable[Pod]]) -> list[Pool]:
        """The offers that suit any of the `loads`. Each pattern gets its own, since another may reach its maximum."""
        if offers != self._offers or len(self._answers) > _MOST_REMEMBERED:
            self._offers, self._answers = offers, {}
        by_pattern = defaultdict(list)
        for offer in offers:
            by_pattern[offer.pattern].append(offer)
        chosen: dict[str, Pool] = {}
        for load in filter(None, map(_rounded, loads)):
            for pattern in by_pattern.keys() & cluster.templates.keys():
                daemons = requests_of(cluster.templates[pattern].node.running_pods)
                if (key := (pattern, *daemons.items(), frozenset(load.items()))) not in self._answers:
                    own = by_pattern[pattern]
                    rooms = ({n: have - daemons.get(n, 0) for n, have in declared_room(each).items()} for each in own)
                    options = [TypeOption([each], room, pattern) for each, room in zip(own, rooms, strict=True)]
                    relaxation = Relaxation([load], options, cluster.namespaces)
                    self._answers[key] = [own[option] for option in _worth_a_place(relaxation)]
                chosen |= {offer.name: offer for offer in self._answers[key]}
        return list(chosen.values())


def _rounded(pods: Iterable[Pod]) -> dict[PodTemplate, int]:
    counts = Counter(pod.template for pod in pods if not (pod.template.is_daemon or pod.is_finished))
    return {template: _to_three_bits(count) for template, count in counts.items()}


def _to_three_bits(count: int) -> int:
    step = 1 << max(0, count.bit_length() - 3)
    return step * math.ceil(count / step)


def _worth_a_place(relaxation: Relaxation) -> set[int]:
    """The best mix for the whole load, and the best type of each size for what that mix leaves over."""
    options = relaxation.undominated(range(len(relaxation.prices)))
    chosen = set(options)
    if len(options) > _FEW:
        served = relaxation.caps.any(axis=0)
        load, prices = relaxation.counts[0, served] @ relaxation.sizes[served], relaxation.prices
        shares = np.minimum(1, relaxation.rooms[:, load > 0] / load[load > 0])
        by_value = sorted(options, key=lambda option: -shares[option].min() / prices[option])
        best_of_size = {math.floor(math.log2(prices[option])): option for option in reversed(by_value)}
        holding_most = max(options, key=lambda option: shares[option].min())  # The cheapest, if several hold it all.
        chosen = {*best_of_size.values(), holding_most}
        # Each resource has its own best types, and a mix of those may beat any one type.
        rankings = [by_value, *(sorted(options, key=lambda each: -share[each] / prices[each]) for share in shares.T)]
        poured = sorted(chosen.union(*(ranking[: _MOST_POURED // len(rankings)] for ranking in rankings)))
        chosen |= {option for option, count in zip(poured, relaxation.pour(poured).machines, strict=True) if count}
        chosen.update(relaxation.cheapest_for_the_rest(chosen, options))
    if not relaxation.caps.any(axis=0).all():  # The scheduler has the last word on the pods that seem to fit nowhere.
        chosen.update(relaxation.rooms.argmax(axis=0).tolist())
    return chosen
