"""Reads and writes one API server's objects as raw JSON.

A read is tried again when the fault may pass. A write is sent again only when the server has said that it was not
applied: after a timeout or a cut connection the caller must read back and decide again.
"""

import asyncio
import builtins
import itertools
import re
import socket
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, Self, TypedDict, cast

import aiohttp
import msgspec

from autoscaler.kube.credentials import Credentials
from autoscaler.kube.proxies import is_socks
from autoscaler.model import kinds
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import Kind, Obj, get_path

PAGE_SIZE = 500
ATTEMPTS = 4
_JSON = "application/json"
_MERGE_PATCH = "application/merge-patch+json"

Params = Mapping[str, str | int | None]


class _Page(TypedDict, total=False):
    metadata: Obj
    items: list[msgspec.Raw] | None


class ApiError(ClusterError):
    """The API server answered, and refused."""

    def __init__(
        self, status: int, message: str, *, reason: str = "", causes: Iterable[str] = (), retry_after: float = 0.0
    ) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.causes = tuple(causes)
        """The reasons of the Status's `details.causes`, such as `DisruptionBudget`."""
        self.retry_after = retry_after


def lacks_permission(error: Exception) -> bool:
    """Admission rules and namespaces on their way out answer 403 too, but not in the authorizer's words."""
    return isinstance(error, ApiError) and error.status == 403 and bool(re.search(r"cannot \w+ resource", str(error)))


class Client:
    def __init__(self, credentials: Credentials) -> None:
        self.write_guard: Callable[[], None] | None = None
        """Called just before each attempt of a write leaves. It raises to stop the write."""
        self.namespace = credentials.namespace
        """That of the kubeconfig's context, or of the service account."""
        self._credentials = credentials
        self._session: aiohttp.ClientSession | None = None

    @classmethod
    def connect(cls, kubeconfig: Path | None) -> Self:
        """Without a file: `$KUBECONFIG`, else the pod's service account, else `~/.kube/config`."""
        return cls(Credentials(kubeconfig))

    def twin(self) -> Self:
        """A client of the same server with its own `write_guard`. Connecting anew could find another context."""
        return type(self)(self._credentials)

    async def __aenter__(self) -> Self:
        await self._credentials.access()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._credentials.close()
        if self._session:
            await self._session.close()

    async def version(self) -> str:
        """The server's minor version, such as `1.34`."""
        found = re.search(r"\d+\.\d+", (await self.request("GET", "/version")).get("gitVersion", ""))
        return found[0] if found else ""

    async def get(self, kind: Kind, namespace: str | None, name: str) -> Obj:
        return await self.request("GET", kind.path(namespace, name))

    async def pages(
        self, kind: Kind, namespace: str | None = None, *, label_selector: str = "", field_selector: str = ""
    ) -> AsyncIterator[Obj]:
        """One consistent list, a page at a time. Raises status 410 if the server forgets it half way."""
        params = {"limit": str(PAGE_SIZE), "labelSelector": label_selector, "fieldSelector": field_selector}
        typed = {"apiVersion": kind.api_version, "kind": kind.name}
        while True:
            page = await self.request("GET", kind.path(namespace), params=params, timeout=90, shape=_Page)
            # Decoded one by one: the memory that a whole page takes is never given back once the cache lies in it.
            page["items"] = (typed | msgspec.json.decode(item) for item in page.get("items") or ())
            yield page
            if not (more := get_path(page, "metadata", "continue")):
                return
            params["continue"] = more

    async def list(
        self, kind: Kind, namespace: str | None = None, *, label_selector: str = "", field_selector: str = ""
    ) -> builtins.list[Obj]:
        pages = self.pages(kind, namespace, label_selector=label_selector, field_selector=field_selector)
        return [obj async for page in pages for obj in page["items"]]

    async def create(self, kind: Kind, obj: Obj) -> Obj:
        path = kind.path(get_path(obj, "metadata", "namespace", default="default"))
        return await self.request("POST", path, {"apiVersion": kind.api_version, "kind": kind.name, **obj})

    async def update(self, kind: Kind, obj: Obj, *, subresource: str = "") -> Obj:
        """Replace a whole object. Never pass one from a Snapshot: those are trimmed."""
        path = _path(kind, obj["metadata"].get("namespace"), obj["metadata"]["name"], subresource)
        return await self.request("PUT", path, {"apiVersion": kind.api_version, "kind": kind.name, **obj})

    async def patch(self, kind: Kind, namespace: str | None, name: str, patch: Obj, *, subresource: str = "") -> Obj:
        """A JSON merge patch. With `metadata.resourceVersion` in it, a changed object gives status 409."""
        return await self.request("PATCH", _path(kind, namespace, name, subresource), patch)

    async def delete(
        self,
        kind: Kind,
        namespace: str | None,
        name: str,
        *,
        uid: str = "",
        resource_version: str = "",
        grace_period: int | None = None,
    ) -> Obj:
        options = _delete_options(grace_period, uid=uid, resourceVersion=resource_version)
        return await self.request("DELETE", kind.path(namespace, name), options)

    async def evict(
        self, namespace: str, name: str, *, uid: str = "", resource_version: str = "", grace_period: int | None = None
    ) -> None:
        """Status 429 is raised at once, since a disruption budget may be its cause."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": namespace, "name": name},
            "deleteOptions": _delete_options(grace_period, uid=uid, resourceVersion=resource_version),
        }
        await self.request("POST", _path(kinds.POD, namespace, name, "eviction"), eviction, attempts=1)

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        params: Params | None = None,
        content_type: str = "",
        timeout: float = 30.0,
        attempts: int = ATTEMPTS,
        shape: Any = Obj,
    ) -> Obj:
        """`timeout` holds for each attempt."""
        headers = {"Content-Type": content_type or (_MERGE_PATCH if method == "PATCH" else _JSON)}
        data = None if body is None else msgspec.json.encode(body)
        deadline = aiohttp.ClientTimeout(timeout, sock_connect=10)
        for attempt in itertools.count(1):
            try:
                async with self._send(method, path, params, headers, data, deadline) as response:
                    return _decode(await response.read(), path, shape)
            except ClusterError as error:
                status, wait = (error.status, error.retry_after) if isinstance(error, ApiError) else (503, 0.0)
                if attempt >= attempts or not (status == 429 or (method == "GET" and status >= 500)):
                    raise
            await asyncio.sleep(min(wait, 30) or 0.1 * 2**attempt)
        raise AssertionError("unreachable")

    @asynccontextmanager
    async def stream(self, path: str, params: Params) -> AsyncIterator[AsyncGenerator[Obj, None]]:
        """Open a watch, and give its events. The caller sets the deadline for each."""
        timeout = aiohttp.ClientTimeout(sock_connect=10)
        async with self._send("GET", path, params, {"Accept-Encoding": "identity"}, None, timeout) as response:
            yield _events(response, path)

    @asynccontextmanager
    async def websocket(
        self, path: str, params: Mapping[str, str], protocol: str
    ) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        credentials, access = self._credentials, await self._credentials.access()
        with self._translated(f"GET {credentials.server}{path}"):
            async with self._opened().ws_connect(
                credentials.server + path,
                params=params,
                protocols=[protocol],
                headers=list(access.headers),
                ssl=access.tls,
                server_hostname=credentials.server_name,
                proxy=None if is_socks(credentials.proxy) else credentials.proxy,
            ) as connection:
                yield connection

    def _opened(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=self._connector(),
                headers={"Accept": _JSON, "User-Agent": "shadowscale"},
                middlewares=[self._fence],
            )
        return self._session

    @asynccontextmanager
    async def _send(
        self,
        method: str,
        path: str,
        params: Params | None,
        headers: dict[str, str],
        data: bytes | None,
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        credentials = self._credentials
        access = await credentials.access()
        for last_try in (False, True):
            with self._translated(f"{method} {credentials.server}{path}"):
                async with self._opened().request(
                    method,
                    credentials.server + path,
                    params={name: value for name, value in (params or {}).items() if value},
                    headers=[*access.headers, *headers.items()],
                    data=data,
                    timeout=timeout,
                    ssl=access.tls,
                    server_hostname=credentials.server_name,
                    proxy=None if is_socks(credentials.proxy) else credentials.proxy,
                    allow_redirects=False,
                ) as response:
                    if response.status < 300:
                        yield response
                        return
                    refusal = await _refusal(method, path, response)
            if refusal.status == 401 and last_try and credentials.problem:
                raise ApiError(401, f"{refusal}; there are no newer credentials: {credentials.problem}")
            if refusal.status != 401 or last_try:
                raise refusal
            access = await credentials.access(refused=access)

    def _connector(self) -> aiohttp.BaseConnector:
        if (proxy := self._credentials.proxy) and is_socks(proxy):
            from autoscaler.kube.socks import SocksConnector

            return SocksConnector(proxy)
        return aiohttp.TCPConnector(limit=0, socket_factory=_socket)

    async def _fence(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        if request.method == "GET":
            return await send(request)
        if self.write_guard:
            self.write_guard()
        # aiohttp would send a PUT or DELETE again on a cut connection, if it saw its own error.
        with self._translated(f"{request.method} {request.url}"):
            return await send(request)

    @contextmanager
    def _translated(self, action: str) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError) as error:
            if isinstance(error, aiohttp.ClientSSLError | ssl.SSLError):
                self._credentials.reload_soon()  # The CA bundle may have been rotated.
            cause = str(getattr(error, "os_error", None) or error) or "no answer in time"
            if isinstance(error, aiohttp.ClientConnectorCertificateError):
                cause = str(error.certificate_error)
            elif isinstance(error, aiohttp.ClientPayloadError):
                cause = "the connection was cut"
            elif isinstance(error, aiohttp.ClientHttpProxyError):  # Its own text shows the proxy's password.
                cause = f"the proxy answered {error.status} {error.message}"
            elif isinstance(error, aiohttp.ClientProxyConnectionError):
                cause = f"cannot reach the proxy {error.host}:{error.port}: {cause}"
            raise ClusterError(f"{action}: {cause}") from error


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """A socket that notices within half a minute when its peer has vanished."""
    sock = socket.socket(*address[:3])
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (("TCP_KEEPIDLE", 15), ("TCP_KEEPINTVL", 5), ("TCP_KEEPCNT", 3)):
        if hasattr(socket, option):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return sock


def _path(kind: Kind, namespace: str | None, name: str, subresource: str) -> str:
    return kind.path(namespace, name) + (f"/{subresource}" if subresource else "")


def _delete_options(grace_period: int | None, **preconditions: str) -> Obj:
    given = {name: value for name, value in preconditions.items() if value}
    options: Obj = {"preconditions": given} if given else {}
    return options if grace_period is None else options | {"gracePeriodSeconds": grace_period}


def _decode(data: bytes, path: str, shape: Any = Obj) -> Obj:
    try:
        return cast(Obj, msgspec.json.decode(data or b"{}", type=shape))
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise ClusterError(f"{path}: the answer is not a JSON object; is this an API server?") from None


async def _events(response: aiohttp.ClientResponse, path: str) -> AsyncGenerator[Obj, None]:
    rest = b""
    async for chunk in response.content.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in filter(None, lines):
            yield _decode(line, path)


async def _refusal(method: str, path: str, response: aiohttp.ClientResponse) -> ApiError:
    try:
        status = _decode(await response.read(), path)
    except ClusterError:
        status = {}
    wait = response.headers.get("Retry-After", "")
    return ApiError(
        response.status,
        f"{method} {path}: {response.status} {status.get('message') or response.reason}",
        reason=str(status.get("reason", "")),
        causes=[str(get_path(cause, "reason")) for cause in get_path(status, "details", "causes", default=())],
        retry_after=float(wait) if wait.isdecimal() else 0.0,
    )
