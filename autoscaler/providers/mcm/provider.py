"""MCM as a `Provider` and a `DaemonProvider`, whose docstrings say what each method promises."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from functools import partial

from msgspec.structs import replace

from autoscaler.kube.cache import ClusterCache
from autoscaler.kube.client import Client
from autoscaler.model import marks
from autoscaler.model.clock import Clock
from autoscaler.model.kinds import AUTOSCALER_FLAGS, DEPLOYMENT, Obj, get_path
from autoscaler.model.options import Options
from autoscaler.model.pools import Pool
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.mcm import guards
from autoscaler.providers.mcm.api import McmApi
from autoscaler.providers.mcm.cloner import McmCloner
from autoscaler.providers.mcm.deployment import MachineDeploymentView
from autoscaler.providers.mcm.inventory import InventoryReader
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_DEPLOYMENT, MACHINE_SET, MCM
from autoscaler.providers.mcm.objects import FORMER_PRIORITY
from autoscaler.providers.mcm.removal import MachineRemover
from autoscaler.providers.object_provider import ObjectProvider, Ordered, changed_state
from autoscaler.providers.on_demand import PoolsOnDemand
from autoscaler.providers.protocol import Confirm, Refused
from autoscaler.providers.requests import state_patch
from autoscaler.providers.state import PoolState, ProviderSettings


class McmProvider(ObjectProvider):
    kinds = (*MCM.kinds, DEPLOYMENT)
    _api: McmApi
    _own_annotations = (marks.POOL_STATE, marks.PLAN, FORMER_PRIORITY)

    def __init__(
        self,
        client: Client,
        namespace: str,
        options: Options,
        settings: ProviderSettings | None = None,
        *,
        cache: ClusterCache | None = None,
        clock: Clock | None = None,
    ) -> None:
        super().__init__(MCM, namespace, options, settings, cache, clock)
        self._api = McmApi(client, namespace, self._settings, cache, self._clock, self._closed_orders)
        self._remover, self._cloner = MachineRemover(self._api, self._settings, self._clock), McmCloner(self._api)

    def _new_reader(self, snapshot: Snapshot, on_demand: PoolsOnDemand | None = None) -> InventoryReader:
        if not on_demand:
            # Whoever has a provider may act, and so must not take over the pools of cluster-autoscaler unasked.
            objects = {kind: each for kind, each in snapshot.objects.items() if kind is not AUTOSCALER_FLAGS}
            snapshot = dataclasses.replace(snapshot, objects=objects)
        return InventoryReader(snapshot, self._options, self._settings, on_demand)

    async def _grow(self, name: str, ordered: Ordered) -> None:
        def decide(view: MachineDeploymentView) -> Obj:
            state, size = ordered(view, guards.no_growth(view))
            if view.awaiting_deletion:  # MCM might never see the lower size, and keep the drained machine for ever.
                raise Refused(f"MCM has not yet begun to delete Machine {view.awaiting_deletion[0]}")
            state = replace(state, deleting=tuple(each for each in state.deleting if each in view.undeleted))
            return state_patch(state) | {"spec": {"replicas": size}}

        await self._api.change_pool(name, decide)

    async def update_state(self, pool: str, change: Callable[[PoolState], PoolState]) -> None:
        await self._api.change_pool(pool, partial(changed_state, change))

    def shows_failure(self, obj: object) -> bool:
        return bool(get_path(obj, "status", "lastOperation", "state") == "Failed")

    async def deprovision(
        self, pool: Pool, machines: Sequence[str], *, withdrawing: bool = False, confirm: Confirm | None = None
    ) -> None:
        await self._remover.deprovision(pool, machines, withdrawing, confirm)

    async def force_deletion(self, pool: str) -> None:
        await self._remover.force(pool)

    async def cancel_deletions(self, pools: Collection[str]) -> set[str]:
        return await self._remover.cancel(pools)

    async def clean_up(self) -> set[str]:
        deployments = await self._api.list_all(MACHINE_DEPLOYMENT)
        deleting_nodes = await self._remover.cancel([obj["metadata"]["name"] for obj in deployments])
        for deployment in deployments:
            await self._remover.force_awaited(deployment)
        await self._cloner.delete_all_unused(self._is_ours)
        await self._remove_annotation(MACHINE_DEPLOYMENT, marks.POOL_STATE)
        # MCM copies a MachineDeployment's annotations to its MachineSet, and never takes them off.
        await self._remove_annotation(MACHINE_SET, marks.POOL_STATE, is_copy=True)
        await self._remove_annotation(MACHINE, marks.PLAN)
        return deleting_nodes
