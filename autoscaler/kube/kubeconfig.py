"""Reads a kubeconfig's context, or the pod's service account, and reads the same one again later.

The `kubernetes` package could read them, but importing it costs 20 MB, and it does not say where an entry came from.
"""

import base64
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import yaml

from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj, get_path

IN_CLUSTER = Path("inClusterConfig")
"""Names the service account where a kubeconfig is expected, as it does for machine-controller-manager."""

_ROUTE_FIELDS = ("server", "proxy-url", "tls-server-name", "insecure-skip-tls-verify")


class Origin(NamedTuple):
    """Where an entry stands. Another file may use the same name for another cluster."""

    file: Path
    name: str


@dataclass(frozen=True)
class Context:
    """A cluster and a user at one moment. The files that they name have been read into them."""

    file: Path
    """The kubeconfig that holds the context, or the service account's folder."""
    namespace: str
    cluster: Obj = field(repr=False)
    user: Obj = field(repr=False)
    origins: dict[str, Origin]
    """Of the `context`, `cluster` and `user`. A service account has none."""


def current_context(kubeconfig: Path | None, service_account: Path) -> Context:
    files = _default_files() if kubeconfig is None else [kubeconfig]
    if files == [IN_CLUSTER]:
        return _service_account(service_account)
    configs = {path.absolute(): _read(path) for path in files}
    name = next((config["current-context"] for config in configs.values() if config.get("current-context")), None)
    if not name:
        raise InputError(f"{files[0]}: current-context is not set; run `kubectl config use-context`")
    origins = {"context": _find(configs, "context", name)}
    context = _entry(configs, "context", origins["context"])
    origins["cluster"] = _find(configs, "cluster", context.get("cluster"))
    if context.get("user"):
        origins["user"] = _find(configs, "user", context["user"])
    return _assemble(configs, origins)


def read_again(pinned: Context) -> Context:
    """The context with today's credentials and CA bundle. Raises InputError if they may be another cluster's."""
    if not pinned.origins:
        return replace(_service_account(pinned.file), namespace=pinned.namespace)
    configs = {file: _read(file) for file in {origin.file for origin in pinned.origins.values()}}
    context = _entry(configs, "context", pinned.origins["context"])
    for section in ("cluster", "user"):
        origin = pinned.origins.get(section)
        if (context.get(section) or None) != (origin and origin.name):
            raise InputError(f"{pinned.file}: context {pinned.origins['context'].name!r} names another {section}")
    fresh = _assemble(configs, pinned.origins)
    for key in _ROUTE_FIELDS:
        if (fresh.cluster.get(key) or None) != (pinned.cluster.get(key) or None):
            file, name = pinned.origins["cluster"]
            raise InputError(f"{file}: cluster {name!r} has another {key}")
    return replace(fresh, namespace=pinned.namespace)


def save_auth_provider(context: Context, renewed: Obj) -> None:
    """Write renewed tokens back, as kubectl does: a refresh token may be good for one use only."""
    origin = context.origins["user"]
    with suppress(InputError, OSError):  # The file may be read-only. The tokens then last as long as this process.
        config = _read(origin.file)
        user = _entry({origin.file: config}, "user", origin)
        if user.get("auth-provider") != context.user["auth-provider"]:
            return  # Somebody else has written newer ones.
        user["auth-provider"] = renewed
        file = origin.file.resolve()
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            draft = Path(folder) / file.name
            draft.write_text(yaml.safe_dump(config))
            draft.chmod(file.stat().st_mode)
            draft.replace(file)


def _default_files() -> list[Path]:
    if listed := [Path(name) for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]:
        return [path for path in listed if path.exists()] or listed
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return [IN_CLUSTER]
    if (usual := Path.home() / ".kube" / "config").exists():
        return [usual]
    raise InputError("no cluster to read: pass --target-kubeconfig, set KUBECONFIG, or run in a pod")


def _service_account(folder: Path) -> Context:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    token, namespace = folder / "token", folder / "namespace"
    if not host or not token.exists():
        raise InputError(f"no service account: KUBERNETES_SERVICE_HOST is not set or {token} is missing")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Context(
        file=folder,
        namespace=namespace.read_text().strip() if namespace.exists() else "default",
        cluster=_with_files_read({"server": server, "certificate-authority": "ca.crt"}, folder),
        user=_with_files_read({"tokenFile": "token"}, folder),
        origins={},
    )


def _read(path: Path) -> Obj:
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


def _find(configs: dict[Path, Obj], section: str, name: str | None) -> Origin:
    """The first file with an entry of that name wins."""
    for file in configs:
        with suppress(InputError):
            _entry(configs, section, origin := Origin(file, name or ""))
            return origin
    raise InputError(f"{next(iter(configs))}: no {section} named {name!r}")


def _entry(configs: dict[Path, Obj], section: str, origin: Origin) -> Obj:
    entries = configs[origin.file].get(section + "s")
    if not isinstance(entries, list):
        entries = []
    for entry in entries:
        if get_path(entry, "name") == origin.name and isinstance(found := get_path(entry, section, default={}), dict):
            return found
    raise InputError(f"{origin.file}: no {section} named {origin.name!r}")


def _assemble(configs: dict[Path, Obj], origins: dict[str, Origin]) -> Context:
    entries = {
        section: _with_files_read(_entry(configs, section, origin), origin.file.parent)
        for section, origin in origins.items()
    }
    if not entries["cluster"].get("server"):
        raise InputError(f"{origins['cluster'].file}: cluster {origins['cluster'].name!r} has no server")
    namespace = entries["context"].get("namespace") or "default"
    return Context(origins["context"].file, namespace, entries["cluster"], entries.get("user", {}), origins)


def _with_files_read(entry: Obj, folder: Path) -> Obj:
    """The entry with contents in place of paths, which are relative to `folder`."""
    entry = dict(entry)
    try:
        for key in ("certificate-authority", "client-certificate", "client-key"):
            if (path := entry.pop(key, None)) and not entry.get(f"{key}-data"):
                entry[f"{key}-data"] = base64.b64encode((folder / str(path)).read_bytes()).decode()
        if path := entry.pop("tokenFile", None):
            entry["token"] = (folder / str(path)).read_text(errors="replace").strip() or entry.get("token")
    except OSError as error:
        raise InputError(f"cannot use the credentials: {error.filename}: {error.strerror}") from None
    if "/" in (command := str(get_path(entry, "exec", "command"))):
        entry["exec"] = entry["exec"] | {"command": str(folder / command)}
    return entry
