"""The sandbox with a stand-in for MCM."""

from typing import Any

from autoscaler.model import kinds
from autoscaler.model.kinds import Obj, annotations_of, get_path
from autoscaler.providers.mcm import kinds as mcm_kinds
from autoscaler.providers.names import ProviderName
from autoscaler.sandbox import builders
from autoscaler.sandbox.base import NAMESPACE, BaseSandbox
from autoscaler.sandbox.control_plane import ControlPlane
from autoscaler.sandbox.history import History
from autoscaler.sandbox.mcm.stand_ins import MCM, McmStandIns
from autoscaler.sandbox.mcm.terms import REVISION, REVISION_HISTORY, release
from autoscaler.sandbox.mcm.world import NEWEST_MCM, McmWorld
from autoscaler.sandbox.waiting import eventually
from autoscaler.sandbox.world import Pace
from autoscaler.virtual.plane import VirtualControlPlane

_ANNOTATION_LIMIT = 256 * 1024


class Sandbox(BaseSandbox):
    provider = ProviderName.MCM
    world: McmWorld
    steps: McmStandIns

    def __init__(
        self,
        plane: ControlPlane | VirtualControlPlane,
        namespace: str = NAMESPACE,
        *,
        timing: Pace | None = None,
        mcm_version: str = NEWEST_MCM,
        seed: int = 0,
    ) -> None:
        super().__init__(plane, namespace, timing)
        self.world = McmWorld(self.target, self.control, namespace, self.timing, seed)
        self.world.mcm_version = mcm_version
        self.history = History(self.world)
        self.steps = McmStandIns(self.world, has_controllers=plane.control is plane.target)

    def pool_objects(self, name: str, **settings: Any) -> list[Obj]:
        return builders.pool(name, **settings)

    async def _install(self) -> None:
        if isinstance(self.plane, VirtualControlPlane):
            self.plane.control.serve(*mcm_kinds.MCM.kinds)
        await self.apply(builders.mcm_deployment(self.namespace, self.world.mcm_version), control=True)

    async def _wait_until_up(self) -> None:
        await self._wait_for_mcm(up=True)

    @property
    def _is_up(self) -> bool:
        return self.steps.mcm_is_up

    async def fill_revision_history(self, pool: str, room: int = 0) -> None:
        """Lengthen it until the annotations of the pool's newest MachineSet have about `room` bytes left."""
        machine_set = max(self.world.sets.under(pool), key=lambda found: int(annotations_of(found)[REVISION]))
        notes = annotations_of(machine_set) | {REVISION_HISTORY: "1"}
        free = _ANNOTATION_LIMIT - room - sum(len((key + value).encode()) for key, value in notes.items())
        history = {REVISION_HISTORY: "1" + ",1" * (free // 2)}
        await self.world.sets.patch(machine_set, {"metadata": {"annotations": history}}, guarded=False)

    async def stop_mcm(self, *, silently: bool = False) -> None:
        """A silent stop leaves MCM's Deployment available. Nodes and pods go on either way."""
        if silently:
            for step in self.steps.mcm:
                step.pause()
        else:
            await self.control.patch(kinds.DEPLOYMENT, self.namespace, MCM, {"spec": {"replicas": 0}})
            await self._wait_for_mcm(up=False)
        await eventually(lambda: all(step.is_idle for step in self.steps.mcm), "MCM to stop")

    async def start_mcm(self) -> None:
        for step in self.steps.mcm:
            step.resume()
        await self.control.patch(kinds.DEPLOYMENT, self.namespace, MCM, {"spec": {"replicas": 1}})
        await self._wait_for_mcm(up=True)

    async def set_mcm_version(self, version: str) -> None:
        release(version)
        await self.apply(builders.mcm_deployment(self.namespace, version), control=True)
        await eventually(lambda: self.world.mcm_version == version, f"MCM {version}")
        await self._wait_for_mcm(up=True)

    async def _wait_for_mcm(self, *, up: bool) -> None:
        def settled() -> bool:
            self.plane.check()
            mcm = self.world.deployments.get(MCM)
            counts = {
                get_path(mcm, "status", f, default=0) for f in ("replicas", "updatedReplicas", "availableReplicas")
            }
            seen = get_path(mcm, "status", "observedGeneration") == get_path(mcm, "metadata", "generation")
            return self.steps.mcm_is_up == up and counts == {int(up)} and seen

        await eventually(settled, "MCM's Deployment")
