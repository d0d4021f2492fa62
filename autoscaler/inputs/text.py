"""Gets UTF-8 out of a file however it was saved, and holds what the JSON and YAML readers share."""

import codecs
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from autoscaler.model.errors import InputError

STDIN = Path("-")
MAX_BYTES = 4 * 2**30
MAX_DEPTH = 200
TOO_DEEP = f"nested past the limit of {MAX_DEPTH} levels"


class Broken(InputError):
    """A fault at a line of a file whose name the caller knows."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class Part(NamedTuple):
    """A document, or one of a document's `items`. Items come first, one at a time, and are left out of it."""

    value: Any
    line: int
    is_item: bool = False
    repeated: tuple[str, ...] = ()
    """The keys that a YAML document has twice in one mapping. The later value counts."""


def name_of(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


@contextmanager
def opened(path: Path) -> Iterator[bytes]:
    """The file as UTF-8. A fault that the block finds in it gets the file's name."""
    try:
        with nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as file:
            data = _utf8(file)
        yield data
    except Broken as error:
        raise InputError(f"{name_of(path)}:{error.line}: {error}") from None
    except OSError as error:
        raise InputError(f"{name_of(path)}: {error.strerror or error}") from None


def _utf8(file: BinaryIO) -> bytes:
    """Decodes a chunk at a time, so that a large file is in memory only once."""
    _check_size(os.fstat(file.fileno()).st_size)
    start = file.read(4)
    encoding = json.detect_encoding(start)  # UTF-8, UTF-16 or UTF-32, by rules that YAML shares with JSON.
    chunks = chain([start], iter(lambda: file.read(2**20), b""))
    text, line = BytesIO(), 1
    try:
        for decoded in codecs.iterdecode(chunks, encoding):
            if "\0" in decoded:
                raise Broken(line + decoded.count("\n", 0, decoded.index("\0")), "not text: it holds a zero byte")
            line += decoded.count("\n")
            text.write(decoded.replace("\ufeff", "").encode())  # Files that were joined have a mark at each joint.
            _check_size(text.tell())  # A pipe does not tell its size in advance.
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise Broken(line, f"not {error.encoding.upper()} text; unpack it, or save it as UTF-8") from None
    return text.getvalue()


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise OSError(f"larger than the limit of {MAX_BYTES // 2**30} GiB")
