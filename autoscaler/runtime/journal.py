"""What the daemon did, as typed values. Logs, events, metrics and the decision log all subscribe here."""

from collections.abc import Callable
from functools import partial

import msgspec
import structlog

from autoscaler.model.plan import Plan
from autoscaler.model.pods import Pod
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Reason
from autoscaler.model.snapshot import Snapshot

_log = structlog.get_logger()


class Event(msgspec.Struct, frozen=True):
    """The base of all that follow. Their names are those in the log and in the decision log."""


class Planned(Event, frozen=True):
    """A round has ended. Nodes that a timer still holds stand in `plan.kept`, not in `plan.remove`."""

    plan: Plan
    pools: list[Pool]
    snapshot: Snapshot
    seconds: float
    quick: bool
    """Made for pending pods only. What it says about removals is carried over from the last scale-down plan."""
    unneeded: frozenset[str] = frozenset()
    """The nodes that could go, whether or not their time is up."""


class Bought(Event, frozen=True):
    plan: str
    pool: Pool
    """As it was before."""
    count: int
    purpose: str
    pods: list[Pod]


class BackedOff(Event, frozen=True):
    plan: str
    """The plan that bought what failed, if it is known."""
    pool: Pool
    code: str
    """The cloud's error code, `Timeout`, or `Unused` when new nodes do not take the pods they were bought for."""
    message: str
    until: float
    pods: list[Pod]


class GangBackedOff(Event, frozen=True):
    """Pods that need all of their machines or none cannot have them all. Those that have come are given back."""

    gang: str
    nodes: list[str]
    message: str
    until: float
    pods: list[Pod]


class Withdrawn(Event, frozen=True):
    pool: Pool
    machines: list[str]


class Cloned(Event, frozen=True):
    pool: Pool
    pattern: str
    instance_type: str


class CloneDeleted(Event, frozen=True):
    pool: Pool


class Joined(Event, frozen=True):
    """A machine that we bought has registered its Node."""

    plan: str
    pool: Pool
    machine: str
    node: str
    seconds: float
    """Since the purchase."""


class Held(Event, frozen=True):
    node: str


class Released(Event, frozen=True):
    nodes: list[str]


class Admitted(Event, frozen=True):
    """A pod has got the toleration for a held node."""

    plan: str
    pod: Pod
    node: str
    """Empty if it may use them all, because of its priority."""


class NotAdmitted(Event, frozen=True):
    """The API server has refused those tolerations, so these pods are nominated instead."""

    pods: list[Pod]
    cause: str


class Retried(Event, frozen=True):
    """A pod has stayed pending although its planned node has room for it. The scheduler is made to try again."""

    pod: Pod
    node: str
    refusal: str
    """What the scheduler said at its last try."""


class Nominated(Event, frozen=True):
    plan: str
    pod: Pod
    node: str


class Landed(Event, frozen=True):
    """A pod that we admitted or nominated is bound, to `pod.node`."""

    pod: Pod
    planned_node: str
    seconds: float
    """Since then."""


class NominationEnded(Event, frozen=True):
    """A pod is still pending, and no longer planned for the node that we had nominated."""

    pod: Pod


class DrainProgressed(Event, frozen=True):
    plan: str
    nodes: list[str]
    phase: str
    """`ended` once no node is left."""


class DrainStarted(Event, frozen=True):
    plan: str
    node: str
    cause: str
    pods: int


class Detached(Event, frozen=True):
    """A pod has been taken from its ReplicaSet, so that its successor starts before it stops."""

    pod: Pod


class Reattached(Event, frozen=True):
    pod: Pod


class Evicted(Event, frozen=True):
    plan: str
    pod: Pod
    gap: str = ""
    """In words, if it was a single replica whose successor could not start first."""


class DrainUndone(Event, frozen=True):
    plan: str
    node: str
    reason: Reason
    pod: Pod | None = None
    """The pod that could not be evicted."""


class Removed(Event, frozen=True):
    plan: str
    pool: Pool
    machine: str
    node: str
    cause: str
    """As in `Removal.cause`."""
    never_used: bool


class ReplacementEnded(Event, frozen=True):
    plan: str
    problem: str
    """Empty when it was carried out in full."""


class Braked(Event, frozen=True):
    brake: str
    """`StaleCache`, `OtherAutoscaler` or `ClusterUnhealthy`. What stops one pool stands in the Pool."""
    message: str
    """Empty when the brake is released."""


class Reconfigured(Event, frozen=True):
    """New settings or prices apply."""

    source: str
    """The ConfigMap, or the price file."""


class SettingsRefused(Event, frozen=True):
    source: str
    message: str


class Leading(Event, frozen=True):
    leader: bool


class Errored(Event, frozen=True):
    activity: str
    """One of a few fixed words."""
    error: Exception


class Journal:
    def __init__(self) -> None:
        self._subscribers: list[Callable[[Event], None]] = []

    def subscribe(self, callback: Callable[[Event], None]) -> Callable[[], None]:
        """The callback must not block. Returns the function that unsubscribes."""
        self._subscribers.append(callback)
        return partial(self._subscribers.remove, callback)

    def record(self, event: Event) -> None:
        for callback in list(self._subscribers):
            try:
                callback(event)
            except Exception:
                _log.exception("a subscriber failed", of=type(event).__name__)
