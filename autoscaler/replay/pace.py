"""How long the simulated cloud takes: as the history shows, as a flag says, or else as is usual."""

import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from autoscaler.model.times import format_duration
from autoscaler.virtual.cloud import CloudPace

_USUAL = {"boot": 180.0, "delete": 30.0, "start": 5.0}
# A Node registers a little before its machine is ready, which is when it can be held for its pods.
_STARTUP_SHARE, _LONGEST_STARTUP = 0.2, 25.0


class _Range(NamedTuple):
    low: float
    high: float
    origin: str

    def __str__(self) -> str:
        spelt = dict.fromkeys(format_duration(seconds) for seconds in (self.low, self.high))
        return f"{' to '.join(spelt)} ({self.origin})"


def _range(what: str, took: Mapping[str, Sequence[float]]) -> _Range:
    if not (sample := took.get(what)):
        return _Range(_USUAL[what], _USUAL[what], "assumed")
    deciles = statistics.quantiles(sample, n=10, method="inclusive") if len(sample) > 1 else sample
    return _Range(deciles[0], deciles[-1], "as recorded")


def pace_of(took: Mapping[str, Sequence[float]], boot_time: float | None) -> tuple[CloudPace, str]:
    """The cloud's pace, and a description of it for the report."""
    boot, delete, start = (_range(what, took) for what in ("boot", "delete", "start"))
    if boot_time is not None:
        boot = _Range(boot_time, boot_time, "--boot-time")
    startup = min(_STARTUP_SHARE * boot.low, _LONGEST_STARTUP)
    pace = CloudPace(
        boot=(boot.low - startup, boot.high - startup),
        startup=startup,
        delete=(delete.low, delete.high),
        pod_start=(start.low, start.high),
    )
    return pace, f"A machine boots in {boot} and is deleted in {delete}. A pod starts in {start}."
