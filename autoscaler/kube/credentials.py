"""Where an API server is, which is fixed at the start, and how to prove who we are, which is kept up to date."""

import asyncio
import base64
import math
import ssl
import tempfile
import time
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import structlog

from autoscaler.kube import plugins
from autoscaler.kube.kubeconfig import IN_CLUSTER, Context, current_context, read_again, save_auth_provider
from autoscaler.kube.proxies import is_socks, proxy_for
from autoscaler.model.errors import ClusterError, InputError
from autoscaler.model.kinds import Obj, get_path

__all__ = ["IN_CLUSTER", "SERVICE_ACCOUNT", "Access", "Credentials"]

_log = structlog.get_logger()

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_RELOAD_AFTER = 30.0
_RENEW_AHEAD = 60.0
# Every watch is refused at once, and one run of the plugin serves them all.
_PAUSE_BETWEEN_RUNS = 10.0
# While the last credentials are good, a slow plugin must not hold up requests, least of all the Lease's.
_WAIT_FOR_RELOAD = 2.0


@dataclass(frozen=True)
class Access:
    tls: ssl.SSLContext
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    expires: float


class Credentials:
    """Stays with the context that was current when it was made, whatever happens to the kubeconfig."""

    def __init__(self, kubeconfig: Path | None) -> None:
        self._context = current_context(kubeconfig, SERVICE_ACCOUNT)
        cluster = self._context.cluster
        server = str(cluster["server"]).rstrip("/")
        self.server = server if "://" in server else f"https://{server}"
        self.server_name: str | None = cluster.get("tls-server-name")
        self.namespace = self._context.namespace
        try:
            self.proxy = proxy_for(self.server, cluster.get("proxy-url"))
        except InputError as error:
            raise InputError(f"{self._context.file}: {error}") from None
        self.problem = ""
        """Why the last reload gave no new credentials."""
        self._access: Access | None = None
        self._first_load = asyncio.Lock()
        self._reload: asyncio.Task[None] | None = None
        self._reload_started = self._reload_ended = -math.inf
        self._issued = plugins.Issued()
        self._issued_for: Obj | None = None
        self._last_run = -math.inf

    async def access(self, refused: Access | None = None) -> Access:
        """`refused` is what the server has just turned down."""
        async with self._first_load:
            if self._access is None:
                self._access = await self._access_from(self._context, refused=False)
                self._reload_ended = time.monotonic()
                return self._access
        is_refused = self._access is refused
        is_useless = is_refused or time.time() >= self._access.expires
        if self._reload is None or self._reload.done():
            if not is_refused and time.monotonic() < self._reload_ended + _RELOAD_AFTER:
                return self._access
            # A task of its own, so that a caller's deadline does not end a plugin that others wait for.
            self._reload = asyncio.create_task(self._load_again(is_refused), name="reload credentials")
            self._reload_started = time.monotonic()
        patience = max(0.0, self._reload_started + _WAIT_FOR_RELOAD - time.monotonic())
        await asyncio.wait([self._reload], timeout=None if is_useless else patience)
        return self._access

    def reload_soon(self) -> None:
        self._reload_ended = -math.inf

    async def close(self) -> None:
        if self._reload and self._reload.cancel():
            await asyncio.wait([self._reload])

    async def _load_again(self, refused: bool) -> None:
        problem = ""
        try:
            context = await asyncio.to_thread(read_again, self._context)
        except InputError as error:  # It is another cluster's by now, or was caught in the middle of its rotation.
            context, problem = self._context, str(error)
        try:
            self._access = await self._access_from(context, refused)
        except (InputError, ClusterError) as error:
            problem = str(error)
        # Only the daemon configures a log. Without one, the line would land in a command's output.
        if problem and problem != self.problem and structlog.is_configured():
            _log.warning("keeping the server and the last credentials", server=self.server, cause=problem)
        self.problem, self._reload_ended = problem, time.monotonic()

    async def _access_from(self, context: Context, refused: bool) -> Access:
        cluster, user = context.cluster, context.user
        issued = await self._issue(context, refused) if plugins.is_needed(user) else plugins.Issued()
        try:
            tls = await asyncio.to_thread(
                _tls,
                _decoded(cluster, "certificate-authority-data"),
                issued.certificate or _decoded(user, "client-certificate-data"),
                issued.key or _decoded(user, "client-key-data"),
                bool(cluster.get("insecure-skip-tls-verify")),
                self.server_name if is_socks(self.proxy) else None,
            )
            access = Access(tls, _headers(user, issued.token), issued.expires)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"{context.file}: cannot use the credentials: {error}") from None
        self._context = context
        return access

    async def _issue(self, context: Context, refused: bool) -> plugins.Issued:
        user = context.user
        if user == self._issued_for:
            if refused:
                is_due = time.monotonic() >= self._last_run + _PAUSE_BETWEEN_RUNS
            else:
                is_due = time.time() >= self._issued.expires - _RENEW_AHEAD
            if not is_due:
                return self._issued
            if self._issued.auth_provider:  # Its tokens are newer than those of a file that we cannot write.
                user = user | {"auth-provider": self._issued.auth_provider}
        try:
            self._issued, self._issued_for = await plugins.issue(context.cluster, user), context.user
        finally:
            self._last_run = time.monotonic()
        if (renewed := self._issued.auth_provider) and renewed != user["auth-provider"]:
            await asyncio.to_thread(save_auth_provider, context, renewed)
        return self._issued


def _decoded(entry: Obj, key: str) -> str:
    return base64.b64decode(entry.get(key) or "").decode()


def _headers(user: Obj, issued_token: str) -> tuple[tuple[str, str], ...]:
    token = issued_token or user.get("token") or get_path(user, "auth-provider", "config", "id-token")
    if token and not str(token).strip().isprintable():
        raise ValueError("the token has a line break or another control character in it")
    headers = [("Authorization", f"Bearer {str(token).strip()}")] if token else []
    headers += [("Impersonate-User", user["as"])] if user.get("as") else []
    return (*headers, *(("Impersonate-Group", group) for group in user.get("as-groups") or ()))


class _Tls(ssl.SSLContext):
    server_name: str | None = None
    """Replaces the URL's host. The SOCKS connector has no other way to learn of `tls-server-name`."""

    def wrap_bio(self, *args: Any, **settings: Any) -> ssl.SSLObject:
        if self.server_name:
            settings["server_hostname"] = self.server_name
        return super().wrap_bio(*args, **settings)


@lru_cache(maxsize=4)  # Connections are pooled by context, so equal files must give the same one.
def _tls(authority: str, certificate: str, key: str, insecure: bool, server_name: str | None) -> ssl.SSLContext:
    context = _Tls(ssl.PROTOCOL_TLS_CLIENT)
    context.server_name = server_name
    if insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif authority:
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Go trusts an intermediate CA that stands alone.
        context.load_verify_locations(cadata=authority)
    else:
        context.load_default_certs()
    if certificate:
        with tempfile.NamedTemporaryFile("w") as file:  # OpenSSL takes a key only from a file.
            file.write(f"{certificate}\n{key}")
            file.flush()
            context.load_cert_chain(file.name, password="")
    return context
