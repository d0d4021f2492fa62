"""What one step of a drain can come to, and what it can ask for."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from autoscaler.controllers.answers import Answer
from autoscaler.controllers.commands import CallOffDeletion, Detach, Evict
from autoscaler.controllers.disruption.phases import Drain, Rollout, Stop
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Pod
from autoscaler.runtime.journal import Event


@dataclass(frozen=True)
class Prove:
    """Prove the drain with the pods that the API server has on its nodes. The answer is a `ProvedMoves`."""


@dataclass(frozen=True)
class ReadWorkload:
    """The answer is a `WorkloadState`."""

    pod: Pod
    workload: str
    labels: Mapping[str, str]
    """Those that all of its pods have."""


@dataclass(frozen=True, kw_only=True)
class WorkloadState:
    name: str
    rollout: Rollout
    pods: Sequence[Pod]
    """There may be others among them."""
    warming_up: Collection[str] = ()
    """The UIDs of those that are ready, but have not been for `minReadySeconds`."""


@dataclass(frozen=True)
class ReadNode:
    """The answer is a `NodeState`."""

    name: str


@dataclass(frozen=True)
class NodeState:
    node: Node | None
    pods: Sequence[Pod]
    unreadable: str = ""
    """What is wrong with a pod on it that we cannot understand, if there is one."""


@dataclass(frozen=True)
class Delete:
    """Delete the drain's machine, if `drain.last_look` finds nothing against that just before."""


Request = Prove | ReadWorkload | ReadNode | Evict | Detach | Delete | CallOffDeletion


@dataclass(frozen=True)
class Reply:
    """To the request of the step before. What it says is used in this one step, or not at all."""

    request: Request
    answer: Answer[Any]


@dataclass(frozen=True)
class Wait:
    """There is nothing to do before then, unless something changes."""

    drain: Drain
    until: float


@dataclass(frozen=True)
class Send:
    drain: Drain
    request: Request


@dataclass(frozen=True)
class Next:
    """The drain has moved on, and takes another step at once."""

    drain: Drain
    split_off: Sequence[Drain] = ()
    given_back: Mapping[str, Stop] = field(default_factory=dict)
    """By node. The taint controller takes their taints off. Pods that were evicted stay where they have gone."""
    events: Sequence[Event] = ()


Step = Wait | Send | Next


@dataclass(frozen=True)
class Until:
    """Not yet. Ask again at that time, or when something changes."""

    at: float


def until_or_stop(deadline: float, now: float, stop: Stop) -> Until | Stop:
    return Until(deadline) if now < deadline else stop


def give_back(drain: Drain, stop: Stop, names: Collection[str] | None = None) -> Next:
    """These nodes of the drain, or else all."""
    stops = dict.fromkeys(drain.nodes if names is None else names, stop)
    return Next(drain.without(stops), given_back=stops)


def wait_or_give_back(drain: Drain, verdict: Until | Stop) -> Wait | Next:
    return Wait(drain, verdict.at) if isinstance(verdict, Until) else give_back(drain, verdict)


def send_unless_paused(drain: Drain, request: Request, now: float) -> Send | Wait:
    return Wait(drain, drain.paused_until) if now < drain.paused_until else Send(drain, request)
