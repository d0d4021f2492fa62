"""Simulates a drain's moves as they will happen: one after another, with the scheduler's own choice of node."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from msgspec.structs import replace as replace_fields

from autoscaler.model import marks
from autoscaler.model.pods import Pod, pod_from
from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.scaledown.gathering import Gathering
from autoscaler.planning.scaledown.rescheduling import homes_of, reschedule
from autoscaler.planning.scaledown.zones import ZoneCounts, crowding, zone_preferences, zone_spreads
from autoscaler.planning.simulation.simulator import Simulator
from autoscaler.planning.state.constraints import constraints_of
from autoscaler.planning.state.sim_nodes import SimNodes

Moved = tuple[SimNodes, dict[str, Reason]]
"""The nodes afterwards, and by old node why its pods cannot move. If there is any reason, the nodes are void."""


class UnguidedMoves:
    def __init__(self, simulator: Simulator, gathering: Gathering, may_surge: Collection[str] = ()) -> None:
        self.simulator, self._gathering, self._may_surge = simulator, gathering, may_surge
        self._zones = ZoneCounts(simulator.cluster.namespaces)
        self.surged: set[str] = set()
        """Those of `may_surge` whose successor has found a place with the old pod still there."""

    def move(self, nodes: SimNodes, pods: Sequence[Pod], held: Mapping[str, str] | None = None) -> Moved:
        """`held` has the closed node to which a pod is admitted if it finds no open one."""
        for is_linked, run in groupby(pods, _minds_other_pods):
            # Pods that mind others move one by one. The rest can be placed together.
            alike = list(run)
            batches = [[pod] for pod in alike] if is_linked else [alike]
            move_batch = self._move_linked if is_linked else self._move_plain
            for batch in batches:
                nodes, refused = move_batch(nodes, batch, held or {})
                if refused:
                    return nodes, refused
        return nodes, self._gathering.refusals(nodes, pods)

    def _move_plain(self, nodes: SimNodes, pods: Sequence[Pod], held: Mapping[str, str]) -> Moved:
        self.surged.update(pod.key for pod in pods if pod.key in self._may_surge)
        return self._place(nodes, pods, held)

    def _move_linked(self, nodes: SimNodes, pods: Sequence[Pod], held: Mapping[str, str]) -> Moved:
        (pod,) = pods
        home, preferences = homes_of(nodes, pods)[pod.key], zone_preferences(pod.template)
        if pod.key in self._may_surge:
            old = _detached(pod)
            beside = nodes | {home: replace(nodes[home], running_pods=(*nodes[home].running_pods, old))}
            after, refused = self._place(beside, pods, held)
            # The old pod counts for a spread until it stops, and so may send its successor to a fuller zone.
            crowded = self._zones.more_crowded(nodes, pod, home, (*preferences, *zone_spreads(pod.template)))
            if not refused and homes_of(after, pods)[pod.key] not in crowded:
                self.surged.add(pod.key)
                return after | {home: after[home].without({old.key})}, {}
        after, refused = self._place(nodes, pods, held)
        if not refused and homes_of(after, pods)[pod.key] in self._zones.more_crowded(nodes, pod, home, preferences):
            return after, {home: crowding(pod)}
        return after, refused

    def _place(self, nodes: SimNodes, pods: Sequence[Pod], held: Mapping[str, str]) -> Moved:
        homes = homes_of(nodes, pods)
        after, refused = reschedule(self.simulator, nodes, pods, excused=held.keys())
        if refused:
            return after, refused
        landed = {pod.key: name for name, node in after.items() for pod in node.planned_pods if pod.key in homes}
        for key, name in landed.items():
            if name != homes[key] and after[name].api_node.has_taint(marks.NEXT_TAINT):
                message = f"pod {key} would land on {name}, which is to go too"
                return after, {homes[key]: Reason(Code.NO_PLACE, message)}
        # A placeholder has no node of its own, and the plan's has just been taken from it.
        waiting = [replace_fields(pod, node=homes[pod.key]) for pod in pods if pod.key not in landed]
        for name, admitted in groupby(waiting, lambda pod: held[pod.key]):
            after, refused = reschedule(self.simulator, after | {name: after[name].closed(False)}, list(admitted))
            if refused:
                return after, refused
            after = after | {name: after[name].closed()}
        return after, {}


def _minds_other_pods(pod: Pod) -> bool:
    return bool(constraints_of(pod.template).required or zone_preferences(pod.template))


def _detached(pod: Pod) -> Pod:
    """The old pod while its successor starts."""
    obj = copy.deepcopy(pod.to_object())
    obj["metadata"]["name"] += ".old"
    obj["metadata"]["labels"].pop(marks.TEMPLATE_HASH, None)
    return pod_from(obj)
