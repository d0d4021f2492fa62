"""The daemon's flags, which `shadowscale run` and the `cluster-autoscaler` command share, and what they add up to."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from autoscaler.daemon.settings import Settings
from autoscaler.kube.lease import LeaseSettings
from autoscaler.model.errors import InputError
from autoscaler.model.options import Consolidate, Options
from autoscaler.model.times import format_duration, parse_duration
from autoscaler.model.timing import Timing
from autoscaler.providers.mcm.status import parse_release
from autoscaler.providers.state import ProviderSettings
from autoscaler.settings.flags import DAEMON_TIMERS, Flag, time_flag


def _mcm_release(text: str) -> str:
    parse_release(text)
    return text


_CLASSES = {
    "options": Options,
    "timing": Timing,
    "provider": ProviderSettings,
    "lease": LeaseSettings,
    "settings": Settings,
}


def spelt_default(flag: Flag) -> str:
    default: Any = getattr(_CLASSES[flag.group], flag.field, None)
    if flag.read is parse_duration:
        return "follows the load" if default is None else format_duration(default)
    return "" if default in (None, ()) else str(default).lower().removesuffix(".0")


TIMERS = {
    **DAEMON_TIMERS,
    "mcm-version": Flag("provider", "mcm_version", _mcm_release),
    "max-inactivity": time_flag("settings", "max_inactivity", for_zero=Settings.max_inactivity),
    "max-failing-time": time_flag("settings", "max_failing_time", for_zero=Settings.max_failing_time),
    "leader-elect-lease-duration": time_flag("lease", "duration"),
    "leader-elect-renew-deadline": time_flag("lease", "renew_deadline"),
    "leader-elect-retry-period": time_flag("lease", "retry_period"),
}
"""What only the daemon needs."""


class Values:
    """The values of the flags that were given, by group and field."""

    def __init__(self) -> None:
        self.groups: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self.notes: list[str] = []
        """One for each flag that is not taken at its word."""

    def set(self, name: str, flag: Flag, text: str) -> None:
        try:
            if flag.read is not _mcm_release or text:
                self.notes += flag.read_into(self.groups[flag.group], f"--{name}", text)
        except InputError as error:
            raise InputError(str(error).replace(f"--{name}: --{name}: ", f"--{name}: ")) from None

    def settings(self, options: Options, **others: Any) -> Settings:
        """The daemon's settings. A flag that was given counts over one of `others`."""
        timing = Timing(**self.groups["timing"])
        # A removal that may never start is better not planned: it would taint nodes, and buy their replacements.
        if not timing.max_scale_down_parallelism and options.consolidate is not Consolidate.OFF:
            options = _limited(options, Consolidate.OFF, "--max-scale-down-parallelism=0")
            self.notes.append("--max-scale-down-parallelism is 0, so no node is removed, as with --consolidate=off")
        if not timing.max_drain_parallelism and options.consolidate in (Consolidate.REPACK, Consolidate.REPLACE):
            options = _limited(options, Consolidate.EMPTY, "--max-drain-parallelism=0")
            self.notes.append("--max-drain-parallelism is 0, so only empty nodes go, as with --consolidate=empty")
        return Settings(
            options=options,
            timing=timing,
            provider=ProviderSettings(**self.groups["provider"]),
            lease=LeaseSettings(**self.groups["lease"]),
            **(others | self.groups["settings"]),
        )


def _limited(options: Options, mode: Consolidate, flag: str) -> Options:
    return replace(options, consolidate=mode, sources={**options.sources, "consolidate": f"with {flag}, --consolidate"})
