"""The daemon's two processes. As under a Deployment, one that ends is followed by a new one."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Self

from autoscaler.daemon.settings import Settings
from autoscaler.reporting.logs import JournalLog
from autoscaler.virtual.client import Link
from autoscaler.virtual.replica import BaseReplica
from benchmarks.chaos.provider import Provider


class Replicas:
    def __init__(self, provider: Provider, settings: Settings, on_new_link: Callable[[Link], None]) -> None:
        self.running: list[BaseReplica] = []
        self._provider, self._settings, self._on_new_link = provider, settings, on_new_link

    async def __aenter__(self) -> Self:
        await self._start()
        await self._start()
        return self

    async def __aexit__(self, *_: object) -> None:
        """Raises what has ended a replica before its time, if anything has."""
        async with AsyncExitStack() as stack:
            for replica in self.running:
                stack.push_async_callback(replica.kill)
                stack.callback(replica.check)

    @property
    def leader(self) -> BaseReplica:
        """Between two leaders, the older replica."""
        return max(self.running, key=lambda replica: replica.is_leader)

    async def _start(self) -> None:
        replica = self._provider.replica(self._settings)
        self._on_new_link(replica.target.link)
        await replica.__aenter__()
        replica.daemon.journal.subscribe(JournalLog())
        self.running.append(replica)

    async def replace(self, replica: BaseReplica, *, is_killed: bool) -> None:
        """One that is not killed stops as it does at SIGTERM."""
        replica.check()
        self.running.remove(replica)
        await (replica.kill() if is_killed else replica.__aexit__())
        await self._start()
