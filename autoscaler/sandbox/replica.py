"""One replica of the real daemon in virtual time, with the real provider over the sandbox's stand-in for it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from autoscaler.daemon.daemon import Daemon
from autoscaler.daemon.serve import open_daemon
from autoscaler.daemon.settings import Settings
from autoscaler.planning.planners import Planners
from autoscaler.providers.installation import find_installation
from autoscaler.virtual.plane import VirtualControlPlane
from autoscaler.virtual.replica import BaseReplica


class Replica(BaseReplica):
    def __init__(self, plane: VirtualControlPlane, namespace: str, settings: Settings | None = None) -> None:
        super().__init__(plane, settings)
        self._namespace, self._server = namespace, plane.control

    @asynccontextmanager
    async def _open_daemon(self, planners: Planners) -> AsyncIterator[Daemon]:
        # The faults of its own connection would make it wait, and then whoever starts it too.
        async with self._server.connect() as client:
            found = await find_installation(client, self._namespace, self._settings.options)
        found = replace(found, control=self.control)
        async with open_daemon(self._settings, self._clock, self.target, found, planners) as daemon:
            yield daemon
