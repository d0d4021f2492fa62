"""The HTTP side of the shadow API: lists and watches of the view, and the scheduler's writes, which end here.

Nothing in this package holds a client, so no request can be passed on to a real cluster.
"""

import asyncio
import base64
import hmac
import secrets
from typing import Protocol

import msgspec
from aiohttp import web

from autoscaler.model import kinds
from autoscaler.model.kinds import Kind, condition_of
from autoscaler.shadow import ties
from autoscaler.shadow.config import ASK_PATH
from autoscaler.shadow.view import ShadowView

SERVED = (
    kinds.POD,
    kinds.NODE,
    kinds.NAMESPACE,
    kinds.SERVICE,
    kinds.REPLICATION_CONTROLLER,
    kinds.REPLICA_SET,
    kinds.STATEFUL_SET,
    kinds.VOLUME,
    kinds.CLAIM,
    kinds.STORAGE_CLASS,
    kinds.CSI_NODE,
    kinds.CSI_DRIVER,
    kinds.STORAGE_CAPACITY,
    kinds.ATTACHMENT,
    kinds.RESOURCE_CLAIM,
    kinds.RESOURCE_SLICE,
    kinds.DEVICE_CLASS,
)
_BY_PATH = {kind.path(): kind for kind in SERVED}
_JSON = {"Content-Type": "application/json"}


class Listener(Protocol):
    """Hears what the scheduler decides. Pods go by name alone, which is unique in the view."""

    def bound(self, pod: str, node: str) -> bool: ...
    def refused(self, pod: str, message: str) -> None: ...
    def filtered(self, pod: str, nodes: list[str]) -> None: ...


def _reply(body: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, headers=_JSON)


def _failure(status: int, reason: str) -> web.Response:
    return _reply({"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": reason, "code": status}, status)


async def _never() -> web.StreamResponse:
    return await asyncio.Future[web.StreamResponse]()


class ShadowApi:
    def __init__(self, view: ShadowView, listener: Listener) -> None:
        self._view = view
        self._listener = listener
        self.token = secrets.token_hex(24)
        # client-go sends no bearer token over plain HTTP, but it does send the password of a URL.
        self._authorization = b"Basic " + base64.b64encode(f"scheduler:{self.token}".encode())
        self._runner: web.ServerRunner | None = None
        self._handlers: set[asyncio.Task[object]] = set()
        self._stopping = False
        self.port = 0

    @property
    def url(self) -> str:
        return f"http://scheduler:{self.token}@127.0.0.1:{self.port}"

    async def start(self) -> None:
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.port = self._runner.addresses[0][1]

    async def stop(self) -> None:
        # Watches never end by themselves, and must not be left to aiohttp's shutdown timeout: a handler that ends
        # just as that timeout fires makes aiohttp log an InvalidStateError.
        self._stopping = True
        for handler in self._handlers:
            handler.cancel()
        await asyncio.gather(*self._handlers, return_exceptions=True)
        if runner := self._runner:
            self._runner = None
            await runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if self._stopping:
            return _failure(503, "ServiceUnavailable")
        handler = asyncio.current_task()
        assert handler is not None
        self._handlers.add(handler)
        try:
            return await self._answer(request)
        finally:
            self._handlers.discard(handler)

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        offered = request.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(offered, self._authorization):
            return _failure(401, "Unauthorized")
        if request.method == "GET":
            return await self._read(request)
        if "/events" in request.path and "/pods/" not in request.path:
            # The scheduler posts events one at a time and drops what piles up, so silence halves its requests.
            return await _never()
        try:
            return self._absorb(request.path, await request.content.read())
        except (msgspec.DecodeError, KeyError, TypeError):
            return _failure(400, "BadRequest")

    async def _read(self, request: web.BaseRequest) -> web.StreamResponse:
        kind, query = _BY_PATH.get(request.path), request.query
        if request.path.endswith("/secrets") or "/events.k8s.io/" in request.path:
            return _failure(404, "NotFound")
        if "sendInitialEvents" in query:
            return _failure(422, "Invalid")  # The client falls back to a list.
        if query.get("watch") == "true":
            return await self._watch(request, kind)
        # Which kinds the scheduler lists depends on its version. Of those that we do not keep, there are none.
        return web.Response(body=self._view.list(kind) if kind else b'{"items":[]}', headers=_JSON)

    async def _watch(self, request: web.BaseRequest, kind: Kind | None) -> web.StreamResponse:
        response = web.StreamResponse(headers=_JSON)
        await response.prepare(request)
        feed = self._view.feeds.get(kind) if kind else None
        while feed:
            await feed.ready.wait()
            feed.ready.clear()
            lines, feed.lines = feed.lines, []
            await response.write(b"".join(lines))
        return await _never()

    def _absorb(self, path: str, body: bytes) -> web.Response:
        *_, name, verb = path.split("/")
        if verb == "binding":
            node = msgspec.json.decode(body)["target"]["name"]
            return _reply({}, 201) if self._listener.bound(name, node) else _failure(404, "NotFound")
        if verb == "status" and "/pods/" in path:
            if message := condition_of(msgspec.json.decode(body), "PodScheduled").get("message"):
                self._listener.refused(name, message)
            return _reply({})
        if path == ASK_PATH:
            asked = msgspec.json.decode(body)
            self._listener.filtered(asked["Pod"]["metadata"]["name"], asked["NodeNames"])
            return _reply({"NodeNames": []})
        if path == ties.TIES_PATH:
            asked = msgspec.json.decode(body)
            return _reply(ties.points(asked["Pod"]["metadata"]["name"], asked["NodeNames"]))
        return _failure(403, "Forbidden")
