"""The part of a kubelet that forwards a port, so that requests go through the real API server to a daemon."""

import asyncio
import ssl
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import trustme
from aiohttp import web

from autoscaler.model import kinds
from autoscaler.sandbox.builders import make, pod_template
from autoscaler.sandbox.control_plane import free_port
from tests.support import eventually

PORT = 8099


@asynccontextmanager
async def daemons_in_pods(sandbox, node, daemons):
    """Makes a pod on the node for each of `daemons`, by name. None stands for one that does not listen."""

    async def forward(request):
        assert request.query["port"] == str(PORT)
        socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await socket.prepare(request)
        for channel in (0, 1):
            await socket.send_bytes(bytes([channel]) + PORT.to_bytes(2, "little"))
        question = await socket.receive_bytes()
        if daemon := daemons[request.match_info["pod"]]:
            reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(daemon.url).port)
            writer.write(question[1:])
            while piece := await reader.read(500):
                await socket.send_bytes(b"\0" + piece)
            writer.close()
        else:
            await socket.send_bytes(b"\1connection refused")
        await socket.close()
        return socket

    app, tls, port = web.Application(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), free_port()
    app.router.add_get("/portForward/kube-system/{pod}", forward)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    status = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
    }
    await sandbox.target.patch(kinds.NODE, None, node, {"status": status}, subresource="status")
    for name in daemons:
        spec = pod_template("daemon", "10m", nodeName=node)["spec"]
        spec["containers"][0]["ports"] = [{"containerPort": PORT}]
        labels = {"app": "daemon", "app.kubernetes.io/name": "shadowscale"}
        await sandbox.target.create(kinds.POD, make(kinds.POD, name, "kube-system", meta={"labels": labels}, spec=spec))
    await eventually(lambda: [pod["status"]["phase"] for pod in sandbox.pods("daemon")] == ["Running"] * len(daemons))
    try:
        yield
    finally:
        await runner.cleanup()
