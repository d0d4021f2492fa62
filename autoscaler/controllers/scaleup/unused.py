"""Notices when a pool's real nodes do not take the pods that its template would, before it is bought from for ever."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import product
from typing import NamedTuple

from autoscaler.controllers.index import ClusterIndex
from autoscaler.model.plan import Plan
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.pools import MachineState, Pool
from autoscaler.planning.state.constraints import constraints_of
from autoscaler.providers.protocol import PoolStatus
from autoscaler.runtime import journal

# Once may be bad luck: a more important pod can take the room.
_MOST_MISSES = 2


class Judgement(NamedTuple):
    may_buy: bool = False
    problem: str = ""
    """Why the pool has to be backed off."""
    pods: Sequence[str] = ()


class _Expected(NamedTuple):
    template: PodTemplate
    plan: str
    """The plan that last bought a machine for the pod. Empty if it only counts on one, or its miss has been counted."""


class UnusedNodeGuard:
    """It lives in memory. After a change of leader, a pool may be bought from twice more before it is backed off."""

    def __init__(self, index: ClusterIndex) -> None:
        self._index = index
        self._expected: defaultdict[str, dict[str, _Expected]] = defaultdict(dict)
        """By pool and pod."""
        self._misses: Counter[tuple[str, PodTemplate]] = Counter()
        """By pool and kind of pod: the purchases that arrived and left it pending."""

    def notice(self, event: journal.Event) -> None:
        if isinstance(event, journal.Bought):
            self._expected[event.pool.name] |= {pod.key: _Expected(pod.template, event.plan) for pod in event.pods}
        elif isinstance(event, journal.BackedOff | journal.Withdrawn):
            self._expected.pop(event.pool.name, None)
        elif isinstance(event, journal.GangBackedOff):
            for expected, pod in product(self._expected.values(), event.pods):
                expected.pop(pod.key, None)

    def pods_of(self, pool: str) -> Collection[str]:
        return self._expected[pool].keys()

    def expect(self, pool: str, pods: Iterable[Pod]) -> None:
        """These pods are planned onto a machine of the pool that is on its way."""
        for pod in pods:
            self._expected[pool].setdefault(pod.key, _Expected(pod.template, ""))

    def forget_served(self) -> None:
        for pool, pods in self._expected.items():
            for key in pods.keys() - self._index.unschedulable:
                self._misses.pop((pool, pods.pop(key).template), None)
        if not self._index.unschedulable:
            self._misses.clear()

    def judge(self, pool: Pool, status: PoolStatus, plan: Plan, pods: list[Pod], nodes: Collection[str]) -> Judgement:
        """Call it once for each plan. `pods` are those that it buys from this pool for; `nodes` are open to pods."""
        idle = self._idle_nodes(pool, status, plan, nodes)
        usable = [node for node in idle if node not in plan.arriving]
        wants_more = any(purchase.pool == pool.name and purchase.purpose == "pods" for purchase in plan.create)
        keys = [pod.key for pod in pods] or (self._left_over(pool, plan) if usable else [])
        if usable and (keys or wants_more):
            return Judgement(problem=f"new node {usable[0]} does not take the pods that it was bought for", pods=keys)
        if idle and wants_more:
            return Judgement(may_buy=False)  # The node is still starting, and may yet gain what it lacks.
        if pod := self._count_misses(pool, status, pods, nodes):
            return Judgement(problem=f"none of the nodes bought for pod {pod.key} has taken it", pods=keys)
        return Judgement(may_buy=True)

    def _idle_nodes(self, pool: Pool, status: PoolStatus, plan: Plan, nodes: Collection[str]) -> list[str]:
        """Those of `nodes` that we bought, that never had a pod, and for which the plan has no use either."""
        idle = set()
        for machine in pool.machines:
            if machine.node not in nodes or machine.node in self._index.last_used or machine.outdated:
                continue
            order = status.orders.get(machine.name)  # A Node that has just registered is not annotated yet.
            is_ours = (order and order.for_pods) or self._index.never_used(machine.node)
            if is_ours and machine.state in (MachineState.ARRIVING, MachineState.RUNNING):
                idle.add(machine.node)
        return sorted(idle.difference(plan.placements.values(), plan.reserved.values())) if idle else []

    def _left_over(self, pool: Pool, plan: Plan) -> list[str]:
        """The pods that the pool's machines were for, and that now need yet another machine or get none.

        A spread or an affinity may have come to forbid a node through other pods, which is no fault of the pool.
        """
        elsewhere = {purchase.node for purchase in plan.create}
        elsewhere |= {node for node, owner in plan.arriving.items() if owner != pool.name}
        alone = (key for key, pod in self._expected[pool.name].items() if not constraints_of(pod.template).required)
        return [key for key in alone if key in plan.unplaced or plan.placements.get(key) in elsewhere]

    def _count_misses(self, pool: Pool, status: PoolStatus, pods: list[Pod], nodes: Collection[str]) -> Pod | None:
        """A miss is a pod that needs a machine again, although all nodes of the order for it have registered.

        Returns a pod whose kind has had too many.
        """
        arrived = Counter(status.orders.get(machine.name) for machine in pool.machines if machine.node in nodes)
        under_way = {order.plan for order in status.state.orders if arrived[order] < order.count}
        expected, missed = self._expected[pool.name], {}
        for pod in pods:
            if (known := expected.get(pod.key)) and known.plan and known.plan not in under_way:
                missed[pod.template] = pod
        for pod in pods:
            if pod.template in missed:
                expected[pod.key] = _Expected(pod.template, "")  # So that a postponed purchase does not count it again.
        self._misses.update((pool.name, template) for template in missed)
        return next((pod for kind, pod in missed.items() if self._misses[pool.name, kind] >= _MOST_MISSES), None)
