"""Our writes that spend something, from before they are sent until the cache shows them.

An eviction, a detachment, a purchase or a deletion counts as made unless we know that it was not. Kubernetes' own
controllers call such records expectations.
"""

from collections.abc import Awaitable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Self

from autoscaler.controllers.answers import No, Yes, ask, require
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.model import kinds, marks
from autoscaler.model.clock import Clock
from autoscaler.model.pods import Pod
from autoscaler.model.pools import MachineState
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.protocol import DaemonProvider, Inventory
from autoscaler.runtime.journal import Event, Journal

REQUEST_LIFETIME = 60.0
"""An API server gives up on a request after this long. Until then, one whose answer never came may still land."""
# A write that has landed takes a moment more to reach the cache.
_LAPSE = 2 * REQUEST_LIFETIME


class WriteOutcome(Enum):
    NOT_MADE = auto()
    UNKNOWN = auto()
    MADE = auto()


@dataclass(frozen=True, kw_only=True)
class Cached:
    """What the cache shows."""

    live: Snapshot
    inventory: Inventory
    pods_version: int
    """The resource version up to which it has seen the changes of pods."""

    def latest(self, pod: Pod) -> Pod | None:
        """The same pod as it is now, or None if it is gone. One that was read ahead of the cache is taken as read."""
        if int(pod.resource_version or 0) > self.pods_version:
            return pod
        cached = self.live.pods.get(pod.key)
        return cached if cached and cached.uid == pod.uid else None


@dataclass(frozen=True)
class _PodWrite:
    uid: str
    pod: Pod = field(compare=False)

    @classmethod
    def of(cls, pod: Pod) -> Self:
        return cls(pod.uid, pod)


class PodEviction(_PodWrite):
    def is_shown(self, cached: Cached) -> bool:
        pod = cached.latest(self.pod)
        return pod is None or bool(pod.deleted)


class PodDetachment(_PodWrite):
    def is_shown(self, cached: Cached) -> bool:
        pod = cached.latest(self.pod)
        return pod is None or marks.DETACHED in pod.template.annotations


@dataclass(frozen=True)
class PoolOrder:
    """A purchase. Without a plan and a count, it stands for whatever an earlier leader may have sent."""

    pool: str
    plan: str = ""
    count: int = 0

    @property
    def is_inherited(self) -> bool:
        return not self.plan

    def is_shown(self, cached: Cached) -> bool:
        status = cached.inventory.status.get(self.pool)
        return status is None or any(order.plan == self.plan for order in status.state.orders)


@dataclass(frozen=True)
class MachineDeletion:
    pool: str
    machines: tuple[str, ...]

    def is_shown(self, cached: Cached) -> bool:
        pool = cached.inventory.pools.get(self.pool)
        if pool is None:
            return False
        staying = {machine.name for machine in pool.machines if machine.state is not MachineState.LEAVING}
        return staying.isdisjoint(self.machines)


Write = PodEviction | PodDetachment | PoolOrder | MachineDeletion


@dataclass
class _Entry:
    event: Event | None
    """For the journal, once the write is known to be made."""
    outcome: WriteOutcome = WriteOutcome.UNKNOWN
    is_sending: bool = False
    lapses: float = 0.0
    """If the cache does not show it by then, it was not made."""


class Ledger:
    def __init__(self, clock: Clock, cache: ClusterCache, provider: DaemonProvider, journal: Journal) -> None:
        self._clock, self._cache, self._provider, self._journal = clock, cache, provider, journal
        self._entries: dict[Write, _Entry] = {}

    def cached(self) -> Cached:
        version = self._cache.watches[kinds.POD].version
        return Cached(live=self._cache.live, inventory=self._provider.inventory(), pods_version=version)

    def outcomes(self) -> Mapping[Write, WriteOutcome]:
        """The writes that were or may have been made, and that the cache does not show."""
        self._drop_settled()
        return {write: entry.outcome for write, entry in self._entries.items()}

    def unknown_orders(self, *, with_those_being_sent: bool = False) -> list[PoolOrder]:
        self._drop_settled()
        return [
            write
            for write, entry in self._entries.items()
            if isinstance(write, PoolOrder) and entry.outcome is WriteOutcome.UNKNOWN
            if with_those_being_sent or not entry.is_sending
        ]

    def deleted_machines(self, pool: str | None = None) -> set[str]:
        """Those whose deletion was or may have been made, in that pool or in any."""
        deletions = (write for write in self.outcomes() if isinstance(write, MachineDeletion))
        return {name for write in deletions if pool in (None, write.pool) for name in write.machines}

    def notice(self, _: Change) -> None:
        """So that the journal hears at once of a write whose answer was lost."""
        if any(entry.event and not entry.is_sending for entry in self._entries.values()):
            self._drop_settled()

    def expect_orders_of_earlier_leader(self, pools: Iterable[str]) -> None:
        for pool in pools:
            self._entries[PoolOrder(pool)] = _Entry(event=None, lapses=self._clock.now() + REQUEST_LIFETIME)

    async def send(self, write: Write, request: Awaitable[object], event: Event | None) -> None:
        """Record the write, and only then send it. Raises the error of any answer but yes."""
        is_repeat = write in self._entries
        entry = self._entries.setdefault(write, _Entry(event))
        entry.is_sending, earlier_lapse = True, entry.lapses
        try:
            answer = await ask(request)
        finally:  # A request that is cancelled may land like any other.
            entry.is_sending, entry.lapses = False, self._clock.now() + _LAPSE
        if isinstance(answer, Yes):
            self._note_made(entry)
        elif isinstance(answer, No) and is_repeat:  # That says nothing about the earlier request.
            entry.lapses = earlier_lapse
        elif isinstance(answer, No):
            self._entries.pop(write, None)
        self._drop_settled()
        require(answer)

    def settle(self, write: Write, *, was_made: bool) -> None:
        """Somebody has found out for certain, and no request for it can land any more."""
        self._drop_settled()
        if write in self._entries and was_made:
            self._note_made(self._entries[write])
        else:
            self._entries.pop(write, None)

    def _note_made(self, entry: _Entry) -> None:
        event, entry.event, entry.outcome = entry.event, None, WriteOutcome.MADE
        if event:
            self._journal.record(event)

    def _drop_settled(self) -> None:
        if not self._entries:
            return
        cached, now = self.cached(), self._clock.now()
        for write, entry in list(self._entries.items()):
            if entry.is_sending:
                continue
            if write.is_shown(cached):
                self._entries.pop(write, None)
                self._note_made(entry)
            elif now >= entry.lapses and not self._cache.problems():
                self._entries.pop(write, None)
