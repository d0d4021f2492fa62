"""Wires the parts of the simulated MCM to the objects that wake them."""

import asyncio
from functools import partial

import structlog

from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj, get_path, labels_of
from autoscaler.sandbox.mcm import safety
from autoscaler.sandbox.mcm.deployments import sync_deployment
from autoscaler.sandbox.mcm.machines import hurry_refused_siblings, sync_machine
from autoscaler.sandbox.mcm.sets import sync_set
from autoscaler.sandbox.mcm.terms import release, replicas_of
from autoscaler.sandbox.mcm.world import McmWorld
from autoscaler.sandbox.stand_ins import StandIns
from autoscaler.sandbox.world import owner_name
from autoscaler.virtual.objects import name_of
from autoscaler.virtual.work_queue import WorkQueue

MCM = "machine-controller-manager"

_log = structlog.get_logger()


class McmStandIns(StandIns):
    """MCM follows its own Deployment: it stops at zero replicas, and behaves as the release in the image's tag."""

    def __init__(self, world: McmWorld, *, has_controllers: bool) -> None:
        """Where no kube-controller-manager serves the control cluster, we write that Deployment's status too."""
        super().__init__(world)
        self._world, self._has_controllers = world, has_controllers
        self.mcm_is_up = False
        # These three look at whole pools, so a short lag lets one pass cover many changes.
        self.deployments = WorkQueue("deployments", partial(sync_deployment, world), lag=0.05)
        self.sets = WorkQueue("sets", self._sync_set, lag=0.05)
        self.safety = WorkQueue("safety", partial(safety.check_freezes, world), lag=0.05)
        self.machines = WorkQueue("machines", partial(sync_machine, world))
        self.process = WorkQueue("process", self._follow_deployment)
        self.mcm = [self.deployments, self.sets, self.safety, self.machines]
        self.all = [*self.mcm, *self.all, self.process]
        self._seen_machines: set[str] = set()
        self._machine_of_node: dict[str, str] = {}

        world.classes.listeners.append(self._on_class)
        world.pools.listeners.append(self._on_pool)
        world.sets.listeners.append(self._on_set)
        world.machines.listeners.append(self._on_machine)
        world.machines.on_gone.append(self._forget_machine)
        world.nodes.listeners.append(self._on_node)
        world.deployments.listeners.append(lambda _: self.process.wake(MCM))

    async def _sync_set(self, name: str) -> None:
        while (machine_set := self._world.sets.get(name)) and self._must_wait(owner_name(machine_set)):
            await asyncio.sleep(0.005)
        await sync_set(self._world, name)

    def _must_wait(self, pool: str) -> bool:
        """A set acts between its pool's writes only where `mcm/gaps.py` or `write_gap` lets it."""
        has_gap = pool in self._world.between_writes or self._world.timing.write_gap
        return pool in self.deployments.active and not has_gap

    async def _follow_deployment(self, name: str) -> None:
        deployment = self._world.deployments.get(name)
        self.mcm_is_up = not deployment or replicas_of(deployment) > 0
        for step in self.mcm:
            (step.resume if self.mcm_is_up else step.pause)(MCM)
        if not deployment:
            return
        tag = deployment["spec"]["template"]["spec"]["containers"][0]["image"].rpartition(":")[2]
        try:
            release(tag)
            self._world.mcm_version = tag
        except InputError as error:
            _log.warning("the sandbox keeps its version of MCM", version=self._world.mcm_version, cause=str(error))
        if not self._has_controllers:
            counts = ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas")
            status = dict.fromkeys(counts, replicas_of(deployment) or None)
            await self._world.deployments.set_status(
                deployment, status | {"observedGeneration": deployment["metadata"]["generation"]}
            )

    def _on_class(self, machine_class: Obj) -> None:
        for machine in self._world.machines.all():
            if get_path(machine, "spec", "class", "name") == name_of(machine_class):
                self.machines.wake(name_of(machine))

    def _on_pool(self, pool: Obj) -> None:
        self.deployments.wake(name_of(pool))
        self.safety.wake(safety.ALL_POOLS)

    def _on_set(self, machine_set: Obj) -> None:
        self.sets.wake(name_of(machine_set))
        self.deployments.wake(owner_name(machine_set))

    def _on_machine(self, machine: Obj) -> None:
        world, name = self._world, self._world.pool_of(machine)
        if (uid := machine["metadata"]["uid"]) not in self._seen_machines:
            self._seen_machines.add(uid)
            world.machine_added = True
            self.safety.wake(safety.ALL_POOLS)
            self._retry_siblings(machine)
        world.since(machine, "created")
        if node := labels_of(machine).get("node"):
            self._machine_of_node[node] = name_of(machine)
            self.nodes.wake(node)
        self.machines.wake(name_of(machine))
        self.sets.wake(owner_name(machine))
        self.deployments.wake(name)

    def _forget_machine(self, machine: Obj) -> None:
        self._seen_machines.discard(machine["metadata"]["uid"])
        self._machine_of_node.pop(labels_of(machine).get("node", ""), None)
        self._retry_siblings(machine)

    def _retry_siblings(self, machine: Obj) -> None:
        for name in hurry_refused_siblings(self._world, machine):
            self.machines.wake(name)

    def _on_node(self, node: Obj) -> None:
        machine = self._world.machines.get(self._machine_of_node.get(name_of(node), ""))
        if machine and len(self._world.sets.under(pool := self._world.pool_of(machine))) > 1:
            self.deployments.wake(pool)  # A rollout marks its nodes, and this one may be later than its Machine.
        self.machines.wake(self._machine_of_node.get(name_of(node), ""))
