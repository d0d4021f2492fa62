"""Follows cluster-autoscaler's command line, for a daemon that only recommends and may lack limits of its own."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.kube.client import Client
from autoscaler.kube.sources import read_autoscaler_flags
from autoscaler.model import kinds
from autoscaler.model.snapshot import SETTINGS_CONFIG_MAP

_LOOK_EVERY = 60.0


@asynccontextmanager
async def following_autoscaler_flags(control: Client, cache: ClusterCache) -> AsyncIterator[None]:
    async def look() -> None:
        before = dict(cache.live.of(kinds.AUTOSCALER_FLAGS))
        await read_autoscaler_flags(control, cache.namespace, cache.live)
        if cache.live.of(kinds.AUTOSCALER_FLAGS) != before:  # To all who plan, that is a change of the settings.
            cache.tell(Change(kinds.SETTINGS_MAP, SETTINGS_CONFIG_MAP, None, None))

    async def follow() -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            await look()

    await look()
    task = asyncio.create_task(follow(), name="cluster-autoscaler's flags")
    try:
        yield
    finally:
        task.cancel()
