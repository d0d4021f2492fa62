"""Lays the ConfigMap's values over the flags. It can tighten a flag's cap or stop, and never loosen one."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from autoscaler.inputs.prices import Prices, repeated_in, table_notices_of
from autoscaler.model.options import Consolidate, Options, Paused, PriceCap, SettingFault
from autoscaler.model.timing import Timing
from autoscaler.settings.keys import KEYS, SOURCE

Range = tuple[int, int]


def lay_over(
    options: Options, timing: Timing, values: Mapping[str, Any], typed: Collection[str]
) -> tuple[Options, Timing]:
    """`values` are by key. `typed` are the fields of the flags that were typed for one command, and so win."""
    counting = {key: value for key, value in values.items() if KEYS[key].field not in typed or _is_merged(key)}
    timers = {key: value for key, value in counting.items() if KEYS[key].group == "timing"}
    timing = replace(timing, **{KEYS[key].field: value for key, value in timers.items()})
    changes: dict[str, Any] = {}
    sources, faults = {**options.sources, **{key: source_of(key) for key in timers}}, list(options.faults)
    for key, asked in counting.items():
        if KEYS[key].group != "options":
            continue
        name = KEYS[key].field
        flagged, sources[key] = changes.get(name, getattr(options, name)), source_of(key)
        if key == "prices":
            changes[name] = _with_prices(flagged, asked, is_fixed=name in typed or bool(options.max_price_total))
        elif _is_merged(key) and isinstance(flagged, tuple):
            changes[name] = (*flagged, *asked)
        elif name in typed:
            changes[name], sources[key] = {**asked, **flagged}, f"--{key} and {source_of(key)}"
        else:
            changes[name] = _within_flag(key, options, timing, asked)
            if changes[name] != ({**flagged, **asked} if _is_merged(key) else asked):
                message = f"data.{key}: it cannot loosen the limit that the flag sets"
                faults.append(SettingFault(SOURCE, key, message))
                sources[key] = options.source(key) + ("" if changes[name] == flagged else f" and {source_of(key)}")
            elif _is_merged(key) and flagged:
                sources[key] = f"{options.source(key)} and {source_of(key)}"
    if changes.keys() & {"prices", "max_price_total"}:
        cap = options.operators_price_cap
        changes["flag_price_cap"] = PriceCap(cap.most, dict(cap.prices) if cap.most else {})
    return replace(options, **changes, sources=sources, faults=tuple(faults)), timing


def source_of(key: str) -> str:
    return f"{key} in {SOURCE}"


def _is_merged(key: str) -> bool:
    """Whether the flag and the key both count, entry by entry."""
    return key == "prices" or KEYS[key].repeats


def _within_flag(key: str, options: Options, timing: Timing, asked: Any) -> Any:
    flagged = getattr(options, KEYS[key].field)
    if key not in _LIMITS or flagged is None or options.source(key) == source_of(key):  # As a history may have it.
        return {**flagged, **asked} if _is_merged(key) else asked
    if key == "consolidate" and asked is not Consolidate.OFF and not timing.max_drain_parallelism:
        return flagged
    return _LIMITS[key](flagged, asked)


def _with_prices(flagged: Mapping[str, float], asked: Mapping[str, float], *, is_fixed: bool) -> Prices:
    """With `is_fixed`, a type that the flag prices keeps all its prices. A more exact entry would else get round it."""
    fixed = {key.partition("/")[0] for key in flagged} if is_fixed else set()
    allowed = {key: price for key, price in asked.items() if key.partition("/")[0] not in fixed}
    both = Prices({**flagged, **allowed})
    both.repeated = repeated_in(flagged) | repeated_in(asked)
    both.table_notices = table_notices_of(flagged)
    both.source = f"--prices and {source_of('prices')}" if flagged else source_of("prices")
    return both


def _lower(limit: float, asked: float) -> float:
    """Of two maximums, for which 0 is no limit."""
    return min(limit or asked, asked or limit)


def _narrower(limit: Range, asked: Range) -> Range:
    most = max(limit[0], int(_lower(limit[1], asked[1])))
    return min(max(limit[0], asked[0]), most), most


def _narrower_by_type(limits: Mapping[str, Range], asked: Mapping[str, Range]) -> dict[str, Range]:
    return {**limits, **{name: _narrower(limits.get(name, pair), pair) for name, pair in asked.items()}}


def _stays_off(flagged: Consolidate, asked: Consolidate) -> Consolidate:
    return flagged if flagged is Consolidate.OFF else asked


def _both_pauses(flagged: Paused, asked: Paused) -> Paused:
    pauses = {flagged, asked} - {Paused.FALSE}
    return Paused.TRUE if len(pauses) > 1 else next(iter(pauses), Paused.FALSE)


_LIMITS: dict[str, Callable[[Any, Any], Any]] = {
    "paused": _both_pauses,
    "consolidate": _stays_off,
    "max-nodes-total": _lower,
    "max-price-total": _lower,
    "max-spot-share": min,
    "cores-total": _narrower,
    "memory-total": _narrower,
    "gpu-total": _narrower_by_type,
}
