"""Prices what manifests change in a cluster.

Two whole plans, one with the change and one without, are no good for that: shrinking is a search, and one small pod
can send it another way, which is cheaper or dearer by luck. So the change is made to the cluster as the plan without it
leaves it, and only that step is priced.
"""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from autoscaler.inputs.whatif.daemon_sets import start_everywhere
from autoscaler.model import kinds
from autoscaler.model.factory.claims import end_pod, unbind_pod
from autoscaler.model.plan import Plan, PricedChange, WhatIfPrice
from autoscaler.model.pools import Pool
from autoscaler.model.quantities import total
from autoscaler.model.snapshot import Snapshot, WhatIf
from autoscaler.planning.planner import Pacing, Planner


async def price_what_if(planner: Planner, cluster: Snapshot, what_if: WhatIf, pools: Sequence[Pool]) -> WhatIfPrice:
    before, pools = _after(await planner.plan(what_if.without, pools), what_if.without, pools)
    after = _changed(before, cluster, what_if)
    frees_room = any(change.is_reshaped or change.after < change.before for change in what_if.changes)
    without, changed = [
        await planner.plan(each, pools, pacing=Pacing(scale_down=frees_room)) for each in (before, after)
    ]

    machines = len(changed.create) - len(changed.remove) - len(without.create) + len(without.remove)
    per_hour = round(changed.cost.after - without.cost.after, 6)
    old, new = (total(pod.template.requests for pod in each.pods.values()) for each in (before, after))
    growth = [new.get(name, 0) - old.get(name, 0) for name in old | new]
    # What is left of the search's luck must not make more load look cheaper, or less load dearer.
    is_reshaped = any(change.is_reshaped for change in what_if.changes)
    has_grown, has_shrunk = min(growth, default=0) >= 0, max(growth, default=0) <= 0 and not is_reshaped
    if (per_hour < 0 and has_grown) or (per_hour > 0 and has_shrunk):
        machines, per_hour = 0, 0.0
    workloads = [
        PricedChange(
            workload=f"{change.kind} {change.key}",
            before=change.before,
            after=change.after,
            is_reshaped=change.is_reshaped,
            pending=sum(key in changed.unplaced for key in change.pending),
        )
        for change in what_if.changes
    ]
    return WhatIfPrice(per_hour=per_hour, machines=machines, estimated=changed.cost.estimated, workloads=workloads)


def _after(plan: Plan, cluster: Snapshot, pools: Sequence[Pool]) -> tuple[Snapshot, list[Pool]]:
    """The cluster once the plan is carried out, with the machines that it buys still on their way."""
    cluster, gone = cluster.copy(), {removal.node for removal in plan.remove}
    for name in gone:
        cluster.discard(kinds.NODE, name)
    for pod in list(cluster.pods.values()):
        if pod.node and (node := plan.placements.get(pod.key)):
            is_there = node in cluster.nodes and node not in plan.arriving
            # Only the scheduler can give a pod that has moved its new devices.
            if is_there and not pod.template.claim_statuses:
                cluster.pods[pod.key] = replace(pod, node=node)
            else:
                unbind_pod(cluster, pod)
        elif pod.node in gone:
            end_pod(cluster, pod)
    loads = defaultdict(list)
    for purchase in plan.create:
        loads[purchase.pool].append(purchase.load)
    return cluster, [
        replace(
            pool,
            size=plan.pools[pool.name].target,
            is_offer=False,
            machines=tuple(machine for machine in pool.machines if machine.node not in gone),
            loads=(*pool.loads, *filter(None, loads[pool.name])),
        )
        if pool.name in plan.pools
        else pool
        for pool in pools
    ]


def _changed(settled: Snapshot, cluster: Snapshot, what_if: WhatIf) -> Snapshot:
    """`settled`, with the changes that turned `what_if.without` into `cluster`."""
    changed = settled.copy()
    changed.workloads, changed.budgets = cluster.workloads, cluster.budgets
    new = {key for change in what_if.changes for key in change.pending}
    for key in changed.pods.keys() & (new | (what_if.without.pods.keys() - cluster.pods.keys())):
        end_pod(changed, changed.pods[key])
    changed.claims |= {key: claim for key, claim in cluster.claims.items() if key not in what_if.without.claims}
    for change in what_if.changes:
        changed.pods |= {key: cluster.pods[key] for key in change.pending if key in cluster.pods}
        if change.kind == kinds.DAEMON_SET.name:
            start_everywhere(changed, cluster.workloads[kinds.DAEMON_SET][change.key])
    return changed
