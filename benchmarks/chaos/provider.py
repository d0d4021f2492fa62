"""All that a chaos run knows of the provider. Each provider has a class with its own part of that."""

import json
import random
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import ClassVar, Self

from autoscaler.daemon.settings import Settings
from autoscaler.model import kinds
from autoscaler.model.kinds import PREFIX, Kind, Obj, annotations_of, labels_of
from autoscaler.model.marks import CLONE, POOL_STATE
from autoscaler.providers.clusterapi import kinds as cluster_api
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_CLASS, MACHINE_DEPLOYMENT
from autoscaler.sandbox.base import BaseSandbox
from autoscaler.sandbox.builders import make
from autoscaler.sandbox.clusterapi.clouds import CLOUDS
from autoscaler.sandbox.clusterapi.sandbox import ClusterApiSandbox
from autoscaler.sandbox.mcm.terms import PRIORITY, replicas_of
from autoscaler.sandbox.replica import Replica
from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.sandbox.world import Pace
from autoscaler.virtual.objects import is_deleting, name_of
from autoscaler.virtual.plane import VirtualControlPlane
from autoscaler.virtual.store import Write

_RELEASES = ("v0.57.0", "v0.60.2", "v0.60.3", "v0.61.3", "v0.62.1")
"""One of each way to name a machine for deletion."""
_USUAL_PRIORITY = "3"


class Provider(ABC):
    """A stand-in, with the cloud and the kubelets behind it, and the real daemon with the real provider for it."""

    pool_kind: Kind
    machine_kind: Kind
    pool_label: str
    """On a machine."""
    _surge: ClassVar[dict[str, int]] = {}

    @abstractmethod
    def _is_lined_up(self, machine: Obj) -> bool:
        """Whether it has been prepared for deletion."""

    @abstractmethod
    def _spare_templates(self) -> list[Obj]:
        """Those that no pool uses."""

    @abstractmethod
    def pool_shrunk_by(self, write: Write) -> Obj | None:
        """The pool, if that write is the one that deletes a machine of it which has come."""

    def __init__(self, plane: VirtualControlPlane, sandbox: BaseSandbox) -> None:
        self._plane, self._sandbox, self._store = plane, sandbox, plane.target.store

    @classmethod
    @asynccontextmanager
    async def running(cls, plane: VirtualControlPlane, seed: int) -> AsyncIterator[Self]:
        # Machines come and go faster than real ones do, so that a short run sees many.
        pace = Pace(create=2, boot=(15, 40), startup=5, straggle=15, delete=10, delete_spread=10, pod_start=(1, 5))
        async with cls._make_sandbox(plane, pace, seed) as sandbox:
            yield cls(plane, sandbox)
            for step in sandbox.steps.all:
                for crash in step.crashes:
                    raise RuntimeError(f"the sandbox failed: {crash}")

    @staticmethod
    @abstractmethod
    def _make_sandbox(plane: VirtualControlPlane, pace: Pace, seed: int) -> BaseSandbox: ...

    def replica(self, settings: Settings) -> Replica:
        return Replica(self._plane, self._sandbox.namespace, settings)

    async def add_pool(self, name: str, *, cpu: int, price: float, most: int) -> None:
        """Its nodes publish a device, so the daemon awaits that, and stores it in the pool's state amid all else."""
        await self._sandbox.apply(make(kinds.DEVICE_CLASS, name, spec={}))
        await self._sandbox.add_pool(name, cpu=cpu, price=price, high=most, **self._surge, devices="example.com=1")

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
        return json.loads(annotations_of(pool)[CLONE])["pattern"] if Provider.is_clone(pool) else name_of(pool)

    def size_of(self, pool: Obj) -> int:
        return replicas_of(pool)

    def node_of(self, machine: Obj) -> str:
        return self._sandbox.world.node_name_of(machine)

    def pools_by_node(self) -> dict[str, str]:
        """A clone's nodes count as its pattern's."""
        patterns = {name_of(pool): self.pattern_of(pool) for pool in self._store.objects[self.pool_kind].values()}
        return {self.node_of(each): patterns.get(labels_of(each).get(self.pool_label), "") for each in self._machines()}

    def on_their_way(self, pool: Obj) -> int:
        """How many of the pool's machines have no Node yet, whether or not they have been made."""
        machines = [
            m for m in self._machines() if labels_of(m).get(self.pool_label) == name_of(pool) and not is_deleting(m)
        ]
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
            if self._is_lined_up(machine):
                found.append(f"machine {name_of(machine)} is still in line for deletion")
        for pool in self._store.objects[self.pool_kind].values():
            if self.replacement_of(pool):
                found.append(f"pool {name_of(pool)} is still replacing nodes")
        return found

    def unused_clones(self) -> list[str]:
        """Clones without machines, and their templates once they are gone. One that has paused itself may stay."""
        pools = self._store.objects[self.pool_kind].values()
        empty = [each for each in pools if not (self.size_of(each) or PREFIX + "paused" in annotations_of(each))]
        unused = filter(self.is_clone, (*empty, *self._spare_templates()))
        return [f"{each['kind']} {name_of(each)} is left over" for each in unused]

    def _machines(self) -> list[Obj]:
        return list(self._store.objects[self.machine_kind].values())


class Mcm(Provider):
    pool_kind, machine_kind, pool_label = MACHINE_DEPLOYMENT, MACHINE, "name"
    _surge: ClassVar = {"surge": 2}

    @staticmethod
    def _make_sandbox(plane: VirtualControlPlane, pace: Pace, seed: int) -> BaseSandbox:
        return Sandbox(plane, timing=pace, mcm_version=random.Random(f"release {seed}").choice(_RELEASES), seed=seed)

    def _is_lined_up(self, machine: Obj) -> bool:
        return annotations_of(machine).get(PRIORITY, _USUAL_PRIORITY) != _USUAL_PRIORITY

    def _spare_templates(self) -> list[Obj]:
        used = {
            pool["spec"]["template"]["spec"]["class"]["name"] for pool in self._store.objects[self.pool_kind].values()
        }
        return [each for each in self._store.objects[MACHINE_CLASS].values() if name_of(each) not in used]

    def pool_shrunk_by(self, write: Write) -> Obj | None:
        is_resize = write.kind is self.pool_kind and write.old
        has_shrunk = is_resize and self.size_of(write.old) - self.size_of(write.new) > self.on_their_way(write.old)
        return write.new if has_shrunk else None


class ClusterApi(Provider):
    pool_kind, machine_kind, pool_label = (
        cluster_api.MACHINE_DEPLOYMENT,
        cluster_api.MACHINE,
        cluster_api.DEPLOYMENT_NAME,
    )

    @staticmethod
    def _make_sandbox(plane: VirtualControlPlane, pace: Pace, seed: int) -> BaseSandbox:
        pace.cache_lag = random.Random(f"lag {seed}").choice((0.2, 2, 10))
        return ClusterApiSandbox(plane, timing=pace, seed=seed)

    def size_of(self, pool: Obj) -> int:
        """Less the machines that the daemon has deleted, and for which it has yet to lower the replicas."""
        counted = json.loads(annotations_of(pool).get(POOL_STATE, "{}")).get("deleting", ())
        own = (each for each in self._machines() if labels_of(each).get(self.pool_label) == name_of(pool))
        return replicas_of(pool) - sum(
            self._is_lined_up(m) and is_deleting(m) and name_of(m) not in counted for m in own
        )

    def _is_lined_up(self, machine: Obj) -> bool:
        return cluster_api.HOOK in annotations_of(machine)

    def _spare_templates(self) -> list[Obj]:
        pools = self._store.objects[self.pool_kind].values()
        used = {pool["spec"]["template"]["spec"]["infrastructureRef"]["name"] for pool in pools}
        return [each for each in self._store.objects[CLOUDS["aws"].template].values() if name_of(each) not in used]

    def leftovers(self) -> list[str]:
        picked = [f"a MachineSet has picked machine {name} itself" for name in self._sandbox.world.picked]
        return [*super().leftovers(), *picked]

    def pool_shrunk_by(self, write: Write) -> Obj | None:
        is_deletion = write.kind is self.machine_kind and write.old and is_deleting(write.new) > is_deleting(write.old)
        if not (is_deletion and self._is_lined_up(write.new) and self.node_of(write.new)):
            return None
        return self._store.get(self.pool_kind, f"{self._sandbox.namespace}/{labels_of(write.new)[self.pool_label]}")


PROVIDERS = {"mcm": Mcm, "clusterapi": ClusterApi}
