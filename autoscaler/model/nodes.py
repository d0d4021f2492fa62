"""A Node as a typed value."""

from collections.abc import Iterable, Sequence

import msgspec

from autoscaler.model.kinds import CA_PREFIX, DO_NOT_DISRUPT, PREFIX, Obj, condition_of, get_path
from autoscaler.model.marks import AWAITING_PODS, HELD_TAINT, RANK_TAINTS, TAINT_EFFECTS
from autoscaler.model.quantities import Resources, format_resources, parse_resources
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.switches import is_false
from autoscaler.model.times import parse_time

REMOVE_ANNOTATION = PREFIX + "remove"
SCALE_DOWN_DISABLED = CA_PREFIX + "scale-down-disabled"


class Node(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    name: str
    uid: str
    labels: dict[str, str]
    annotations: dict[str, str]
    taints: tuple[Obj, ...]
    capacity: Resources
    allocatable: Resources
    ready: bool
    cordoned: bool
    provider_id: str
    created: float
    """0 if it is not known."""
    obj: Obj
    """The trimmed object, for the scheduler and for snapshot files."""

    def has_taint(self, key: str) -> bool:
        return any(taint.get("key") == key for taint in self.taints)

    def with_taints(self, *keys: str) -> "Node":
        """With some of the taints of scale-down."""
        taints = [
            *self.taints,
            *({"key": key, "effect": TAINT_EFFECTS[key]} for key in keys if not self.has_taint(key)),
        ]
        return node_from(self.obj | {"spec": self.obj.get("spec", {}) | {"taints": taints}})

    def without_taint(self, key: str) -> "Node":
        taints = [taint for taint in self.taints if taint.get("key") != key]
        return node_from(self.obj | {"spec": self.obj.get("spec", {}) | {"taints": taints}})

    def with_cordon(self) -> "Node":
        return node_from(self.obj | {"spec": self.obj.get("spec", {}) | {"unschedulable": True}})

    def with_resources(self, *, capacity: Resources, allocatable: Resources) -> "Node":
        """The node with these resources added, or in place of those of the same name."""
        status = {
            "capacity": format_resources(self.capacity | capacity),
            "allocatable": format_resources(self.allocatable | allocatable),
        }
        return node_from(self.obj | {"status": self.obj.get("status", {}) | status})

    @property
    def kubelet_version(self) -> str:
        return str(get_path(self.obj, "status", "nodeInfo", "kubeletVersion", default=""))

    @property
    def declared_features(self) -> Sequence[str]:
        return tuple(get_path(self.obj, "status", "declaredFeatures", default=()))

    @property
    def our_taints(self) -> set[str]:
        return {taint["key"] for taint in self.taints if taint.get("key") in TAINT_EFFECTS}

    @property
    def hold(self) -> str:
        """The value of the taint that holds the node for its planned pods. Empty if it is not held."""
        return next((taint.get("value") or "?" for taint in self.taints if taint.get("key") == HELD_TAINT), "")

    @property
    def is_ranked(self) -> bool:
        return any(taint.get("key") in RANK_TAINTS for taint in self.taints)

    @property
    def is_removal_requested(self) -> bool:
        return self.annotations.get(REMOVE_ANNOTATION) == "true"

    @property
    def is_given_back(self) -> bool:
        """Whether it is to go before it has had the pods that it was bought for."""
        return self.is_removal_requested and AWAITING_PODS in self.annotations

    @property
    def is_deletion_delayed(self) -> bool:
        return any(key.startswith(f"delay-deletion.{CA_PREFIX}") for key in self.annotations)

    @property
    def scale_down_disabled(self) -> Reason | None:
        for key in (SCALE_DOWN_DISABLED, DO_NOT_DISRUPT):
            if not is_false(value := self.annotations.get(key, "false")):
                return Reason(Code.SCALE_DOWN_DISABLED, f"the node has {key}: {value[:40]}")
        return None


def node_from(trimmed: Obj) -> Node:
    """Takes over the result of `schemas.trim`, or an object of the same form."""
    meta, spec, status = trimmed["metadata"], trimmed.get("spec", {}), trimmed.get("status", {})
    return Node(
        name=meta["name"],
        uid=meta.get("uid", ""),
        labels=meta.get("labels") or {},
        annotations=meta.get("annotations") or {},
        taints=tuple(spec.get("taints") or ()),
        capacity=parse_resources(status.get("capacity")),
        allocatable=parse_resources(status.get("allocatable")),
        ready=is_ready(trimmed),
        cordoned=bool(spec.get("unschedulable")),
        provider_id=spec.get("providerID", ""),
        created=parse_time(meta["creationTimestamp"]) if "creationTimestamp" in meta else 0.0,
        obj=trimmed,
    )


def virtual_node(
    name: str,
    labels: dict[str, str],
    taints: Iterable[Obj],
    allocatable: Resources,
    declared_features: Sequence[str],
    *,
    cordoned: bool = False,
) -> Node:
    """A Node that no API server has sent. It has only what the scheduler reads."""
    return node_from(
        {
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": list(taints), "unschedulable": cordoned},
            "status": {"allocatable": format_resources(allocatable), "declaredFeatures": list(declared_features)},
        }
    )


def taints_of(node: Obj) -> list[Obj]:
    return list(get_path(node, "spec", "taints", default=()))


def has_taint(node: Obj, key: str) -> bool:
    return any(taint.get("key") == key for taint in taints_of(node))


def is_ready(node: Obj) -> bool:
    return bool(condition_of(node, "Ready").get("status") == "True")
