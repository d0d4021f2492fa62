"""The optional ConfigMap through which a cluster's owner changes settings and prices.

A setting that limits us never fails open, and a stop always gets through. Good keys count, whatever else is wrong. A
bad key keeps its last good value. If it protects pods, no node goes. If it is a cap and has no last good value, the
cluster is held at its size. The daemon, `plan` and all others get their settings from `apply_config_map`.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from autoscaler.model.errors import InputError
from autoscaler.model.options import Options, SettingFault, SizeHold
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.timing import Timing
from autoscaler.settings.keys import CAPS, KEYS, PROTECTIVE, RANGES, SOURCE, read_value
from autoscaler.settings.last_good import LastGood
from autoscaler.settings.overlay import lay_over, source_of
from autoscaler.settings.reading import KeysRead, read_keys

_STOPPED = "no node is removed"
_HELD = "the cluster is held at its size"


@dataclass(frozen=True)
class SettingsInForce:
    options: Options
    timing: Timing
    last_good: LastGood | None = None
    """To pass in the next time. None until the ConfigMap has been read once."""
    is_complete: bool = True
    """False if a key, or the whole ConfigMap, cannot be read."""


def apply_config_map(
    snapshot: Snapshot, options: Options, timing: Timing, last_good: LastGood | None = None, typed: Collection[str] = ()
) -> SettingsInForce:
    """`options` and `timing` are the flags'. `typed` names the fields that were typed for one command, and so win."""
    read = read_keys(snapshot)
    kept = _kept(read, last_good)
    texts = kept | read.good
    values = {key: value for key, text in texts.items() if (value := read_value(key, text)) is not None}
    options, timing = lay_over(options, timing, values, typed)

    counting = [key for key in read.bad if KEYS[key].field not in typed]
    stops = [source_of(key) for key in counting if key in PROTECTIVE]
    unknown_caps = [key for key in counting if key in CAPS and key not in kept]
    holds = list(map(source_of, unknown_caps))
    faults = [
        *(SettingFault(SOURCE, key, f"{text}; {_effect(key, kept, counting)}") for key, text in read.bad.items()),
        *(SettingFault(SOURCE, "", f"{text}; it is ignored") for text in read.unknown),
    ]
    if read.unreadable:
        is_stopped, is_held = _without_config_map(read, last_good)
        stops += [SOURCE] * is_stopped
        holds += [SOURCE] * is_held
        effects = ["the last good values stay"] * bool(kept) + [_STOPPED] * is_stopped + [_HELD] * is_held
        message = f"it cannot be read: {read.unreadable}; {', and '.join(effects) or 'only the flags count'}"
        faults.append(SettingFault(SOURCE, "", message))

    held_sizes = ((last_good and last_good.held_sizes) or {}) if holds else None
    if holds:
        keeps_nodes = not RANGES.isdisjoint(unknown_caps)
        hold = SizeHold(
            cause=f"{' and '.join(holds)} cannot be read", sizes=held_sizes or None, keeps_nodes=keeps_nodes
        )
        options = replace(options, size_hold=hold)
    remembered = {key: f"the last good {source_of(key)}" for key in kept if options.source(key) == source_of(key)}
    options = replace(
        options,
        sources={**options.sources, **remembered},
        faults=(*faults, *options.faults),
        unreadable_rule=" and ".join(stops) or options.unreadable_rule,
    )
    if last_good or not read.is_forbidden:
        last_good = LastGood(values=dict(sorted(texts.items())), held_sizes=held_sizes)
    return SettingsInForce(options, timing, last_good, is_complete=not (read.bad or read.unreadable))


def _kept(read: KeysRead, last_good: LastGood | None) -> dict[str, str]:
    """The last good values that stand in for what cannot be read now. A key that was taken out has none."""
    kept = {}
    for key, text in last_good.values.items() if last_good else ():
        if key in KEYS and key not in read.good and (key in read.bad or read.unreadable):
            with suppress(InputError):  # The owner may have edited the stored text.
                value = read_value(key, text)
                if key not in CAPS or (value < 1 if key == "max-spot-share" else _sets_a_maximum(value)):
                    kept[key] = text
    return kept


def _sets_a_maximum(cap: Any) -> bool:
    """A cap that goes from "no limit" to a bad value was most likely meant to limit us."""
    if isinstance(cap, Mapping):
        return any(map(_sets_a_maximum, cap.values()))
    return bool(cap[1] if isinstance(cap, tuple) else cap)


def _without_config_map(read: KeysRead, last_good: LastGood | None) -> tuple[bool, bool]:
    """Whether removals stop, and whether the size is held, while it cannot be read as a whole.

    A role may do without the ConfigMap. That is only a fault in the role if the ConfigMap is known to have been in use.
    """
    was_held = last_good is not None and last_good.held_sizes is not None
    if read.is_forbidden:
        return was_held or bool(last_good and last_good.values), was_held
    return True, was_held or last_good is None


def _effect(key: str, kept: Mapping[str, str], counting: Collection[str]) -> str:
    if key not in counting:
        return f"--{key} counts here"
    if key in PROTECTIVE:
        return f"{_STOPPED} until it is mended"
    if key in kept:
        return "its last good value stays"
    return f"with no last good value, {_HELD if key in CAPS else 'the flag or the default counts'}"


def configured(snapshot: Snapshot, options: Options, typed: Collection[str] = ()) -> tuple[Snapshot, Options]:
    """For a single plan: the options that a new daemon would have. The plan warns of their faults."""
    applied = apply_config_map(snapshot, options, Timing(), typed=typed).options
    return replace(snapshot, notices=(*snapshot.notices, *_overruled(options, applied))), applied


def _overruled(options: Options, applied: Options) -> Iterator[Notice]:
    default = Options()
    for key, flag in KEYS.items():
        if flag.group == "options" and not (key == "prices" or flag.repeats or key in CAPS):
            before, after = (getattr(each, flag.field) for each in (options, applied))
            if before not in (after, getattr(default, flag.field)):
                yield Notice(SOURCE, f"data.{key}: it counts over the flag")
