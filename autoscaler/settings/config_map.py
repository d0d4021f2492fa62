"""The optional ConfigMap through which a cluster's owner changes settings and prices. Its keys are flags' names."""

import difflib
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from autoscaler.inputs.prices import parse_prices
from autoscaler.inputs.text import Broken
from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import get_path
from autoscaler.model.options import Consolidate, Options
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import SETTINGS_CONFIG_MAP, Snapshot
from autoscaler.model.timing import Timing
from autoscaler.settings.flags import RULES, SCALE_DOWN_TIMERS, Flag, count, number

SETTINGS_VERSION = 1
SOURCE = f"ConfigMap {SETTINGS_CONFIG_MAP}"


def _consolidate(text: str) -> Consolidate:
    if text not in list(Consolidate):
        raise InputError(f"{text!r} is not one of {', '.join(Consolidate)}")
    return Consolidate(text)


def _share(text: str) -> float:
    if (share := number(text)) > 1:
        raise InputError(f"{text!r} is not between 0 and 1")
    return share


def _parallelism(text: str) -> int:
    if not (value := count(text)):
        raise InputError("it must be above 0; `consolidate` turns removals off")
    return value


def _prices(text: str) -> dict[str, float]:
    try:
        return parse_prices(text.encode())
    except Broken as error:
        raise InputError(f"line {error.line}: {error}") from None


def _version(text: str) -> None:
    if not 1 <= count(text) <= SETTINGS_VERSION:
        raise InputError(f"it has format version {text}; this release reads up to {SETTINGS_VERSION}")


KEYS = {
    "version": Flag("format", "version", _version),
    "prices": Flag("options", "prices", _prices),
    "consolidate": Flag("options", "consolidate", _consolidate),
    "max-nodes-total": Flag("options", "max_nodes_total", count),
    "min-saving": Flag("options", "min_saving", _share),
    **RULES,
    **{
        name: replace(flag, read=_parallelism) if name.endswith("parallelism") else flag
        for name, flag in SCALE_DOWN_TIMERS.items()
    },
}


@dataclass
class Overrides:
    """What the ConfigMap sets, by the fields' names."""

    groups: defaultdict[str, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))
    faults: list[str] = field(default_factory=list)
    """One for each key that cannot be read, and so sets nothing."""

    def apply(self, options: Options, timing: Timing) -> tuple[Options, Timing, list[str]]:
        """Lays them over what the flags gave. The notes are about the limits that they may not loosen."""
        given, notes = dict(self.groups["options"]), []
        if "prices" in given:
            given["prices"] = _with_prices(options, given["prices"])
        for name, tighten in _LIMITS.items():
            if name in given and (limit := getattr(options, name)):
                asked, given[name] = given[name], tighten(limit, given[name])
                if given[name] != (limit | asked if isinstance(asked, dict) else asked):
                    notes.append(f"data.{name.replace('_', '-')}: it cannot loosen the limit that the flag sets")
        for name in given.keys() & {"startup_taints", "status_taints"}:
            given[name] = (*getattr(options, name), *given[name])
        timing = replace(timing, **self.groups["timing"])
        if not (timing.max_scale_down_parallelism and timing.max_drain_parallelism) and given.pop("consolidate", None):
            notes.append("data.consolidate: it has no effect while a flag sets a parallelism of 0")
        return replace(options, **given), timing, notes


def _with_prices(options: Options, asked: Mapping[str, float]) -> dict[str, float]:
    """Under a limit on the price, the flag's prices stay. The limit would mean nothing if they could be lowered."""
    if options.max_price_total:
        fixed = set(map(_instance_type, options.prices))
        asked = {key: price for key, price in asked.items() if _instance_type(key) not in fixed}
    return {**options.prices, **asked}


def _instance_type(price_key: str) -> str:
    return price_key.partition("/")[0]


def _lower(limit: float, asked: float) -> float:
    """Of two maximums, for which 0 is no limit."""
    return min(limit or asked, asked or limit)


def _narrower(limit: tuple[int, int], asked: tuple[int, int]) -> tuple[int, int]:
    most = max(limit[0], int(_lower(limit[1], asked[1])))
    return min(max(limit[0], asked[0]), most), most


def _narrower_by_type(limits: Mapping[str, tuple[int, int]], asked: Mapping[str, tuple[int, int]]) -> object:
    return {**limits, **{name: _narrower(limits.get(name, pair), pair) for name, pair in asked.items()}}


_LIMITS: dict[str, Any] = {
    "max_nodes_total": _lower,
    "max_price_total": _lower,
    "cores_total": _narrower,
    "memory_total": _narrower,
    "gpu_total": _narrower_by_type,
}


def read_overrides(snapshot: Snapshot) -> Overrides:
    found = Overrides()
    data = get_path(snapshot.of(kinds.SETTINGS_MAP).get(SETTINGS_CONFIG_MAP), "data", default={})
    for key, text in sorted(data.items()):
        try:
            if key not in KEYS:
                close = "".join(f"; did you mean {name}?" for name in difflib.get_close_matches(key, KEYS, 1, 0.8))
                raise InputError(f"data.{key}: this is no setting that the ConfigMap can change{close}")
            flag = KEYS[key]
            for each in _values(key, text):
                flag.read_into(found.groups[flag.group], f"data.{key}", each)
        except InputError as error:
            if key == "version":
                return Overrides(faults=[str(error)])
            found.faults.append(str(error))
    return found


def _values(key: str, text: str) -> list[str]:
    """A flag that may be repeated takes a list. Prices are YAML, so their indentation must stay."""
    if KEYS[key].repeats:
        return re.findall(r"[^\s,]+", text)
    return [text if key == "prices" else text.strip()]


def configured(snapshot: Snapshot, options: Options) -> tuple[Snapshot, Options]:
    """For a single plan: the options that a daemon would start with, and the snapshot with warnings about them."""
    overrides = read_overrides(snapshot)
    applied, _, notes = overrides.apply(options, Timing())
    default = Options()
    for name, flag in KEYS.items():
        if flag.group == "options" and name != "prices" and not (flag.repeats or flag.field in _LIMITS):
            before, after = (getattr(each, flag.field) for each in (options, applied))
            if before not in (after, getattr(default, flag.field)):
                notes.append(f"data.{name}: it counts over the flag")
    notices = (Notice(SOURCE, text) for text in (*overrides.faults, *notes))
    return replace(snapshot, notices=(*snapshot.notices, *notices)), applied
