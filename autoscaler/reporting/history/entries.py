"""The format of a history: segments of JSON lines, each of which is one `Entry`.

A segment's first entry has a `version`, and describes the whole cluster. The others hold only what has changed. So the
oldest segment can be dropped, and a new leader simply starts another.
"""

import gzip
import io
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj
from autoscaler.model.pools import Pool
from autoscaler.settings.exported import ExportedSettings

HISTORY_VERSION = 1
FOLDER = "history"
GZIP_MAGIC = b"\x1f\x8b"
HEARTBEAT = 60.0
"""The most seconds between two entries of a daemon that is recording."""

_LONGEST_LINE = 256 * 2**20
_PIECE = 16 * 2**20
_MOST_SKIPPED_LINES = 10_000
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=2**37)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=1_000_000)]


class _Part(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """The fields' names are the keys of the stored JSON, so none may be renamed."""


class Shape(_Part, frozen=True, kw_only=True):
    """What equal pods have in common."""

    namespace: str = "default"
    template: Obj
    moves_as: Literal["Deployment", "StatefulSet", ""] = ""
    """Empty for pods that nothing would bring back."""


class PodCount(_Part, frozen=True, kw_only=True):
    """How many pods of one shape are wanted under one name."""

    shape: str = ""
    pods: _Count = 0
    workload: str = ""
    """Counts with the same workload and shape are one controller's. Without it, a count has a controller to itself."""


class RecordedPool(_Part, frozen=True, kw_only=True):
    pool: Pool
    max_surge: _Count = 1


class RecordedNode(_Part, frozen=True, kw_only=True):
    """A node and its pods, by the names of their counts. It is a machine of a pool, or else a Node among `objects`."""

    pool: str = ""
    node: str = ""
    pods: dict[str, _Count] = {}


class Entry(_Part, frozen=True, kw_only=True):
    at: _Seconds
    paid: Annotated[float, msgspec.Meta(ge=0)] | None = None
    """The managed pools' price per hour from now on."""
    version: int = 0
    kubernetes_version: str = ""
    settings: ExportedSettings | None = None
    pools: dict[str, RecordedPool | None] = {}
    objects: dict[str, Obj | None] = {}
    """Namespaces, DaemonSets, disruption budgets and the Nodes outside the pools. None is one that has gone."""
    shapes: dict[str, Shape] = {}
    """Those that this segment has not had yet."""
    load: dict[str, PodCount] = {}
    nodes: list[RecordedNode] = []
    """Only in a segment's first entry."""
    took: dict[str, list[_Seconds]] = {}
    """How long it has just taken for machines to `boot` and to `delete`, and for a pod to `start`."""


class _Head(msgspec.Struct):
    at: float
    version: int = 0


def segments_in(path: Path) -> list[Path]:
    """The file itself, or the segments in a daemon's state folder, oldest first."""
    if not path.is_dir():
        return [path]
    found = sorted((path / FOLDER if (path / FOLDER).is_dir() else path).glob("[0-9]*.jsonl*"))
    # A crash may have come between the packing of a segment and the deletion of its plain form.
    return [each for each in found if each.suffix == ".gz" or (each.suffix == ".jsonl" and not packed(each).exists())]


def packed(segment: Path) -> Path:
    return segment.with_name(f"{segment.name}.gz")


def lines_of(path: Path, warn: Callable[[str], None]) -> Iterator[bytes]:
    try:
        with path.open("rb") as plain:
            file = gzip.GzipFile(fileobj=plain) if plain.peek(2).startswith(GZIP_MAGIC) else plain
            while line := file.readline(_PIECE):
                yield line if len(line) < _PIECE else _long_line(line, file, path)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        warn(f"{path}: the rest cannot be unpacked: {error}")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _long_line(beginning: bytes, file: io.BufferedIOBase, path: Path) -> bytes:
    """It is measured before it is read, so that a runaway line never fills the memory."""
    start, piece = file.tell() - len(beginning), beginning
    while piece and not piece.endswith(b"\n"):
        piece = file.readline(_PIECE)
        if file.tell() - start > _LONGEST_LINE:
            raise InputError(f"{path}: a line is longer than the limit of {_LONGEST_LINE // 2**20} MiB")
    file.seek(start)
    return file.readline()


def read_entries(paths: Iterable[Path], warn: Callable[[str], None]) -> Iterator[Entry]:
    """From the first segment's start on. What cannot be read is skipped, with a warning."""
    is_following = False
    for path in paths:
        last_read = 0
        for number, line in enumerate(lines_of(path, warn), 1):
            if number > last_read + _MOST_SKIPPED_LINES:
                raise InputError(f"{path}:{number}: {_MOST_SKIPPED_LINES:,} lines in a row hold no history")
            if not (line := line.removeprefix(b"\xef\xbb\xbf").strip()):
                continue
            try:
                if (head := msgspec.json.decode(line, type=_Head, strict=False)).version > HISTORY_VERSION:
                    cause = f"the history has format version {head.version}; this release reads up to {HISTORY_VERSION}"
                    raise InputError(f"{path}:{number}: {cause}")
                entry = msgspec.json.decode(line, type=Entry, strict=False)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                warn(f"{path}:{number}: skipped: {error}")
                continue
            last_read = number
            if is_following := is_following or bool(entry.version):
                yield entry
