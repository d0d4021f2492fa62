"""The deadline that a hold carries on its Node, so that any replica can tell when it is overdue.

The leader writes it with the taint, and puts it off for as long as it wants the hold. So it runs out soon after the
leader's death, however long the node could have stayed held.
"""

import math
from contextlib import suppress

from autoscaler.controllers.commands import AnnotateNode
from autoscaler.model import marks
from autoscaler.model.errors import InputError
from autoscaler.model.nodes import Node
from autoscaler.model.times import format_time, parse_time

# Keeps the renewals of a very short hold time from becoming a stream of writes.
_SHORTEST_TERM = 10.0


class SetHoldDeadline(AnnotateNode):
    needs_fresh_cache = False


def new_hold(node: Node, now: float) -> str:
    """The taint's value. It is never used again, and says when the hold began."""
    return f"{int(now * 1000)}-{node.uid}"[:63]


def held_since(node: Node) -> float:
    milliseconds = node.hold.partition("-")[0]
    return int(milliseconds) / 1000 if milliseconds.isdecimal() else node.created


def term(hold_time: float) -> float:
    """How far ahead a deadline is set."""
    return max(hold_time, _SHORTEST_TERM)


def deadline_note(moment: float) -> dict[str, str]:
    return {marks.HELD_UNTIL: format_time(math.ceil(moment))}


def stated_deadline(node: Node) -> float | None:
    """None if there is none, if it cannot be read, or if it is left over from an earlier hold."""
    with suppress(KeyError, InputError):
        if (moment := parse_time(node.annotations[marks.HELD_UNTIL])) >= held_since(node):
            return moment
    return None
