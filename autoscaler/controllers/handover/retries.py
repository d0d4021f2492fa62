"""Notices a pod that stays pending although its planned node is there, and makes the scheduler try it again.

The scheduler tries a refused pod again only after an event that it takes for relevant, or after five minutes. Before
Kubernetes 1.31, the binding of another pod of the same spread is not such an event.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain

from autoscaler.controllers.answers import Answer, require_if_permitted
from autoscaler.controllers.commands import Executor, Retry
from autoscaler.controllers.destinations import Destinations
from autoscaler.controllers.handover.admission import Refusals
from autoscaler.controllers.handover.spreads import count_placed, in_spread_order
from autoscaler.controllers.index import ClusterIndex
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.kube.writes import for_each
from autoscaler.model.clock import NEVER, Clock
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.runtime.journal import Event, Planned, Retried
from autoscaler.runtime.runner import Controller

# The scheduler's longest backoff is 10 seconds. A pod that is changed sooner is tried later, and out of order.
_QUIET = 10.5
# A scheduler that keeps trying pods is working through its queue, and is left alone for this long.
_PATIENCE = 60.0
_LONGEST_PAUSE = 300.0


@dataclass
class _Wait:
    since: float
    """When the pod's node was there, or when it was last retried."""
    tries: int = 0


@dataclass(eq=False, kw_only=True)
class RetryController(Controller):
    activity = "retrying"

    clock: Clock
    cache: ClusterCache
    index: ClusterIndex
    destinations: Destinations
    refusals: Refusals
    executor: Executor

    _waits: dict[str, _Wait] = field(default_factory=dict)
    _last_verdict: float = 0.0
    """When the scheduler last bound one of these pods, or refused it in other words."""

    def notice(self, event: Change | Event) -> None:
        if isinstance(event, Planned) and event.quick:
            self.trigger.fire()
        elif isinstance(event, Change) and event.key in self._waits and _verdict(event.old) != _verdict(event.new):
            self._last_verdict = self.clock.now()

    async def reconcile(self, now: float) -> float:
        places = self.destinations.by_pod()
        self._waits = {key: self._waits.get(key) or _Wait(now) for key in places if self._has_room(key, places[key])}
        if not self._waits:
            return NEVER
        if now < (due := min(map(self._due, self._waits.values()))):
            return due
        keys = [key for key, wait in self._waits.items() if not wait.tries or self._due(wait) <= now]
        answers = await for_each(self._decide(keys, places, now), self._execute)
        require_if_permitted(*chain.from_iterable(answers))
        return now + _QUIET

    def _has_room(self, key: str, name: str) -> bool:
        pod, hold = self.cache.live.pods[key], self.cache.live.nodes[name].hold
        is_preempting = pod.nominated and pod.nominated not in self.index.awaiting_pods
        return not (self.destinations.is_upcoming(name) or is_preempting or (hold and not pod.is_admitted(hold)))

    def _due(self, wait: _Wait) -> float:
        earliest = wait.since + min(_QUIET * 2 ** min(max(0, wait.tries - 1), 9), _LONGEST_PAUSE)
        return max(earliest, min(self._last_verdict + _QUIET, wait.since + _PATIENCE))

    def _decide(self, keys: Sequence[str], places: Mapping[str, str], now: float) -> Iterator[list[Retry]]:
        """One list for each kind of pod, in an order in which they can be bound."""
        live = self.cache.live
        alike: defaultdict[PodTemplate, list[Pod]] = defaultdict(list)
        for key in keys:
            alike[live.pods[key].template].append(live.pods[key])
        later = (places.keys() - self._waits.keys()).union(self.destinations.without_node())
        incomplete = {live.pods[key].template for key in later}
        placed = cache(lambda: count_placed(live))
        for template, pods in alike.items():
            retries = []
            for pod in in_spread_order(pods, places, live, placed, is_complete=template not in incomplete):
                wait = self._waits[pod.key]
                wait.since, wait.tries = now, wait.tries + 1
                event = Retried(pod=pod, node=places[pod.key], refusal=pod.refusal)
                retries.append(Retry(pod, by_toleration=self.refusals.can_admit(pod), then=event))
            yield retries

    async def _execute(self, retries: Sequence[Retry]) -> list[Answer[object]]:
        return [await self.executor.execute(retry) for retry in retries]


def _verdict(pod: object) -> tuple[str, str] | None:
    return (pod.node, pod.refusal) if isinstance(pod, Pod) else None
