"""Replaces nodes by cheaper ones: buy first, and drain only when all the new ones are usable.

The intent is stored with each purchase, so any leader can carry it on. Whatever goes wrong, the old nodes stay, the
new ones are released like any other that never got a pod, and no replacement is tried for an ever longer time.
"""

import time
from collections import Counter
from dataclasses import dataclass

from msgspec.structs import replace

from autoscaler.controllers.board import Board
from autoscaler.controllers.journal import Bought, ReplacementEnded
from autoscaler.machines.clock import Clock
from autoscaler.machines.ledger import Ledger, Replacement, Terms, next_backoff
from autoscaler.machines.mcm.objects import BOUGHT_BY
from autoscaler.machines.mcm.pools import Inventory
from autoscaler.machines.provider import Refused
from autoscaler.model.kinds import NODE
from autoscaler.model.plan import Plan, Removal
from autoscaler.model.pools import MachineState
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import spell_time

_BACKOFF = Terms(initial_backoff=3600, max_backoff=24 * 3600, backoff_reset=7 * 24 * 3600)


@dataclass
class Progress:
    intent: Replacement
    old: dict[str, Removal]
    """The nodes that are still to go."""
    fresh: dict[str, str]
    """The new nodes so far, and their pools."""
    running: int
    deadline: float
    problem: str
    """Why it cannot be completed."""

    def is_ready(self, plan: Plan) -> bool:
        return self.running >= sum(self.intent.counts.values()) and not self.fresh.keys() & plan.arriving.keys()


def find_replacement(inventory: Inventory, snapshot: Snapshot) -> Progress | None:
    intent = next((group.ledger.replacement for group in inventory.groups.values() if group.ledger.replacement), None)
    if intent is None:
        return None
    progress, nodes = Progress(intent, {}, {}, 0, intent.at, ""), snapshot.of(NODE)
    for name, pool in inventory.pools.items():
        group = inventory.groups[name]
        bought = {
            m.name for m in group.live if (m.order.plan if m.order else m.annotations.get(BOUGHT_BY)) == intent.plan
        }
        for machine in pool.machines:
            if machine.node not in nodes or machine.state is MachineState.LEAVING:
                bought.discard(machine.name)
            elif nodes[machine.node]["metadata"].get("uid") == intent.nodes.get(machine.node):
                progress.old[machine.node] = Removal(
                    pool=name, machine=machine.name, node=machine.node, cause="replacement"
                )
            elif machine.name in bought:
                progress.fresh[machine.node] = name
                progress.running += machine.state is MachineState.RUNNING
        if name in intent.counts:
            progress.deadline = max(progress.deadline, intent.at + 2 * group.provision_time)
            ordered = sum(order.count for order in group.ledger.orders if order.plan == intent.plan)
            if group.ledger.replacement != intent:
                progress.problem = f"the purchase from pool {name} was never made"
            elif max(ordered, len(bought)) < intent.counts[name]:
                progress.problem = f"pool {name} did not deliver"
    if missing := intent.counts.keys() - inventory.pools.keys():
        progress.problem = f"pool {min(missing)} is no longer managed"
    return progress


def cooling_off(inventory: Inventory, clock: Clock) -> Reason | None:
    for group in inventory.groups.values():
        if (last := group.ledger.replacement_backoff) and not clock.passed(last.until):
            return Reason(Code.BACKED_OFF, f"no replacement before {spell_time(last.until)}, since {last.message}")
    return None


async def begin(board: Board, plan: Plan, planned_with: Inventory, snapshot: Snapshot) -> None:
    """Raises Refused if the plan is outdated. A purchase that was made in part is then ended by the next round."""
    purchases = [purchase for purchase in plan.create if purchase.purpose == "replacement"]
    removals = [removal for removal in plan.remove if removal.cause == "replacement"]
    pools = planned_with.pools
    intent = Replacement(
        plan=plan.id,
        at=round(time.time(), 3),
        saving=sum(pools[step.pool].price for step in removals) - sum(pools[step.pool].price for step in purchases),
        nodes={removal.node: snapshot.of(NODE)[removal.node]["metadata"].get("uid", "") for removal in removals},
        counts=dict(Counter(purchase.pool for purchase in purchases)),
    )
    async with board.ordering:
        now = board.tracker.inventory()
        if {name: pool.size for name, pool in now.pools.items()} != {name: pool.size for name, pool in pools.items()}:
            raise Refused("a pool has changed its size since the replacement was planned")
        if any(now.pools[name].no_growth or now.groups[name].awaited for name in intent.counts):
            raise Refused("a pool of the replacement cannot grow now")
        for name, count in intent.counts.items():
            share = [purchase for purchase in purchases if purchase.pool == name]
            await board.context.provider.provision(pools[name], share, plan.id, replacement=intent)
            board.context.journal.record(
                Bought(plan=plan.id, pool=pools[name], count=count, purpose="replacement", pods=[])
            )


async def end(board: Board, intent: Replacement, problem: str) -> None:
    groups = board.tracker.inventory().groups
    earlier = [group.ledger.replacement_backoff for group in groups.values() if group.ledger.replacement_backoff]
    last = max(earlier, key=lambda backoff: backoff.at, default=None)
    backoff = next_backoff(last, "ReplacementFailed", problem, time.time(), _BACKOFF) if problem else None

    def ended(ledger: Ledger) -> Ledger:
        return replace(ledger, replacement=None, replacement_backoff=backoff)

    for name, group in groups.items():
        if group.ledger.replacement:
            await board.context.provider.note(name, ended)
    board.context.journal.record(ReplacementEnded(plan=intent.plan, problem=problem))
