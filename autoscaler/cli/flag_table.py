"""The flags that `shadowscale` and the `cluster-autoscaler` command share: what each sets, and how it is read."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from autoscaler.controllers.timing import HandOver, Timing
from autoscaler.daemon.settings import Settings
from autoscaler.kube.lease import LeaseSettings
from autoscaler.model.disruption import nodes_at_once, parse_window
from autoscaler.model.errors import InputError
from autoscaler.model.options import Consolidate, Options
from autoscaler.model.times import format_duration, parse_duration
from autoscaler.providers.mcm.status import parse_release
from autoscaler.providers.state import ProviderSettings


def switch(text: str) -> bool:
    if text.lower() not in ("1", "t", "true", "0", "f", "false"):
        raise InputError(f"{text!r} is not true or false")
    return text.lower() in ("1", "t", "true")


def integer(text: str) -> int:
    try:
        value = int(text)
    except ValueError:
        raise InputError(f"{text!r} is not a whole number") from None
    if not -(2**63) <= value < 2**63:
        raise InputError(f"{text!r} does not fit in 64 bits")
    return value


def count(text: str) -> int:
    if (value := integer(text)) < 0:
        raise InputError(f"{text!r} is negative")
    return value


def number(text: str) -> float:
    """It has no upper limit: a threshold above 1 is how cluster-autoscaler's users let full nodes go."""
    if not 0 <= (value := float(text)) < math.inf:
        raise InputError(f"{text!r} is not a number from 0 up")
    return value


def _range(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,15}):([0-9]{1,15})", text)
    if not found or int(found[1]) > int(found[2]):
        raise InputError(f"{text!r} is not MIN:MAX with MIN at most MAX (such as 0:32)")
    return int(found[1]), int(found[2])


def _gpu_range(text: str) -> dict[str, tuple[int, int]]:
    name, _, limits = text.partition(":")
    if not name or limits.count(":") != 1:
        raise InputError(f"{text!r} is not TYPE:MIN:MAX (such as nvidia.com/gpu:0:8)")
    return {name: _range(limits)}


def _window(text: str) -> str:
    parse_window(text)
    return text


def _budget(text: str) -> str:
    nodes_at_once(text, 0)
    return text


def _hand_over(text: str) -> HandOver:
    if text not in list(HandOver):
        raise InputError(f"{text!r} is not one of {', '.join(HandOver)}")
    return HandOver(text)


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


@dataclass(frozen=True)
class Flag:
    group: str
    """Which of `_CLASSES` has the field."""
    field: str
    read: Callable[[str], Any]
    help: str = ""
    """Without one, the flag is left out of `--help` and stands in the manual only."""
    repeats: bool = False
    for_zero: float = 0.0
    """The time to use in place of 0, where 0 would make the daemon spin or fail for ever."""

    @property
    def spelt_default(self) -> str:
        default: Any = getattr(_CLASSES[self.group], self.field, None)
        if self.read is parse_duration:
            return format_duration(default)
        return "" if default in (None, ()) else str(default).lower().removesuffix(".0")


def _time(group: str, field: str, help: str = "", for_zero: float = 0.0) -> Flag:
    return Flag(group, field, parse_duration, help, for_zero=for_zero)


RULES = {
    "disruption-window": Flag("options", "disruption_window", _window),
    "disruption-budget": Flag("options", "disruption_budget", _budget),
    "eviction-cost": Flag("options", "eviction_cost", number),
    "let-jobs-finish": Flag("options", "let_jobs_finish", switch),
    "max-price-total": Flag("options", "max_price_total", number),
    "cores-total": Flag("options", "cores_total", _range),
    "memory-total": Flag("options", "memory_total", _range),
    "gpu-total": Flag("options", "gpu_total", _gpu_range, repeats=True),
    "expendable-pods-priority-cutoff": Flag("options", "expendable_priority", integer),
    "new-pod-scale-up-delay": _time("options", "new_pod_delay"),
    "startup-taint": Flag("options", "startup_taints", str, repeats=True),
    "ignore-taint": Flag("options", "startup_taints", str, repeats=True),
    "status-taint": Flag("options", "status_taints", str, repeats=True),
    "scale-down-utilization-threshold": Flag("options", "utilization_threshold", number),
    "scale-down-gpu-utilization-threshold": Flag("options", "gpu_utilization_threshold", number),
    "ignore-daemonsets-utilization": Flag("options", "ignore_daemonsets_utilization", switch),
    "skip-nodes-with-system-pods": Flag("options", "skip_nodes_with_system_pods", switch),
    "skip-nodes-with-local-storage": Flag("options", "skip_nodes_with_local_storage", switch),
    "skip-nodes-with-custom-controller-pods": Flag("options", "skip_nodes_with_custom_controller_pods", switch),
    "min-replica-count": Flag("options", "min_replica_count", count),
    "max-total-unready-percentage": Flag("options", "max_unready_percentage", number),
    "ok-total-unready-count": Flag("options", "ok_unready_count", count),
}
"""What decides a plan."""

TIMERS = {
    "hand-over": Flag("timing", "hand_over", _hand_over, "exact, together, or nominate, which holds no node."),
    "max-node-hold-time": _time("timing", "max_hold_time"),
    "scale-down-unneeded-time": _time("timing", "unneeded_time", "Before an unneeded node goes."),
    "scale-down-delay-after-add": _time("timing", "delay_after_add", "Before a pool that grew shrinks."),
    "scale-down-unready-time": _time("timing", "unready_time"),
    "scale-down-unused-time": _time("timing", "unused_time"),
    "scale-down-delay-after-delete": _time("timing", "delay_after_delete"),
    "scale-down-delay-after-failure": _time("timing", "delay_after_failure"),
    "max-scale-down-parallelism": Flag("timing", "max_scale_down_parallelism", count),
    "max-drain-parallelism": Flag("timing", "max_drain_parallelism", count),
    "max-graceful-termination-sec": Flag("timing", "max_graceful_termination", count),
    "max-pod-eviction-time": _time("timing", "max_pod_eviction_time"),
    "max-pod-start-time": _time("timing", "max_pod_start_time", for_zero=Timing.max_pod_start_time),
    "node-delete-delay-after-taint": _time("timing", "delay_after_taint"),
    "node-deletion-delay-timeout": _time("timing", "node_deletion_delay_timeout"),
    "daemonset-eviction-for-empty-nodes": Flag("timing", "evict_daemons_of_empty_nodes", switch),
    "daemonset-eviction-for-occupied-nodes": Flag("timing", "evict_daemons_of_occupied_nodes", switch),
    "batch-window": _time("timing", "batch_window"),
    "scan-interval": _time("timing", "scan_interval", for_zero=1),
    # With no time to join, every machine would be withdrawn as soon as it is ordered.
    "max-node-provision-time": _time("provider", "provision_time", for_zero=ProviderSettings.provision_time),
    # Without a backoff, cluster-autoscaler tries again at its next scan. We would do so at once, without end.
    "initial-node-group-backoff-duration": _time("provider", "initial_backoff", for_zero=Timing.scan_interval),
    "max-node-group-backoff-duration": _time("provider", "max_backoff", for_zero=Timing.scan_interval),
    "node-group-backoff-reset-timeout": _time("provider", "backoff_reset"),
    "mcm-version": Flag("provider", "mcm_version", _mcm_release),
    "max-inactivity": _time("settings", "max_inactivity", for_zero=Settings.max_inactivity),
    "max-failing-time": _time("settings", "max_failing_time", for_zero=Settings.max_failing_time),
    "leader-elect-lease-duration": _time("lease", "duration"),
    "leader-elect-renew-deadline": _time("lease", "renew_deadline"),
    "leader-elect-retry-period": _time("lease", "retry_period"),
}
"""What only the daemon needs."""


class Values:
    """The values of the flags that were given, by group and field."""

    def __init__(self) -> None:
        self.groups: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self.notes: list[str] = []
        """One for each flag that is not taken at its word."""

    def set(self, name: str, flag: Flag, text: str) -> None:
        fields = self.groups[flag.group]
        if not text and flag.read in (str, Path, _mcm_release, _window, _budget):  # An empty name names nothing.
            return
        try:
            value = flag.read(text)
        except ValueError:
            raise InputError(f"--{name}: {text!r} is not a value that it takes") from None
        except InputError as error:
            raise InputError(f"--{name}: {str(error).removeprefix(f'--{name}: ')}") from None
        if flag.for_zero and not value:
            value = flag.for_zero
            self.notes.append(f"--{name} must be above 0, so {format_duration(value)} is used")
        if flag.repeats:
            value = (
                fields.get(flag.field, {}) | value if isinstance(value, dict) else (*fields.get(flag.field, ()), value)
            )
        fields[flag.field] = value

    def settings(self, options: Options, **others: Any) -> Settings:
        """The daemon's settings. A flag that was given counts over one of `others`."""
        timing = Timing(**self.groups["timing"])
        # A removal that may never start is better not planned: it would taint nodes, and buy their replacements.
        if not timing.max_scale_down_parallelism and options.consolidate is not Consolidate.OFF:
            options = replace(options, consolidate=Consolidate.OFF)
            self.notes.append("--max-scale-down-parallelism is 0, so no node is removed, as with --consolidate=off")
        if not timing.max_drain_parallelism and options.consolidate in (Consolidate.REPACK, Consolidate.REPLACE):
            options = replace(options, consolidate=Consolidate.EMPTY)
            self.notes.append("--max-drain-parallelism is 0, so only empty nodes go, as with --consolidate=empty")
        return Settings(
            options=options,
            timing=timing,
            provider=ProviderSettings(**self.groups["provider"]),
            lease=LeaseSettings(**self.groups["lease"]),
            **(others | self.groups["settings"]),
        )
