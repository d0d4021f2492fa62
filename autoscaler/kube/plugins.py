"""Has the `kubernetes` package run a kubeconfig's credential plugin or auth provider.

The package takes 20 MB, so it is imported only when a kubeconfig needs it. It blocks and sets no deadline, so it runs
in a thread that nothing waits for at exit.
"""

import asyncio
import logging
import math
import os
import signal
import ssl
import subprocess
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from autoscaler.model.errors import ClusterError, InputError
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.times import parse_time

DEADLINE = 120.0  # Long enough to sign in with a browser.
# The package does not tell when an auth provider's token expires, but renews one that has less than this left.
_ASK_AGAIN_AFTER = 300.0


@dataclass(frozen=True, repr=False)
class Issued:
    token: str = ""
    certificate: str = ""
    key: str = ""
    expires: float = math.inf
    auth_provider: Obj | None = None
    """The user's `auth-provider`, with any tokens that were renewed."""


def is_needed(user: Obj) -> bool:
    if user.get("exec"):
        return True
    config = get_path(user, "auth-provider", "config")
    has_fixed_token = user.get("token") or (get_path(config, "id-token") and not get_path(config, "refresh-token"))
    return bool(user.get("auth-provider")) and not has_fixed_token


async def issue(cluster: Obj, user: Obj) -> Issued:
    if user.get("exec"):
        who = f"the credential plugin {get_path(user, 'exec', 'command')}"
    else:
        who = f"the auth-provider {get_path(user, 'auth-provider', 'name')}"
    call = _Call(cluster, user)
    call.start()
    try:
        issued = await asyncio.wait_for(asyncio.wrap_future(call.result), DEADLINE)
    except TimeoutError:
        raise ClusterError(f"{who} gave no answer in {DEADLINE:.0f} s") from None
    except (FileNotFoundError, PermissionError, NotImplementedError) as error:
        hint = get_path(user, "exec", "installHint", default="")
        raise InputError(f"cannot run {who}: {error.args[-1]}. {hint}".strip()) from None
    except Exception as error:  # The package passes on the errors of all the libraries that it uses.
        raise ClusterError(f"{who} failed: {str(error).removeprefix('exec: ') or type(error).__name__}") from None
    finally:
        call.end()
    if not (issued.token or issued.certificate):
        raise ClusterError(f"{who} gave neither a token nor a certificate")
    return issued


class _Call(threading.Thread):
    """One call of the package, and the plugin that it starts."""

    def __init__(self, cluster: Obj, user: Obj) -> None:
        super().__init__(name="credential plugin", daemon=True)
        self.result: Future[Issued] = Future()
        self.result.set_running_or_notify_cancel()
        self._cluster, self._user = cluster, user
        self._lock, self._has_ended = threading.Lock(), False
        self._plugin: _Plugin | None = None

    def run(self) -> None:
        try:
            from kubernetes.config import exec_provider, kube_config

            # The package has no hook for the processes that it starts, and we must be able to end them.
            exec_provider.subprocess = kube_config.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": _popen})
            ask = _ask_plugin if self._user.get("exec") else _ask_auth_provider
            self.result.set_result(ask(self._cluster, self._user))
        except Exception as error:
            self.result.set_exception(error)

    def start_plugin(self, argv: list[str], settings: dict[str, Any]) -> "_Plugin":
        with self._lock:
            if self._has_ended:
                raise TimeoutError
            self._plugin = _Plugin(argv, settings)
            return self._plugin

    def end(self) -> None:
        with self._lock:
            self._has_ended = True
            if self._plugin and self._plugin.returncode is None:
                with suppress(OSError):  # On a terminal it has no process group of its own.
                    os.killpg(self._plugin.pid, signal.SIGKILL)
                self._plugin.kill()


class _Plugin(subprocess.Popen[str]):
    """Shares our standard error. The package would hide it, and with it the plugin's request to sign in."""

    def __init__(self, argv: list[str], settings: dict[str, Any]) -> None:
        # A process group of its own can be ended as a whole, but may not ask for a password on our terminal.
        streams = {"stdin": None} if os.isatty(0) else {"stdin": subprocess.DEVNULL, "process_group": 0}
        super().__init__(argv, **settings | streams | {"stderr": None})

    def communicate(self, *args: Any, **settings: Any) -> tuple[str, str]:
        return super().communicate(*args, **settings)[0], ""


def _popen(argv: list[str], **settings: Any) -> subprocess.Popen[str]:
    """A program that has both our library and the package gets the usual process for its own calls."""
    call = threading.current_thread()
    return call.start_plugin(argv, settings) if isinstance(call, _Call) else subprocess.Popen(argv, **settings)


def _ask_plugin(cluster: Obj, user: Obj) -> Issued:
    from kubernetes.config.exec_provider import ExecProvider
    from kubernetes.config.kube_config import ConfigNode

    # YAML reads `8080` or `true` as no string, and kubectl writes null for an empty list.
    plugin = user["exec"] | {
        "args": [str(arg) for arg in user["exec"].get("args") or ()],
        "env": [entry | {"value": str(entry.get("value", ""))} for entry in user["exec"].get("env") or ()],
    }
    provider = ExecProvider(ConfigNode("exec", plugin), None, ConfigNode("cluster", cluster))
    try:
        status = provider.run()
    except TypeError:
        raise ValueError("it did not print an ExecCredential") from None
    token, certificate, key, expiry = (
        str(get_path(status, name, default=""))
        for name in ("token", "clientCertificateData", "clientKeyData", "expirationTimestamp")
    )
    return Issued(token, certificate, key, parse_time(expiry) if expiry else math.inf)


def _ask_auth_provider(cluster: Obj, user: Obj) -> Issued:
    from kubernetes.client import Configuration
    from kubernetes.config.kube_config import KubeConfigLoader
    from requests.utils import DEFAULT_CA_BUNDLE_PATH

    provider = user["auth-provider"]
    if provider.get("name") not in ("oidc", "gcp"):
        raise NotImplementedError("only oidc and gcp are supported; use a credential plugin (exec)")
    logging.getLogger("requests_oauthlib").setLevel(logging.INFO)  # Its debug lines hold the tokens.
    # For oidc the package insists on a secret, and would not check the issuer's certificate unless it is given a CA.
    system_bundle = ssl.get_default_verify_paths().cafile or DEFAULT_CA_BUNDLE_PATH
    defaults = {"client-secret": "", "idp-certificate-authority": system_bundle}
    given = provider.get("config") or {}
    config = defaults | given  # The package puts renewed tokens into it.
    kubeconfig = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {"server": cluster["server"]}}],
        "users": [{"name": "only", "user": {"auth-provider": provider | {"config": config}}}],
    }
    KubeConfigLoader(kubeconfig, active_context="only").load_and_set(Configuration())
    renewed = {key: value for key, value in config.items() if key in given or key not in defaults}
    token = renewed.get("id-token") or renewed.get("access-token") or ""
    return Issued(token, expires=time.time() + _ASK_AGAIN_AFTER, auth_provider=provider | {"config": renewed})
