"""Fetches programs from conda-forge, once.

They are self-contained Go programs, so one archive is enough and no environment is solved. Each is moved into place
only when its archive has been checked, under a lock, so an interrupted or concurrent run leaves nothing half done.
"""

import asyncio
import hashlib
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from filelock import FileLock
from rattler import Gateway, RepoDataRecord, Subdir
from rattler.exceptions import GatewayError
from rattler.package_streaming import extract
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

from autoscaler.model.errors import ToolchainError

CHANNEL_VARIABLE = "SHADOWSCALE_CHANNEL"
_INDEX_TIMEOUT = 180


def fetch(package: str, minor: str, programs: list[str], home: Path) -> None:
    """Put the package's `programs` into the folder `home`."""
    scratch = home.with_name(f"{home.name}.partial")
    try:
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{home}.lock"):
            if all((home / program).is_file() for program in programs):
                return
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            try:
                # Our caller may be inside an event loop, and the index needs one of its own.
                with ThreadPoolExecutor(1) as thread:
                    record = thread.submit(asyncio.run, _newest(package, minor, home.parent / "index")).result()
                extract(_download(record, scratch), scratch / "files")
                for program in programs:
                    (scratch / "files" / "bin" / program).replace(home / program)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except (OSError, httpx.HTTPError, GatewayError) as error:
        raise ToolchainError(" ".join(str(error).split()) or type(error).__name__) from error


async def _newest(package: str, minor: str, index: Path) -> RepoDataRecord:
    channel = os.environ.get(CHANNEL_VARIABLE) or "conda-forge"
    platform = Subdir.current()
    query = Gateway(cache_dir=index).query([channel], [platform], [package], recursive=False)
    records = [record for found in await asyncio.wait_for(query, _INDEX_TIMEOUT) for record in found]
    if minor:
        records = [record for record in records if _numbers(record)[:2] == [int(part) for part in minor.split(".")]]
    if not records:
        raise ToolchainError(f"{channel} has no build of it for {platform}")
    return max(records, key=lambda record: (_numbers(record), record.build_number))


def _numbers(record: RepoDataRecord) -> list[int]:
    # Conda's own order puts a version spelt "v3.5.0" below every plain one.
    return [int(part) for part in re.findall(r"\d+", str(record.version))]


def _download(record: RepoDataRecord, folder: Path) -> Path:
    archive, digest = folder / Path(record.file_name).name, hashlib.sha256()
    columns = TextColumn("Fetching {task.description}", markup=False), BarColumn(), DownloadColumn()
    with (
        httpx.stream("GET", record.url, follow_redirects=True, timeout=60) as response,
        archive.open("wb") as output,
        Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress,
    ):
        response.raise_for_status()
        task = progress.add_task(f"{record.name.normalized} {record.version}", total=record.size)
        for chunk in response.iter_bytes():
            output.write(chunk)
            digest.update(chunk)
            progress.advance(task, len(chunk))
    if digest.digest() != record.sha256:
        raise ToolchainError(f"{archive.name} does not match its checksum")
    return archive
