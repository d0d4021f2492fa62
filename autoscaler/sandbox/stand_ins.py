"""Wires the simulated cloud, kubelets and volumes to the objects that wake them. A provider's stand-in adds its own."""

from functools import partial

from autoscaler.model.kinds import Obj, key_of
from autoscaler.sandbox import cloud, pods, volumes
from autoscaler.sandbox.world import World
from autoscaler.virtual.objects import name_of
from autoscaler.virtual.work_queue import WorkQueue


class StandIns:
    machines: WorkQueue

    def __init__(self, world: World) -> None:
        self.nodes = WorkQueue("nodes", partial(cloud.run_vm, world))
        self.pods = WorkQueue("pods", partial(pods.run_pod, world))
        self.claims = WorkQueue("claims", partial(volumes.provision, world))
        self.volumes = WorkQueue("volumes", partial(volumes.reclaim, world))
        self.all = [self.nodes, self.pods, self.claims, self.volumes]
        self._faults: dict[str, object] = {}

        world.pools.listeners.append(partial(self._follow_faults, world))
        world.nodes.listeners.append(partial(self._wake_kubelet, world))
        world.storage_classes.listeners.append(partial(self._wake_claims, world))
        world.pods.listeners.append(lambda pod: self.pods.wake(key_of(pod)))
        world.claims.listeners.append(lambda claim: self.claims.wake(key_of(claim)))
        world.volumes.listeners.append(lambda volume: self.volumes.wake(name_of(volume)))

    def _follow_faults(self, world: World, pool: Obj) -> None:
        name, faults = name_of(pool), world.faults(name_of(pool))
        if self._faults.setdefault(name, faults) != faults:
            self._faults[name] = faults
            for machine in world.machines_of(name):
                self.machines.wake(name_of(machine))
                self.nodes.wake(cloud.node_name(machine))

    def _wake_kubelet(self, world: World, node: Obj) -> None:
        self.nodes.wake(name_of(node))
        for pod in world.pods.under(name_of(node)):
            self.pods.wake(key_of(pod))

    def _wake_claims(self, world: World, _: Obj) -> None:
        for key in world.claims.objects:
            self.claims.wake(key)
