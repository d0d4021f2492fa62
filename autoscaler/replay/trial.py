"""Puts together what a replay tries, and says what it assumes."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from autoscaler.daemon.settings import Settings
from autoscaler.kube.lease import LeaseSettings
from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.options import Options
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import format_duration
from autoscaler.model.timing import Timing
from autoscaler.model.words import some
from autoscaler.replay.pace import pace_of
from autoscaler.replay.player import Trial
from autoscaler.replay.source import Recording, Warnings
from autoscaler.reporting.history import surroundings

_DAY = 86400
_RESYNC_INTERVAL = 4 * 3600.0
_SHARE_OF_A_TIMER, _LONGEST_SCAN = 0.1, 180.0
_ALWAYS = (
    "The cloud always delivers. A machine is paid for by the second, from its order until it is gone.",
    "A pod ends when it did in the history, however long it has waited. No pod preempts another.",
    "The lower bound pours the pods that ran into fractions of machines, which come and go at once.",
)
_OF_A_CSV = "Rows of one workload and size move as a Deployment's pods do. The others stay where they start."
_OF_A_DAEMON = (
    "Deployments have the default strategy, and the pods of Jobs are not moved. Volumes only keep pods in their zones."
)
_OF_A_PROMETHEUS = (
    "The cluster starts without machines. Pods have their requests and tolerations, but no selector, spread or "
    "affinity. Those of ReplicaSets and StatefulSets may be moved."
)


@dataclass(frozen=True, kw_only=True)
class PoolFormat:
    """How files describe pools, which only a provider knows."""

    read: Callable[[Snapshot, Options], tuple[list[Pool], Sequence[Notice]]]
    objects: str
    """What a user has to pass, in words."""
    none_found: str
    """What to tell a user whose files have no pool."""


def prepare(
    recording: Recording,
    files: Snapshot | None,
    pool_format: PoolFormat,
    settings: Settings,
    prices: Mapping[str, float],
    boot_time: float | None,
    warnings: Warnings,
) -> tuple[Trial, list[str]]:
    pools, objects = [], {}
    if files:
        objects = {name: obj for name, obj in surroundings.objects_in(files) if obj["kind"] == kinds.DAEMON_SET.name}
        pools = pools_in(files, pool_format, settings.options, warnings, are_needed=recording.is_csv or not objects)
    elif recording.is_csv:
        raise InputError(f"{recording.name} names no pools; pass {pool_format.objects} with -f")

    settings = without_idle_work(settings, pools)
    pace, in_words = pace_of(recording.took, boot_time)
    assumptions = [
        f"--consolidate is {settings.options.consolidate}. {_timers_in_words(settings.timing)}",
        in_words,
        *_ALWAYS,
        _OF_A_CSV if recording.is_csv else _OF_A_DAEMON if recording.has_paid else _OF_A_PROMETHEUS,
    ]
    if pools and recording.has_paid:
        assumptions.append(
            f"The pools are the history's, with these added or changed: {some([p.name for p in pools])}."
        )
    if recording.settings.calls_extenders:
        assumptions.append("The scheduler's extenders are not called.")
    return Trial(settings=settings, pace=pace, pools=pools, objects=objects, prices=prices), assumptions


def pools_in(
    files: Snapshot, pool_format: PoolFormat, options: Options, warnings: Warnings, *, are_needed: bool
) -> list[Pool]:
    """With the room and the labels that their nodes have."""
    found, notices = pool_format.read(files, options)
    # A flag may well mean a recorded pool. The replay's daemon sees them all, and says what is wrong with a flag.
    if found or not are_needed:
        notices = [notice for notice in notices if not notice.object.startswith("--")]
    for notice in notices:
        warnings.add(f"{notice.object}: {notice.message}")
    for (kind, key), rejected in files.rejected.items():
        warnings.add(f"{kind.name} {key}: {rejected.cause}")
    if are_needed and not found:
        raise InputError(f"-f: {' '.join([pool_format.none_found, *warnings[-3:]])}")
    made = (pool for pool in found if not pool.is_offer)
    return [replace(surroundings.as_seen(pool, surroundings.example_of(pool, files)), size=pool.size) for pool in made]


def without_idle_work(settings: Settings, pools: Sequence[Pool]) -> Settings:
    """The daemon of a replay has no rival, misses no wake-up, and nobody waits to see its latest plan.

    So it plans removals only as often as its timers call for.
    """
    timing = settings.timing
    timers = [timing.settling_time, *(pool.unneeded_time for pool in pools if pool.unneeded_time is not None)]
    interval = min(_SHARE_OF_A_TIMER * min(timers), _LONGEST_SCAN)
    return dataclasses.replace(
        settings,
        options=dataclasses.replace(settings.options, repeatable=True),
        timing=dataclasses.replace(timing, lazy_scan_interval=interval, resync_interval=_RESYNC_INTERVAL),
        lease=LeaseSettings(duration=4 * _DAY, renew_deadline=2 * _DAY, retry_period=_DAY),
        status_config_map="",
        writes_events=False,
        recommend_only=False,
    )


def _timers_in_words(timing: Timing) -> str:
    words = f"A node goes once it has been unneeded for {format_duration(timing.settling_time)}"
    if timing.delay_after_add:
        words += f", and its pool has not grown for {format_duration(timing.delay_after_add)}"
    return f"{words}." + (" The wait of an empty one follows the load." if timing.unneeded_time is None else "")
