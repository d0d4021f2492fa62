"""The end of a drain: make sure from the API server itself that the node is empty, and only then name its machine."""

import asyncio
import time
from contextlib import suppress

from autoscaler.controllers.board import Board
from autoscaler.controllers.evicting import Blocked, Evictions, is_gone, until
from autoscaler.controllers.marks import for_each
from autoscaler.model import schemas
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import CA_PREFIX, DO_NOT_DISRUPT, NODE, POD, Obj, annotations_of
from autoscaler.model.marks import DRAIN_TAINT
from autoscaler.model.nodes import REMOVE_ANNOTATION, has_taint
from autoscaler.model.outages import kept_by_outage
from autoscaler.model.plan import Removal
from autoscaler.model.pods import Pod
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Code
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.health import unhealthy
from autoscaler.providers.protocol import Refused

# How long a drained node waits for MCM to finish deleting others of its pool.
_QUEUE_TIME = 10 * 60.0
_LAG_TIME = 30.0
_DAEMON_STOP_TIME = 30.0


async def read_pods(board: Board, node: str, into: Snapshot) -> list[Pod]:
    """The node's pods as the API server has them now. They are also put into the snapshot."""
    listed = Snapshot()
    for obj in await board.context.target.list(POD, field_selector=f"spec.nodeName={node}"):
        listed.add(obj, POD)
    for (_, key), rejected in listed.rejected.items():
        raise Blocked(Code.BLOCKED_BY_POD, f"pod {key} cannot be read: {rejected.cause}")
    into.pods |= listed.pods
    return [pod for pod in listed.pods.values() if not is_gone(pod)]


def check_brakes(board: Board) -> None:
    context = board.context
    if problems := context.cache.problems():
        raise Blocked(Code.CLUSTER_UNHEALTHY, f"the cache is stale: {next(iter(problems.values()))}")
    context.cache.live.taken_at = time.time()
    if reason := unhealthy(context.cache.live, list(board.tracker.inventory().pools.values()), context.options):
        raise Blocked(reason.reason, reason.message)
    if reason := kept_by_outage(context.cache.live, moving=()):
        raise Blocked(reason.reason, reason.message)


def check_pool(board: Board, name: str) -> Pool:
    """A pause, a rollout or an outage of MCM may begin in the middle of a drain."""
    inventory = board.tracker.inventory()
    if name not in inventory.pools:
        raise Blocked(Code.NOT_MANAGED, f"pool {name} is no longer managed")
    if reason := inventory.groups[name].no_shrink(patient=True):
        raise Blocked(reason.reason, reason.message)
    return inventory.pools[name]


def check_node(node: Obj | None, uid: str, removal: Removal) -> None:
    """What may have changed on the Node itself since the proof."""
    if node is None or node["metadata"].get("uid") != uid:
        raise Blocked(Code.CANNOT_TARGET, f"node {removal.node} is gone")
    annotations = annotations_of(node)
    for key in (CA_PREFIX + "scale-down-disabled", DO_NOT_DISRUPT):
        if annotations.get(key) == "true":
            raise Blocked(Code.SCALE_DOWN_DISABLED, f"node {removal.node} has {key}=true")
    if removal.cause == "requested" and annotations.get(REMOVE_ANNOTATION) != "true":
        raise Blocked(Code.SCALE_DOWN_DISABLED, f"the request to remove node {removal.node} was taken back")
    if not has_taint(node, DRAIN_TAINT):
        raise Blocked(Code.SCALE_DOWN_DISABLED, f"somebody took the taint {DRAIN_TAINT} off node {removal.node}")


class Remover:
    """For one tainted node whose proved evictions are done. Every method may raise Blocked."""

    def __init__(self, board: Board, evictions: Evictions, removal: Removal, uid: str) -> None:
        self._board, self._context, self._timing = board, board.context, board.context.timing
        self._evictions, self._removal, self._uid = evictions, removal, uid

    async def remove(self, *, was_empty: bool) -> Pool:
        daemons = await self._let_pods_end()
        await until(
            lambda: self._is_wanted_back() or not self._deletion_delayed(), self._timing.node_deletion_delay_timeout
        )
        await self._turn()
        await self._stop_daemons(daemons, was_empty)
        for patience in (4, 2, 1, 0):
            async with self._board.removing[self._removal.pool]:
                pool = await self._turn()
                try:
                    await self._context.provider.deprovision(pool, [self._removal.machine], confirm=self._confirm)
                    return pool
                except Refused as refusal:  # The fresh read may have found MCM in the middle of a step.
                    if not patience:
                        raise Blocked(Code.CANNOT_TARGET, str(refusal)) from None
            await asyncio.sleep(1 / patience)
        raise AssertionError("unreachable")

    async def _let_pods_end(self) -> list[Pod]:
        """Returns the daemons, which are all that is left."""
        pods = await read_pods(self._board, self._removal.node, Snapshot())
        workloads = [pod for pod in pods if not pod.template.is_daemon]
        evicted = {pod.uid for pod in self._evictions.evicted}
        staying = [pod for pod in workloads if not pod.deleted and pod.uid not in evicted]
        for pod in staying:
            if not self._evictions.is_expendable(pod):
                raise _latecomer(pod)
        for pod in staying:
            await self._evictions.evict(pod, follow=False)
        longest = max(
            (max(pod.deleted - time.time(), self._evictions.grace_period(pod)) for pod in workloads), default=0
        )
        await until(lambda: not any(map(self._evictions.current, workloads)), longest + 60)
        return [pod for pod in pods if pod.template.is_daemon]

    def _is_wanted_back(self) -> bool:
        return self._removal.node in self._board.wanted_back

    def _check_unwanted(self) -> None:
        if self._is_wanted_back():
            raise Blocked(Code.NEEDED, f"a pending pod fits on node {self._removal.node}")

    def _deletion_delayed(self) -> bool:
        node = self._context.cache.live.of(NODE).get(self._removal.node)
        return bool(node and any(key.startswith(f"delay-deletion.{CA_PREFIX}") for key in annotations_of(node)))

    async def _turn(self) -> Pool:
        """Wait until MCM has seen the last change, and can delete one more machine without freezing the pool."""
        name, inventory = self._removal.pool, self._board.tracker.inventory

        def crowded() -> bool:
            group = inventory().groups.get(name)
            return bool(group and not group.removable() and not group.manager.down)

        def lagging() -> bool:
            group = inventory().groups.get(name)
            return bool(group and (group.lagging or group.awaited) and not group.manager.down)

        if not await until(lambda: self._is_wanted_back() or not crowded(), _QUEUE_TIME):
            raise Blocked(Code.LEAVING, f"MCM is still deleting other machines of pool {name}")
        await until(lambda: self._is_wanted_back() or not lagging(), _LAG_TIME)
        self._check_unwanted()
        return check_pool(self._board, name)

    async def _stop_daemons(self, daemons: list[Pod], was_empty: bool) -> None:
        """A chance to flush logs and the like. MCM would simply switch the machine off."""
        usual = self._timing.evict_daemons_of_empty_nodes if was_empty else self._timing.evict_daemons_of_occupied_nodes
        chosen = [
            pod
            for pod in daemons
            if schemas.MIRROR not in pod.template.annotations
            and pod.template.annotations.get(CA_PREFIX + "enable-ds-eviction", str(usual).lower()) == "true"
        ]
        if chosen:
            await self._confirm()
            with suppress(ClusterError):
                await for_each(chosen, self._evictions.request)
                await until(lambda: not any(map(self._evictions.current, chosen)), _DAEMON_STOP_TIME)

    async def _confirm(self) -> None:
        check_brakes(self._board)
        self._check_unwanted()
        check_node(await self._context.target.get(NODE, None, self._removal.node), self._uid, self._removal)
        for pod in await read_pods(self._board, self._removal.node, Snapshot()):
            # An expendable pod that tolerates every taint comes straight back, and must not hold the node for ever.
            if not pod.template.is_daemon and not self._evictions.is_expendable(pod):
                raise _latecomer(pod)


def _latecomer(pod: Pod) -> Blocked:
    return Blocked(Code.BLOCKED_BY_POD, f"pod {pod.key} is on the node, and was not part of the proof", pod)
