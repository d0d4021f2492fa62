"""Watches each kind of custom controller, from the moment that one is seen to own something."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from autoscaler.kube.client import Client
from autoscaler.kube.custom_controllers import FORBIDDEN, custom_owner, discover
from autoscaler.kube.sources import OPTIONAL_PATIENCE, Source
from autoscaler.kube.watch import Watch
from autoscaler.model.custom_controllers import NOT_LISTED_YET, full_kind, key_for, summary
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import Kind, Obj
from autoscaler.model.snapshot import Value

_MOST_KINDS = 100
_RETRY_FAILED, _RETRY_ABSENT = 5.0, 300.0


class ControllerWatches:
    def __init__(self, client: Client, unread: dict[str, str], apply: Callable[[str, Obj | None], None]) -> None:
        """It keeps `unread` up to date. `apply` gets the key and the summary of each controller that changes."""
        self._client, self._unread, self._apply = client, unread, apply
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._settled: list[asyncio.Event] = []

    def notice(self, value: Value | None) -> None:
        owner = custom_owner(value)
        if owner and (name := full_kind(*owner)) not in self._tasks and len(self._tasks) < _MOST_KINDS:
            self._unread[name] = NOT_LISTED_YET
            self._settled.append(settled := asyncio.Event())
            self._tasks[name] = asyncio.create_task(self._follow(*owner, settled), name=f"watch {name}")

    async def wait_synced(self) -> None:
        for settled in self._settled:  # It grows, as a controller may have another above it.
            await settled.wait()

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _follow(self, api_version: str, kind_name: str, settled: asyncio.Event) -> None:
        name = full_kind(api_version, kind_name)

        def settle(cause: str) -> None:
            timer.cancel()
            self._unread.pop(name, None)
            self._unread.update({name: cause} if cause else {})
            settled.set()

        timer = asyncio.get_running_loop().call_later(OPTIONAL_PATIENCE, settle, "no answer in time")
        try:
            await self._watch(await self._find(api_version, kind_name, settle), settle)
        finally:
            timer.cancel()

    async def _find(self, api_version: str, name: str, settle: Callable[[str], None]) -> Kind:
        while True:
            pause = _RETRY_FAILED
            with suppress(ClusterError):
                if kind := await discover(self._client, api_version, name):
                    return kind
                settle("")
                pause = _RETRY_ABSENT
            await asyncio.sleep(pause)

    async def _watch(self, kind: Kind, settle: Callable[[str], None]) -> None:
        def on_put(obj: Obj) -> None:
            self._apply(*summary(obj | {"apiVersion": kind.api_version, "kind": kind.name}))

        def on_delete(key: str) -> None:
            namespace, _, name = key.partition("/")
            self._apply(key_for(namespace, kind.api_version, kind.name, name), None)

        def on_state() -> None:
            if not watch.problem:
                settle(FORBIDDEN if watch.missing == 403 else "")

        watch = Watch(Source(self._client, kind, required=False), on_put, on_delete, on_state=on_state, silence=300)
        await watch.run()
