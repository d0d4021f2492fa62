"""What we need from whoever makes and deletes machines.

`Provider` is public, and is enough to plan and to apply a plan by hand. The daemon also has to survive its own death,
so it needs a `DaemonProvider`, which can store state with a pool and call off a deletion.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import msgspec

from autoscaler.model.errors import ShadowscaleError
from autoscaler.model.kinds import Kind
from autoscaler.model.options import Options
from autoscaler.model.plan import Plan, Purchase
from autoscaler.model.pools import Machine, Pool, machines_by_node
from autoscaler.model.reasons import Notice, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.state import EMPTY, Order, PoolState, Replacement

Confirm = Callable[[], Awaitable[None]]
"""Called just before a deletion is sent. It has the last word, by raising."""


class Failure(msgspec.Struct, frozen=True, kw_only=True):
    """A machine that was ordered and is not coming."""

    pool: str
    machine: str
    code: str
    """The cloud's error code, such as `ResourceExhausted`, or `Timeout`."""
    message: str


class Refused(ShadowscaleError):
    """The provider changed nothing, because the request is outdated or unsafe. Observe and decide again."""


class Provider(Protocol):
    def list_pools(self, snapshot: Snapshot) -> tuple[list[Pool], list[Notice]]:
        """The pools that may be scaled, and a warning for each that cannot be used."""

    def failures(self, snapshot: Snapshot) -> list[Failure]:
        """The machines that the cloud refuses to create, or that are overdue."""

    async def provision(self, pool: Pool, purchases: Sequence[Purchase], plan_id: str) -> None:
        """Order one machine for each purchase. Refuses unless the pool still has `pool.size`, so a repeat is safe."""

    async def deprovision(self, pool: Pool, machines: Sequence[str]) -> None:
        """Delete exactly the named machines and shrink the pool by as many. Skips those that are already leaving."""


@dataclass(frozen=True, kw_only=True)
class PoolStatus:
    """What the daemon has to know of a pool, beyond what the planner does."""

    state: PoolState
    failures: Sequence[Failure] = ()
    orders: Mapping[str, Order] = field(default_factory=dict)
    """By machine: the open order that it fills."""
    plans: Mapping[str, str] = field(default_factory=dict)
    """By machine: the plan that it is annotated with."""
    deletion_slots: int
    """How many more machines may be deleted now. Those among the `failures` are withdrawn without a slot."""
    is_catching_up: bool = False
    """The provider has not yet acted on our last change. That is normal for a moment."""
    undeleted: Collection[str] = ()
    """Machines that we asked to delete and that the provider has kept, because the pool's size went up again."""
    can_force_deletion: bool = False
    """Whether `force_deletion` may still get rid of them."""
    has_prepared_deletion: bool = False
    """Whether a machine was prepared for a deletion that has not been sent."""
    no_drain: Reason | None = None
    """As the pool's `no_shrink`, except that the provider may be catching up."""
    no_withdrawal: Reason | None = None
    """Why not even machines that never came may be taken back."""
    frozen_since: float | None = None
    """Set if a freeze is all that keeps the pool from growing. Infinite if the provider does not say since when."""

    def plan_of(self, machine: str) -> str:
        """The plan that bought the machine, or nothing."""
        return order.plan if (order := self.orders.get(machine)) else self.plans.get(machine, "")


_OF_AN_OFFER = PoolStatus(state=EMPTY, deletion_slots=0)


@dataclass(frozen=True, kw_only=True)
class Inventory:
    """The managed pools at one moment, by name."""

    pools: Mapping[str, Pool]
    status: Mapping[str, PoolStatus]
    warnings: Sequence[Notice] = field(default_factory=list)
    valid_until: float
    """When the same objects would read differently, because a timeout or a backoff ends."""
    offers: Mapping[str, Pool] = field(default_factory=dict)
    """The clones that could be made. There may be thousands, so they are not among the `pools`."""
    needs_tidying: bool = False
    """Whether `tidy` has anything to do."""

    def for_planner(self) -> list[Pool]:
        return [*self.pools.values(), *self.offers.values()]

    def after(self, plan: Plan) -> "Inventory":
        """With the offers that the plan buys from among the pools."""
        if not (chosen := {name: self.offers[name] for name in plan.pools if name in self.offers}):
            return self
        status = dict.fromkeys(chosen, _OF_AN_OFFER)
        return replace(self, pools={**self.pools, **chosen}, status={**self.status, **status})

    @cached_property
    def by_node(self) -> Mapping[str, tuple[Pool, Machine]]:
        return machines_by_node(self.pools.values())

    @property
    def replacement(self) -> Replacement | None:
        """The one that is under way. Every pool that sells some of its machines holds a copy."""
        return next((status.state.replacement for status in self.status.values() if status.state.replacement), None)


class DaemonProvider(Protocol):
    """Each write returns only once `inventory` shows it."""

    @property
    def kinds(self) -> Collection[Kind]:
        """The kinds of object that describe its pools and machines."""

    def shows_failure(self, obj: object) -> bool:
        """Whether this object of one of its kinds says that a machine is not coming."""

    def inventory(self) -> Inventory:
        """As the cache has it now. Cheap enough to call at every step."""

    def reconfigure(self, options: Options) -> None:
        """From now on `inventory` goes by these prices."""

    async def catch_up(self) -> None:
        """Wait until `inventory` shows an earlier leader's writes, and any of ours whose answer was lost."""

    async def provision(
        self, pool: Pool, purchases: Sequence[Purchase], plan_id: str, *, replacement: Replacement | None = None
    ) -> None:
        """As `Provider.provision`. The order, and the replacement that it is part of, are stored in the same write."""

    async def deprovision(
        self, pool: Pool, machines: Sequence[str], *, withdrawing: bool = False, confirm: Confirm | None = None
    ) -> None:
        """As `Provider.deprovision`. `withdrawing` takes only machines that are still failing."""

    async def create_pool(self, offer: Pool) -> None:
        """Make the clone, without machines. It is no error if we have made it already."""

    async def delete_pool(self, clone: Pool) -> None:
        """Refuses unless we have made it and it is empty. It may return before `inventory` shows that."""

    async def tidy(self) -> None:
        """Take the next step of each deletion that needs several, bring clones in line, and delete their remains."""

    async def force_deletion(self, pool: str) -> None:
        """Have the pool's `undeleted` machines deleted although its size stays as it is."""

    async def cancel_deletions(self, pools: Collection[str]) -> set[str]:
        """Call off what was prepared in these pools, even by a frozen leader. Returns the nodes beyond recall."""

    async def update_state(self, pool: str, change: Callable[[PoolState], PoolState]) -> None:
        """`change` may be called several times."""

    def close_orders(self, pool: str) -> None:
        """Forget the pool's orders, which have all arrived. It writes nothing."""

    async def annotate_plan(self, machine: str, plan_id: str) -> None:
        """Note on a machine which plan bought it."""
