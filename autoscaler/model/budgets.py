"""A PodDisruptionBudget as a typed value."""

from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.objects import TypedObject
from autoscaler.model.pods import Pod


class Budget(TypedObject, frozen=True, gc=False):
    selector: Obj | None
    disruptions_allowed: int
    """0 while its status is older than its spec, since the eviction API refuses then."""
    lets_unready_pods_go: bool
    """Whether a running pod that is not ready may be evicted whatever the budget allows."""

    def is_charged_for(self, pod: Pod) -> bool:
        """Whether evicting this pod, which the budget selects, needs one of the allowed disruptions."""
        return pod.phase != "Pending" and (pod.ready or not self.lets_unready_pods_go)

    def with_allowed(self, disruptions: int) -> "Budget":
        """The budget with this number in its status. One whose status is out of date still allows none."""
        status = self.obj.get("status", {}) | {"disruptionsAllowed": disruptions}
        return budget_from(self.obj | {"status": status})


def budget_from(trimmed: Obj) -> Budget:
    """Takes over the result of `schemas.trim`."""
    status = trimmed.get("status", {})
    is_out_of_date = status.get("observedGeneration", 0) < trimmed["metadata"].get("generation", 0)
    is_healthy = status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0
    return Budget(
        obj=trimmed,
        selector=get_path(trimmed, "spec", "selector"),
        disruptions_allowed=0 if is_out_of_date else status.get("disruptionsAllowed", 0),
        lets_unready_pods_go=is_healthy or get_path(trimmed, "spec", "unhealthyPodEvictionPolicy") == "AlwaysAllow",
    )
