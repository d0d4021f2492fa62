"""One open watch of the in-memory API server."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable

import msgspec

from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import Kind, Obj
from autoscaler.virtual.store import Write


class OpenWatch:
    def __init__(self, kind: Kind, matches: Callable[[Obj], bool]) -> None:
        self.kind = kind
        self.is_silenced = False
        self._matches = matches
        self._events: deque[bytes] = deque()
        self._ready = asyncio.Event()
        self._is_cut = False

    def send(self, event: str, obj: Obj) -> None:
        if not self.is_silenced:
            # As JSON, so that the reader gets a copy of its own.
            self._events.append(msgspec.json.encode({"type": event, "object": obj}))
            self._ready.set()

    def tell(self, write: Write) -> None:
        """To a watch with a selector, an object that starts or stops matching is added or deleted."""
        matched = write.old is not None and self._matches(write.old)
        if not write.gone and self._matches(write.new):
            self.send("MODIFIED" if matched else "ADDED", write.new)
        elif matched:
            self.send("DELETED", write.new)

    def cut(self) -> None:
        self._is_cut = True
        self._ready.set()

    async def events(self) -> AsyncGenerator[Obj, None]:
        while not self._is_cut:
            if self._events:
                yield msgspec.json.decode(self._events.popleft())
            else:
                self._ready.clear()
                await self._ready.wait()
        raise ClusterError(f"the watch of {self.kind.plural}: the connection was cut")
