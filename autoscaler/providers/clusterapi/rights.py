"""Whether our role may delete Machines. Cluster-autoscaler's may not, and we must know that before we drain a node."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from autoscaler.kube.client import Client
from autoscaler.kube.reviews import is_allowed
from autoscaler.model.errors import ClusterError
from autoscaler.model.reasons import Code, Reason
from autoscaler.providers.clusterapi.kinds import MACHINE

_NAME = f"{MACHINE.plural}.{MACHINE.group}"
_UNKNOWN = Reason(Code.CANNOT_TARGET, f"it is not yet known whether we may delete {_NAME}")
_DENIED = Reason(Code.CANNOT_TARGET, f"we may not patch and delete {_NAME}, so the pool only grows")
_ASK_AGAIN = {None: 60.0, _DENIED: 20.0, _UNKNOWN: 2.0}


@asynccontextmanager
async def following_right(
    control: Client, namespace: str, on_change: Callable[[], None]
) -> AsyncIterator[Callable[[], Reason | None]]:
    """Gives a function that says why we may not. While the server does not answer, its last answer stands."""
    known: Reason | None = _UNKNOWN

    async def follow() -> None:
        nonlocal known
        while True:
            with suppress(ClusterError):
                answers = [await is_allowed(unfenced, verb, MACHINE, namespace) for verb in ("patch", "delete")]
                if (answer := None if all(answers) else _DENIED) != known:
                    known = answer
                    on_change()
            await asyncio.sleep(_ASK_AGAIN[known])

    # The question is a POST that changes nothing, so a standby may ask it too.
    async with control.twin() as unfenced:
        task = asyncio.create_task(follow(), name="the right to delete Machines")
        try:
            yield lambda: known
        finally:
            task.cancel()
