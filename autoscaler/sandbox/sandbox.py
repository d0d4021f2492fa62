"""A control plane with simulated machines, and the handles that the demo, tests and benchmarks pull."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Self

from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Kind, Obj, annotations_of, condition_of, get_path, labels_of
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_DEPLOYMENT
from autoscaler.sandbox import builders
from autoscaler.sandbox.control_plane import ControlPlane
from autoscaler.sandbox.faults import FAULT, parse_faults
from autoscaler.sandbox.history import History
from autoscaler.sandbox.mcm.terms import REVISION, REVISION_HISTORY, phase_of, release, replicas_of
from autoscaler.sandbox.pods import CONTROL_HOST
from autoscaler.sandbox.stand_ins import MCM, StandIns
from autoscaler.sandbox.volumes import DEFAULT_CLASS
from autoscaler.sandbox.waiting import eventually
from autoscaler.sandbox.world import NEWEST_MCM, Pace, World, real_cloud_pace
from autoscaler.virtual.objects import is_deleting, make, name_of
from autoscaler.virtual.plane import VirtualControlPlane

NAMESPACE = "machines"

_ANNOTATION_LIMIT = 256 * 1024
_RBAC = "rbac.authorization.k8s.io"
SERVICE_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts", namespaced=True)
ROLE = Kind(f"{_RBAC}/v1", "Role", "roles", namespaced=True)
ROLE_BINDING = Kind(f"{_RBAC}/v1", "RoleBinding", "rolebindings", namespaced=True)
CLUSTER_ROLE = Kind(f"{_RBAC}/v1", "ClusterRole", "clusterroles", namespaced=False)
CLUSTER_ROLE_BINDING = Kind(f"{_RBAC}/v1", "ClusterRoleBinding", "clusterrolebindings", namespaced=False)


class Sandbox:
    """Runs the stand-ins in the caller's event loop. The readers that are not async answer from their caches."""

    def __init__(
        self,
        plane: ControlPlane | VirtualControlPlane,
        namespace: str = NAMESPACE,
        *,
        timing: Pace | None = None,
        mcm_version: str = NEWEST_MCM,
        seed: int = 0,
    ) -> None:
        self.plane, self.namespace = plane, namespace
        self.timing = timing or (real_cloud_pace() if isinstance(plane, VirtualControlPlane) else Pace())
        self.target, self.control = plane.target.connect(), plane.control.connect()
        self.world = World(self.target, self.control, namespace, self.timing, seed)
        self.world.mcm_version = mcm_version
        self.history = History(self.world)
        self.steps = StandIns(self.world, has_controllers=plane.control is plane.target)
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self.target)
            await stack.enter_async_context(self.control)
            await self.apply(make(kinds.NAMESPACE, self.namespace), control=True)
            await self.apply(builders.mcm_deployment(self.namespace, self.world.mcm_version), control=True)
            await self.apply(DEFAULT_CLASS)
            tasks = [asyncio.create_task(store.watch.run()) for store in self.world.stores]
            stack.push_async_callback(_cancel, tasks)
            await eventually(lambda: all(store.watch.synced.is_set() for store in self.world.stores), "the watches")
            tasks += [asyncio.create_task(step.run(), name=step.name) for step in self.steps.all]
            await self._wait_for_mcm(up=True)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    @property
    def real_plane(self) -> ControlPlane:
        """For what needs a kubeconfig."""
        if not isinstance(self.plane, ControlPlane):
            raise TypeError("an in-memory cluster has no address or accounts; use plane.target.connect()")
        return self.plane

    async def apply(self, *objects: Obj, control: bool = False) -> None:
        """Create or change objects of any kind. MCM's go to the control cluster's namespace by themselves."""
        for obj in objects:
            is_machinery = obj["apiVersion"] == MACHINE.api_version
            client = self.control if control or is_machinery else self.target
            if not (kind := kinds.kind_of(obj)):
                served = (await client.request("GET", Kind(obj["apiVersion"], "", "", False).path()))["resources"]
                found = next((r for r in served if r["kind"] == obj["kind"] and "/" not in r["name"]), None)
                if not found:
                    raise InputError(f"{obj['kind']} {name_of(obj)}: the API server does not serve this kind")
                kind = Kind(obj["apiVersion"], obj["kind"], found["name"], found["namespaced"])
            namespace = obj["metadata"].get("namespace") or (self.namespace if is_machinery else "default")
            params = {"fieldManager": "sandbox", "force": "true"}
            path = kind.path(namespace, name_of(obj))
            await client.request("PATCH", path, obj, params=params, content_type="application/apply-patch+yaml")

    async def add_pool(self, name: str, *, wait: bool = True, **settings: Any) -> None:
        """Takes the keywords of `builders.pool`. Waits for its `replicas` to run, unless it starts with a fault."""
        await self.apply(*builders.pool(name, **settings))
        await eventually(
            lambda: get_path(self.world.pools.get(name), "status") or not self.steps.mcm_is_up, f"pool {name}"
        )
        if wait and settings.get("replicas") and not settings.get("fault"):
            await self.wait_for_pool(name, settings["replicas"])

    async def pool(self, name: str) -> Obj:
        return await self.control.get(MACHINE_DEPLOYMENT, self.namespace, name)

    async def patch_pool(self, name: str, patch: Obj) -> None:
        pool = await self.control.patch(MACHINE_DEPLOYMENT, self.namespace, name, patch)
        await self.world.pools.watch.caught_up(pool["metadata"]["resourceVersion"])

    async def set_fault(self, pool: str, fault: str) -> None:
        """An empty `fault` clears it."""
        parse_faults(fault)
        await self.patch_pool(pool, {"metadata": {"annotations": {FAULT: fault or None}}})

    async def fill_revision_history(self, pool: str, room: int = 0) -> None:
        """Lengthen it until the annotations of the pool's newest MachineSet have about `room` bytes left."""
        machine_set = max(self.world.sets.under(pool), key=lambda found: int(annotations_of(found)[REVISION]))
        notes = annotations_of(machine_set) | {REVISION_HISTORY: "1"}
        free = _ANNOTATION_LIMIT - room - sum(len((key + value).encode()) for key, value in notes.items())
        history = {REVISION_HISTORY: "1" + ",1" * (free // 2)}
        await self.world.sets.patch(machine_set, {"metadata": {"annotations": history}}, guarded=False)

    async def set_ready(self, node: str, ready: bool) -> None:
        fault = {FAULT: None if ready else "not-ready"}
        await self.target.patch(kinds.NODE, None, node, {"metadata": {"annotations": fault}})
        await eventually(lambda: condition_of(self.world.nodes.objects[node], "Ready")["status"] == str(ready), node)

    async def deploy(self, app: str, replicas: int, cpu: str = "1", memory: str = "128Mi", **settings: Any) -> None:
        """A Deployment in the namespace `default`. Takes the keywords of `builders.pod_template`."""
        template = builders.pod_template(app, cpu, memory, **settings)
        await self.apply(builders.workload(kinds.DEPLOYMENT, template, replicas))

    async def scale(self, app: str, replicas: int) -> None:
        await self.target.patch(kinds.DEPLOYMENT, "default", app, {"spec": {"replicas": replicas}})

    def sizes(self) -> dict[str, int]:
        """`spec.replicas` of every pool."""
        return {name: replicas_of(pool) for name, pool in self.world.pools.objects.items()}

    def machines(self, pool: str = "") -> list[Obj]:
        """Oldest first."""
        machines = self.world.machines_of(pool) if pool else self.world.machines.all()
        return sorted(machines, key=lambda m: (m["metadata"]["creationTimestamp"], self.world.since(m, "created")))

    def nodes(self, pool: str = "") -> list[Obj]:
        """In the order of their Machines."""
        return [node for machine in self.machines(pool) if (node := self.world.node_of(machine))]

    def pods(self, app: str = "") -> list[Obj]:
        """Those that are not being deleted, MCM's own aside."""
        return [
            pod
            for pod in self.world.pods.all()
            if app in ("", labels_of(pod).get("app"))
            and not is_deleting(pod)
            and pod["spec"].get("nodeName") != CONTROL_HOST
        ]

    async def wait_for_pods(self, app: str, count: int, timeout: float | None = None) -> list[Obj]:
        """Until the app has exactly that many pods, all running."""

        def running() -> bool:
            return [get_path(pod, "status", "phase") for pod in self.pods(app)] == ["Running"] * count

        await eventually(running, f"{count} running pods of {app}", timeout)
        return self.pods(app)

    async def wait_for_pool(self, pool: str, count: int, timeout: float | None = None) -> list[Obj]:
        """Until the pool has exactly that many Machines, all running, and its status says so."""

        def running() -> bool:
            machines, status = self.world.machines_of(pool), get_path(self.world.pools.get(pool), "status", default={})
            counts = len(machines), status.get("replicas", 0), status.get("readyReplicas", 0)
            return set(counts) == {count} and all(phase_of(m) == "Running" and not is_deleting(m) for m in machines)

        await eventually(running, f"{count} running machines in {pool}", timeout)
        return self.machines(pool)

    def advance(self, seconds: float) -> None:
        """Push MCM's and the cloud's clock forward, towards their retries and timeouts."""
        self.world.clock.skipped += seconds
        for step in self.steps.all:
            step.wake_sleepers()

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

    async def restart_api(self, down_for: float = 0.0) -> None:
        self.plane.stop_api()
        await asyncio.sleep(down_for)
        await self.plane.start_api()
        await eventually(lambda: not any(store.watch.problem for store in self.world.stores), "the watches")

    async def grant(self, account: str, rules: Mapping[str | None, list[Obj]], *, control: bool = False) -> Path:
        """The kubeconfig of a new service account with these rules, by namespace. None stands for the cluster."""
        home = self.namespace if control else "kube-system"
        subjects = [{"kind": SERVICE_ACCOUNT.name, "name": account, "namespace": home}]
        await self.apply(make(SERVICE_ACCOUNT, account, home), control=control)
        for namespace, allowed in rules.items():
            role, binding = (ROLE, ROLE_BINDING) if namespace else (CLUSTER_ROLE, CLUSTER_ROLE_BINDING)
            reference = {"apiGroup": _RBAC, "kind": role.name, "name": account}
            await self.apply(
                make(role, account, namespace, rules=allowed),
                make(binding, account, namespace, roleRef=reference, subjects=subjects),
                control=control,
            )
        return await self.kubeconfig_of(home, account, control=control)

    async def kubeconfig_of(self, namespace: str, account: str, *, control: bool = False) -> Path:
        """A kubeconfig that holds a fresh token of an existing service account, and nothing else."""
        plane = self.real_plane
        server, client = (plane.control, self.control) if control else (plane.target, self.target)
        path = f"{SERVICE_ACCOUNT.path(namespace, account)}/token"
        answer = await client.request("POST", path, {"spec": {"expirationSeconds": 86400}})
        return server.write_kubeconfig(server.folder / f"{namespace}.{account}", answer["status"]["token"], namespace)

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


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
