"""Downloads one file, and checks it."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
from filelock import FileLock
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

from autoscaler.model.errors import ToolchainError

TIMEOUT = httpx.Timeout(60, connect=10)


def in_one_line(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__


@contextmanager
def scratch_beside(home: Path) -> Iterator[Path]:
    """An empty folder from which checked programs are moved into `home`.

    It is locked, so an interrupted or concurrent run leaves nothing half done.
    """
    scratch = home.with_name(f"{home.name}.partial")
    try:
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{home}.lock"):
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            try:
                yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except (OSError, httpx.HTTPError, httpx.InvalidURL) as error:
        raise ToolchainError(in_one_line(error)) from error


def download(url: str, path: Path, sha256: str, title: str) -> Path:
    digest = hashlib.sha256()
    columns = TextColumn("Fetching {task.description}", markup=False), BarColumn(), DownloadColumn()
    with (
        httpx.stream("GET", url, follow_redirects=True, timeout=TIMEOUT) as response,
        path.open("wb") as output,
        Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress,
    ):
        response.raise_for_status()
        task = progress.add_task(title, total=int(response.headers.get("Content-Length", 0)) or None)
        for chunk in response.iter_bytes():
            output.write(chunk)
            digest.update(chunk)
            progress.advance(task, len(chunk))
    if digest.hexdigest() != sha256.lower():
        raise ToolchainError(f"{path.name} does not match its checksum")
    return path
