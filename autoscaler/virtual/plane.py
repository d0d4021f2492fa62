"""The control plane of the in-memory cluster: API servers, controllers and the scheduler's queue."""

import asyncio
import math
from typing import Self

from autoscaler.model.errors import ClusterError
from autoscaler.model.options import Options
from autoscaler.toolchain.binaries import locate
from autoscaler.virtual.client import VirtualServer
from autoscaler.virtual.controllers import ControllerManager
from autoscaler.virtual.loop import VirtualLoop
from autoscaler.virtual.scheduling import SchedulingQueue


class VirtualControlPlane:
    """Make it on a `VirtualLoop`. With `split`, a second API server holds the provider's objects."""

    def __init__(
        self,
        *,
        minor: str = "",
        split: bool = False,
        seed: int = 0,
        options: Options | None = None,
        bookmark_period: float = 60.0,
    ) -> None:
        """Of the `options`, only those count that choose and configure the scheduler."""
        loop, options = asyncio.get_running_loop(), options or Options()
        if not isinstance(loop, VirtualLoop):
            raise RuntimeError("a VirtualControlPlane needs a VirtualLoop; start it with virtual.loop.run")
        binary = locate("kube-scheduler", minor, options.binaries)
        self.loop, self.clock, self.minor = loop, loop.clock, binary.minor
        self.target = VirtualServer(self.clock, self.minor, f"target {seed}")
        self.control = VirtualServer(self.clock, self.minor, f"control {seed}") if split else self.target
        self.servers = [self.target, self.control] if split else [self.target]
        self.bookmark_period = bookmark_period
        self._controllers = ControllerManager(self.target)
        self._scheduling = SchedulingQueue(self.target, binary, options)
        self._tasks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        bookmarks = (server.send_bookmarks(self.bookmark_period) for server in self.servers)
        duties = [self._controllers.step.run(), self._scheduling.run(), *bookmarks]
        self._tasks = [asyncio.create_task(duty) for duty in duties]
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            self.check()
        finally:
            for task in self._tasks:
                task.cancel()
            self._scheduling.close()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def check(self) -> None:
        """Raise if the scheduler or a controller has failed."""
        for task in self._tasks:
            if task.done() and not task.cancelled():
                task.result()
        for crash in self._controllers.step.crashes:
            raise ClusterError(f"the in-memory cluster failed: {crash}")

    def stop_api(self) -> None:
        for server in self.servers:
            server.link.outage(math.inf)

    async def start_api(self) -> None:
        for server in self.servers:
            server.link.down_until = -math.inf
