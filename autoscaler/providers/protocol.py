"""What we need from whoever makes and deletes machines."""

from collections.abc import Sequence
from typing import Protocol

import msgspec

from autoscaler.model.errors import ShadowscaleError
from autoscaler.model.plan import Purchase
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import Snapshot


class Failure(msgspec.Struct, frozen=True, kw_only=True):
    """A machine that was ordered and is not coming."""

    pool: str
    machine: str
    code: str
    """The cloud's error code, such as `ResourceExhausted`, or `Timeout`."""
    message: str


class Refused(ShadowscaleError):
    """The provider changed nothing, because the request is outdated or unsafe. Observe and decide again."""


class Provider(Protocol):
    def list_pools(self, snapshot: Snapshot) -> tuple[list[Pool], list[Notice]]:
        """The pools that may be scaled, and a warning for each that cannot be used."""

    def failures(self, snapshot: Snapshot) -> list[Failure]:
        """The machines that the cloud refuses to create, or that are overdue."""

    async def provision(self, pool: Pool, purchases: Sequence[Purchase], plan_id: str) -> None:
        """Order one machine for each purchase. Refuses unless the pool still has `pool.size`, so a repeat is safe."""

    async def deprovision(self, pool: Pool, machines: Sequence[str]) -> None:
        """Delete exactly the named machines and shrink the pool by as many. Skips those that are already leaving."""
