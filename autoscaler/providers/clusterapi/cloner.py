"""Writes and deletes the infrastructure templates of clones."""

from collections.abc import Callable

from autoscaler.model import marks
from autoscaler.model.catalogue import MachineType
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Kind, Obj, annotations_of
from autoscaler.model.provider_api import ProviderApi
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.cloner import Cloner, require_own
from autoscaler.providers.clusterapi import clones
from autoscaler.providers.clusterapi.annotations import is_setting
from autoscaler.providers.clusterapi.kinds import MACHINE_DEPLOYMENT, MACHINE_SET, TYPE_FIELDS
from autoscaler.providers.clusterapi.objects import infrastructure_of
from autoscaler.providers.protocol import Refused
from autoscaler.providers.requests import Requests


class ClusterApiCloner(Cloner):
    def __init__(self, api: Requests, provider: ProviderApi, cluster: Callable[[], str]) -> None:
        super().__init__(api, provider, is_setting)
        self._templates: list[Kind] = [kind for kind in provider.optional_kinds if kind.name in TYPE_FIELDS]
        self._cluster = cluster

    async def _write_template_of(self, name: str, pattern_name: str, machine_type: MachineType, max_size: int) -> Obj:
        pattern = await self._api.get_pool(pattern_name)
        kind, source = infrastructure_of(pattern)
        if kind is None:
            raise InputError(f"MachineDeployment {pattern_name}: spec.template.spec.infrastructureRef: unknown kind")
        wanted, deployment = clones.clone_of(pattern, await self._api.get(kind, source), machine_type, name, max_size)
        if existing := await self._api.find(kind, wanted["metadata"]["name"]):
            require_own(existing)
            # The object must change, so that a deletion which is still on its way fails.
            annotations = annotations_of(wanted) | {marks.REPLACES_VERSION: existing["metadata"]["resourceVersion"]}
            if not await self._api.patch_if_unchanged(existing, {"metadata": {"annotations": annotations}}):
                raise Refused(f"{kind.name} {wanted['metadata']['name']} has changed")
        else:
            await self._api.create(kind, wanted)
        return deployment

    async def delete_unused_templates(self) -> None:
        async with self._lock:
            seen = Snapshot()
            for kind in (*self._templates, MACHINE_DEPLOYMENT, MACHINE_SET):
                for obj in await self._api.list_all(kind):
                    seen.add(obj, kind)
            unused = [] if seen.rejected else clones.unused_templates(seen, self._cluster())
            by_name = {kind.name: kind for kind in self._templates}
            for obj in unused:
                await self._api.delete_if_unchanged(by_name[obj["kind"]], obj)
