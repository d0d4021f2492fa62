"""Holds the drains under way, and is the only one to change them."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from autoscaler.controllers.commands import Evict
from autoscaler.controllers.disruption import recovery, setbacks
from autoscaler.controllers.disruption.cluster import Cluster
from autoscaler.controllers.disruption.drains import Cooldown, Drains, ReplacementTries
from autoscaler.controllers.disruption.eligibility import STOPS
from autoscaler.controllers.disruption.marks import format_moving
from autoscaler.controllers.disruption.phases import Drain, Evicting, Move, ProvedMoves, Stop, Tainting, Together
from autoscaler.controllers.disruption.steps import Next, Send, Step
from autoscaler.controllers.owners import OwnerKey, PodsByOwner
from autoscaler.kube.cache import Change
from autoscaler.model import marks
from autoscaler.model.clock import Clock
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Pod
from autoscaler.model.pools import MachineState
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.runtime.current import CurrentSettings
from autoscaler.runtime.journal import DrainProgressed, DrainUndone, Journal

ENDED, RECOVERED = "ended", "recovered"
"""In the journal, in place of a phase."""

# A drain that cost nothing, or whose node was wanted back, is tried again sooner than one that failed.
_SHORT_COOLDOWN = 30.0
_LEAST_COOLDOWN = 1.0
_BY_SETTINGS = (*STOPS, Code.OUTSIDE_WINDOW, Code.NOT_EMPTY)
_WANTED_BACK = (Code.NEEDED, *_BY_SETTINGS)
# A plan cannot foresee these, and so would propose the same drain again.
_LASTING = (Code.NO_PLACE, Code.ZONE_PREFERENCE, Code.BLOCKED_BY_POD, Code.GAP)
# After a move, a budget's status takes a moment to allow the next.
_BUDGET_LAG = 30.0


class Queue:
    def __init__(
        self, clock: Clock, live: Snapshot, owned: PodsByOwner, journal: Journal, settings: CurrentSettings
    ) -> None:
        self._clock, self._journal, self._settings = clock, journal, settings
        self._drains = Drains(live=live, owned=owned)
        for node in live.nodes.values():
            self._inherit(node)

    def view(self) -> Drains:
        return self._drains

    def notice(self, change: Change) -> None:
        had_moves = isinstance(change.old, Node) and marks.MOVING in change.old.annotations
        if isinstance(change.new, Node) and not had_moves:
            self._inherit(change.new)

    def add(self, proposed: Tainting, proof: ProvedMoves, later: Collection[str], due: Collection[str]) -> None:
        """Start the drain, less the nodes that its first proof refuses. `later` are those to go after it."""
        self.refuse(proposed, proof.refused)
        drain = proposed.after(proof)
        if proposed.new_nodes.names:
            last = self._drains.replacement
            proofs = last.proofs + 1 if last.plan == drain.plan else 1
            problems = tuple(reason.message for reason in proof.refused.values())
            tries = ReplacementTries(drain.plan, proofs, bool(drain.nodes), problems)
            self._drains = replace(self._drains, replacement=tries)
        if drain.nodes:
            drain, drains = replace(drain, since=self._clock.now()), self._drains
            self._drains = replace(
                drains,
                active=(*drains.active, drain),
                next_in_line=drains.next_in_line.union(later),
                due_together=drains.due_together or frozenset(due),
            )
            self._tell_of(drain)

    def refuse(self, proposed: Tainting, reasons: Mapping[str, Reason]) -> None:
        """These nodes of a drain that has not begun are left alone for a while."""
        for name, reason in reasons.items():
            # A replacement's new machines stand idle meanwhile, and it is tried only a few times.
            would_recur = reason.reason in _LASTING and not proposed.new_nodes.names
            self._cool_down(proposed, name, reason, briefly=not would_recur)
        if reasons:
            self._journal.record(DrainProgressed(plan=proposed.plan, nodes=[], phase=ENDED))

    def apply(self, before: Drain, step: Step) -> None:
        """Put what has become of a drain in its place."""
        after = step.drain
        split_off = step.split_off if isinstance(step, Next) else ()
        active = [after if drain is before else drain for drain in self._drains.active]
        going_on = {name for drain in (after, *split_off) for name in drain.nodes}
        self._drains = replace(
            self._drains,
            active=tuple(drain for drain in (*active, *split_off) if drain.nodes),
            next_in_line=self._drains.next_in_line - (before.nodes.keys() - going_on),
        )
        self._note_moves(before, step)
        if isinstance(step, Next):
            for name, stop in step.given_back.items():
                self._give_back(before, name, stop)
            for event in step.events:
                self._journal.record(event)
        for drain in split_off:
            self._tell_of(drain)
        if _outline(before) != _outline(after):
            self._tell_of(after)

    def follow_recoveries(self, cluster: Cluster, now: float) -> None:
        """End those whose workloads have their pods back, whose time is up, or whose node is going anyway."""
        observed = {name: recovery.observe(each, cluster, now) for name, each in self._drains.recoveries.items()}
        left = {name: each for name, each in observed.items() if now < each.until and _is_staying(name, cluster)}
        self._drains = replace(self._drains, recoveries=left)
        if ended := sorted(observed.keys() - left.keys()):
            self._journal.record(DrainProgressed(plan="", nodes=ended, phase=RECOVERED))

    def follow_setbacks(self) -> None:
        """End those whose cause has changed."""
        drains, live = self._drains, self._drains.live.at(self._clock.now())
        observed = {name: setbacks.observe(each, live, drains.owned) for name, each in drains.setbacks.items()}
        self._drains = replace(drains, setbacks={name: each for name, each in observed.items() if each})

    def note_surges(self, *, allowed: Collection[str], refused: Collection[str]) -> None:
        """A refusal outlasts the node's timer, so that the plans in between do not count on that surge again."""
        timing = self._settings.timing
        until = self._clock.now() + timing.delay_after_failure + 2 * timing.settling_time
        earlier = {key: at for key, at in self._drains.cannot_surge.items() if key not in allowed}
        self._drains = replace(self._drains, cannot_surge=earlier | dict.fromkeys(refused, until))

    def forget_finished(self, to_go: Collection[str]) -> None:
        """`to_go` are the nodes that the latest plan still wants to be rid of."""
        drains, now, rest = self._drains, self._clock.now(), self._settings.timing.settling_time
        self._drains = replace(
            drains,
            next_in_line=drains.next_in_line.intersection(to_go),
            due_together=drains.due_together.intersection(to_go),
            moved_at={workload: at for workload, at in drains.moved_at.items() if now < at + rest},
            credited_until={template: until for template, until in drains.credited_until.items() if now < until},
            cannot_surge={key: until for key, until in drains.cannot_surge.items() if now < until},
            cooldowns={machine: each for machine, each in drains.cooldowns.items() if now < each.until},
        )

    def _inherit(self, node: Node) -> None:
        annotation, drains = node.annotations.get(marks.MOVING), self._drains
        if annotation is not None and node.name not in drains.recoveries and node.name not in drains.by_node():
            found = recovery.inherited(annotation, self._settings.timing, self._clock.now())
            self._drains = replace(drains, recoveries={**drains.recoveries, node.name: found})

    def _note_moves(self, before: Drain, step: Step) -> None:
        """For the moves that begin or end, and for any eviction."""
        old, new = ({move.pod.uid: move for move in _moves_of(drain)} for drain in (before, step.drain))
        changed = [move for uid, move in (old | new).items() if (uid in old) != (uid in new)]
        pods = [move.pod for move in changed]
        if isinstance(step, Send) and isinstance(step.request, Evict) and not step.request.pod.template.is_daemon:
            pods.append(step.request.pod)
        if pods:
            drains, now = self._drains, self._clock.now()
            self._drains = replace(
                drains,
                moved_at={**drains.moved_at, **{move.workload: now for move in changed}},
                credited_until={**drains.credited_until, **{pod.template: now + _BUDGET_LAG for pod in pods}},
            )

    def _give_back(self, drain: Drain, name: str, stop: Stop) -> None:
        self._cool_down(drain, name, stop.reason, briefly=stop.reason.reason in _WANTED_BACK)
        unfinished = {OwnerKey.of(move.pod) for move in _moves_of(drain) if move.pod.node == name}
        if owners := frozenset(filter(None, unfinished)):
            waiting = recovery.Recovery(
                annotation=format_moving(drain.nodes[name].owners | owners),
                owners=owners,
                deadline=self._clock.now() + self._settings.timing.max_pod_start_time,
            )
            self._drains = replace(self._drains, recoveries={**self._drains.recoveries, name: waiting})
        if stop.successor:
            self._note_setback(drain, name, stop.reason, stop.successor)
        if (tries := self._drains.replacement).plan == drain.plan and stop.reason.reason not in _BY_SETTINGS:
            problems = (*tries.problems, stop.reason.message)
            self._drains = replace(self._drains, replacement=tries._replace(problems=problems))
        self._journal.record(DrainUndone(plan=drain.plan, node=name, reason=stop.reason, pod=stop.pod))

    def _note_setback(self, drain: Drain, name: str, reason: Reason, successor: Pod) -> None:
        drains, owner = self._drains, OwnerKey.of(successor)
        if owner and owner in drain.nodes[name].owners:
            setback = setbacks.after(name, reason, successor, owner, drains.live.at(self._clock.now()), drains.owned)
            self._drains = replace(drains, setbacks={**drains.setbacks, name: setback})

    def _cool_down(self, drain: Drain, name: str, reason: Reason, *, briefly: bool) -> None:
        seconds = max(self._settings.timing.delay_after_failure, _LEAST_COOLDOWN)
        cooldown = Cooldown(self._clock.now() + (min(seconds, _SHORT_COOLDOWN) if briefly else seconds), reason)
        self._drains = replace(
            self._drains,
            cooldowns={**self._drains.cooldowns, drain.nodes[name].removal.machine: cooldown},
            next_in_line=self._drains.next_in_line - {name},
        )

    def _tell_of(self, drain: Drain) -> None:
        phase = drain.phase if drain.nodes else ENDED
        self._journal.record(DrainProgressed(plan=drain.plan, nodes=list(drain.nodes), phase=phase))


def _moves_of(drain: Drain) -> tuple[Move, ...]:
    return drain.moves if isinstance(drain, Evicting) else ()


def _outline(drain: Drain) -> object:
    """What other controllers have to hear of when it changes."""
    return drain.phase, drain.nodes, drain.new_nodes.closed if isinstance(drain, Together) else None


def _is_staying(node: str, cluster: Cluster) -> bool:
    _, machine = cluster.inventory.by_node.get(node, (None, None))
    return node in cluster.live.nodes and not (machine and machine.state is MachineState.LEAVING)
