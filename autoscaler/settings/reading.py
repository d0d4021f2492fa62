"""Reads the cluster's ConfigMap, each key on its own. What follows from a bad one is decided in `config_map.py`."""

import difflib
import json
from dataclasses import dataclass, field

from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj
from autoscaler.model.outages import outages
from autoscaler.model.snapshot import SETTINGS_CONFIG_MAP, Snapshot
from autoscaler.model.spelling import meant_key
from autoscaler.settings.keys import KEYS, read_value

_MOST_UNKNOWN = 100
_LONGEST_MESSAGE = 400


@dataclass(frozen=True)
class KeysRead:
    good: dict[str, str] = field(default_factory=dict)
    """The text of each key that can be read."""
    bad: dict[str, str] = field(default_factory=dict)
    """What is wrong with each of our keys that cannot."""
    unknown: list[str] = field(default_factory=list)
    """A message for each of the other keys."""
    unreadable: str = ""
    """Why there may be more keys than these."""
    is_forbidden: bool = False


def read_keys(snapshot: Snapshot) -> KeysRead:
    if config_map := snapshot.of(kinds.SETTINGS_MAP).get(SETTINGS_CONFIG_MAP):
        return _read(config_map)
    if kinds.SETTINGS_MAP in snapshot.unreadable:
        return KeysRead(unreadable="listing it is forbidden", is_forbidden=True)
    if rejected := snapshot.rejected.get((kinds.SETTINGS_MAP, SETTINGS_CONFIG_MAP)):
        return KeysRead(unreadable=rejected.cause)
    return KeysRead(unreadable=outages(snapshot).get(kinds.SETTINGS_MAP, ""))


def _read(config_map: Obj) -> KeysRead:
    data, binary = config_map.get("data", {}), config_map.get("binaryData", {})
    good, bad = {}, {key: f"binaryData.{key}: it is not text in UTF-8" for key in binary if key in KEYS}
    for key in data.keys() & KEYS.keys():
        text = _as_text(data[key])
        try:
            read_value(key, text)
            good[key] = text
        except InputError as error:
            bad[key] = _shortened(str(error))
    others = sorted((data.keys() | binary.keys()) - KEYS.keys())
    if len(others) > _MOST_UNKNOWN:
        return KeysRead(good, bad, unreadable=f"it has {len(others):,} unknown keys; the limit is {_MOST_UNKNOWN}")
    absent, unknown = KEYS.keys() - good.keys() - bad.keys(), []
    for key in others:
        if (meant := meant_key(key, absent)) and meant not in bad:
            bad[meant] = f"data.{key}: there is no such setting (did you mean {meant}?)"
        else:
            close = "".join(f" (did you mean {name}?)" for name in difflib.get_close_matches(key[:80], KEYS, 1, 0.8))
            unknown.append(_shortened(f"data.{key}: this is no setting that the ConfigMap can change{close}"))
    return KeysRead(dict(sorted(good.items())), dict(sorted(bad.items())), unknown)


def _as_text(value: object) -> str:
    """An API server holds only strings. A file may have a bare `off` or `5`, or prices as a mapping."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


def _shortened(message: str) -> str:
    """The key stands at the start and the cause at the end, with the user's text between them."""
    half = _LONGEST_MESSAGE // 2
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]}...{message[-half:]}"
