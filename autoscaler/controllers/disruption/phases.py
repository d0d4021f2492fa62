"""A drain as a frozen value, with one class for each phase, in order. `drain.py` leads from one to the next.

None of this has to outlive the leader. The Nodes' marks show the next one what was begun, and it gives them back.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

from autoscaler.controllers.owners import OwnerKey
from autoscaler.model.clock import NEVER
from autoscaler.model.plan import Removal
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason


@dataclass(frozen=True)
class Target:
    """A node that is to go."""

    removal: Removal
    uid: str
    owners: frozenset[OwnerKey] = frozenset()
    """The controllers whose pods are moved off it. They are noted on the Node before the first one moves."""


@dataclass(frozen=True)
class NewNodes:
    """The nodes that were bought for a replacement. Any other drain has none."""

    names: frozenset[str] = frozenset()
    closed: frozenset[str] = frozenset()
    are_held: bool = False
    """Whether they are closed by the held taint, which lets admitted pods in."""
    saving: float = NEVER
    """What the replacement still saves. Nothing is evicted once the nodes that must stay have used that up."""


@dataclass(frozen=True)
class Stop:
    """Why nodes have to be given back."""

    reason: Reason
    pod: Pod | None = None
    successor: Pod | None = None
    """The one that has failed, if that is the cause. If none was made, the pod that it was to succeed."""


class Rollout(NamedTuple):
    """What a workload's own update would do at most. That is also the most that moving its pods may do."""

    replicas: int | None
    """None for a Job, and for a controller that we cannot read."""
    max_unavailable: int
    max_surge: int
    min_ready_seconds: float


@dataclass(frozen=True, kw_only=True)
class Move:
    """From a pod's eviction, or its detachment if the move `is_surge`, until its successor is ready."""

    pod: Pod
    """As it was before."""
    workload: str
    since: float
    is_surge: bool
    unready_before: int
    """How many pods the workload had that were not ready anyway. The move does not wait for those to recover."""
    not_successors: frozenset[str]
    """The UIDs of the pods that the workload had already, and of those that succeed other moves."""
    successor: str = ""
    """Its key, once it has been made."""
    missing_since: float = NEVER
    refused_since: float = NEVER
    ready_since: float = NEVER
    """Since when the successor has been due but not made, refused by the scheduler, or ready."""


@dataclass(frozen=True)
class Open:
    """Let pods onto this new node of a replacement."""

    node: str
    seen_open_at: float = NEVER


@dataclass(frozen=True)
class AwaitBindings:
    """Ends a stage: the next node opens only once all successors so far have theirs."""


Task = Open | Pod | AwaitBindings
"""One thing to do while evicting. A pod stands for its move."""


@dataclass(frozen=True, kw_only=True)
class ProvedMoves:
    """Where the scheduler would put a drain's pods, and so in which order they have to move."""

    tasks: tuple[Task, ...] = ()
    refused: Mapping[str, Reason] = field(default_factory=dict)
    """The nodes that cannot go."""
    destinations: Mapping[str, str] = field(default_factory=dict)
    """By pod: the held node to which its successor is admitted, if it finds no other."""
    surged: Collection[str] = ()
    """The pods whose successor has a place while they still run."""
    cannot_surge: Collection[str] = ()
    """Those for which we asked for such a place, and were told no."""
    worth_a_gap: Collection[str] = ()
    """The nodes off which a single replica may be evicted before its successor is ready."""
    saving: float = NEVER

    def pods_on(self, node: str) -> list[Pod]:
        return [task for task in self.tasks if isinstance(task, Pod) and task.node == node]


@dataclass(frozen=True, kw_only=True)
class Drain:
    phase: ClassVar[str]
    """Its name in the log."""

    plan: str
    nodes: Mapping[str, Target]
    """Those that are still to go. A drain without any has ended."""
    since: float
    """When the phase began, or the drain last got on within it."""
    paused_until: float = 0.0
    """No request is sent before then."""
    failing_since: float = NEVER

    def without(self, names: Collection[str]) -> Self:
        return replace(self, nodes={name: target for name, target in self.nodes.items() if name not in names})


@dataclass(frozen=True, kw_only=True)
class Together(Drain):
    """In the first phases a few nodes go together: one proof holds for all of them."""

    may_evict: bool
    """Only one drain at a time may: two would both count on the same room."""
    new_nodes: NewNodes = field(default_factory=NewNodes)

    def after(self, proof: ProvedMoves) -> Self:
        """Without the nodes that the proof refuses, and with the owners of the pods that it moves."""
        nodes = {}
        for name, target in self.without(proof.refused).nodes.items():
            owners = {owner for pod in proof.pods_on(name) if (owner := OwnerKey.of(pod))}
            nodes[name] = replace(target, owners=target.owners | owners)
        return replace(self, nodes=nodes, new_nodes=replace(self.new_nodes, saving=proof.saving))


@dataclass(frozen=True, kw_only=True)
class Tainting(Together):
    """Waits for the cache to show the taints."""

    phase = "tainting"


@dataclass(frozen=True, kw_only=True)
class Tainted(Together):
    """Waits for the bindings that were under way, and is then proved again."""

    phase = "tainted"


@dataclass(frozen=True, kw_only=True)
class Evicting(Together):
    """Moves the pods, each in its turn."""

    phase = "evicting"
    proof: ProvedMoves
    tasks: tuple[Task, ...]
    """Those that are left. A pod stays first in line until we know that its eviction or detachment was made."""
    moves: tuple[Move, ...] = ()
    rollouts: Mapping[str, Rollout] = field(default_factory=dict)
    """By workload, as last read. They only tell when it is worth reading the workload again."""
    evicted: tuple[Pod, ...] = ()

    def without(self, names: Collection[str]) -> Self:
        tasks = tuple(task for task in self.tasks if not (isinstance(task, Pod) and task.node in names))
        moves = tuple(move for move in self.moves if move.pod.node not in names)
        return replace(super().without(names), tasks=tasks, moves=moves)

    def move_of(self, pod: Pod) -> Move | None:
        return next((move for move in self.moves if move.pod.uid == pod.uid), None)

    def has_begun(self, move: Move) -> bool:
        """False while the outcome of its eviction or detachment is not known."""
        return not (self.tasks and isinstance(first := self.tasks[0], Pod) and first.uid == move.pod.uid)


@dataclass(frozen=True, kw_only=True)
class Stopping(Evicting):
    """After a stop. No task is left, and the only moves are those of pods that were evicted."""

    phase = "stopping"
    stop: Stop


@dataclass(frozen=True, kw_only=True)
class Alone(Drain):
    """Once its pods have moved, each node goes on as a drain of its own."""

    was_empty: bool

    @property
    def node(self) -> str:
        (name,) = self.nodes
        return name

    @property
    def removal(self) -> Removal:
        return self.nodes[self.node].removal


@dataclass(frozen=True, kw_only=True)
class Emptying(Alone):
    """Evicts the expendable pods, which are owed no successor, and lets all pods end."""

    phase = "emptying"
    pods: tuple[Pod, ...] | None = None
    """Those that the API server still has on the node. None until it has been asked."""


@dataclass(frozen=True, kw_only=True)
class Queued(Alone):
    """Waits for those who asked for time, and until the provider can delete one more machine."""

    phase = "queued"
    daemons: tuple[Pod, ...] = ()
    """Those to evict before the deletion."""


@dataclass(frozen=True, kw_only=True)
class StoppingDaemons(Alone):
    """Gives daemons a chance to flush logs and the like. The provider would simply switch the machine off."""

    phase = "stopping_daemons"
    daemons: tuple[Pod, ...]


@dataclass(frozen=True, kw_only=True)
class Deleting(Alone):
    phase = "deleting"
    is_sent: bool = False


@dataclass(frozen=True, kw_only=True)
class CallingOff(Alone):
    """The node is wanted back, but a deletion whose answer never came may have been made, or may yet be."""

    phase = "calling_off"
    stop: Stop
