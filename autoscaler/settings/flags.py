"""What each flag sets, and how its text is read."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoscaler.model.disruption import checked_budget, checked_window
from autoscaler.model.errors import InputError
from autoscaler.model.options import switch
from autoscaler.model.times import format_duration, parse_duration
from autoscaler.model.timing import HandOver, Timing
from autoscaler.providers.state import ProviderSettings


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


def share(text: str) -> float:
    if (value := number(text)) > 1:
        raise InputError(f"{text!r} is not between 0 and 1")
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


@dataclass(frozen=True)
class Flag:
    group: str
    """Which class of settings has the field, such as `options`."""
    field: str
    read: Callable[[str], Any]
    repeats: bool = False
    for_zero: float = 0.0
    """The time to use in place of 0, where 0 would make the daemon spin or fail for ever."""

    def read_into(self, fields: dict[str, Any], name: str, text: str) -> list[str]:
        """Returns a note if the text is not taken at its word. `name` is for messages."""
        if not text and self.read in (str, Path, checked_window, checked_budget):  # An empty name names nothing.
            return []
        try:
            value = self.read(text)
        except ValueError:
            raise InputError(f"{name}: {text!r} is not a value that it takes") from None
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        if self.for_zero and not value:
            fields[self.field] = self.for_zero
            return [f"{name} must be above 0, so {format_duration(self.for_zero)} is used"]
        if self.repeats and isinstance(value, dict):
            value = fields.get(self.field, {}) | value
        elif self.repeats:
            value = (*fields.get(self.field, ()), value)
        fields[self.field] = value
        return []


def time_flag(group: str, field: str, for_zero: float = 0.0) -> Flag:
    return Flag(group, field, parse_duration, for_zero=for_zero)


RULES = {
    "disruption-window": Flag("options", "disruption_window", checked_window),
    "disruption-budget": Flag("options", "disruption_budget", checked_budget),
    "eviction-cost": Flag("options", "eviction_cost", number),
    "let-jobs-finish": Flag("options", "let_jobs_finish", switch),
    "max-price-total": Flag("options", "max_price_total", number),
    "max-spot-share": Flag("options", "max_spot_share", share),
    "cores-total": Flag("options", "cores_total", _range),
    "memory-total": Flag("options", "memory_total", _range),
    "gpu-total": Flag("options", "gpu_total", _gpu_range, repeats=True),
    "expendable-pods-priority-cutoff": Flag("options", "expendable_priority", integer),
    "new-pod-scale-up-delay": time_flag("options", "new_pod_delay"),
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

SCALE_DOWN_TIMERS = {
    "scale-down-unneeded-time": time_flag("timing", "unneeded_time"),
    "scale-down-delay-after-add": time_flag("timing", "delay_after_add"),
    "scale-down-unready-time": time_flag("timing", "unready_time"),
    "scale-down-unused-time": time_flag("timing", "unused_time"),
    "scale-down-delay-after-failure": time_flag("timing", "delay_after_failure"),
    "max-scale-down-parallelism": Flag("timing", "max_scale_down_parallelism", count),
    "max-drain-parallelism": Flag("timing", "max_drain_parallelism", count),
    "max-bulk-soft-taint-count": Flag("timing", "max_bulk_soft_taint_count", count),
    "max-graceful-termination-sec": Flag("timing", "max_graceful_termination", count),
    "max-pod-eviction-time": time_flag("timing", "max_pod_eviction_time"),
    "max-pod-start-time": time_flag("timing", "max_pod_start_time", for_zero=Timing.max_pod_start_time),
    "node-delete-delay-after-taint": time_flag("timing", "delay_after_taint"),
    "node-deletion-delay-timeout": time_flag("timing", "node_deletion_delay_timeout"),
    "daemonset-eviction-for-empty-nodes": Flag("timing", "evict_daemons_of_empty_nodes", switch),
    "daemonset-eviction-for-occupied-nodes": Flag("timing", "evict_daemons_of_occupied_nodes", switch),
}
"""How fast the daemon removes nodes."""


def _hand_over(text: str) -> HandOver:
    if text not in list(HandOver):
        raise InputError(f"{text!r} is not one of {', '.join(HandOver)}")
    return HandOver(text)


DAEMON_TIMERS = {
    "hand-over": Flag("timing", "hand_over", _hand_over),
    "max-node-hold-time": time_flag("timing", "max_hold_time"),
    **SCALE_DOWN_TIMERS,
    "scale-down-delay-after-delete": time_flag("timing", "delay_after_delete"),
    "batch-window": time_flag("timing", "batch_window"),
    "scan-interval": time_flag("timing", "scan_interval", for_zero=1),
    # With no time to join, every machine would be withdrawn as soon as it is ordered.
    "max-node-provision-time": time_flag("provider", "provision_time", for_zero=ProviderSettings.provision_time),
    # Without a backoff, cluster-autoscaler tries again at its next scan. We would do so at once, without end.
    "initial-node-group-backoff-duration": time_flag("provider", "initial_backoff", for_zero=Timing.scan_interval),
    "max-node-group-backoff-duration": time_flag("provider", "max_backoff", for_zero=Timing.scan_interval),
    "node-group-backoff-reset-timeout": time_flag("provider", "backoff_reset"),
}
"""How fast the daemon does anything."""
