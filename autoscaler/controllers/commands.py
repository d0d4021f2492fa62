"""Everything that a controller can ask to be done. Only an executor writes to a cluster."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from autoscaler.controllers.drains import Drain
from autoscaler.model.kinds import Obj
from autoscaler.model.plan import Purchase
from autoscaler.model.pods import Pod
from autoscaler.model.pools import Pool
from autoscaler.providers.protocol import Confirm
from autoscaler.providers.state import PoolState, Replacement
from autoscaler.reporting.journal import Event

_NOMINATING = "moving pods to their planned nodes"
_REMOVING = "removing nodes"


@dataclass(frozen=True)
class Command:
    feature: ClassVar[str] = "changing the size of pools"
    """What is off if we lack the permission for it."""


@dataclass(frozen=True)
class Buy(Command):
    plan: str
    pool: Pool
    purchases: Sequence[Purchase]
    pods: list[Pod]
    total_size: int
    """Of all pools before this purchase, as the plan has it. If it is larger by now, limits may no longer hold."""
    replacement: Replacement | None = None


@dataclass(frozen=True)
class UpdateState(Command):
    pool: Pool
    change: Callable[[PoolState], PoolState]
    then: Event | None = None
    """Recorded once the state is stored."""


@dataclass(frozen=True)
class Withdraw(Command):
    """Take back machines that never became usable."""

    pool: Pool
    machines: list[str]
    confirm: Confirm


@dataclass(frozen=True)
class ForceDeletion(Command):
    pool: Pool


@dataclass(frozen=True)
class StartDrain(Command):
    drain: Drain
    next_in_line: set[str]


@dataclass(frozen=True)
class Evict(Command):
    feature = "removing nodes that have pods"
    plan: str
    pod: Pod
    grace_period: int


@dataclass(frozen=True)
class DeleteMachine(Command):
    feature = _REMOVING
    pool: Pool
    machine: str
    confirm: Confirm


@dataclass(frozen=True)
class NodeMarks:
    """The marks of scale-down that one node should have."""

    pool: str
    taints: frozenset[str]
    unneeded_since: str | None


@dataclass(frozen=True)
class MarkNodes(Command):
    """Call off the deletions that were prepared in some pools, and then set marks. Deleted nodes keep theirs."""

    feature = _REMOVING
    nodes: Mapping[str, NodeMarks]
    cancel_in: Collection[str]


@dataclass(frozen=True)
class AnnotateNode(Command):
    feature = _NOMINATING
    node: str
    annotations: Mapping[str, str | None]


@dataclass(frozen=True)
class AnnotateMachine(Command):
    machine: str
    plan: str
    then: Event


@dataclass(frozen=True)
class Nominate(Command):
    """Raises Refused if the pod has changed. An empty `node` clears the nomination."""

    feature = _NOMINATING
    pod: Pod
    node: str


@dataclass(frozen=True)
class PatchReservationStatus(Command):
    feature = "the status of reservations"
    reservation: Obj
    status: Obj


class Executor(Protocol):
    async def execute(self, command: Command) -> None:
        """Returns once the cache shows the result. Raises Refused if the command is outdated, or ClusterError."""
