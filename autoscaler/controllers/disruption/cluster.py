"""All that a step of a drain may know: the cache, our writes that it does not show yet, and the settings."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from autoscaler.controllers.disruption.ledger import Cached, Write, WriteOutcome
from autoscaler.controllers.disruption.marks import Marks
from autoscaler.controllers.disruption.phases import Drain
from autoscaler.controllers.owners import PodsByOwner
from autoscaler.model.nodes import Node
from autoscaler.model.options import Options
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason
from autoscaler.model.timing import Timing

OVERDUE = 30.0
"""How long to wait for a pod that is past its grace period. It is on a dead kubelet, or behind a finalizer."""


@dataclass(frozen=True, kw_only=True)
class Cluster(Cached):
    options: Options
    timing: Timing
    owned: PodsByOwner
    why_not: Callable[[Node, Drain], Reason | None]
    """Asks `Eligibility.why_not` about a node of that drain."""
    writes: Mapping[Write, WriteOutcome] = field(default_factory=dict)
    wanted_marks: Mapping[str, Marks] = field(default_factory=dict)
    next_in_line: Collection[str] = ()

    def outcome(self, write: Write) -> WriteOutcome:
        return WriteOutcome.MADE if write.is_shown(self) else self.writes.get(write, WriteOutcome.NOT_MADE)

    def shows_marks(self, names: Iterable[str]) -> bool:
        """A mark protects, and so counts only once the cache shows it."""
        nodes = (self.live.nodes[name] for name in names if name in self.live.nodes)
        return all(Marks.on(node) == self.wanted_marks.get(node.name, Marks()) for node in nodes)

    def running(self, pod: Pod, now: float) -> Pod | None:
        """The same pod as it is now, unless it has ended."""
        latest = self.latest(pod)
        return latest if latest and not has_ended(latest, now) else None

    def next_end(self, pods: Iterable[Pod], now: float) -> float | None:
        """When to stop waiting for the next of these pods to end. None once all have."""
        left = [latest for pod in pods if (latest := self.running(pod, now))]
        return min(((pod.deleted or now) + OVERDUE for pod in left), default=None)

    def grace_period(self, pod: Pod) -> int:
        own: int = pod.template.spec.get("terminationGracePeriodSeconds", 30)
        return min(own, self.timing.max_graceful_termination or own)

    def is_expendable(self, pod: Pod) -> bool:
        return pod.template.priority < self.options.expendable_priority


def has_ended(pod: Pod, now: float) -> bool:
    return pod.is_finished or bool(pod.deleted and now >= pod.deleted + OVERDUE)
