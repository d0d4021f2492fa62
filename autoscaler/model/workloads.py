"""The objects that make pods, from Deployments to Jobs, as one typed value."""

import re

from autoscaler.model import kinds, schemas
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Kind, Obj, condition_of, controller_of, get_path
from autoscaler.model.objects import TypedObject, naming

WORKLOAD_KINDS = (
    kinds.DEPLOYMENT,
    kinds.REPLICA_SET,
    kinds.STATEFUL_SET,
    kinds.REPLICATION_CONTROLLER,
    kinds.JOB,
    kinds.DAEMON_SET,
)
_DEFAULT_MAX_UNAVAILABLE = "25%"


class Workload(TypedObject, frozen=True, gc=False):
    kind: Kind
    replicas: int
    """How many pods it is meant to run at once. A Job has them only while it is neither ended nor suspended."""
    max_unavailable: int | None
    """How many pods a Deployment's rolling update may take down. None for a workload that does not roll that way."""
    has_ended: bool
    """Whether a Job has completed or failed."""

    @property
    def _spec(self) -> Obj:
        return self.obj.get("spec") or {}

    @property
    def _status(self) -> Obj:
        return self.obj.get("status") or {}

    @property
    def states_replicas(self) -> bool:
        """False for a manifest that leaves the number as it is, or to an autoscaler."""
        return "replicas" in self._spec

    @property
    def min_ready_seconds(self) -> int:
        return int(self._spec.get("minReadySeconds", 0))

    @property
    def selector(self) -> Obj | None:
        """A label selector, also for a ReplicationController, whose own is a plain map."""
        selector: Obj | None = self._spec.get("selector")
        return {"matchLabels": selector} if selector and self.kind is kinds.REPLICATION_CONTROLLER else selector

    @property
    def template(self) -> Obj:
        """Empty for a ReplicaSet without replicas, whose template a snapshot does not keep."""
        return self._spec.get("template") or {}

    @property
    def pod_spec(self) -> Obj:
        return self.template.get("spec") or {}

    @property
    def pod_labels(self) -> dict[str, str]:
        return dict(get_path(self.template, "metadata", "labels", default={}))

    @property
    def parent(self) -> tuple[str, str] | None:
        """The kind and name of its own controller, such as a Job's CronJob."""
        reference = controller_of(self.obj)
        return (reference.get("kind", ""), reference.get("name", "")) if reference else None

    @property
    def is_observed(self) -> bool:
        """Whether its status is about its present spec."""
        return bool(self._status.get("observedGeneration", self.generation) >= self.generation)

    # Of a Deployment.

    @property
    def is_paused(self) -> bool:
        return bool(self._spec.get("paused"))

    @property
    def available_replicas(self) -> int:
        return int(self._status.get("availableReplicas", 0))

    # Of a ReplicaSet. Its Deployment leaves notes on it, which we can read even where we may not read Deployments.

    @property
    def deployment_name(self) -> str:
        """Empty if no Deployment controls it."""
        parent_kind, name = self.parent or ("", "")
        return name if parent_kind == kinds.DEPLOYMENT.name else ""

    @property
    def desired_replicas(self) -> int | None:
        """The size of its Deployment."""
        return self._note("desired-replicas")

    @property
    def max_replicas(self) -> int | None:
        """The size of its Deployment, plus the surge that a rollout may add."""
        return self._note("max-replicas")

    @property
    def revision(self) -> int | None:
        return self._note("revision")

    def _note(self, name: str) -> int | None:
        """Anyone may have edited the annotation, so what is not a number counts as missing."""
        text = self.annotations.get(f"deployment.kubernetes.io/{name}", "")
        return int(text) if text.isdecimal() and len(text) < 11 else None

    # Of a StatefulSet.

    @property
    def claim_templates(self) -> list[Obj]:
        return self._spec.get("volumeClaimTemplates") or []

    @property
    def first_ordinal(self) -> int:
        return int(get_path(self._spec, "ordinals", "start", default=0))

    @property
    def updates_pods(self) -> bool:
        """Whether a new template replaces the running pods. It holds for a Deployment too."""
        return not self.is_paused and get_path(self._spec, "updateStrategy", "type") != "OnDelete"

    @property
    def partition(self) -> int | None:
        """How many of its pods an update leaves out. None if the API server fills in no number, not even 0."""
        strategy = self._spec.get("updateStrategy", {})
        if "rollingUpdate" not in strategy and strategy.get("type"):
            return None
        return int(get_path(strategy, "rollingUpdate", "partition", default=0))

    def holds_back(self, ordinal: int) -> bool:
        """Whether the pod of that number is below the partition."""
        return 0 <= ordinal - self.first_ordinal < (self.partition or 0)

    @property
    def current_revision(self) -> str:
        """The last one that all of its pods had."""
        return str(self._status.get("currentRevision", ""))

    @property
    def update_revision(self) -> str:
        return str(self._status.get("updateRevision", ""))

    # Of a DaemonSet.

    @property
    def is_rolled_out(self) -> bool | None:
        """Whether all of its pods were made from its present template. None if it has no status to tell by."""
        if not (status := self._status):
            return None
        pods = status.get("currentNumberScheduled", status.get("desiredNumberScheduled", 0))
        return bool(self.is_observed and status.get("updatedNumberScheduled", 0) >= pods)

    # Of a Job.

    @property
    def is_suspended(self) -> bool:
        return bool(self._spec.get("suspend"))

    @property
    def is_indexed(self) -> bool:
        return self._spec.get("completionMode") == "Indexed"

    @property
    def has_manual_selector(self) -> bool:
        return bool(self._spec.get("manualSelector"))

    @property
    def failed_pods(self) -> int:
        return int(self._status.get("failed", 0))

    @property
    def backoff_limit(self) -> int | None:
        return self._spec.get("backoffLimit")

    @property
    def backoff_limit_per_index(self) -> int | None:
        return self._spec.get("backoffLimitPerIndex")

    @property
    def failure_rules(self) -> list[Obj]:
        """The rules of its pod failure policy."""
        return list(get_path(self._spec, "podFailurePolicy", "rules", default=()))


def parse_workload(kind: Kind, obj: Obj) -> Workload:
    """Read an object as an API server sends it. Raises InputError naming the object, the field and the cause."""
    with naming(kind, obj):
        return workload_from(kind, schemas.trim(kind, obj))


def workload_from(kind: Kind, trimmed: Obj) -> Workload:
    """Takes over the result of `schemas.trim`."""
    replicas = _replicas(kind, trimmed)
    return Workload(
        obj=trimmed,
        kind=kind,
        replicas=replicas,
        max_unavailable=_max_unavailable(trimmed, replicas) if kind is kinds.DEPLOYMENT else None,
        has_ended=any(condition_of(trimmed, end).get("status") == "True" for end in ("Complete", "Failed")),
    )


def _replicas(kind: Kind, trimmed: Obj) -> int:
    spec = trimmed.get("spec", {})
    if kind is kinds.DAEMON_SET:
        return int(get_path(trimmed, "status", "desiredNumberScheduled", default=0))
    if kind is kinds.JOB:
        parallelism = spec.get("parallelism", 1)
        return int(min(parallelism, spec.get("completions", parallelism)))
    return int(spec.get("replicas", 1))


def _max_unavailable(deployment: Obj, replicas: int) -> int | None:
    """Kubernetes rounds a percentage down."""
    strategy = get_path(deployment, "spec", "strategy", default={})
    if strategy.get("type") == "Recreate":
        return None
    given = get_path(strategy, "rollingUpdate", "maxUnavailable", default=_DEFAULT_MAX_UNAVAILABLE)
    if not (found := re.fullmatch(r"([0-9]{1,10})(%?)", str(given))):
        field = "spec.strategy.rollingUpdate.maxUnavailable"
        raise InputError(f"{field}: {given!r} is not a number of pods or a percentage (such as 1 or 25%)")
    number, is_percentage = int(found[1]), bool(found[2])
    return number * replicas // 100 if is_percentage else number
