"""The drains under way and what earlier ones have left, as the queue shows them to everybody else."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from autoscaler.controllers.disruption.marks import Marks, format_moving
from autoscaler.controllers.disruption.phases import Drain, Evicting, Move, Together
from autoscaler.controllers.disruption.recovery import Recovery
from autoscaler.controllers.disruption.setbacks import Setback
from autoscaler.controllers.disruption.successors import with_successors
from autoscaler.controllers.owners import PodsByOwner
from autoscaler.model import marks
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.reasons import Reason
from autoscaler.model.snapshot import Snapshot


class Cooldown(NamedTuple):
    until: float
    reason: Reason


class ReplacementTries(NamedTuple):
    """How the drains of the latest replacement have fared."""

    plan: str = ""
    proofs: int = 0
    has_begun: bool = False
    problems: tuple[str, ...] = ()
    """Why nodes were refused or given back in the last try."""


@dataclass(frozen=True, kw_only=True)
class Drains:
    live: Snapshot
    owned: PodsByOwner

    active: tuple[Drain, ...] = ()
    next_in_line: frozenset[str] = frozenset()
    """Unneeded nodes that will be drained later, and that evicted pods should avoid."""
    due_together: frozenset[str] = frozenset()
    """The nodes that were due when the first of them was drained. Their workloads do not rest between them."""
    moved_at: Mapping[str, float] = field(default_factory=dict)
    """By workload: when a drain last moved one of its pods."""
    credited_until: Mapping[PodTemplate, float] = field(default_factory=dict)
    """For the pods that we have moved: until when their budget may still show that disruption."""
    cooldowns: Mapping[str, Cooldown] = field(default_factory=dict)
    """By machine: until when it is left alone after a drain that was refused or undone, and why."""
    recoveries: Mapping[str, Recovery] = field(default_factory=dict)
    """By node."""
    setbacks: Mapping[str, Setback] = field(default_factory=dict)
    """By node."""
    cannot_surge: Mapping[str, float] = field(default_factory=dict)
    """The pods whose successor was not let to start first, and until when plans count on that. Proofs ask anew."""
    replacement: ReplacementTries = field(default_factory=ReplacementTries)

    @property
    def is_evicting(self) -> bool:
        return any(drain.may_evict for drain in self._together())

    def by_node(self) -> dict[str, Drain]:
        return {name: drain for drain in self.active for name in drain.nodes}

    def moves(self) -> list[Move]:
        return [move for _, move in self._moves()]

    def successors(self) -> set[str]:
        """Nothing is bought for them. If they do not fit, their drain is undone."""
        return {move.successor for move in self.moves() if move.successor}

    def may_be_successor(self, pod: Pod) -> bool:
        """Whether it came just after we moved a pod like it."""
        return pod.created < self.credited_until.get(pod.template, 0.0)

    def destinations(self) -> dict[str, str]:
        """By successor: the held node that it is to be admitted to."""
        return {
            move.successor: drain.proof.destinations[move.pod.key]
            for drain, move in self._moves()
            if move.successor and move.pod.key in drain.proof.destinations
        }

    def new_nodes(self) -> set[str]:
        """Those of a replacement that is being drained."""
        return {name for drain in self._together() for name in drain.new_nodes.names}

    def held(self) -> set[str]:
        """Those of the `new_nodes` that have to have the held taint."""
        return {name for drain in self._together() if drain.new_nodes.are_held for name in drain.new_nodes.closed}

    def wanted_marks(self) -> dict[str, Marks]:
        taints: defaultdict[str, set[str]] = defaultdict(set)
        moving = {name: recovery.annotation for name, recovery in self.recoveries.items()}
        for name in self.next_in_line:
            taints[name].update(marks.SOFT_TAINTS)
        for drain in self.active:
            for name, target in drain.nodes.items():
                taints[name].add(marks.DRAIN_TAINT)
                moving[name] = format_moving(target.owners)
        for drain in self._together():
            if not drain.new_nodes.are_held:
                for name in drain.new_nodes.closed:
                    taints[name].add(marks.CLOSED_TAINT)
        return {name: Marks(frozenset(taints[name]), moving.get(name)) for name in {*taints, *moving}}

    def _together(self) -> Iterator[Together]:
        return (drain for drain in self.active if isinstance(drain, Together))

    def _moves(self) -> Iterator[tuple[Evicting, Move]]:
        """With the successors that the cache has now. The drain itself may be waiting for an answer."""
        for drain in self.active:
            if isinstance(drain, Evicting):
                yield from ((drain, move) for move in with_successors(drain.moves, self.live, self.owned))


DrainsView = Callable[[], Drains]
"""Gives them as they are at the moment."""
