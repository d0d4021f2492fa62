"""Asks a pod's port for one page through the API server, as `kubectl port-forward` would let us."""

import asyncio
import io
from http.client import HTTPException, HTTPResponse
from typing import Any, cast

from autoscaler.kube.client import Client
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import POD

# Each message begins with the number of its channel. The first one on each channel only repeats the port.
_PROTOCOL = "v4.channel.k8s.io"
_DATA, _ERRORS = 0, 1
_PATIENCE = 30.0


class _Received(io.BytesIO):
    """What `HTTPResponse` takes for a socket."""

    def makefile(self, _mode: str) -> io.BytesIO:
        return self


async def get_from_pod(client: Client, namespace: str, pod: str, port: int, path: str) -> tuple[int, bytes]:
    """The status and the body."""
    where = f"port {port} of pod {namespace}/{pod}"
    channels = {_DATA: bytearray(), _ERRORS: bytearray()}
    try:
        async with (
            asyncio.timeout(_PATIENCE),
            client.websocket(f"{POD.path(namespace, pod)}/portforward", {"ports": str(port)}, _PROTOCOL) as socket,
        ):
            await socket.send_bytes(bytes([_DATA]) + f"GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
            async for message in socket:
                if isinstance(message.data, bytes) and message.data and message.data[0] in channels:
                    channels[message.data[0]] += message.data[1:]
        if error := channels[_ERRORS][2:]:
            raise ClusterError(f"{where}: {error.decode(errors='replace')}")
        response = HTTPResponse(cast(Any, _Received(channels[_DATA][2:])))
        response.begin()
        return response.status, response.read()
    except (TimeoutError, HTTPException) as error:
        raise ClusterError(f"{where} gave no whole answer: {error!r}") from None
