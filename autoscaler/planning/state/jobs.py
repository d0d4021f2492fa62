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
    action = _action(job.failure_rules)
    if action != "Count":
        return sys.maxsize if action == "Ignore" else 0
    default_limit = _DEFAULT_BACKOFF_LIMIT
    if job.backoff_limit_per_index is not None:
        failures = template.annotations.get(INDEX_FAILURES, "0")
        if not failures.isdecimal() or int(failures[:10]) >= job.backoff_limit_per_index:
            return 0
        default_limit = sys.maxsize
    limit = default_limit if job.backoff_limit is None else job.backoff_limit
    return max(0, limit - job.failed_pods)


def _action(rules: list[Obj]) -> str:
    """That of the first rule which an evicted pod meets. A rule that it may meet counts if it fails the Job."""
    for rule in rules:
        action, codes = str(rule.get("action")), rule.get("onExitCodes", {})
        conditions = rule.get("onPodConditions", ())
        if any((each.get("type"), each.get("status", "True")) == ("DisruptionTarget", "True") for each in conditions):
            return action
        values = set(codes.get("values", ()))
        may_match = _EXIT_CODES & values if codes.get("operator") == "In" else _EXIT_CODES - values
        if codes and may_match and action.startswith("Fail"):
            return action
    return "Count"
