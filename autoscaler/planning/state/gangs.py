"""Finds the gangs: pending pods that get machines together or not at all.

They are those of one controller with our annotation, or the placeholders and pods of one ProvisioningRequest.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from autoscaler.model import kinds
from autoscaler.model.custom_controllers import NOT_LISTED_YET, full_kind, is_custom, key_for
from autoscaler.model.kinds import annotations_of
from autoscaler.model.pods import Owner, Pod, PodTemplate, owner_of
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.switches import is_false, is_true
from autoscaler.planning.state.provisioning_requests import ATOMIC, is_ours, request_of
from autoscaler.planning.state.workloads import controller, controller_kind

ALL_OR_NOTHING = kinds.PREFIX + "all-or-nothing"
# A controller makes its pods in batches, which may be seconds apart.
_BATCH_TIME = 10.0
# These make one gang of all their Jobs or StatefulSets. By the label that they give their pods.
_SETS = {
    "jobset.sigs.k8s.io/jobset-name": ("jobset.x-k8s.io/v1alpha2", "JobSet"),
    "leaderworkerset.sigs.k8s.io/name": ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"),
}
_DEEPEST = 8


@dataclass(eq=False)
class Gang:
    name: str
    """Such as `Job default/train`."""
    may_buy: bool = True
    """False for a request that only checks for capacity."""
    is_booked: bool = False
    """Whether its request has been provisioned. From then on, as much of its room is kept as can be."""
    pods: list[Pod] = field(default_factory=list)
    is_of_unknown_size: bool = False
    """Whether a custom controller makes its pods."""

    @property
    def priority(self) -> int:
        return max(pod.template.priority for pod in self.pods)

    def awaits_members(self, snapshot: Snapshot) -> bool:
        """Whether its controller seems to be in the middle of making pods."""
        template = self.pods[0].template
        if snapshot.taken_at >= max(pod.created for pod in self.pods) + _BATCH_TIME:
            return False
        if self.is_of_unknown_size:
            return True
        workload = controller(template, snapshot)
        made = sum(pod.template.owner == template.owner for pod in snapshot.pods.values())
        return workload is not None and made < workload.replicas


def gang_of(template: PodTemplate, snapshot: Snapshot) -> Gang | None:
    """The gang that such pods belong to, whether they wait or run. It is a new value, without pods."""
    owner = template.owner
    if owner and template.is_reserved_room:
        key = f"{template.namespace}/{owner.name}" if owner.kind == kinds.PROVISIONING_REQUEST.name else ""
    else:
        key = request_of(template)
    if (request := snapshot.of(kinds.PROVISIONING_REQUEST).get(key)) and is_ours(request):
        is_booked = kinds.condition_of(request, "Provisioned").get("status") == "True"
        return Gang(f"ProvisioningRequest {key}", request["spec"]["provisioningClassName"] == ATOMIC, is_booked)
    return _annotated_gang(template, snapshot) if owner and not template.is_daemon else None


def _annotated_gang(template: PodTemplate, snapshot: Snapshot) -> Gang | None:
    """It spans the outermost controller that has the annotation, or that is a set. Each run of a CronJob is its own."""
    chain = _controllers(template, snapshot)
    value = _annotation(template, chain)
    # For the moment in which a kind is first listed, its pods are taken for a gang, so that none is bought for early.
    if is_false(value) if value is not None else all(each.why_unread != NOT_LISTED_YET for each in chain):
        return None
    sets = [kind for _, kind in _SETS.values()]
    spanning = [
        each.owner
        for each in chain
        if each.owner.kind in sets or (each.owner.kind != "CronJob" and not is_false(each.annotation or "false"))
    ]
    top = spanning[-1] if spanning else chain[0].owner
    return Gang(f"{top.kind} {template.namespace}/{top.name}", is_of_unknown_size=is_custom(top))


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
    """And those that may be there, on controllers that we cannot read."""
    notices = []
    for pod in {pod.template: pod for pod in pending}.values():
        chain = _controllers(pod.template, snapshot)
        value = _annotation(pod.template, chain)
        if value is not None and not (is_true(value) or is_false(value)):
            message = f"{ALL_OR_NOTHING}: {value!r} is neither true nor false, and counts as true"
            notices.append(Notice(f"Pod {pod.key}", message))
        for each in chain if value is None else ():
            if each.why_unread not in ("", NOT_LISTED_YET):
                message = f"{each.why_unread}, so {ALL_OR_NOTHING} counts only in their pod templates"
                notices.append(Notice(full_kind(each.owner.api_version, each.owner.kind), message))
    return list(dict.fromkeys(notices))


class _Controller(NamedTuple):
    owner: Owner
    annotation: str | None
    why_unread: str
    """Why we do not know the controllers of its kind. Empty if we do."""


def _controllers(template: PodTemplate, snapshot: Snapshot) -> list[_Controller]:
    """The pod's own controller, and then those above it, as far as we know them."""
    owner, chain = template.owner, list[_Controller]()
    while owner and len(chain) < _DEEPEST:
        annotations, parent, unread = _read(owner, template.namespace, snapshot)
        chain.append(_Controller(owner, annotations.get(ALL_OR_NOTHING), unread))
        owner = parent
    for label, (api_version, kind) in _SETS.items():
        if (name := template.labels.get(label)) and not any(each.owner.kind == kind for each in chain):
            annotations, _, unread = _read(owner := Owner(api_version, kind, name, ""), template.namespace, snapshot)
            chain.append(_Controller(owner, annotations.get(ALL_OR_NOTHING), unread))
    return chain


def _read(owner: Owner, namespace: str, snapshot: Snapshot) -> tuple[dict[str, str], Owner | None, str]:
    """Its annotations, its own controller, and why its kind is unread."""
    key, unread = f"{namespace}/{owner.name}", ""
    if kind := controller_kind(owner):
        workload = snapshot.workloads[kind].get(key)
        if workload and kind is kinds.REPLICA_SET:  # Its controller hands it all annotations.
            return workload.annotations, None, ""
        obj = workload and workload.obj
    elif owner.kind == kinds.POD.name:  # The leader of a LeaderWorkerSet's group owns the workers' StatefulSet.
        return {}, snapshot.pods[key].template.owner if key in snapshot.pods else None, ""
    else:
        obj = snapshot.of(kinds.CUSTOM_CONTROLLER).get(key_for(namespace, owner.api_version, owner.kind, owner.name))
        unread = snapshot.unread_controllers.get(full_kind(owner.api_version, owner.kind), "")
    return (annotations_of(obj), owner_of(obj), unread) if obj else ({}, None, unread)


def _annotation(template: PodTemplate, chain: list[_Controller]) -> str | None:
    """The pod's own, or else that of the nearest controller that has one."""
    if ALL_OR_NOTHING in template.annotations:
        return template.annotations[ALL_OR_NOTHING]
    return next((each.annotation for each in chain if each.annotation is not None), None)
