"""A drain as a value, and the list of those that are under way. `scaledown/drain.py` moves them through their phases.

None of this has to outlive the leader. The taints show the next one what was begun, and it gives those nodes back.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import cache
from typing import NamedTuple

from autoscaler.kube.cache import Change
from autoscaler.model import marks
from autoscaler.model.clock import NEVER
from autoscaler.model.plan import Removal
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.runtime.journal import DrainProgressed


class Phase(IntEnum):
    """In order. From EMPTYING on, each node goes on alone, as a Drain of its own."""

    PROPOSED = auto()
    TAINTING = auto()
    TAINTED = auto()
    EVICTING = auto()
    EMPTYING = auto()
    QUEUED = auto()
    STOPPING_DAEMONS = auto()
    DELETING = auto()


@dataclass(frozen=True)
class Open:
    """A step of EVICTING: let pods onto these new nodes of a replacement."""

    nodes: tuple[str, ...]


@dataclass(frozen=True)
class AwaitBindings:
    """A step of EVICTING that ends a stage: the next node opens only once all successors have theirs."""


Step = Open | Pod | AwaitBindings
"""A pod stands for its move."""

AT_ONCE = 0.0
"""In place of the time at which to look again: this step is done."""


class Blocked(Exception):
    """The drain's nodes have to be given back."""

    def __init__(self, code: Code, message: str, pod: Pod | None = None) -> None:
        self.reason, self.pod = Reason(code, message), pod


def wait_until(deadline: float, now: float, then: Blocked) -> float:
    if now >= deadline:
        raise then
    return deadline


class Rollout(NamedTuple):
    """What a workload's own update would do at most."""

    spare: int
    """Its `maxUnavailable`."""
    surge: int
    min_ready: float


@dataclass(eq=False)
class Move:
    """From a pod's eviction, or its detachment if it `is_surge`, until its successor is ready."""

    pod: Pod
    workload: str
    since: float
    is_surge: bool
    destination: str
    """The held node to which the successor is admitted, if it finds no other."""
    successor: str = ""
    waiting_since: float = NEVER
    """For the successor to be made."""
    refused_since: float = NEVER
    ready_since: float = NEVER


@dataclass(eq=False)
class Moves:
    """What a drain knows of its pods' workloads."""

    active: list[Move] = field(default_factory=list)
    rollouts: dict[str, Rollout] = field(default_factory=dict)
    siblings: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """Both by workload. These are the keys of all its pods."""
    surged: Collection[str] = ()
    destinations: Mapping[str, str] = field(default_factory=dict)
    """Both as in `DrainProof`."""
    evicted: dict[str, Pod] = field(default_factory=dict)
    """By UID."""
    refused: dict[str, tuple[float, float]] = field(default_factory=dict)
    """By pod: when its eviction was first refused, and when to try again."""
    _workload_of: Callable[[PodTemplate], str] | None = None

    def watch(self, snapshot: Snapshot, workload_of: Callable[[PodTemplate], str]) -> None:
        """Find the pods of the workloads in `rollouts`. From then on `notice` follows them."""
        self._workload_of = known = cache(workload_of)
        for key, pod in snapshot.pods.items() if self.rollouts else ():
            if known(pod.template) in self.rollouts:
                self.siblings[known(pod.template)].add(key)

    def notice(self, change: Change) -> None:
        old, new = (pod if isinstance(pod, Pod) else None for pod in (change.old, change.new))
        if not self._workload_of:
            return
        if old and (workload := self._workload_of(old.template)) in self.rollouts:
            self.siblings[workload].discard(change.key)
        if not new or new.deleted or new.phase == "Failed":
            for move in self.active:
                move.successor = "" if move.successor == change.key else move.successor
        if new and (workload := self._workload_of(new.template)) in self.rollouts:
            self.siblings[workload].add(change.key)
            waiting = [move for move in self.active if move.workload == workload and not move.successor]
            if waiting and not (old and old.uid == new.uid):  # A StatefulSet's successor has the same name.
                min(waiting, key=lambda move: move.pod.key != change.key).successor = change.key


@dataclass(eq=False, kw_only=True)
class Drain:
    """A few nodes that are proved, tainted, proved again and emptied together, or else given back."""

    plan: str
    nodes: dict[str, Removal]
    """Those that are still to go."""
    uids: dict[str, str]
    may_evict: bool
    """Only one drain at a time may: two would both count on the same room."""
    since: float
    """When the phase or step began."""
    phase: Phase = Phase.PROPOSED
    steps: deque[Step] = field(default_factory=deque)
    retry_at: float = 0.0
    moves: Moves = field(default_factory=Moves)
    pods: list[Pod] | None = None
    """From EMPTYING on: those that were still on the node, once they have been read."""
    was_empty: bool = False
    problems: list[str] = field(default_factory=list)
    """Why nodes were given back."""

    new_nodes: dict[str, str] = field(default_factory=dict)
    """Those of a replacement, with their pools."""
    closed: set[str] = field(default_factory=set)
    holds: bool = False
    """Whether those are closed by the held taint, which lets admitted pods in."""
    saving: float = NEVER
    """What a replacement still saves. Nothing is evicted once the nodes that must stay have used it up."""

    def progress(self) -> DrainProgressed:
        phase = self.phase.name.lower() if self.nodes else "ended"
        return DrainProgressed(plan=self.plan, nodes=list(self.nodes), phase=phase)


class Drains:
    def __init__(self) -> None:
        self.active: list[Drain] = []
        self.next_in_line: set[str] = set()
        """Unneeded nodes that will be drained later, and that evicted pods should avoid."""
        self.due_together: set[str] = set()
        """The nodes that were due when the first of them was drained. Their workloads do not rest between them."""
        self.moved_at: dict[str, float] = {}
        """By workload: when a drain last moved one of its pods."""
        self.cooldowns: dict[str, tuple[float, Reason]] = {}
        """By machine: until when it is left alone after a drain that was undone, and why it was."""
        self.of_replacement: list[Drain] = []
        """Those that were tried for the latest replacement, ended or not."""

    def add(self, drain: Drain) -> None:
        self.active.append(drain)
        if drain.new_nodes:
            self.of_replacement = [*(tried for tried in self.of_replacement if tried.plan == drain.plan), drain]

    @property
    def is_evicting(self) -> bool:
        return any(drain.may_evict for drain in self.active)

    def by_node(self) -> dict[str, Drain]:
        return {name: drain for drain in self.active for name in drain.nodes}

    def successors(self) -> set[str]:
        """Nothing is bought for them. If they do not fit, their drain is undone."""
        return {move.successor for drain in self.active for move in drain.moves.active if move.successor}

    def destinations(self) -> dict[str, str]:
        """By successor: the held node that it is to be admitted to."""
        moves = (move for drain in self.active for move in drain.moves.active)
        return {move.successor: move.destination for move in moves if move.successor and move.destination}

    def held(self) -> set[str]:
        return {name for drain in self.active if drain.holds for name in drain.closed}

    def wanted_taints(self) -> dict[str, set[str]]:
        wanted: defaultdict[str, set[str]] = defaultdict(set)
        for name in self.next_in_line:
            wanted[name].add(marks.CANDIDATE_TAINT)
        for drain in self.active:
            for name in drain.nodes if drain.phase >= Phase.TAINTING else ():
                wanted[name].add(marks.DRAIN_TAINT)
            for name in () if drain.holds else drain.closed:
                wanted[name].add(marks.CLOSED_TAINT)
        return dict(wanted)
