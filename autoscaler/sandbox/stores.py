"""Whole objects of one kind, kept fresh by a watch and by the answers to our own writes."""

from collections.abc import Callable
from contextlib import suppress

from autoscaler.kube.client import ApiError, Client
from autoscaler.kube.sources import Source
from autoscaler.kube.watch import Watch
from autoscaler.model.kinds import Kind, Obj, key_of
from autoscaler.virtual.objects import name_of


def _version(obj: Obj) -> int:
    return int(obj["metadata"]["resourceVersion"])


def _changes(patch: object, present: object) -> bool:
    if isinstance(patch, dict):
        return any(
            _changes(value, present.get(key) if isinstance(present, dict) else None) for key, value in patch.items()
        )
    return patch != present


class Store:
    """Objects go by their bare name when the store is limited to a namespace, and else by `namespace/name`."""

    def __init__(
        self, client: Client, kind: Kind, namespace: str | None = None, group: Callable[[Obj], str] = lambda _: ""
    ) -> None:
        self.objects: dict[str, Obj] = {}
        self.listeners: list[Callable[[Obj], None]] = []
        """Each gets every version of every object, and the last version once more when the object is gone."""
        self.on_gone: list[Callable[[Obj], None]] = []
        """Called after the listeners, to drop what is remembered of the object."""
        self.watch = Watch(Source(client, kind, namespace, required=True), self._heard, self._forget)
        self._client, self._kind, self._namespace, self._group = client, kind, namespace, group
        self._groups: dict[str, dict[str, Obj]] = {}
        self._heard_up_to = 0

    def get(self, key: str) -> Obj | None:
        return self.objects.get(key)

    def all(self) -> list[Obj]:
        return list(self.objects.values())

    def under(self, group: str) -> list[Obj]:
        return list(self._groups.get(group, {}).values())

    async def create(self, obj: Obj) -> Obj:
        scope = {"namespace": self._namespace} if self._namespace else {}
        made = await self._client.create(self._kind, {**obj, "metadata": obj["metadata"] | scope})
        if _version(made) > self._heard_up_to:
            self._keep(made)
        return made

    async def patch(self, obj: Obj, patch: Obj, *, subresource: str = "", guarded: bool = True) -> Obj:
        """A merge patch, sent only if it changes something. A guarded one fails when `obj` is out of date."""
        if not _changes(patch, obj):
            return obj
        meta = obj["metadata"]
        guard = "resourceVersion" if guarded else "uid"
        patch = {**patch, "metadata": {**patch.get("metadata", {}), guard: meta[guard]}}
        answer = await self._client.patch(
            self._kind, meta.get("namespace"), meta["name"], patch, subresource=subresource
        )
        return self._wrote(answer)

    async def replace(self, obj: Obj) -> Obj:
        return self._wrote(await self._client.update(self._kind, obj))

    async def set_status(self, obj: Obj, status: Obj, *, guarded: bool = True) -> Obj:
        return await self.patch(obj, {"status": status}, subresource="status", guarded=guarded)

    async def delete(self, obj: Obj, grace_period: int | None = None) -> None:
        meta = obj["metadata"]
        try:
            answer = await self._client.delete(
                self._kind, meta.get("namespace"), meta["name"], uid=meta["uid"], grace_period=grace_period
            )
        except ApiError as error:
            if error.status != 404:
                raise
        else:
            # An object that somebody else removed in the same moment comes back without a version.
            if answer.get("kind") == self._kind.name and "resourceVersion" in answer["metadata"]:
                self._wrote(answer)

    def _key(self, obj: Obj) -> str:
        return name_of(obj) if self._namespace else key_of(obj)

    def _wrote(self, obj: Obj) -> Obj:
        # The watch may have reported the object's end before this answer came.
        if self._key(obj) in self.objects:
            self._keep(obj)
        return obj

    def _keep(self, obj: Obj) -> None:
        key = self._key(obj)
        if old := self.objects.get(key):
            if _version(old) > _version(obj):
                return
            self._ungroup(key, old)
        obj["metadata"].pop("managedFields", None)
        self.objects[key] = self._groups.setdefault(self._group(obj), {})[key] = obj

    def _ungroup(self, key: str, obj: Obj) -> None:
        group = self._group(obj)
        del self._groups[group][key]
        if not self._groups[group]:
            del self._groups[group]

    def _heard(self, obj: Obj) -> None:
        self._heard_up_to = max(self._heard_up_to, _version(obj))
        self._keep(obj)
        self._tell(obj)

    def _forget(self, key: str) -> None:
        key = key.partition("/")[2] if self._namespace else key
        if old := self.objects.pop(key, None):
            self._ungroup(key, old)
            self._tell(old)
            for callback in self.on_gone:
                callback(old)

    def _tell(self, obj: Obj) -> None:
        for listener in self.listeners:
            with suppress(KeyError, TypeError, AttributeError):  # The step that owns a malformed object reports it.
                listener(obj)
