"""Moves pods for a plan: we name the node that the scheduler would probably choose, and it proves that they fit there.

Left to itself the scheduler breaks ties at random, so that one cluster would give many plans, and it scores every pod
against hundreds of nodes. What it really chooses is asked just before a drain, in `unguided.py`.
"""

from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby

from autoscaler.model.marks import DRAIN_TAINT
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.selectors import tolerates
from autoscaler.planning.scaledown.free_room import FreeRoom
from autoscaler.planning.scaledown.gathering import Gathering, planned_homes
from autoscaler.planning.scaledown.rescheduling import homes_of, reschedule
from autoscaler.planning.scaledown.successors import describe
from autoscaler.planning.scaledown.zones import ZoneCounts, crowding, zone_preferences
from autoscaler.planning.scaleup.pod_classes import classify
from autoscaler.planning.simulation.simulator import Simulator
from autoscaler.planning.state.sim_nodes import SimNodes, is_placeholder
from autoscaler.shadow.config import SchedulerConfig


class GuidedMoves:
    def __init__(
        self, simulator: Simulator, nodes: SimNodes, pods: Sequence[Pod], config: SchedulerConfig, gathering: Gathering
    ) -> None:
        """`pods` are all that may have to move."""
        self._simulator, self._bin_packers = simulator, config.bin_packers
        classes = classify(simulator.cluster, nodes, pods, hidden_rules=config.has_hidden_rules)
        self._plain = set(filter(_is_plain, {pod.template for each in classes if each.is_plain for pod in each.pods}))
        claims = simulator.cluster.device_claims
        self._room = FreeRoom(list(nodes.values()), sorted({"cpu", "memory", *claims.resources_of(pods)}), claims)
        self._gathering = gathering
        self._is_watched = any(map(gathering.minds, pods))
        self._moved: dict[str, str] = {}
        """By pod: its new node, as shown or chosen since. Only `gathering` needs it."""
        self._zones = ZoneCounts(simulator.cluster.namespaces)
        self._has_reserved_room = any(is_placeholder(pod) for node in nodes.values() for pod in node.planned_pods)

    def are_plain(self, pods: Sequence[Pod]) -> bool:
        """Whether arithmetic alone says where they fit, so that many nodes' pods can be proved in one question."""
        return not self._has_reserved_room and all(pod.template in self._plain for pod in pods)

    def show(self, nodes: SimNodes) -> None:
        self._room.update(nodes)
        self._moved = planned_homes(nodes) if self._is_watched else {}

    def reopen(self, name: str) -> None:
        self._room.open(name)

    def choose(self, pods: Sequence[Pod]) -> dict[str, str] | Reason:
        """A node for each of these plain pods, whose room is then taken. If one has none, nothing is taken."""
        chosen: dict[str, str] = {}
        moved = ChainMap(chosen, self._moved)
        for pod in pods:
            name = self._best(pod, moved)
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
        feasible = set(verdict.feasible_nodes)
        hint = self._best(pod, self._moved, feasible - crowded) or self._best(pod, self._moved, feasible)
        after, refused = reschedule(self._simulator, nodes, [pod], {pod.key: hint})
        if not refused and crowded and homes_of(after, [pod])[pod.key] in crowded:
            return after, crowding(pod)
        return after, next(iter(refused.values()), None)

    def _best(self, pod: Pod, moved: Mapping[str, str], among: Collection[str] | None = None) -> str:
        """The scheduler spreads a controller's pods, so a node that would gather them is the last choice."""
        fullest = pod.template.scheduler in self._bin_packers
        return self._room.best(pod, among, fullest=fullest, last=self._gathering.forbidden(pod, moved))


def _is_plain(template: PodTemplate) -> bool:
    """What a move adds to the rules of a pending pod. One that tolerates our taint may land on a node that goes."""
    is_kept_off = not tolerates(template.spec, [{"key": DRAIN_TAINT, "effect": "NoSchedule"}])
    return is_kept_off and template.may_preempt and not zone_preferences(template)
