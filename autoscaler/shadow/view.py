"""The objects that the shadow scheduler sees, and the watch events that it has not been sent yet."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping

import msgspec

from autoscaler.model import kinds
from autoscaler.model.kinds import Kind, Obj, key_of

_encode = msgspec.json.Encoder().encode
# The scheduler reads only the selectors of these, to spread their pods.
_CONTROLLERS = (kinds.REPLICA_SET, kinds.REPLICATION_CONTROLLER, kinds.STATEFUL_SET)


class Feed:
    """The events of one kind since the scheduler listed it."""

    def __init__(self) -> None:
        self.lines: list[bytes] = []
        self.ready = asyncio.Event()


class ShadowView:
    def __init__(self) -> None:
        self._objects: defaultdict[Kind, dict[str, Obj]] = defaultdict(dict)
        self._mirrored: dict[Kind, Mapping[str, Obj]] = {}
        self._revision = 1
        self.feeds: dict[Kind, Feed] = {}
        self.changed: set[Kind] = set()
        """The kinds that changed since the last barrier."""

    def of(self, kind: Kind) -> Mapping[str, Obj]:
        return self._objects[kind]

    def put(self, kind: Kind, obj: Obj) -> None:
        key = key_of(obj)
        event = "MODIFIED" if key in self._objects[kind] else "ADDED"
        self._objects[kind][key] = obj
        self._publish(kind, event, obj)

    def delete(self, kind: Kind, key: str) -> None:
        if obj := self._objects[kind].pop(key, None):
            self._publish(kind, "DELETED", obj)

    def mirror(self, kind: Kind, objects: Mapping[str, Obj]) -> None:
        """Apply the difference between `objects` and those last mirrored. Objects that were `put` are left alone."""
        before = self._mirrored.get(kind, {})
        if before == objects:
            return
        for key in before.keys() - objects.keys():
            self.delete(kind, key)
        for key, obj in objects.items():
            if before.get(key) != obj:
                self.put(kind, obj)
        self._mirrored[kind] = dict(objects)

    def list(self, kind: Kind) -> bytes:
        """All objects of the kind. Later changes queue up for the watch that follows."""
        self.feeds[kind] = Feed()
        items = [msgspec.Raw(_encode(self._served(kind, obj))) for obj in self._objects[kind].values()]
        return _encode({"metadata": {"resourceVersion": str(self._revision)}, "items": items})

    def _publish(self, kind: Kind, event: str, obj: Obj) -> None:
        self._revision += 1
        self.changed.add(kind)
        if feed := self.feeds.get(kind):
            feed.lines.append(_encode({"type": event, "object": self._served(kind, obj)}) + b"\n")
            feed.ready.set()

    def _served(self, kind: Kind, obj: Obj) -> Obj:
        meta = {**obj["metadata"], "resourceVersion": str(self._revision)}
        if kind in _CONTROLLERS:
            obj = {"spec": {"selector": kinds.get_path(obj, "spec", "selector")}}
        return {**obj, "apiVersion": kind.api_version, "kind": kind.name, "metadata": meta}
