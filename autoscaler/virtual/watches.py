"""One open watch of the in-memory API server."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress

import msgspec

from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import Kind, Obj
from autoscaler.virtual.store import Write


class OpenWatch:
    def __init__(self, kind: Kind, matches: Callable[[Obj], bool]) -> None:
        self.kind = kind
        self.is_silenced = False
        self.lag = 0.0
        """Seconds between a write and the delivery of its event."""
        self._matches = matches
        self._time = asyncio.get_running_loop().time
        self._events: deque[tuple[float, bytes]] = deque()
        """Each with the time at which it was sent."""
        self._ready = asyncio.Event()
        self._is_cut = False

    def send(self, event: str, obj: Obj) -> None:
        if not self.is_silenced:
            # As JSON, so that the reader gets a copy of its own.
            self._events.append((self._time(), msgspec.json.encode({"type": event, "object": obj})))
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
            due = self._events[0][0] + self.lag if self._events else None
            if due is not None and due <= self._time():
                yield msgspec.json.decode(self._events.popleft()[1])
                continue
            self._ready.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(due):
                    await self._ready.wait()
        raise ClusterError(f"the watch of {self.kind.plural}: the connection was cut")
