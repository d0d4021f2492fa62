"""Everything that can be set on a daemon. Times are seconds."""

from dataclasses import dataclass, field
from pathlib import Path

from autoscaler.kube.lease import LeaseSettings
from autoscaler.model.options import Options
from autoscaler.model.timing import Timing
from autoscaler.providers.state import ProviderSettings


@dataclass(frozen=True, kw_only=True)
class Settings:
    target_kubeconfig: Path | None = None
    control_kubeconfig: Path | None = None
    """None means the target cluster."""
    namespace: str = ""
    """Where the machine objects are. Empty means the control credentials' own."""
    address: str = "127.0.0.1:8085"
    expose_reports: bool = False
    """Whether other hosts get more than the metrics and the probes."""
    recommend_only: bool = False
    state_dir: Path | None = None

    options: Options = field(default_factory=Options)
    timing: Timing = field(default_factory=Timing)
    provider: ProviderSettings = field(default_factory=ProviderSettings)
    lease: LeaseSettings = field(default_factory=LeaseSettings)

    status_config_map: str = "kube-system/cluster-autoscaler-status"
    """Empty to write none."""
    writes_events: bool = True
    max_inactivity: float = 10 * 60
    """Liveness fails when one round takes longer."""
    max_failing_time: float = 15 * 60
    """Liveness fails when rounds have failed, or a watch has been cut off, for longer."""
    log_level: str = "info"
