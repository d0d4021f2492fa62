"""MCM's keys, what differs between its releases, and small readers of its objects."""

import math
import re
from dataclasses import dataclass

from autoscaler.model.errors import InputError
from autoscaler.model.kinds import CA_PREFIX, Obj, get_path
from autoscaler.model.times import format_time
from autoscaler.sandbox.stores import Store
from autoscaler.virtual.loop import running_clock

TRIGGER = "node.machine.sapcloud.io/trigger-deletion-by-mcm"
STAMP = "machine.sapcloud.io/last-deployment-replica-change-by-scaler-time"
PRIORITY = "machinepriority.machine.sapcloud.io"
MARKED = "machine.sapcloud.io/marked-for-deletion-time"
PRESERVE = "node.machine.sapcloud.io/preserve"
UNFREEZE = "safety.machine.sapcloud.io/unfreeze"
FINALIZER = "machine.sapcloud.io/machine-controller-manager"
MACHINE_LABEL = "node.gardener.cloud/machine-name"
DESIRED = "deployment.kubernetes.io/desired-replicas"
MAX_REPLICAS = "deployment.kubernetes.io/max-replicas"
REVISION = "deployment.kubernetes.io/revision"
REVISION_HISTORY = "deployment.kubernetes.io/revision-history"
CANDIDATE = "node.machine.sapcloud.io/candidate-for-update"
SELECTED = "node.machine.sapcloud.io/selected-for-update"
UPDATE_RESULT = "node.machine.sapcloud.io/update-result"
SCALE_UP_DISABLED = "node.machine.sapcloud.io/scale-up-disabled"
ROLLOUT_TAINT = {
    "key": "deployment.machine.sapcloud.io/prefer-no-schedule",
    "value": "True",
    "effect": "PreferNoSchedule",
}
TIMEOUT_FIELDS = ("creationTimeout", "healthTimeout", "drainTimeout", "inPlaceUpdateTimeout")
DISABLED_BY_MCM = CA_PREFIX + "scale-down-disabled-by-mcm"
SCALE_DOWN_DISABLED = (CA_PREFIX + "scale-down-disabled", DISABLED_BY_MCM)


@dataclass(frozen=True, kw_only=True)
class Release:
    reads_trigger: bool
    reads_stamps: bool
    deletes_priority_one_at_once: bool
    counts_terminating: bool
    follows_node_deletion: bool
    preserves: bool
    retries_siblings: bool
    exhausted_retry: float


def release(tag: str) -> Release:
    if not (found := re.match(r"v?(\d+)\.(\d+)\.(\d+)", tag)):
        raise InputError(f"{tag!r} is not a version of MCM (such as v0.62.1)")
    v = tuple(int(part) for part in found.groups())
    counts_terminating = (0, 60, 3) <= v < (0, 61, 0) or (0, 61, 2) <= v < (0, 62, 0)
    return Release(
        reads_trigger=v >= (0, 56, 0),
        reads_stamps=v >= (0, 61, 3),
        deletes_priority_one_at_once=(0, 57, 1) <= v < (0, 61, 2) and not counts_terminating,
        counts_terminating=counts_terminating,
        follows_node_deletion=v >= (0, 61, 0),
        preserves=v >= (0, 62, 0),
        retries_siblings=v >= (0, 60, 0),
        exhausted_retry=600 if v >= (0, 58, 0) else 180,
    )


def now() -> str:
    return format_time(running_clock().now())


def replicas_of(obj: Obj) -> int:
    return int(get_path(obj, "spec", "replicas", default=0))


def phase_of(machine: Obj) -> str:
    return str(get_path(machine, "status", "currentStatus", "phase", default=""))


def expiry_of(machine: Obj) -> str:
    """Empty unless the Machine is preserved."""
    return str(get_path(machine, "status", "currentStatus", "preserveExpiryTime", default=""))


def is_frozen(obj: Obj) -> bool:
    return bool(get_path(obj, "metadata", "labels", "freeze") == "True")


def has_just_moved(machine: Obj) -> bool:
    """An in-place update has brought it to a set whose replicas may not include it yet."""
    return bool(get_path(machine, "metadata", "labels", UPDATE_RESULT) == "successful")


def allowance(pool: Obj, field: str) -> int:
    """`maxSurge` or `maxUnavailable`, as a count."""
    strategy = get_path(pool, "spec", "strategy", default={})
    value = get_path(strategy.get("rollingUpdate") or strategy.get("inPlaceUpdate"), field, default=0)
    if isinstance(value, str) and value.endswith("%"):
        share = int(value[:-1]) * replicas_of(pool) / 100
        return math.ceil(share) if field == "maxSurge" else math.floor(share)
    return int(value)


def most_unavailable(pool: Obj) -> int:
    """With neither allowance, a rollout could never start, so MCM grants one."""
    return allowance(pool, "maxUnavailable") or int(not allowance(pool, "maxSurge"))


def owned_by(owner: Obj) -> Obj:
    meta = owner["metadata"]
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": meta["name"], "uid": meta["uid"]}
    return {
        "ownerReferences": [{**reference, "controller": True, "blockOwnerDeletion": True}],
        "finalizers": [FINALIZER],
    }


async def hold(store: Store, obj: Obj) -> Obj:
    finalizers = obj["metadata"].get("finalizers", [])
    if FINALIZER in finalizers:
        return obj
    return await store.patch(obj, {"metadata": {"finalizers": [*finalizers, FINALIZER]}})


async def let_go(store: Store, obj: Obj) -> None:
    others = [finalizer for finalizer in obj["metadata"].get("finalizers", []) if finalizer != FINALIZER]
    await store.patch(obj, {"metadata": {"finalizers": others or None}})
