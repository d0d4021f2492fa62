"""Follows the objects of one kind for ever: list, watch, resume a cut watch, and list again only if that fails."""

import asyncio
import math
import random
from collections.abc import Callable
from contextlib import aclosing

import structlog

from autoscaler.kube.client import ApiError
from autoscaler.kube.sources import Source
from autoscaler.model.clock import Clock
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import Kind, Obj, key_of

_log = structlog.get_logger()

_LIFETIME = (300, 600)  # Seconds, drawn at random so that watches do not all end together.
_LONGEST_PAUSE = 5.0
# A starting API server answers 403 and 404 for a moment. That must not look like every object's deletion.
_DOUBT_REFUSALS_FOR = 30.0
# After a longer gap etcd may have been restored. A watch from a version that lies ahead of it would just stay silent.
_RESUME_WITHIN = 30.0
# A resumed watch is accepted first. Only then come the events that were missed, or the error that they are gone.
_CATCH_UP_TIME = 0.5
_now = Clock().monotonic


class Watch:
    def __init__(
        self,
        source: Source,
        on_put: Callable[[Obj], None],
        on_delete: Callable[[str], None],
        *,
        on_state: Callable[[], None] = lambda: None,
        silence: float = 75.0,
        retry_missing: float = 300.0,
    ) -> None:
        """`on_delete` gets the object's key. After `silence` seconds without a word the connection is replaced.

        `on_state` is called when `problem` or `missing` has changed.
        A kind that is absent or forbidden is asked for again, at most `retry_missing` seconds apart.
        """
        self.source = source
        self.synced = asyncio.Event()
        """Set after the first list, or once an optional kind has proved absent or forbidden, or is given up on."""
        self.missing = 0
        """403 while the kind is forbidden, 404 while it is absent."""
        self.problem = "not listed yet"
        """Why the objects may be out of date. Empty when they are not."""
        self.listed = 0
        """The most objects that a list has given. While it grows, a long list is getting on."""
        self._on_put, self._on_delete, self._on_state = on_put, on_delete, on_state
        self._silence, self._retry_missing = silence, retry_missing
        self._keys: set[str] = set()
        self._version = ""
        self._resumable: Kind | None = None
        """The kind in the API version that was listed, for as long as a watch may go on from `_version`."""
        self._heard = self._interrupted = -math.inf
        self._failures, self._last_status = 0, -1
        self._progress = asyncio.Event()
        self._deadline: asyncio.Timeout | None = None

    @property
    def version(self) -> int:
        """The resource version up to which the callbacks have seen everything."""
        return int(self._version or 0)

    @property
    def stale_for(self) -> float:
        """0 while the watch is healthy, else the seconds since the server was last heard."""
        return _now() - self._heard if self.problem else 0.0

    async def run(self) -> None:
        """Runs until cancelled."""
        while True:
            try:
                await self._follow()
            except ClusterError as error:
                await asyncio.sleep(self._note(error))
            except Exception as error:  # A dead task would leave a cache that looks fresh for ever.
                self._resumable = None
                _log.exception("watch failed", kind=self.source.kind.name)
                await asyncio.sleep(self._note(ClusterError(f"the watch of {self.source.kind.plural}: {error!r}")))

    async def caught_up(self, resource_version: str, timeout: float = 30.0) -> None:
        """Return once the callbacks have seen everything up to that version."""
        give_up = _now() + timeout
        while self.version < int(resource_version):
            if (left := give_up - _now()) <= 0:
                raise ClusterError(f"the watch of {self.source.kind.plural} has not shown a write in {timeout:.0f} s")
            self._progress.clear()
            try:
                async with asyncio.timeout(min(left, 3.0)):
                    await self._progress.wait()
            except TimeoutError:
                if self._deadline and not self._deadline.expired():
                    self._deadline.reschedule(0)  # It owes us an event, so this silence means that it is dead.

    async def _list(self) -> Kind:
        """List the newest version that the server offers, and return that version."""
        *preferred, oldest = self.source.versions()
        for kind in preferred:
            try:
                return await self._list_version(kind)
            except ApiError as error:
                if error.status != 404:
                    raise
        return await self._list_version(oldest)

    async def _list_version(self, kind: Kind) -> Kind:
        source = self.source
        if self.missing:  # Ask with a watch, so that an idle process sends nothing else.
            await self._watch(kind, probe=True)
        listed, version = set(), ""
        async for page in source.client.pages(kind, source.namespace, field_selector=source.field_selector):
            version = page["metadata"]["resourceVersion"]
            for obj in page["items"]:
                listed.add(self._put(obj))
            self.listed = max(self.listed, len(listed))
        self._keep_only(listed)
        self._advance(version)
        return kind

    async def _follow(self) -> None:
        kind = self._resumable
        if kind is None or _now() - self._interrupted > _RESUME_WITHIN:
            self._resumable = None
            kind = self._resumable = await self._list()
            self._interrupted = _now()
        while True:
            started = _now()
            await self._watch(kind)
            await asyncio.sleep(started + 1 - _now())  # A server that is shutting down ends watches at once.

    async def _watch(self, kind: Kind, *, probe: bool = False) -> None:
        params = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "fieldSelector": self.source.field_selector,
            "resourceVersion": "" if probe else self._version,
            "timeoutSeconds": str(random.randint(*_LIFETIME)),
        }
        loop = asyncio.get_running_loop()
        settling: asyncio.TimerHandle | None = None
        try:
            async with (
                asyncio.timeout(min(self._silence, 15)) as self._deadline,
                self.source.client.stream(kind.path(self.source.namespace), params) as events,
                aclosing(events),
            ):
                if probe:
                    return
                settling = loop.call_later(_CATCH_UP_TIME if self._failures else 0, self._settle, 0)
                self._deadline.reschedule(loop.time() + self._silence)
                async for event in events:
                    self._apply(event)
                    if not self._deadline.expired():
                        self._deadline.reschedule(loop.time() + self._silence)
        except TimeoutError:
            if settling is None:
                raise ClusterError(f"the watch of {kind.plural} got no answer") from None
        finally:
            self._deadline = None
            if settling:
                settling.cancel()

    def _apply(self, event: Obj) -> None:
        obj = event["object"]
        match event["type"]:
            case "ADDED" | "MODIFIED":
                self._put(obj)
            case "DELETED":
                self._keys.discard(key_of(obj))
                self._on_delete(key_of(obj))
            case "ERROR":
                raise ApiError(obj.get("code", 500), f"the watch of {self.source.kind.plural}: {obj.get('message')}")
        self._heard = _now()
        self._advance(obj["metadata"]["resourceVersion"])

    def _put(self, obj: Obj) -> str:
        self._keys.add(key := key_of(obj))
        self._on_put(obj)
        return key

    def _keep_only(self, keys: set[str]) -> None:
        gone, self._keys = self._keys - keys, keys
        for key in gone:
            self._on_delete(key)

    def _advance(self, version: str) -> None:
        self._version = version
        self._progress.set()

    def _settle(self, missing: int) -> None:
        """From here on the callbacks' picture is true."""
        self._heard = _now()
        if not missing:
            self._failures = 0
        if self.problem or missing != self.missing:
            self.missing, self.problem = missing, ""
            self.synced.set()
            self._on_state()

    def _note(self, error: ClusterError) -> float:
        """Take in a failure, and return the pause before the next try."""
        status, asked = (error.status, error.retry_after) if isinstance(error, ApiError) else (0, 0.0)
        self._failures += 1
        if status in (403, 404, 410):  # The version is too old, or the kind may not be what it was.
            self._resumable = None
        if not self.problem:
            self._interrupted = _now()
        pause = max(asked, random.uniform(0.1, 0.2) * 2 ** min(self._failures, 12))
        doubted = self._keys and _now() - self._heard < _DOUBT_REFUSALS_FOR
        if status in (403, 404) and not self.source.required and not doubted:
            self._keep_only(set())
            self._settle(missing=status)
            return min(pause * 4, self._retry_missing)
        # Of a missing kind we hold nothing that could go out of date, unless it has been installed since.
        if not self.missing or (self.missing == 404 and status >= 500):
            if status != 410 and (status != self._last_status or not self.problem):
                _log.warning("watch interrupted", kind=self.source.kind.name, cause=str(error))
            self.problem, self._last_status = str(error), status
            self._on_state()
        return min(pause, max(asked, _LONGEST_PAUSE))
