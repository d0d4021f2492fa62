"""When each pod is let onto its held node. Its toleration earns it a try, and a try that fails costs it a backoff.

So a pod is admitted once that try can succeed: when its node has started, and its spread has come to that domain.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

from autoscaler.controllers.destinations import Destinations
from autoscaler.controllers.handover.spreads import count_placed, has_spread, in_spread_order
from autoscaler.controllers.index import ClusterIndex
from autoscaler.model.clock import next_after
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.snapshot import Snapshot

# A node that takes longer than this to start outlasts the backoff. Its pods then need no daemon to land.
_QUICK_START = 5.0
# Once its node has started, a pod waits no longer than this for the rest of its spread.
_LONGEST_WAIT = 10.0


@dataclass(eq=False)
class Turns:
    live: Snapshot
    index: ClusterIndex
    destinations: Destinations

    _held_since: dict[str, float] = field(default_factory=dict)
    _started_since: dict[str, float] = field(default_factory=dict)

    def follow(self, now: float) -> float:
        """Call it when a held node has changed. Returns when time alone gives further pods their turn."""
        started = (name for name in self.index.held if self.destinations.has_started(self.live.nodes[name]))
        self._held_since = {name: self._held_since.get(name, now) for name in self.index.held}
        self._started_since = {name: self._started_since.get(name, now) for name in started}
        starting = (since for name, since in self._held_since.items() if name not in self._started_since)
        waits = (since + _LONGEST_WAIT for since in self._started_since.values())
        return next_after(now, *(since + _QUICK_START for since in starting), *waits)

    def due(self, places: Mapping[str, str], now: float) -> Iterator[list[Pod]]:
        """Of the pods with these planned nodes, those whose turn it is. The pods of one list must go in its order.

        Such a list also has the spread's pods for open nodes, since the others may have to wait for them.
        """
        spreads: defaultdict[PodTemplate, list[Pod]] = defaultdict(list)
        for key, name in sorted(places.items()):
            if has_spread((pod := self.live.pods[key]).template):
                spreads[pod.template].append(pod)
            elif name in self._started_since or now >= self._held_since.get(name, now) + _QUICK_START:
                yield [pod]
        placed = cache(lambda: count_placed(self.live))
        homeless = {self.live.pods[key].template for key in self.destinations.without_node()} if spreads else set()
        for template, pods in spreads.items():
            ready = [pod for pod in self.index.in_queue_order(pods) if self._is_usable(places[pod.key])]
            waiting = [pod for pod in ready if self._awaits_admission(pod, places[pod.key])]
            if not waiting:
                continue
            waiting_keys = {pod.key for pod in waiting}
            ready.sort(key=lambda pod: pod.key in waiting_keys)  # Those that are on their way come first.
            is_overdue = any(now >= self._started_since[places[pod.key]] + _LONGEST_WAIT for pod in waiting)
            is_complete = is_overdue or (len(ready) == len(pods) and template not in homeless)
            yield list(in_spread_order(ready, places, self.live, placed, is_complete=is_complete))

    def _is_usable(self, name: str) -> bool:
        if name in self._held_since:
            return name in self._started_since
        return not self.destinations.is_upcoming(name)

    def _awaits_admission(self, pod: Pod, name: str) -> bool:
        return name in self._held_since and not pod.is_admitted(self.live.nodes[name].hold)
