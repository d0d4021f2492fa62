"""RFC 3339 timestamps and Go durations, as seconds."""

import re
from datetime import UTC, datetime
from functools import lru_cache

from autoscaler.model.errors import InputError

_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ns": 1e-9}
_PART = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ms|us|µs|μs|ns|h|m|s)"
_LONGEST = 2**63 / 1e9  # Go counts nanoseconds in 64 bits.
_LAST_SECOND = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC).timestamp()
_AS_KUBERNETES_WRITES = re.compile(r"\d{4}-\d\d-\d\dT([01]\d|2[0-3]):\d\d:\d\d(\.\d+)?Z", re.ASCII)
# A zone that stands apart, as Go and `date` print it: `10:13:35 +0000 UTC`.
_DETACHED_ZONE = re.compile(r" ([+-][\d:]+|Z)(?: [A-Z]+)?$| (?:UTC|GMT)$")


@lru_cache(maxsize=1024)
def parse_time(text: str) -> float:
    """Any ISO 8601 form. Without a zone it is UTC, as in YAML."""
    tidy = _DETACHED_ZONE.sub(r"\1", text.strip().upper()) if " " in text else text.strip().upper()
    try:
        moment = datetime.fromisoformat(tidy)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise InputError(f"{text!r} is not a time (such as 2026-01-31T12:00:00Z)") from None
    return min(moment.timestamp(), _LAST_SECOND)  # Rounding could carry the last moment into the year 10000.


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def rfc_3339(value: object) -> str:
    """The time in the one form that the scheduler decodes, which is far stricter than `parse_time`."""
    if not isinstance(value, str):
        raise InputError(f"{value!r} is not a time (such as 2026-01-31T12:00:00Z)")
    seconds = parse_time(value)
    return value if _AS_KUBERNETES_WRITES.fullmatch(value) else format_time(seconds)


def parse_duration(text: str) -> float:
    # Stricter than the durationpy package, which also takes days and trailing junk that Go refuses.
    if not re.fullmatch(rf"\+?(?:0|(?:{_PART})+)", text):
        raise InputError(f"{text!r} is not a duration (such as 90s, 10m or 1h30m)")
    seconds: float = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    if seconds > _LONGEST:
        raise InputError(f"{text!r} is longer than the limit of 292 years")
    return seconds


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{value}{unit}" for value, unit in parts if value) or "0s"
