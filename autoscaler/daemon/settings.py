"""Everything that can be set on a daemon. Times are seconds."""

from dataclasses import dataclass, field
from pathlib import Path

from autoscaler.controllers.timing import Timing
from autoscaler.machines.ledger import Terms
from autoscaler.model.errors import InputError
from autoscaler.model.options import Options


@dataclass(frozen=True, kw_only=True)
class LeaseSettings:
    """Cluster-autoscaler's own Lease, in the target cluster: sharing it keeps the two from ever acting together."""

    namespace: str = "kube-system"
    name: str = "cluster-autoscaler"
    duration: float = 15.0
    renew_deadline: float = 10.0
    """The leader stops writing this long after its last renewal."""
    retry_period: float = 2.0

    def __post_init__(self) -> None:
        if not 0 < self.retry_period < self.renew_deadline < self.duration:
            raise InputError(
                "--leader-elect-retry-period must be above 0 and below --leader-elect-renew-deadline, "
                "and that below --leader-elect-lease-duration"
            )
        if self.duration >= 2**31 - 1:
            raise InputError("--leader-elect-lease-duration is longer than the 68 years that a Lease can hold")


@dataclass(frozen=True, kw_only=True)
class Settings:
    target_kubeconfig: Path | None = None
    control_kubeconfig: Path | None = None
    """None means the target cluster."""
    namespace: str = ""
    """Where the machine objects are. Empty means the control credentials' own."""
    address: str = "127.0.0.1:8085"
    recommend_only: bool = False
    state_dir: Path | None = None

    options: Options = field(default_factory=Options)
    timing: Timing = field(default_factory=Timing)
    terms: Terms = field(default_factory=Terms)
    lease: LeaseSettings = field(default_factory=LeaseSettings)

    status_config_map: str = "kube-system/cluster-autoscaler-status"
    """Empty to write none."""
    max_inactivity: float = 10 * 60
    """Liveness fails when one round takes longer."""
    max_failing_time: float = 15 * 60
    """Liveness fails when rounds have failed, or a watch has been cut off, for longer."""
    log_level: str = "info"
