"""Reads a pool afresh, and changes it only at the version that the decision was made on."""

import dataclasses
from collections.abc import Callable, Mapping

from autoscaler.kube.cache import ClusterCache
from autoscaler.kube.client import ApiError, Client
from autoscaler.model.clock import Clock
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Kind, Obj, get_path, key_of
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.clusterapi.gathering import gather
from autoscaler.providers.clusterapi.kinds import CLUSTER, MACHINE, MACHINE_DEPLOYMENT, MACHINE_SET
from autoscaler.providers.clusterapi.objects import cluster_name_of
from autoscaler.providers.clusterapi.view import PoolView
from autoscaler.providers.protocol import Refused
from autoscaler.providers.requests import TRIES, Requests
from autoscaler.providers.state import Order, ProviderSettings


class ManagementApi(Requests):
    def __init__(
        self,
        client: Client,
        namespace: str,
        cluster: Callable[[], str],
        settings: ProviderSettings,
        cache: ClusterCache | None,
        clock: Clock,
        closed_orders: Mapping[str, frozenset[Order]],
    ) -> None:
        super().__init__(client, namespace, cache, MACHINE_DEPLOYMENT, MACHINE)
        self._cluster, self._settings, self._clock, self._closed_orders = cluster, settings, clock, closed_orders

    def is_ours(self, obj: Obj) -> bool:
        return cluster_name_of(obj) == self._cluster()

    async def own_machines(self) -> list[Obj]:
        """Another cluster's machines may have the hook of another daemon."""
        return list(filter(self.is_ours, await self.list_all(MACHINE)))

    def node_name_of(self, machine: Obj) -> str:
        """The Node may have registered before the Machine names it."""
        nodes = self._cache.live.nodes.values() if self._cache else ()
        provider_id = get_path(machine, "spec", "providerID")
        by_id = (node.name for node in nodes if provider_id and node.provider_id == provider_id)
        return str(get_path(machine, "status", "nodeRef", "name") or next(by_id, ""))

    async def _find_pool(self, name: str) -> Obj:
        for kind in (MACHINE_DEPLOYMENT, MACHINE_SET):
            if (obj := await self.find(kind, name)) and self.is_ours(obj):
                return obj
        raise Refused(f"pool {name} is gone")

    async def view(self, name: str, *, afresh: bool = True) -> PoolView:
        """Raises Refused if it cannot be understood. Unless `afresh`, only the pool's own object is read anew."""
        pool, read = await self._find_pool(name), Snapshot()
        read.add(pool)
        known = self._cache.live if self._cache else read
        fresh: list[Kind] = [MACHINE_DEPLOYMENT] if pool["kind"] == MACHINE_DEPLOYMENT.name else [MACHINE_SET]
        if afresh or not self._cache:
            for kind in (MACHINE_SET, MACHINE):
                for obj in [] if kind in fresh else await self.list_in_pool(kind, pool):
                    read.add(obj, kind)
            await self._read_cluster(cluster_name_of(pool), read)
            fresh += [MACHINE_SET, MACHINE, CLUSTER]
            known = dataclasses.replace(known, unreadable=read.unreadable, rejected={})
        snapshot = dataclasses.replace(known, objects=known.objects | {kind: dict(read.of(kind)) for kind in fresh})
        try:
            for (kind, key), rejected in read.rejected.items():
                raise InputError(f"{kind.name} {key}: {rejected.cause}")
            found = gather(snapshot, cluster_name_of(pool))
            given = next(
                (each for each in found if (each.obj["kind"], key_of(each.obj)) == (pool["kind"], key_of(pool))), None
            )
            if given is None:
                raise InputError("it belongs to a MachineDeployment")
            closed = self._closed_orders.get(name, ())
            return PoolView(given, now=self._clock.now(), provision_time=self._settings.provision_time, closed=closed)
        except InputError as error:
            raise Refused(f"pool {name} is left alone: {error}") from None

    async def _read_cluster(self, name: str, read: Snapshot) -> None:
        try:
            if name and (cluster := await self.find(CLUSTER, name)):
                read.add(cluster, CLUSTER)
        except ApiError as error:
            if error.status != 403:
                raise
            read.unreadable.add(CLUSTER)

    async def change_pool(self, name: str, decide: Callable[[PoolView], Obj | None]) -> None:
        """Read the pool, and send the patch that `decide` makes of it, if any. After a conflict, start again."""
        for _ in range(TRIES):
            view = await self.view(name, afresh=False)
            if (patch := decide(view)) is None:
                is_deployment = view.obj["kind"] == MACHINE_DEPLOYMENT.name
                return await self.wait_for_cache(MACHINE_DEPLOYMENT if is_deployment else MACHINE_SET, view.obj)
            if await self.patch_if_unchanged(view.obj, patch):
                return None
        raise Refused(f"pool {name} kept changing")
