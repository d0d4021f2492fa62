"""Finds nodes for pending pods, some of which may be in gangs: each gang gets all that it needs, or nothing.

All pods are first planned together, which is cheapest. Only if that serves a part of some gang, they take turns.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.words import count
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.gangs import Gang
from autoscaler.planning.state.sim_nodes import NodePhase, SimNodes, is_placeholder


class Placement(NamedTuple):
    nodes: SimNodes
    unplaced: dict[str, Reason]


Place = Callable[[SimNodes, Sequence[Pod], bool], Placement]
"""Adds pods to nodes, whatever gangs they are in. The last argument says whether it may buy."""

_NO_ROOM = Reason(Code.UNSCHEDULABLE, "the cluster has no room, and this class of request buys no machine")


@dataclass
class GangSearch:
    cluster: ClusterState
    place: Place
    provided_for: Collection[str]
    """The pods that an earlier plan has found a node for."""

    def run(self, start: Placement, demand: Sequence[Pod], *, may_buy: bool) -> Placement:
        """`start` has the nodes as they are, and the pending pods that are no demand."""
        wanted, gangs, refused = {pod.key for pod in demand}, [], dict(start.unplaced)
        for gang in self.cluster.gangs:
            if reason := self._why_wait(gang, start.unplaced):
                refused = dict.fromkeys(wanted.intersection(pod.key for pod in gang.pods), reason) | refused
            elif pods := [pod for pod in gang.pods if pod.key in wanted]:
                gangs.append(Gang(gang.name, gang.may_buy, gang.is_booked, pods))
        checks = [gang for gang in gangs if not gang.may_buy]
        atomic = [gang for gang in gangs if gang.may_buy and not gang.is_booked]
        pods = _without(checks, [pod for pod in demand if pod.key not in refused])
        result = self.place(start.nodes, pods, may_buy)
        if any(0 < len(_left_out(gang, result)) < len(gang.pods) for gang in atomic):
            result = self._in_turn(start.nodes, atomic, _without(atomic, pods), may_buy)
        result = self._check_capacity(result, checks)
        return Placement(result.nodes, refused | result.unplaced)

    def _why_wait(self, gang: Gang, no_demand: Mapping[str, Reason]) -> Reason | None:
        if gang.is_booked:
            return None
        for pool in self.cluster.pools.values():
            if gang.name in pool.gang_backoffs:
                return pool.gang_backoffs[gang.name]
        if other := next((pod.key for pod in gang.pods if pod.key in no_demand), None):
            reason = no_demand[other]
            return Reason(reason.reason, f"{gang.name} gets machines for all pods or none; {other}: {reason.message}")
        if gang.awaits_members(self.cluster.snapshot):
            return Reason(Code.SCALE_UP_DELAYED, f"{gang.name} is still making its pods")
        return None

    def _in_turn(self, nodes: SimNodes, gangs: Sequence[Gang], others: list[Pod], may_buy: bool) -> Placement:
        """A gang comes after the pods that outrank it or already have their machines, and before the rest."""
        result = Placement(nodes, {})
        hopeless: dict[object, tuple[int, Reason]] = {}  # A queue may hold hundreds of equal Jobs.
        for gang in gangs:
            ahead = [pod for pod in others if pod.key in self.provided_for or _outranks(pod, gang)]
            keys = {pod.key for pod in ahead}
            others = [pod for pod in others if pod.key not in keys]
            result = self._add(result, ahead, may_buy)
            if (shape := _shape(gang)) not in hopeless:
                tried = self._add(result, gang.pods, may_buy)
                if not (left_out := _left_out(gang, tried)):
                    result = tried
                    continue
                hopeless[shape] = len(left_out), tried.unplaced[left_out[0]]
            result = _refuse(result, gang, *hopeless[shape])
        return self._add(result, others, may_buy)

    def _check_capacity(self, result: Placement, gangs: Sequence[Gang]) -> Placement:
        """These come last, and see no machine that this plan buys. Those that have booked their room keep it."""
        for gang in sorted(gangs, key=lambda gang: not gang.is_booked):
            present = {name: node for name, node in result.nodes.items() if node.phase is not NodePhase.NEW}
            tried = self.place(present, gang.pods, False)
            if tried.unplaced and not gang.is_booked:
                result = _refuse(result, gang, len(tried.unplaced), _NO_ROOM)
            else:
                unplaced = dict.fromkeys(tried.unplaced, _NO_ROOM)
                result = Placement(result.nodes | tried.nodes, result.unplaced | unplaced)
        return result

    def _add(self, result: Placement, pods: Sequence[Pod], may_buy: bool) -> Placement:
        added = self.place(result.nodes, pods, may_buy)
        return Placement(added.nodes, result.unplaced | added.unplaced)


def _outranks(pod: Pod, gang: Gang) -> bool:
    return pod.template.priority > gang.priority and not is_placeholder(pod)


def _without(gangs: Sequence[Gang], pods: list[Pod]) -> list[Pod]:
    members = {pod.key for gang in gangs for pod in gang.pods}
    return [pod for pod in pods if pod.key not in members] if members else pods


def _left_out(gang: Gang, result: Placement) -> list[str]:
    return [pod.key for pod in gang.pods if pod.key in result.unplaced]


def _shape(gang: Gang) -> object:
    """Equal for gangs that ask the same of the scheduler. Rules that select pods name a gang's own labels."""
    return tuple(sorted((pod.template.namespace, repr(pod.template.spec)) for pod in gang.pods))


def _refuse(result: Placement, gang: Gang, left_out: int, cause: Reason) -> Placement:
    size = len(gang.pods)
    message = f"{gang.name} needs room for {count(size, 'pod')} at once, and only {size - left_out} would get it"
    reason = Reason(cause.reason, f"{message}: {cause.message}")
    return Placement(result.nodes, result.unplaced | {pod.key: reason for pod in gang.pods})
