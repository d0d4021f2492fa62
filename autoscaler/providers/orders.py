"""Records a purchase as an order in the pool's state, and tells later which machines fill it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

import msgspec
from msgspec.structs import replace

from autoscaler.model import marks
from autoscaler.model.plan import Purchase
from autoscaler.model.pools import Load, Pool
from autoscaler.providers.state import Order, PoolState

_MOST_ORDERS = 50
_CLOCK_SKEW = 60
# All of an object's annotations together may take 256 KiB.
_MOST_LOAD_BYTES = 96 * 1024


class MadeMachine(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def created(self) -> float: ...

    @property
    def annotations(self) -> Mapping[str, str]: ...


def new_order(pool: Pool, purchases: Sequence[Purchase], plan_id: str, now: float) -> Order:
    newest = max((machine.created for machine in pool.machines), default=0.0)
    if newest < now - _CLOCK_SKEW:
        # No machine of this order can be from that second. Starting at the next one saves listing those that are.
        newest += 1
    return Order(
        plan=plan_id,
        at=now,
        count=len(purchases),
        for_pods=any(purchase.purpose != "minimum" for purchase in purchases),
        newest=newest,
        twins=tuple(machine.name for machine in pool.machines if machine.created == newest),
    )


def with_order(state: PoolState, order: Order, purchases: Sequence[Purchase]) -> PoolState:
    loads = [*state.loads, *(purchase.load for purchase in purchases if purchase.load)]
    orders = (*state.orders, order)[-_MOST_ORDERS:]
    return replace(state, grown=order.at, orders=orders, loads=_latest_that_fit(loads))


def without_machines(state: PoolState, filled: Iterable[Order | None]) -> PoolState:
    """An open order waits for one machine fewer for each of its own that is deleted. `filled` has those orders."""
    deleted = Counter(filled)
    orders = [replace(order, count=order.count - deleted[order]) for order in state.orders]
    return replace(state, orders=tuple(order for order in orders if order.count > 0))


def join_deadline(machine: MadeMachine, order: Order | None, join_time: float) -> float:
    """The time runs from the order, if there is one.

    A provider replaces an overdue machine by a new one, for ever, so a timer for each machine might never end. A
    machine that was made late still gets a quarter of the time.
    """
    return max((order.at if order else machine.created) + join_time, machine.created + join_time / 4)


def _latest_that_fit(loads: list[Load]) -> tuple[Load, ...]:
    size = 0
    for position in reversed(range(len(loads))):
        size += len(msgspec.json.encode(loads[position]))
        if size > _MOST_LOAD_BYTES:
            return tuple(loads[position + 1 :])
    return tuple(loads)


def match_orders(orders: Sequence[Order], machines: Sequence[MadeMachine], provision_time: float) -> dict[str, Order]:
    """By machine: the order that it fills. The machines, which are given oldest first, fill the orders in turn.

    A machine that finds all its possible orders full was made in place of a failed one. It joins the latest.
    """
    if not orders:
        return {}
    unfilled = {order: order.count for order in orders}
    matched = {}
    # Those that we have annotated with their plan are certain, so they take their places before any guess is made.
    annotated = [machine for machine in machines if marks.PLAN in machine.annotations]
    others = [machine for machine in machines if marks.PLAN not in machine.annotations]
    for machine in annotated + others:
        possible = [order for order in unfilled if _may_fill(machine, order, provision_time)]
        if not possible:
            continue
        with_room = [order for order in possible if unfilled[order] > 0]
        order = with_room[0] if with_room else possible[-1]
        matched[machine.name] = order
        unfilled[order] -= 1
    return matched


def _may_fill(machine: MadeMachine, order: Order, provision_time: float) -> bool:
    if plan := machine.annotations.get(marks.PLAN):
        return plan == order.plan
    # A machine that is made long after the order is a repair, or the provider or the whole cluster was asleep.
    in_time = order.newest <= machine.created <= order.at + 2 * provision_time
    return in_time and machine.name not in order.twins
