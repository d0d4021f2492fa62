"""The settings that decide a plan. docs/configuration.md explains each, and its default."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from numbers import Real
from pathlib import Path
from typing import cast

from autoscaler.model.disruption import nodes_at_once, parse_window
from autoscaler.model.errors import InputError
from autoscaler.model.reasons import Code, Reason

MAX_PRICE = 1e12
_AMOUNTS = (
    *("max_nodes_total", "min_saving", "eviction_cost", "time_budget", "new_pod_delay", "min_replica_count"),
    *("utilization_threshold", "gpu_utilization_threshold", "max_unready_percentage", "ok_unready_count"),
    "max_price_total",
)


class Consolidate(StrEnum):
    OFF = "off"
    EMPTY = "empty"
    REPACK = "repack"
    REPLACE = "replace"


class Paused(StrEnum):
    FALSE = "false"
    TRUE = "true"
    SCALE_DOWN = "scale-down"
    SCALE_UP = "scale-up"


@dataclass(frozen=True, kw_only=True)
class Options:
    consolidate: Consolidate = Consolidate.REPACK
    paused: Paused = Paused.FALSE
    prices: Mapping[str, float] = field(default_factory=dict)
    """Per machine-hour, by `TYPE`, `TYPE/ZONE`, `TYPE/CAPACITY-TYPE` or `TYPE/ZONE/CAPACITY-TYPE`."""
    pool_limits: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """Minimum and maximum by pool name, as `--nodes` gives them."""
    max_nodes_total: int = 0
    """0 means no limit."""
    cores_total: tuple[int, int] | None = None
    memory_total: tuple[int, int] | None = None
    """The cluster's least and most, in cores and in GiB."""
    gpu_total: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """The same by type of GPU."""
    max_price_total: float = 0.0
    """Per hour. 0 means no limit."""
    min_saving: float = 0.05
    """The share of the replaced nodes' price that a replacement must save."""
    eviction_cost: float = 1.0
    """How heavily evictions weigh against a saving. At 1, each must save the price of a tenth of a core."""
    disruption_window: str = ""
    disruption_budget: str = ""
    """For the whole cluster, in the form of a pool's annotations. Empty means no limit."""
    let_jobs_finish: bool = False
    time_budget: float = 10.0
    """The most seconds that the packer may spend on one problem."""

    scheduler_config: Path | None = None
    scheduler_feature_gates: str = ""
    call_extenders: bool = False
    kubernetes_version: str = ""
    """The scheduler's minor version, such as `1.34`. Empty means the cluster's."""
    binaries: Path | None = None
    """A folder to search for kube-scheduler first."""

    expendable_priority: int = -10
    """Pods below this priority neither buy a machine nor keep one."""
    new_pod_delay: float = 0.0
    startup_taints: tuple[str, ...] = ()
    status_taints: tuple[str, ...] = ()
    utilization_threshold: float | None = None
    gpu_utilization_threshold: float | None = None
    ignore_daemonsets_utilization: bool = False
    skip_nodes_with_system_pods: bool = False
    skip_nodes_with_local_storage: bool = False
    skip_nodes_with_custom_controller_pods: bool = True
    min_replica_count: int = 0
    max_unready_percentage: float = 45.0
    ok_unready_count: int = 3

    unreadable_rule: str = ""
    """Names a setting that may have been meant to protect pods, and cannot be read. No node goes until it can."""

    @property
    def no_removals(self) -> Reason | None:
        """Why no move may begin and no deletion be sent now, in any pool."""
        if self.paused in (Paused.TRUE, Paused.SCALE_DOWN):
            return Reason(Code.PAUSED, f"paused is {self.paused}")
        if self.unreadable_rule:
            return Reason(Code.MOVES_NOT_ALLOWED, f"{self.unreadable_rule} cannot be read")
        if self.consolidate is Consolidate.OFF:
            return Reason(Code.CONSOLIDATION_OFF, "--consolidate is off")
        return None

    @property
    def no_purchases(self) -> Reason | None:
        """Why no machine may be ordered now, in any pool."""
        if self.paused in (Paused.TRUE, Paused.SCALE_UP):
            return Reason(Code.PAUSED, f"paused is {self.paused}")
        return None

    def __post_init__(self) -> None:
        for name, price in self.prices.items():
            if not _is_amount(price, MAX_PRICE):
                raise InputError(f"prices: {name}: expected a number from 0 to {MAX_PRICE:g}")
        ranges = {f"{f}: {name}": pair for f in ("pool_limits", "gpu_total") for name, pair in getattr(self, f).items()}
        ranges |= {name: pair for name in ("cores_total", "memory_total") if (pair := getattr(self, name))}
        for name, (low, high) in ranges.items():
            if not (isinstance(low, int) and isinstance(high, int) and 0 <= low <= high):
                raise InputError(f"{name}: expected two whole numbers, with 0 <= minimum <= maximum")
        for name, read in (("disruption_window", parse_window), ("disruption_budget", partial(nodes_at_once, nodes=0))):
            try:
                if text := getattr(self, name):
                    read(text)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
        for name in _AMOUNTS:
            value = getattr(self, name)
            if not (_is_amount(value, math.inf) or (value is None and name.endswith("threshold"))):
                raise InputError(f"{name}: expected a number that is not negative")


def _is_amount(value: object, most: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= cast(float, value) <= most
