"""Wires the parts of the simulated Cluster API to the objects that wake them."""

from functools import partial

from autoscaler.model.kinds import Obj
from autoscaler.sandbox import cloud
from autoscaler.sandbox.clusterapi.clouds import CLOUDS
from autoscaler.sandbox.clusterapi.deployments import sync_deployment
from autoscaler.sandbox.clusterapi.infrastructure import fill_template
from autoscaler.sandbox.clusterapi.machines import sync_machine
from autoscaler.sandbox.clusterapi.sets import sync_set
from autoscaler.sandbox.clusterapi.world import ClusterApiWorld
from autoscaler.sandbox.stand_ins import StandIns
from autoscaler.sandbox.world import owner_name
from autoscaler.virtual.objects import name_of
from autoscaler.virtual.work_queue import WorkQueue


class ClusterApiStandIns(StandIns):
    def __init__(self, world: ClusterApiWorld) -> None:
        super().__init__(world)
        self._world = world
        self.deployments = WorkQueue("deployments", partial(sync_deployment, world), lag=0.05)
        self.sets = WorkQueue("sets", partial(sync_set, world), lag=0.05)
        self.machines = WorkQueue("machines", partial(sync_machine, world))
        self.templates = WorkQueue("templates", partial(fill_template, world))
        self.controllers = [self.deployments, self.sets, self.machines]
        self.all += [*self.controllers, self.templates]
        self._machine_of_node: dict[str, str] = {}

        world.clusters.listeners.append(lambda _: self.wake_all())
        world.pools.listeners.append(lambda pool: self.deployments.wake(name_of(pool)))
        world.sets.listeners.append(self._on_set)
        world.machines.listeners.append(self._on_machine)
        world.machines.on_gone.append(self._forget)
        world.nodes.listeners.append(self._on_node)
        for each in CLOUDS.values():
            world.infrastructure[each.template.name].listeners.append(self._on_template)

    def wake_all(self) -> None:
        world = self._world
        for step, store in zip(self.controllers, (world.pools, world.sets, world.machines), strict=True):
            for name in store.objects:
                step.wake(name)

    def _on_template(self, template: Obj) -> None:
        self.templates.wake(f"{template['kind']}/{name_of(template)}")

    def _on_set(self, machine_set: Obj) -> None:
        self._world.since(machine_set, "created")
        self.sets.wake(name_of(machine_set))
        self.deployments.wake(owner_name(machine_set))

    def _on_machine(self, machine: Obj) -> None:
        self._world.since(machine, "created")
        self._world.until_seen(machine)
        self._machine_of_node[node := cloud.node_name(machine)] = name_of(machine)
        self.nodes.wake(node)
        self.machines.wake(name_of(machine))
        self.sets.wake(owner_name(machine))
        self.deployments.wake(self._world.pool_of(machine))

    def _forget(self, machine: Obj) -> None:
        self._machine_of_node.pop(cloud.node_name(machine), None)

    def _on_node(self, node: Obj) -> None:
        if machine := self._world.machines.get(self._machine_of_node.get(name_of(node), "")):
            self.machines.wake(name_of(machine))
            self.deployments.wake(self._world.pool_of(machine))
