"""Finds the programs that we run: in a folder that the user names, else in our cache, else on conda-forge."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from autoscaler.model.errors import InputError, ToolchainError

MINORS = ("1.29", "1.30", "1.31", "1.32", "1.33", "1.34")
"""The Kubernetes versions that we fetch, oldest first."""

FOLDER_VARIABLE = "SHADOWSCALE_BINARIES"

_PACKAGES = {
    "kube-apiserver": "kubernetes-server",
    "kube-controller-manager": "kubernetes-server",
    "kube-scheduler": "kubernetes-server",
    "kubectl": "kubernetes-client",
    "etcd": "etcd",
    "prometheus": "prometheus",
    "kustomize": "kustomize",
}
_MINOR = re.compile(r"v?1\.(\d{1,3})(?:[.+-].*)?")


@dataclass(frozen=True)
class Binary:
    path: Path
    minor: str
    """The Kubernetes version, which may differ from the one asked for. Empty for other programs."""


def locate(name: str, minor: str = "", folder: Path | None = None) -> Binary:
    """The program in the nearest version that we can get. An empty `minor` means the newest.

    A folder holds `NAME`, or `MINOR/NAME` for several versions. If it has the program at all, nothing is fetched.
    """
    package = _PACKAGES[name]
    versioned = package.startswith("kubernetes-")
    wanted = _number(minor) if minor else 999
    for place in (folder, os.environ.get(FOLDER_VARIABLE)):
        if place and (found := _search(Path(place).absolute(), name, wanted, versioned)):
            return found

    minor = _nearest(list(MINORS), wanted) if versioned else ""
    home = _cache() / (f"{package}-{minor}" if minor else package)
    if not (home / name).is_file():
        from autoscaler.toolchain.fetch import fetch

        try:
            fetch(package, minor, [program for program, source in _PACKAGES.items() if source == package], home)
        except ToolchainError as error:
            raise ToolchainError(
                f"{f'{name} {minor}'.strip()} is missing and could not be fetched: {error}. "
                f"Put the program in a folder, and name that folder in the environment variable {FOLDER_VARIABLE}."
            ) from error
    return Binary(home / name, minor)


def _cache() -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(root).absolute() / "shadowscale" / "v1"


def _number(version: str) -> int:
    if not (found := _MINOR.fullmatch(version)):
        raise InputError(f"{version!r} is not a Kubernetes version (such as {MINORS[-1]})")
    return int(found[1])


def _nearest(minors: list[str], wanted: int) -> str:
    return min(minors, key=lambda minor: (abs(_number(minor) - wanted), _number(minor)))


def _search(folder: Path, name: str, wanted: int, versioned: bool) -> Binary | None:
    if not folder.is_dir():
        raise InputError(f"{folder}: the folder of binaries does not exist")
    paths = {path.parent.name: path for path in folder.glob(f"*/{name}") if _MINOR.fullmatch(path.parent.name)}
    if (plain := folder / name).is_file():
        if not versioned:
            return Binary(plain, "")
        paths[_ask_version(plain)] = plain
    if not paths:
        return None
    best = _nearest(list(paths), wanted)
    return Binary(paths[best], f"1.{_number(best)}")


def _ask_version(path: Path) -> str:
    question = ["version", "--client"] if path.name == "kubectl" else ["--version"]
    try:
        answer = subprocess.run([path, *question], capture_output=True, text=True, errors="replace", timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ToolchainError(f"cannot run {path}: {error}") from error
    if not (found := re.search(r"\bv(1\.\d{1,3})\.", answer)):
        raise ToolchainError(f"{path} does not print a Kubernetes version")
    return found[1]
