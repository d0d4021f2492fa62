"""Keeps a node whose drain ended in the middle of a move, until the workload has its pods back.

The node may be empty by then. It is still the only place where a successor that fails elsewhere is known to work.
"""

from dataclasses import dataclass, replace

from autoscaler.controllers.disruption.cluster import Cluster
from autoscaler.controllers.disruption.ledger import REQUEST_LIFETIME, PodEviction, WriteOutcome
from autoscaler.controllers.disruption.marks import parse_moving
from autoscaler.controllers.owners import OwnerKey
from autoscaler.model import kinds, marks
from autoscaler.model.clock import NEVER
from autoscaler.model.pods import Pod
from autoscaler.model.timing import Timing
from autoscaler.model.workloads import Workload


@dataclass(frozen=True, kw_only=True)
class Recovery:
    annotation: str | None
    """What stays on the Node meanwhile."""
    owners: frozenset[OwnerKey] | None
    """None if the annotation cannot be read. The node then stays until the deadline."""
    deadline: float
    in_doubt_until: float = 0.0
    """An earlier leader's eviction may still land before then, so no other pod of these owners moves either."""
    ends: float = NEVER
    """Set while all owners have their pods. These may still have to last for `minReadySeconds`."""

    @property
    def until(self) -> float:
        return min(self.deadline, max(self.ends, self.in_doubt_until))


def inherited(annotation: str, timing: Timing, now: float) -> Recovery:
    """For a node on which another leader has noted moves."""
    return Recovery(
        annotation=annotation,
        owners=parse_moving(annotation),
        deadline=now + timing.max_pod_start_time,
        in_doubt_until=now + min(REQUEST_LIFETIME, timing.delay_after_failure),
    )


def observe(recovery: Recovery, cluster: Cluster, now: float) -> Recovery:
    if recovery.owners is None or any(_is_short(owner, cluster, now) for owner in recovery.owners):
        return replace(recovery, ends=NEVER)
    controllers = (_controller(owner, cluster) for owner in recovery.owners)
    min_ready = max((each.min_ready_seconds for each in controllers if each), default=0)
    return replace(recovery, ends=min(recovery.ends, now + min_ready))


def _is_short(owner: OwnerKey, cluster: Cluster, now: float) -> bool:
    def is_ready(pod: Pod) -> bool:
        is_ours_to_count = marks.DETACHED not in pod.template.annotations
        return pod.ready and is_ours_to_count and cluster.outcome(PodEviction.of(pod)) is WriteOutcome.NOT_MADE

    unseen = (write.pod for write in cluster.writes if isinstance(write, PodEviction))
    if owner in map(OwnerKey.of, unseen):  # The cache is behind, and may not know the workload's size either.
        return True
    pods = [pod for pod in cluster.owned.of_owner(owner) if cluster.running(pod, now)]
    controller = _controller(owner, cluster)
    if controller is None or controller.kind is kinds.JOB:  # We cannot tell how many pods it should have.
        return not all(map(is_ready, pods))
    return sum(map(is_ready, pods)) < controller.replicas


def _controller(owner: OwnerKey, cluster: Cluster) -> Workload | None:
    of_its_kind = (workloads for kind, workloads in cluster.live.workloads.items() if kind.name == owner.kind)
    return next(of_its_kind, {}).get(f"{owner.namespace}/{owner.name}")
