"""Fetches a program from Kubernetes' own release downloads, which have a new minor months before conda-forge."""

import os
import platform
import re
import sys
from pathlib import Path

import httpx

from autoscaler.model.errors import ToolchainError
from autoscaler.toolchain.download import TIMEOUT, download, scratch_beside

RELEASES_VARIABLE = "SHADOWSCALE_RELEASES"
_RELEASES = "https://dl.k8s.io/release"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def fetch(program: str, minor: str, home: Path) -> None:
    """Put the newest patch of that minor into the folder `home`."""
    if (base := (os.environ.get(RELEASES_VARIABLE) or _RELEASES).rstrip("/")) == "off":
        raise ToolchainError(f"{RELEASES_VARIABLE} is off")
    with scratch_beside(home) as scratch:
        if (home / program).is_file():
            return
        version = _first_word(f"{base}/stable-{minor}.txt", rf"v{re.escape(minor)}\.\d+", f"a release of {minor}")
        machine = platform.machine()
        url = f"{base}/{version}/bin/{sys.platform}/{_ARCHITECTURES.get(machine, machine)}/{program}"
        checksum = _first_word(f"{url}.sha256", "[0-9a-fA-F]{64}", "a checksum")
        path = download(url, scratch / program, checksum, f"{program} {version}")
        path.chmod(0o755)
        path.replace(home / program)


def _first_word(url: str, pattern: str, meaning: str) -> str:
    response = httpx.get(url, follow_redirects=True, timeout=TIMEOUT)
    name = url.rpartition("/")[2]  # A mirror's URL may hold a password.
    if not response.is_success:
        raise ToolchainError(f"{name}: {response.status_code} {response.reason_phrase}")
    if not (found := re.match(rf"\s*({pattern})(\s|$)", response.text)):
        raise ToolchainError(f"{name} does not name {meaning}")
    return found[1]
