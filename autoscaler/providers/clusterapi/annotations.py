"""A pool's settings: cluster-autoscaler's annotations, with ours laid over them."""

import json
import re
from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from autoscaler.model.devices import DeviceGroup
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import CA_PREFIX, GPU, PREFIX, Obj
from autoscaler.model.quantities import Resources, parse_quantity
from autoscaler.providers.annotations import (
    PARSERS,
    TIMERS,
    PoolSettings,
    is_ours,
    parse,
    read_count,
    read_pairs,
    read_settings,
    read_words,
)
from autoscaler.providers.clusterapi.kinds import GROUP
from autoscaler.providers.describing import DISK
from autoscaler.providers.devices import parse_devices

MIN_SIZE = f"{GROUP}/cluster-api-autoscaler-node-group-min-size"
MAX_SIZE = f"{GROUP}/cluster-api-autoscaler-node-group-max-size"
FROM_ZERO = f"capacity.{CA_PREFIX}"
TIMER_KEYS = {name: f"{GROUP}/autoscaling-options-{name.replace('-', '')}" for name in TIMERS}
_RESOURCES = {"cpu": "cpu", "memory": "memory", "ephemeral-disk": DISK, "maxPods": "pods"}
_OTHERS = ("gpu-count", "gpu-type", "dra-driver", "labels", "taints", "csi-driver")
KEYS = (*PARSERS, MIN_SIZE, MAX_SIZE, *TIMER_KEYS.values(), *(FROM_ZERO + name for name in (*_RESOURCES, *_OTHERS)))
_TAINT = re.compile(r"([\w./-]+)(?:=([\w.-]*))?:(NoSchedule|PreferNoSchedule|NoExecute)")


def is_setting(key: str) -> bool:
    return is_ours(key) or key in KEYS


def asks_to_be_managed(annotations: Mapping[str, str]) -> bool:
    """Also if it lacks a size, which is then a fault to report."""
    return any(key in annotations for key in (MIN_SIZE, MAX_SIZE, *PARSERS))


def pool_settings(annotations: Mapping[str, str]) -> PoolSettings:
    ours = read_settings(annotations, TIMER_KEYS)
    low, high = (parse(annotations, key, read_count) for key in (MIN_SIZE, MAX_SIZE))
    limits = parse(annotations, FROM_ZERO + "csi-driver", _volume_limits) or {}
    return replace(
        ours,
        min_size=ours.min_size if PREFIX + "min-size" in annotations else low or 0,
        # Cluster-autoscaler manages a pool only if it has both.
        max_size=ours.max_size if ours.max_size is not None or low is None else high,
        capacity=_capacity(annotations)
        | {GPU if name == "gpu" else name: each for name, each in ours.capacity.items()},
        labels=(parse(annotations, FROM_ZERO + "labels", read_pairs) or {}) | ours.labels,
        volume_limits=limits | ours.volume_limits,
        devices=ours.devices or _devices(annotations),
    )


def _volume_limits(text: str) -> dict[str, int]:
    return {driver: read_count(count) for driver, count in read_pairs(text).items()}


def _capacity(annotations: Mapping[str, str]) -> Resources:
    capacity = {}
    for name, resource in _RESOURCES.items():
        if amount := parse(annotations, FROM_ZERO + name, partial(parse_quantity, resource)):
            capacity[resource] = amount
    if (count := _gpus(annotations)) and not annotations.get(FROM_ZERO + "dra-driver"):
        capacity[annotations.get(FROM_ZERO + "gpu-type", "").strip() or GPU] = count
    return capacity


def _gpus(annotations: Mapping[str, str]) -> int:
    return parse(annotations, FROM_ZERO + "gpu-count", read_count) or 0


def _devices(annotations: Mapping[str, str]) -> tuple[DeviceGroup, ...]:
    def group(driver: str) -> tuple[DeviceGroup, ...]:
        return parse_devices(json.dumps([{"driver": driver, "count": count, "attributes": {"type": "gpu"}}]))

    count = _gpus(annotations)
    return (count and annotations.get(key := FROM_ZERO + "dra-driver") and parse(annotations, key, group)) or ()


def declared_taints(annotations: Mapping[str, str]) -> list[Obj]:
    return parse(annotations, FROM_ZERO + "taints", lambda text: list(map(_taint, read_words(text)))) or []


def _taint(word: str) -> Obj:
    if not (found := _TAINT.fullmatch(word)):
        raise InputError(f"{word!r} is not key=value:Effect (such as gpu=true:NoSchedule)")
    return {"key": found[1], **({"value": found[2]} if found[2] else {}), "effect": found[3]}
