"""The latest plans, and the one that users see: what will happen now, with the reason for each node that must wait."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from autoscaler.model.plan import Plan, Purchase, Removal, size_changes
from autoscaler.model.pools import MachineState
from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.state.commitments import hourly_price
from autoscaler.runtime.journal import Journal, Planned


class LatestPlans:
    """Scale-up and scale-down each plan at their own pace. The published plan has the newest of both."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.clear()

    def clear(self) -> None:
        self.published: Planned | None = None
        """None on a standby, and before the first plan."""
        self.scale_up: Planned | None = None
        self.pods_planned_on: Mapping[str, list[str]] = {}
        """By node: the pending pods that the latest scale-up plan puts there."""
        self._scale_down: Planned | None = None

    def set_scale_up(self, planned: Planned) -> None:
        pods_on = defaultdict(list)
        for key, node in planned.plan.placements.items():
            if (pod := planned.snapshot.pods.get(key)) and pod.is_pending:
                pods_on[node].append(key)
        self.scale_up, self.pods_planned_on = planned, dict(pods_on)
        without_bound = replace(planned, plan=replace(planned.plan, cost=replace(planned.plan.cost, bound=0.0)))
        self._publish(_with_removals(planned, self._scale_down) if self._scale_down else without_bound)

    def set_scale_down(self, planned: Planned, waiting: Mapping[str, Reason], *, is_partial: bool) -> None:
        """`waiting` says why some of the plan's removals are not due. A partial plan lacks some pending pods."""
        plan, pods = planned.plan, planned.snapshot.pods
        due = [removal for removal in plan.remove if removal.node not in waiting]
        is_replacing = any(removal.cause == "replacement" for removal in due)
        create = [purchase for purchase in plan.create if is_replacing or purchase.purpose != "replacement"]
        moves = {key: node for key, node in plan.placements.items() if key not in pods or pods[key].node not in waiting}
        gaps = {key: gap for key, gap in plan.gaps.items() if key in moves}
        paced = replace(_restated(planned, create, due), placements=moves, gaps=gaps, kept={**plan.kept, **waiting})
        unneeded = frozenset(removal.node for removal in plan.remove)
        self._scale_down = shown = replace(planned, plan=paced, unneeded=unneeded)
        if self.scale_up and (is_partial or self.scale_up.snapshot.taken_at > planned.snapshot.taken_at):
            shown = replace(_with_removals(self.scale_up, shown), quick=False, seconds=planned.seconds)
        self._publish(shown)

    def _publish(self, planned: Planned) -> None:
        cost = replace(planned.plan.cost, bound=min(planned.plan.cost.bound, planned.plan.cost.after))
        self.published = planned = replace(planned, plan=replace(planned.plan, cost=cost))
        self._journal.record(planned)


def _with_removals(scale_up: Planned, scale_down: Planned) -> Planned:
    """A scale-up plan examines no node for removal. So it gets what still holds of the last scale-down plan.

    That includes the bound: it takes every node as given, and so would call any cluster as cheap as can be.
    """
    plan, older, nodes = scale_up.plan, scale_down.plan, scale_up.snapshot.nodes
    running = {m.node for pool in scale_up.pools for m in pool.machines if m.state is MachineState.RUNNING}
    unused = running.difference(plan.placements.values(), plan.reserved.values())
    remove = [removal for removal in older.remove if removal.node in unused and removal.cause != "replacement"]
    upcoming, going = {*older.arriving, *plan.arriving}, {removal.node for removal in remove}
    kept = plan.kept | {node: reason for node, reason in older.kept.items() if node in nodes and node not in upcoming}
    kept = {node: reason for node, reason in kept.items() if node not in going}
    pods, leaving = scale_up.snapshot.pods, going | {name for name, why in kept.items() if why.reason is Code.LEAVING}
    moves = {
        key: to for key, to in older.placements.items() if key in pods and pods[key].node in leaving and to in nodes
    }
    gaps = {key: gap for key, gap in older.gaps.items() if key in moves}
    merged = replace(_restated(scale_up, plan.create, remove), kept=kept, placements=moves | plan.placements, gaps=gaps)
    merged = replace(merged, surplus=older.surplus, spare=older.spare)
    merged = replace(merged, cost=replace(merged.cost, bound=min(merged.cost.bound, older.cost.bound)))
    return replace(scale_up, plan=merged, unneeded=scale_down.unneeded.intersection(nodes))


def _restated(planned: Planned, create: list[Purchase], remove: list[Removal]) -> Plan:
    """The plan with other purchases and removals, and with targets and a cost to match."""
    plan, change = planned.plan, size_changes(create, remove)
    pools = {name: replace(pool, target=pool.observed + change[name]) for name, pool in plan.pools.items()}
    after = round(hourly_price(planned.pools, change), 6)
    return replace(plan, create=create, remove=remove, pools=pools, cost=replace(plan.cost, after=after))
