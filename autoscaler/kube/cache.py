"""A Snapshot that watches keep up to date."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Self

import msgspec
import structlog

from autoscaler.kube import sources
from autoscaler.kube.client import Client
from autoscaler.kube.controller_watches import ControllerWatches
from autoscaler.kube.custom_controllers import OWNED
from autoscaler.kube.watch import Watch
from autoscaler.model import kinds
from autoscaler.model.clock import Clock
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import Kind, Obj, key_of
from autoscaler.model.nodes import Node
from autoscaler.model.objects import TypedObject
from autoscaler.model.outages import note_outage, outage_key
from autoscaler.model.pods import Pod
from autoscaler.model.provider_api import ProviderApi
from autoscaler.model.snapshot import Snapshot, Value

_log = structlog.get_logger()


class Change(NamedTuple):
    """`old` and `new` are the object as a snapshot holds it. None means absent or malformed.

    Both are None, too, when the outage of an optional kind begins or ends.
    """

    kind: Kind
    key: str
    old: Value | None
    new: Value | None


class ClusterCache:
    """Use it as an async context manager, which starts and stops the watches."""

    def __init__(
        self,
        target: Client,
        control: Client,
        namespace: str,
        api: ProviderApi,
        clock: Clock | None = None,
        *,
        bookmark_period: float = 60.0,
    ) -> None:
        """A watch that stays silent for much longer than the servers' `bookmark_period` is taken for dead."""
        self._clock, self._bookmark_period = clock or Clock(), bookmark_period
        self.provider_api = api
        self.live = Snapshot(conventions=api.conventions)
        """Changes at every `await`. Read it, but plan on `snapshot()`."""
        watched = sources.sources(target, control, namespace, api)
        self.watches = {source.kind: self._watch(source) for source in watched}
        self._target, self.namespace = target, namespace
        apply = partial(self._apply, kinds.CUSTOM_CONTROLLER)
        self._controllers = ControllerWatches(target, self.live.unread_controllers, apply)
        self._subscribers: list[Callable[[Change], None]] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._outages: set[Kind] = set()
        self._outage_timers: dict[Kind, asyncio.TimerHandle] = {}
        self._reconnected = asyncio.Event()
        self._has_version = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._tasks = [asyncio.create_task(w.run(), name=f"watch {kind.plural}") for kind, w in self.watches.items()]
        self._tasks.append(asyncio.create_task(self._follow_version(), name="server version"))
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._controllers.close()
        for timer in self._outage_timers.values():
            timer.cancel()

    def snapshot(self) -> Snapshot:
        return self.live.at(self._clock.now()).copy()

    def subscribe(self, callback: Callable[[Change], None]) -> Callable[[], None]:
        """Call back after each change to a field that we keep. Returns the function that unsubscribes."""
        self._subscribers.append(callback)
        return partial(self._subscribers.remove, callback)

    async def wait_synced(self) -> None:
        """Waits for as long as a required kind cannot be listed; `problems` says why."""
        await self._has_version.wait()
        for watch in self.watches.values():
            await watch.synced.wait()
        await self._controllers.wait_synced()

    async def wait_for_write(self, kind: Kind, written: Obj, timeout: float = 30.0) -> None:
        """Return once the cache is at least as new as the server's answer to a write, or raise ClusterError."""
        await self.watches[kind].caught_up(written["metadata"]["resourceVersion"], timeout)

    def problems(self) -> dict[Kind, str]:
        """The kinds that may be out of date, and why. Act only while there are none.

        An optional kind that keeps failing by itself leaves this list, and becomes one of the snapshot's `outages`.
        """
        return {
            kind: watch.problem for kind, watch in self.watches.items() if watch.problem and kind not in self._outages
        }

    @property
    def stale_for(self) -> float:
        """How long the worst of the `problems` has lasted: 0 when all is well, infinite before the first list."""
        return max((self.watches[kind].stale_for for kind in self.problems()), default=0.0)

    def _watch(self, source: sources.Source) -> Watch:
        kind = source.kind
        return Watch(
            source,
            lambda obj: self._apply(kind, key_of(obj), obj),
            lambda key: self._apply(kind, key, None),
            on_state=lambda: self._state_changed(kind),
            silence=self._bookmark_period * (1.25 if source.required else 5),
            retry_missing=20 if kind is kinds.RESERVATION else 300,  # Whoever installs our CRD is waiting for us.
        )

    def _state_changed(self, kind: Kind) -> None:
        watch = self.watches[kind]
        if watch.missing == 403:
            self.live.unreadable.add(kind)
        else:
            self.live.unreadable.discard(kind)
        if kind is kinds.NODE and not watch.problem:
            self._reconnected.set()
        if kind in self._outages and not watch.problem:
            self._end_outage(kind)
        self._set_outage_timers()

    def _set_outage_timers(self) -> None:
        """They run only while the required kinds are served: when a whole server is away, it is no kind's fault."""
        failing = self.problems().keys()
        suspects = set() if any(self.watches[kind].source.required for kind in failing) else set(failing)
        for kind in self._outage_timers.keys() - suspects:
            self._outage_timers.pop(kind).cancel()
        for kind in suspects - self._outage_timers.keys():
            self._outage_timers[kind] = asyncio.get_running_loop().call_later(
                sources.OPTIONAL_PATIENCE, self._begin_outage, kind, self.watches[kind].listed
            )

    def _begin_outage(self, kind: Kind, listed_before: int) -> None:
        del self._outage_timers[kind]
        watch = self.watches[kind]
        if watch.listed > listed_before:  # It is not failing, only long.
            self._set_outage_timers()
            return
        _log.warning("going on without a kind", kind=kind.name, cause=watch.problem)
        self._outages.add(kind)
        note_outage(self.live, kind, watch.problem)
        watch.synced.set()
        self.tell(Change(kind, outage_key(kind), None, None))

    def _end_outage(self, kind: Kind) -> None:
        _log.info("a kind is served again", kind=kind.name)
        self._outages.remove(kind)
        self.live.discard(kind, outage_key(kind))
        self.tell(Change(kind, outage_key(kind), None, None))

    async def _follow_version(self) -> None:
        """An upgrade restarts the API server, and a restart cuts the watch of nodes."""
        while True:
            await self._reconnected.wait()
            self._reconnected.clear()
            with suppress(ClusterError):
                self.live.kubernetes_version = await self._target.version()
                self._has_version.set()
                continue
            await asyncio.sleep(5)
            self._reconnected.set()

    def _apply(self, kind: Kind, key: str, obj: Obj | None) -> None:
        old, was_rejected = self.live.get(kind, key), self.live.rejected.get((kind, key))
        if obj is None:
            self.live.discard(kind, key)
        else:
            self.live.add(obj, kind)
        new = self.live.get(kind, key)
        if kind in OWNED:
            self._controllers.notice(new)
        if _content(old) != _content(new) or was_rejected != self.live.rejected.get((kind, key)):
            self.tell(Change(kind, key, old, new))

    def tell(self, change: Change) -> None:
        """Pass it to the subscribers."""
        for callback in list(self._subscribers):
            try:
                callback(change)
            except Exception:
                _log.exception("a subscriber failed", kind=change.kind.name, key=change.key)


def _content(value: Value | None) -> object:
    if isinstance(value, Node | TypedObject):
        return _content(value.obj)
    if isinstance(value, Pod):
        return msgspec.structs.replace(value, resource_version="")
    return value and value | {"metadata": value["metadata"] | {"resourceVersion": ""}}
