"""All that a chaos run knows of the provider. To run another provider, write another class with these methods."""

import json
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

from autoscaler.daemon.settings import Settings
from autoscaler.model import kinds
from autoscaler.model.kinds import PREFIX, Obj, annotations_of, labels_of
from autoscaler.model.marks import CLONE, POOL_STATE
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_CLASS, MACHINE_DEPLOYMENT
from autoscaler.sandbox.builders import make
from autoscaler.sandbox.mcm.terms import PRIORITY, replicas_of
from autoscaler.sandbox.replica import Replica
from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.sandbox.world import Pace
from autoscaler.virtual.objects import is_deleting, name_of
from autoscaler.virtual.plane import VirtualControlPlane

_RELEASES = ("v0.57.0", "v0.60.2", "v0.60.3", "v0.61.3", "v0.62.1")
"""One of each way to name a machine for deletion."""
_USUAL_PRIORITY = "3"


class Mcm:
    """The stand-in for MCM, with the cloud and the kubelets behind it, and the real daemon with MCM's provider."""

    pool_kind = MACHINE_DEPLOYMENT
    machine_kind = MACHINE

    def __init__(self, plane: VirtualControlPlane, sandbox: Sandbox) -> None:
        self._plane, self._sandbox, self._store = plane, sandbox, plane.target.store

    @classmethod
    @asynccontextmanager
    async def running(cls, plane: VirtualControlPlane, seed: int) -> AsyncIterator[Self]:
        # Machines come and go faster than real ones do, so that a short run sees many.
        pace = Pace(create=2, boot=(15, 40), startup=5, straggle=15, delete=10, delete_spread=10, pod_start=(1, 5))
        release = random.Random(f"release {seed}").choice(_RELEASES)
        async with Sandbox(plane, timing=pace, mcm_version=release, seed=seed) as sandbox:
            yield cls(plane, sandbox)
            for step in sandbox.steps.all:
                for crash in step.crashes:
                    raise RuntimeError(f"the sandbox failed: {crash}")

    def replica(self, settings: Settings) -> Replica:
        return Replica(self._plane, self._sandbox.namespace, settings)

    async def add_pool(self, name: str, *, cpu: int, price: float, most: int) -> None:
        """Its nodes publish a device, so the daemon awaits that, and stores it in the pool's state amid all else."""
        await self._sandbox.apply(make(kinds.DEVICE_CLASS, name, spec={}))
        await self._sandbox.add_pool(name, cpu=cpu, price=price, high=most, surge=2, devices="example.com=1")

    async def resize(self, pool: str, size: int) -> None:
        """Returns when the machines run."""
        await self._sandbox.patch_pool(pool, {"spec": {"replicas": size}})
        await self._sandbox.wait_for_pool(pool, size)

    async def make_pattern(self, pool: str) -> None:
        await self._sandbox.patch_pool(pool, {"metadata": {"annotations": {PREFIX + "types": "*"}}})

    @staticmethod
    def is_clone(obj: Obj) -> bool:
        return CLONE in annotations_of(obj)

    @staticmethod
    def pattern_of(pool: Obj) -> str:
        """The pool whose settings count for it, which for most is itself."""
        return json.loads(annotations_of(pool)[CLONE])["pattern"] if Mcm.is_clone(pool) else name_of(pool)

    def size_of(self, pool: Obj) -> int:
        return replicas_of(pool)

    def node_of(self, machine: Obj) -> str:
        return labels_of(machine).get("node", "")

    def pools_by_node(self) -> dict[str, str]:
        """A clone's nodes count as its pattern's."""
        patterns = {name_of(pool): self.pattern_of(pool) for pool in self._store.objects[self.pool_kind].values()}
        return {self.node_of(each): patterns.get(labels_of(each).get("name"), "") for each in self._machines()}

    def on_their_way(self, pool: Obj) -> int:
        """How many of the pool's machines have no Node yet, whether or not they have been made."""
        machines = [m for m in self._machines() if labels_of(m).get("name") == name_of(pool) and not is_deleting(m)]
        arrived = sum(self.node_of(machine) in self._store.objects[kinds.NODE] for machine in machines)
        return max(0, self.size_of(pool) - arrived)

    @staticmethod
    def replacement_of(pool: Obj) -> Obj:
        """What a purchase says of itself if it is to replace nodes: it has their names under `nodes`."""
        return json.loads(annotations_of(pool).get(POOL_STATE, "{}")).get("replacement") or {}

    def leftovers(self) -> list[str]:
        """The marks of work in progress on the provider's own objects."""
        found = []
        for machine in self._machines():
            if annotations_of(machine).get(PRIORITY, _USUAL_PRIORITY) != _USUAL_PRIORITY:
                found.append(f"machine {name_of(machine)} is still in line for deletion")
        for pool in self._store.objects[self.pool_kind].values():
            if self.replacement_of(pool):
                found.append(f"pool {name_of(pool)} is still replacing nodes")
        return found

    def unused_clones(self) -> list[str]:
        """Clones without machines, and their classes once they are gone. One that has paused itself may stay."""
        pools = self._store.objects[self.pool_kind].values()
        empty = [each for each in pools if not (self.size_of(each) or PREFIX + "paused" in annotations_of(each))]
        used = {pool["spec"]["template"]["spec"]["class"]["name"] for pool in pools}
        classes = [each for each in self._store.objects[MACHINE_CLASS].values() if name_of(each) not in used]
        return [f"{each['kind']} {name_of(each)} is left over" for each in (*empty, *classes) if self.is_clone(each)]

    def _machines(self) -> list[Obj]:
        return list(self._store.objects[self.machine_kind].values())
