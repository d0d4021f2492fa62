"""Requests to a provider's objects in the machines' namespace."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from autoscaler.kube.cache import ClusterCache
from autoscaler.kube.client import ATTEMPTS, ApiError, Client
from autoscaler.kube.discovery import served_version
from autoscaler.model import marks
from autoscaler.model.errors import ClusterError, InputError
from autoscaler.model.kinds import Kind, Obj, annotations_of, get_path, kind_of
from autoscaler.providers.protocol import Refused
from autoscaler.providers.state import EMPTY, PoolState

TRIES = 8
"""For one guarded write. Conflicts are routine, because a provider rewrites the status at every change of a machine."""


class Requests:
    """With a cache, a write returns only once the cache shows it."""

    def __init__(self, client: Client, namespace: str, cache: ClusterCache | None, *decisive: Kind) -> None:
        """The `decisive` kinds are those whose writes `catch_up` waits for. The first is that of a pool."""
        self._client, self._namespace, self._cache, self._decisive = client, namespace, cache, decisive
        self._versions: dict[Kind, Kind] = {}
        self._cache_may_lag = True
        """There may be a write that the cache does not show yet: an earlier leader's, or one whose answer was lost."""

    @asynccontextmanager
    async def _served(self, kind: Kind) -> AsyncIterator[Kind]:
        """In the version that the server has. An upgrade may take that away, so a 404 makes us ask again."""
        if kind not in self._versions:
            self._versions[kind] = (kind.older_versions and await served_version(self._client, kind)) or kind
        try:
            yield self._versions[kind]
        except ApiError as error:
            if error.status == 404:
                self._versions.pop(kind, None)
            raise

    async def get(self, kind: Kind, name: str) -> Obj:
        async with self._served(kind) as served:
            return await self._client.get(served, self._namespace, name)

    async def list_all(self, kind: Kind, label_selector: str = "") -> list[Obj]:
        async with self._served(kind) as served:
            return await self._client.list(served, self._namespace, label_selector=label_selector)

    async def list_in_pool(self, kind: Kind, pool: Obj) -> list[Obj]:
        labels = get_path(pool, "spec", "selector", "matchLabels", default={})
        return await self.list_all(kind, ",".join(f"{key}={value}" for key, value in labels.items()))

    async def find(self, kind: Kind, name: str) -> Obj | None:
        try:
            return await self.get(kind, name)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def get_pool(self, name: str) -> Obj:
        if (pool := await self.find(self._decisive[0], name)) is None:
            raise Refused(f"pool {name} is gone")
        return pool

    async def create(self, kind: Kind, obj: Obj) -> None:
        async with self._served(kind) as served:
            await self.wait_for_cache(kind, await self._client.create(served, obj))

    async def update(self, kind: Kind, obj: Obj) -> None:
        async with self._served(kind) as served:
            await self.wait_for_cache(kind, await self._client.update(served, obj))

    async def delete_if_unchanged(self, kind: Kind, obj: Obj) -> None:
        name, uid, version = (obj["metadata"][field] for field in ("name", "uid", "resourceVersion"))
        async with self._served(kind) as served:
            await self._client.delete(served, self._namespace, name, uid=uid, resource_version=version)

    async def patch_if_unchanged(self, obj: Obj, patch: Obj, *, once: bool = False) -> Obj | None:
        """The object afterwards, or None if it has changed since it was read.

        With `once`, a server that is overloaded is not asked again: what was confirmed may not hold after the wait.
        """
        patch["metadata"]["resourceVersion"] = obj["metadata"]["resourceVersion"]
        return await self._send_guarded("PATCH", obj, patch, once=once)

    async def begin_deletion(self, obj: Obj) -> Obj | None:
        """The same for an object that a finalizer keeps for a while."""
        preconditions = {field: obj["metadata"][field] for field in ("uid", "resourceVersion")}
        return await self._send_guarded("DELETE", obj, {"preconditions": preconditions}, once=True)

    async def _send_guarded(self, method: str, obj: Obj, body: Obj, *, once: bool) -> Obj | None:
        kind = kind_of(obj)
        assert kind
        try:
            async with self._served(kind) as served:
                path = served.path(self._namespace, obj["metadata"]["name"])
                written = await self._client.request(method, path, body, attempts=1 if once else ATTEMPTS)
            if "resourceVersion" in written.get("metadata", {}):  # What is deleted at once comes back without.
                await self.wait_for_cache(kind, written)
        except ClusterError as error:
            if isinstance(error, ApiError) and error.status == 409:
                return None
            self._cache_may_lag = True
            raise
        return written

    async def annotate(self, kind: Kind, name: str, annotations: Mapping[str, str | None]) -> None:
        """None removes one. An object that is gone is no error."""
        try:
            async with self._served(kind) as served:
                patch = {"metadata": {"annotations": annotations}}
                await self.wait_for_cache(kind, await self._client.patch(served, self._namespace, name, patch))
        except ApiError as error:
            if error.status != 404:
                raise

    async def wait_for_cache(self, kind: Kind, obj: Obj) -> None:
        if self._cache and kind in self._cache.watches:
            await self._cache.wait_for_write(kind, obj)

    async def catch_up(self) -> None:
        if self._cache_may_lag:
            for kind in self._decisive:
                for obj in await self.list_all(kind):
                    await self.wait_for_cache(kind, obj)
            self._cache_may_lag = False


def stored_state(deployment: Obj) -> PoolState:
    """Empty if it cannot be read. Such a pool is left alone."""
    with suppress(InputError, KeyError):
        return PoolState.from_json(annotations_of(deployment)[marks.POOL_STATE])
    return EMPTY


def state_patch(state: PoolState) -> Obj:
    return {"metadata": {"annotations": {marks.POOL_STATE: state.to_json()}}}
