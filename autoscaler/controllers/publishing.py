"""The plan as users see it: what will happen now, with each timer's reason for what will not."""

import dataclasses
from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from autoscaler.controllers.context import Context
from autoscaler.controllers.journal import Planned
from autoscaler.model.kinds import NODE
from autoscaler.model.plan import Plan, Purchase, Removal
from autoscaler.model.pools import MachineState, Pool
from autoscaler.model.reasons import Reason
from autoscaler.model.snapshot import Snapshot


class Publisher:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._full: Planned | None = None
        self._quick: Planned | None = None

    def quick(self, plan: Plan, pools: list[Pool], snapshot: Snapshot, seconds: float) -> None:
        self._quick = Planned(plan=plan, pools=pools, snapshot=snapshot, seconds=seconds, quick=True)
        self._context.publish(self._with_shrinking(self._quick))

    def full(
        self, plan: Plan, waiting: Mapping[str, Reason], pools: list[Pool], snapshot: Snapshot, seconds: float
    ) -> None:
        """`waiting` says why some of the plan's removals are not due."""
        due = [removal for removal in plan.remove if removal.node not in waiting]
        replacing = any(removal.cause == "replacement" for removal in due)
        create = [purchase for purchase in plan.create if replacing or purchase.purpose != "replacement"]
        placements = {
            key: node
            for key, node in plan.placements.items()
            if key not in snapshot.pods or snapshot.pods[key].node not in waiting
        }
        paced = replace(_restated(plan, create, due), placements=placements, kept={**plan.kept, **waiting})
        unneeded = frozenset(removal.node for removal in plan.remove)
        self._full = Planned(
            plan=paced, pools=pools, snapshot=snapshot, seconds=seconds, quick=False, unneeded=unneeded
        )
        if self._quick and self._quick.snapshot.taken_at > snapshot.taken_at:
            newer = self._with_shrinking(self._quick)
            self._context.publish(dataclasses.replace(newer, quick=False, seconds=seconds))
        else:
            self._context.publish(self._full)
        self._quick = None

    def _with_shrinking(self, quick: Planned) -> Planned:
        if self._full is None:
            return quick
        plan, last, nodes = quick.plan, self._full.plan, quick.snapshot.of(NODE)
        running = {m.node for pool in quick.pools for m in pool.machines if m.state is MachineState.RUNNING}
        free = running.difference(plan.placements.values(), plan.reserved.values())
        remove = [removal for removal in last.remove if removal.node in free and removal.cause != "replacement"]
        going, moved_on = {removal.node for removal in remove}, {*last.arriving, *plan.arriving}
        kept = plan.kept | {
            node: reason for node, reason in last.kept.items() if node in nodes and node not in moved_on
        }
        kept = {node: reason for node, reason in kept.items() if node not in going}
        merged = replace(_restated(plan, plan.create, remove), kept=kept)
        return dataclasses.replace(quick, plan=merged, unneeded=self._full.unneeded.intersection(nodes))


def _restated(plan: Plan, create: list[Purchase], remove: list[Removal]) -> Plan:
    """The plan with other purchases and removals, and with targets and a cost to match."""
    change = Counter([new.pool for new in create] + [old.pool for old in plan.remove])
    change.subtract([new.pool for new in plan.create] + [old.pool for old in remove])
    pools = {name: replace(pool, target=pool.target + change[name]) for name, pool in plan.pools.items()}
    after = round(plan.cost.after + sum(pool.price * change[name] for name, pool in plan.pools.items()), 6)
    cost = replace(plan.cost, after=after, bound=min(plan.cost.bound, after))
    return replace(plan, create=create, remove=remove, pools=pools, cost=cost)
