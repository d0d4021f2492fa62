"""A drain as a value, and the list of those that are under way. `scaledown/drain.py` moves them through their phases.

None of this has to outlive the leader. The taints show the next one what was begun, and it gives those nodes back.
"""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from enum import IntEnum, auto

from autoscaler.kube.cache import Change
from autoscaler.model import marks
from autoscaler.model.clock import NEVER
from autoscaler.model.plan import Removal
from autoscaler.model.pods import Owner, Pod
from autoscaler.model.reasons import Reason
from autoscaler.reporting.journal import DrainProgressed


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
class AwaitSuccessors:
    """A step of EVICTING. `until_bound` ends a stage; without it, it only keeps the order that was proved."""

    until_bound: bool


Step = Open | Pod | AwaitSuccessors
"""A pod stands for its eviction."""


@dataclass
class Evictions:
    """The pods that a drain has evicted, and the successors that their controllers make."""

    evicted: list[Pod] = field(default_factory=list)
    owed: Counter[Owner] = field(default_factory=Counter)
    """How many each controller has yet to make."""
    unbound: set[str] = field(default_factory=set)
    destinations: dict[str, str] = field(default_factory=dict)
    """By pod that is yet to be evicted, as in `DrainProof`."""
    places: dict[str, str] = field(default_factory=dict)
    """The same by successor."""
    _promised: defaultdict[Owner, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))

    def expect(self, pod: Pod) -> None:
        """Call it before the eviction, since the successor may be seen before the answer is."""
        if owner := pod.template.owner:
            self.owed[owner] += 1
            self._promised[owner][pod.key] = self.destinations.get(pod.key, "")

    def forget(self, pod: Pod) -> None:
        if owner := pod.template.owner:
            self.owed -= Counter([owner])
            self._promised[owner].pop(pod.key, None)

    def notice(self, change: Change) -> None:
        old, new = change.old, change.new
        is_created = isinstance(new, Pod) and not (isinstance(old, Pod) and old.uid == new.uid)
        if isinstance(new, Pod) and is_created and new.template.owner and self.owed[new.template.owner]:
            self.owed -= Counter([new.template.owner])
            self.unbound.add(change.key)
            if promised := self._promised[new.template.owner]:  # A StatefulSet's successor has the same name.
                self.places[change.key] = promised.pop(change.key if change.key in promised else next(iter(promised)))
        if not (isinstance(new, Pod) and new.is_pending):
            self.unbound.discard(change.key)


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
    evictions: Evictions = field(default_factory=Evictions)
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

    def unbound_successors(self) -> set[str]:
        """Nothing is bought for them. If they do not fit, their drain is undone."""
        return {key for drain in self.active for key in drain.evictions.unbound}

    def destinations(self) -> dict[str, str]:
        """By successor: the held node that it is to be admitted to."""
        return {key: node for drain in self.active for key, node in drain.evictions.places.items() if node}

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
