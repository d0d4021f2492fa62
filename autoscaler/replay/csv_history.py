"""Turns a CSV file with a row for each pod into the entries of a history.

The rows may come in any order. They are sorted in a database on disk, so that a long file takes no more memory.
"""

import re
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, Self

from autoscaler.inputs.spreadsheet import BLANKS, Ambiguous, Decimals, read_rows, separator_of
from autoscaler.inputs.text import STDIN, Broken, name_of
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import GPU
from autoscaler.model.quantities import format_resources, parse_quantity
from autoscaler.model.times import parse_time
from autoscaler.reporting.history.entries import Entry, PodCount, Shape
from autoscaler.virtual.loop import START

MOST_ROWS = 1_000_000
MOST_BYTES = 256 * 2**20

_REQUIRED, _OPTIONAL = ("name", "start", "end", "cpu", "memory"), ("gpu", "workload")
_ALIASES = {"gpus": "gpu", GPU: "gpu", "workloads": "workload"}
_NUMERIC = ("start", "end", "cpu", "memory", "gpu")
# A later number of seconds is a date from 2001 on. An earlier one counts from the beginning of the file's own time.
_FIRST_DATE = 1e9
_LATEST = 2**37

_Row = tuple[int, str, float, float | None, int, int, int, str]


class CsvHistory:
    """Use it as a context manager, which reads the file."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self.start = self.end = 0.0
        self.has_dates = False
        self._path, self._warn = path, warn
        self._database = sqlite3.connect("")  # An empty name is a temporary file.
        self._origin = 0.0

    def __enter__(self) -> Self:
        try:
            with _rewindable(self._path) as file:
                self._load(file)
        except Broken as error:
            raise InputError(f"{name_of(self._path)}:{error.line}: {error}") from None
        except OSError as error:
            raise InputError(f"{name_of(self._path)}: {error.strerror or error}") from None
        first, last = self._database.execute("SELECT min(start), max(coalesce(end, start)) FROM rows").fetchone()
        self.has_dates = first >= _FIRST_DATE
        self._origin = 0.0 if self.has_dates else START
        self.start, self.end = first + self._origin, last + self._origin
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def entries(self) -> Iterator[Entry]:
        columns = "line, name, cpu, memory, gpu, workload"
        changes = self._database.execute(
            f"SELECT start, 1, {columns} FROM rows UNION ALL SELECT end, 0, {columns} FROM rows WHERE end IS NOT NULL "
            "ORDER BY 1, 3, 2 DESC"
        )
        for moment, together in groupby(changes, lambda change: change[0]):
            at, load, shapes = moment + self._origin, dict[str, PodCount](), dict[str, Shape]()
            for _, pods, line, name, cpu, memory, gpus, workload in together:
                key, shape = f"{name} (line {line})", f"{cpu} {memory} {gpus} {bool(workload)}"
                if key in load:  # It ends as it starts.
                    yield Entry(at=at, shapes=shapes, load=load)
                    load, shapes = {}, {}
                load[key] = PodCount(shape=shape, pods=pods, workload=workload)
                if pods:
                    shapes[shape] = _shape(cpu, memory, gpus, is_movable=bool(workload))
            yield Entry(at=at, shapes=shapes, load=load)

    def _load(self, file: BinaryIO) -> None:
        def rows() -> Iterator[tuple[int, dict[str, str]]]:
            return read_rows(file, _REQUIRED, _OPTIONAL, _ALIASES)

        decimals, total = Decimals(separator_of(file, _REQUIRED, _ALIASES)), 0
        for total, (line, row) in enumerate(rows(), 1):
            if total > MOST_ROWS:
                raise Broken(line, f"more rows than the limit of {MOST_ROWS:,}")
            for column in _NUMERIC:
                decimals.learn(row.get(column, ""))
        if not total:
            raise Broken(1, "there is no row below the header")

        self._database.execute("CREATE TABLE rows (line, name, start, end, cpu, memory, gpu, workload)")
        first_fault, faults = None, 0
        for line, row in rows():
            try:
                self._database.execute("INSERT INTO rows VALUES (?,?,?,?,?,?,?,?)", _parsed(line, row, decimals))
            except Ambiguous:
                raise
            except InputError as error:
                first_fault, faults = first_fault or Broken(line, f"{row['name'][:60]}: {error}"), faults + 1
                self._warn(f"{name_of(self._path)}:{line}: skipped {row['name'][:60]}: {error}")
        if first_fault and 2 * faults >= total:
            raise Broken(first_fault.line, f"{first_fault} ({faults:,} of {total:,} rows cannot be used)")
        if tiny := self._database.execute("SELECT line, memory FROM rows WHERE memory BETWEEN 1 AND 999999").fetchone():
            self._warn(f"{name_of(self._path)}:{tiny[0]}: memory: this is {tiny[1]} bytes; is Mi or Gi missing?")


@contextmanager
def _rewindable(path: Path) -> Iterator[BinaryIO]:
    """The file is read twice, so a pipe is copied first."""
    with nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as given, tempfile.TemporaryFile() as copy:
        while not given.seekable() and copy.tell() <= MOST_BYTES and (chunk := given.read(2**20)):
            copy.write(chunk)
        file = given if given.seekable() else copy
        if file.seek(0, 2) > MOST_BYTES:
            raise OSError(f"larger than the limit of {MOST_BYTES // 2**20} MiB for a CSV file")
        yield file


def _parsed(line: int, row: dict[str, str], decimals: Decimals) -> _Row:
    cells = {column: decimals.plain(row.get(column, ""), column, line) for column in _NUMERIC}
    cells = {column: "" if cell.lower() in BLANKS else cell for column, cell in cells.items()}
    if missing := [column for column in ("start", "cpu", "memory") if not cells[column]]:
        raise InputError(f"{missing[0]}: missing")
    start, end = (_time(column, cells[column], line) if cells[column] else None for column in ("start", "end"))
    assert start is not None
    if end is not None and end < start:
        raise InputError(f"end: {row['end']!r} is before the start, {row['start']!r}")
    cpu, memory, gpus = (_size(column, cells[column] or "0", line) for column in ("cpu", "memory", "gpu"))
    workload = "" if row.get("workload", "").lower() in BLANKS else row["workload"].casefold()
    return line, row["name"], start, end, cpu, memory, gpus, workload


def _time(column: str, text: str, line: int) -> float:
    if re.fullmatch(r"\+?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?", text):
        if float(text) > _LATEST:
            raise Ambiguous(line, f"{column}: {text} is too large for seconds; is it in milliseconds?")
        return float(text)
    seconds = 0.0
    with suppress(InputError):
        seconds = parse_time(re.sub(r"^(\d{4})/(\d\d)/", r"\1-\2-", text))
    if seconds > _LATEST:
        raise Ambiguous(line, f"{column}: {text[:40]!r} is too far in the future; leave an open end blank")
    if seconds >= _FIRST_DATE:
        return seconds
    cause = (
        f"{column}: {text[:40]!r} is neither seconds nor an RFC 3339 time from 2002 on (such as 2026-01-31T12:00:00Z)"
    )
    raise Ambiguous(line, cause) if re.match(r"\d{1,2}[/.-]\d{1,2}[/.-]\d", text) else InputError(cause)


def _size(column: str, text: str, line: int) -> int:
    """Letter case matters in one unit: m is a thousandth, and M a million."""
    text = re.sub(r"(?i)([kmgtpe])i$", lambda found: f"{found[1].upper()}i", text)
    text = re.sub(r"(?<=\d)[Kgt]$", lambda found: found[0].swapcase(), text)
    if text.endswith("M" if column != "memory" else "m"):
        meant = "Mi or M" if column == "memory" else "m"
        raise Ambiguous(line, f"{column}: {text!r} has a unit in the wrong letter case; write {meant}")
    return parse_quantity(column, text)


def _shape(cpu: int, memory: int, gpus: int, *, is_movable: bool) -> Shape:
    devices = {GPU: str(gpus)} if gpus else {}
    resources = {"requests": format_resources({"cpu": cpu, "memory": memory}) | devices, "limits": devices}
    tolerations = [{"key": GPU, "operator": "Exists"}] if gpus else []
    spec = {"containers": [{"name": "main", "resources": resources}], "tolerations": tolerations}
    return Shape(template={"spec": spec}, moves_as="Deployment" if is_movable else "")
