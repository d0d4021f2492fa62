"""Turns reserved room that nobody uses into placeholder pods.

Use is always worked out from the pods. Only what a deleted pod can no longer tell, that it spent a use-once
reservation, is taken from the status.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec

from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import CA_PREFIX, Obj, get_path, key_of
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.quantities import format_resources, parse_resources, total
from autoscaler.model.reasons import Notice
from autoscaler.model.selectors import selects
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import parse_duration, parse_time
from autoscaler.planning.state.capacity_buffers import capacity_buffers
from autoscaler.planning.state.placeholders import created_at, make_placeholders

MAX_REPLICAS = 1000
_KOORDINATOR_USE = "scheduling.koordinator.sh/reservation-allocated"


class _Strict(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    pass


class _Requirement(_Strict):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[str] = []


class _Selector(_Strict):
    match_labels: dict[str, str] = {}
    match_expressions: list[_Requirement] = []


class _Controller(_Strict):
    kind: str
    name: str


class _OwnerRule(_Strict):
    label_selector: _Selector | None = None
    controller: _Controller | None = None


class _Spec(_Strict):
    template: dict[str, Any]
    replicas: Annotated[int, msgspec.Meta(ge=0, le=MAX_REPLICAS)] = 1
    owners: list[_OwnerRule] = []
    use_once: bool = False
    ttl: str = ""
    expires: str = ""


@dataclass
class Usage:
    """How one of our Reservations stands."""

    reservation: Obj
    problem: str = ""
    """Why it cannot be used, naming the field."""
    expires: float = math.inf
    is_expired: bool = False
    owners: list[Pod] = field(default_factory=list)
    """The pods that run in its room."""
    waiting: list[Pod] = field(default_factory=list)
    """Owners that have no node yet. They are demand themselves, so each stands for one unit."""
    spent: list[str] = field(default_factory=list)
    """With use-once, the uid of every pod that has ever run in it."""
    placeholders: list[Pod] = field(default_factory=list)
    """One pod for each unit that nobody uses."""


def placeholders(snapshot: Snapshot) -> tuple[list[Pod], list[Notice]]:
    ours = usages(snapshot)
    pods = [pod for usage in ours.values() for pod in usage.placeholders]
    notices = [Notice(f"Reservation {key}", usage.problem) for key, usage in ours.items() if usage.problem]
    for key, buffer in capacity_buffers(snapshot).items():
        pods += buffer.placeholders
        notices += [Notice(f"CapacityBuffer {key}", buffer.problem)] if buffer.problem else []
    if theirs := snapshot.of(kinds.KOORDINATOR_RESERVATION):
        by_node = snapshot.pods_by_node()
        for key, reservation in sorted(theirs.items()):
            try:
                pods += _koordinator_placeholders(snapshot, reservation, by_node)
            except InputError as error:
                notices.append(Notice(f"Reservation {key}", str(error)))
    return pods, notices


def usages(snapshot: Snapshot) -> dict[str, Usage]:
    """By Reservation. A pod uses at most one: the oldest that it matches and that has room."""
    reservations = sorted(snapshot.of(kinds.RESERVATION).values(), key=lambda obj: (created_at(obj), key_of(obj)))
    if not reservations:
        return {}
    by_pod_template: dict[str, dict[PodTemplate, list[Pod]]] = {
        obj["metadata"]["namespace"]: {} for obj in reservations
    }
    for pod in snapshot.pods.values():
        if (pod_templates := by_pod_template.get(pod.template.namespace)) is not None:
            pod_templates.setdefault(pod.template, []).append(pod)
    spenders = {uid: key_of(obj) for obj in reservations for uid in _recorded_as_spent(obj)}
    result: dict[str, Usage] = {}
    taken: set[str] = set()
    for reservation in reservations:
        key = key_of(reservation)
        try:
            spec = _read_spec(reservation)
            expires = _expiry(reservation, spec.ttl, spec.expires)
        except InputError as error:
            result[key] = Usage(reservation, problem=str(error), spent=_recorded_as_spent(reservation))
            continue
        usage = result[key] = Usage(reservation, expires=expires, is_expired=expires <= snapshot.taken_at)
        usage.spent = _recorded_as_spent(reservation) if spec.use_once else []
        if not usage.is_expired and "deletionTimestamp" not in reservation["metadata"]:
            pod_templates = by_pod_template[reservation["metadata"]["namespace"]]
            matching = (
                pod
                for pod_template, pods in pod_templates.items()
                if _owns(snapshot, spec, pod_template)
                for pod in pods
            )
            free = [pod for pod in matching if pod.uid not in taken and spenders.get(pod.uid, key) == key]
            unused = _allocate(snapshot, spec, usage, free)
            taken.update(usage.spent, (pod.uid for pod in (*usage.owners, *usage.waiting)))
            try:
                usage.placeholders = _make(snapshot, reservation, spec.template, unused)
            except InputError as error:
                usage.problem = f"spec.template: {error}"
    return result


def _recorded_as_spent(reservation: Obj) -> list[str]:
    recorded = get_path(reservation, "status", "usedBy")
    return list(dict.fromkeys(map(str, recorded))) if isinstance(recorded, list) else []


def _read_spec(reservation: Obj) -> _Spec:
    given = {name: value for name, value in reservation.get("spec", {}).items() if value is not None}
    try:
        spec = msgspec.convert(given, _Spec)
    except msgspec.ValidationError as error:
        cause, _, where = str(error).partition(" - at `$")
        raise InputError(f"spec{where.rstrip('`')}: {cause}") from None
    if not get_path(spec.template, "spec", "containers"):
        raise InputError("spec.template.spec.containers: missing")
    if get_path(spec.template, "spec", "nodeName"):
        raise InputError("spec.template.spec.nodeName: room cannot be pinned to a node; use nodeSelector")
    for index, rule in enumerate(spec.owners):
        if rule.label_selector is None and rule.controller is None:
            raise InputError(f"spec.owners[{index}]: needs labelSelector or controller")
        for number, term in enumerate(rule.label_selector.match_expressions if rule.label_selector else ()):
            if bool(term.values) != (term.operator in ("In", "NotIn")):
                where = f"spec.owners[{index}].labelSelector.matchExpressions[{number}].values"
                raise InputError(f"{where}: {term.operator} takes {'none' if term.values else 'at least one'}")
    return spec


def _expiry(reservation: Obj, ttl: object, expires: object) -> float:
    """The earlier of the two. A ttl of 0 is none, and one that has not started, in a new manifest, cannot be over."""
    try:
        lifetime = parse_duration(str(ttl or "0"))
    except InputError as error:
        raise InputError(f"spec.ttl: {error}") from None
    try:
        deadline = parse_time(str(expires)) if expires else math.inf
    except InputError as error:
        raise InputError(f"spec.expires: {error}") from None
    return min(deadline, created_at(reservation) + lifetime if lifetime and created_at(reservation) else math.inf)


def _owns(snapshot: Snapshot, spec: _Spec, pod_template: PodTemplate) -> bool:
    controllers = []
    if pod_template.owner:
        controllers.append(_Controller(pod_template.owner.kind, pod_template.owner.name))
        kind = {"ReplicaSet": kinds.REPLICA_SET, "Job": kinds.JOB}.get(pod_template.owner.kind)
        owner = snapshot.workloads[kind].get(f"{pod_template.namespace}/{pod_template.owner.name}") if kind else None
        if owner and owner.parent:
            controllers.append(_Controller(*owner.parent))
    return any(
        (rule.controller is None or rule.controller in controllers)
        and (rule.label_selector is None or selects(msgspec.to_builtins(rule.label_selector), pod_template.labels))
        for rule in spec.owners
    )


def _allocate(snapshot: Snapshot, spec: _Spec, usage: Usage, pods: list[Pod]) -> int:
    """Give the room to running pods first and then to waiting ones, oldest first. Returns the units that are left."""
    pods.sort(key=lambda pod: (pod.created, pod.key))
    nodes = snapshot.nodes
    running = [pod for pod in pods if pod.node in nodes and not pod.is_finished and not pod.deleted]
    if spec.use_once:
        never_bound = {pod.uid for pod in pods if not pod.node}
        spent = dict.fromkeys(uid for uid in usage.spent if uid not in never_bound)
        since = created_at(usage.reservation)
        for pod in (*running, *(pod for pod in pods if pod.node and pod.is_finished and pod.created >= since)):
            if len(spent) < spec.replicas:
                spent[pod.uid] = None
        usage.spent, running = list(spent), [pod for pod in running if pod.uid in spent]
    usage.owners = running[: spec.replicas]
    left = max(spec.replicas - len(usage.spent or usage.owners), 0)
    usage.waiting = [pod for pod in pods if pod.is_pending and not pod.template.spec.get("schedulingGates")][:left]
    return left - len(usage.waiting)


def _make(snapshot: Snapshot, reservation: Obj, template: Obj, count: int) -> list[Pod]:
    suffix = "reserved" if "namespace" in reservation["metadata"] else "koordinator"
    return make_placeholders(snapshot, reservation, template, count, suffix)


def _koordinator_placeholders(snapshot: Snapshot, reservation: Obj, by_node: defaultdict[str, list[Pod]]) -> list[Pod]:
    phase, node = (
        get_path(reservation, "status", "phase") or "Pending",
        str(get_path(reservation, "status", "nodeName") or ""),
    )
    if phase not in ("Pending", "Available", "Waiting") or "deletionTimestamp" in reservation["metadata"]:
        return []
    template = get_path(reservation, "spec", "template")
    if not get_path(template, "spec", "containers"):
        raise InputError("spec.template.spec.containers: missing")
    # The shadow has no koord-scheduler, whose filters include the stock ones.
    spec = {name: value for name, value in template["spec"].items() if name not in ("schedulerName", "nodeName")}
    if node:
        return _occupying(snapshot, reservation, spec, node, by_node[node]) if node in snapshot.nodes else []
    ttl = get_path(reservation, "spec", "ttl")
    never = ttl in ("0", "0s")  # For Koordinator this switches off `expires` too.
    if not never and _expiry(reservation, ttl, get_path(reservation, "spec", "expires")) <= snapshot.taken_at:
        return []
    if pinned := template["spec"].get("nodeName"):
        terms = {
            "nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [pinned]}]}]
        }
        only = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        spec["affinity"] = spec.get("affinity", {}) | only
    return _make(snapshot, reservation, template | {"spec": spec}, 1)


def _occupying(snapshot: Snapshot, reservation: Obj, spec: Obj, node: str, neighbours: list[Pod]) -> list[Pod]:
    """What the owners have left of a placed Reservation. It cannot move: Koordinator expires it with its node."""
    users = [pod for pod in neighbours if _uses(pod, reservation["metadata"])]
    if users and get_path(reservation, "spec", "allocateOnce", default=True):
        return []
    labels = get_path(reservation, "spec", "template", "metadata", "labels", default={})
    meta = {"labels": {} if users else labels, "annotations": {CA_PREFIX + "safe-to-evict": "false"}}
    if users:
        try:
            size = parse_resources(get_path(reservation, "status", "allocatable"))
        except (InputError, AttributeError, TypeError):
            raise InputError("status.allocatable: not a list of quantities") from None
        size = size or _make(snapshot, reservation, {"spec": spec}, 1)[0].template.requests
        used = total(pod.template.requests for pod in users)
        left = {name: max(value - used.get(name, 0), 0) for name, value in size.items() if name != "pods"}
        spec = {"containers": [{"name": "unused", "resources": {"requests": format_resources(left)}}]}
    [pod] = _make(snapshot, reservation, {"metadata": meta, "spec": spec}, 1)
    return [msgspec.structs.replace(pod, node=node, phase="Running")]


def _uses(pod: Pod, meta: Obj) -> bool:
    try:
        named = msgspec.json.decode(pod.template.annotations.get(_KOORDINATOR_USE, "{}"))
    except msgspec.DecodeError:
        return False
    by = "uid" if get_path(named, "uid") and "uid" in meta else "name"
    return bool(get_path(named, by) == meta[by])
