"""Everything that a controller can ask to be done. Only an executor writes to a cluster."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

from autoscaler.controllers.answers import Answer, require_if_permitted
from autoscaler.kube.writes import for_each
from autoscaler.model import kinds
from autoscaler.model.kinds import Kind, Obj
from autoscaler.model.plan import Purchase, Removal
from autoscaler.model.pods import Pod
from autoscaler.model.pools import Pool
from autoscaler.providers.protocol import Confirm
from autoscaler.providers.state import PoolState, Replacement
from autoscaler.runtime.journal import Event

_NOMINATING = "moving pods to their planned nodes"
_REMOVING = "removing nodes"
_SURGING = "starting a successor first"
_CLONING = "pools on demand"
_STOP_TIME = 5.0


@dataclass(frozen=True)
class Command:
    feature: ClassVar[str] = "changing the size of pools"
    """What is off if we lack the permission for it."""
    needs_fresh_cache: ClassVar[bool] = True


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
class CreatePool(Command):
    feature = _CLONING
    offer: Pool


@dataclass(frozen=True)
class DeletePool(Command):
    feature = _CLONING
    clone: Pool


@dataclass(frozen=True)
class Tidy(Command):
    feature = "finishing deletions, and keeping clones in line"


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
class SettleOrders(Command):
    """Find out what came of the purchases whose answer never came, and see to it that none of them lands later."""


@dataclass(frozen=True)
class Evict(Command):
    feature = "removing nodes that have pods"
    plan: str
    pod: Pod
    grace_period: int
    only_if_unchanged: bool = False
    """Whether it holds the pod's resource version. It always holds its UID."""
    gap: str = ""
    """For the journal, as in `Evicted`."""


@dataclass(frozen=True)
class Detach(Command):
    """Have the pod's ReplicaSet let go of it, and so make its successor. It fails if the pod has changed."""

    feature = _SURGING
    pod: Pod


@dataclass(frozen=True)
class Reattach(Command):
    feature = _SURGING
    pod: Pod


@dataclass(frozen=True)
class DeleteMachine(Command):
    feature = _REMOVING
    pool: Pool
    machine: str
    confirm: Confirm
    then: Event


@dataclass(frozen=True)
class CallOffDeletion(Command):
    """After a deletion whose answer never came: see to it that it cannot land later, and find out whether it has."""

    feature = _REMOVING
    removal: Removal


@dataclass(frozen=True)
class NodeMarks:
    """The marks of scale-down that one node should have."""

    pool: str
    taints: frozenset[str]
    unneeded_since: str | None = None
    moving: str | None = None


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
class OpenNode(Command):
    """Take off the taint with which a node has registered in order to wait for us."""

    feature = _NOMINATING
    node: str
    annotations: Mapping[str, str | None]


@dataclass(frozen=True)
class HoldNode(Command):
    """A node that is held already keeps its value."""

    feature = _NOMINATING
    node: str
    hold: str
    annotations: Mapping[str, str | None]


@dataclass(frozen=True)
class ReleaseNodes(Command):
    """As nearly at the same moment as can be."""

    feature = _NOMINATING
    needs_fresh_cache = False
    nodes: Collection[str]
    ranks: Mapping[str, int] = field(default_factory=dict)
    """How many soft taints each is left with, if any."""
    in_rank_order: bool = False
    """Open the lowest ranks first, because the scheduler starts as soon as it sees one node open.

    Not for nodes with nominations: a pod that is tried before its node is open loses its room.
    """


@dataclass(frozen=True)
class UnrankNodes(Command):
    feature = _NOMINATING
    needs_fresh_cache = False
    nodes: Collection[str]


@dataclass(frozen=True)
class Admit(Command):
    """Add the toleration of a hold."""

    feature = "the exact hand-over"
    pod: Pod
    hold: str
    then: Event


@dataclass(frozen=True)
class Retry(Command):
    """Change a pending pod, so that the scheduler tries it again."""

    feature = _NOMINATING
    pod: Pod
    by_toleration: bool
    then: Event


@dataclass(frozen=True)
class AnnotateMachine(Command):
    machine: str
    plan: str
    then: Event


@dataclass(frozen=True)
class Nominate(Command):
    """The answer is no if the pod has changed. An empty `node` clears the nomination."""

    feature = _NOMINATING
    pod: Pod
    node: str


@dataclass(frozen=True)
class PatchReservationStatus(Command):
    feature = "the status of reservations"
    reservation: Obj
    status: Obj


@dataclass(frozen=True)
class SetConditions(Command):
    """Replace those of the same types. It fails with a conflict if the object has changed."""

    feature = "ProvisioningRequests"
    kind: ClassVar[Kind] = kinds.PROVISIONING_REQUEST
    obj: Obj
    conditions: Sequence[Obj]
    fields: Mapping[str, object] = field(default_factory=dict)
    """Further ones of the status. None removes one."""


class SetBufferStatus(SetConditions):
    feature = "the status of CapacityBuffers"
    kind = kinds.CAPACITY_BUFFER


class Executor(Protocol):
    async def execute(self, command: Command) -> Answer[object]:
        """After a yes, the cache or the ledger shows the result. A command that is outdated gets a no."""


async def execute_if_permitted(executor: Executor, commands: Iterable[Command]) -> None:
    """A few at a time. Raises unless each was carried out or lacked a permission."""
    require_if_permitted(*await for_each(commands, executor.execute))


async def finish_in_time(work: Awaitable[object]) -> None:
    """For a leader that stops. What it cannot do at once, or without the Lease, is left to the next one."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_STOP_TIME):
            await work
