"""Evicts pods one by one, and watches what becomes of their successors."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable

from autoscaler.controllers.board import Board
from autoscaler.controllers.journal import Evicted
from autoscaler.controllers.marks import lacks_permission
from autoscaler.kube.cache import Change
from autoscaler.kube.client import ApiError
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import POD
from autoscaler.model.pods import Owner, Pod
from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.eviction import blocker

_FEATURE = "removing nodes that have pods"
# A pod this far past its grace period is on a dead kubelet or behind a finalizer, and is not waited for.
_OVERDUE = 30.0
# How long a controller may take to make a successor, and the scheduler to try a refused one again.
_CREATION_TIME = 5.0
_RETRY_TIME = 15.0


class Blocked(Exception):
    """A node's drain has to be undone."""

    def __init__(self, code: Code, message: str, pod: Pod | None = None) -> None:
        self.reason, self.pod = Reason(code, message), pod


async def until(condition: Callable[[], object], seconds: float) -> bool:
    """Waits on the cache, and so sends no request."""
    deadline, pause = time.monotonic() + seconds, 0.01
    while not condition():
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(pause := min(pause * 1.5, 0.25))
    return True


def is_gone(pod: Pod) -> bool:
    return pod.is_finished or bool(pod.deleted and time.time() > pod.deleted + _OVERDUE)


class Evictions:
    """Those of one drain."""

    def __init__(self, board: Board, plan: str) -> None:
        self.evicted: list[Pod] = []
        self._board, self._context, self._plan = board, board.context, plan
        self._live = board.context.cache.live
        self._owed: Counter[Owner] = Counter()
        """How many successors each controller has yet to make."""
        self._unbound: set[str] = set()
        self._unsubscribe = board.context.cache.subscribe(self._changed)

    def close(self) -> None:
        self._unsubscribe()
        self._board.successors -= self._unbound

    def current(self, pod: Pod) -> Pod | None:
        now = self._live.pods.get(pod.key)
        return now if now and now.uid == pod.uid and not is_gone(now) else None

    def is_expendable(self, pod: Pod) -> bool:
        options = self._context.options
        return pod.template.priority < options.expendable_priority and not blocker(pod, self._live, options)

    async def evict(self, pod: Pod, *, follow: bool = True) -> None:
        """Raises Blocked if the pod is protected now, or the API server keeps refusing."""
        deadline, pause = time.monotonic() + self._context.timing.max_pod_eviction_time, 0.25
        while (now := self.current(pod)) and not now.deleted:
            if reason := blocker(now, self._live, self._context.options):
                raise Blocked(reason.reason, reason.message, now)
            try:
                return await self._send(now, follow)
            except ClusterError as error:
                status = error.status if isinstance(error, ApiError) else 0
                if lacks_permission(error):
                    self._context.disable(_FEATURE, error)
                if status == 403 or time.monotonic() >= deadline:
                    code = Code.BUDGET if status == 429 else Code.BLOCKED_BY_POD
                    raise Blocked(code, f"pod {pod.key} could not be evicted: {error}", pod) from None
            await asyncio.sleep(min(pause := min(pause * 2, 10), max(0, deadline - time.monotonic())))
        return None

    def grace_period(self, pod: Pod) -> int:
        own: int = pod.template.spec.get("terminationGracePeriodSeconds", 30)
        return min(own, self._context.timing.max_graceful_termination or own)

    async def request(self, pod: Pod) -> None:
        grace = self.grace_period(pod)
        await self._context.target.evict(pod.template.namespace, pod.name, uid=pod.uid, grace_period=grace)

    async def _send(self, pod: Pod, follow: bool) -> None:
        owed = [pod.template.owner] if follow and pod.template.owner else []
        self._owed.update(owed)  # The successor may be seen before the answer is.
        try:
            await self.request(pod)
        except ClusterError:
            self._owed -= Counter(owed)
            raise
        self.evicted.append(pod)
        self._context.disabled.pop(_FEATURE, None)
        self._context.journal.record(Evicted(plan=self._plan, pod=pod))

    async def keep_order(self, owner: Owner | None) -> None:
        """Let one controller's successors bind before the next one's are made, as the proof had it."""
        if owner and owner.kind in ("ReplicaSet", "ReplicationController"):  # The others wait for the old pod to end.
            await until(lambda: not self._owed[owner] and len(self._refused()) == len(self._unbound), _CREATION_TIME)

    async def stranded(self) -> list[Pod]:
        """Wait for all successors to be bound, and return those that the scheduler keeps refusing."""

        def all_bound() -> bool:
            return not self._unbound and not self._owed.total()

        # Until the old pods have ended they may be in the way themselves, by anti-affinity or by a volume.
        ending = max(map(self.grace_period, self.evicted), default=0) + _OVERDUE
        await until(lambda: all_bound() or not any(map(self.current, self.evicted)), ending)
        await until(lambda: not self._owed.total(), _CREATION_TIME)
        self._owed.clear()
        await until(all_bound, _RETRY_TIME)
        return self._refused()

    def _refused(self) -> list[Pod]:
        return [pod for key in self._unbound if (pod := self._live.pods[key]).unschedulable_since]

    def _changed(self, change: Change) -> None:
        if change.kind is not POD:
            return
        old, new = change.old, change.new
        is_new = isinstance(new, Pod) and not (isinstance(old, Pod) and old.uid == new.uid)
        if isinstance(new, Pod) and is_new and (owner := new.template.owner) and self._owed[owner]:
            self._owed -= Counter([owner])
            self._unbound.add(change.key)
            self._board.successors.add(change.key)
        if not (isinstance(new, Pod) and new.is_pending) and change.key in self._unbound:
            self._unbound.remove(change.key)
            self._board.successors.discard(change.key)
