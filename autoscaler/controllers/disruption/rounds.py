"""Makes the whole plan: what the cluster should come to, given the drains and the purchases that are under way."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from autoscaler.controllers.arrivals import Arrivals
from autoscaler.controllers.deadlines import plan_expiries
from autoscaler.controllers.disruption import replacement
from autoscaler.controllers.disruption.drains import Drains, DrainsView
from autoscaler.controllers.disruption.eligibility import Eligibility
from autoscaler.controllers.index import ClusterIndex
from autoscaler.model.clock import NEVER, Clock
from autoscaler.model.plan import Plan
from autoscaler.model.pods import Pod
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Code
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.planner import Pacing
from autoscaler.planning.planners import Planners
from autoscaler.planning.state.drainability import Budgets
from autoscaler.planning.state.move_limits import moves_resume
from autoscaler.providers.protocol import DaemonProvider, Inventory
from autoscaler.runtime.current import CurrentSettings
from autoscaler.runtime.plans import LatestPlans

# Keeps a round short in a huge half-empty cluster. Later rounds find the rest.
_MOST_MOVED = 1000
# The pods that a node is spare for are forgotten with time alone.
_SPARE_RECHECK = 5 * 60.0


@dataclass(frozen=True, kw_only=True)
class Round:
    """A plan, and what it was made from."""

    plan: Plan
    snapshot: Snapshot
    inventory: Inventory
    seconds: float
    progress: replacement.ReplacementProgress | None
    leaving: frozenset[str]
    """The nodes that were being drained or replaced already."""
    had_drains: bool
    is_partial: bool
    """Whether it leaves out pending pods that scale-up is placing."""
    expiries: Sequence[float]
    """The moments at which the same objects would give another plan."""

    def to_go(self) -> set[str]:
        """The nodes that evicted pods should avoid: those that this plan removes, or a later one will replace."""
        later = (name for name, reason in self.plan.kept.items() if reason.reason is Code.REPLACEMENT_UNDER_WAY)
        return {*(removal.node for removal in self.plan.remove), *later}


@dataclass(frozen=True, kw_only=True)
class Rounds:
    clock: Clock
    index: ClusterIndex
    arrivals: Arrivals
    provider: DaemonProvider
    planners: Planners
    plans: LatestPlans
    drains: DrainsView
    eligibility: Eligibility
    settings: CurrentSettings

    async def plan(self) -> Round:
        async with self.planners.for_scale_down() as planner:
            started, inventory, drains = self.clock.monotonic(), self.provider.inventory(), self.drains()
            being_placed = self._pods_being_placed()
            snapshot, pods_due = self.index.snapshot(withheld=being_placed | drains.successors())
            now = snapshot.taken_at
            credits_end = _credit_budgets(snapshot, drains)
            _end_replaced_pods(snapshot, drains)
            progress, avoided = replacement.find_replacement(inventory, snapshot), replacement.avoided(inventory, now)
            leaving = frozenset([*drains.by_node(), *(progress.old if progress else ())])

            self.eligibility.check_cluster()
            managed = (snapshot.nodes[name] for name in inventory.by_node if name in snapshot.nodes)
            holds = {node.name: why for node in managed if (why := self.eligibility.why_not(node, now))}
            pacing = Pacing(
                holds={name: objection.reason for name, objection in holds.items()},
                leaving=leaving,
                preferred=self.eligibility.timers.unneeded,
                max_replaced=self.settings.timing.max_scale_down_parallelism,
                max_moved=_MOST_MOVED,
                not_replaced=avoided.nodes,
                no_replacements_from=avoided.pools,
                cannot_surge={key for key, until in drains.cannot_surge.items() if now < until},
                shortages=replacement.shortages(inventory),
                to_keep_room_for=self.arrivals.to_keep_room_for(now),
                being_placed=self._with_a_place(being_placed),
                finds_surplus=bool(self.settings.timing.max_bulk_soft_taint_count),
            )
            warnings = [*inventory.warnings, *avoided.warnings]
            plan = await planner.plan(
                snapshot, [*patient_pools(inventory), *inventory.offers.values()], warnings, pacing
            )

        options = self.settings.options
        expiries = [
            *(objection.until for objection in holds.values()),
            *pods_due,
            *avoided.ends,
            *self.index.protected_until.values(),
            *credits_end,
            *([now + _SPARE_RECHECK] if plan.spare else []),
            *drains.cannot_surge.values(),
            *([progress.deadline] if progress else []),
            *(moves_resume(pool, options, now) for pool in inventory.pools.values()),
            *plan_expiries(plan, snapshot, inventory, options),
        ]
        return Round(
            plan=plan,
            snapshot=snapshot,
            inventory=inventory.after(plan),
            seconds=self.clock.monotonic() - started,
            progress=progress,
            leaving=leaving,
            had_drains=bool(drains.active),
            is_partial=bool(being_placed),
            expiries=expiries,
        )

    def _with_a_place(self, keys: Collection[str]) -> list[Pod]:
        planned = self.plans.scale_up
        return [planned.snapshot.pods[key] for key in keys if key in planned.plan.placements] if planned else []

    def _pods_being_placed(self) -> set[str]:
        """They are not planned a second time here. Their nodes are held, and a drain's own proof leaves them room."""
        if not self.plans.scale_up:
            return set(self.index.unschedulable)
        plan = self.plans.scale_up.plan
        pods = self.index.unschedulable - plan.unplaced.keys()
        return pods if plan.create or plan.arriving else pods - plan.placements.keys()


def patient_pools(inventory: Inventory) -> list[Pool]:
    """The pools for planning removals. A provider is always a moment behind a change, which must not alter the plan."""
    return [replace(pool, no_shrink=inventory.status[name].no_drain) for name, pool in inventory.pools.items()]


def _credit_budgets(snapshot: Snapshot, drains: Drains) -> list[float]:
    """A budget that our own moves have spent will allow the next one, so it must not change the plan.

    Returns when the credits end that it has given.
    """
    credited = {template: until for template, until in drains.credited_until.items() if snapshot.taken_at < until}
    credited |= {move.pod.template: NEVER for move in drains.moves()}
    if not credited:
        return []
    budgets = Budgets(snapshot)
    ends: dict[str, float] = {}
    for template, until in credited.items():
        for key in budgets.covering(template):
            if not snapshot.budgets[key].disruptions_allowed:
                ends[key] = max(until, ends.get(key, until))
    for key in ends:
        snapshot.budgets[key] = snapshot.budgets[key].with_allowed(1)
    return list(ends.values())


def _end_replaced_pods(snapshot: Snapshot, drains: Drains) -> None:
    """A pod that runs on beside its successor needs no place of its own. Finding one might keep another node."""
    for move in drains.moves():
        pod, successor = snapshot.pods.get(move.pod.key), snapshot.pods.get(move.successor)
        if move.is_surge and pod and successor and successor.node:
            snapshot.pods[pod.key] = replace(pod, deleted=pod.deleted or snapshot.taken_at)
