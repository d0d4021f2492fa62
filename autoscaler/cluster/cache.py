"""A Snapshot that watches keep up to date."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Self

import msgspec
import structlog

from autoscaler.cluster.client import Client
from autoscaler.cluster.sources import Source, sources
from autoscaler.cluster.watch import Watch
from autoscaler.model import kinds
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import Kind, Obj, key_of
from autoscaler.model.pods import Pod
from autoscaler.model.snapshot import Snapshot

_log = structlog.get_logger()


class Change(NamedTuple):
    """`old` and `new` are Pods for pods, else trimmed objects. None means absent or malformed."""

    kind: Kind
    key: str
    old: Pod | Obj | None
    new: Pod | Obj | None


class ClusterCache:
    """Use it as an async context manager, which starts and stops the watches."""

    def __init__(self, target: Client, control: Client, namespace: str) -> None:
        self.live = Snapshot()
        """Changes at every `await`. Read it, but plan on `snapshot()`."""
        self.watches = {source.kind: self._watch(source) for source in sources(target, control, namespace)}
        self._target = target
        self._subscribers: list[Callable[[Change], None]] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._relisted = asyncio.Event()
        self._has_version = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._tasks = [asyncio.create_task(w.run(), name=f"watch {kind.plural}") for kind, w in self.watches.items()]
        self._tasks.append(asyncio.create_task(self._follow_version(), name="server version"))
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def snapshot(self) -> Snapshot:
        self.live.taken_at = time.time()
        return self.live.copy()

    def subscribe(self, callback: Callable[[Change], None]) -> Callable[[], None]:
        """Call back after each change to a field that we keep. Returns the function that unsubscribes."""
        self._subscribers.append(callback)
        return partial(self._subscribers.remove, callback)

    async def wait_synced(self) -> None:
        """Waits for as long as a required kind cannot be listed; `problems` says why."""
        await self._has_version.wait()
        for watch in self.watches.values():
            await watch.synced.wait()

    async def wait_for_write(self, kind: Kind, written: Obj, timeout: float = 30.0) -> None:
        """Return once the cache is at least as new as the server's answer to a write, or raise ClusterError."""
        await self.watches[kind].caught_up(written["metadata"]["resourceVersion"], timeout)

    def problems(self) -> dict[Kind, str]:
        """The kinds that may be out of date, and why. Act only while there are none."""
        return {kind: watch.problem for kind, watch in self.watches.items() if watch.problem}

    @property
    def stale_for(self) -> float:
        """How long the worst watch has been cut off: 0 when all is well, infinite before the first list."""
        return max(watch.stale_for for watch in self.watches.values())

    def _watch(self, source: Source) -> Watch:
        kind = source.kind
        return Watch(
            source,
            lambda obj: self._apply(kind, key_of(obj), obj),
            lambda key: self._apply(kind, key, None),
            on_listed=lambda: self._listed(kind),
            silence=75 if source.required else 300,  # Bookmarks come about once a minute.
            retry_missing=20 if kind is kinds.RESERVATION else 300,  # Whoever installs our CRD is waiting for us.
        )

    def _listed(self, kind: Kind) -> None:
        if self.watches[kind].missing == 403:
            self.live.unreadable.add(kind)
        else:
            self.live.unreadable.discard(kind)
        if kind is kinds.NODE:
            self._relisted.set()

    async def _follow_version(self) -> None:
        """An upgrade restarts the API server, and a restart makes us list again."""
        while True:
            await self._relisted.wait()
            self._relisted.clear()
            with suppress(ClusterError):
                self.live.kubernetes_version = await self._target.version()
                self._has_version.set()
                continue
            await asyncio.sleep(5)
            self._relisted.set()

    def _value(self, kind: Kind, key: str) -> Pod | Obj | None:
        return self.live.pods.get(key) if kind is kinds.POD else self.live.of(kind).get(key)

    def _apply(self, kind: Kind, key: str, obj: Obj | None) -> None:
        old, was_rejected = self._value(kind, key), self.live.rejected.get((kind, key))
        if obj is None:
            self.live.discard(kind, key)
        else:
            self.live.add(obj, kind)
        new = self._value(kind, key)
        if _content(old) != _content(new) or was_rejected != self.live.rejected.get((kind, key)):
            for callback in list(self._subscribers):
                try:
                    callback(Change(kind, key, old, new))
                except Exception:
                    _log.exception("a subscriber failed", kind=kind.name, key=key)


def _content(value: Pod | Obj | None) -> object:
    if isinstance(value, Pod):
        return msgspec.structs.replace(value, resource_version="")
    return value and value | {"metadata": value["metadata"] | {"resourceVersion": ""}}
