"""Passes requests through to a real API server, so that a test can count them, cut them or make them go silent."""

import asyncio
import json
import ssl
from contextlib import suppress

import aiohttp
from aiohttp import web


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
    def __init__(self, server, folder, tls=None):
        self.requests = []
        self.cut_answers = False
        self._server, self._folder, self._tls = server, folder, tls
        self._upstream_tls = ssl.create_default_context(cafile=server.certificate)
        self._generation = 0

    async def __aenter__(self):
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self._runner = web.ServerRunner(web.Server(self._pass, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.url = f"http{'s' if self._tls else ''}://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._session.close()

    def kubeconfig(self, token=""):
        return write_kubeconfig(self._folder / "relayed", {"server": self.url}, {"token": token or self._server.token})

    def silence_open_watches(self):
        """They stay connected and deliver nothing more, as behind a load balancer that has lost its backend."""
        self._generation += 1

    def lists(self):
        return [url for method, url in self.requests if method == "GET" and "watch" not in url.query]

    async def _pass(self, request):
        self.requests.append((request.method, request.rel_url))
        generation = self._generation
        headers = {name: value for name, value in request.headers.items() if name != "Host"}
        response = web.StreamResponse()
        with suppress(aiohttp.ClientError, ConnectionError):
            async with self._session.request(
                request.method,
                self._server.url + request.raw_path,
                headers=headers,
                data=await request.read() or None,
                ssl=self._upstream_tls,
            ) as answer:
                if self.cut_answers:
                    request.transport.abort()
                response.set_status(answer.status)
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    if generation == self._generation:
                        await response.write(chunk)
        if generation != self._generation:
            await asyncio.Event().wait()
        if not response.prepared and request.transport:
            request.transport.abort()
        return response
