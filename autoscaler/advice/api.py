"""Advice and replays as the library exports them, and as the commands build on them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from autoscaler.advice.adviser import Question, find_advice
from autoscaler.advice.loads import AdvisedLoad, of_cluster, of_history
from autoscaler.advice.result import Advice
from autoscaler.daemon.settings import Settings
from autoscaler.library.api import pools_of, refuse_inside_loop
from autoscaler.model.errors import InputError
from autoscaler.model.options import Options
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.type_names import parse_patterns
from autoscaler.providers.protocol import Provider
from autoscaler.replay.player import Trial, play
from autoscaler.replay.report import Replay, summarise
from autoscaler.replay.source import Recording, Warnings, open_recording
from autoscaler.replay.trial import PoolFormat, prepare
from autoscaler.reporting.logs import errors_only
from autoscaler.reporting.table import NO_POOLS
from autoscaler.settings.config_map import apply_config_map, configured
from autoscaler.settings.exported import imported, without_stops

MOST_ADVISED_TYPES = 10_000


def advise(
    snapshot: Snapshot | None,
    options: Options,
    *,
    history: str | os.PathLike[str] | None = None,
    max_types: int = Question.max_types,
    types: Iterable[str] = (),
    provider: Provider | None = None,
) -> Advice:
    """Choose among the types of `options.catalogue`, for the snapshot's pods or else for those of a history."""
    refuse_inside_loop("advise", "await asyncio.to_thread(advise, ...)")
    warnings = Warnings()
    if snapshot:
        snapshot, options = configured(snapshot, options)
    question = question_of(options, max_types, [types] if isinstance(types, str) else types)
    if history is None:
        if snapshot is None:
            raise InputError("pass a snapshot, a history or both")
        advice, _ = find_advice(cluster_load(snapshot, options, warnings, provider), question, lambda _: None)
        return with_warnings(advice, warnings)
    with _prepared(history, snapshot, options, warnings, provider) as (recording, trial, _):
        advice, _ = find_advice(of_history(recording, trial, warnings), question, lambda _: None)
    return with_warnings(advice, warnings)


def replay_history(
    history: str | os.PathLike[str],
    snapshot: Snapshot | None = None,
    options: Options | None = None,
    *,
    provider: Provider | None = None,
) -> Replay:
    """What `shadowscale replay` finds. The snapshot has the pools to add or to change."""
    refuse_inside_loop("replay_history", "await asyncio.to_thread(replay_history, ...)")
    warnings = Warnings()
    with _prepared(history, snapshot, options, warnings, provider) as (recording, trial, assumptions):
        player = play(recording, trial, warnings, lambda _: None)
    return summarise(player, recording, assumptions, warnings.lines())


@contextmanager
def _prepared(
    history: str | os.PathLike[str],
    snapshot: Snapshot | None,
    options: Options | None,
    warnings: Warnings,
    provider: Provider | None,
) -> Iterator[tuple[Recording, Trial, list[str]]]:
    """Without `options`, those that the history has recorded count."""
    with (
        errors_only(),
        open_recording([Path(history)], warnings) as recording,
        imported(recording.settings, recording.name) as (recorded, timing, provider_settings),
    ):
        applied = apply_config_map(snapshot or Snapshot(), options or without_stops(recorded), timing)
        settings = Settings(options=applied.options, timing=applied.timing, provider=provider_settings)
        prices = (options or Options()).prices
        yield recording, *prepare(recording, snapshot, pool_format(provider), settings, prices, None, warnings)


def question_of(options: Options, max_types: int, types: Iterable[str]) -> Question:
    if not (isinstance(max_types, int) and 1 <= max_types <= MOST_ADVISED_TYPES):
        raise InputError(f"--max-types: {max_types} is not a whole number from 1 to {MOST_ADVISED_TYPES:,}")
    try:
        patterns = [pattern for text in types for pattern in parse_patterns(text)]
    except InputError as error:
        raise InputError(f"--types: {error}") from None
    return Question(options=options, max_types=max_types, patterns=patterns)


def cluster_load(
    snapshot: Snapshot, options: Options, warnings: Warnings, provider: Provider | None = None
) -> AdvisedLoad:
    pools, notices = pools_of(snapshot, options, provider)
    for notice in (*notices, *(fault.notice for fault in options.faults)):
        warnings.add(f"{notice.object}: {notice.message}")
    for (kind, key), rejected in snapshot.rejected.items():
        warnings.add(f"{kind.name} {key}: left out: {rejected.cause}")
    if not pools:
        raise InputError(" ".join([NO_POOLS, "New pools are copied from those.", *warnings[-3:]]))
    return of_cluster(snapshot, pools, options)


def pool_format(provider: Provider | None = None) -> PoolFormat:
    return PoolFormat(
        read=lambda snapshot, options: pools_of(snapshot, options, provider),
        objects="MachineDeployments and their MachineClasses or templates",
        none_found=NO_POOLS,
    )


def with_warnings(advice: Advice, warnings: Warnings) -> Advice:
    return replace(advice, warnings=[*advice.warnings, *warnings.lines()])
