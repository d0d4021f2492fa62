"""A check's result."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "warning", "problem"]
    """A problem stops the autoscaler or a pool. A warning costs a feature, or makes plans less exact."""
    text: str
    remedy: str = ""
