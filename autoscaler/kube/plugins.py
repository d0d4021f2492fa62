"""Asks a kubeconfig's credential plugin or auth provider for credentials.

The `kubernetes` package does the work, in `plugin_runner`. That is a child process, because the package sets no
deadline and a thread cannot be ended. Its memory is given back, too.
"""

import asyncio
import json
import math
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from autoscaler.model.errors import ClusterError, InputError
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.times import parse_time

DEADLINE = 120.0  # Long enough to sign in with a browser.
_RUNNER = Path(__file__).with_name("plugin_runner.py")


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
    try:
        answer = await _run({"cluster": cluster, "user": user})
    except TimeoutError:
        raise ClusterError(f"{who} gave no answer in {DEADLINE:.0f} s") from None
    if cause := answer.get("unusable"):
        raise InputError(f"cannot run {who}: {cause}. {get_path(user, 'exec', 'installHint', default='')}".strip())
    if cause := answer.get("failed"):
        raise ClusterError(f"{who} failed: {cause}")
    status = answer.get("status")
    token, certificate, key, expiry = (
        str(get_path(status, name, default=""))
        for name in ("token", "clientCertificateData", "clientKeyData", "expirationTimestamp")
    )
    if not (token or certificate):
        raise ClusterError(f"{who} gave neither a token nor a certificate")
    return Issued(token, certificate, key, parse_time(expiry) if expiry else math.inf, answer.get("auth-provider"))


async def _run(question: Obj) -> Obj:
    runner = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", _RUNNER),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        # A group of its own can be ended as a whole, but may not ask for a password on our terminal.
        process_group=None if os.isatty(0) else 0,
    )
    assert runner.stdin and runner.stdout
    try:
        runner.stdin.write(json.dumps(question, default=str).encode() + b"\n")
        async with asyncio.timeout(DEADLINE):
            answer = await runner.stdout.read()
            status = await runner.wait()
    finally:
        runner.stdin.close()  # If it still runs, this makes it end the plugin and itself.
        await runner.wait()
    return dict(json.loads(answer)) if status == 0 else {"failed": f"its runner ended with status {status}"}
