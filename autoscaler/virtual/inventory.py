"""Describes a pool of the in-memory cloud in the terms of the provider protocol."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from autoscaler.model.clock import next_after
from autoscaler.model.nodes import Node
from autoscaler.model.options import Options
from autoscaler.model.pools import Machine, MachineState, Pool
from autoscaler.model.times import format_duration
from autoscaler.providers.backoff import apply_backoff, backoff_end
from autoscaler.providers.protocol import Failure, PoolStatus
from autoscaler.providers.state import Order, ProviderSettings
from autoscaler.virtual.cloud import CloudMachine, CloudPhase, CloudPool


class PoolReading(NamedTuple):
    pool: Pool
    status: PoolStatus
    valid_until: float


def read_pool(
    source: CloudPool, nodes: Mapping[str, Node], options: Options, settings: ProviderSettings, now: float
) -> PoolReading:
    """`nodes` are those that the daemon knows of, which may be behind the cloud."""
    provision_time = source.declared.provision_time or settings.provision_time
    machines, failures, deadlines = [], [], []
    for each in source.machines.values():
        deadline = each.created + provision_time
        state = _state(each, nodes.get(each.node), is_overdue=now >= deadline)
        if state is MachineState.ARRIVING:
            deadlines.append(deadline)
        elif state is MachineState.FAILING:
            failures.append(_failure(each, provision_time))
        machines.append(
            Machine(
                name=each.name,
                node="" if each.refusal else each.node,
                state=state,
                created=each.created,
                outdated=_node_template(each.made_from) != _node_template(source.declared),
            )
        )
    pool = replace(
        _configured(source.declared, options),
        size=source.size,
        machines=tuple(machines),
        loads=source.state.loads,
        memory=source.state.memory,
        provision_time=provision_time,
    )
    pool, status = apply_backoff(pool, _status(source, failures), now)
    return PoolReading(pool, status, next_after(now, *deadlines, backoff_end(source.state, now)))


def _configured(pool: Pool, options: Options) -> Pool:
    """With the limits of `--nodes`, and the price of `--prices` unless it has one of its own."""
    if limits := options.pool_limits.get(pool.name):
        pool = replace(pool, min_size=limits[0], max_size=limits[1])
    listed = options.price_of(pool.instance_type, pool.places, pool.capacity_type)
    if pool.price_is_estimate and listed is not None:
        pool = replace(pool, price=listed, price_is_estimate=False)
    return pool


def _node_template(pool: Pool) -> object:
    return pool.capacity, pool.reserved, pool.labels, pool.taints, pool.volume_limits


def _state(machine: CloudMachine, node: Node | None, *, is_overdue: bool) -> MachineState:
    if machine.phase is CloudPhase.DELETING:
        return MachineState.LEAVING
    if machine.phase is CloudPhase.REFUSED:
        return MachineState.FAILING
    if machine.phase is not CloudPhase.RUNNING:
        return MachineState.FAILING if is_overdue else MachineState.ARRIVING
    if node is None:
        return MachineState.UNHEALTHY if is_overdue else MachineState.ARRIVING
    return MachineState.RUNNING if node.ready else MachineState.UNHEALTHY


def _failure(machine: CloudMachine, provision_time: float) -> Failure:
    timeout = "Timeout", f"machine {machine.name} did not join in {format_duration(provision_time)}"
    code, message = machine.refusal or timeout
    return Failure(pool=machine.made_from.name, machine=machine.name, code=code, message=message)


def _status(source: CloudPool, failures: list[Failure]) -> PoolStatus:
    """The cloud acts on a request at once and in full, so nothing is ever left half done, frozen or behind."""
    staying = [machine for machine in source.machines.values() if machine.phase is not CloudPhase.DELETING]
    leaving = len(source.machines) - len(staying)
    return PoolStatus(
        state=source.state,
        failures=failures,
        orders={machine.name: order for machine in staying if (order := open_order(source, machine))},
        plans={machine.name: machine.plan for machine in staying if machine.plan},
        deletion_slots=max(0, source.most_leaving - leaving),
    )


def open_order(source: CloudPool, machine: CloudMachine) -> Order | None:
    """The machine's order as the pool's state has it now. Its count may have been lowered since it was placed."""
    placed = machine.order
    for order in source.state.orders:
        if placed and (order.plan, order.at) == (placed.plan, placed.at):
            return order
    return None
