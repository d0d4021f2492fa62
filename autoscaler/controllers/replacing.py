"""Replaces nodes by cheaper ones: buy first, and drain only when all the new ones are usable.

The intent is stored with each purchase, so any leader can carry it on. Whatever goes wrong, the old nodes stay, the
new ones are released like any other that never got a pod, and what failed is avoided for an ever longer time.
"""

import time
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from autoscaler.controllers.board import Board
from autoscaler.controllers.journal import Bought, ReplacementEnded
from autoscaler.model.kinds import NODE
from autoscaler.model.plan import Plan, Removal
from autoscaler.model.pools import MachineState
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import format_time
from autoscaler.providers.clock import Clock
from autoscaler.providers.mcm.objects import BOUGHT_BY
from autoscaler.providers.mcm.pools import Inventory
from autoscaler.providers.protocol import Refused
from autoscaler.providers.state import Backoff, PoolState, ProviderSettings, Replacement, next_backoff

_BACKOFF = ProviderSettings(initial_backoff=3600, max_backoff=24 * 3600, backoff_reset=7 * 24 * 3600)
_MOST_NODES = 500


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
    undelivered: set[str] = field(default_factory=set)
    """The pools from which a usable machine is still missing."""

    def is_ready(self, plan: Plan) -> bool:
        return self.running >= sum(self.intent.counts.values()) and not self.fresh.keys() & plan.arriving.keys()


def find_replacement(inventory: Inventory, snapshot: Snapshot) -> Progress | None:
    intent = next((group.ledger.replacement for group in inventory.groups.values() if group.ledger.replacement), None)
    if intent is None:
        return None
    progress, nodes = Progress(intent, {}, {}, 0, intent.at, ""), snapshot.of(NODE)
    running: Counter[str] = Counter()
    failed: set[str] = set()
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
                running[name] += machine.state is MachineState.RUNNING
        if name in intent.counts:
            progress.deadline = max(progress.deadline, intent.at + 2 * group.provision_time)
            ordered = sum(order.count for order in group.ledger.orders if order.plan == intent.plan)
            if group.ledger.replacement != intent:
                progress.problem = f"the purchase from pool {name} was never made"
                failed.add(name)
            elif max(ordered, len(bought)) < intent.counts[name]:
                progress.problem = f"pool {name} did not deliver"
                failed.add(name)
    progress.running = running.total()
    # A pool that is merely slower than the one that failed is not to blame.
    progress.undelivered = failed or {name for name, count in intent.counts.items() if running[name] < count}
    if missing := intent.counts.keys() - inventory.pools.keys():
        progress.problem = f"pool {min(missing)} is no longer managed"
    return progress


@dataclass
class Avoided:
    """What failed in earlier replacements."""

    pools: set[str] = field(default_factory=set)
    nodes: set[str] = field(default_factory=set)
    notices: list[Notice] = field(default_factory=list)


def avoided(inventory: Inventory, clock: Clock) -> Avoided:
    found = Avoided()
    for name, group in inventory.groups.items():
        for backoff in (group.ledger.replacement_backoff, group.ledger.drain_backoff):
            if backoff and not clock.passed(backoff.until):
                found.nodes.update(backoff.nodes)
                found.pools.update([] if backoff.nodes else [name])
                what = f"of {', '.join(backoff.nodes)}" if backoff.nodes else f"from pool {name}"
                message = f"no replacement before {format_time(backoff.until)} {what}, since {backoff.message}"
                found.notices.append(Notice(f"MachineDeployment {name}", message))
    return found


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


async def end(board: Board, progress: Progress, problem: str) -> None:
    """After a problem, the pools that did not deliver are avoided. If all did, the nodes that are left are."""
    now = time.time()

    def backed_off(last: Backoff | None, nodes: tuple[str, ...] = ()) -> Backoff:
        if last and now < last.until:
            nodes = tuple(sorted({*nodes, *last.nodes}))[:_MOST_NODES]
        return replace(next_backoff(last, "ReplacementFailed", problem, now, _BACKOFF), nodes=nodes)

    def ended(pool: str, ledger: PoolState) -> PoolState:
        undrained = tuple(name for name, removal in progress.old.items() if removal.pool == pool)
        if problem and pool in progress.undelivered:
            ledger = replace(ledger, replacement_backoff=backed_off(ledger.replacement_backoff))
        elif problem and undrained and not progress.undelivered:
            ledger = replace(ledger, drain_backoff=backed_off(ledger.drain_backoff, undrained))
        elif not problem and ledger.replacement:
            ledger = replace(ledger, replacement_backoff=None)
        return replace(ledger, replacement=None)

    # The pools that hold the intent come last, so that a new leader still finds it if we die half way.
    groups = board.tracker.inventory().groups
    for name in sorted(groups, key=lambda name: bool(groups[name].ledger.replacement)):
        if ended(name, groups[name].ledger) != groups[name].ledger:
            await board.context.provider.note(name, partial(ended, name))
    board.context.journal.record(ReplacementEnded(plan=progress.intent.plan, problem=problem))
