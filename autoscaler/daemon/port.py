"""The daemon's HTTP port. Whatever its clients do, they get only a bounded share of our files and of our log."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, cast

import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from autoscaler.model.errors import InputError

_log = structlog.get_logger()

HEAD_TIME = 5.0
"""For a request's head to arrive, from the start of its connection or the end of the last answer."""
MOST_CONNECTIONS = 64
# Enough to fetch a long history through a slow port-forward.
_ANSWER_TIME = 10 * 60.0
_LOG_PAUSE = 10.0
# Each of these is an open file before we hear of it. The others wait in the kernel's queue, which takes no files.
_ACCEPTED_AT_ONCE = 16


@asynccontextmanager
async def listening(app: web.Application, address: str) -> AsyncIterator[str]:
    """Yields the address, with the port that was chosen if it named 0."""
    host, colon, port = address.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 2**16):
        raise InputError(f"--address: {address!r} is not HOST:PORT (such as 127.0.0.1:8085 or :8085)")
    app.middlewares.insert(0, _note_request)
    loop = asyncio.get_running_loop()  # noqa: TID251  (Sockets never run in virtual time.)
    runner, clients = web.AppRunner(app, shutdown_timeout=1), _Clients(loop)
    async with AsyncExitStack() as stack:
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            server = await loop.create_server(
                lambda: _Connection(runner, clients), host.strip("[]") or None, int(port), backlog=_ACCEPTED_AT_ONCE
            )
        except OSError as error:
            raise InputError(f"--address: cannot listen on {address}: {error.strerror}") from None
        stack.callback(server.close)
        for listener in server.sockets:  # asyncio takes `backlog` for the length of that queue, too.
            with listener.dup() as same:
                same.listen(1024)
        yield f"{host}:{server.sockets[0].getsockname()[1]}"


@web.middleware
async def _note_request(request: web.Request, handler: Handler) -> web.StreamResponse:
    cast(_Connection, request.protocol).begin_answer()
    return await handler(request)


class _Clients:
    """What all connections share."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.open: set[_Connection] = set()
        self._quiet_until, self._not_logged = -math.inf, 0

    def admit(self, connection: "_Connection") -> None:
        """At the cap, the one that has been idle for longest makes room. If none is idle, the slowest answer does."""
        if len(self.open) >= MOST_CONNECTIONS:
            oldest = min(self.open, key=lambda each: (not each.is_idle, each.deadline))
            oldest.drop(f"closed, since {MOST_CONNECTIONS} connections are open")
        self.open.add(connection)

    def complain(self, peer: str, cause: str, trace: BaseException | None = None) -> None:
        """With a `trace`, the fault is our own."""
        now = self.loop.time()
        if now < self._quiet_until:
            self._not_logged += 1
            return
        if trace:
            _log.error("a route failed", peer=peer, cause=cause, not_logged=self._not_logged, exc_info=trace)
        else:
            _log.warning("bad request", peer=peer, cause=cause, not_logged=self._not_logged)
        self._quiet_until, self._not_logged = now + _LOG_PAUSE, 0


class _Connection(web.RequestHandler):
    """It is either idle, which includes a request that is half sent, or being answered. Both have a deadline."""

    def __init__(self, runner: web.AppRunner, clients: _Clients) -> None:
        assert runner.server
        # No route reads a body, so none is waited for or unpacked.
        settings: dict[str, Any] = {"access_log": None, "lingering_time": 0, "auto_decompress": False}
        super().__init__(runner.server, loop=clients.loop, **settings)
        self.is_idle, self.deadline = True, math.inf
        self._clients, self._has_begun_a_head = clients, False
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        # aiohttp lets go of the transport when it closes it, but the file stays open until the client has read all.
        self._socket = cast(asyncio.Transport, transport)
        self._peer = str((transport.get_extra_info("peername") or ("",))[0])
        self._clients.admit(self)
        self._enter(is_idle=True)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._has_begun_a_head |= self.is_idle and bool(data)
        super().data_received(data)

    def begin_answer(self) -> None:
        self._enter(is_idle=False)

    async def finish_response(self, *args: Any, **kwargs: Any) -> tuple[web.StreamResponse, bool]:
        try:
            return await super().finish_response(*args, **kwargs)
        finally:
            self._enter(is_idle=True)

    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: BaseException | None = None, message: str | None = None
    ) -> web.StreamResponse:
        if isinstance(exc, HttpProcessingError):  # Its text would quote whatever the client sent.
            self._clients.complain(self._peer, type(exc).__name__)
        return super().handle_error(request, status, exc, message)

    def log_exception(self, *_: Any, **details: Any) -> None:
        if not isinstance(error := details.get("exc_info"), HttpProcessingError):
            self._clients.complain(self._peer, type(error).__name__, trace=error)

    def drop(self, cause: str) -> None:
        if cause:
            self._clients.complain(self._peer, cause)
        self._forget()
        self._socket.abort()

    def _enter(self, *, is_idle: bool) -> None:
        if self not in self._clients.open:
            return
        if self._timer:
            self._timer.cancel()
        self._timer = self._clients.loop.call_later(HEAD_TIME if is_idle else _ANSWER_TIME, self._expire)
        self.is_idle, self.deadline, self._has_begun_a_head = is_idle, self._timer.when(), False

    def _expire(self) -> None:
        self.drop(f"its head did not arrive within {HEAD_TIME:.0f} s" if self._has_begun_a_head else "")

    def _forget(self) -> None:
        self._clients.open.discard(self)
        if self._timer:
            self._timer.cancel()
