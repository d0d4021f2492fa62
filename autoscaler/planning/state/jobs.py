"""How many of a Job's pods can be evicted before the Job fails. Kubernetes counts an evicted pod as a failed one."""

import sys

from autoscaler.model import kinds
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.pods import PodTemplate
from autoscaler.model.schemas import INDEX_FAILURES
from autoscaler.model.snapshot import Snapshot

_DEFAULT_BACKOFF_LIMIT = 6
# What a container exits with when it is told to stop, and when it is killed.
_EXIT_CODES = {143, 137}


def job_of(template: PodTemplate, snapshot: Snapshot) -> Obj | None:
    owner = template.owner
    if owner and (owner.kind, owner.api_version) == (kinds.JOB.name, kinds.JOB.api_version):
        return snapshot.of(kinds.JOB).get(f"{template.namespace}/{owner.name}")
    return None


def evictions_left(job: Obj, template: PodTemplate) -> int:
    spec = job.get("spec", {})
    action = _action(get_path(spec, "podFailurePolicy", "rules", default=()))
    if action != "Count":
        return sys.maxsize if action == "Ignore" else 0
    if "backoffLimitPerIndex" in spec:
        failures = template.annotations.get(INDEX_FAILURES, "0")
        if not failures.isdecimal() or int(failures[:10]) >= spec["backoffLimitPerIndex"]:
            return 0
    limit = spec.get("backoffLimit", sys.maxsize if "backoffLimitPerIndex" in spec else _DEFAULT_BACKOFF_LIMIT)
    return max(0, int(limit) - int(get_path(job, "status", "failed", default=0)))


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
