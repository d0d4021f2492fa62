"""Gets UTF-8 out of a file however it was saved, and holds what the JSON and YAML readers share."""

import codecs
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from io import BytesIO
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
    too_large = OSError(f"larger than the limit of {MAX_BYTES // 2**30} GiB")
    if os.fstat(file.fileno()).st_size > MAX_BYTES:
        raise too_large
    chunk = file.read(2**20)
    encoding = encoding_of(chunk)
    decoder, text, size = codecs.getincrementaldecoder(encoding)(), BytesIO(), 0
    while True:
        if (size := size + len(chunk)) > MAX_BYTES:
            raise too_large
        try:
            decoded = decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            before = text.getvalue().count(b"\n") + error.object.count(b"\n", 0, error.start)
            raise Broken(before + 1, f"not {encoding.upper()} text; unpack it, or save it as UTF-8") from None
        if "\0" in decoded:
            before = text.getvalue().count(b"\n") + decoded.count("\n", 0, decoded.index("\0"))
            raise Broken(before + 1, "not text: it holds a zero byte")
        text.write(decoded.replace("\ufeff", "").encode())  # Files that were joined have a mark at each joint.
        if not chunk:
            return text.getvalue()
        chunk = file.read(2**20)


def encoding_of(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    zeros = [byte == 0 for byte in start[:4]]
    return "utf-16-le" if zeros == [False, True] * 2 else "utf-16-be" if zeros == [True, False] * 2 else "utf-8"
