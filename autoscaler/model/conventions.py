"""What the labels and taints of nodes mean.

Kubernetes and common tools have keys that hold in any cluster, and those are here. A provider adds its own as a
`Conventions` value, which reaches planning and the controllers as `Snapshot.conventions`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields

from autoscaler.model.kinds import CA_PREFIX, PREFIX, ZONE, Kind, Obj
from autoscaler.model.marks import CANDIDATE_TAINT, DRAIN_TAINT

_UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
_STARTUP_PREFIXES = (f"startup-taint.{CA_PREFIX}", f"ignore-taint.{CA_PREFIX}")
# Kubernetes, autoscalers and maintenance tools put these on a node for a while.
_PASSING_PREFIXES = (
    *("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"),
    *(DRAIN_TAINT, CANDIDATE_TAINT, f"status-taint.{CA_PREFIX}", PREFIX, "karpenter.sh/"),
    *("aws-node-termination-handler/", "cloud.google.com/impending-node-termination", "weave.works/kured"),
)
_REPORTED_LABELS = {
    *("kubernetes.io/os", "kubernetes.io/arch", "node.kubernetes.io/instance-type"),
    *("beta.kubernetes.io/os", "beta.kubernetes.io/arch", "beta.kubernetes.io/instance-type"),
    *("topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"),
    *(ZONE, "failure-domain.beta.kubernetes.io/zone"),
}
_GPU_TYPE_LABELS = ("k8s.amazonaws.com/accelerator", "cloud.google.com/gke-accelerator", "nvidia.com/gpu.product")


@dataclass(frozen=True, kw_only=True)
class Conventions:
    """A provider's own keys. `Conventions()` suits one that marks nothing."""

    startup_taints: tuple[str, ...] = ()
    """Keys of the taints that a new node has until it is fit for pods."""
    status_taint_prefixes: tuple[str, ...] = ()
    """Taints that the provider puts on a node for a while, such as during an update."""
    machine_label_prefixes: tuple[str, ...] = ()
    """Labels that are about one machine, and so say nothing of the next."""
    worker_pool_labels: tuple[str, ...] = ()
    """Pools that agree on such a label are one worker pool in several zones, and their nodes are configured alike."""
    worker_name_labels: tuple[str, ...] = ()
    """Further labels whose values follow from the name of the worker pool."""
    version_labels: tuple[str, ...] = ()
    """Labels with the Kubernetes version, which every node gets and no pool declares."""
    gpu_type_labels: tuple[str, ...] = ()
    critical_labels: tuple[str, ...] = ()
    """A DaemonSet with such a label set to `true` is one that the provider wants on a node before any other pod."""
    needed_for_removal: tuple[Kind, ...] = ()
    """Optional kinds that tell whether the provider would delete the right machine. Their outage keeps every node."""

    def __or__(self, other: "Conventions") -> "Conventions":
        names = (field.name for field in fields(self))
        return Conventions(**{name: getattr(self, name) + getattr(other, name) for name in names})

    def is_startup_taint(self, taint: Obj, more_keys: Collection[str] = ()) -> bool:
        key = taint.get("key", "")
        is_named = key == _UNINITIALIZED or key in self.startup_taints or key in more_keys
        return is_named or key.startswith(_STARTUP_PREFIXES)

    def is_passing_taint(self, taint: Obj, more_keys: Collection[str] = ()) -> bool:
        """Whether the taint tells of the state that a node is in, and not of what it is for."""
        key = taint.get("key", "")
        has_prefix = key.startswith(_PASSING_PREFIXES) or key.startswith(self.status_taint_prefixes)
        return has_prefix or key.endswith("not-ready") or self.is_startup_taint(taint, more_keys)

    def is_reported_label(self, key: str) -> bool:
        """Whether its value comes from the kubelet or the cloud, so that a pool can only guess it."""
        return key in _REPORTED_LABELS or key in self.version_labels

    def is_machine_label(self, key: str) -> bool:
        return key.startswith(self.machine_label_prefixes)

    def is_same_worker_pool(self, labels: Mapping[str, str], others: Mapping[str, str]) -> bool:
        return any(key in labels and labels[key] == others.get(key) for key in self.worker_pool_labels)

    def is_marked_critical(self, labels: Mapping[str, str]) -> bool:
        return any(labels.get(key) == "true" for key in self.critical_labels)

    def gpu_type(self, labels: Mapping[str, str]) -> str:
        """What `--gpu-total` goes by. Empty if no label says."""
        return next((labels[key] for key in (*self.gpu_type_labels, *_GPU_TYPE_LABELS) if labels.get(key)), "")
