"""Finds the programs that we run: in a folder that the user names, else in our cache, else by fetching them.

The modules that fetch are imported only when needed, because they take long to load.
"""

import os
import re
import subprocess
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from autoscaler.model.errors import InputError, ToolchainError

OLDEST = "1.29"
"""The oldest Kubernetes that we work with."""

FOLDER_VARIABLE = "SHADOWSCALE_BINARIES"

_PACKAGES = {
    "kube-apiserver": "kubernetes-server",
    "kube-controller-manager": "kubernetes-server",
    "kube-scheduler": "kubernetes-server",
    "kubectl": "kubernetes-client",
    "etcd": "etcd",
    "prometheus": "prometheus",
    "kustomize": "kustomize",
    "helm": "kubernetes-helm",
}
_OF_KUBERNETES = ("kubernetes-server", "kubernetes-client")
# How long it is believed that a source lacks a version. Asking at every command would make each one slow.
_MEMORY = 24 * 3600
_MINOR = re.compile(r"v?1\.(\d{1,3})(?:[.+-].*)?")


@dataclass(frozen=True)
class Binary:
    path: Path
    minor: str
    """The Kubernetes version, which may differ from the one asked for. Empty for other programs."""


def locate(name: str, minor: str = "", folder: Path | None = None, *, exact: bool = False) -> Binary:
    """The program in that version, or else the nearest that we can get. An empty `minor` means the newest.

    A caller either asks for the `exact` version, or tells the user when it gets another.
    A folder holds `NAME`, or `MINOR/NAME` for several versions. If it has the program at all, nothing is fetched.
    """
    is_versioned = _PACKAGES[name] in _OF_KUBERNETES
    minor = f"1.{_number(minor)}" if minor and is_versioned else ""
    for place in (folder, os.environ.get(FOLDER_VARIABLE)):
        if place and (found := _search(Path(place).absolute(), name, minor, is_versioned)):
            if exact and minor not in ("", found.minor):
                raise ToolchainError(f"{place} has no {name} {minor}; the nearest there is {found.minor}")
            return found
    try:
        if not is_versioned:
            return _from_channel(name, "")
        return _in_version(name, minor, exact) if minor else _from_channel(name, _nearest(_offered(name), ""))
    except ToolchainError as error:
        raise ToolchainError(
            f"{f'{name} {minor}'.strip()} is missing and could not be fetched: {error}. "
            f"Put the program in a folder, and name that folder in the environment variable {FOLDER_VARIABLE}."
        ) from error


def _in_version(name: str, minor: str, exact: bool) -> Binary:
    if (cached := _home(name, minor) / name).is_file():
        return Binary(cached, minor)
    lacking = cached.with_name(f"{name}.lacking")
    if not exact and _is_recent(lacking):
        return _from_channel(name, _nearest(_offered(name), minor))
    offered: list[str] = []
    try:
        if minor in (offered := _offered(name)):
            return _from_channel(name, minor)
        cause = f"conda-forge has {offered[0]} to {offered[-1]}, without {minor}"
    except ToolchainError as error:
        cause = str(error)
    try:
        return _from_releases(name, minor)
    except ToolchainError as error:
        # A download that broke off is no reason to plan with another version.
        if exact or not offered or minor in offered:
            raise ToolchainError(f"{cause}; Kubernetes' releases: {error}") from error
    _remember(lacking, "")
    return _from_channel(name, _nearest(offered, minor))


def _from_channel(name: str, minor: str) -> Binary:
    home, package = _home(name, minor), _PACKAGES[name]
    if not (home / name).is_file():
        from autoscaler.toolchain import conda

        conda.fetch(package, minor, [program for program, source in _PACKAGES.items() if source == package], home)
    return Binary(home / name, minor)


def _from_releases(name: str, minor: str) -> Binary:
    from autoscaler.toolchain import releases

    if _number(minor) < _number(OLDEST):
        raise ToolchainError(f"not asked, because shadowscale needs {OLDEST} or later")
    releases.fetch(name, minor, _home(name, minor))
    return Binary(_home(name, minor) / name, minor)


def _offered(name: str) -> list[str]:
    """The minors that conda-forge has, oldest first. While it cannot be reached, those that it had or that we have."""
    package = _PACKAGES[name]
    listing = _cache() / f"{package}.minors"
    known = listing.read_text().split() if listing.is_file() else []
    if not (known and _is_recent(listing)):
        from autoscaler.toolchain import conda

        known = known or [path.parent.name.rpartition("-")[2] for path in _cache().glob(f"{package}-1.*/{name}")]
        try:
            known = list(conda.minors(package, _cache(), 15) if known else conda.minors(package, _cache()))
        except ToolchainError:
            if not known:
                raise
        _remember(listing, " ".join(known))
    usable = [minor for minor in known if _MINOR.fullmatch(minor) and _number(minor) >= _number(OLDEST)]
    if not usable:
        raise ToolchainError("conda-forge has no build of it for this platform")
    return sorted(usable, key=_number)


def _is_recent(path: Path) -> bool:
    return path.is_file() and time.time() - path.stat().st_mtime < _MEMORY


def _remember(path: Path, text: str) -> None:
    with suppress(OSError):  # The cache may be read-only.
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{path.name}.{os.getpid()}")
        partial.write_text(text)
        partial.replace(path)


def _home(name: str, minor: str) -> Path:
    return _cache() / "-".join(filter(None, [_PACKAGES[name], minor]))


def _cache() -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(root).absolute() / "shadowscale" / "v1"


def _number(version: str) -> int:
    if not (found := _MINOR.fullmatch(version)):
        raise InputError(f"{version!r} is not a Kubernetes version (such as {OLDEST})")
    return int(found[1])


def _nearest(minors: Iterable[str], wanted: str) -> str:
    """Of two that are equally near, the older. Without a `wanted` version, the newest."""
    goal = _number(wanted) if wanted else 999
    return min(minors, key=lambda minor: (abs(_number(minor) - goal), _number(minor)))


def _search(folder: Path, name: str, wanted: str, is_versioned: bool) -> Binary | None:
    if not folder.is_dir():
        raise InputError(f"{folder}: the folder of binaries does not exist")
    paths = {path.parent.name: path for path in folder.glob(f"*/{name}") if _MINOR.fullmatch(path.parent.name)}
    if (plain := folder / name).is_file():
        if not is_versioned:
            return Binary(plain, "")
        paths[version_of(plain)] = plain
    if not paths:
        return None
    best = _nearest(paths, wanted)
    return Binary(paths[best], f"1.{_number(best)}")


def version_of(path: Path) -> str:
    question = ["version", "--client"] if path.name == "kubectl" else ["--version"]
    try:
        answer = subprocess.run([path, *question], capture_output=True, text=True, errors="replace", timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ToolchainError(f"cannot run {path}: {error}") from error
    if not (found := re.search(r"\bv(1\.\d{1,3})\.", answer)):
        raise ToolchainError(f"{path} does not print a Kubernetes version")
    return found[1]
