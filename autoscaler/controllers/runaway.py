"""Notices when a pool's real nodes do not take the pods that its template would, before it is bought from for ever."""

from collections import Counter, defaultdict
from collections.abc import Collection

from autoscaler.controllers.tracker import Tracker
from autoscaler.model.plan import Plan
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.pools import MachineState, Pool
from autoscaler.providers.mcm.group import Group

# Once may be bad luck: a more important pod can take the room.
_STRIKES = 2


class Expectations:
    """Which pods each pool's machines were bought for."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._pods: defaultdict[str, dict[str, tuple[PodTemplate, str]]] = defaultdict(dict)
        """By pool and pod: its shape, and the plan that last bought for it, if that was ours."""
        self._strikes: Counter[tuple[str, PodTemplate]] = Counter()

    def pods(self, pool: str) -> Collection[str]:
        return self._pods[pool].keys()

    def expect(self, pool: str, pods: list[Pod], plan: str = "") -> None:
        for pod in pods:
            if plan or pod.key not in self._pods[pool]:
                self._pods[pool][pod.key] = pod.template, plan

    def drop(self, pool: str) -> None:
        self._pods.pop(pool, None)

    def forget_served(self) -> None:
        for pool, pods in self._pods.items():
            for key in pods.keys() - self._tracker.waiting:
                self._strikes.pop((pool, pods.pop(key)[0]), None)
        if not self._tracker.waiting:
            self._strikes.clear()

    def idle_nodes(self, pool: Pool, group: Group, plan: Plan, nodes: Collection[str]) -> list[str]:
        """Those of `nodes` that we bought, that never had a pod, and for which the plan has no use either."""
        # A Node that has just registered is not marked yet.
        ordered = {member.name for member in group.live if member.order and member.order.for_pods}
        idle = {
            machine.node
            for machine in pool.machines
            if machine.state in (MachineState.ARRIVING, MachineState.RUNNING)
            and machine.node in nodes
            and machine.node not in self._tracker.touched
            and not machine.outdated
            and (machine.name in ordered or self._tracker.never_used(machine.node))
        }
        return sorted(idle.difference(plan.placements.values(), plan.reserved.values())) if idle else []

    def let_down(self, pool: Pool, plan: Plan) -> list[str]:
        """The pods that the pool's machines were for, and that now need yet another machine or get none."""
        to_come = {purchase.node for purchase in plan.create}
        to_come |= {node for node, owner in plan.arriving.items() if owner != pool.name}
        return [key for key in self.pods(pool.name) if key in plan.unplaced or plan.placements.get(key) in to_come]

    def struck_out(self, pool: Pool, group: Group, plan: Plan, pods: list[Pod]) -> Pod | None:
        """Call it before each purchase. Returns a pod that has been passed over by too many of the pool's machines."""
        usable = {m.name for m in pool.machines if m.state is MachineState.RUNNING and m.node not in plan.arriving}
        arrived = Counter(member.order for member in group.live if member.name in usable)
        awaited = {order.plan for order in group.ledger.orders if arrived[order] < order.count} | {""}
        known = self._pods[pool.name]
        again = {pod.template: pod for pod in pods if pod.key in known and known[pod.key][1] not in awaited}
        for pod in pods:
            if pod.template in again:
                known[pod.key] = pod.template, ""  # One strike for one purchase, however often the next is refused.
        self._strikes.update((pool.name, shape) for shape in again)
        return next((pod for shape, pod in again.items() if self._strikes[pool.name, shape] >= _STRIKES), None)
