"""Keeps small pods out of the room that is meant for large ones, where neither can be admitted or nominated.

Such pods choose the emptiest node, and a small one leaves too little there for a large one. So the nodes are released
with soft taints: the larger the pods whose room no nomination keeps, the more. A pod takes the node with the fewest
on which it fits.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from autoscaler.controllers.answers import require
from autoscaler.controllers.commands import Executor, UnrankNodes
from autoscaler.controllers.handover.spreads import has_spread
from autoscaler.controllers.index import ClusterIndex
from autoscaler.kube.cache import Change
from autoscaler.model import kinds
from autoscaler.model.clock import next_after
from autoscaler.model.marks import RANK_TAINTS
from autoscaler.model.pods import Pod
from autoscaler.providers.prices import estimate
from autoscaler.runtime.journal import Event
from autoscaler.runtime.runner import Controller


def rely_on_ranks(waiting: Iterable[tuple[Pod, str]]) -> bool:
    """Whether each of these pods shares its planned node with another of its spread.

    Nominations could then keep half of the room at most. And one whose pod is not tried first counts against the others
    of its spread, and drives them to other nodes. So none is made.
    """
    counts = Counter((pod.template, node) for pod, node in waiting if node)
    return all(count > 1 and has_spread(template) for (template, _), count in counts.items())


def rank_nodes(waiting: Iterable[tuple[Pod, str]]) -> dict[str, int]:
    """Takes pods with their planned nodes. Of those of one spread on one node, all but one have no nomination."""
    largest: dict[str, float] = {}
    for (template, node), count in Counter((pod.template, node) for pod, node in waiting if node).items():
        if count > 1 and has_spread(template):
            largest[node] = max(largest.get(node, 0.0), estimate(template.requests))
    sizes = sorted(set(largest.values()))
    step = min(1.0, len(RANK_TAINTS) / len(sizes)) if sizes else 0.0
    return {node: math.ceil(step * (sizes.index(size) + 1)) for node, size in largest.items()}


@dataclass(eq=False, kw_only=True)
class RankController(Controller):
    """Takes the soft taints off again, whichever leader set them."""

    activity = "unranking"
    needs_fresh_cache = False

    index: ClusterIndex
    executor: Executor
    hand_over_time: float
    _until: dict[str, float] = field(default_factory=dict)

    def notice(self, event: Change | Event) -> None:
        if isinstance(event, Change) and event.kind is kinds.NODE and self.index.ranked != self._until.keys():
            self.trigger.fire()

    async def reconcile(self, now: float) -> float:
        self._until = {name: self._until.get(name, now + self.hand_over_time) for name in self.index.ranked}
        if due := [name for name, until in self._until.items() if until <= now]:
            require(await self.executor.execute(UnrankNodes(due)))
        return next_after(now, *self._until.values())
