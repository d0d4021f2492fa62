"""Where an API server is and how to prove who we are: a kubeconfig, or the pod's service account.

The `kubernetes` package could do this, but importing it costs 20 MB, and it runs credential plugins with no deadline.
"""

import base64
import json
import math
import os
import ssl
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import yaml

from autoscaler.model.errors import ClusterError, InputError
from autoscaler.model.kinds import Obj, dig
from autoscaler.model.times import parse_time

IN_CLUSTER = Path("inClusterConfig")
"""Names the service account where a kubeconfig is expected, as it does for machine-controller-manager."""
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_PLUGIN_DEADLINE = 120.0  # Long enough to sign in with a browser.
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass(frozen=True)
class Access:
    server: str
    tls: ssl.SSLContext
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    server_name: str | None
    proxy: str | None = field(repr=False)


class Credentials:
    """Reads its files again on every `load`, because tokens and CA bundles are rotated under a running process."""

    def __init__(self, kubeconfig: Path | None) -> None:
        self._files = _default_files() if kubeconfig is None else [kubeconfig]
        self._issued: Obj = {}
        self._issued_at = self._issued_until = 0.0
        self.namespace: str = self._context()[2]

    def load(self, *, refused: bool = False) -> Access:
        """Blocks while a credential plugin runs. `refused` says that the last credentials no longer work."""
        cluster, user, _ = self._context()
        try:
            issued = self._from_plugin(user["exec"], cluster, refused) if user.get("exec") else {}
            tls = _tls(
                _material(cluster, "certificate-authority"),
                issued.get("clientCertificateData") or _material(user, "client-certificate"),
                issued.get("clientKeyData") or _material(user, "client-key"),
                bool(cluster.get("insecure-skip-tls-verify")),
            )
            headers = _headers(user, issued.get("token"))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"{self._files[0]}: cannot use the credentials: {error}") from None
        server = str(cluster["server"]).rstrip("/")
        server = server if "://" in server else f"https://{server}"
        return Access(server, tls, headers, cluster.get("tls-server-name"), cluster.get("proxy-url"))

    def _context(self) -> tuple[Obj, Obj, str]:
        """The current cluster, user and namespace."""
        if self._files == [IN_CLUSTER]:
            return _service_account()
        configs = [(path, _read_kubeconfig(path)) for path in self._files]
        current = next((config["current-context"] for _, config in configs if config.get("current-context")), None)
        if not current:
            raise InputError(f"{self._files[0]}: current-context is not set; run `kubectl config use-context`")
        context = _entry(configs, "context", current)
        cluster = _entry(configs, "cluster", context.get("cluster"))
        if not cluster.get("server"):
            raise InputError(f"{self._files[0]}: cluster {context.get('cluster')!r} has no server")
        user = _entry(configs, "user", context["user"]) if context.get("user") else {}
        return cluster, user, context.get("namespace") or "default"

    def _from_plugin(self, plugin: Obj, cluster: Obj, refused: bool) -> Obj:
        # Every watch is refused at once, and one new token serves them all.
        if time.time() >= self._issued_until or (refused and time.time() >= self._issued_at + 10):
            self._issued = _run_plugin(plugin, cluster)
            self._issued_at = time.time()
            expiry = self._issued.get("expirationTimestamp")
            self._issued_until = parse_time(expiry) - 60 if expiry else math.inf
        return self._issued


def _default_files() -> list[Path]:
    if listed := [Path(name) for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]:
        return [path for path in listed if path.exists()] or listed
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return [IN_CLUSTER]
    if (usual := Path.home() / ".kube" / "config").exists():
        return [usual]
    raise InputError("no cluster to read: pass --target-kubeconfig, set KUBECONFIG, or run in a pod")


def _service_account() -> tuple[Obj, Obj, str]:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    token, namespace = SERVICE_ACCOUNT / "token", SERVICE_ACCOUNT / "namespace"
    if not host or not token.exists():
        raise InputError(f"no service account: KUBERNETES_SERVICE_HOST is not set or {token} is missing")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = {"server": server, "certificate-authority": SERVICE_ACCOUNT / "ca.crt"}
    return cluster, {"tokenFile": token}, namespace.read_text().strip() if namespace.exists() else "default"


def _read_kubeconfig(path: Path) -> Obj:
    try:
        config = yaml.safe_load(path.read_bytes()) or {}
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        raise InputError(f"{path}{f':{mark.line + 1}' if mark else ''}: not a kubeconfig: broken YAML") from None
    if not isinstance(config, dict):
        raise InputError(f"{path}: not a kubeconfig")
    return config


def _entry(configs: list[tuple[Path, Obj]], section: str, name: object) -> Obj:
    """The first entry of that name, with its paths made absolute."""
    for path, config in configs:
        entries = config.get(section + "s")
        for entry in entries if isinstance(entries, list) else ():
            if dig(entry, "name") == name and isinstance(found := dig(entry, section, default={}), dict):
                if "/" in (command := str(dig(found, "exec", "command"))):
                    found["exec"]["command"] = str(path.absolute().parent / command)
                return found | {key: path.parent / str(found[key]) for key in _PATH_FIELDS if found.get(key)}
    raise InputError(f"{configs[0][0]}: no {section} named {name!r}")


def _material(holder: Obj, name: str) -> str:
    if data := holder.get(f"{name}-data"):
        return base64.b64decode(data).decode()
    return str(holder[name].read_text()) if holder.get(name) else ""


def _headers(user: Obj, issued_token: str | None) -> tuple[tuple[str, str], ...]:
    token = issued_token or _material(user, "tokenFile") or user.get("token")
    token = token or dig(user, "auth-provider", "config", "id-token")
    if not token and user.get("auth-provider"):
        raise ValueError("auth-provider is not supported; use a credential plugin (exec)")
    headers = [("Authorization", f"Bearer {str(token).strip()}")] if token else []
    headers += [("Impersonate-User", user["as"])] if user.get("as") else []
    return (*headers, *(("Impersonate-Group", group) for group in user.get("as-groups") or ()))


@lru_cache(maxsize=4)  # Connections are pooled by context, so equal files must give the same one.
def _tls(authority: str, certificate: str, key: str, insecure: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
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


def _run_plugin(plugin: Obj, cluster: Obj) -> Obj:
    command = str(dig(plugin, "command"))
    spec: Obj = {"interactive": False}
    if dig(plugin, "provideClusterInfo"):
        extensions = {dig(entry, "name"): dig(entry, "extension") for entry in cluster.get("extensions") or ()}
        spec["cluster"] = {
            "server": cluster["server"],
            "certificate-authority-data": base64.b64encode(
                _material(cluster, "certificate-authority").encode()
            ).decode(),
            "config": extensions.get("client.authentication.k8s.io/exec"),
        }
    env = os.environ | {dig(entry, "name"): str(dig(entry, "value")) for entry in dig(plugin, "env", default=())}
    request = {"apiVersion": dig(plugin, "apiVersion"), "kind": "ExecCredential", "spec": spec}
    env["KUBERNETES_EXEC_INFO"] = json.dumps(request)
    argv = [command, *map(str, dig(plugin, "args", default=()))]
    try:
        # Its standard error stays ours: that is where plugins ask the user to sign in.
        done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, timeout=_PLUGIN_DEADLINE)
    except OSError as error:
        hint = dig(plugin, "installHint", default="")
        raise InputError(f"cannot run the credential plugin {command}: {error.strerror}. {hint}".strip()) from None
    except subprocess.TimeoutExpired:
        raise ClusterError(f"the credential plugin {command} gave no answer in {_PLUGIN_DEADLINE:.0f} s") from None
    if done.returncode:
        raise ClusterError(f"the credential plugin {command} failed with exit code {done.returncode}")
    try:
        return dict(json.loads(done.stdout)["status"])
    except (ValueError, KeyError, TypeError):
        raise ClusterError(f"the credential plugin {command} did not print an ExecCredential") from None
