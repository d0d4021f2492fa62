"""Disruption budgets: their status, and the evictions that they allow."""

import math
from collections.abc import Callable

from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.model.kinds import Obj, condition_of, controller_of, get_path, key_of, labels_of
from autoscaler.model.selectors import selects
from autoscaler.model.times import parse_time
from autoscaler.virtual.objects import is_deleting
from autoscaler.virtual.store import ObjectStore

_DELETION_TIMEOUT = 120.0
"""How long a pod that was charged to a budget counts as unhealthy, if it is not deleted after all."""


def is_healthy(pod: Obj) -> bool:
    return condition_of(pod, "Ready").get("status") == "True" and not is_deleting(pod)


def count_of(value: int | str, total: int, rounding: Callable[[float], int] = math.ceil) -> int:
    """A number, or a percentage of `total`."""
    return rounding(int(value.removesuffix("%")) * total / 100) if isinstance(value, str) else value


def budgets_of(store: ObjectStore, pod: Obj) -> list[Obj]:
    nearby = store.within(kinds.BUDGET, pod["metadata"]["namespace"])
    return [budget for budget in nearby if selects(get_path(budget, "spec", "selector"), labels_of(pod))]


def sync_budget(store: ObjectStore, budget: Obj) -> float | None:
    """Returns the seconds after which to look again, if any."""
    spec, nearby = budget["spec"], store.within(kinds.POD, budget["metadata"]["namespace"])
    pods = [pod for pod in nearby if selects(spec.get("selector"), labels_of(pod))]
    if "maxUnavailable" in spec:
        expected = _replicas_behind(store, pods)
        desired = max(0, expected - count_of(spec["maxUnavailable"], expected))
    else:
        least = spec.get("minAvailable", 0)
        expected = _replicas_behind(store, pods) if isinstance(least, str) else len(pods)
        desired = count_of(least, expected)
    charged = get_path(budget, "status", "disruptedPods", default={})
    time_left = _still_disrupted(charged, pods, store.clock.now())
    healthy = sum(is_healthy(pod) and pod["metadata"]["name"] not in time_left for pod in pods)
    status = {
        "observedGeneration": budget["metadata"]["generation"],
        "expectedPods": expected,
        "desiredHealthy": desired,
        "currentHealthy": healthy,
        "disruptionsAllowed": max(0, healthy - desired) if expected else 0,
        "disruptedPods": {name: None for name in charged if name not in time_left} if time_left else None,
    }
    store.set_status(kinds.BUDGET, budget, status)
    return min(time_left.values(), default=None)


def _still_disrupted(charged: dict[str, str], pods: list[Obj], now: float) -> dict[str, float]:
    """Of the pods that were charged to a budget, those whose deletion it still expects, and for how many seconds."""
    staying = {pod["metadata"]["name"] for pod in pods if not is_deleting(pod)}
    time_left = {name: parse_time(since) + _DELETION_TIMEOUT - now for name, since in charged.items()}
    return {name: seconds for name, seconds in time_left.items() if name in staying and seconds > 0}


def _replicas_behind(store: ObjectStore, pods: list[Obj]) -> int:
    """What the pods' workloads ask for in all. A ReplicaSet counts as its Deployment."""
    replicas = {}
    for pod in pods:
        workload = pod
        while (owner := controller_of(workload)) and owner["uid"] in store.by_uid:
            workload = store.by_uid[owner["uid"]][1]
        replicas[workload["metadata"]["uid"]] = get_path(workload, "spec", "replicas", default=0)
    return int(sum(replicas.values()))


def evict(store: ObjectStore, key: str, options: Obj) -> Obj:
    """The budget is charged before the preconditions are checked, so an eviction that fails on them still spends it."""
    pod = store.get(kinds.POD, key)
    if pod["status"].get("phase") not in ("Pending", "Succeeded", "Failed") and not is_deleting(pod):
        _charge_budget(store, pod)
    for field, wanted in get_path(options, "preconditions", default={}).items():
        if wanted and wanted != pod["metadata"][field]:
            raise ApiError(409, f"pod {key}: its {field} is not that of the precondition", reason="Conflict")
    if not condition_of(pod, "DisruptionTarget"):
        condition = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
        conditions = [*pod["status"].get("conditions", ()), condition | {"lastTransitionTime": store.timestamp()}]
        store.set_status(kinds.POD, pod, {"conditions": conditions})
    store.delete(kinds.POD, key, {"gracePeriodSeconds": options.get("gracePeriodSeconds")})
    return {"kind": "Status", "status": "Success"}


def _charge_budget(store: ObjectStore, pod: Obj) -> None:
    if not (budgets := budgets_of(store, pod)):
        return
    if len(budgets) > 1:
        raise ApiError(500, f"pod {key_of(pod)} has more than one PodDisruptionBudget, which eviction does not support")
    budget = budgets[0]
    status = budget.get("status", {})
    if not is_healthy(pod):
        is_met = status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0
        if is_met or budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow":
            return
    if status.get("observedGeneration") != budget["metadata"]["generation"] or not status["disruptionsAllowed"]:
        message = "Cannot evict pod as it would violate the pod's disruption budget."
        raise ApiError(429, message, reason="TooManyRequests", causes=("DisruptionBudget",))
    charge = {
        "disruptionsAllowed": status["disruptionsAllowed"] - 1,
        "disruptedPods": {pod["metadata"]["name"]: store.timestamp()},
    }
    store.set_status(kinds.BUDGET, budget, charge)
