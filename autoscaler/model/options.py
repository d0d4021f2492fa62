"""The settings that decide a plan. Defaults are Gardener's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path


class Consolidate(StrEnum):
    OFF = "off"
    EMPTY = "empty"
    REPACK = "repack"
    REPLACE = "replace"


@dataclass(frozen=True, kw_only=True)
class Options:
    consolidate: Consolidate = Consolidate.REPACK
    prices: Mapping[str, float] = field(default_factory=dict)
    """Per machine-hour, by instance type."""
    pool_limits: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """Minimum and maximum by pool name, as `--nodes` gives them."""
    max_nodes_total: int = 0
    """0 means no limit."""
    min_saving: float = 0.05
    """The share of the replaced nodes' price that a replacement must save."""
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
