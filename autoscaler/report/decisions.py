"""The decision log's format: one JSON object to a line, each with its own version, in two files that take turns."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from autoscaler.model.errors import InputError

LOG_VERSION = 1
CURRENT, PREVIOUS = "decisions.jsonl", "decisions.previous.jsonl"


class _Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    pass


class Change(_Record, frozen=True, kw_only=True):
    machines: int
    price: float
    """Of one machine."""


class Standing(_Record, frozen=True, kw_only=True):
    machines: int
    price: float
    pending: int


class Decision(_Record, frozen=True, kw_only=True):
    version: int
    at: float
    event: str
    message: str = ""
    plan: str = ""
    pool: str = ""
    machine: str = ""
    node: str = ""
    pods: tuple[str, ...] = ()

    # The rest is what recommend-only mode records for `compare`.
    changes: dict[str, Change] = {}
    """By pool: what we would do (`Recommended`), or what somebody else did (`Observed`)."""
    seen: float = 0.0
    """When the cluster was as a recommendation assumes."""
    waiting_since: float = 0.0
    """When the first of the pods that need a machine was refused."""
    observed: Standing | None = None
    planned: Standing | None = None
    estimated: bool = False


class _Versioned(msgspec.Struct):
    version: int


def parse_log(lines: Iterable[bytes], source: str) -> Iterator[Decision | str]:
    """The records, and a message in the place of each line that cannot be read."""
    for number, line in enumerate(lines, 1):
        if not (line := line.removeprefix(b"\xef\xbb\xbf").strip()):
            continue
        try:
            if (version := msgspec.json.decode(line, type=_Versioned).version) > LOG_VERSION:
                yield f"{source}:{number}: format version {version}; this release reads up to {LOG_VERSION}"
            elif 0 <= (decision := msgspec.json.decode(line, type=Decision)).at < 2**35:
                yield decision
            else:
                yield f"{source}:{number}: at: not a time"
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            yield f"{source}:{number}: {error}"


def read_log(folder: Path) -> Iterator[Decision | str]:
    """Oldest first."""
    for path in (folder / PREVIOUS, folder / CURRENT):
        try:
            with path.open("rb") as file:
                yield from parse_log(file, str(path))
        except FileNotFoundError:
            continue
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
