"""The sandbox for each value of `--provider`."""

from pathlib import Path

from autoscaler.providers.names import ProviderName
from autoscaler.sandbox.base import NAMESPACE, BaseSandbox
from autoscaler.sandbox.clusterapi.sandbox import ClusterApiSandbox
from autoscaler.sandbox.control_plane import ControlPlane
from autoscaler.sandbox.crds import cluster_api_definitions
from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.sandbox.world import Pace


def plane_for(provider: ProviderName, folder: Path, minor: str = "") -> ControlPlane:
    if provider is ProviderName.MCM:
        return ControlPlane(folder, minor=minor)
    return ControlPlane(folder, minor=minor, definitions=cluster_api_definitions())


def sandbox_for(provider: ProviderName, plane: ControlPlane, timing: Pace, namespace: str = NAMESPACE) -> BaseSandbox:
    return (Sandbox if provider is ProviderName.MCM else ClusterApiSandbox)(plane, namespace, timing=timing)
