"""What happens in the demo. It only changes workloads and the cloud: every decision is the real daemon's."""

import asyncio
import time

from autoscaler.model import kinds
from autoscaler.model.errors import ShadowscaleError
from autoscaler.model.kinds import GPU, HOST, ZONE, get_path
from autoscaler.providers.names import ProviderName
from autoscaler.sandbox import builders
from autoscaler.sandbox.base import BaseSandbox
from autoscaler.sandbox.choice import sandbox_for
from autoscaler.sandbox.control_plane import ControlPlane
from autoscaler.sandbox.daemon_process import DaemonProcess
from autoscaler.sandbox.demo.view import Screen
from autoscaler.sandbox.waiting import eventually
from autoscaler.sandbox.world import Pace

_PACE = Pace(create=0.5, boot=(1.5, 4.0), startup=2.0, straggle=2.0, delete=1.0)
_SHORT_TIMERS = (
    "--scale-down-unneeded-time=3s",
    "--scale-down-delay-after-add=5s",
    "--scale-down-delay-after-failure=2s",
    "--node-delete-delay-after-taint=1s",
    "--max-drain-parallelism=3",
    "--scan-interval=1s",
)
_PATIENCE = 240
_CALM = 3.0


async def tell(provider: ProviderName, plane: ControlPlane) -> None:
    print(f"Starting etcd and Kubernetes {plane.minor} on loopback. Only the machines are simulated.", flush=True)
    async with plane, sandbox_for(provider, plane, _PACE) as sandbox:
        await sandbox.apply(*builders.sample_pools(sandbox.pool_objects))
        daemon = DaemonProcess.run(sandbox, *_SHORT_TIMERS)
        try:
            await daemon.wait_until_ready()
            with Screen(sandbox) as view:
                await _Story(sandbox, daemon, view).play()
        finally:
            await daemon.stop()


class _Story:
    def __init__(self, sandbox: BaseSandbox, daemon: DaemonProcess, view: Screen) -> None:
        self._sandbox, self._daemon, self._view = sandbox, daemon, view

    async def play(self) -> None:
        sandbox, view = self._sandbox, self._view
        view.chapter("1/3 A mixed workload arrives in a cluster with no nodes")
        await self._deploy_mix()
        await self._until_at_rest(pods=18)

        view.chapter("2/3 A batch job arrives, and the cheapest machine type for it is sold out")
        for pool in ("compute-a", "compute-b"):
            await sandbox.set_fault(pool, "stock-out")
        await sandbox.deploy("batch", 4, "3500m", "4Gi")
        await self._until_at_rest(pods=22)

        view.chapter("3/3 The load drops: pods are packed together, and spare machines go")
        for app, replicas in (("batch", 0), ("train", 0), ("api", 1), ("cache", 1), ("web", 4)):
            await sandbox.scale(app, replicas)
        await self._until_at_rest(pods=6, fewer_than=len(sandbox.machines()))

    async def _deploy_mix(self) -> None:
        sandbox = self._sandbox
        agent = builders.pod_template("agent", "100m", tolerations=[{"operator": "Exists"}])
        spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "minDomains": 2}
        spread["labelSelector"] = {"matchLabels": {"app": "web"}}
        apart = [{"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "cache"}}}]
        one_per_host = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}
        await sandbox.apply(builders.workload(kinds.DAEMON_SET, agent))
        await asyncio.gather(
            sandbox.deploy("web", 10, "500m", "1Gi", topologySpreadConstraints=[spread]),
            sandbox.deploy("api", 5, "1500m", "2Gi"),
            sandbox.deploy("cache", 2, "500m", "20Gi", affinity=one_per_host),
            sandbox.deploy("train", 1, "6", "24Gi", extra={GPU: "1"}, tolerations=[builders.GPU_TAINT]),
        )

    async def _until_at_rest(self, *, pods: int, fewer_than: int = 1000) -> None:
        """Until all pods and machines run, and for a moment the daemon has seen no node that it could spare."""
        sandbox, busy_at = self._sandbox, time.monotonic()

        async def at_rest() -> bool:
            nonlocal busy_at
            sandbox.plane.check()
            self._daemon.check()
            self._view.update()
            phases = [get_path(pod, "status", "phase") for pod in self._view.workload()]
            machines = list(map(sandbox.world.is_running, sandbox.machines()))
            settled = phases == ["Running"] * pods and set(machines) == {True} and len(machines) < fewer_than
            if not settled or await self._daemon.metric("cluster_autoscaler_unneeded_nodes_count"):
                busy_at = time.monotonic()
            await asyncio.sleep(0.1)
            return time.monotonic() - busy_at > _CALM

        try:
            await eventually(at_rest, "the cluster to settle", _PATIENCE)
        except TimeoutError as error:
            raise ShadowscaleError(f"{error}. The autoscaler's log ends:\n{self._daemon.log[-2000:]}") from None
        self._view.conclude()
