"""Adds up figures over time, in memory that does not depend on how long that is."""

from collections import Counter, defaultdict

from autoscaler.model.clock import Clock

_POINTS = 360
_RECORDED = "recorded"


class Meter:
    """Each figure keeps its value until it is set again."""

    def __init__(self, clock: Clock, start: float, end: float) -> None:
        self._clock, self._start, self._end = clock, start, end
        self._step = (end - start) / _POINTS
        self._values = {_RECORDED: 1.0}
        self._sums: defaultdict[str, list[float]] = defaultdict(lambda: [0.0] * _POINTS)
        self._since: dict[str, float] = {}
        """By figure: up to when it has been added up."""

    def set(self, name: str, value: float) -> None:
        if self._values.get(name) != value:
            self._add_up(name)
            self._values[name] = value

    def count_time(self, counts: bool) -> None:
        """The time of a gap in the history does not count."""
        if counts != self._values[_RECORDED]:
            self._add_up(*self._values)
            self._values[_RECORDED] = float(counts)

    def hours(self, name: str = _RECORDED) -> float:
        """The figure times the hours for which it held. Without a name, the hours that count."""
        self._add_up(name)
        return sum(self._sums[name]) / 3600

    def curve(self, name: str) -> list[float | None]:
        """Its mean in equal steps of time."""
        self._add_up(name, _RECORDED)
        steps = zip(self._sums[name], self._sums[_RECORDED], strict=True)
        return [round(amount / seconds, 4) if seconds > 1e-6 else None for amount, seconds in steps]

    def _add_up(self, *names: str) -> None:
        until = min(self._clock.now(), self._end)
        for name in names:
            since, value = self._since.get(name, self._start), self._values.get(name, 0.0)
            self._since[name] = max(since, until)
            if until <= since or not (value and self._values[_RECORDED]):
                continue
            first, last = (min(int((moment - self._start) / self._step), _POINTS - 1) for moment in (since, until))
            for index in range(first, last + 1):
                begins = self._start + index * self._step
                self._sums[name][index] += value * max(0.0, min(until, begins + self._step) - max(since, begins))


class Durations:
    """Kept to the second, and above 1,000 seconds to three digits."""

    def __init__(self) -> None:
        self._counts: Counter[float] = Counter()
        self._sum = 0.0

    def add(self, seconds: float) -> None:
        self._counts[float(f"{round(seconds):.3g}")] += 1
        self._sum += seconds

    def mean(self) -> float | None:
        return round(self._sum / self._counts.total(), 1) if self._counts else None

    def quantile(self, share: float) -> float | None:
        seen, total = 0, self._counts.total()
        for seconds in sorted(self._counts):
            if (seen := seen + self._counts[seconds]) >= share * total:
                return seconds
        return None
