"""How long one question to the planner may go on searching, and whether its caller still waits for the answer."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from autoscaler.shadow.scheduler import Interrupted

BUDGETS_PER_PLAN = 4


class Deadline:
    """One plan may pack many times: for each pool priority, each repair and each strategy.

    Each packing gets `--time-budget`, and the plan a few of those in all. Passing the deadline does not end the plan.
    The remaining packings are greedy, and the scheduler proves them like any other.
    """

    def __init__(self, time_budget: float, interrupt: threading.Event) -> None:
        self._time_budget = time_budget
        self._interrupt = interrupt
        self._end = monotonic() + BUDGETS_PER_PLAN * time_budget
        self.was_cut_short = False

    @property
    def has_passed(self) -> bool:
        """Whoever asks ends a search if it has."""
        self.was_cut_short |= (has_passed := monotonic() >= self._end)
        return has_passed

    @contextmanager
    def packing(self) -> Iterator[float]:
        """Gives how long one packing may search."""
        started = monotonic()
        seconds = max(0.0, min(self._time_budget, self._end - started))
        yield seconds
        self.was_cut_short |= monotonic() - started >= seconds

    def checkpoint(self) -> None:
        """Long loops call this, so that a cancelled question ends soon."""
        if self._interrupt.is_set():
            raise Interrupted
