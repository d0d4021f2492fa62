"""Reads CapacityBuffers, the spare room that cluster-autoscaler and Karpenter know too, as placeholders."""

import math
from dataclasses import dataclass, field
from typing import Annotated, cast

import msgspec

from autoscaler.model import kinds, schemas
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.pods import Pod
from autoscaler.model.quantities import Resources, parse_resources
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.workloads import WORKLOAD_KINDS
from autoscaler.planning.state.placeholders import MAX_PODS, make_placeholders, stored_template

ACTIVE = "buffer.x-k8s.io/active-capacity"
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class _Reference(msgspec.Struct):
    name: str
    kind: str = ""


class _Spec(msgspec.Struct, rename="camel"):
    pod_template_ref: _Reference | None = None
    scalable_ref: _Reference | None = None
    replicas: _Count | None = None
    percentage: _Count | None = None
    limits: dict[str, str | int | float] | None = None


class _Body(msgspec.Struct):
    spec: _Spec


@dataclass
class CapacityBuffer:
    obj: Obj
    problem: str = ""
    """Why it cannot be served, naming the field."""
    template: Obj | None = None
    """Its PodTemplate, unless it goes by a workload."""
    placeholders: list[Pod] = field(default_factory=list)


def is_served(obj: Obj) -> bool:
    """Other strategies are for others to carry out."""
    strategy = get_path(obj, "spec", "provisioningStrategy") or ACTIVE
    return strategy == ACTIVE and "deletionTimestamp" not in obj["metadata"]


def capacity_buffers(snapshot: Snapshot) -> dict[str, CapacityBuffer]:
    found = {}
    for key, obj in sorted(snapshot.of(kinds.CAPACITY_BUFFER).items()):
        try:
            if is_served(obj):
                found[key] = _read(obj, snapshot)
        except InputError as error:
            found[key] = CapacityBuffer(obj, problem=str(error))
    return found


def _read(obj: Obj, snapshot: Snapshot) -> CapacityBuffer:
    spec, namespace = cast(_Body, schemas.convert(obj, _Body)).spec, obj["metadata"]["namespace"]
    buffer, replicas = CapacityBuffer(obj), 0
    where = "spec.podTemplateRef" if spec.pod_template_ref else "spec.scalableRef"
    if bool(spec.pod_template_ref) == bool(spec.scalable_ref):
        raise InputError("spec: it needs either podTemplateRef or scalableRef")
    try:
        if spec.scalable_ref:
            template, replicas = _of_workload(snapshot, namespace, spec.scalable_ref)
        else:
            key = f"{namespace}/{cast(_Reference, spec.pod_template_ref).name}"
            template, buffer.template = stored_template(snapshot, key), snapshot.of(kinds.POD_TEMPLATE)[key]
        [example] = make_placeholders(snapshot, obj, template, 1, "buffer")
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    count = _count(spec, replicas, example.template.requests)
    buffer.placeholders = make_placeholders(snapshot, obj, template, count, "buffer")
    return buffer


def _of_workload(snapshot: Snapshot, namespace: str, reference: _Reference) -> tuple[Obj, int]:
    """Its pod template and its replicas. Deployments are not watched, so their newest ReplicaSet speaks for them."""
    kind = next((kind for kind in WORKLOAD_KINDS if kind.name == reference.kind), None)
    if kind and (workload := snapshot.workloads[kind].get(f"{namespace}/{reference.name}")):
        template, replicas = workload.template, workload.replicas
    else:
        sets = (each for key, each in snapshot.workloads[kinds.REPLICA_SET].items() if key.startswith(f"{namespace}/"))
        own = [each for each in sets if each.parent == (reference.kind, reference.name)]
        if not own:
            raise InputError(f"{reference.kind} {namespace}/{reference.name} is not found, or has no ReplicaSet")
        newest = max(own, key=lambda each: (bool(each.replicas), each.revision or 0))
        template, replicas = newest.template, newest.desired_replicas or sum(each.replicas for each in own)
    if not get_path(template, "spec", "containers"):
        raise InputError(f"{reference.kind} {namespace}/{reference.name} has no replicas; use a podTemplateRef")
    return template | {"spec": {key: value for key, value in template["spec"].items() if key != "nodeName"}}, replicas


def _count(spec: _Spec, replicas: int, requests: Resources) -> int:
    wanted = [] if spec.replicas is None else [spec.replicas]
    if spec.percentage is not None and spec.scalable_ref:
        wanted.append(math.ceil(spec.percentage * replicas / 100))
    try:
        limits = parse_resources(spec.limits)
    except InputError as error:
        raise InputError(f"spec.limits: {error}") from None
    fitting = [most // requests[name] for name, most in limits.items() if requests.get(name)]
    if not (wanted or fitting):
        raise InputError("spec: it needs replicas, a percentage of a scalableRef, or limits on what its pods request")
    if (count := min([max(wanted), *fitting] if wanted else fitting)) > MAX_PODS:
        raise InputError(f"spec: {count} pods are above the limit of {MAX_PODS}")
    return count
