"""Reads how much disruption a workload's own rollout would cause. That is the most that moving its pods may cause."""

import math
from collections.abc import Sequence
from contextlib import suppress

from autoscaler.controllers.drains import Rollout
from autoscaler.kube.client import ApiError, Client
from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.pods import Pod
from autoscaler.model.quantities import parse_quantity
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.workloads import controller, deployment_name, selects_on_hash, surge_of


async def read_rollout(target: Client, snapshot: Snapshot, pod: Pod) -> Rollout:
    """One pod at a time, unless it belongs to a Deployment that we may read, and that rolls."""
    own = controller(pod.template, snapshot)
    one_at_a_time = Rollout(1, surge_of(pod, snapshot), get_path(own, "spec", "minReadySeconds", default=0))
    if not (name := deployment_name(own)):
        return one_at_a_time
    try:
        spec = (await target.get(kinds.DEPLOYMENT, pod.template.namespace, name))["spec"]
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return one_at_a_time
    if not (rolling := get_path(spec, "strategy", "rollingUpdate")):
        return one_at_a_time._replace(surge=0)
    unavailable = str(rolling.get("maxUnavailable", "25%"))
    spare = math.floor(int(unavailable[:-1]) * spec["replicas"] / 100) if "%" in unavailable else int(unavailable)
    return one_at_a_time._replace(spare=spare)


async def namespace_allows_surge(target: Client, pods: Sequence[Pod]) -> bool:
    """Whether its quotas have room for one more of each of these pods, and no NetworkPolicy selects on the hash."""
    namespace = pods[0].template.namespace
    with suppress(ApiError, InputError):
        policies, quotas = await target.list(kinds.NETWORK_POLICY, namespace), await target.list(kinds.QUOTA, namespace)
        return not any(map(_names_hash, policies)) and all(_has_room(quota, pods) for quota in quotas)
    return False


def _names_hash(value: object) -> bool:
    """In any selector of the policy, those of its peers included."""
    if isinstance(value, dict):
        return selects_on_hash(value) or any(map(_names_hash, value.values()))
    return isinstance(value, list) and any(map(_names_hash, value))


def _has_room(quota: Obj, pods: Sequence[Pod]) -> bool:
    """A quota's scopes are not read, so each is taken to count these pods."""
    for name, hard in get_path(quota, "status", "hard", default={}).items():
        resource = name.removeprefix("count/").removeprefix("requests.").removeprefix("limits.")
        used = parse_quantity(resource, get_path(quota, "status", "used", name, default="0"))
        needed = sum(
            _limit(pod, resource) if name.startswith("limits.") else pod.template.requests.get(resource, 0)
            for pod in pods
        )
        if needed and used + needed > parse_quantity(resource, hard):
            return False
    return True


def _limit(pod: Pod, resource: str) -> int:
    containers = (*pod.template.spec.get("initContainers", ()), *pod.template.spec.get("containers", ()))
    return sum(
        parse_quantity(resource, get_path(each, "resources", "limits", resource, default="0")) for each in containers
    )
