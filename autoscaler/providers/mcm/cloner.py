"""Writes and deletes the MachineClasses of clones."""

from autoscaler.model import marks
from autoscaler.model.catalogue import MachineType
from autoscaler.model.kinds import Obj, annotations_of
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.cloner import Cloner, require_own
from autoscaler.providers.mcm import clones
from autoscaler.providers.mcm.annotations import is_setting
from autoscaler.providers.mcm.api import McmApi
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_CLASS, MACHINE_DEPLOYMENT, MACHINE_SET, MCM


class McmCloner(Cloner):
    def __init__(self, api: McmApi) -> None:
        super().__init__(api, MCM, is_setting)

    async def _write_template_of(self, name: str, pattern_name: str, machine_type: MachineType, max_size: int) -> Obj:
        pattern = await self._api.get_pool(pattern_name)
        source = await self._api.get(MACHINE_CLASS, clones.class_name_of(pattern))
        wanted, deployment = clones.clone_of(pattern, source, machine_type, name, max_size)
        if existing := await self._api.find(MACHINE_CLASS, wanted["metadata"]["name"]):
            require_own(existing)
            # The object must change, so that a deletion which is still on its way fails.
            annotations = annotations_of(existing) | annotations_of(wanted)
            annotations[marks.REPLACES_VERSION] = existing["metadata"]["resourceVersion"]
            meta = existing["metadata"] | wanted["metadata"] | {"annotations": annotations}
            await self._api.update(MACHINE_CLASS, wanted | {"metadata": meta})
        else:
            await self._api.create(MACHINE_CLASS, wanted)
        return deployment

    async def delete_unused_templates(self) -> None:
        async with self._lock:
            seen = Snapshot()
            for kind in (MACHINE_CLASS, MACHINE_DEPLOYMENT, MACHINE_SET, MACHINE):
                for obj in await self._api.list_all(kind):
                    seen.add(obj, kind)
            unused = [] if seen.rejected else clones.unused_classes(seen)
            for obj in unused:
                await self._api.delete_if_unchanged(MACHINE_CLASS, obj)
