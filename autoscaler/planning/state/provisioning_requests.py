"""Reads cluster-autoscaler's ProvisioningRequests, and turns the pods that they still expect into placeholders."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, cast

import msgspec

from autoscaler.model import kinds, schemas
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import CA_PREFIX, Obj, condition_of, get_path, key_of
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import parse_time
from autoscaler.planning.state.placeholders import (
    MAX_PODS,
    are_templates_unknown,
    created_at,
    make_placeholders,
    stored_template,
)

ATOMIC = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
CHECK_CAPACITY = "check-capacity.autoscaling.x-k8s.io"
BOOKING_TIME = 10 * 60
_VALIDITY = 7 * 24 * 3600
# Whoever makes a request may make its PodTemplates just after it.
_TEMPLATE_TIME = 60
_CONSUMES = ("autoscaling.x-k8s.io/consume-provisioning-request", CA_PREFIX + "consume-provisioning-request")
_SUFFIX = "requested"


class _Reference(msgspec.Struct):
    name: str


class _PodSet(msgspec.Struct, rename="camel"):
    pod_template_ref: _Reference
    count: Annotated[int, msgspec.Meta(ge=1)]


class _Spec(msgspec.Struct, rename="camel"):
    pod_sets: Annotated[list[_PodSet], msgspec.Meta(min_length=1, max_length=32)]
    parameters: dict[str, str] = {}


class _Body(msgspec.Struct):
    spec: _Spec


@dataclass
class ProvisioningRequest:
    obj: Obj
    problem: str = ""
    """Why it cannot be served, naming the field."""
    may_retry: bool = True
    """Whether it goes on waiting if there is no room."""
    expires: float = math.inf
    """When its booking ends, or before that, when it fails."""
    is_consumed: bool = False
    """Whether all of its pods have come and been bound."""
    waiting: list[Pod] = field(default_factory=list)
    """Its pods that have come and have no node yet. They are demand themselves."""
    placeholders: list[Pod] = field(default_factory=list)
    """For those that have not come."""

    @property
    def may_buy(self) -> bool:
        return bool(self.obj["spec"]["provisioningClassName"] == ATOMIC)

    @property
    def is_provisioned(self) -> bool:
        return _is_true(self.obj, "Provisioned")


def request_of(template: PodTemplate) -> str:
    """The key of the request that such pods say that they consume, if any."""
    name = next(filter(None, map(template.annotations.get, _CONSUMES)), "")
    return name and f"{template.namespace}/{name}"


def is_requested_room(placeholder: str) -> bool:
    """Tells the keys of these placeholders from those of a Reservation."""
    return placeholder.rpartition(".")[2].startswith(_SUFFIX)


def is_ours(obj: Obj) -> bool:
    """Other classes, and checks that name an instance of cluster-autoscaler, are for others to answer."""
    name = get_path(obj, "spec", "provisioningClassName")
    return bool(name == ATOMIC or (name == CHECK_CAPACITY and not _parameter(obj, "processorInstance")))


def is_open(obj: Obj) -> bool:
    has_ended = _is_true(obj, "Failed") or _is_true(obj, "BookingExpired") or "deletionTimestamp" in obj["metadata"]
    return is_ours(obj) and not has_ended


def open_requests(snapshot: Snapshot) -> dict[str, ProvisioningRequest]:
    objects = {key: obj for key, obj in snapshot.of(kinds.PROVISIONING_REQUEST).items() if is_open(obj)}
    if not objects:
        return {}
    consumers = defaultdict(list)
    for pod in snapshot.pods.values():
        if pod.template.annotations and (pod.node or pod.is_pending):
            consumers[request_of(pod.template)].append(pod)
    return {key: _read(obj, consumers[key], snapshot) for key, obj in sorted(objects.items())}


def notices_about(requests: Iterable[ProvisioningRequest]) -> list[Notice]:
    return [Notice(f"ProvisioningRequest {key_of(each.obj)}", each.problem) for each in requests if each.problem]


def _read(obj: Obj, consumers: Sequence[Pod], snapshot: Snapshot) -> ProvisioningRequest:
    request = ProvisioningRequest(obj, may_retry=_parameter(obj, "noRetry") != "true")
    try:
        spec = cast(_Body, schemas.convert(obj, _Body)).spec
        request.expires = _expiry(request, spec)
        if (count := sum(each.count for each in spec.pod_sets)) > MAX_PODS:
            raise InputError(f"spec.podSets: {count} pods are above the limit of {MAX_PODS}")
    except InputError as error:
        return ProvisioningRequest(obj, problem=str(error), expires=0.0)
    request.waiting = [pod for pod in consumers if pod.is_pending]
    request.is_consumed = len(consumers) - len(request.waiting) >= count
    try:
        pod_sets = [_placeholders(obj, index, each, snapshot) for index, each in enumerate(spec.pod_sets)]
    except InputError as error:
        request.problem = str(error)
        if not (request.is_provisioned or are_templates_unknown(snapshot)):
            request.expires = min(request.expires, created_at(obj) + _TEMPLATE_TIME)
        return request
    for pod in consumers:  # Each takes the place of a placeholder, of its own size if there is one.
        left = [pods for pods in pod_sets if pods]
        if left:
            next((pods for pods in left if pods[0].template.requests == pod.template.requests), left[0]).pop()
    if snapshot.taken_at < request.expires:
        request.placeholders = [pod for pods in pod_sets for pod in pods]
    return request


def _expiry(request: ProvisioningRequest, spec: _Spec) -> float:
    if request.is_provisioned:
        try:
            return parse_time(str(condition_of(request.obj, "Provisioned").get("lastTransitionTime"))) + BOOKING_TIME
        except InputError as error:
            raise InputError(f"status.conditions[Provisioned].lastTransitionTime: {error}") from None
    seconds = spec.parameters.get("ValidUntilSeconds", str(_VALIDITY))
    if not (seconds.isascii() and seconds.isdecimal() and len(seconds) < 10):
        raise InputError(f"spec.parameters.ValidUntilSeconds: {seconds!r} is not a number of seconds")
    return (created_at(request.obj) or math.inf) + int(seconds)


def _placeholders(obj: Obj, index: int, pod_set: _PodSet, snapshot: Snapshot) -> list[Pod]:
    key, where = (
        f"{obj['metadata']['namespace']}/{pod_set.pod_template_ref.name}",
        f"spec.podSets[{index}].podTemplateRef",
    )
    try:
        template = stored_template(snapshot, key)
        where += f": PodTemplate {key}"
        return make_placeholders(snapshot, obj, template, pod_set.count, f"{_SUFFIX}-{index}")
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _parameter(obj: Obj, name: str) -> object:
    return get_path(obj, "spec", "parameters", name)


def _is_true(obj: Obj, condition: str) -> bool:
    return condition_of(obj, condition).get("status") == "True"
