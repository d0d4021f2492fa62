"""A cluster at one moment: the only input of a plan."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from autoscaler.model import autoscaler_flags, custom_controllers, kinds, schemas
from autoscaler.model.budgets import Budget, budget_from
from autoscaler.model.claims import Claim, claim_from
from autoscaler.model.conventions import Conventions
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Kind, Obj, get_path
from autoscaler.model.nodes import Node, node_from
from autoscaler.model.pods import Pod, pod_from
from autoscaler.model.provider_api import REGISTERED
from autoscaler.model.reasons import Notice
from autoscaler.model.workloads import WORKLOAD_KINDS, Workload, workload_from

Value = Pod | Node | Workload | Budget | Claim | Obj
"""An object as a snapshot holds it: typed if its kind has a type, and else trimmed."""


@dataclass
class Snapshot:
    """Objects of the target and the control cluster, trimmed. They are replaced, never changed in place."""

    taken_at: float = field(default_factory=time.time)
    kubernetes_version: str = ""
    """Such as `1.34`. Empty when unknown."""
    pods: dict[str, Pod] = field(default_factory=dict, repr=False)
    nodes: dict[str, Node] = field(default_factory=dict, repr=False)
    workloads: dict[Kind, dict[str, Workload]] = field(
        default_factory=lambda: {kind: {} for kind in WORKLOAD_KINDS}, repr=False
    )
    """Each of the WORKLOAD_KINDS has an entry."""
    budgets: dict[str, Budget] = field(default_factory=dict, repr=False)
    claims: dict[str, Claim] = field(default_factory=dict, repr=False)
    objects: dict[Kind, dict[str, Obj]] = field(default_factory=dict, repr=False)
    """Everything else, by kind and then by `key_of`."""
    conventions: Conventions = field(default_factory=lambda: REGISTERED.conventions, repr=False)
    """Those of the cluster's provider. Where that is not known, as for a file, those of all providers."""
    unreadable: set[Kind] = field(default_factory=set)
    """Kinds that we were not allowed to list, so that finding none of them proves nothing."""
    unread_controllers: dict[str, str] = field(default_factory=dict)
    """Kinds of custom controllers that own pods and that we have not listed, with the cause."""
    rejected: dict[tuple[Kind, str], "Rejected"] = field(default_factory=dict)
    notices: tuple[Notice, ...] = ()
    """Warnings from loading."""
    what_if: "WhatIf | None" = field(default=None, repr=False, compare=False)

    def of(self, kind: Kind) -> Mapping[str, Obj]:
        """The trimmed objects of any kind but Pod. For a typed kind they are gathered anew, so call it in no loop."""
        if kind is kinds.POD or (typed := self._typed(kind)) is None:
            return self.objects.get(kind, {})
        return {key: value.obj for key, value in typed.items()}

    def get(self, kind: Kind, key: str) -> Value | None:
        typed = self._typed(kind)
        return (self.objects.get(kind, {}) if typed is None else typed).get(key)

    def _typed(self, kind: Kind) -> dict[str, Any] | None:
        """Where the values of that kind are kept, if it has a type."""
        if kind is kinds.POD:
            return self.pods
        if kind is kinds.NODE:
            return self.nodes
        if kind is kinds.BUDGET:
            return self.budgets
        if kind is kinds.CLAIM:
            return self.claims
        return self.workloads.get(kind)

    def at(self, now: float) -> "Snapshot":
        """The same objects, to be judged at another time. It is no copy."""
        return replace(self, taken_at=now)

    def add(self, obj: Obj, kind: Kind | None = None) -> None:
        """Add or replace an object. A malformed one is noted in `rejected`."""
        kind = kind or kinds.kind_of(obj)
        if kind is None:  # It is no business of ours, unless it controls pods.
            key, summary = custom_controllers.summary(obj)
            return self.add(summary, kinds.CUSTOM_CONTROLLER) if summary else self.discard(kinds.CUSTOM_CONTROLLER, key)
        if kind in (kinds.EVENT, kinds.LEASE):
            return None
        if kind is kinds.CONTROLLER_REVISION and not _is_of_stateful_set(obj):
            return None
        if kind is kinds.CONFIG_MAP and _is_named(obj, SETTINGS_CONFIG_MAP):
            kind = kinds.SETTINGS_MAP
        if kind is kinds.DEPLOYMENT and (flags := autoscaler_flags.summary(obj)):
            self.add(flags, kinds.AUTOSCALER_FLAGS)
        try:
            trimmed = schemas.trim(kind, _without_idle_template(kind, obj))
            key = kinds.key_of(trimmed)
            if (typed := self._typed(kind)) is not None:
                typed[key] = _parse(kind, trimmed)
            elif kind is not kinds.CONFIG_MAP or key == PRIORITY_CONFIG_MAP:
                self.objects.setdefault(kind, {})[key] = trimmed
            self.rejected.pop((kind, key), None)
        except InputError as error:
            key = kinds.key_as_written(kind, obj)
            self.discard(kind, key)
            self.rejected[kind, key] = Rejected(str(error), str(get_path(obj, "spec", "nodeName", default="")))

    def discard(self, kind: Kind, key: str) -> None:
        typed = self._typed(kind)
        (self.objects.get(kind, {}) if typed is None else typed).pop(key, None)
        self.rejected.pop((kind, key), None)

    def copy(self) -> "Snapshot":
        """A snapshot that later changes to this one do not reach. The objects themselves are shared."""
        return replace(
            self,
            pods=dict(self.pods),
            nodes=dict(self.nodes),
            workloads={kind: dict(workloads) for kind, workloads in self.workloads.items()},
            budgets=dict(self.budgets),
            claims=dict(self.claims),
            objects={kind: dict(objects) for kind, objects in self.objects.items()},
            unreadable=set(self.unreadable),
            unread_controllers=dict(self.unread_controllers),
            rejected=dict(self.rejected),
        )

    def items(self) -> Iterator[Obj]:
        """Every readable object, in a form that `add` takes back."""
        for objects in self.objects.values():
            yield from objects.values()
        for kind in (*WORKLOAD_KINDS, kinds.BUDGET, kinds.CLAIM, kinds.NODE):
            yield from self.of(kind).values()
        for pod in self.pods.values():
            yield pod.to_object()

    def pods_by_node(self) -> defaultdict[str, list[Pod]]:
        """The pods that take up room on each node."""
        result: defaultdict[str, list[Pod]] = defaultdict(list)
        for pod in self.pods.values():
            if pod.node and not pod.is_finished:
                result[pod.node].append(pod)
        return result


def _parse(kind: Kind, trimmed: Obj) -> Value:
    if kind is kinds.POD:
        return pod_from(trimmed)
    if kind is kinds.NODE:
        return node_from(trimmed)
    if kind is kinds.BUDGET:
        return budget_from(trimmed)
    if kind is kinds.CLAIM:
        return claim_from(trimmed)
    return workload_from(kind, trimmed) if kind in WORKLOAD_KINDS else trimmed


def _is_named(obj: Obj, key: str) -> bool:
    return f"{get_path(obj, 'metadata', 'namespace')}/{get_path(obj, 'metadata', 'name')}" == key


def _is_of_stateful_set(revision: Obj) -> bool:
    """No other controller of Kubernetes makes pods from an earlier revision, and custom ones store what they like."""
    owners = get_path(revision, "metadata", "ownerReferences")
    ours = (kinds.STATEFUL_SET.api_version, kinds.STATEFUL_SET.name)
    return isinstance(owners, list) and ours in [(get_path(o, "apiVersion"), get_path(o, "kind")) for o in owners]


def _without_idle_template(kind: Kind, obj: Obj) -> Obj:
    """Most ReplicaSets are a Deployment's history. They make no pods, so their templates would only take memory."""
    if kind is kinds.REPLICA_SET and get_path(obj, "spec", "replicas") == 0:
        return obj | {"spec": {name: value for name, value in obj["spec"].items() if name != "template"}}
    return obj


class WorkloadChange(NamedTuple):
    kind: str
    key: str
    before: int
    after: int
    """How many pods it has."""
    pending: list[str]
    """The keys of those that it adds, and that have no node yet."""
    is_reshaped: bool = False
    """Whether its pods are replaced, because they are to ask for something else."""


class WhatIf(NamedTuple):
    """What the manifests among the input files have changed in a snapshot."""

    without: Snapshot
    changes: list[WorkloadChange]


@dataclass(frozen=True)
class Rejected:
    """Why an object could not be read, and the node that it is on, if any."""

    cause: str
    node: str = ""


PRIORITY_CONFIG_MAP = "kube-system/cluster-autoscaler-priority-expander"
SETTINGS_CONFIG_MAP = "kube-system/shadowscale"
