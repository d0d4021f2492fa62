"""What the daemon did, as typed values. Logs, events, metrics and the decision log all subscribe here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import structlog

from autoscaler.model.plan import Plan
from autoscaler.model.pods import Pod
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Reason
from autoscaler.model.snapshot import Snapshot

_log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True)
class Planned:
    """A round has ended. Nodes that a timer still holds stand in `plan.kept`, not in `plan.remove`."""

    plan: Plan
    pools: list[Pool]
    snapshot: Snapshot
    seconds: float
    quick: bool
    """Made for waiting pods only. What it says about shrinking is carried over from the last full round."""
    unneeded: frozenset[str] = frozenset()
    """The nodes that could go, whether or not their time is up."""


@dataclass(frozen=True, kw_only=True)
class Bought:
    plan: str
    pool: Pool
    """As it was before."""
    count: int
    purpose: str
    pods: list[Pod]


@dataclass(frozen=True, kw_only=True)
class BackedOff:
    plan: str
    """The plan that bought what failed, if it is known."""
    pool: Pool
    code: str
    """The cloud's error code, `Timeout`, or `Unused` when new nodes do not take the pods they were bought for."""
    message: str
    until: float
    pods: list[Pod]


@dataclass(frozen=True, kw_only=True)
class Withdrawn:
    pool: Pool
    machines: list[str]


@dataclass(frozen=True, kw_only=True)
class Joined:
    """A machine that we bought has registered its Node."""

    plan: str
    pool: Pool
    machine: str
    node: str
    seconds: float
    """Since the purchase."""


@dataclass(frozen=True, kw_only=True)
class Nominated:
    plan: str
    pod: Pod
    node: str


@dataclass(frozen=True, kw_only=True)
class Landed:
    """A pod that we nominated is bound, to `pod.node`."""

    pod: Pod
    planned_node: str
    seconds: float
    """Since it was first nominated."""


@dataclass(frozen=True, kw_only=True)
class DrainStarted:
    plan: str
    node: str
    cause: str
    pods: int


@dataclass(frozen=True, kw_only=True)
class Evicted:
    plan: str
    pod: Pod


@dataclass(frozen=True, kw_only=True)
class DrainUndone:
    plan: str
    node: str
    reason: Reason
    pod: Pod | None = None
    """The pod that could not be evicted."""


@dataclass(frozen=True, kw_only=True)
class Removed:
    plan: str
    pool: Pool
    machine: str
    node: str
    cause: str
    """As in `Removal.cause`."""
    never_used: bool


@dataclass(frozen=True, kw_only=True)
class ReplacementEnded:
    plan: str
    problem: str
    """Empty when it was carried out in full."""


@dataclass(frozen=True, kw_only=True)
class Braked:
    brake: str
    """`StaleCache`, `OtherAutoscaler` or `ClusterUnhealthy`. What stops one pool stands in the Pool."""
    message: str
    """Empty when the brake is released."""


@dataclass(frozen=True, kw_only=True)
class Leading:
    leader: bool


@dataclass(frozen=True, kw_only=True)
class Errored:
    activity: str
    """One of a few fixed words."""
    error: Exception


Event = (
    Planned
    | Bought
    | BackedOff
    | Withdrawn
    | Joined
    | Nominated
    | Landed
    | DrainStarted
    | Evicted
    | DrainUndone
    | Removed
    | ReplacementEnded
    | Braked
    | Leading
    | Errored
)


class Journal:
    def __init__(self) -> None:
        self._subscribers: list[Callable[[Event], None]] = []

    def subscribe(self, callback: Callable[[Event], None]) -> Callable[[], None]:
        """The callback must not block. Returns the function that unsubscribes."""
        self._subscribers.append(callback)
        return partial(self._subscribers.remove, callback)

    def record(self, happening: Event) -> None:
        for callback in list(self._subscribers):
            try:
                callback(happening)
            except Exception:
                _log.exception("a subscriber failed", happening=type(happening).__name__)
