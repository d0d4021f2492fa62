"""When pods may be moved, and off how many nodes at once: disruption windows and budgets as people write them."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, tzinfo
from functools import cache, lru_cache
from itertools import groupby
from zoneinfo import ZoneInfo, available_timezones

from autoscaler.model.clock import NEVER
from autoscaler.model.errors import InputError

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_HOURS = re.compile(r"([0-9]{1,2}):([0-9]{2})-([0-9]{1,2}):([0-9]{2})")
_EXAMPLE = "such as Mon-Fri 22:00-06:00 Europe/Berlin; Sat,Sun"
_LONGEST_WINDOW = 2000
_DAY = 24 * 60
_WEEK = 7 * 86400


@dataclass(frozen=True)
class _Period:
    days: frozenset[int]
    start: int
    end: int
    """In minutes after the midnight on which one of the days begins, by the clock on the wall."""
    zone: tzinfo

    def around(self, now: float) -> Iterator[tuple[float, float]]:
        today = datetime.combine(datetime.fromtimestamp(now, self.zone).date(), time(), self.zone)
        for midnight in (today + timedelta(days=offset) for offset in range(-1, 9)):
            if midnight.weekday() in self.days:
                start, end = (midnight + timedelta(minutes=minutes) for minutes in (self.start, self.end))
                yield start.timestamp(), end.timestamp()


@dataclass(frozen=True)
class Window:
    periods: tuple[_Period, ...]

    def opens(self, now: float) -> float:
        """The first moment from `now` on at which it is open."""
        spans = [(start, end) for period in self.periods for start, end in period.around(now)]
        return min((max(start, now) for start, end in spans if end > max(start, now)), default=now + _WEEK)


def next_opening(windows: Sequence[Window], now: float) -> float:
    """The first moment from `now` on at which all are open. NEVER if there is none within two weeks."""
    moment = now
    while (later := max((window.opens(moment) for window in windows), default=moment)) > moment:
        if (moment := later) > now + 2 * _WEEK:
            return NEVER
    return moment


@lru_cache(maxsize=256)
def parse_window(text: str) -> Window:
    """An entry without a time zone has that of the entry before it, else the first that is named, else UTC."""
    entries = [_entry(words) for words in _split(text)]
    if not entries:
        raise InputError(f"it names no time ({_EXAMPLE})")
    zone, periods = next((zone for _, _, zone in entries if zone), UTC), []
    for days, hours, own_zone in entries:
        zone = own_zone or zone
        periods += [_Period(frozenset(days or range(7)), *span, zone) for span in hours or [(0, _DAY)]]
    return Window(tuple(periods))


def checked_window(text: str) -> str:
    """Empty means no limit."""
    if text:
        parse_window(text)
    return text


def with_days_first(text: str) -> str:
    """The same window, where all the hours of an entry count on all its days, in whatever order they stand."""
    entries = _split(text)
    if not any(map(_second_entry, entries)):
        return text
    return "; ".join(" ".join(sorted(words, key=lambda word: not _days(word))) for words in entries)


def _split(text: str) -> list[list[str]]:
    """The words of each entry."""
    if len(text) > _LONGEST_WINDOW:
        raise InputError(f"it has {len(text):,} characters; the limit for a window is {_LONGEST_WINDOW:,}")
    plain = re.sub(r"\s*([,-])\s*", r"\1", re.sub("[\u2010-\u2015]", "-", text))
    return [words for entry in re.split(r"[;\n]", plain) if (words := entry.replace(",", " ").split())]


def _second_entry(words: list[str]) -> str:
    """The word at which days or hours begin a second time. Which hours go with which days is then a guess."""
    times = (word for word in words if _days(word) or word[0].isdigit())
    starts = [next(run) for _, run in groupby(times, key=lambda word: word[0].isdigit())]
    return starts[2] if len(starts) > 2 else ""


def _entry(words: list[str]) -> tuple[set[int], list[tuple[int, int]], tzinfo | None]:
    if word := _second_entry(words):
        raise InputError(f"{word[:40]!r} begins another entry, so a semicolon must stand before it ({_EXAMPLE})")
    days: set[int] = set()
    hours, zone = [], None
    for word in words:
        if found := _days(word):
            days |= found
        elif word[0].isdigit():
            hours.append(_hours(word))
        elif word.lower() in _zones() and not zone:
            zone = ZoneInfo(_zones()[word.lower()])
        else:
            raise InputError(f"{word[:40]!r} is not a day, a range of hours or the one time zone ({_EXAMPLE})")
    if not (days or hours):
        raise InputError(f"{' '.join(words)[:40]!r} names neither days nor hours ({_EXAMPLE})")
    return days, hours, zone


def _days(word: str) -> set[int]:
    """Empty if the word is no day or range of days."""
    names = word.lower().split("-")
    found = [number for name in names for number, day in enumerate(_DAYS) if len(name) >= 3 and day.startswith(name)]
    if len(found) != len(names) or len(names) > 2:
        return set()
    return {(found[0] + offset) % 7 for offset in range((found[-1] - found[0]) % 7 + 1)}


def _hours(word: str) -> tuple[int, int]:
    if found := _HOURS.fullmatch(word):
        start, end = int(found[1]) * 60 + int(found[2]), int(found[3]) * 60 + int(found[4])
        if max(int(found[2]), int(found[4])) < 60 and start < _DAY and end <= _DAY and start != end:
            return start, end if end > start else end + _DAY
    raise InputError(f"{word[:40]!r} is not a range of hours (such as 22:00-06:00)")


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def checked_budget(text: str) -> str:
    """Empty means no limit."""
    if text:
        nodes_at_once(text, 0)
    return text


def nodes_at_once(budget: str, nodes: int) -> int:
    """What a disruption budget allows among so many nodes. A percentage is rounded up."""
    found = re.fullmatch(r"([0-9]{1,9})|([0-9]{1,3}(?:\.[0-9]+)?) ?%", budget.strip())
    if not found or float(found[2] or 0) > 100:
        raise InputError(f"{budget[:40]!r} is not a number of nodes or a percentage (such as 2 or 10%)")
    return int(found[1]) if found[1] else math.ceil(float(found[2]) * nodes / 100)
