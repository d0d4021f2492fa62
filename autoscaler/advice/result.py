"""Advice as a value, which is also its JSON form."""

import msgspec

from autoscaler.replay.report import Waited

ADVICE_VERSION = 1


class _AdviceValue(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Proved(_AdviceValue, frozen=True, kw_only=True):
    """What a real plan or replay came to."""

    cost: float
    """Per month, as are all costs here."""
    pods_without_node: int
    """Those that stay pending in a plan, or never ran in a replay."""
    machines: dict[str, float]
    """By pool. For a replay, on average."""
    evictions: int | None = None
    seconds_waited: Waited | None = None


class AdviceCost(_AdviceValue, frozen=True, kw_only=True):
    current: float
    advised: float
    running: float | None
    """What the machines that are there now cost. None for a history."""
    estimated: bool


class AdvisedPool(_AdviceValue, frozen=True, kw_only=True):
    name: str
    type: str
    zone: str
    cpu: float
    memory_gib: float
    price: float
    """Of one machine, per hour."""
    min_size: int
    max_size: int
    copy_of: str
    """Empty for a pool that is there today."""


class AdviceStep(_AdviceValue, frozen=True, kw_only=True):
    """The best that was found with that many types."""

    types: list[str]
    cost: float
    pods_without_node: int


class LeftOut(_AdviceValue, frozen=True, kw_only=True):
    kind: str
    types: list[str]
    saving: float
    """A share of the cost. It is estimated, and not proved."""


class Advice(_AdviceValue, frozen=True, kw_only=True):
    version: int = ADVICE_VERSION
    types: list[str]
    current_types: list[str]
    cost: AdviceCost
    current: Proved
    advised: Proved
    pools: list[AdvisedPool]
    dropped_pools: list[str]
    steps: list[AdviceStep]
    left_out: list[LeftOut]
    replay_command: str = ""
    assumptions: list[str]
    warnings: list[str]

    def to_json(self) -> bytes:
        return msgspec.json.encode(self)
