"""A pass-through in front of the real API server, which shows a test each request and lets it choose the moment."""

import asyncio
import json
import ssl
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from yarl import URL

_CHATTER = ("leases", "events", "configmaps")


@dataclass
class Call:
    method: str
    resource: str
    """Such as `nodes` or `pods/status`."""
    url: URL
    body: str
    status: int = 0

    @property
    def watch(self):
        return "watch" in self.url.query

    @property
    def scales(self):
        """Whether it is a write of the scaling controller."""
        return self.method != "GET" and self.resource not in _CHATTER and "dryRun" not in self.url.query


def _resource(path):
    parts = path.strip("/").split("/")
    parts = parts[2:] if parts[0] == "api" else parts[3:]
    if parts[:1] == ["namespaces"] and len(parts) > 2:
        parts = parts[2:]
    return "/".join(parts[0:3:2])


async def _nothing(call):
    pass


def write_kubeconfig(path, cluster, user):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
    }
    path.write_text(json.dumps(config))
    return path


class Relay:
    def __init__(self, server, tls=None):
        self.calls = []
        self.before = self.after = _nothing
        """Awaited with the Call before it is passed on, and before its answer is. `after` may return True to cut it."""
        self.answers = {}
        """By resource, an async function that gets the Call and returns a response in the server's place, or None."""
        self._open_watches = []
        self._server, self._tls = server, tls
        self._generation = 0

    async def __aenter__(self):
        trust = ssl.create_default_context(cafile=self._server.certificate)
        connector = aiohttp.TCPConnector(limit=0, ssl=trust)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self._port = self._runner.addresses[0][1]
        self.url = f"http{'s' if self._tls else ''}://127.0.0.1:{self._port}"
        self.kubeconfig = self.kubeconfig_with(self._server.token)
        return self

    async def __aexit__(self, *_):
        await self._session.close()
        await self._runner.cleanup()

    def kubeconfig_with(self, token):
        return write_kubeconfig(self._server.folder / f"relay-{self._port}", {"server": self.url}, {"token": token})

    def silence_open_watches(self):
        """They stay connected and deliver nothing more, as behind a load balancer that has lost its backend."""
        self._generation += 1

    def cut_watches(self, resource):
        for watched, request in self._open_watches:
            if watched == resource and request.transport:
                request.transport.abort()

    def fail(self, resource, how):
        """Until it is taken out of `answers`. `how` is a status, `hang`, or `event` for an error inside each watch."""

        async def answer(call):
            if how == "hang":
                await asyncio.Event().wait()
            status = {"kind": "Status", "message": "out of order", "code": 500 if how == "event" else how}
            if how != "event":
                return web.json_response(status, status=how)
            return web.Response(text=json.dumps({"type": "ERROR", "object": status}) + "\n") if call.watch else None

        self.answers[resource] = answer
        self.cut_watches(resource)

    def lists(self):
        return [call for call in self.calls if call.method == "GET" and not call.watch]

    def writes(self):
        """The scaling controller's writes that took effect, each as its resource and a count: `nodes 2`."""
        seen, names = Counter(), []
        for call in self.calls:
            if call.scales and 200 <= call.status < 300:
                seen[call.resource] += 1
                names.append(f"{call.resource} {seen[call.resource]}")
        return names

    async def _handle(self, request):
        call = Call(request.method, _resource(request.path), request.rel_url, await request.text())
        self.calls.append(call)
        await self.before(call)
        generation = self._generation
        if (instead := await self.answers.get(call.resource, _nothing)(call)) is not None:
            call.status = instead.status
            return instead
        if call.watch:
            self._open_watches.append((call.resource, request))
        headers = {name: value for name, value in request.headers.items() if name not in ("Host", "Content-Length")}
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        with suppress(aiohttp.ClientError, ConnectionError):
            url = self._server.url + request.raw_path
            async with self._session.request(request.method, url, headers=headers, data=call.body or None) as answer:
                call.status = answer.status
                if not await self.after(call):
                    response.set_status(answer.status)
                    await response.prepare(request)
                    async for chunk in answer.content.iter_any():
                        if generation == self._generation:
                            await response.write(chunk)
                    if generation == self._generation:
                        return response
        if generation != self._generation:
            await asyncio.Event().wait()
        if request.transport:
            request.transport.abort()
        return response
