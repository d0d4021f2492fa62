"""How many of a Job's pods can be evicted before the Job fails. Kubernetes counts an evicted pod as a failed one."""

import sys

from autoscaler.model import kinds
from autoscaler.model.kinds import Obj
from autoscaler.model.pods import PodTemplate
from autoscaler.model.schemas import INDEX_FAILURES
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.workloads import Workload

_DEFAULT_BACKOFF_LIMIT = 6
# What a container exits with when it is told to stop, and when it is killed.
_EXIT_CODES = {143, 137}


def job_of(template: PodTemplate, snapshot: Snapshot) -> Workload | None:
    owner = template.owner
    if owner and (owner.kind, owner.api_version) == (kinds.JOB.name, kinds.JOB.api_version):
        return snapshot.workloads[kinds.JOB].get(f"{template.namespace}/{owner.name}")
    return None


def evictions_left(job: Workload, template: PodTemplate) -> int:
    actions = _possible_actions(job.failure_rules) - {"Ignore"}
    if actions != {"Count"}:
        return 0 if actions else sys.maxsize
    default_limit = _DEFAULT_BACKOFF_LIMIT
    if job.backoff_limit_per_index is not None:
        failures = template.annotations.get(INDEX_FAILURES, "0")
        if not failures.isdecimal() or int(failures[:10]) >= job.backoff_limit_per_index:
            return 0
        default_limit = sys.maxsize
    limit = default_limit if job.backoff_limit is None else job.backoff_limit
    return max(0, limit - job.failed_pods)


def _possible_actions(rules: list[Obj]) -> set[str]:
    """The first rule that an evicted pod meets decides. Which that is may depend on how its containers exit."""
    actions: set[str] = set()
    for rule in rules:
        action, codes = str(rule.get("action")), rule.get("onExitCodes", {})
        conditions = rule.get("onPodConditions", ())
        if any((each.get("type"), each.get("status", "True")) == ("DisruptionTarget", "True") for each in conditions):
            return actions | {action}
        values = set(codes.get("values", ()))
        if codes and (_EXIT_CODES & values if codes.get("operator") == "In" else _EXIT_CODES - values):
            actions.add(action)
    return actions | {"Count"}
