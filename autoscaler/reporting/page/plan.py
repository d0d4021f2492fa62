"""The page of one plan: what `plan -o html` writes, and the daemon serves."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from autoscaler.model.kinds import Obj
from autoscaler.model.plan import Plan
from autoscaler.model.pools import MachineState, Pool
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import format_time
from autoscaler.model.words import against_bound, headline, price
from autoscaler.planning.state.commitments import hourly_price
from autoscaler.reporting.decisions import Decision
from autoscaler.reporting.page.drawing import draw
from autoscaler.reporting.page.frame import framed
from autoscaler.reporting.table import NO_POOLS

SCRIPTS = ("view.js", "nodes.js", "plan.js")
_MOST_DECISIONS = 200


def page(
    plan: Plan, snapshot: Snapshot, pools: Sequence[Pool], notes: Sequence[str] = (), log: Sequence[Decision] = ()
) -> bytes:
    return framed({"report": report_of(plan, snapshot, pools, log), "notes": notes}, *SCRIPTS)


def report_of(plan: Plan, snapshot: Snapshot, pools: Sequence[Pool], log: Sequence[Decision] = ()) -> Obj:
    # A machine that is being drained still counts in its pool's size, and in no plan's removals.
    leaving = {node for node, why in plan.kept.items() if why.reason is Code.LEAVING}
    draining = Counter(
        pool.name for pool in pools for m in pool.machines if m.node in leaving and m.state is not MachineState.LEAVING
    )
    bought, removed = Counter(new.pool for new in plan.create), Counter(old.pool for old in plan.remove) + draining
    cost = plan.cost
    if draining:
        after = round(hourly_price(pools, {pool.name: bought[pool.name] - removed[pool.name] for pool in pools}), 6)
        cost = replace(cost, after=after, bound=min(cost.bound, after))
    amounts = {"before": cost.before, "after": cost.after, "bound": cost.bound}
    if plan.what_if:  # What the plan would come to without the files' changes, so that the figures add up.
        amounts["without"] = round(cost.after - plan.what_if.per_hour, 6)
    told = [each for each in reversed(log) if each.message]
    # Purchases stay, however many evictions follow them.
    told = [
        *told[:_MOST_DECISIONS],
        *[each for each in told[_MOST_DECISIONS:] if each.event == "Bought"][:_MOST_DECISIONS],
    ]
    return {
        "id": plan.id,
        "headline": headline(plan) if pools else "No pool is managed",
        "takenAt": format_time(snapshot.taken_at),
        "problem": "" if pools and (snapshot.nodes or plan.create or plan.arriving) else _why_empty(pools),
        "cost": {name: [value, price(value, estimated=cost.estimated)] for name, value in amounts.items()},
        "costChange": price(cost.after - cost.before, sign="+"),
        "againstBound": against_bound(cost),
        "estimated": cost.estimated,
        "pools": [_pool(pool, bought[pool.name], removed[pool.name]) for pool in pools],
        "gaps": list(plan.gaps.items()),
        "pending": _grouped(plan.unplaced),
        "unreserved": _grouped(plan.unreserved),
        "warnings": plan.warnings,
        "whatIfMachines": plan.what_if.machines if plan.what_if else None,
        "decisions": [[format_time(each.at), each.event, each.plan, each.message, each.pods] for each in told],
        **draw(plan, snapshot, pools),
    }


def _why_empty(pools: Sequence[Pool]) -> str:
    return "The cluster has no nodes, and none is to be bought." if pools else NO_POOLS


def _pool(pool: Pool, bought: int, removed: int) -> Obj:
    return {
        "name": pool.name,
        "type": pool.instance_type,
        "zone": pool.zone,
        "price": price(pool.price, estimated=pool.price_is_estimate),
        "limits": [pool.min_size, pool.max_size],
        "size": pool.size,
        "bought": bought,
        "removed": removed,
        "holds": list(dict.fromkeys(filter(None, (pool.no_growth, pool.no_shrink)))),
    }


def _grouped(reasons: Mapping[str, Reason]) -> list[Obj]:
    groups = defaultdict(list)
    for name, why in reasons.items():
        groups[why].append(name)
    ranked = sorted(groups.items(), key=lambda group: -len(group[1]))
    return [{"reason": why.reason, "message": why.message, "names": names} for why, names in ranked]
