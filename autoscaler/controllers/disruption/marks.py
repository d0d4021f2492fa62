"""What a drain leaves on a Node, so that the scheduler and the next leader know of it."""

from collections.abc import Collection
from typing import NamedTuple

import msgspec

from autoscaler.controllers.owners import OwnerKey
from autoscaler.model.marks import MOVING
from autoscaler.model.nodes import Node

MOVING_VERSION = 1


class Marks(NamedTuple):
    taints: frozenset[str] = frozenset()
    moving: str | None = None
    """The annotation of that name."""

    @staticmethod
    def on(node: Node) -> "Marks":
        return Marks(frozenset(node.our_taints), node.annotations.get(MOVING))


class _Moving(msgspec.Struct):
    version: int
    owners: list[OwnerKey]


def format_moving(owners: Collection[OwnerKey]) -> str | None:
    return msgspec.json.encode(_Moving(MOVING_VERSION, sorted(owners))).decode() if owners else None


def parse_moving(text: str) -> frozenset[OwnerKey] | None:
    """None if it cannot be read."""
    try:
        moving = msgspec.json.decode(text, type=_Moving)
    except msgspec.DecodeError:
        return None
    return frozenset(moving.owners) if moving.version <= MOVING_VERSION else None
