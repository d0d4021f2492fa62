"""The annotations by which users describe a pool with any provider, each with its parser."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import msgspec

from autoscaler.model import marks
from autoscaler.model.capacity_types import CAPACITY_TYPE, parse_capacity_type
from autoscaler.model.catalogue import MachineType
from autoscaler.model.devices import DeviceGroup
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import GPU, PREFIX
from autoscaler.model.options import MAX_PRICE
from autoscaler.model.pools import Pool
from autoscaler.model.quantities import Resources, format_resources, parse_resources
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.spelling import meant_key
from autoscaler.model.times import format_duration, parse_duration
from autoscaler.model.type_names import parse_patterns
from autoscaler.providers.devices import parse_devices
from autoscaler.providers.retyping import relabelled

LABELS = PREFIX + "labels"
CAPACITY = PREFIX + "capacity"
_Parsed = TypeVar("_Parsed")


class PoolSettings(msgspec.Struct, frozen=True, kw_only=True):
    """One field for each name in PARSERS and TIMERS. None means not given."""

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


def read_count(text: str) -> int:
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


def read_words(text: str) -> tuple[str, ...]:
    return tuple(word.strip() for word in re.split(r"[,\n]", text) if word.strip())


def read_pairs(text: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in read_words(text):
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
    PREFIX + "max-size": read_count,
    PREFIX + "min-size": read_count,
    PREFIX + "price": _price,
    PREFIX + "priority": _integer,
    PREFIX + "prepaid": read_count,
    CAPACITY_TYPE: parse_capacity_type,
    PREFIX + "reserved": _resources,
    CAPACITY: _resources,
    LABELS: read_pairs,
    PREFIX + "volume-limits": lambda text: {driver: read_count(count) for driver, count in read_pairs(text).items()},
    PREFIX + "devices": parse_devices,
    PREFIX + "startup-taints": read_words,
    PREFIX + "types": parse_patterns,
    PREFIX + "paused": _paused,
    # The planner reads these two, because a fault in them stops only moves. A blank one is such a fault.
    PREFIX + "disruption-window": lambda text: text or " ",
    PREFIX + "disruption-budget": lambda text: text or " ",
}
TIMERS: dict[str, Callable[[str], Any]] = {
    "scale-down-utilization-threshold": _share,
    "scale-down-gpu-utilization-threshold": _share,
    "scale-down-unneeded-time": parse_duration,
    "scale-down-unready-time": parse_duration,
    "max-node-provision-time": parse_duration,
}
"""Cluster-autoscaler's flags that a pool may override. Each provider has its own keys for them."""
_PROTECTIVE = [PREFIX + name for name in ("paused", "min-size", "disruption-window", "disruption-budget")]
_NOT_INHERITED = [PREFIX + name for name in ("types", "price", "prepaid", "min-size", "max-size")]


def parse(annotations: Mapping[str, str], key: str, parser: Callable[[str], _Parsed]) -> _Parsed | None:
    """The annotation's value, or None without it."""
    try:
        return parser(annotations[key].strip()) if key in annotations else None
    except InputError as error:
        raise InputError(f"annotation {key}: {error}") from None


def read_settings(annotations: Mapping[str, str], timer_keys: Mapping[str, str]) -> PoolSettings:
    """`timer_keys` has the provider's key for each name in TIMERS."""
    given = {
        key.removeprefix(PREFIX): parse(annotations, key, parser)
        for key, parser in PARSERS.items()
        if key in annotations
    }
    given |= {name: parse(annotations, key, TIMERS[name]) for name, key in timer_keys.items()}
    fields: dict[str, Any] = {name.replace("-", "_"): value for name, value in given.items()}
    return PoolSettings(**fields)


def paused(pool: str, settings: PoolSettings, direction: str) -> Reason | None:
    if settings.paused in ("true", direction):
        return Reason(Code.PAUSED, f"pool {pool} has {PREFIX}paused={settings.paused}")
    return None


def misspelt(pool: str, given: Mapping[str, str], others: Collection[str]) -> Reason | None:
    """An annotation that was meant to keep nodes must not fail open for a slip in its key. `others` are no slips."""
    absent = [key for key in _PROTECTIVE if key not in given]
    for key in sorted(given.keys() - PARSERS.keys() - set(others)):
        if meant := meant_key(key, absent):
            return Reason(Code.MOVES_NOT_ALLOWED, f"pool {pool} has the annotation {key}; did you mean {meant}?")
    return None


def is_ours(key: str) -> bool:
    """Whether a user has written it for us. Also a misspelt one, since that may keep a pool's nodes."""
    return key.startswith(PREFIX) and key not in (marks.POOL_STATE, marks.CLONE)


def inherited(annotations: Mapping[str, str], old_type: str, other: MachineType) -> dict[str, str]:
    """Those that hold for another type too."""
    kept = {key: text for key, text in annotations.items() if key not in _NOT_INHERITED}
    if text := kept.get(LABELS):
        kept[LABELS] = as_pairs(relabelled(read_pairs(text), old_type, other))
    if text := kept.pop(CAPACITY, ""):
        rest = {key: value for key, value in read_pairs(text).items() if key not in ("cpu", "memory", "gpu", GPU)}
        kept |= {CAPACITY: as_pairs(rest)} if rest else {}
    return kept


def as_pairs(values: Mapping[str, object]) -> str:
    return ",".join(f"{key}={value}" for key, value in values.items())


def price_and_reservation(pool: Pool) -> dict[str, str]:
    reserved = {"cpu": 0, "memory": 0} | pool.reserved
    return {PREFIX + "price": str(pool.price), PREFIX + "reserved": as_pairs(format_resources(reserved))}


def rules_of(pool: Pool, timer_keys: Mapping[str, str]) -> dict[str, str]:
    """The annotations from which the pool's rules and timers would be read again."""
    settings = {
        CAPACITY_TYPE: pool.capacity_type,
        PREFIX + "prepaid": pool.prepaid,
        PREFIX + "volume-limits": as_pairs(pool.volume_limits),
        PREFIX + "startup-taints": ",".join(pool.startup_taints),
        PREFIX + "disruption-window": pool.disruption_window,
        PREFIX + "disruption-budget": pool.disruption_budget,
    }
    timers: dict[str, tuple[float | None, Callable[[float], str]]] = {
        "scale-down-utilization-threshold": (pool.utilization_threshold, str),
        "scale-down-gpu-utilization-threshold": (pool.gpu_utilization_threshold, str),
        "scale-down-unneeded-time": (pool.unneeded_time, format_duration),
        "scale-down-unready-time": (pool.unready_time, format_duration),
    }
    spelt = {timer_keys[name]: spell(value) for name, (value, spell) in timers.items() if value is not None}
    return {key: str(value) for key, value in settings.items() if value} | spelt
