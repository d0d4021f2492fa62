"""Leader election on a Lease, with the rules of client-go so that cluster-autoscaler can share the Lease.

Nobody compares clocks. A candidate waits until it has itself seen the Lease unchanged for its whole duration, and the
leader stops writing a shorter time after it sent its last successful renewal.
"""

import asyncio
import math
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import structlog

from autoscaler.kube.client import ApiError, Client
from autoscaler.kube.lease import LeaseSettings
from autoscaler.model.clock import Clock
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import LEASE, Obj, get_path

_log = structlog.get_logger()
_OURS = "shadowscale_"


def is_rival(holder: str) -> bool:
    """Whether the Lease's holder is some other autoscaler."""
    return bool(holder) and not holder.startswith(_OURS)


class Election:
    def __init__(self, client: Client, settings: LeaseSettings, clock: Clock) -> None:
        """The client must be one that `fence` does not guard."""
        self.identity = f"{_OURS}{socket.gethostname()}_{secrets.token_hex(4)}"
        self.holder = ""
        """Who held the Lease when we last looked."""
        self.problem = "it has not been read yet"
        """Why we do not know who holds the Lease now."""
        self.has_predecessor = False
        """Whether anybody had held it before we last won it. Their last writes may still be on their way."""
        self._client, self._settings, self._clock = client, settings, clock
        self._lease: Obj = {}
        self._seen_at = 0.0
        self._renewed = (-math.inf, -math.inf)

    @property
    def rival(self) -> str:
        """A sentence about the holder, if it is not one of our replicas."""
        if not is_rival(self.holder):
            return ""
        return f"another autoscaler, {self.holder}, holds Lease {self._settings.namespace}/{self._settings.name}"

    def fence(self) -> None:
        if self._time_left() <= 0:
            raise ClusterError("the write was not sent: this replica is not the leader")

    def _time_left(self) -> float:
        # The monotonic clock stands still while a machine is suspended, and the wall clock can be set back.
        elapsed = max(self._clock.monotonic() - self._renewed[0], self._clock.now() - self._renewed[1])
        return self._settings.renew_deadline - elapsed

    async def win(self, waiting: Callable[[], None]) -> None:
        """Return as the leader. `waiting` is called after each try."""
        while True:
            try:
                async with asyncio.timeout(self._settings.renew_deadline):
                    await self._try()
                self.problem = ""
            except (ClusterError, TimeoutError) as error:
                problem = str(error) or "no answer in time"
                if problem != self.problem:
                    _log.warning("cannot take part in the election", cause=problem)
                self.problem = problem
            waiting()
            if self._time_left() > 0:
                return
            await asyncio.sleep(self._settings.retry_period)

    async def hold(self) -> None:
        """Renew the Lease. Returns when it is lost."""
        pause = self._settings.retry_period
        while self._time_left() > 0:
            await asyncio.sleep(min(pause, self._time_left()))
            # A request that hangs gets only half of what is left, so that there is time for another.
            patience = max(self._time_left() / 2, min(self._time_left(), self._settings.retry_period))
            try:
                async with asyncio.timeout(patience):
                    if self._time_left() > 0 and not await self._write():
                        await self._try()
                pause = self._settings.retry_period
            except (ClusterError, TimeoutError) as error:
                _log.warning("cannot renew the Lease", cause=str(error) or "no answer in time")
                pause = self._settings.retry_period / 2
        self._renewed = (-math.inf, -math.inf)

    async def resign(self) -> None:
        """Spare the next leader the wait. Call it once every controller has stopped."""
        self._renewed = (-math.inf, -math.inf)
        with suppress(ClusterError, TimeoutError):
            async with asyncio.timeout(2):
                if self.holder == self.identity:
                    await self._read()
                if self.holder == self.identity:
                    self._lease["spec"] |= {"holderIdentity": "", "leaseDurationSeconds": 1}
                    await self._client.update(LEASE, self._lease)

    async def held_by_a_replica(self) -> str | None:
        """The time of the last renewal, for as long as one of our replicas may still be leading."""
        await self._read()
        return str(self._lease["spec"].get("renewTime")) if self.holder.startswith(_OURS) and self._is_held() else None

    def _is_held(self) -> bool:
        duration = get_path(self._lease, "spec", "leaseDurationSeconds", default=self._settings.duration)
        return bool(self._clock.monotonic() - self._seen_at < duration)

    async def _read(self) -> None:
        try:
            lease = await self._client.get(LEASE, self._settings.namespace, self._settings.name)
        except ApiError as error:
            if error.status != 404:
                raise
            # Whoever held a deleted Lease may go on writing until its next renewal.
            lease = {"spec": self._lease["spec"]} if self._lease.get("spec") else {}
        if lease.get("spec") != self._lease.get("spec"):
            self._seen_at = self._clock.monotonic()
        self._lease, self.holder = lease, get_path(lease, "spec", "holderIdentity", default="")

    async def _try(self) -> None:
        await self._read()
        if self.holder and self.holder != self.identity:
            self._renewed = (-math.inf, -math.inf)
            if self._is_held():
                return
        self.has_predecessor = bool(self._lease)
        await self._write()

    async def _write(self) -> bool:
        """False if somebody else wrote first."""
        sent = self._clock.monotonic(), self._clock.now()
        now = datetime.fromtimestamp(sent[1], UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = get_path(self._lease, "spec", default={}) | {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": math.ceil(self._settings.duration),
            "renewTime": now,
        }
        if self.holder != self.identity:
            spec |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        exists = "metadata" in self._lease
        meta = (
            self._lease["metadata"] if exists else {"namespace": self._settings.namespace, "name": self._settings.name}
        )
        try:
            self._lease = await (self._client.update if exists else self._client.create)(
                LEASE, {"metadata": meta, "spec": spec}
            )
        except ApiError as error:
            if error.status == 409 or (exists and error.status == 404):
                return False
            raise
        self._renewed, self.holder = sent, self.identity
        return True
