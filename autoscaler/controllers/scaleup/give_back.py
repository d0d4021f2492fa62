"""Gives back the machines of a gang that cannot have them all, and backs the gang off.

The backoff is stored first, so that no plan buys the same machines again. Then each node gets the annotation that
asks for its removal. Scale-down does the rest, under whichever leader.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from autoscaler.controllers.answers import require
from autoscaler.controllers.commands import AnnotateNode, Command, Executor, UpdateState
from autoscaler.controllers.deadlines import provision_deadline
from autoscaler.controllers.gangs import Gangs, Incomplete
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.model.clock import NEVER
from autoscaler.model.nodes import REMOVE_ANNOTATION, Node
from autoscaler.model.reasons import Code
from autoscaler.planning.state.gangs import Gang
from autoscaler.providers.backoff import next_backoff
from autoscaler.providers.protocol import DaemonProvider, Inventory
from autoscaler.providers.state import PoolState, ProviderSettings
from autoscaler.runtime.journal import Event, GangBackedOff, Planned
from autoscaler.runtime.runner import Controller

# Other refusals, such as a frozen pool, may end by themselves before the deadline.
_FINAL = (Code.BACKED_OFF, Code.LIMIT_REACHED, Code.UNSCHEDULABLE)
# One plan's refusal is not enough. It may have been made just before a pool or a limit made room.
_DOUBT = 5.0
# In one pool, whose annotations have a limited size.
_MOST_STORED = 20


@dataclass(eq=False, kw_only=True)
class GiveBackController(Controller):
    activity = "giving back"

    cache: ClusterCache
    provider: DaemonProvider
    gangs: Gangs
    executor: Executor
    settings: ProviderSettings
    _refused_since: dict[str, float] = field(default_factory=dict)

    def notice(self, event: Change | Event) -> None:
        if isinstance(event, Planned) and event.quick:
            self.trigger.fire()

    async def reconcile(self, now: float) -> float:
        if not (planned := self.gangs.plans.scale_up):
            return NEVER
        incomplete, wake = self.gangs.incomplete(), NEVER
        refused = (each.gang.name for each in incomplete if self._is_refused_for_good(each))
        self._refused_since = {name: self._refused_since.get(name, now) for name in refused}
        for each in incomplete:
            inventory = self.provider.inventory()
            # A node that the plan has not seen only looks unused. It may have been bought for others.
            names = self.gangs.removable(self.gangs.nodes_of(each.gang) & planned.snapshot.nodes.keys())
            nodes = [self.cache.live.nodes[name] for name in names]
            deadline = min(
                (provision_deadline(node, inventory, self.settings.provision_time) for node in nodes), default=NEVER
            )
            due = min(deadline, self._refused_since.get(each.gang.name, NEVER) + _DOUBT)
            if nodes and now < due:
                wake = min(wake, due)
            elif nodes:
                cause = each.refusal.message if each.refusal else "the others did not come within the provision time"
                for command in self._give_back(each.gang, nodes, cause, inventory, now):
                    require(await self.executor.execute(command))
        return wake

    def _is_refused_for_good(self, each: Incomplete) -> bool:
        if not each.refusal or each.refusal.reason not in _FINAL:
            return False
        # Machines that have failed count towards the limits until they are withdrawn.
        is_withdrawing = any(status.failures for status in self.provider.inventory().status.values())
        return not (each.refusal.reason is Code.LIMIT_REACHED and is_withdrawing)

    def _give_back(
        self, gang: Gang, nodes: list[Node], cause: str, inventory: Inventory, now: float
    ) -> Iterator[Command]:
        stored = (status.state.gang_backoffs.get(gang.name) for status in inventory.status.values())
        last = max(filter(None, stored), key=lambda backoff: backoff.at, default=None)
        if not (last and now < last.until):
            backoff = next_backoff(last, "", cause, now, self.settings)

            def store(state: PoolState) -> PoolState:
                recent = {k: v for k, v in state.gang_backoffs.items() if now < v.at + self.settings.backoff_reset}
                return replace(state, gang_backoffs=dict([*recent.items()][-_MOST_STORED:]) | {gang.name: backoff})

            pods = [pod for pod in gang.pods if not pod.template.is_reserved_room]
            event = GangBackedOff(gang.name, [node.name for node in nodes], cause, backoff.until, pods)
            yield UpdateState(inventory.by_node[nodes[0].name][0], store, then=event)
        for node in nodes:
            yield AnnotateNode(node.name, {REMOVE_ANNOTATION: "true"})
