"""A control plane with simulated machines, and the handles that the demo, tests and benchmarks pull."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Kind, Obj, condition_of, get_path, labels_of
from autoscaler.providers.choice import is_of_a_provider
from autoscaler.providers.names import ProviderName
from autoscaler.sandbox import builders
from autoscaler.sandbox.control_plane import ControlPlane
from autoscaler.sandbox.faults import FAULT, parse_faults
from autoscaler.sandbox.history import History
from autoscaler.sandbox.mcm.terms import replicas_of
from autoscaler.sandbox.pods import CONTROL_HOST
from autoscaler.sandbox.stand_ins import StandIns
from autoscaler.sandbox.volumes import DEFAULT_CLASS
from autoscaler.sandbox.waiting import eventually
from autoscaler.sandbox.world import Pace, World, real_cloud_pace
from autoscaler.virtual.objects import is_deleting, make, name_of
from autoscaler.virtual.plane import VirtualControlPlane

NAMESPACE = "machines"

_RBAC = "rbac.authorization.k8s.io"
SERVICE_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts", namespaced=True)
ROLE = Kind(f"{_RBAC}/v1", "Role", "roles", namespaced=True)
ROLE_BINDING = Kind(f"{_RBAC}/v1", "RoleBinding", "rolebindings", namespaced=True)
CLUSTER_ROLE = Kind(f"{_RBAC}/v1", "ClusterRole", "clusterroles", namespaced=False)
CLUSTER_ROLE_BINDING = Kind(f"{_RBAC}/v1", "ClusterRoleBinding", "clusterrolebindings", namespaced=False)


class BaseSandbox(ABC):
    """Runs the stand-ins in the caller's event loop. The readers that are not async answer from their caches."""

    provider: ClassVar[ProviderName]
    world: World
    steps: StandIns
    history: History

    def __init__(self, plane: ControlPlane | VirtualControlPlane, namespace: str, timing: Pace | None) -> None:
        self.plane, self.namespace = plane, namespace
        self.timing = timing or (real_cloud_pace() if isinstance(plane, VirtualControlPlane) else Pace())
        self.target, self.control = plane.target.connect(), plane.control.connect()
        self._stack = AsyncExitStack()

    @abstractmethod
    def pool_objects(self, name: str, **settings: Any) -> list[Obj]:
        """Takes the keywords of `builders.pool`."""

    @abstractmethod
    async def _install(self) -> None:
        """Make what the provider has in its namespace before any pool."""

    async def _wait_until_up(self) -> None:  # noqa: B027  (Only some providers take a while.)
        pass

    @property
    def _is_up(self) -> bool:
        return True

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self.target)
            await stack.enter_async_context(self.control)
            await self.apply(make(kinds.NAMESPACE, self.namespace), control=True)
            await self._install()
            await self.apply(DEFAULT_CLASS)
            tasks = [asyncio.create_task(store.watch.run()) for store in self.world.stores]
            stack.push_async_callback(_cancel, tasks)
            await eventually(lambda: all(store.watch.synced.is_set() for store in self.world.stores), "the watches")
            tasks += [asyncio.create_task(step.run(), name=step.name) for step in self.steps.all]
            await self._wait_until_up()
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
        """Create or change objects of any kind. The provider's go to the control cluster's namespace by themselves."""
        for obj in objects:
            is_machinery = bool((kind := kinds.kind_of(obj)) and is_of_a_provider(kind))
            client = self.control if control or is_machinery else self.target
            if not kind:
                served = (await client.request("GET", Kind(obj["apiVersion"], "", "", False).path()))["resources"]
                found = next((r for r in served if r["kind"] == obj["kind"] and "/" not in r["name"]), None)
                if not found:
                    raise InputError(f"{obj['kind']} {name_of(obj)}: the API server does not serve this kind")
                kind = Kind(obj["apiVersion"], obj["kind"], found["name"], found["namespaced"])
            namespace = obj["metadata"].get("namespace") or (self.namespace if is_machinery else "default")
            params = {"fieldManager": "sandbox", "force": "true"}
            path = replace(kind, api_version=obj["apiVersion"]).path(namespace, name_of(obj))
            await client.request("PATCH", path, obj, params=params, content_type="application/apply-patch+yaml")

    async def add_pool(self, name: str, *, wait: bool = True, **settings: Any) -> None:
        """Takes the keywords of `builders.pool`. Waits for its `replicas` to run, unless it starts with a fault."""
        await self.apply(*self.pool_objects(name, **settings))
        await eventually(lambda: get_path(self.world.pools.get(name), "status") or not self._is_up, f"pool {name}")
        if wait and settings.get("replicas") and not settings.get("fault"):
            await self.wait_for_pool(name, settings["replicas"])

    async def pool(self, name: str) -> Obj:
        return await self.control.get(self.world.pools.watch.source.kind, self.namespace, name)

    async def patch_pool(self, name: str, patch: Obj) -> None:
        pool = await self.control.patch(self.world.pools.watch.source.kind, self.namespace, name, patch)
        await self.world.pools.watch.caught_up(pool["metadata"]["resourceVersion"])

    async def set_fault(self, pool: str, fault: str) -> None:
        """An empty `fault` clears it."""
        parse_faults(fault)
        await self.patch_pool(pool, {"metadata": {"annotations": {FAULT: fault or None}}})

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
        """Those that are not being deleted, the provider's own aside."""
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
            return set(counts) == {count} and all(map(self.world.is_running, machines))

        await eventually(running, f"{count} running machines in {pool}", timeout)
        return self.machines(pool)

    def advance(self, seconds: float) -> None:
        """Push the provider's and the cloud's clock forward, towards their retries and timeouts."""
        self.world.clock.skipped += seconds
        for step in self.steps.all:
            step.wake_sleepers()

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


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
