"""What is to be replayed: a daemon's history, or a CSV file in the same terms."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from autoscaler.model.errors import InputError
from autoscaler.replay.csv_history import CsvHistory
from autoscaler.replay.joining import joined
from autoscaler.reporting.history.entries import Entry, lines_of, read_entries, segments_in
from autoscaler.settings.exported import ExportedSettings

LONGEST = 2 * 366 * 86400
_MOST_SAMPLES = 1000
_MOST_WARNINGS = 20


class Warnings(list[str]):
    """Keeps the first few, and counts the rest."""

    left_out = 0

    def add(self, message: str) -> None:
        if message in self:
            return
        if len(self) >= _MOST_WARNINGS:
            self.left_out += 1
        else:
            self.append(message)

    def lines(self) -> list[str]:
        return [*self, f"and {self.left_out:,} more"] if self.left_out else list(self)


@dataclass(kw_only=True)
class Recording:
    name: str
    entries: Callable[[], Iterator[Entry]]
    """They are read as they are played, so that a long history takes no more memory than a short one."""
    start: float
    end: float
    has_dates: bool = True
    is_csv: bool = False
    has_paid: bool = False
    """Whether it says what the machines cost. Only a daemon's history does."""
    kubernetes_version: str = ""
    settings: ExportedSettings = field(default_factory=ExportedSettings)
    """The last that the daemon had."""
    took: dict[str, list[float]] = field(default_factory=dict)
    """A sample of each kind of duration."""


@contextmanager
def open_recording(paths: Sequence[Path], warnings: Warnings) -> Iterator[Recording]:
    name = ", ".join(map(str, paths))
    if any(not path.is_dir() and not _is_recorded(path) for path in paths):
        if len(paths) > 1:
            raise InputError(f"--history: {name}: only daemons' histories can be joined; put all rows in one CSV file")
        with CsvHistory(paths[0], warnings.add) as table:
            start, end, has_dates = table.start, table.end, table.has_dates
            yield _checked(
                Recording(name=name, entries=table.entries, start=start, end=end, has_dates=has_dates, is_csv=True)
            )
    else:
        yield _checked(_read_through(name, paths, warnings))


def _is_recorded(path: Path) -> bool:
    if not path.is_file():
        return False  # A pipe can be read only once, and the reader of CSV files says if there is nothing at all.
    first = next(filter(bytes.strip, islice(lines_of(path, lambda _: None), 10)), b"")
    return first.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")


def _read_through(name: str, paths: Sequence[Path], warnings: Warnings) -> Recording:
    histories = [segments_in(path) for path in paths]

    def entries(warn: Callable[[str], None] = lambda _: None) -> Iterator[Entry]:
        return joined(read_entries(segments, warn) for segments in histories)

    found = Recording(name=name, entries=entries, start=0, end=0)
    chance, seen = random.Random(0), defaultdict[str, int](int)
    for entry in entries(warnings.add):
        found.start, found.end = found.start or entry.at, entry.at
        found.has_paid |= entry.paid is not None
        found.settings = entry.settings or found.settings
        found.kubernetes_version = entry.kubernetes_version or found.kubernetes_version
        for what, seconds in ((what, each) for what, all_seconds in entry.took.items() for each in all_seconds):
            sample, seen[what] = found.took.setdefault(what, []), seen[what] + 1
            if len(sample) < _MOST_SAMPLES:
                sample.append(seconds)
            elif (place := chance.randrange(seen[what])) < _MOST_SAMPLES:
                sample[place] = seconds
    if not found.start:
        cause = f" ({warnings[0]})" if warnings else ""
        raise InputError(f"--history: {name} holds no history{cause}; name a daemon's --state-dir, or a CSV file")
    return found


def _checked(recording: Recording) -> Recording:
    if recording.end <= recording.start:
        raise InputError(f"--history: {recording.name} covers no time")
    if (span := recording.end - recording.start) > LONGEST:
        hint = " Are its times in milliseconds, or of two kinds?" if recording.is_csv else ""
        raise InputError(f"--history: {recording.name} covers {span / 86400:,.0f} days; the limit is two years.{hint}")
    return recording
