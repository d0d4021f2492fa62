"""Which Lease the replicas compete for, and how fast."""

from dataclasses import dataclass

from autoscaler.model.errors import InputError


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
