"""Reads the kinds that start pods and that a snapshot does not keep."""

from typing import Any, NamedTuple

from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj, get_path

CRON_JOB, AUTOSCALER = "CronJob", "HorizontalPodAutoscaler"
_HOOKS = ("helm.sh/hook", "argocd.argoproj.io/hook")
# A custom resource with one of these somewhere in its spec is probably turned into pods by some controller.
_SIGNS_OF_PODS = {
    *("containers", "template", "podTemplate", "jobTemplate", "jobTargetRef", "scaleTargetRef", "workloadRef"),
    *("replicas", "instances", "nodeSets", "image", "imageName", "chart", "chartRef", "sourceRef", "repoURL"),
    *("requests", "pipelineRef", "taskRef", "workflowTemplateRef", "predictor"),
}


class ReplicaRange(NamedTuple):
    kind: str
    key: str
    least: int
    most: int


def is_of_kind(obj: Obj, group: str, name: str) -> bool:
    return (obj["apiVersion"].rpartition("/")[0], obj["kind"]) == (group, name)


def is_new(obj: Obj) -> bool:
    """Whether it has met no API server."""
    return not get_path(obj, "metadata", "uid")


def key_in_file(obj: Obj) -> str:
    namespace, name = (get_path(obj, "metadata", field) for field in ("namespace", "name"))
    return f"{namespace or 'default'}/{name or '(unnamed)'}"


def next_job(cron_job: Obj) -> Obj:
    spec = get_path(cron_job, "spec", "jobTemplate", "spec")
    if not isinstance(spec, dict):
        raise InputError("spec.jobTemplate.spec: missing")
    namespace, _, name = key_in_file(cron_job).partition("/")
    suspended = {"suspend": True} if get_path(cron_job, "spec", "suspend") is True else {}
    given = [get_path(cron_job, *path, "metadata", "annotations", default={}) for path in ((), ("spec", "jobTemplate"))]
    if not all(isinstance(annotations, dict) for annotations in given):
        raise InputError("metadata.annotations: expected a map, there and under spec.jobTemplate")
    # Of the CronJob's own annotations only ours are read, and they hold for each of its Jobs.
    meta = {"name": name, "namespace": namespace, "annotations": given[0] | given[1]}
    return {"apiVersion": kinds.JOB.api_version, "kind": kinds.JOB.name, "metadata": meta, "spec": spec | suspended}


def replica_range(autoscaler: Obj) -> ReplicaRange:
    kind, name = (get_path(autoscaler, "spec", "scaleTargetRef", field) for field in ("kind", "name"))
    if not (isinstance(kind, str) and isinstance(name, str)):
        raise InputError("spec.scaleTargetRef: expected a kind and a name")
    least = get_path(autoscaler, "spec", "minReplicas", default=1)
    most = get_path(autoscaler, "spec", "maxReplicas", default=2**31)
    for field, value in (("minReplicas", least), ("maxReplicas", most)):
        if type(value) is not int or value < 0:
            raise InputError(f"spec.{field}: {value!r} is not a whole number from 0 up")
    return ReplicaRange(kind, f"{key_in_file(autoscaler).partition('/')[0]}/{name}", least, max(least, most))


def has_raised_minimum(autoscaler: Obj, limits: ReplicaRange) -> bool:
    """Whether one from a dump has been edited. An autoscaler that is at work wants at least its minimum."""
    wanted = get_path(autoscaler, "status", "desiredReplicas")
    return isinstance(wanted, int) and 0 < wanted < limits.least


def hook_of(obj: Obj) -> str:
    """For what Helm or Argo CD runs only for a moment or on request: its annotation, with the value."""
    found = ((key, get_path(obj, "metadata", "annotations", key)) for key in _HOOKS)
    return next((f"{key}: {value!s:.60}" for key, value in found if value), "")


def may_start_pods(obj: Obj) -> bool:
    is_definition = obj["kind"] == "CustomResourceDefinition" or obj["kind"].endswith(("Template", "Policy"))
    return not is_definition and _has_sign(obj.get("spec"))


def _has_sign(value: Any) -> bool:
    if isinstance(value, dict):
        return not _SIGNS_OF_PODS.isdisjoint(value) or any(map(_has_sign, value.values()))
    return isinstance(value, list) and any(map(_has_sign, value))
