"""What a controller is, and what it is given."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import structlog

from autoscaler.controllers.journal import Braked, Errored, Journal, Planned
from autoscaler.controllers.marks import lacks_permission
from autoscaler.controllers.timing import Timing
from autoscaler.kube.cache import ClusterCache
from autoscaler.kube.client import Client
from autoscaler.model.options import Options
from autoscaler.planning.planner import Planner
from autoscaler.providers.mcm.provider import McmProvider

_log = structlog.get_logger()


@dataclass(kw_only=True)
class Context:
    options: Options
    timing: Timing
    target: Client
    """Its writes, like the provider's, fail unless this replica leads."""
    cache: ClusterCache
    provider: McmProvider
    planner: Planner
    """For all slow work."""
    quick_planner: Planner
    """For waiting pods alone, so that they never queue behind that."""
    status_config_map: str = ""
    """`namespace/name`, or empty to write none."""
    journal: Journal = field(default_factory=Journal)

    latest: Planned | None = None
    """The published plan. None on a standby, and before the first round."""
    leader: bool = False
    brakes: dict[str, str] = field(default_factory=dict)
    disabled: dict[str, str] = field(default_factory=dict)
    """Features that a missing permission turns off, and why."""
    busy_since: dict[str, float] = field(default_factory=dict)
    failing_since: dict[str, float] = field(default_factory=dict)

    def publish(self, planned: Planned) -> None:
        self.latest = planned
        self.journal.record(planned)

    def brake(self, name: str, message: str) -> None:
        """An empty message releases the brake."""
        if bool(message) != (name in self.brakes):
            self.journal.record(Braked(brake=name, message=message))
        self.brakes.pop(name, None)
        if message:
            self.brakes[name] = message

    def disable(self, feature: str, cause: object) -> None:
        if feature not in self.disabled:
            _log.warning("a feature is off", feature=feature, cause=str(cause))
        self.disabled[feature] = str(cause)

    async def wait_until_fresh(self) -> None:
        while problems := self.cache.problems():
            self.brake("StaleCache", next(iter(problems.values())))
            await asyncio.sleep(0.2)
        self.brake("StaleCache", "")

    @contextmanager
    def attempt(self, activity: str) -> Iterator[None]:
        """One round of work. Liveness sees how long it takes, and an error is recorded instead of raised."""
        self.busy_since[activity] = time.monotonic()
        try:
            yield
            self.failing_since.pop(activity, None)
            self.disabled.pop(activity, None)
        except Exception as error:
            if lacks_permission(error):
                self.disable(activity, error)
            self.failing_since.setdefault(activity, time.monotonic())
            self.journal.record(Errored(activity=activity, error=error))
        finally:
            self.busy_since.pop(activity, None)


Controller = Callable[[Context], Coroutine[Any, Any, None]]
"""Started once when this replica becomes the leader, with synced caches, and cancelled when it stops leading."""
