"""The requests to MCM's objects. A pool is only ever resized at the version that the decision was made on."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from autoscaler.kube.cache import ClusterCache
from autoscaler.kube.client import ATTEMPTS, ApiError, Client
from autoscaler.model import kinds, marks
from autoscaler.model.clock import Clock
from autoscaler.model.errors import ClusterError, InputError
from autoscaler.model.kinds import Kind, Obj, annotations_of, get_path
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.mcm import objects, status
from autoscaler.providers.mcm.deployment import MachineDeploymentView
from autoscaler.providers.mcm.index import MachineIndex
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_DEPLOYMENT, MACHINE_SET
from autoscaler.providers.protocol import Refused
from autoscaler.providers.state import EMPTY, Order, PoolState, ProviderSettings

TRIES = 8
"""For one guarded patch. Conflicts are routine, because MCM rewrites the status at every change of a machine."""


class McmApi:
    """With a cache, a write returns only once the cache shows it."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        settings: ProviderSettings,
        cache: ClusterCache | None,
        clock: Clock,
        closed_orders: Mapping[str, frozenset[Order]],
    ) -> None:
        self._client, self._namespace, self._settings = client, namespace, settings
        self._cache, self._clock, self._closed_orders = cache, clock, closed_orders
        self._cache_may_lag = True
        """There may be a write that the cache does not show yet: an earlier leader's, or one whose answer was lost."""

    async def get(self, kind: Kind, name: str) -> Obj:
        return await self._client.get(kind, self._namespace, name)

    async def list_all(self, kind: Kind) -> list[Obj]:
        return await self._client.list(kind, self._namespace)

    async def find(self, kind: Kind, name: str) -> Obj | None:
        try:
            return await self.get(kind, name)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def get_pool(self, name: str) -> Obj:
        if (deployment := await self.find(MACHINE_DEPLOYMENT, name)) is None:
            raise Refused(f"pool {name} is gone")
        return deployment

    async def create(self, kind: Kind, obj: Obj) -> None:
        await self.wait_for_cache(kind, await self._client.create(kind, obj))

    async def update(self, kind: Kind, obj: Obj) -> None:
        await self.wait_for_cache(kind, await self._client.update(kind, obj))

    async def delete_if_unchanged(self, kind: Kind, obj: Obj) -> None:
        name, uid, version = (obj["metadata"][field] for field in ("name", "uid", "resourceVersion"))
        await self._client.delete(kind, self._namespace, name, uid=uid, resource_version=version)

    async def list_in_pool(self, kind: Kind, deployment: Obj) -> list[Obj]:
        labels = get_path(deployment, "spec", "selector", "matchLabels", default={})
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        return await self._client.list(kind, self._namespace, label_selector=selector)

    async def view(self, deployment: Obj, sets: list[Obj], machines: list[Obj]) -> MachineDeploymentView:
        """Raises Refused if they cannot be understood. Nodes and MCM's own Deployment come from the cache, if any."""
        name, snapshot = deployment["metadata"]["name"], Snapshot(taken_at=self._clock.now())
        for obj in (deployment, *sets, *machines):
            snapshot.add(obj)
        if self._cache:
            snapshot.workloads[kinds.DEPLOYMENT] = dict(self._cache.live.workloads[kinds.DEPLOYMENT])
            snapshot.nodes = dict(self._cache.live.nodes)
        else:
            with suppress(ApiError):
                snapshot.add(await self.get(kinds.DEPLOYMENT, status.NAME))
        try:
            if snapshot.rejected:
                (kind, key), rejected = next(iter(snapshot.rejected.items()))
                raise InputError(f"{kind.name} {key}: {rejected.cause}")
            return MachineDeploymentView(
                snapshot.of(MACHINE_DEPLOYMENT)[kinds.key_of(deployment)],
                MachineIndex(snapshot),
                status.read_mcm_status(snapshot, self._namespace, self._settings.mcm_version),
                now=self._clock.now(),
                default_provision_time=self._settings.provision_time,
                closed=self._closed_orders.get(name, ()),
            )
        except InputError as error:
            raise Refused(f"pool {name} is left alone: {error}") from None

    async def change_pool(
        self, name: str, decide: Callable[[MachineDeploymentView], Obj | None], *, needs_machines: bool = False
    ) -> None:
        """Read the pool, and send the patch that `decide` makes of it, if any. After a conflict, start again.

        Listing the Machines is slow in a large pool. Unless they are needed, it is done only during a deletion.
        """
        for _ in range(TRIES):
            deployment = await self.get_pool(name)
            sets = await self.list_in_pool(MACHINE_SET, deployment)
            is_deleting = annotations_of(deployment).get(objects.TRIGGER) or stored_state(deployment).deleting
            machines = await self.list_in_pool(MACHINE, deployment) if needs_machines or is_deleting else []
            view = await self.view(deployment, sets, machines)
            if (patch := decide(view)) is None:
                return await self.wait_for_cache(MACHINE_DEPLOYMENT, view.obj)
            if await self.patch_if_unchanged(view.obj, patch):
                return None
        raise Refused(f"pool {name} kept changing")

    async def patch_if_unchanged(self, deployment: Obj, patch: Obj, *, once: bool = False) -> Obj | None:
        """The MachineDeployment afterwards, or None if it has changed since it was read.

        With `once`, a server that is overloaded is not asked again: what was confirmed may not hold after the wait.
        """
        meta = deployment["metadata"]
        patch["metadata"]["resourceVersion"] = meta["resourceVersion"]
        try:
            path = MACHINE_DEPLOYMENT.path(self._namespace, meta["name"])
            written = await self._client.request("PATCH", path, patch, attempts=1 if once else ATTEMPTS)
            await self.wait_for_cache(MACHINE_DEPLOYMENT, written)
        except ClusterError as error:
            if isinstance(error, ApiError) and error.status == 409:
                return None
            self._cache_may_lag = True
            raise
        return written

    async def annotate(self, kind: Kind, name: str, annotations: Mapping[str, str | None]) -> None:
        """None removes one. An object that is gone is no error."""
        try:
            written = await self._client.patch(kind, self._namespace, name, {"metadata": {"annotations": annotations}})
            await self.wait_for_cache(kind, written)
        except ApiError as error:
            if error.status != 404:
                raise

    async def wait_for_cache(self, kind: Kind, obj: Obj) -> None:
        if self._cache:
            await self._cache.wait_for_write(kind, obj)

    async def catch_up(self) -> None:
        if self._cache_may_lag:
            for obj in await self.list_all(MACHINE_DEPLOYMENT):
                await self.wait_for_cache(MACHINE_DEPLOYMENT, obj)
            self._cache_may_lag = False


def stored_state(deployment: Obj) -> PoolState:
    """Empty if it cannot be read. Such a pool is left alone."""
    with suppress(InputError, KeyError):
        return PoolState.from_json(annotations_of(deployment)[marks.POOL_STATE])
    return EMPTY


def state_patch(state: PoolState) -> Obj:
    return {"metadata": {"annotations": {marks.POOL_STATE: state.to_json()}}}
