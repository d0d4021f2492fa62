"""How the daemon is doing, for its probes, metrics and status. Controllers write here; nothing they decide reads it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import structlog

from autoscaler.model.clock import Clock
from autoscaler.runtime.journal import Braked, Journal

_log = structlog.get_logger()

BRAKES = STALE_CACHE, OTHER_AUTOSCALER, CLUSTER_UNHEALTHY = "StaleCache", "OtherAutoscaler", "ClusterUnhealthy"


class Liveness:
    """By controller: since when it has been reconciling, and since when every reconcile has failed."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._busy_since: dict[str, float] = {}
        self._failing_since: dict[str, float] = {}

    @contextmanager
    def reconciling(self, activity: str) -> Iterator[None]:
        self._busy_since[activity] = self._clock.monotonic()
        try:
            yield
            self._failing_since.pop(activity, None)
        except Exception:
            self._failing_since.setdefault(activity, self._clock.monotonic())
            raise
        finally:
            del self._busy_since[activity]

    def failing_for(self, activity: str) -> float:
        now = self._clock.monotonic()
        return now - self._failing_since.get(activity, now)

    def overdue_for(self, activities: Collection[str] | None = None) -> float:
        """The longest that one of these controllers, or any, has been busy or failing."""
        times = (*self._busy_since.items(), *self._failing_since.items())
        now = self._clock.monotonic()
        return max((now - since for name, since in times if activities is None or name in activities), default=0.0)

    def problems(self, most_busy: float, most_failing: float) -> list[str]:
        now = self._clock.monotonic()
        stuck = [f"{name} is stuck" for name, since in self._busy_since.items() if now - since > most_busy]
        return stuck + [
            f"{name} keeps failing" for name in self._failing_since if self.failing_for(name) > most_failing
        ]

    def reset(self) -> None:
        self._failing_since.clear()


class Brakes:
    """What holds the whole daemon back, each with its message."""

    def __init__(self, journal: Journal) -> None:
        self.on: dict[str, str] = {}
        self._journal = journal

    def set(self, brake: str, message: str) -> None:
        """An empty message releases the brake."""
        was_on = self.on.pop(brake, None) is not None
        if message:
            self.on[brake] = message
        if was_on != bool(message):
            self._journal.record(Braked(brake=brake, message=message))

    def release_all(self) -> None:
        for brake in list(self.on):
            self.set(brake, "")


class Features:
    """The features that are off because a permission is missing."""

    def __init__(self) -> None:
        self._missing: set[tuple[str, str]] = set()

    @property
    def off(self) -> set[str]:
        return {feature for feature, _ in self._missing}

    def disable(self, feature: str, cause: object, request: str = "") -> None:
        """A feature that needs several kinds of request stays off until each refused one has worked."""
        if feature not in self.off:
            _log.warning("a feature is off", feature=feature, cause=str(cause))
        self._missing.add((feature, request))

    def enable(self, feature: str, request: str = "") -> None:
        self._missing.discard((feature, request))
