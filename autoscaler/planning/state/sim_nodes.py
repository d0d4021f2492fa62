"""A node as the planner sees it, real or virtual, with its pods.

A SimNode never changes: placing a pod makes a copy. So a simulation is undone by dropping its result.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

from autoscaler.model.kinds import ZONE, Kind, Obj
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Pod
from autoscaler.model.quantities import Resources


class NodePhase(Enum):
    READY = auto()
    UPCOMING = auto()
    """Paid for and not usable yet. It is shown as it will be."""
    NEW = auto()
    """To be bought by this plan."""
    UNUSABLE = auto()
    """Not ready, on its way out, or running a pod that we cannot read. It takes no pods."""


@dataclass(frozen=True)
class SimNode:
    api_node: Node
    """The Node as the API server has it, or as it is expected to be."""
    phase: NodePhase
    pool: str = ""
    node_objects: tuple[tuple[Kind, Obj], ...] = ()
    """The node's CSINode and ResourceSlices."""
    running_pods: tuple[Pod, ...] = ()
    planned_pods: tuple[Pod, ...] = ()
    """The pods that this plan has put here."""
    is_closed: bool = False
    """Whether it is shown with a taint that keeps new pods off."""
    is_held: bool = False
    """Whether the hand-over holds it. Pending pods can be admitted, so it is shown without that taint."""
    is_virtual: bool = False
    """Whether it is a plain copy of its pool's template."""
    expendables: tuple[Pod, ...] = ()
    """Running pods whose room counts as free, though only a pod that preempts them can have it."""

    counted_resources: tuple[str, ...] = ()
    """The extended resources that DeviceClasses serve here. We count them; the scheduler is shown the devices."""

    @property
    def name(self) -> str:
        return self.api_node.name

    @property
    def labels(self) -> dict[str, str]:
        return self.api_node.labels

    @property
    def taints(self) -> tuple[Obj, ...]:
        return self.api_node.taints

    @property
    def pods(self) -> tuple[Pod, ...]:
        return self.running_pods + self.planned_pods

    @property
    def allocatable(self) -> Resources:
        return self.api_node.allocatable

    @property
    def zone(self) -> str:
        return self.labels.get(ZONE, "")

    @property
    def takes_pods(self) -> bool:
        """Now, or once it has arrived."""
        return not (self.is_closed or self.api_node.cordoned)

    @property
    def awaits_pods(self) -> bool:
        """Whether the pods that it was bought for may still be on their way to it."""
        return self.phase is NodePhase.UPCOMING or (self.is_held and self.phase is NodePhase.READY)

    @cached_property
    def room(self) -> Resources:
        """What is left of the allocatable after all pods' requests."""
        room = dict(self.allocatable)
        for name, amount in requests_of(self.pods).items():
            room[name] = room.get(name, 0) - amount
        return room

    @cached_property
    def with_expendables(self) -> "SimNode":
        """The node as it is until some pod preempts."""
        return replace(self, running_pods=self.running_pods + self.expendables, expendables=())

    def with_planned(self, pods: Iterable[Pod]) -> "SimNode":
        return replace(self, planned_pods=(*self.planned_pods, *pods))

    def without(self, keys: Collection[str]) -> "SimNode":
        running_pods, planned_pods = (
            tuple(pod for pod in pods if pod.key not in keys) for pods in (self.running_pods, self.planned_pods)
        )
        return replace(self, running_pods=running_pods, planned_pods=planned_pods)

    def closed(self, is_closed: bool = True) -> "SimNode":
        return self if is_closed == self.is_closed else replace(self, is_closed=is_closed)


SimNodes = dict[str, SimNode]


def requests_of(pods: Iterable[Pod]) -> Resources:
    summed: Resources = {}
    for template, count in Counter([pod.template for pod in pods]).items():
        for name, amount in template.requests.items():
            summed[name] = summed.get(name, 0) + amount * count
    return summed


def fits(requests: Resources, room: Resources) -> bool:
    return all(amount <= room.get(name, 0) for name, amount in requests.items())


def is_placeholder(pod: Pod) -> bool:
    return pod.template.is_reserved_room
