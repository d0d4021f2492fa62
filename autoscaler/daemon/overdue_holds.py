"""Lifts holds that are past their deadline. It is the one write that a replica makes without leading.

A standby may never get to lead, as when another autoscaler has taken the Lease, and the nodes would then stay closed.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

import structlog

from autoscaler.controllers.handover.holds import held_since, stated_deadline, term
from autoscaler.daemon.settings import Settings
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.kube.client import Client
from autoscaler.kube.writes import edit_node, for_each, release
from autoscaler.model import kinds, marks
from autoscaler.model.clock import Clock
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import Obj
from autoscaler.model.nodes import Node, node_from
from autoscaler.runtime.journal import Journal, Released

_log = structlog.get_logger()
# A live leader releases a node at the deadline itself, and its clock may be a little behind ours.
_GRACE = 5.0
_PERIOD = 2.0


@dataclass(eq=False, kw_only=True)
class OverdueHolds:
    clock: Clock
    target: Client
    """One whose writes do not depend on the Lease."""
    cache: ClusterCache
    journal: Journal
    settings: Settings
    has_rival: Callable[[], bool]
    """Whether another autoscaler holds the Lease."""

    _marked: set[str] = field(default_factory=set)
    _has_work: asyncio.Event = field(default_factory=asyncio.Event)
    _problem: str = ""

    async def run(self) -> None:
        """Until it is cancelled. Of the cache it needs only the Nodes."""
        for name, node in self.cache.live.nodes.items():
            self._notice(Change(kinds.NODE, name, None, node))
        unsubscribe = self.cache.subscribe(self._notice)
        try:
            while await self._has_work.wait():
                await asyncio.sleep(_PERIOD)
                await self._lift_overdue()
        finally:
            unsubscribe()

    def _notice(self, change: Change) -> None:
        if change.kind is not kinds.NODE:
            return
        # A deadline without a hold is left when somebody takes the taint off by hand.
        if isinstance(change.new, Node) and (change.new.hold or marks.HELD_UNTIL in change.new.annotations):
            self._marked.add(change.key)
            self._has_work.set()
        else:
            self._marked.discard(change.key)
            if not self._marked:
                self._has_work.clear()

    async def _lift_overdue(self) -> None:
        try:
            await for_each([name for name in self._marked if self._is_overdue(self.cache.live.nodes[name])], self._lift)
            self._problem = ""
        except ClusterError as error:
            if str(error) != self._problem:
                _log.warning("cannot lift an overdue hold", cause=str(error))
            self._problem = str(error)

    async def _lift(self, name: str) -> None:
        """It is decided again on the Node as it is now, so a deadline that was put off meanwhile counts."""
        was_held = False

        def edit(obj: Obj) -> None:
            nonlocal was_held
            node = node_from(obj)
            is_overdue = (node.hold or marks.HELD_UNTIL in node.annotations) and self._is_overdue(node)
            was_held = bool(node.hold and is_overdue)
            if is_overdue:
                release(obj)

        if await edit_node(self.target, name, edit) and was_held:
            _log.warning("lifted an overdue hold", node=name)
            self.journal.record(Released(nodes=[name]))

    def _is_overdue(self, node: Node) -> bool:
        deadline = stated_deadline(node)
        if deadline is None:
            # A leader that writes no deadlines may be alive, and keeping the node for a gang. Beside a rival, none is.
            usual, longest = term(self.settings.timing.max_hold_time), 2 * self.settings.provider.provision_time
            deadline = held_since(node) + (usual if self.has_rival() else longest)
        return self.clock.now() >= deadline + _GRACE
