"""The daemon's port keeps its reports from other hosts, and no client can starve the daemon through it."""

import asyncio
import json
import resource
import socket
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import aiohttp
import pytest
from aiohttp import web
from structlog.testing import capture_logs

from autoscaler.daemon import port
from tests.daemon.harness import QUICK, logged
from tests.support import eventually, sample

HALF = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nX-Rest:"
WHOLE = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
MALFORMED = (
    b"\x16\x03\x01 hello\r\n\r\n",
    b"GET / HTTP/1.1\r\nHost: x\r\nX: " + b"a" * 20_000 + b"\r\n\r\n",
    b"GET http://[::1 HTTP/1.1\r\nHost: x\r\n\r\n",
    b"GET http://localhost:port/ HTTP/1.1\r\nHost: x\r\n\r\n",
    b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: -1\r\n\r\n",
    b"POST / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
)


def is_closed(connection):
    connection.setblocking(False)
    try:
        while connection.recv(65536):
            pass
    except BlockingIOError:
        return False
    except ConnectionError:
        pass
    return True


def send(stack, number, data):
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", number), timeout=10))
    with suppress(ConnectionError):
        connection.sendall(data)
    return connection


async def test_bad_and_half_sent_requests_stop_neither_probes_nor_buying(sandbox, start_daemon):
    await sandbox.add_pool("p")
    daemon = await start_daemon(*QUICK)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (256, 256))
    number = urlsplit(daemon.url).port
    with ExitStack() as stack:
        bad = [send(stack, number, request) for request in MALFORMED]
        await eventually(lambda: all(map(is_closed, bad)))
        waiting = [send(stack, number, HALF) for _ in range(300)]
        assert (await daemon.get("/healthz"))[0] == 200
        assert all(map(is_closed, waiting[: -port.MOST_CONNECTIONS]))
        await sandbox.deploy("web", 1)
        await sandbox.wait_for_pods("web", 1)
        await eventually(lambda: all(map(is_closed, waiting)), timeout=15)
    assert all(json.loads(line)["level"] != "error" for line in daemon.log.splitlines())
    assert 1 <= len(logged(daemon, "bad request")) <= 2


@pytest.mark.parametrize(("flags", "status"), sample([((), 403), (("--expose-reports",), 200)], quick=[0]))
async def test_other_hosts_get_only_metrics_and_probes(sandbox, start_daemon, flags, status):
    daemon = await start_daemon(*QUICK, *flags)
    reports = ("/", "/?since=0", "/plan", "/decisions", "/history", "/settings")
    public = ("/metrics", "/healthz", "/health-check", "/readyz")

    async def statuses(source):
        async with aiohttp.ClientSession(daemon.url, connector=aiohttp.TCPConnector(local_addr=(source, 0))) as client:
            headers = {"X-Forwarded-For": "127.0.0.1"}
            return {path: (await client.head(path, headers=headers)).status for path in (*reports, *public)}

    async def is_all_served_locally():
        return set((await statuses("127.0.0.1")).values()) == {200}

    await eventually(is_all_served_locally)
    # The address from which a sidecar passes on the requests of other hosts.
    assert await statuses("127.0.0.6") == dict.fromkeys(reports, status) | dict.fromkeys(public, 200)


async def test_only_idle_connections_are_closed_and_the_oldest_first(monkeypatch):
    monkeypatch.setattr(port, "HEAD_TIME", 1.0)
    monkeypatch.setattr(port, "MOST_CONNECTIONS", 3)
    app, asked, may_answer = web.Application(), asyncio.Event(), asyncio.Event()

    async def slow(_):
        asked.set()
        await may_answer.wait()
        return web.Response(text="at last")

    app.router.add_get("/healthz", slow)
    with ExitStack() as stack, capture_logs() as logs:
        async with port.listening(app, "127.0.0.1:0") as address:
            number = int(address.rpartition(":")[2])
            answered = send(stack, number, WHOLE)
            await asked.wait()
            oldest, silent, trickling = (send(stack, number, data) for data in (b"", b"", HALF))

            def trickle_is_cut_off():
                with suppress(ConnectionError):
                    trickling.send(b"a")
                return is_closed(trickling)

            await eventually(lambda: is_closed(oldest))
            assert not any(map(is_closed, (answered, silent, trickling)))
            await eventually(trickle_is_cut_off, timeout=5)
            assert (is_closed(silent), is_closed(answered)) == (True, False)
            may_answer.set()
            assert b"at last" in await asyncio.get_running_loop().sock_recv(answered, 4096)
            answered.send(HALF)  # The next request has the same time.
            await eventually(lambda: is_closed(answered), timeout=5)
    assert [entry["cause"] for entry in logs] == ["closed, since 3 connections are open"]
