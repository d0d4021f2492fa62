"""A daemon's settings as JSON, so that `explain` and `replay` can plan as that daemon does."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from autoscaler.inputs.prices import table_notices_of
from autoscaler.model.capacity_types import ON_DEMAND, SPOT
from autoscaler.model.disruption import with_days_first
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj
from autoscaler.model.options import Options, Paused
from autoscaler.model.pools import Pool
from autoscaler.model.timing import Timing
from autoscaler.providers.state import ProviderSettings
from autoscaler.shadow.config import API_VERSION, SchedulerConfig

EXPORT_VERSION = 1
# The rest of a scheduler's configuration may hold credentials, and names hosts that only the daemon can reach.
_SCHEDULER_KEYS = ("profiles", "percentageOfNodesToScore")
# No file from elsewhere chooses a program for us to run, or a host to call. A catalogue is too large to pass on.
_LOCAL: Obj = {"scheduler_config": None, "binaries": None, "call_extenders": False, "catalogue": None}
_LOCAL |= {"provider": "", "cluster_name": ""}  # The reader may have other pools in mind.


class ExportedSettings(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """The names of the fields of the three groups are stored in histories, so none may be renamed."""

    version: int = EXPORT_VERSION
    options: Obj = {}
    timing: Obj = {}
    provider: Obj = {}
    scheduler: Obj = {}
    calls_extenders: bool = False


def export(
    options: Options, timing: Timing, provider: ProviderSettings, pools: Sequence[Pool] | None = None
) -> ExportedSettings:
    """Of a table of prices, which may cover a whole cloud, it keeps only those for the places of `pools`."""
    prices = dict(options.prices)
    if pools is not None and table_notices_of(options.prices) is not None:
        wanted = {SPOT, ON_DEMAND, *(place for pool in pools for place in pool.places)}
        prices = {key: price for key, price in prices.items() if wanted.issuperset(key.split("/")[1:])}
    config = SchedulerConfig.load(None)
    with suppress(InputError):  # The planner has read the file already, and reports what is wrong with it.
        config = SchedulerConfig.load(options.scheduler_config, call_extenders=options.call_extenders)
    portable = replace(options, prices=prices, **_LOCAL)
    return ExportedSettings(
        options=msgspec.to_builtins(portable),
        timing=msgspec.to_builtins(timing),
        provider=msgspec.to_builtins(provider),
        scheduler={key: config.rest[key] for key in _SCHEDULER_KEYS if key in config.rest},
        calls_extenders=config.calls_extenders,
    )


def without_stops(options: Options) -> Options:
    """For a replay. A pause, or a key that could not be read, says nothing about the rest of a history."""
    return replace(options, paused=Paused.FALSE, faults=(), unreadable_rule="", size_hold=None)


@contextmanager
def imported(exported: ExportedSettings, source: str) -> Iterator[tuple[Options, Timing, ProviderSettings]]:
    """The scheduler's configuration is a file for as long as the block runs."""
    if exported.version > EXPORT_VERSION:
        raise InputError(
            f"{source}: its settings have version {exported.version}; this release reads up to {EXPORT_VERSION}"
        )
    try:
        # A history may hold a window whose entries mix days and hours. Its daemon took all hours for all days.
        window = {"disruption_window": with_days_first(str(exported.options.get("disruption_window", "")))}
        options = msgspec.convert(exported.options | _LOCAL | window, Options)
        timing, provider = (
            msgspec.convert(exported.timing, Timing),
            msgspec.convert(exported.provider, ProviderSettings),
        )
    except (msgspec.ValidationError, InputError) as error:
        raise InputError(f"{source}: its settings: {error}") from None
    with tempfile.NamedTemporaryFile("w", prefix="shadowscale-", suffix=".json") as file:
        if scheduler := {key: exported.scheduler[key] for key in _SCHEDULER_KEYS if key in exported.scheduler}:
            json.dump({"apiVersion": API_VERSION, "kind": "KubeSchedulerConfiguration", **scheduler}, file)
            file.flush()
            options = replace(options, scheduler_config=Path(file.name))
        yield options, timing, provider
