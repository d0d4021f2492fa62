"""The decision log's format: one JSON object to a line, each with its own version, in two files that take turns."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import msgspec

from autoscaler.model.options import MAX_PRICE

LOG_VERSION = 1
CURRENT, PREVIOUS = "decisions.jsonl", "decisions.previous.jsonl"

# Within these bounds a time can be written as a date, and no sum overflows.
_Time = Annotated[float, msgspec.Meta(ge=0, lt=2**35)]
_Count = Annotated[int, msgspec.Meta(ge=-(2**53), le=2**53)]
_Price = Annotated[float, msgspec.Meta(ge=-MAX_PRICE * 2**53, le=MAX_PRICE * 2**53)]


class _Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    pass


class SizeChange(_Record, frozen=True, kw_only=True):
    machines: _Count
    price: _Price
    """Of one machine."""


class Tally(_Record, frozen=True, kw_only=True):
    machines: _Count
    price: _Price
    pending: _Count


class Decision(_Record, frozen=True, kw_only=True):
    version: int
    at: _Time
    event: str
    message: str = ""
    plan: str = ""
    pool: str = ""
    machine: str = ""
    node: str = ""
    pods: tuple[str, ...] = ()

    # The rest is what recommend-only mode records for `compare`.
    changes: dict[str, SizeChange] = {}
    """By pool: what we would do (`Recommended`), or what somebody else did (`Observed`)."""
    seen: _Time = 0.0
    """When the cluster was as a recommendation assumes."""
    waiting_since: _Time = 0.0
    """When the first of the pods that need a machine was refused."""
    observed: Tally | None = None
    planned: Tally | None = None
    estimated: bool = False


class _Versioned(msgspec.Struct):
    version: int


def parse_log(lines: Iterable[bytes], source: str) -> Iterator[Decision | str]:
    """The records, and a message in the place of each line that cannot be read."""
    for number, line in enumerate(lines, 1):
        if not (line := line.removeprefix(b"\xef\xbb\xbf").strip()):
            continue
        try:
            if (version := msgspec.json.decode(line, type=_Versioned, strict=False).version) > LOG_VERSION:
                yield f"{source}:{number}: format version {version}; this release reads up to {LOG_VERSION}"
            else:
                yield msgspec.json.decode(line, type=Decision, strict=False)  # Other tools write 2 as 2.0 or "2".
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            yield f"{source}:{number}: {error}"


def read_log(folder: Path) -> Iterator[Decision | str]:
    """Oldest first. A file that cannot be read gives a message, and does not hide the other."""
    for path in (folder / PREVIOUS, folder / CURRENT):
        try:
            with path.open("rb") as file:
                yield from parse_log(file, str(path))
        except FileNotFoundError:
            continue
        except OSError as error:
            yield f"{path}: {error.strerror}"
