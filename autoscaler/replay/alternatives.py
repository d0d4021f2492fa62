"""Replays the same load under a few other settings."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from autoscaler.model.errors import InputError
from autoscaler.model.options import Consolidate
from autoscaler.replay.player import Trial, play
from autoscaler.replay.report import Alternative, summarise
from autoscaler.replay.source import Recording, Warnings
from autoscaler.replay.trial import without_idle_work
from autoscaler.settings.keys import KEYS, read_value

_USUAL = (
    {"consolidate": Consolidate.REPLACE.value},
    {"scale-down-unneeded-time": "2m", "scale-down-delay-after-add": "0s"},
    {"scale-down-unneeded-time": "1h"},
)


def parse_alternative(text: str) -> dict[str, str]:
    """Such as `consolidate=replace,eviction-cost=0`."""
    settings = {}
    for pair in re.split(r",\s*(?=[a-z-]+=)", text.strip()):
        key, _, value = pair.removeprefix("--").partition("=")
        if key not in KEYS or key in ("version", "prices") or not value:
            raise InputError(
                f"--try: {pair!r} is not KEY=VALUE with a key of the ConfigMap, such as consolidate=replace"
            )
        try:
            read_value(key, value)
        except InputError as error:
            raise InputError(f"--try: {str(error).removeprefix('data.')}") from None
        settings[key] = value
    return settings


def usual_alternatives(trial: Trial) -> Iterator[Mapping[str, str]]:
    """Those that differ from what was replayed."""
    return (each for each in _USUAL if _with(trial, each).settings != trial.settings)


def _with(trial: Trial, settings: Mapping[str, str]) -> Trial:
    changed = trial.settings
    for key, text in settings.items():
        group = replace(getattr(changed, KEYS[key].group), **{KEYS[key].field: read_value(key, text)})
        changed = replace(changed, **{KEYS[key].group: group})
    return replace(trial, settings=without_idle_work(changed, trial.pools))


def try_alternative(
    recording: Recording, trial: Trial, settings: Mapping[str, str], on_progress: Callable[[float], None]
) -> Alternative:
    result = summarise(play(recording, _with(trial, settings), Warnings(), on_progress), recording, (), ())
    return Alternative(
        settings=dict(settings),
        cost=result.cost.total,
        evictions=result.evictions,
        never_ran=result.pods.never_ran,
        seconds_waited=result.pods.seconds_waited,
    )
