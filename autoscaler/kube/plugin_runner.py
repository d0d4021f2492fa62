"""A program that lets the `kubernetes` package run one credential plugin or auth provider.

It reads a kubeconfig's cluster and user as one line of JSON, and prints an object with an ExecCredential's `status`,
or with the cause under `unusable` or `failed`. When its input closes, it ends what it has started.
"""

import json
import os
import signal
import ssl
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from typing import Any

Obj = dict[str, Any]

# The package does not tell when an auth provider's token expires, but renews one that has less than this left.
_ASK_AGAIN_AFTER = timedelta(minutes=5)
_started: list[subprocess.Popen[str]] = []


class _Plugin(subprocess.Popen[str]):
    """Leaves a plugin our standard error. The package would hide it, and with it the plugin's request to sign in."""

    def __init__(self, argv: list[str], **settings: Any) -> None:
        settings.update(stdin=subprocess.DEVNULL, stderr=None)
        super().__init__(argv, **settings)
        _started.append(self)

    def communicate(self, *args: Any, **settings: Any) -> tuple[str, str]:
        return super().communicate(*args, **settings)[0], ""


def _end_when_input_closes() -> None:
    os.read(sys.stdin.fileno(), 1)
    if os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGKILL)
    for plugin in _started:
        plugin.kill()
    os._exit(1)


def _from_plugin(cluster: Obj, user: Obj) -> Obj:
    from kubernetes.config.exec_provider import ExecProvider
    from kubernetes.config.kube_config import ConfigNode

    # YAML reads `8080` or `true` as no string, and kubectl writes null for an empty list.
    plugin = user["exec"] | {
        "args": [str(arg) for arg in user["exec"].get("args") or ()],
        "env": [entry | {"value": str(entry.get("value", ""))} for entry in user["exec"].get("env") or ()],
    }
    provider = ExecProvider(ConfigNode("exec", plugin), None, ConfigNode("cluster", cluster))
    try:
        return {"status": provider.run()}
    except TypeError:
        return {"failed": "it did not print an ExecCredential"}


def _from_auth_provider(cluster: Obj, user: Obj) -> Obj:
    from kubernetes.client import Configuration
    from kubernetes.config.kube_config import KubeConfigLoader
    from requests.utils import DEFAULT_CA_BUNDLE_PATH

    provider = user["auth-provider"]
    if provider.get("name") not in ("oidc", "gcp"):
        return {"unusable": "only oidc and gcp are supported; use a credential plugin (exec)"}
    given = provider.get("config") or {}
    defaults = {}
    if provider["name"] == "oidc":
        # The package insists on a secret, and would not check the issuer's certificate unless it is given a CA.
        system_bundle = ssl.get_default_verify_paths().cafile or DEFAULT_CA_BUNDLE_PATH
        defaults = {"client-secret": "", "idp-certificate-authority": system_bundle}
    config = defaults | given  # The package puts renewed tokens into it.
    kubeconfig = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {"server": cluster["server"]}}],
        "users": [{"name": "only", "user": {"auth-provider": provider | {"config": config}}}],
    }
    KubeConfigLoader(kubeconfig, active_context="only").load_and_set(Configuration())
    renewed = {key: value for key, value in config.items() if key in given or key not in defaults}
    status = {
        "token": renewed.get("id-token") or renewed.get("access-token"),
        "expirationTimestamp": f"{datetime.now(UTC) + _ASK_AGAIN_AFTER:%Y-%m-%dT%H:%M:%SZ}",
    }
    return {"status": status, "auth-provider": provider | {"config": renewed}}


def _answer(cluster: Obj, user: Obj) -> Obj:
    try:
        return _from_plugin(cluster, user) if user.get("exec") else _from_auth_provider(cluster, user)
    except (FileNotFoundError, PermissionError) as error:
        return {"unusable": error.strerror}
    except Exception as error:  # The package passes on those of all the libraries that it uses.
        return {"failed": str(error).removeprefix("exec: ") or type(error).__name__}


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback.
    question = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_when_input_closes, daemon=True).start()
    subprocess.Popen = _Plugin  # type: ignore[misc, assignment]
    print(json.dumps(_answer(question["cluster"], question["user"])))


if __name__ == "__main__":
    main()
