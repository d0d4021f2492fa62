"""Keeps a history within a size: in the state folder if there is one, and else in memory."""

import gzip
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import msgspec
import structlog

from autoscaler.model.errors import InputError
from autoscaler.reporting.history.entries import FOLDER, Entry, lines_of, packed, segments_in

_log = structlog.get_logger()

_ON_DISK, _IN_MEMORY = 24 * 2**20, 4 * 2**20
_MOST_PRICES = 2000


class _Price(msgspec.Struct):
    at: float
    paid: float | None = None


class HistoryStore:
    """Only the newest segment is plain text, so that a crash costs at most a line. The others are packed.

    Its methods block. `everything` may be called from one thread while another writes.
    """

    def __init__(self, state_dir: Path | None, most_bytes: int = 0) -> None:
        self.prices: list[tuple[float, float]] = []
        """When the price per hour changed, and to what. The older the changes, the more are left out."""
        self._folder = state_dir and state_dir / FOLDER
        self._most_bytes = most_bytes or (_ON_DISK if state_dir else _IN_MEMORY)
        self._packed: deque[bytes] = deque()
        self._lines: list[bytes] = []
        self._path: Path | None = None
        self._size = self._full_at = 0
        self.is_failing = self._has_recalled = False

    @property
    def needs_new_segment(self) -> bool:
        return self._size >= self._full_at

    def begin(self, entry: Entry) -> None:
        line = msgspec.json.encode(entry) + b"\n"
        self._size, self._full_at = 0, max(self._most_bytes // 4, 2 * len(line))
        try:
            self._pack(entry.at)
        except OSError as error:
            return self._fail(error)
        return self._append(entry, line)

    def append(self, entry: Entry) -> None:
        self._append(entry, msgspec.json.encode(entry) + b"\n")

    def everything(self) -> bytes:
        """All segments as one gzip file."""
        if not self._folder:
            return b"".join([*self._packed, gzip.compress(b"".join(self._lines), 6)])
        parts = []
        for path in segments_in(self._folder):
            try:
                parts.append(path.read_bytes() if path.suffix == ".gz" else _packed_form(path))
            except OSError as error:
                _log.warning("cannot read all of the history", cause=f"{path}: {error.strerror}")
        return b"".join(parts)

    def _append(self, entry: Entry, line: bytes) -> None:
        self._size += len(line)
        if entry.paid is not None:
            self._note_price(entry.at, entry.paid)
        if not self._path:
            return self._lines.append(line)
        try:
            with self._path.open("ab") as file:
                file.write(line)
            self.is_failing = False
        except OSError as error:
            self._fail(error)

    def _fail(self, error: OSError) -> None:
        """A full disk must not stop the scaling. The lines after a lost one would mislead, so a new segment follows."""
        if not self.is_failing:
            _log.warning("cannot write the history", cause=str(error))
        self.is_failing, self._full_at = True, 0

    def _pack(self, now: float) -> None:
        """Pack what was written so far, and drop the oldest segments until a new one has room."""
        room = self._most_bytes - self._full_at
        if not self._folder:
            if self._lines:
                self._packed.append(gzip.compress(b"".join(self._lines), 6))
            self._lines = []
            while self._packed and sum(map(len, self._packed)) > room:
                self._packed.popleft()
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        if not self._has_recalled:
            self._has_recalled = True
            for at, paid in _recorded_prices(self._folder):
                self._note_price(at, paid)
        self._path = self._folder / f"{now * 1000:015.0f}.jsonl"
        for plain in self._folder.glob("[0-9]*.jsonl"):
            partial = self._folder / "partial"
            partial.write_bytes(_packed_form(plain))
            partial.replace(packed(plain))
            plain.unlink()
        sizes = {path: path.stat().st_size for path in segments_in(self._folder)}
        while sizes and sum(sizes.values()) > room:
            del sizes[oldest := min(sizes)]
            oldest.unlink()

    def _note_price(self, at: float, paid: float) -> None:
        prices = self.prices
        if len(prices) >= _MOST_PRICES:
            prices = [*prices[: _MOST_PRICES // 2 : 2], *prices[_MOST_PRICES // 2 :]]
        prices.append((at, paid))
        self.prices = prices


def _packed_form(plain: Path) -> bytes:
    """Without a last line that a crash has torn."""
    data = plain.read_bytes()
    return gzip.compress(data[: data.rfind(b"\n") + 1], 6)


def _recorded_prices(folder: Path) -> Iterator[tuple[float, float]]:
    for path in segments_in(folder):
        try:
            for line in lines_of(path, lambda _: None):
                if b'"paid"' in line[:60] and (price := msgspec.json.decode(line, type=_Price)).paid is not None:
                    yield price.at, price.paid
        except (InputError, msgspec.DecodeError, UnicodeDecodeError):
            continue  # `replay` says what is wrong with it.
