"""Finds the gangs: pending pods that get machines together or not at all.

They are those of one controller with our annotation, or the placeholders and pods of one ProvisioningRequest.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from autoscaler.model import kinds
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.provisioning_requests import ATOMIC, is_ours, request_of
from autoscaler.planning.state.workloads import controller

ALL_OR_NOTHING = kinds.PREFIX + "all-or-nothing"
# A controller makes its pods in batches, which may be seconds apart.
_BATCH_TIME = 10.0


@dataclass(eq=False)
class Gang:
    name: str
    """Such as `Job default/train`."""
    may_buy: bool = True
    """False for a request that only checks for capacity."""
    is_booked: bool = False
    """Whether its request has been provisioned. From then on, as much of its room is kept as can be."""
    pods: list[Pod] = field(default_factory=list)

    @property
    def priority(self) -> int:
        return max(pod.template.priority for pod in self.pods)

    def awaits_members(self, snapshot: Snapshot) -> bool:
        """Whether its controller seems to be in the middle of making pods."""
        template = self.pods[0].template
        if snapshot.taken_at >= max(pod.created for pod in self.pods) + _BATCH_TIME:
            return False
        workload = controller(template, snapshot)
        made = sum(pod.template.owner == template.owner for pod in snapshot.pods.values())
        return workload is not None and made < workload.replicas


def gang_of(template: PodTemplate, snapshot: Snapshot) -> Gang | None:
    """A new one, without pods."""
    owner = template.owner
    if owner and template.is_reserved_room:
        key = f"{template.namespace}/{owner.name}" if owner.kind == kinds.PROVISIONING_REQUEST.name else ""
    else:
        key = request_of(template)
    if (request := snapshot.of(kinds.PROVISIONING_REQUEST).get(key)) and is_ours(request):
        is_booked = kinds.condition_of(request, "Provisioned").get("status") == "True"
        return Gang(f"ProvisioningRequest {key}", request["spec"]["provisioningClassName"] == ATOMIC, is_booked)
    if owner and not template.is_daemon and _annotation(template, snapshot) == "true":
        return Gang(f"{owner.kind} {template.namespace}/{owner.name}")
    return None


def find_gangs(pending: Iterable[Pod], snapshot: Snapshot) -> list[Gang]:
    """In the order in which they are served: by priority, and then the oldest first."""
    by_name: dict[str, Gang] = {}
    by_template: dict[PodTemplate, Gang | None] = {}
    for pod in pending:
        if pod.template not in by_template:
            made = gang_of(pod.template, snapshot)
            by_template[pod.template] = made and by_name.setdefault(made.name, made)
        if gang := by_template[pod.template]:
            gang.pods.append(pod)
    return sorted(by_name.values(), key=lambda gang: (-gang.priority, min(pod.created for pod in gang.pods), gang.name))


def misspelt_annotations(pending: Iterable[Pod], snapshot: Snapshot) -> list[Notice]:
    return [
        Notice(f"Pod {pod.key}", f"{ALL_OR_NOTHING}: {value!r} is neither true nor false, and counts as false")
        for pod in {pod.template: pod for pod in pending}.values()
        if (value := _annotation(pod.template, snapshot)) not in ("true", "false")
    ]


def _annotation(template: PodTemplate, snapshot: Snapshot) -> str:
    """The pod's own, or else its controller's."""
    if ALL_OR_NOTHING in template.annotations:
        return template.annotations[ALL_OR_NOTHING]
    owner = controller(template, snapshot)
    return owner.annotations.get(ALL_OR_NOTHING, "false") if owner else "false"
