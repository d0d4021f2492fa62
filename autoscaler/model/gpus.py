"""The type of a node's GPUs, which `--gpu-total` goes by."""

from collections.abc import Mapping

# The first is the one that Gardener's cluster-autoscaler reads.
_TYPE_LABELS = (
    *("gardener.cloud/accelerator", "k8s.amazonaws.com/accelerator", "cloud.google.com/gke-accelerator"),
    "nvidia.com/gpu.product",
)


def gpu_type(labels: Mapping[str, str]) -> str:
    """Empty if no label says."""
    return next(filter(None, map(labels.get, _TYPE_LABELS)), "")
