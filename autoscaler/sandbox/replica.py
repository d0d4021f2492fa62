"""One replica of the real daemon in virtual time, with the real MCM provider over the sandbox's stand-in for MCM."""

from contextlib import AbstractAsyncContextManager

from autoscaler.daemon.daemon import Daemon
from autoscaler.daemon.serve import open_daemon
from autoscaler.daemon.settings import Settings
from autoscaler.planning.planners import Planners
from autoscaler.virtual.plane import VirtualControlPlane
from autoscaler.virtual.replica import BaseReplica


class Replica(BaseReplica):
    def __init__(self, plane: VirtualControlPlane, namespace: str, settings: Settings | None = None) -> None:
        super().__init__(plane, settings)
        self._namespace = namespace

    def _open_daemon(self, planners: Planners) -> AbstractAsyncContextManager[Daemon]:
        return open_daemon(self._settings, self._clock, self.target, self.control, self._namespace, planners)
