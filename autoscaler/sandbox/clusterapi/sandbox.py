"""The sandbox with a stand-in for Cluster API."""

from typing import Any

from autoscaler.model.kinds import Obj
from autoscaler.providers.clusterapi import kinds
from autoscaler.providers.names import ProviderName
from autoscaler.sandbox.base import NAMESPACE, BaseSandbox
from autoscaler.sandbox.clusterapi import builders
from autoscaler.sandbox.clusterapi.clouds import in_version
from autoscaler.sandbox.clusterapi.stand_ins import ClusterApiStandIns
from autoscaler.sandbox.clusterapi.world import ClusterApiWorld
from autoscaler.sandbox.control_plane import ControlPlane
from autoscaler.sandbox.crds import cluster_api_definitions
from autoscaler.sandbox.history import History
from autoscaler.sandbox.world import Pace
from autoscaler.virtual.objects import make
from autoscaler.virtual.plane import VirtualControlPlane


class ClusterApiSandbox(BaseSandbox):
    """A real control plane must have been given the `cluster_api_definitions` of the same version."""

    provider = ProviderName.CLUSTER_API
    world: ClusterApiWorld
    steps: ClusterApiStandIns

    def __init__(
        self,
        plane: ControlPlane | VirtualControlPlane,
        namespace: str = NAMESPACE,
        *,
        timing: Pace | None = None,
        version: str = "v1beta2",
        seed: int = 0,
    ) -> None:
        super().__init__(plane, namespace, timing)
        self.world = ClusterApiWorld(self.target, self.control, namespace, self.timing, seed, version)
        self.history = History(self.world)
        self.steps = ClusterApiStandIns(self.world)

    def pool_objects(self, name: str, **settings: Any) -> list[Obj]:
        return builders.pool(name, version=self.world.version, **settings)

    async def _install(self) -> None:
        if isinstance(self.plane, VirtualControlPlane):
            self.plane.control.serve(*cluster_api_definitions(self.world.version))
        await self.apply(make(in_version(kinds.CLUSTER, self.world.version), builders.CLUSTER, spec={"paused": False}))

    async def patch_cluster(self, patch: Obj) -> None:
        await self.world.clusters.patch(self.world.clusters.objects[builders.CLUSTER], patch, guarded=False)

    async def roll(self, pool: str, version: str = "v1.34.1") -> None:
        """Start a rollout."""
        await self.patch_pool(pool, {"spec": {"template": {"spec": {"version": version}}}})
