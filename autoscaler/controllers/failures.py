"""Backs off a pool whose machines do not come, and takes those machines back: MCM would retry them for ever."""

import time
from collections.abc import Iterable

from msgspec.structs import replace

from autoscaler.controllers.board import Board
from autoscaler.controllers.journal import BackedOff, Withdrawn
from autoscaler.model.kinds import NODE
from autoscaler.model.nodes import is_ready, is_startup_taint, taints_of
from autoscaler.model.pools import Machine, Pool
from autoscaler.providers.mcm.group import Group
from autoscaler.providers.protocol import Refused
from autoscaler.providers.state import next_backoff


async def back_off(board: Board, pool: Pool, plan: str, code: str, message: str, pods: Iterable[str]) -> None:
    context = board.context
    last = board.tracker.inventory().groups[pool.name].ledger.backoff
    backoff = next_backoff(last, code, message, time.time(), context.provider.terms)
    await context.provider.note(pool.name, lambda ledger: replace(ledger, backoff=backoff))
    waiting = [context.cache.live.pods[key] for key in board.tracker.waiting.intersection(pods)]
    context.journal.record(
        BackedOff(plan=plan, pool=pool, code=code, message=message, until=backoff.until, pods=waiting)
    )


def is_backed_off(group: Group) -> bool:
    return bool(group.ledger.backoff and time.time() < group.ledger.backoff.until)


async def note_failure(board: Board, pool: Pool, group: Group, pods: Iterable[str]) -> None:
    """This comes first: the evidence is deleted with the Machine."""
    failure = group.failures[0]
    order = next(member.order for member in group.live if member.name == failure.machine)
    await back_off(board, pool, order.plan if order else "", failure.code, failure.message, pods)


async def withdraw(board: Board, pool: Pool, group: Group) -> None:
    if group.spared:
        await board.context.provider.insist(pool.name)
        return
    failing = {failure.machine for failure in group.failures} | group.stranded
    machines = [m for m in pool.machines if m.name in failing and not m.keep and _is_useless(board, m, group)]
    # Gardener would put back whatever falls below the minimum, and too many deletions at once freeze the pool.
    machines = machines[: max(0, min(pool.size - pool.min_size, group.removable()))]
    if not machines or group.no_shrink(withdrawing=True):
        return

    async def confirm() -> None:
        if not all(_is_useless(board, machine, group) for machine in machines):
            raise Refused("a node has come to life")

    names = [machine.name for machine in machines]
    if board.removing[pool.name].locked():
        raise Refused(f"a node of pool {pool.name} is being removed")
    async with board.removing[pool.name]:
        await board.context.provider.deprovision(pool, names, withdrawing=True, confirm=confirm)
    board.context.journal.record(Withdrawn(pool=pool, machines=names))


def _is_useless(board: Board, machine: Machine, group: Group) -> bool:
    """MCM's word is not enough: while its machine controller is down, a working node's Machine stays Pending."""
    node = board.context.cache.live.of(NODE).get(machine.node)
    if node is None:
        return True
    shut = not is_ready(node) or any(map(is_startup_taint, taints_of(node))) or machine.name in group.stranded
    return shut and not board.tracker.workloads.get(machine.node)
