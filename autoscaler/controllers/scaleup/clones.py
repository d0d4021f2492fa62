"""Deletes the clones that have long been empty."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from autoscaler.controllers.commands import DeletePool, Executor, execute_if_permitted
from autoscaler.kube.cache import Change
from autoscaler.model import kinds
from autoscaler.model.clock import next_after
from autoscaler.model.reasons import Code
from autoscaler.providers.protocol import DaemonProvider, Inventory
from autoscaler.runtime.current import CurrentSettings
from autoscaler.runtime.journal import Event
from autoscaler.runtime.runner import Controller

# An empty clone costs nothing, and remembers that its type was sold out. By default it stays for an hour.
_SETTLING_TIMES = 2


@dataclass(eq=False)
class CloneController(Controller):
    activity = "cloning"

    provider: DaemonProvider
    executor: Executor
    settings: CurrentSettings

    _empty_since: dict[tuple[str, float], float] = field(default_factory=dict)
    """By clone, and by when it last grew."""
    _has_clones: bool = False

    def notice(self, event: Change | Event) -> None:
        is_in_use = self._has_clones or self.settings.options.catalogue
        if is_in_use and isinstance(event, Change) and event.kind in (*self.provider.kinds, kinds.SETTINGS_MAP):
            self.trigger.fire_in(1)

    async def reconcile(self, now: float) -> float:
        inventory = self.provider.inventory()
        self._has_clones = any(pool.is_clone for pool in inventory.pools.values())
        self._empty_since = {key: self._empty_since.get(key, now) for key in self._empty(inventory)}
        wait = _SETTLING_TIMES * self.settings.timing.settling_time
        ends = {}
        for (name, _), since in self._empty_since.items():
            backoff = inventory.status[name].state.backoff
            ends[name] = max(since, backoff.until if backoff else since) + wait
        commands = [DeletePool(inventory.pools[name]) for name, end in ends.items() if end <= now]
        await execute_if_permitted(self.executor, commands)
        return next_after(now, *ends.values())

    def _empty(self, inventory: Inventory) -> Iterator[tuple[str, float]]:
        """Those that may go. After a stop, nothing is deleted."""
        for name, pool in () if self.settings.options.no_removals else inventory.pools.items():
            status = inventory.status[name]
            is_paused = status.no_drain and status.no_drain.reason is Code.PAUSED
            if pool.is_clone and not (pool.size or pool.machines or status.state.replacement or is_paused):
                yield name, status.state.grown
