"""Makes clones, keeps them in line with their patterns, and deletes them.

No write here spends anything, and each can be repeated. A clone is made empty, and a purchase then fills it as it does
any pool. Each deletion holds the version that was seen unused, so one that lands late finds that version gone.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from autoscaler.model.catalogue import MachineType
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj, annotations_of, get_path
from autoscaler.model.provider_api import ProviderApi
from autoscaler.providers.clones import CloneMark, mark_of, own_objects
from autoscaler.providers.protocol import Refused
from autoscaler.providers.requests import Requests


class Cloner(ABC):
    """A clone is a pool's object, and a template that has the machine type."""

    def __init__(self, api: Requests, provider: ProviderApi, is_setting: Callable[[str], bool]) -> None:
        assert provider.pool_kind and provider.machine_kind
        self._kind, self._machine_kind = provider.pool_kind, provider.machine_kind
        self._api, self._is_setting = api, is_setting
        self._lock = asyncio.Lock()
        """A template looks unused between its own creation and that of its pool."""

    @abstractmethod
    async def _write_template_of(self, name: str, pattern_name: str, machine_type: MachineType, max_size: int) -> Obj:
        """Returns the pool's object that goes with it."""

    @abstractmethod
    async def delete_unused_templates(self) -> None:
        """They are listed first, so whatever begins to use one later changes it."""

    async def create(self, name: str, pattern: str, machine_type: MachineType, max_size: int) -> None:
        """Raises InputError if the pattern cannot be cloned."""
        async with self._lock:
            deployment = await self._write_template_of(name, pattern, machine_type, max_size)
            if existing := await self._api.find(self._kind, name):
                require_own(existing)
                await self._api.wait_for_cache(self._kind, existing)
            else:
                await self._api.create(self._kind, deployment)

    async def update(self, name: str, max_size: int) -> None:
        """Its size and our state stay. If its template is another now, the provider replaces its machines."""
        async with self._lock:
            mark = require_own(await self._api.get_pool(name))
            try:
                wanted = await self._write_template_of(name, mark.pattern, mark.type, max_size)
            except InputError as error:
                raise Refused(f"pool {name} cannot follow its pattern: {error}") from None
            require_own(clone := await self._api.get_pool(name))
            copied = {key: text for key, text in annotations_of(clone).items() if self._is_setting(key)}
            old, new = ({k: v for k, v in obj["spec"].items() if k != "replicas"} for obj in (clone, wanted))
            patch = {
                "metadata": {"annotations": _merge_patch(copied, annotations_of(wanted))},
                "spec": _merge_patch(old, new),
            }
            if not await self._api.patch_if_unchanged(clone, patch):
                raise Refused(f"pool {name} has changed")

    async def delete(self, name: str) -> None:
        async with self._lock:
            require_own(clone := await self._api.get_pool(name))
            if get_path(clone, "spec", "replicas") or await self._api.list_in_pool(self._machine_kind, clone):
                raise Refused(f"pool {name} is not empty")
            await self._api.delete_if_unchanged(self._kind, clone)

    async def delete_all_unused(self, is_ours: Callable[[Obj], bool]) -> None:
        """For `cleanup`. A clone with machines stays, since they carry pods."""
        for _, mark in own_objects(filter(is_ours, await self._api.list_all(self._kind))):
            with suppress(Refused):
                await self.delete(mark.name)
        await self.delete_unused_templates()


def require_own(obj: Obj) -> CloneMark:
    name = f"{obj['kind']} {obj['metadata']['name']}"
    if "deletionTimestamp" in obj["metadata"]:
        raise Refused(f"{name} is still being deleted")
    if (mark := mark_of(obj)) is None:
        raise InputError(f"{name} is in the way, and we did not make it")
    return mark


def _merge_patch(old: Any, new: Any) -> Any:
    """`new`, with null for each key that only `old` has."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return dict.fromkeys(old) | {key: _merge_patch(old.get(key), value) for key, value in new.items()}
