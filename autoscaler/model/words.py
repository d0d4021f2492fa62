"""Phrases that the table, the page and the explanations share."""

import re
from collections.abc import Sequence

from autoscaler.model.plan import Cost, Plan
from autoscaler.model.reasons import Code

# Control characters, and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Cluster text as one line that cannot steer a terminal."""
    return _UNPRINTABLE.sub(lambda found: " " if found[0] in "\n\t" else ascii(found[0])[1:-1], text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def price(value: float, *, estimated: bool = False, sign: str = "") -> str:
    digits = 2 if abs(value) >= 2 or round(value, 2) == round(value, 3) else 3
    return f"{'~' if estimated else ''}{round(value, digits) + 0.0:{sign},.{digits}f}"


def headline(plan: Plan) -> str:
    steps = [f"{verb} {count(len(m), 'machine')}" for verb, m in (("buy", plan.create), ("remove", plan.remove)) if m]
    draining = sum(why.reason is Code.LEAVING for why in plan.kept.values())
    parts = [
        " and ".join(steps),
        *([f"{count(len(plan.arriving), 'machine')} on the way"] if plan.arriving else []),
        *([f"{count(draining, 'node')} leaving"] if draining else []),
    ]
    text = "; ".join(filter(None, parts)).capitalize() or "No machine changes"
    stay = "stays" if len(plan.unplaced) == 1 else "stay"
    return f"{text}; {count(len(plan.unplaced), 'pod')} {stay} pending" if plan.unplaced else text


def against_bound(cost: Cost) -> str:
    if cost.bound <= 0:
        return ""
    gap = cost.after / cost.bound - 1
    where = "at"
    if gap >= 0.001:
        where = f"{gap * 100:.1f} % above"
    elif gap > 1e-6:
        where = "within 0.1 % of"
    return f"{where} the lower bound of {price(cost.bound, estimated=cost.estimated)}"
