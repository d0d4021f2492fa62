"""The real client on the in-memory API server, and the faults that can come between the two."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, aclosing, asynccontextmanager
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any, Self

import aiohttp
import msgspec

from autoscaler.kube.client import ApiError, Client, Params
from autoscaler.model.clock import Clock
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import Obj
from autoscaler.virtual.server import MemoryApi, Route
from autoscaler.virtual.watches import OpenWatch

_LATENCY = 0.002
"""Virtual seconds. Without any, a caller that retries at once would keep time from passing."""


@dataclass
class Request:
    method: str
    path: str
    body: Obj
    watch: bool = False
    is_dry_run: bool = False
    sent_at: float = 0.0
    """In the loop's time."""
    heard: dict[str, int] = field(default_factory=dict)
    """Of a write: its link's `heard` when it was sent."""
    delay: float = 0.0
    """A `before` hook may set it on a write, which then lands so many seconds later, even if its sender gives up."""
    status: int = 0
    """0 until the server has answered, then 200 or the status of its refusal."""

    @property
    def resource(self) -> str:
        """Such as `nodes` or `pods/status`."""
        route = Route.of(self.path)
        return f"{route.plural}/{route.subresource}".rstrip("/")


Hook = Callable[[Request], Awaitable[bool | None]]


class Link:
    """A stretch of network. Each client has its own, and the server has one through which all of them go."""

    def __init__(self) -> None:
        self.before: Hook | None = None
        """Awaited before the server sees a request. It may wait, or raise ApiError in the server's place."""
        self.after: Hook | None = None
        """Awaited before the answer is passed on. If it returns True, the answer is lost."""
        self.watches: list[OpenWatch] = []
        self.heard: dict[str, int] = {}
        """By resource, or `resource/name` for a watch of one object: the version up to which it has told of changes."""
        self.down_until = -math.inf
        """In the loop's time."""
        self._to_lose: list[str] = []
        self._lags: dict[str, float] = {}

    @property
    def is_down(self) -> bool:
        return asyncio.get_running_loop().time() < self.down_until

    def outage(self, seconds: float) -> None:
        """Cut the watches, and refuse every connection for that long. Returns at once."""
        self.down_until = max(self.down_until, asyncio.get_running_loop().time() + seconds)
        self.cut_watches()

    def cut_watches(self, resource: str = "") -> None:
        for watch in self.watches:
            if resource in ("", watch.kind.plural):
                watch.cut()

    def silence_open_watches(self) -> None:
        """They stay connected and deliver nothing more."""
        for watch in self.watches:
            watch.is_silenced = True

    def lag_watches(self, seconds: float, resource: str = "") -> None:
        """From now on its watches, or those of that resource, deliver each event that much later."""
        self._lags[resource] = seconds
        for watch in self.watches:
            watch.lag = self.lag_of(watch.kind.plural)

    def lag_of(self, resource: str) -> float:
        return max(self._lags.get("", 0.0), self._lags.get(resource, 0.0))

    def lose_next_answer(self, resource: str = "") -> None:
        """The next write that succeeds, or the next to that resource, takes effect but fails for its sender."""
        self._to_lose.append(resource)

    async def loses_answer(self, request: Request) -> bool:
        if self.after and await self.after(request):
            return True
        for resource in self._to_lose:
            if request.method != "GET" and request.status == 200 and resource in ("", request.resource):
                self._to_lose.remove(resource)
                return True
        return self.is_down


class VirtualServer(MemoryApi):
    """The in-memory API server as its clients reach it."""

    def __init__(self, clock: Clock, minor: str, seed: str) -> None:
        super().__init__(clock, minor, seed)
        self.link = Link()
        self.serving: Request | None = None
        """Tells the store's listeners which request caused a write. None for one that was made on the store itself."""

    def connect(self, namespace: str = "default") -> "VirtualClient":
        return VirtualClient(self, Link(), namespace)


@dataclass
class _Response:
    data: bytes

    async def read(self) -> bytes:
        return self.data


class VirtualClient(Client):
    """Replaces only the sending, so that retries, paging and decoding are those of the real client."""

    def __init__(self, server: VirtualServer, link: Link, namespace: str) -> None:
        self.write_guard = None
        self.namespace = namespace
        self.link = link
        self._server = server
        self._links = link, server.link

    def twin(self) -> Self:
        """It shares our link, as the clients of one process do."""
        return type(self)(self._server, self.link, self.namespace)

    def kill(self) -> None:
        """As if its process had died: nothing more leaves it or its twins, whatever their tasks still try."""
        self.link.outage(math.inf)

    async def __aenter__(self) -> Self:
        return self

    async def close(self) -> None:
        pass

    @asynccontextmanager
    async def stream(self, path: str, params: Params) -> AsyncIterator[AsyncGenerator[Obj, None]]:
        with ExitStack() as stack:

            def open_watch() -> OpenWatch:
                watch = stack.enter_context(self._server.watch(path, params))
                watch.lag = max(link.lag_of(watch.kind.plural) for link in self._links)
                for link in self._links:
                    link.watches.append(watch)
                    stack.callback(link.watches.remove, watch)
                return watch

            watch = await self._exchange(Request("GET", path, {}, watch=True), open_watch)
            name = str(params.get("fieldSelector")).partition("metadata.name=")[2]
            watched = f"{watch.kind.plural}/{name}".rstrip("/")
            self.link.heard[watched] = int(params.get("resourceVersion") or 0)
            yield self._events_of(watch, watched)

    async def _events_of(self, watch: OpenWatch, watched: str) -> AsyncGenerator[Obj, None]:
        async with aclosing(watch.events()) as events:
            async for event in events:
                if event["type"] != "ERROR":
                    self.link.heard[watched] = int(event["object"]["metadata"]["resourceVersion"])
                yield event

    @asynccontextmanager
    async def _send(
        self,
        method: str,
        path: str,
        params: Params | None,
        headers: dict[str, str],
        data: bytes | None,
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[Any]:
        if method != "GET" and self.write_guard:
            self.write_guard()
        request = Request(method, path, msgspec.json.decode(data) if data else {})
        request.is_dry_run = bool(params and params.get("dryRun"))
        if method != "GET":
            request.heard = dict(self.link.heard)

        def answer() -> Obj:
            return self._server.answer(method, path, params or {}, request.body, headers["Content-Type"])

        try:
            async with asyncio.timeout(timeout.total):
                obj = await self._exchange(request, answer)
        except TimeoutError:
            raise ClusterError(f"{method} {path}: no answer in time") from None
        yield _Response(msgspec.json.encode(obj))

    async def _exchange(self, request: Request, serve: Callable[[], Any]) -> Any:
        action = f"{request.method} {request.path}"
        request.sent_at = asyncio.get_running_loop().time()
        await asyncio.sleep(_LATENCY)
        for link in self._links:
            if link.before and not link.is_down:
                await link.before(request)
            if link.is_down:
                raise ClusterError(f"{action}: connection refused")
        if request.delay and request.method != "GET":
            # In a task and a context of its own, so that it outlasts a sender that is cancelled, killed or frozen.
            result = await asyncio.shield(asyncio.create_task(self._serve_later(request, serve), context=Context()))
        else:
            result = self._serve(request, serve)
        for link in reversed(self._links):
            if await link.loses_answer(request):
                raise ClusterError(f"{action}: the connection was cut")
        if isinstance(result, ApiError):
            raise result
        return result

    async def _serve_later(self, request: Request, serve: Callable[[], Any]) -> Any:
        await asyncio.sleep(request.delay)
        return self._serve(request, serve)

    def _serve(self, request: Request, serve: Callable[[], Any]) -> Any:
        """Returns the answer, or the ApiError with which the server refuses."""
        self._server.serving = request
        try:
            result, request.status = serve(), 200
        except ApiError as error:
            message = f"{request.method} {request.path}: {error.status} {error}"
            result = ApiError(error.status, message, reason=error.reason, causes=error.causes)
            request.status = error.status
        finally:
            self._server.serving = None
        return result
