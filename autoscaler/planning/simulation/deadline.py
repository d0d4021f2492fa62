"""How long one question to the planner may go on searching, and whether its caller still waits for the answer."""

import threading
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

    @property
    def has_passed(self) -> bool:
        return monotonic() >= self._end

    def packing_seconds(self) -> float:
        """How long the next packing may search."""
        return max(0.0, min(self._time_budget, self._end - monotonic()))

    def checkpoint(self) -> None:
        """Long loops call this, so that a cancelled question ends soon."""
        if self._interrupt.is_set():
            raise Interrupted
