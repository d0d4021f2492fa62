"""The pods that have come lately. They are our only guess at the pods to come."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import NamedTuple

from autoscaler.kube.cache import Change
from autoscaler.model.pods import Pod
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.workloads import workload_of
from autoscaler.runtime.current import CurrentSettings

MEMORY = 2 * 3600.0
"""A pod that came longer ago says nothing of the next."""
_MOST_KEPT = 2000
# A machine is bought with room for as many pods as came in this many unneeded times.
_GROWTH_TIMERS = 4
_MOST_EXPECTED = 200
# An empty node is spare for this many of the latest pods.
_SPARE_FOR = 4
_LEAST_MINUTES = 3


class _Arrival(NamedTuple):
    pod: Pod
    workload: str


class Arrivals:
    """A new leader starts from the pods that are there, and so knows none that have ended already."""

    def __init__(self, live: Snapshot, is_successor: Callable[[Pod], bool], settings: CurrentSettings) -> None:
        """The successors of the pods that we move are no new load."""
        self._live, self._is_successor, self._settings = live, is_successor, settings
        self._arrivals: deque[_Arrival] = deque()
        self._growth: dict[str, dict[str, None]] = {}
        """By workload: the UIDs of the arrivals that have made it larger, unlike those of a rollout. Oldest first."""
        workloads = (pod for pod in live.pods.values() if not pod.template.is_daemon)
        for pod in sorted(workloads, key=lambda pod: (pod.created, pod.key))[-_MOST_KEPT:]:
            self._add(pod)

    def notice(self, change: Change) -> None:
        pod = change.old or change.new
        if not isinstance(pod, Pod) or pod.template.is_daemon:
            return
        if change.old is None and not self._is_successor(pod):
            self._add(pod)
        elif change.new is None and (added := self._growth.get(self._workload_of(pod))):
            added.popitem()

    def _add(self, pod: Pod) -> None:
        self._arrivals.append(arrival := _Arrival(pod, self._workload_of(pod)))
        self._growth.setdefault(arrival.workload, {})[pod.uid] = None
        if len(self._arrivals) > _MOST_KEPT:
            oldest = self._arrivals.popleft()
            added = self._growth.get(oldest.workload, {})
            added.pop(oldest.pod.uid, None)
            if not added:
                self._growth.pop(oldest.workload, None)

    def _workload_of(self, pod: Pod) -> str:
        return workload_of(pod.template, self._live) or pod.key

    def to_buy_for(self, now: float) -> list[Pod]:
        """Those that have added to the load, and still run. Pods that end within minutes would not fill a machine."""
        recent = self._since(now - min(MEMORY, _GROWTH_TIMERS * self._settings.timing.settling_time))
        latest = (self._live.pods.get(pod.key) for pod, workload in recent if pod.uid in self._growth.get(workload, ()))
        running = [pod for pod in latest if pod and pod.node and not (pod.is_finished or pod.deleted)]
        return _stream(running)[:_MOST_EXPECTED]

    def to_keep_room_for(self, now: float) -> list[Pod]:
        return _stream([pod for pod, _ in self._since(now - MEMORY)])[:_SPARE_FOR]

    def _since(self, moment: float) -> Iterator[_Arrival]:
        """Newest first."""
        return takewhile(lambda arrival: arrival.pod.created >= moment, reversed(self._arrivals))


def _stream(pods: list[Pod]) -> list[Pod]:
    """A deployment or two say nothing of what follows, so they are no stream.

    For the same reason, the two busiest minutes count only for as many pods as the third.
    """
    minutes: list[list[Pod]] = []
    for pod in pods:
        if not minutes or pod.created <= minutes[-1][0].created - 60:
            minutes.append([])
        minutes[-1].append(pod)
    if len(minutes) < _LEAST_MINUTES:
        return []
    usual = sorted(map(len, minutes))[-_LEAST_MINUTES]
    return [pod for minute in minutes for pod in minute[:usual]]
