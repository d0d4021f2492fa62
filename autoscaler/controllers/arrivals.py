"""The pods that have come lately. They are our only guess at the pods to come."""

from collections import deque
from collections.abc import Callable
from itertools import takewhile

from autoscaler.kube.cache import Change
from autoscaler.model.pods import Pod
from autoscaler.model.snapshot import Snapshot
from autoscaler.runtime.current import CurrentSettings

_MEMORY = 3600.0
_MOST_KEPT = 2000
# A machine is bought with room for as many pods as came in this time, and an empty one is spare for this many.
_GROWTH_TIME = 30 * 60.0
_MOST_EXPECTED = 200
_SPARE_FOR = 8
_LEAST_MINUTES = 3


class Arrivals:
    """A new leader starts from the pods that are there, and so knows none that have ended already."""

    def __init__(self, live: Snapshot, is_successor: Callable[[Pod], bool], settings: CurrentSettings) -> None:
        """The successors of the pods that we move are no new load."""
        self._live, self._is_successor, self._settings = live, is_successor, settings
        workloads = (pod for pod in live.pods.values() if not pod.template.is_daemon)
        self._pods = deque(sorted(workloads, key=lambda pod: (pod.created, pod.key)), maxlen=_MOST_KEPT)

    def notice(self, change: Change) -> None:
        pod = change.new
        if change.old is None and isinstance(pod, Pod) and not (pod.template.is_daemon or self._is_successor(pod)):
            self._pods.append(pod)

    def to_buy_for(self, now: float) -> list[Pod]:
        """Those that still run. Pods that end within minutes would not fill a machine."""
        seconds = min(_GROWTH_TIME, self._settings.timing.settling_time)
        latest = (self._live.pods.get(pod.key) for pod in self._since(now - seconds))
        running = [pod for pod in latest if pod and pod.node and not (pod.is_finished or pod.deleted)]
        return _stream(running)[:_MOST_EXPECTED]

    def to_keep_room_for(self, now: float) -> list[Pod]:
        return _stream(self._since(now - _MEMORY))[:_SPARE_FOR]

    def _since(self, moment: float) -> list[Pod]:
        """Newest first."""
        return list(takewhile(lambda pod: pod.created >= moment, reversed(self._pods)))


def _stream(pods: list[Pod]) -> list[Pod]:
    """A deployment or two say nothing of what follows, so they are no stream.

    For the same reason, the busiest minute counts only for as many pods as the next busiest.
    """
    minutes: list[list[Pod]] = []
    for pod in pods:
        if not minutes or pod.created <= minutes[-1][0].created - 60:
            minutes.append([])
        minutes[-1].append(pod)
    if len(minutes) < _LEAST_MINUTES:
        return []
    usual = sorted(map(len, minutes))[-2]
    return [pod for minute in minutes for pod in minute[:usual]]
