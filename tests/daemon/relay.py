"""A pass-through in front of the real API server, which shows a test each request and lets it choose the moment."""

import ssl
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
import yaml
from aiohttp import web

_CHATTER = ("leases", "events", "configmaps")


@dataclass
class Call:
    method: str
    resource: str
    """Such as `nodes` or `pods/status`."""
    watch: bool
    body: str
    status: int = 0

    @property
    def scales(self):
        """Whether it is a write of the scaling controller."""
        return self.method != "GET" and self.resource not in _CHATTER


def _resource(path):
    parts = path.strip("/").split("/")
    parts = parts[2:] if parts[0] == "api" else parts[3:]
    if parts[:1] == ["namespaces"] and len(parts) > 2:
        parts = parts[2:]
    return "/".join(parts[0:3:2])


async def _nothing(call):
    pass


class Relay:
    def __init__(self, server):
        self.calls = []
        self.before = self.after = _nothing
        """Awaited with the Call before it is passed on, and before its answer is. `after` may return True to cut it."""
        self._server = server
        self._tls = ssl.create_default_context(cafile=server.certificate)

    async def __aenter__(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls), timeout=aiohttp.ClientTimeout()
        )
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        port = self._runner.addresses[0][1]
        config = yaml.safe_load(self._server.kubeconfig.read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{port}"}
        self.kubeconfig = self._server.folder / f"relay-{port}"
        self.kubeconfig.write_text(yaml.safe_dump(config))
        return self

    async def __aexit__(self, *_):
        await self._session.close()
        await self._runner.cleanup()

    def writes(self):
        """The scaling controller's writes that took effect, each as its resource and a count: `nodes 2`."""
        seen, names = Counter(), []
        for call in self.calls:
            if call.scales and 200 <= call.status < 300:
                seen[call.resource] += 1
                names.append(f"{call.resource} {seen[call.resource]}")
        return names

    async def _handle(self, request):
        call = Call(request.method, _resource(request.path), "watch" in request.query, await request.text())
        self.calls.append(call)
        await self.before(call)
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type") if name in request.headers}
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        with suppress(aiohttp.ClientError, ConnectionError):
            url = self._server.url + request.raw_path
            async with self._session.request(request.method, url, headers=headers, data=call.body or None) as answer:
                call.status = answer.status
                if not await self.after(call):
                    response.set_status(answer.status)
                    await response.prepare(request)
                    async for chunk in answer.content.iter_any():
                        await response.write(chunk)
                    return response
        if request.transport:
            request.transport.abort()
        return response
