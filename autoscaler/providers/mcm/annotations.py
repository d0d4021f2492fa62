"""The annotations by which users and Gardener describe a pool, each with its parser."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec

from autoscaler.model.capacity_types import CAPACITY_TYPE, parse_capacity_type
from autoscaler.model.devices import DeviceGroup
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import PREFIX, Obj, annotations_of, get_path
from autoscaler.model.options import MAX_PRICE
from autoscaler.model.quantities import Resources, parse_resources
from autoscaler.model.times import parse_duration
from autoscaler.model.type_names import parse_patterns
from autoscaler.providers.devices import parse_devices

GARDENER = "autoscaler.gardener.cloud/"
LABELS = PREFIX + "labels"
CAPACITY = PREFIX + "capacity"
_Parsed = TypeVar("_Parsed")


class PoolSettings(msgspec.Struct, frozen=True, kw_only=True):
    """One field for each annotation in PARSERS, named as its key without the prefix. None means not given."""

    max_size: int | None = None
    min_size: int = 0
    price: float | None = None
    priority: int | None = None
    prepaid: int = 0
    capacity_type: str = ""
    reserved: Resources | None = None
    capacity: Resources = {}
    labels: dict[str, str] = {}
    volume_limits: dict[str, int] = {}
    devices: tuple[DeviceGroup, ...] = ()
    startup_taints: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    paused: str = "false"
    disruption_window: str = ""
    disruption_budget: str = ""
    scale_down_utilization_threshold: float | None = None
    scale_down_gpu_utilization_threshold: float | None = None
    scale_down_unneeded_time: float | None = None
    scale_down_unready_time: float | None = None
    max_node_provision_time: float | None = None


def _integer(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,10}", text):
        raise InputError(f"{text!r} is not a whole number")
    return int(text)


def _count(text: str) -> int:
    if (count := _integer(text)) < 0:
        raise InputError(f"{text!r} is negative")
    return count


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise InputError(f"{text[:40]!r} is not a number of 0 or more (such as 0.25)")
    return number


def _price(text: str) -> float:
    if (price := _number(text)) > MAX_PRICE:
        raise InputError(f"{text[:40]!r} is above the highest price of {MAX_PRICE:g}")
    return price


def _share(text: str) -> float:
    if (share := _number(text)) > 1:
        raise InputError(f"{text!r} is not between 0 and 1")
    return share


def _words(text: str) -> tuple[str, ...]:
    return tuple(word.strip() for word in re.split(r"[,\n]", text) if word.strip())


def read_pairs(text: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in _words(text):
        if not (found := re.fullmatch(r"([\w./-]+)\s*=\s*([^\s=;]*)", word)):
            raise InputError(f"{word!r} is not key=value (separate several by commas)")
        if found[1] in pairs:
            raise InputError(f"{found[1]} is given twice")
        pairs[found[1]] = found[2]
    return pairs


def _resources(text: str) -> Resources:
    return parse_resources(read_pairs(text))


def _paused(text: str) -> str:
    if text.lower() not in ("true", "false", "scale-up", "scale-down"):
        raise InputError(f"{text!r} is not true, false, scale-up or scale-down")
    return text.lower()


PARSERS: dict[str, Callable[[str], Any]] = {
    PREFIX + "max-size": _count,
    PREFIX + "min-size": _count,
    PREFIX + "price": _price,
    PREFIX + "priority": _integer,
    PREFIX + "prepaid": _count,
    CAPACITY_TYPE: parse_capacity_type,
    PREFIX + "reserved": _resources,
    CAPACITY: _resources,
    LABELS: read_pairs,
    PREFIX + "volume-limits": lambda text: {driver: _count(count) for driver, count in read_pairs(text).items()},
    PREFIX + "devices": parse_devices,
    PREFIX + "startup-taints": _words,
    PREFIX + "types": parse_patterns,
    PREFIX + "paused": _paused,
    # The planner reads these two, because a fault in them stops only moves. A blank one is such a fault.
    PREFIX + "disruption-window": lambda text: text or " ",
    PREFIX + "disruption-budget": lambda text: text or " ",
    GARDENER + "scale-down-utilization-threshold": _share,
    GARDENER + "scale-down-gpu-utilization-threshold": _share,
    GARDENER + "scale-down-unneeded-time": parse_duration,
    GARDENER + "scale-down-unready-time": parse_duration,
    GARDENER + "max-node-provision-time": parse_duration,
}


def parse(annotations: Mapping[str, str], key: str, parser: Callable[[str], _Parsed]) -> _Parsed | None:
    """The annotation's value, or None without it."""
    try:
        return parser(annotations[key].strip()) if key in annotations else None
    except InputError as error:
        raise InputError(f"annotation {key}: {error}") from None


def pool_annotations(deployment: Obj) -> dict[str, str]:
    """Its own, over those of its node template, which is where Gardener puts a worker pool's."""
    inherited = get_path(deployment, "spec", "template", "spec", "nodeTemplate", "metadata", "annotations")
    return (inherited if isinstance(inherited, dict) else {}) | annotations_of(deployment)


def read_settings(annotations: Mapping[str, str]) -> PoolSettings:
    given: dict[str, Any] = {}
    for key, parser in PARSERS.items():
        if key in annotations:
            field = key.partition("/")[2].replace("-", "_")
            given[field] = parse(annotations, key, parser)
    return PoolSettings(**given)
