"""Makes clones, keeps them in line with their patterns, and deletes them.

No write here spends anything, and each can be repeated. A clone is made empty, and a purchase then fills it as it does
any pool. Each deletion holds the version that was seen unused, so one that lands late finds that version gone.
"""

import asyncio
from contextlib import suppress
from typing import Any

from autoscaler.model import marks
from autoscaler.model.catalogue import MachineType
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj, annotations_of, get_path
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.mcm import clones
from autoscaler.providers.mcm.api import McmApi
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_CLASS, MACHINE_DEPLOYMENT, MACHINE_SET
from autoscaler.providers.protocol import Refused


class Cloner:
    def __init__(self, api: McmApi) -> None:
        self._api = api
        self._lock = asyncio.Lock()
        """A class looks unused between its own creation and that of its MachineDeployment."""

    async def create(self, name: str, pattern: str, machine_type: MachineType, max_size: int) -> None:
        """Raises InputError if the pattern cannot be cloned."""
        async with self._lock:
            deployment = await self._write_class_of(name, pattern, machine_type, max_size)
            if existing := await self._api.find(MACHINE_DEPLOYMENT, name):
                _require_own(existing)
                await self._api.wait_for_cache(MACHINE_DEPLOYMENT, existing)
            else:
                await self._api.create(MACHINE_DEPLOYMENT, deployment)

    async def update(self, name: str, max_size: int) -> None:
        """Its size and our state stay. If its class is another now, MCM replaces its machines."""
        async with self._lock:
            mark = _require_own(await self._api.get_pool(name))
            try:
                wanted = await self._write_class_of(name, mark.pattern, mark.type, max_size)
            except InputError as error:
                raise Refused(f"pool {name} cannot follow its pattern: {error}") from None
            _require_own(clone := await self._api.get_pool(name))
            copied = {key: text for key, text in annotations_of(clone).items() if clones.is_setting(key)}
            spec = {key: value for key, value in clone["spec"].items() if key != "replicas"}
            patch = {
                "metadata": {"annotations": _merge_patch(copied, annotations_of(wanted))},
                "spec": _merge_patch(spec, wanted["spec"]),
            }
            if not await self._api.patch_if_unchanged(clone, patch):
                raise Refused(f"pool {name} has changed")

    async def _write_class_of(self, name: str, pattern_name: str, machine_type: MachineType, max_size: int) -> Obj:
        """Returns the MachineDeployment that goes with it."""
        pattern = await self._api.get_pool(pattern_name)
        source = await self._api.get(MACHINE_CLASS, clones.class_name_of(pattern))
        wanted, deployment = clones.clone_of(pattern, source, machine_type, name, max_size)
        if existing := await self._api.find(MACHINE_CLASS, wanted["metadata"]["name"]):
            _require_own(existing)
            # The object must change, so that a deletion which is still on its way fails.
            annotations = annotations_of(existing) | annotations_of(wanted)
            annotations[marks.REPLACES_VERSION] = existing["metadata"]["resourceVersion"]
            meta = existing["metadata"] | wanted["metadata"] | {"annotations": annotations}
            await self._api.update(MACHINE_CLASS, wanted | {"metadata": meta})
        else:
            await self._api.create(MACHINE_CLASS, wanted)
        return deployment

    async def delete(self, name: str) -> None:
        async with self._lock:
            _require_own(clone := await self._api.get_pool(name))
            if get_path(clone, "spec", "replicas") or await self._api.list_in_pool(MACHINE, clone):
                raise Refused(f"pool {name} is not empty")
            await self._api.delete_if_unchanged(MACHINE_DEPLOYMENT, clone)

    async def delete_unused_classes(self) -> list[str]:
        """Returns their names. The classes are listed first, so whatever begins to use one later changes it."""
        async with self._lock:
            seen = Snapshot()
            for kind in (MACHINE_CLASS, MACHINE_DEPLOYMENT, MACHINE_SET, MACHINE):
                for obj in await self._api.list_all(kind):
                    seen.add(obj, kind)
            unused = [] if seen.rejected else clones.unused_classes(seen)
            for obj in unused:
                await self._api.delete_if_unchanged(MACHINE_CLASS, obj)
            return [obj["metadata"]["name"] for obj in unused]

    async def delete_all_unused(self) -> list[str]:
        """For `cleanup`. Returns what was deleted. A clone with machines stays, since they carry pods."""
        deleted = []
        for clone, mark in clones.own_objects(await self._api.list_all(MACHINE_DEPLOYMENT)):
            with suppress(Refused):
                await self.delete(clone["metadata"]["name"])
                deleted.append(f"{MACHINE_DEPLOYMENT.name} {mark.name}")
        return [*deleted, *(f"{MACHINE_CLASS.name} {name}" for name in await self.delete_unused_classes())]


def _require_own(obj: Obj) -> clones.CloneMark:
    name = f"{obj['kind']} {obj['metadata']['name']}"
    if "deletionTimestamp" in obj["metadata"]:
        raise Refused(f"{name} is still being deleted")
    if (mark := clones.mark_of(obj)) is None:
        raise InputError(f"{name} is in the way, and we did not make it")
    return mark


def _merge_patch(old: Any, new: Any) -> Any:
    """`new`, with null for each key that only `old` has."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return dict.fromkeys(old) | {key: _merge_patch(old.get(key), value) for key, value in new.items()}
