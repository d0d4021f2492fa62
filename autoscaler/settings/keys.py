"""The keys of the cluster's ConfigMap: what each sets, and what is at stake if it cannot be read."""

import re
from dataclasses import replace
from functools import lru_cache
from typing import Any

from autoscaler.inputs.prices import Prices, parse_prices
from autoscaler.inputs.text import Broken
from autoscaler.model.errors import InputError
from autoscaler.model.options import Consolidate, Paused
from autoscaler.model.snapshot import SETTINGS_CONFIG_MAP
from autoscaler.settings.flags import RULES, SCALE_DOWN_TIMERS, Flag, count, share

SETTINGS_VERSION = 1
SOURCE = f"ConfigMap {SETTINGS_CONFIG_MAP}"
_LONGEST_VALUE = 10_000


def _parallelism(text: str) -> int:
    if not (value := count(text)):
        raise InputError("it must be above 0; `paused` and `consolidate` turn removals off")
    return value


@lru_cache(maxsize=2)  # A catalogue takes long to read, and an edit of another key leaves it as it is.
def _prices(text: str) -> Prices:
    try:
        return parse_prices(text.encode())
    except Broken as error:
        raise InputError(f"line {error.line}: {error}") from None


def _version(text: str) -> int:
    if not 1 <= count(text) <= SETTINGS_VERSION:
        raise InputError(f"it has format version {text}; this release reads up to {SETTINGS_VERSION}")
    return count(text)


KEYS = {
    "version": Flag("format", "version", _version),
    "paused": Flag("options", "paused", Paused.parse),
    "prices": Flag("options", "prices", _prices),
    "consolidate": Flag("options", "consolidate", Consolidate.parse),
    "max-nodes-total": Flag("options", "max_nodes_total", count),
    "min-saving": Flag("options", "min_saving", share),
    **RULES,
    **{
        name: replace(flag, read=_parallelism) if name.endswith("parallelism") else flag
        for name, flag in SCALE_DOWN_TIMERS.items()
    },
}

PROTECTIVE = frozenset(
    {
        "version",  # A later format may have rules that this release does not know.
        *("paused", "consolidate", "disruption-window", "disruption-budget"),
        *("max-scale-down-parallelism", "max-drain-parallelism", "max-graceful-termination-sec"),
        *("let-jobs-finish", "min-replica-count", "expendable-pods-priority-cutoff"),
        *("skip-nodes-with-system-pods", "skip-nodes-with-local-storage", "skip-nodes-with-custom-controller-pods"),
        *("scale-down-utilization-threshold", "scale-down-gpu-utilization-threshold"),
        *("max-total-unready-percentage", "ok-total-unready-count"),
    }
)
"""While one of these is bad, no node goes."""

RANGES = frozenset({"cores-total", "memory-total", "gpu-total"})
CAPS = RANGES | {"max-nodes-total", "max-price-total", "max-spot-share"}
"""While one of these is bad and has no last good value, the cluster is held at its size."""


def read_value(key: str, text: str) -> Any:
    """None for an empty text, where that sets nothing. Raises InputError, which names the key."""
    flag, name = KEYS[key], f"data.{key}"
    if key == "prices":  # They are YAML, so their indentation must stay.
        texts = [text]
    elif len(text) > _LONGEST_VALUE:
        raise InputError(f"{name}: it has {len(text):,} characters; the limit is {_LONGEST_VALUE:,}")
    elif flag.repeats:
        texts = re.findall(r"[^\s,]+", text)
    else:  # A blank window is a fault, and an empty one is none.
        texts = [text.strip() or text]
    fields: dict[str, Any] = {}
    for each in texts:
        flag.read_into(fields, name, each)
    return fields.get(flag.field)
