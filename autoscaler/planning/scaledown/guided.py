"""Moves pods for a plan: we name the node that the scheduler would probably choose, and it proves that they fit there.

Left to itself the scheduler breaks ties at random, so that one cluster would give many plans, and it scores every pod
against hundreds of nodes. What it really chooses is asked just before a drain, in `unguided.py`.
"""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby

from autoscaler.model.marks import DRAIN_TAINT
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.selectors import tolerates
from autoscaler.planning.packing.problem import Bools
from autoscaler.planning.scaledown.free_room import FreeRoom
from autoscaler.planning.scaledown.gathering import Gathering, planned_homes
from autoscaler.planning.scaledown.neighbours import Neighbours, can_foresee
from autoscaler.planning.scaledown.rescheduling import homes_of, reschedule
from autoscaler.planning.scaledown.successors import describe
from autoscaler.planning.scaledown.zones import ZoneCounts, crowding, zone_preferences
from autoscaler.planning.scaleup.pod_classes import classify
from autoscaler.planning.simulation.simulator import Simulator
from autoscaler.planning.state.constraints import Term
from autoscaler.planning.state.sim_nodes import SimNodes, is_placeholder
from autoscaler.planning.state.volumes import scheduled_volumes
from autoscaler.shadow.config import SchedulerConfig


class GuidedMoves:
    def __init__(
        self, simulator: Simulator, nodes: SimNodes, pods: Sequence[Pod], config: SchedulerConfig, gathering: Gathering
    ) -> None:
        """`pods` are all that may have to move."""
        self._simulator, self._bin_packers = simulator, config.bin_packers
        classes = classify(simulator.cluster, nodes, pods, hidden_rules=config.has_hidden_rules)
        self._plain = set(filter(_is_plain, {pod.template for each in classes if each.is_plain for pod in each.pods}))
        foreseeable = [] if config.has_hidden_rules else [each for each in classes if _is_foreseeable(each.template)]
        self._class_of = {pod.key: each for each in foreseeable for pod in each.pods if _is_steerable(pod.template)}
        """The pods whose node we can choose without a question of their own."""
        self._first_nodes, self._templates = nodes, {pod.template for pod in pods}
        self._shown = nodes
        self._counted: SimNodes | None = None
        self._reachable: dict[bytes, Bools] = {}
        """By `node_filter_key`: the nodes that the volumes of such pods allow."""
        claims = simulator.cluster.device_claims
        self._room = FreeRoom(list(nodes.values()), sorted({"cpu", "memory", *claims.resources_of(pods)}), claims)
        self._gathering = gathering
        self._is_watched = any(map(gathering.minds, pods))
        self._moved: dict[str, str] = {}
        """By pod: its new node, as shown or chosen since. Only `gathering` needs it."""
        self._zones = ZoneCounts(simulator.cluster.namespaces)
        self._has_reserved_room = any(is_placeholder(pod) for node in nodes.values() for pod in node.planned_pods)

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self._first_nodes, self._templates, self._simulator.cluster.namespaces)

    def are_plain(self, pods: Sequence[Pod]) -> bool:
        """Whether arithmetic alone says where they fit."""
        return all(pod.template in self._plain for pod in pods)

    def batches(self, pods: Mapping[str, Sequence[Pod]]) -> Iterator[tuple[list[str], bool]]:
        """The nodes in their order, in runs. True marks those whose `pods` can all be proved in one question.

        In one question, all pods leave before the first lands. So no rule may tie two of them together.
        """
        batch: list[str] = []
        taken: set[Term] = set()
        for name, own in pods.items():
            terms = self._terms_of(own)
            if batch and (terms is None or not taken.isdisjoint(terms)):
                yield batch, True
                batch, taken = [], set()
            if terms is None:
                yield [name], False
            else:
                batch.append(name)
                taken |= terms
        if batch:
            yield batch, True

    def _terms_of(self, pods: Sequence[Pod]) -> set[Term] | None:
        """None if one of them needs a question of its own."""
        linked = [pod for pod in pods if pod.template not in self._plain]
        if self._has_reserved_room or any(pod.key not in self._class_of for pod in linked):
            return None
        terms = [term for pod in linked for term in self._neighbours.terms_of(pod.template)]
        return set(terms) if len(set(terms)) == len(terms) else None

    def show(self, nodes: SimNodes) -> None:
        self._shown = nodes
        self._room.update(nodes)
        self._moved = planned_homes(nodes) if self._is_watched else {}

    def reopen(self, name: str) -> None:
        self._room.open(name)

    def choose(self, pods: Sequence[Pod], home: str) -> dict[str, str] | Reason:
        """A node for each pod of a node in a batch. Their room is then taken. If one has none, nothing is taken."""
        chosen: dict[str, str] = {}
        moved = ChainMap(chosen, self._moved)
        for pod in pods:
            name = self._best(pod, moved, None if pod.template in self._plain else self._foreseen(pod, home))
            if not name or name == self._gathering.forbidden(pod, moved):
                for earlier in pods[: len(chosen)]:
                    self._room.take(earlier, chosen[earlier.key], -1)
                if name:
                    return self._gathering.reason(pod, name)
                which = describe(pod, self._simulator.cluster.snapshot)
                return Reason(Code.NO_PLACE, f"{which} would have no place once the pods before it have taken theirs")
            self._room.take(pod, name)
            chosen[pod.key] = name
        self._moved |= chosen
        return chosen

    def _foreseen(self, pod: Pod, home: str) -> Bools:
        """The nodes that the scheduler will probably allow."""
        if self._counted is not self._shown:
            self._neighbours.update(self._shown)
            self._counted = self._shown
        old = next(each for each in self._shown[home].pods if each.key == pod.key)
        allowed = self._room.possible(pod) & self._neighbours.allowed(pod.template, old.template, home)
        if not scheduled_volumes(pod.template.spec):
            return allowed
        if (key := self._class_of[pod.key].node_filter_key) not in self._reachable:
            nodes = {name: node.closed(self._first_nodes[name].is_closed) for name, node in self._shown.items()}
            (verdict,) = self._simulator.ask(nodes | {home: nodes[home].without({pod.key})}, [pod], alone=True)
            self._reachable[key] = self._room.mask(verdict.feasible_nodes)
        return allowed & self._reachable[key]

    def move(self, nodes: SimNodes, pods: Sequence[Pod]) -> tuple[SimNodes, Reason | None]:
        """Moves any pods, in this order. With a reason, the nodes that it returns lack some of them."""
        first_reason = None
        for is_plain, run in groupby(pods, lambda pod: pod.template in self._plain):
            if is_plain:
                nodes, reason = self._move_plain(nodes, list(run))
                first_reason = first_reason or reason
            else:
                for pod in run:
                    nodes, reason = self._move_one(nodes, pod)
                    first_reason = first_reason or reason
        return nodes, first_reason or next(iter(self._gathering.refusals(nodes, pods).values()), None)

    def _move_plain(self, nodes: SimNodes, pods: Sequence[Pod]) -> tuple[SimNodes, Reason | None]:
        self.show(nodes)
        hints: dict[str, str] = {}
        for pod in pods:
            if name := self._best(pod, self._moved):  # Without one, the scheduler says why not, or finds reserved room.
                hints[pod.key] = self._moved[pod.key] = name
                self._room.take(pod, name)
        nodes, refused = reschedule(self._simulator, nodes, pods, hints)
        return nodes, next(iter(refused.values()), None)

    def _move_one(self, nodes: SimNodes, pod: Pod) -> tuple[SimNodes, Reason | None]:
        """Its rules are the scheduler's to judge, so we choose among the nodes that it names."""
        home = homes_of(nodes, [pod])[pod.key]
        asked = nodes | {home: nodes[home].without({pod.key})}
        if not pod.template.may_preempt:
            asked |= {name: node.with_expendables for name, node in asked.items() if node.expendables}
        self.show(asked)
        (verdict,) = self._simulator.ask(asked, [pod])
        crowded = self._zones.more_crowded(nodes, pod, home, zone_preferences(pod.template))
        feasible = self._room.mask(verdict.feasible_nodes)
        uncrowded = feasible & ~self._room.mask(crowded)
        hint = self._best(pod, self._moved, uncrowded) or self._best(pod, self._moved, feasible)
        after, refused = reschedule(self._simulator, nodes, [pod], {pod.key: hint})
        if not refused and crowded and homes_of(after, [pod])[pod.key] in crowded:
            return after, crowding(pod)
        return after, next(iter(refused.values()), None)

    def _best(self, pod: Pod, moved: Mapping[str, str], among: Bools | None = None) -> str:
        """The scheduler spreads a controller's pods, so a node that would gather them is the last choice."""
        fullest = pod.template.scheduler in self._bin_packers
        return self._room.best(pod, among, fullest=fullest, last=self._gathering.forbidden(pod, moved))


def _is_steerable(template: PodTemplate) -> bool:
    """A pod that tolerates our taint may land on a node that goes, and one that never preempts has less room."""
    return template.may_preempt and not tolerates(template.spec, [{"key": DRAIN_TAINT, "effect": "NoSchedule"}])


def _is_plain(template: PodTemplate) -> bool:
    """What a move adds to the rules of a pending pod."""
    return _is_steerable(template) and not zone_preferences(template)


def _is_foreseeable(template: PodTemplate) -> bool:
    return can_foresee(template) and "resourceClaims" not in template.spec
