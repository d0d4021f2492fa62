"""What to buy, move and remove, and why the rest stays as it is. A plan is a value: making one changes nothing."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

import msgspec

from autoscaler.model.errors import InputError
from autoscaler.model.pools import Load
from autoscaler.model.reasons import Notice, Reason

PLAN_VERSION = 1


class _PlanValue(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class PricedChange(_PlanValue, frozen=True, kw_only=True):
    workload: str
    before: int
    after: int
    """How many pods it has."""
    is_reshaped: bool
    """Whether they are replaced by pods that ask for something else."""
    pending: int


class WhatIfPrice(_PlanValue, frozen=True, kw_only=True):
    """What the manifests among the input files add to the plan without them."""

    per_hour: float
    machines: int
    estimated: bool
    workloads: list[PricedChange]


class PoolChange(_PlanValue, frozen=True, kw_only=True):
    observed: int
    target: int
    resource_version: str = ""
    price: float = 0.0


class Purchase(_PlanValue, frozen=True, kw_only=True):
    pool: str
    node: str
    """A made-up name, which `placements` refers to."""
    purpose: Literal["pods", "minimum", "replacement"] = "pods"
    load: Load = {}


class Removal(_PlanValue, frozen=True, kw_only=True):
    pool: str
    machine: str
    node: str
    cause: Literal["empty", "repack", "replacement", "unready", "requested"] = "empty"
    """A `replacement` may go only once the purchases of that purpose are ready."""


def size_changes(create: Iterable[Purchase], remove: Iterable[Removal]) -> Counter[str]:
    """By pool."""
    changes = Counter(purchase.pool for purchase in create)
    changes.subtract(removal.pool for removal in remove)
    return changes


class Cost(_PlanValue, frozen=True, kw_only=True):
    """Per hour, over the machines of managed pools. Prepaid machines count whether they run or not."""

    before: float = 0.0
    after: float = 0.0
    bound: float = 0.0
    """A lower bound on `after`; docs/decisions.md says what it assumes."""
    estimated: bool = False
    """Whether a price in these sums was guessed from a machine's size."""


class Plan(_PlanValue, frozen=True, kw_only=True):
    version: int = PLAN_VERSION
    id: str = ""
    pools: dict[str, PoolChange] = {}
    create: list[Purchase] = []
    remove: list[Removal] = []
    placements: dict[str, str] = {}
    """Pod to node, for pending pods and pods that must move."""
    gaps: dict[str, str] = {}
    """By pod that moves: why its workload has no ready pod until the successor has started."""
    unplaced: dict[str, Reason] = {}
    kept: dict[str, Reason] = {}
    cost: Cost = Cost()
    warnings: list[Notice] = []
    arriving: dict[str, str] = {}
    """Node to pool, for machines that are paid for but not usable yet. The Node may not exist."""
    reserved: dict[str, str] = {}
    """Like `placements`, for the placeholder pods of unused reserved room."""
    unreserved: dict[str, Reason] = {}
    """Like `unplaced`, for those placeholders."""
    surplus: dict[str, int] = {}
    """By node that should run empty: how many soft taints it gets. Only the daemon's plans have any."""
    spare: list[str] = []
    """The empty nodes that would spare the next pods a boot, if those are like the last. They are kept longer."""
    what_if: WhatIfPrice | msgspec.UnsetType = msgspec.UNSET
    """Only `shadowscale plan` sets it, if its files change a workload."""

    def to_json(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def from_json(cls, data: bytes | str) -> "Plan":
        try:
            plan = msgspec.json.decode(data, type=cls)
        except msgspec.DecodeError as error:
            raise InputError(f"not a plan: {error}") from error
        if plan.version > PLAN_VERSION:
            raise InputError(f"the plan has format version {plan.version}; this release reads up to {PLAN_VERSION}")
        return plan


class Stage(_PlanValue, frozen=True, kw_only=True):
    """One step of a drain: open a node, if one is named, then evict these pods in this order."""

    opens: str = ""
    pods: list[str] = []


class DrainProof(_PlanValue, frozen=True, kw_only=True):
    nodes: list[str] = []
    """The nodes that can be drained together."""
    stages: list[Stage] = []
    refused: dict[str, Reason] = {}
    destinations: dict[str, str] = {}
    """By evicted pod: the held node that its successor is admitted to, if it finds no other."""
    surged: list[str] = []
    """The pods whose successor can start before they stop."""
    worth_a_gap: list[str] = []
    """The nodes off which a single replica may be evicted before its successor has started."""
