"""Turns the user's scheduler configuration into one that decides alike, and cannot reach the real cluster."""

import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoscaler.model.errors import InputError
from autoscaler.model.kinds import PREFIX, Obj, get_path
from autoscaler.model.pods import DEFAULT_SCHEDULER

API_VERSION = "kubescheduler.config.k8s.io/v1"
PROBE_PROFILE = "shadowscale-probe"
ASK_SUFFIX = ".shadowscale-ask"
ASK_RESOURCE = PREFIX + "ask"
ASK_PATH = "/ask"
_MOST_BYTES = 2**20

_BIN_PACKING: Obj = {
    "schedulerName": "bin-packing-scheduler",
    "plugins": {"score": {"disabled": [{"name": "NodeResourcesBalancedAllocation"}]}},
    "pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}],
}
# Without postFilter nothing is preempted. Without preEnqueue every pod gets a verdict. Without preBind the scheduler
# keeps volumes and devices assumed in its own cache, and does not wait for a provisioner.
_SWITCHED_OFF = {point: {"disabled": [{"name": "*"}]} for point in ("preEnqueue", "postFilter", "preBind")}


@dataclass(frozen=True)
class SchedulerConfig:
    profiles: list[Obj]
    extenders: list[Obj]
    rest: Obj

    @classmethod
    def load(cls, path: Path | None, *, call_extenders: bool = False) -> "SchedulerConfig":
        document = _read(path) if path else {}
        profiles = [{"schedulerName": DEFAULT_SCHEDULER, **profile} for profile in document.get("profiles") or [{}]]
        if all(profile["schedulerName"] != _BIN_PACKING["schedulerName"] for profile in profiles):
            profiles.append(_BIN_PACKING)
        verbs = ("bindVerb", "preemptVerb") + (() if call_extenders else ("filterVerb", "prioritizeVerb"))
        extenders = [
            {key: value for key, value in extender.items() if key not in verbs}
            for extender in document.get("extenders") or ()
        ]
        return cls(profiles, extenders, document)

    @property
    def schedulers(self) -> list[str]:
        return [profile["schedulerName"] for profile in self.profiles]

    @property
    def bin_packers(self) -> set[str]:
        """The profiles that prefer full nodes to empty ones."""
        return {
            profile["schedulerName"]
            for profile in self.profiles
            for plugin in profile.get("pluginConfig") or ()
            if get_path(plugin, "args", "scoringStrategy", "type") == "MostAllocated"
        }

    @property
    def calls_extenders(self) -> bool:
        return any(extender.get("filterVerb") or extender.get("prioritizeVerb") for extender in self.extenders)

    @property
    def has_hidden_rules(self) -> bool:
        """Whether pods may be subject to rules that their own specs do not show."""
        return self.calls_extenders or any(
            get_path(plugin, "args", "defaultConstraints") or get_path(plugin, "args", "addedAffinity")
            for profile in self.profiles
            for plugin in profile.get("pluginConfig") or ()
        )

    def render(self, kubeconfig: Path, shadow_url: str) -> Obj:
        profiles = [
            {**profile, "plugins": (profile.get("plugins") or {}) | _SWITCHED_OFF}
            for profile in (*self.profiles, {"schedulerName": PROBE_PROFILE})
        ]
        profiles += [
            {**profile, "schedulerName": f"{profile['schedulerName']}{ASK_SUFFIX}", "percentageOfNodesToScore": 100}
            for profile in profiles[:-1]
        ]
        asker = {
            "urlPrefix": shadow_url,
            "filterVerb": ASK_PATH.lstrip("/"),
            "nodeCacheCapable": True,
            "httpTimeout": "60s",
            "managedResources": [{"name": ASK_RESOURCE}],
        }
        media_type = "application/json"
        return self.rest | {
            "apiVersion": API_VERSION,
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {
                "kubeconfig": str(kubeconfig),
                "contentType": media_type,
                "acceptContentTypes": media_type,
                "qps": -1,
            },
            "leaderElection": {"leaderElect": False},
            # A refused pod must not be tried again on the scheduler's own initiative.
            "podInitialBackoffSeconds": 3600,
            "podMaxBackoffSeconds": 3600,
            "profiles": profiles,
            "extenders": [*self.extenders, asker],
        }


def _documents(path: Path) -> list[Any]:
    """The file's documents, as the JSON in which the scheduler will get them."""
    import yaml

    try:
        data = path.read_bytes()
        try:
            documents = [json.loads(data)]  # PyYAML refuses JSON that is indented with tabs.
        except ValueError:
            documents = [document for document in yaml.safe_load_all(data) if document is not None]
        text = io.StringIO()
        for piece in json.JSONEncoder(default=str, allow_nan=False).iterencode(documents):
            text.write(piece)
            if text.tell() > _MOST_BYTES:  # YAML aliases can expand without bound.
                raise ValueError(f"it expands past the limit of {_MOST_BYTES // 2**20} MiB")
        return list(json.loads(text.getvalue(), parse_float=_number, object_hook=_without_nulls))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from error


def _number(text: str) -> float:
    """Go decodes `50.0` as a whole number from YAML, but not from JSON."""
    return int(number) if (number := float(text)).is_integer() else number


def _without_nulls(fields: Obj) -> Obj:
    return {name: value for name, value in fields.items() if value is not None}


def _read(path: Path) -> Obj:
    documents = _documents(path)
    if len(documents) != 1 or get_path(documents[0], "kind") != "KubeSchedulerConfiguration":
        raise InputError(f"{path}: kind: expected one KubeSchedulerConfiguration")
    document: Obj = documents[0]
    if document.get("apiVersion") != API_VERSION:
        raise InputError(f"{path}: apiVersion: expected {API_VERSION}, not {document.get('apiVersion')!r}")
    for field in ("profiles", "extenders"):
        _require_objects(document.get(field), f"{path}: {field}")
    for index, profile in enumerate(document.get("profiles") or ()):
        _require_objects(profile.get("pluginConfig"), f"{path}: profiles[{index}].pluginConfig")
        if not isinstance(profile.get("schedulerName", ""), str):
            raise InputError(f"{path}: profiles[{index}].schedulerName: expected text")
        if not isinstance(profile.get("plugins") or {}, dict):
            raise InputError(f"{path}: profiles[{index}].plugins: expected an object")
    return document


def _require_objects(value: object, where: str) -> None:
    if value is not None and not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        raise InputError(f"{where}: expected a list of objects")
