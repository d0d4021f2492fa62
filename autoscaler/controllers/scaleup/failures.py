"""Backs off a pool whose machines do not come, and takes those machines back. A provider may retry for ever."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from autoscaler.controllers.commands import Command, ForceDeletion, UpdateState, Withdraw
from autoscaler.controllers.index import ClusterIndex
from autoscaler.controllers.scaleup.unused import UnusedNodeGuard
from autoscaler.kube.cache import ClusterCache
from autoscaler.model.pools import Machine, Pool
from autoscaler.providers.backoff import next_backoff
from autoscaler.providers.protocol import PoolStatus, Refused
from autoscaler.providers.state import ProviderSettings
from autoscaler.runtime.journal import BackedOff

# A provider may have to list their names in an object of limited size.
_MOST_AT_ONCE = 1000


@dataclass(frozen=True)
class Failures:
    cache: ClusterCache
    index: ClusterIndex
    guard: UnusedNodeGuard
    settings: ProviderSettings

    def handle(self, pool: Pool, status: PoolStatus, now: float) -> Iterator[Command]:
        # The backoff is stored first, because the evidence is deleted with the machine.
        if status.failures and not status.state.is_backed_off(now):
            failure = status.failures[0]
            # After a restart we may not know whom the machine was for, and then all pending pods are told.
            pods = self.guard.pods_of(pool.name) or self.index.unschedulable
            order = status.orders.get(failure.machine)
            yield self.back_off(pool, status, order.plan if order else "", failure.code, failure.message, pods, now)
        if status.can_force_deletion:
            yield ForceDeletion(pool)
        elif (status.failures or status.undeleted) and not status.no_withdrawal:
            yield from self._withdraw(pool, status)

    def back_off(
        self, pool: Pool, status: PoolStatus, plan: str, code: str, message: str, pods: Iterable[str], now: float
    ) -> Command:
        backoff = next_backoff(status.state.backoff, code, message, now, self.settings)
        pending = [self.cache.live.pods[key] for key in self.index.unschedulable.intersection(pods)]
        event = BackedOff(plan=plan, pool=pool, code=code, message=message, until=backoff.until, pods=pending)
        return UpdateState(pool, lambda state: replace(state, backoff=backoff), then=event)

    def _withdraw(self, pool: Pool, status: PoolStatus) -> Iterator[Command]:
        """Those that never came go all at once, since the provider would retry or replace the rest meanwhile.

        That may freeze the pool for a while, which costs nothing during its backoff. Others wait for deletion slots.
        """
        failing = {failure.machine for failure in status.failures}
        suspects = (machine for machine in pool.machines if machine.name in failing or machine.name in status.undeleted)
        useless = [machine for machine in suspects if not machine.keep and self._is_useless(machine, status)]
        never_came = [machine for machine in useless if machine.name in failing]
        undeleted = [machine for machine in useless if machine.name in status.undeleted]
        machines = never_came[:_MOST_AT_ONCE] or undeleted[: status.deletion_slots]
        machines = machines[: max(0, pool.size - pool.min_size)]  # Whatever fell below it would be put back.

        async def confirm() -> None:
            if not all(self._is_useless(machine, status) for machine in machines):
                raise Refused("a node has come to life")

        if machines:
            yield Withdraw(pool, [machine.name for machine in machines], confirm)

    def _is_useless(self, machine: Machine, status: PoolStatus) -> bool:
        """The provider's word is not enough. While a part of it is down, a working node may count as failing."""
        if (node := self.cache.live.nodes.get(machine.node)) is None:
            return True
        is_starting = any(map(self.cache.live.conventions.is_startup_taint, node.taints))
        is_closed = not node.ready or is_starting or machine.name in status.undeleted
        return is_closed and not self.index.workloads.get(machine.node)
