"""Reads how much disruption a workload's own rollout would cause. That is the most that moving its pods may cause."""

from collections.abc import Sequence
from contextlib import suppress

from autoscaler.controllers.drains import Rollout
from autoscaler.kube.client import ApiError, Client
from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.pods import Pod
from autoscaler.model.quotas import parse_quota
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.workloads import parse_workload
from autoscaler.planning.state.workloads import controller, selects_on_hash, surge_of


async def read_rollout(target: Client, snapshot: Snapshot, pod: Pod) -> Rollout:
    """One pod at a time, unless it belongs to a Deployment that we may read, and that rolls."""
    own = controller(pod.template, snapshot)
    one_at_a_time = Rollout(1, surge_of(pod, snapshot), own.min_ready_seconds if own else 0)
    if not (own and own.deployment_name):
        return one_at_a_time
    try:
        deployment = await target.get(kinds.DEPLOYMENT, own.namespace, own.deployment_name)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return one_at_a_time
    spare = parse_workload(kinds.DEPLOYMENT, deployment).max_unavailable
    return one_at_a_time._replace(surge=0) if spare is None else one_at_a_time._replace(spare=spare)


async def namespace_allows_surge(target: Client, pods: Sequence[Pod]) -> bool:
    """Whether its quotas have room for one more of each of these pods, and no NetworkPolicy selects on the hash."""
    namespace = pods[0].template.namespace
    with suppress(ApiError, InputError):
        policies, quotas = await target.list(kinds.NETWORK_POLICY, namespace), await target.list(kinds.QUOTA, namespace)
        return not any(map(_names_hash, policies)) and all(parse_quota(each).has_room_for(pods) for each in quotas)
    return False


def _names_hash(value: object) -> bool:
    """In any selector of the policy, those of its peers included."""
    if isinstance(value, dict):
        return selects_on_hash(value) or any(map(_names_hash, value.values()))
    return isinstance(value, list) and any(map(_names_hash, value))
