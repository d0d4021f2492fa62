"""Replacing nodes by cheaper or preferred ones: buy first, and drain only when all the new ones are usable.

The intent is stored with each purchase, and its phase is read from the cluster, so any leader can carry it on.
Whatever goes wrong, the old nodes stay, the new ones are removed like any other that never got a pod, and what failed
is avoided for an ever longer time.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial

from msgspec.structs import replace

from autoscaler.controllers.commands import Buy, Command, UpdateState
from autoscaler.controllers.disruption.drains import ReplacementTries
from autoscaler.model.capacity_types import SPOT
from autoscaler.model.plan import Plan, Purchase, Removal, size_changes
from autoscaler.model.pools import MachineState
from autoscaler.model.reasons import Notice, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import format_time
from autoscaler.planning.state.commitments import added_price
from autoscaler.planning.state.fallbacks import Shortage, room_for_return
from autoscaler.providers.backoff import next_backoff
from autoscaler.providers.protocol import Inventory
from autoscaler.providers.state import Backoff, PoolState, ProviderSettings, Replacement
from autoscaler.runtime.journal import ReplacementEnded

_BACKOFF = ProviderSettings(initial_backoff=3600, max_backoff=24 * 3600, backoff_reset=7 * 24 * 3600)
_MOST_AVOIDED_NODES = 500
# A drain that is refused before it begins is tried again: a disruption budget may be spent only for now.
_MOST_PROOFS = 3


class ReplacementPhase(Enum):
    PROVISIONING = auto()
    DRAINING = auto()
    DONE = auto()
    FAILED = auto()


@dataclass
class ReplacementProgress:
    intent: Replacement
    deadline: float = 0.0
    old: dict[str, Removal] = field(default_factory=dict)
    """The nodes that are still to go."""
    new: dict[str, str] = field(default_factory=dict)
    """The new nodes so far, and their pools."""
    late: set[str] = field(default_factory=set)
    """The pools from which a running machine is still missing."""
    failed: dict[str, str] = field(default_factory=dict)
    """The pools from which it will not come, and why."""

    def phase(self, plan: Plan) -> ReplacementPhase:
        if not self.old:
            return ReplacementPhase.DONE
        if self.failed:
            return ReplacementPhase.FAILED
        if self.late or self.new.keys() & plan.arriving.keys():
            return ReplacementPhase.PROVISIONING
        return ReplacementPhase.DRAINING

    def problem(self, tries: ReplacementTries, now: float) -> str:
        """Why it has to be given up, if it has. Ask only while no drain is under way."""
        problems = list(self.failed.values())
        if tries.plan == self.intent.plan and (tries.has_begun or tries.proofs >= _MOST_PROOFS):
            problems += tries.problems
        if now >= self.deadline:
            problems.append("it was not finished in time")
        return problems[0] if problems else ""


def find_replacement(inventory: Inventory, snapshot: Snapshot) -> ReplacementProgress | None:
    intent = inventory.replacement
    if intent is None:
        return None
    progress = ReplacementProgress(intent)
    for name, uid in intent.nodes.items():
        if name in inventory.by_node and name in snapshot.nodes and snapshot.nodes[name].uid == uid:
            pool, machine = inventory.by_node[name]
            if machine.state is not MachineState.LEAVING:
                progress.old[name] = Removal(pool=pool.name, machine=machine.name, node=name, cause="replacement")
    for name, count in intent.counts.items():
        if name in inventory.pools:
            _count_deliveries(progress, name, count, inventory, snapshot)
        else:
            progress.failed[name] = f"pool {name} is no longer managed"
    return progress


def _count_deliveries(
    progress: ReplacementProgress, name: str, count: int, inventory: Inventory, snapshot: Snapshot
) -> None:
    pool, status, intent = inventory.pools[name], inventory.status[name], progress.intent
    bought = [m for m in pool.machines if status.plan_of(m.name) == intent.plan and m.state is not MachineState.LEAVING]
    registered = [machine for machine in bought if machine.node in snapshot.nodes]
    ordered = sum(order.count for order in status.state.orders if order.plan == intent.plan)
    progress.new |= {machine.node: name for machine in registered}
    progress.deadline = max(progress.deadline, intent.at + 2 * (pool.provision_time or 0))
    if sum(machine.state is MachineState.RUNNING for machine in registered) < count:
        progress.late.add(name)
    if status.state.replacement != intent:
        progress.failed[name] = f"the purchase from pool {name} was never made"
    elif max(ordered, len(registered)) < count:
        progress.failed[name] = f"pool {name} did not deliver"


def shortages(inventory: Inventory) -> dict[str, Shortage]:
    backoffs = {name: status.state.backoff for name, status in inventory.status.items()}
    return {name: Shortage(last.since or last.at, last.at, last.until) for name, last in backoffs.items() if last}


def steps_of(plan: Plan) -> tuple[list[Purchase], list[Removal]]:
    """Those that make up the plan's replacement."""
    purchases = [purchase for purchase in plan.create if purchase.purpose == "replacement"]
    return purchases, [removal for removal in plan.remove if removal.cause == "replacement"]


def is_for_priority(plan: Plan, inventory: Inventory) -> bool:
    new, old = ([inventory.pools[step.pool].priority for step in steps] for steps in steps_of(plan))
    return bool(new and old) and max(new) > max(old)


def begin(plan: Plan, inventory: Inventory, snapshot: Snapshot, now: float) -> Iterator[Command]:
    """If only some of these purchases are made, the next round finds the replacement failed."""
    (purchases, removals), pools, failed = steps_of(plan), inventory.pools, shortages(inventory)
    counts = Counter(purchase.pool for purchase in purchases)
    old = [inventory.by_node[removal.node] for removal in removals]
    intent = Replacement(
        plan=plan.id,
        at=round(now, 3),
        saving=-added_price(pools, size_changes(purchases, removals)),
        nodes={removal.node: snapshot.nodes[removal.node].uid for removal in removals},
        counts=dict(counts),
        returns=any(room_for_return(pools[name], *each, failed.get(name)) for name in counts for each in old),
        for_priority=is_for_priority(plan, inventory),
    )
    if any(inventory.status[name].is_catching_up for name in intent.counts):
        return
    total_size = sum(pool.size for pool in pools.values())
    # Spot machines come last, since the others may make room for them under `--max-spot-share`.
    for name, count in sorted(counts.items(), key=lambda each: pools[each[0]].capacity_type == SPOT):
        yield Buy(plan.id, pools[name], [each for each in purchases if each.pool == name], [], total_size, intent)
        total_size += count


def end(
    progress: ReplacementProgress, problem: str, inventory: Inventory, now: float, unneeded_time: float
) -> list[Command]:
    """After a problem, the pools that did not deliver are avoided. If all did, the nodes that are left are."""
    undelivered, settings = progress.failed.keys() or progress.late, _BACKOFF
    if undelivered and progress.intent.returns:
        # A shortage is expected to end. The pause outlasts the nodes' timers, so that another pool gets its turn.
        pause = 2 * max(unneeded_time, 1.0)
        settings = ProviderSettings(initial_backoff=pause, max_backoff=4 * pause, backoff_reset=_BACKOFF.backoff_reset)

    def backed_off(last: Backoff | None, nodes: tuple[str, ...] = ()) -> Backoff:
        if last and now < last.until:
            nodes = tuple(sorted({*nodes, *last.nodes}))[:_MOST_AVOIDED_NODES]
        return replace(next_backoff(last, "ReplacementFailed", problem, now, settings), nodes=nodes)

    def ended(pool: str, state: PoolState) -> PoolState:
        undrained = tuple(name for name, removal in progress.old.items() if removal.pool == pool)
        if problem and pool in undelivered:
            state = replace(state, replacement_backoff=backed_off(state.replacement_backoff))
        elif problem and undrained and not undelivered:
            state = replace(state, drain_backoff=backed_off(state.drain_backoff, undrained))
        elif not problem and state.replacement:
            state = replace(state, replacement_backoff=None)
        return replace(state, replacement=None)

    return _update_states(ended, inventory, ReplacementEnded(plan=progress.intent.plan, problem=problem))


def call_off(progress: ReplacementProgress, reason: Reason, inventory: Inventory) -> list[Command]:
    """Nothing has failed, so nothing is avoided afterwards. The new machines are then like any others."""
    event = ReplacementEnded(plan=progress.intent.plan, problem=f"it was called off: {reason.message}")
    return _update_states(lambda _, state: replace(state, replacement=None), inventory, event)


def _update_states(
    ended: Callable[[str, PoolState], PoolState], inventory: Inventory, event: ReplacementEnded
) -> list[Command]:
    # The pools that hold the intent come last, so that a new leader still finds it if we die half way.
    states = {name: status.state for name, status in inventory.status.items()}
    changed = [name for name, state in states.items() if ended(name, state) != state]
    *others, last = sorted(changed, key=lambda name: bool(states[name].replacement))
    return [
        *(UpdateState(inventory.pools[name], partial(ended, name)) for name in others),
        UpdateState(inventory.pools[last], partial(ended, last), then=event),
    ]


@dataclass
class Avoided:
    """What failed in earlier replacements."""

    pools: set[str] = field(default_factory=set)
    nodes: set[str] = field(default_factory=set)
    warnings: list[Notice] = field(default_factory=list)
    ends: list[float] = field(default_factory=list)


def avoided(inventory: Inventory, now: float) -> Avoided:
    found = Avoided()
    for name, status in inventory.status.items():
        for backoff in (status.state.replacement_backoff, status.state.drain_backoff):
            if backoff and now < backoff.until:
                found.nodes.update(backoff.nodes)
                if not backoff.nodes:
                    found.pools.add(name)
                found.ends.append(backoff.until)
                what = f"of {', '.join(backoff.nodes)}" if backoff.nodes else f"from pool {name}"
                message = f"no replacement before {format_time(backoff.until)} {what}, since {backoff.message}"
                found.warnings.append(Notice(inventory.pools[name].object_name, message))
    return found
