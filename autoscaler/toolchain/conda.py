"""Fetches programs from conda-forge.

They are self-contained Go programs, so one archive is enough and no environment is solved.
"""

import asyncio
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rattler import Gateway, RepoDataRecord, Subdir
from rattler.exceptions import GatewayError
from rattler.package_streaming import extract

from autoscaler.model.errors import ToolchainError
from autoscaler.toolchain.download import download, in_one_line, scratch_beside

CHANNEL_VARIABLE = "SHADOWSCALE_CHANNEL"
_INDEX_TIMEOUT = 180


def minors(package: str, cache: Path, timeout: float = _INDEX_TIMEOUT) -> set[str]:
    return {_minor(record) for record in _records(package, cache, timeout)}


def fetch(package: str, minor: str, programs: list[str], home: Path) -> None:
    """Put the package's `programs` into the folder `home`. An empty `minor` means the newest."""
    with scratch_beside(home) as scratch:
        if all((home / program).is_file() for program in programs):
            return
        records = [each for each in _records(package, home.parent, _INDEX_TIMEOUT) if minor in ("", _minor(each))]
        if not records:
            raise ToolchainError(f"{_channel()} has no build of it for {Subdir.current()}")
        record = max(records, key=lambda record: (_numbers(record), record.build_number))
        archive, title = scratch / Path(record.file_name).name, f"{package} {record.version}"
        extract(download(record.url, archive, (record.sha256 or b"").hex(), title), scratch / "files")
        for program in programs:
            (scratch / "files" / "bin" / program).replace(home / program)


def _channel() -> str:
    return os.environ.get(CHANNEL_VARIABLE) or "conda-forge"


def _records(package: str, cache: Path, timeout: float) -> list[RepoDataRecord]:
    async def ask() -> list[RepoDataRecord]:
        query = Gateway(cache_dir=cache / "index").query([_channel()], [Subdir.current()], [package], recursive=False)
        return [record for found in await asyncio.wait_for(query, timeout) for record in found]

    try:
        with ThreadPoolExecutor(1) as thread:  # Our caller may be inside an event loop, and the index needs its own.
            return thread.submit(asyncio.run, ask()).result()
    except (OSError, GatewayError) as error:
        raise ToolchainError(in_one_line(error)) from error


def _numbers(record: RepoDataRecord) -> list[int]:
    # Conda's own order puts a version spelt "v3.5.0" below every plain one.
    return [int(part) for part in re.findall(r"\d+", str(record.version))]


def _minor(record: RepoDataRecord) -> str:
    return ".".join(map(str, _numbers(record)[:2]))
