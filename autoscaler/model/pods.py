"""Pods in a compact form: what replicas have in common is stored once, as their PodTemplate."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec

from autoscaler.model import marks, schemas
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import ASKING_FOR_ROOM, CA_PREFIX, Obj, controller_of, get_path, kind_of
from autoscaler.model.quantities import Resources, format_resources, larger, parse_resources, total
from autoscaler.model.selectors import required_node_terms
from autoscaler.model.times import format_time, parse_duration, parse_time

DEFAULT_SCHEDULER = "default-scheduler"
# For a refusal in a file that gives no times. It is not 0, which means that the pod has not been refused.
_LONG_AGO = 1.0


class Owner(NamedTuple):
    api_version: str
    kind: str
    name: str
    uid: str

    def to_reference(self) -> Obj:
        return {
            "apiVersion": self.api_version,
            "kind": self.kind,
            "name": self.name,
            "uid": self.uid,
            "controller": True,
        }


def owner_of(obj: Obj) -> Owner | None:
    """Its controller."""
    reference = controller_of(obj)
    return Owner(*(reference.get(field, "") for field in ("apiVersion", "kind", "name", "uid"))) if reference else None


@dataclass(frozen=True, eq=False)
class PodTemplate:
    """All of a pod but its identity, place and state. Equal pod templates are one object, and nobody changes it."""

    digest: str
    namespace: str
    labels: dict[str, str]
    annotations: dict[str, str]
    owner: Owner | None
    spec: Obj
    claim_statuses: list[Obj]
    requests: Resources
    """What the scheduler charges a node for the pod, including `pods: 1`."""

    @cached_property
    def priority(self) -> int:
        return int(self.spec.get("priority", 0))

    @property
    def scheduler(self) -> str:
        return self.spec.get("schedulerName") or DEFAULT_SCHEDULER

    @property
    def may_preempt(self) -> bool:
        return self.spec.get("preemptionPolicy") != "Never"

    @cached_property
    def is_reserved_room(self) -> bool:
        """Whether its pods are placeholders, for the unused room of a Reservation or a ProvisioningRequest."""
        owner = self.owner
        return owner is not None and kind_of({"apiVersion": owner.api_version, "kind": owner.kind}) in ASKING_FOR_ROOM

    @cached_property
    def is_daemon(self) -> bool:
        """Whether the pod belongs to its node, and so never moves to another."""
        return (
            (self.owner is not None and self.owner.kind == "DaemonSet")
            or self.annotations.get(CA_PREFIX + "daemonset-pod") == "true"
            or schemas.MIRROR in self.annotations
        )

    def annotated_duration(self, annotation: str) -> float:
        """0 if the annotation is missing or, as in cluster-autoscaler, holds no duration."""
        with suppress(InputError, KeyError):
            return parse_duration(self.annotations[annotation])
        return 0.0


class Pod(msgspec.Struct, frozen=True, gc=False):
    key: str
    uid: str
    template: PodTemplate
    node: str = ""
    phase: str = "Pending"
    ready: bool = False
    nominated: str = ""
    created: float = 0.0
    started: float = 0.0
    deleted: float = 0.0
    """The deletion timestamp, which is the end of the grace period. 0 unless terminating."""
    unschedulable_since: float = 0.0
    """When the cluster's own scheduler refused the pod. 0 if it has not."""
    refusal: str = ""
    """That scheduler's message."""
    resource_version: str = ""
    tolerated_holds: tuple[str, ...] = ()
    """The values of our held taint that it tolerates, oldest first. In the template they would make each pod unique."""

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]

    @property
    def is_finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def is_pending(self) -> bool:
        return not (self.node or self.deleted or self.is_finished)

    def is_admitted(self, hold: str) -> bool:
        """Whether that value of the held taint lets the pod in."""
        return hold in self.tolerated_holds or marks.ANY_HOLD in self.tolerated_holds

    def to_object(self) -> Obj:
        template = self.template
        tolerations = [*template.spec.get("tolerations", ()), *map(toleration_of, self.tolerated_holds)]
        conditions: list[Obj] = [{"type": "Ready", "status": "True"}] if self.ready else []
        if self.unschedulable_since:
            refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": self.refusal}
            conditions.append({**refused, "lastTransitionTime": _time(self.unschedulable_since)})
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": _present(
                name=self.name,
                namespace=template.namespace,
                uid=self.uid,
                labels=template.labels,
                annotations=template.annotations,
                ownerReferences=template.owner and [template.owner.to_reference()],
                creationTimestamp=_time(self.created),
                deletionTimestamp=_time(self.deleted),
            ),
            "spec": template.spec | _present(nodeName=self.node, tolerations=tolerations),
            "status": _present(
                phase=self.phase,
                startTime=_time(self.started),
                nominatedNodeName=self.nominated,
                conditions=conditions,
                resourceClaimStatuses=template.claim_statuses,
            ),
        }


def toleration_of(hold: str) -> Obj:
    match = {"operator": "Exists"} if hold == marks.ANY_HOLD else {"operator": "Equal", "value": hold}
    return {"key": marks.HELD_TAINT, **match, "effect": "NoSchedule"}


def _take_our_marks(meta: Obj, spec: Obj) -> tuple[str, ...]:
    """Remove what the hand-over has added to a pod. Returns the holds that it tolerates."""
    if meta.get("annotations", {}).pop(marks.RETRIED, None) and not meta["annotations"]:
        del meta["annotations"]
    ours = [each for each in spec.get("tolerations", ()) if each.get("key") == marks.HELD_TAINT]
    if ours and (others := [each for each in spec.pop("tolerations") if each not in ours]):
        spec["tolerations"] = others
    return tuple(marks.ANY_HOLD if each.get("operator") == "Exists" else each.get("value", "") for each in ours)


def _present(**fields: object) -> Obj:
    return {name: value for name, value in fields.items() if value}


def _time(seconds: float) -> str:
    return format_time(seconds) if seconds else ""


def _container_requests(container: Obj) -> Resources:
    return parse_resources(get_path(container, "resources", "requests"))


def _requests(spec: Obj) -> Resources:
    """Sidecars run beside everything that starts after them; other init containers run one at a time."""
    sidecars: Resources = {}
    starting: Resources = {}
    for container in spec.get("initContainers", ()):
        running = total([sidecars, _container_requests(container)])
        starting = larger(starting, running)
        if container.get("restartPolicy") == "Always":
            sidecars = running
    steady = total([sidecars, *map(_container_requests, spec.get("containers", ()))])
    whole = larger(steady, starting) | _container_requests(spec)
    summed = total([whole, parse_resources(spec.get("overhead")), {"pods": 1}])
    return {name: value for name, value in summed.items() if value}


def _granted(status: Obj) -> Resources:
    """What the kubelet has given or promised to a pod or container."""
    return larger(_container_requests(status), parse_resources(status.get("allocatedResources")))


def _default_containers(spec: Obj, granted: list[Obj], is_infeasible: bool) -> None:
    """Do what the API server does to a pod, and charge a resized container as the scheduler does.

    That is the larger of its two sizes, or the size that it has if the kubelet has called the resize infeasible.
    """
    sizes = {status.get("name"): _granted(status) for status in granted if "resources" in status}
    for container in (*spec.get("initContainers", ()), *spec.get("containers", ())):
        asked = parse_resources(get_path(container, "resources", "limits")) | _container_requests(container)
        if is_infeasible and container.get("name") in sizes:
            asked = dict.fromkeys(asked, 0)
        if requests := larger(asked, sizes.get(container.get("name"), {})):
            container.setdefault("resources", {})["requests"] = format_resources(requests)
        ports = container.pop("ports", ())
        if spec.get("hostNetwork"):
            ports = [{"hostPort": port.get("containerPort", 0), **port} for port in ports]
        if on_host := [{"protocol": "TCP", **port} for port in ports if port.get("hostPort")]:
            container["ports"] = on_host


def _default_pod_level(spec: Obj, granted: Obj, is_infeasible: bool) -> None:
    """A pod-level limit is also the request, unless the pod or, for cpu and memory, one of its containers has one.

    A resize of the whole pod is charged like that of a container.
    """
    containers = (*spec.get("initContainers", ()), *spec.get("containers", ()))
    for name, limit in get_path(spec, "resources", "limits", default={}).items():
        is_left_to_containers = any(name in _container_requests(container) for container in containers)
        if name.startswith("hugepages-") or (name in ("cpu", "memory") and not is_left_to_containers):
            spec["resources"].setdefault("requests", {}).setdefault(name, limit)
    if "resources" in granted and (asked := _container_requests(spec)):
        charged = larger({} if is_infeasible else asked, _granted(granted))
        spec["resources"]["requests"] = format_resources({name: charged.get(name, 0) for name in asked})


_templates: WeakValueDictionary[bytes, PodTemplate] = WeakValueDictionary()
_encode = msgspec.json.Encoder(order="sorted").encode


def _template(meta: Obj, reference: Obj | None, spec: Obj, status: Obj, is_infeasible: bool) -> PodTemplate:
    owner = reference and Owner(*(reference.get(field, "") for field in ("apiVersion", "kind", "name", "uid")))
    granted = [*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ())]
    to_pod: Obj = {field: status[field] for field in ("resources", "allocatedResources") if field in status}
    claims = status.get("resourceClaimStatuses", [])
    common = (meta["namespace"], meta.get("labels", {}), meta.get("annotations", {}), owner or None, spec, claims)
    # A template is cached under two digests: of its fields as they were written, which spares most pods the work
    # below, and of their normal form, so that `0.5` and `500m` give the same object.
    as_written = hashlib.blake2b(_encode((common, granted, to_pod, is_infeasible)), digest_size=16).digest()
    if (template := _templates.get(as_written)) is None:
        schemas.normalise(spec, "spec")
        schemas.normalise(granted, "status.containerStatuses")
        schemas.normalise(to_pod, "status")
        _default_containers(spec, granted, is_infeasible)
        _default_pod_level(spec, to_pod, is_infeasible)
        digest = hashlib.blake2b(_encode(common), digest_size=16).digest()
        template = _templates.get(digest) or PodTemplate(digest.hex(), *common, _requests(spec))
        _templates[as_written] = _templates[digest] = template
    return template


def _seconds(holder: Obj, field: str) -> float:
    try:
        return parse_time(holder[field]) if field in holder else 0.0
    except InputError as error:
        raise InputError(f"{field}: {error}") from None


def pod_from(trimmed: Obj) -> Pod:
    """Takes over the result of `schemas.trim`."""
    meta, spec, status = trimmed["metadata"], trimmed.get("spec", {}), trimmed.get("status", {})
    node, reference = spec.pop("nodeName", ""), controller_of(trimmed)
    if volumes := [volume for volume in spec.pop("volumes", ()) if len(volume) > 1]:
        spec["volumes"] = volumes  # The rest are tokens and the like, whose random names would make each pod unique.
    if node and reference and reference.get("kind") == "DaemonSet" and required_node_terms(spec):
        del spec["affinity"]["nodeAffinity"]  # It only names the node, and would make each pod unique too.
    created = _seconds(meta, "creationTimestamp")
    ready, is_infeasible, since, refusal = False, False, 0.0, ""
    for condition in status.get("conditions", ()):
        if condition.get("type") == "Ready":
            ready = condition.get("status") == "True"
        elif condition.get("type") == "PodResizePending":
            is_infeasible = condition.get("reason") == "Infeasible"
        elif condition.get("type") == "PodScheduled" and condition.get("reason") == "Unschedulable":
            since = _seconds(condition, "lastTransitionTime") or created or _LONG_AGO
            refusal = condition.get("message", "")
    key, tolerated_holds = f"{meta['namespace']}/{meta['name']}", _take_our_marks(meta, spec)
    return Pod(
        key=key,
        uid=meta.get("uid") or key,
        template=_template(meta, reference, spec, status, is_infeasible),
        node=node,
        phase=status.get("phase", "Running" if node else "Pending"),
        ready=ready,
        nominated=status.get("nominatedNodeName", ""),
        created=created,
        started=_seconds(status, "startTime"),
        deleted=_seconds(meta, "deletionTimestamp"),
        unschedulable_since=since,
        refusal=refusal,
        resource_version=meta.get("resourceVersion", ""),
        tolerated_holds=tolerated_holds,
    )
