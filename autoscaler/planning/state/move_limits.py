"""Applies the disruption windows and budgets. The cluster's and the pool's must both allow a move."""

import sys
from collections.abc import Iterable, Iterator

from autoscaler.model.clock import NEVER
from autoscaler.model.disruption import Window, next_opening, nodes_at_once, parse_window
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import PREFIX
from autoscaler.model.options import Options
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Code, Notice, Reason
from autoscaler.model.times import format_time

WINDOW = PREFIX + "disruption-window"
BUDGET = PREFIX + "disruption-budget"


def why_no_moves(pool: Pool, options: Options, now: float) -> Reason | None:
    if fault := _fault(pool):
        return Reason(Code.MOVES_NOT_ALLOWED, f"pool {pool.name}: {fault}")
    if not (allowed_at_once(pool.disruption_budget, pool.size) and allowed_at_once(options.disruption_budget, 1)):
        return Reason(Code.MOVES_NOT_ALLOWED, f"the disruption budget of pool {pool.name} or of the cluster is 0 nodes")
    if (opens := moves_resume(pool, options, now)) == NEVER:
        return Reason(Code.MOVES_NOT_ALLOWED, f"the disruption windows of pool {pool.name} and the cluster never meet")
    return (
        Reason(Code.OUTSIDE_WINDOW, f"the disruption window next opens at {format_time(opens)}")
        if opens > now
        else None
    )


def moves_resume(pool: Pool, options: Options, now: float) -> float:
    """`now` while the windows are open."""
    return NEVER if _fault(pool) else next_opening(_windows(pool, options), now)


def allowed_at_once(budget: str, nodes: int) -> int:
    try:
        return nodes_at_once(budget, max(1, nodes)) if budget else sys.maxsize
    except InputError:
        return 0


def unreadable_limits(pools: Iterable[Pool]) -> Iterator[Notice]:
    for pool in pools:
        if fault := _fault(pool):
            yield Notice(pool.object_name, f"{fault}; no pod is moved off its nodes")


def _windows(pool: Pool, options: Options) -> list[Window]:
    return [parse_window(text) for text in (options.disruption_window, pool.disruption_window) if text]


def _fault(pool: Pool) -> str:
    annotation = WINDOW
    try:
        if pool.disruption_window:
            parse_window(pool.disruption_window)
        annotation = BUDGET
        nodes_at_once(pool.disruption_budget or "0", 0)
    except InputError as error:
        return f"annotation {annotation}: {error}"
    return ""
