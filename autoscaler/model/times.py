"""RFC 3339 timestamps and Go durations, as seconds."""

import re
from datetime import UTC, datetime
from functools import lru_cache

from autoscaler.model.errors import InputError

_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_PART = r"(\d+\.?\d*|\.\d+)(ms|us|µs|ns|h|m|s)"


@lru_cache(maxsize=1024)
def parse_time(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{text!r} is not a time (such as 2026-01-31T12:00:00Z)") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def spell_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_duration(text: str) -> float:
    # Stricter than the durationpy package, which also takes days and trailing junk that Go refuses.
    if text != "0" and not re.fullmatch(f"(?:{_PART})+", text):
        raise InputError(f"{text!r} is not a duration (such as 90s, 10m or 1h30m)")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))


def spell_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{value}{unit}" for value, unit in parts if value) or "0s"
