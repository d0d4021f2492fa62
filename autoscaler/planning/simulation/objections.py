"""Reads the scheduler's refusals. They count every node in its view, virtual ones too, so no user sees them raw."""

import re
from collections import Counter

CORDONED = "node(s) were unschedulable"
NOT_NAMED = "node(s) didn't satisfy plugin(s)"
"""Said of the nodes that were never looked at, because the pod names the only ones that it can use."""

_HEAD = re.compile(r"^(0/\d+ nodes are available|no nodes? (is )?available( to schedule pods)?)[:.]? ?")
_COUNTED = re.compile(r"(?:^|, )(\d+) (.+?)(?=, \d+ |$)")


def by_node(message: str) -> Counter[str]:
    """How many nodes raised each objection. Empty if the fault lies with the pod."""
    body = _body(message)
    return Counter({text: int(count) for count, text in _COUNTED.findall(body)} if _COUNTED.match(body) else {})


def to_the_pod(message: str) -> str | None:
    """What is wrong whatever the node, such as a missing claim. None if the nodes were tried."""
    return None if by_node(message) else _body(message)


def without_counts(message: str) -> str:
    return to_the_pod(message) or ", ".join(by_node(message)) or "no node is available"


def _body(message: str) -> str:
    return _HEAD.sub("", message).rstrip(". ")
