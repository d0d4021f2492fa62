"""Cluster API as a `Provider` and a `DaemonProvider`, whose docstrings say what each method promises."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import partial

from autoscaler.kube.cache import ClusterCache
from autoscaler.kube.client import Client
from autoscaler.model import marks
from autoscaler.model.clock import Clock
from autoscaler.model.errors import ClusterError, InputError
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.options import Options
from autoscaler.model.pools import Pool
from autoscaler.model.provider_api import ProviderApi
from autoscaler.model.reasons import Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.words import some
from autoscaler.providers.clusterapi import guards, objects
from autoscaler.providers.clusterapi.api import ManagementApi
from autoscaler.providers.clusterapi.cloner import ClusterApiCloner
from autoscaler.providers.clusterapi.failures import find_refusal
from autoscaler.providers.clusterapi.inventory import PoolReader
from autoscaler.providers.clusterapi.kinds import HOOK, MACHINE, MACHINE_DEPLOYMENT, MACHINE_SET
from autoscaler.providers.clusterapi.removal import HookedRemoval
from autoscaler.providers.clusterapi.view import PoolView
from autoscaler.providers.object_provider import ObjectProvider, Ordered, changed_state
from autoscaler.providers.on_demand import PoolsOnDemand
from autoscaler.providers.protocol import Confirm
from autoscaler.providers.requests import state_patch
from autoscaler.providers.state import PoolState, ProviderSettings

# For whoever is no daemon, and so has to see its deletions to their end.
_PATIENCE = 90.0


class ClusterApiProvider(ObjectProvider):
    _api: ManagementApi
    _own_annotations = (marks.POOL_STATE, marks.PLAN, HOOK)

    def __init__(
        self,
        api: ProviderApi,
        client: Client,
        namespace: str,
        options: Options,
        settings: ProviderSettings | None = None,
        *,
        cache: ClusterCache | None = None,
        clock: Clock | None = None,
        no_right: Callable[[], Reason | None] = lambda: None,
    ) -> None:
        """`api` has the infrastructure provider's kinds too. `no_right` says why we may not delete Machines."""
        super().__init__(api, namespace, options, settings, cache, clock)
        self.kinds, self._no_right = (*api.kinds, *api.optional_kinds), no_right
        self._api = ManagementApi(
            client, namespace, self._cluster, self._settings, cache, self._clock, self._closed_orders
        )
        self._remover = HookedRemoval(self._api, self._settings, self._clock, no_right)
        self._cloner = ClusterApiCloner(self._api, api, self._cluster)

    def _new_reader(self, snapshot: Snapshot, on_demand: PoolsOnDemand | None = None) -> PoolReader:
        return PoolReader(snapshot, self._options, self._settings, on_demand, self._no_right)

    def _current(self) -> PoolReader:
        self.inventory()
        assert isinstance(self._reader, PoolReader)
        return self._reader

    def _cluster(self) -> str:
        return self._options.cluster_name or (self._current().cluster if self._cache else "")

    def _is_ours(self, obj: Obj) -> bool:
        return self._api.is_ours(obj)

    def _cached_pool(self, name: str) -> Obj:
        return self._current().views[name].obj

    def shows_failure(self, obj: object) -> bool:
        with suppress(InputError):
            if isinstance(obj, dict) and obj["kind"].endswith(("Machine", "Event")):
                status = objects.read(obj, objects.AnyMachine).status
                return bool(find_refusal(status, status, str(get_path(obj, "message", default=""))))
        return False

    async def _grow(self, name: str, ordered: Ordered) -> None:
        def decide(view: PoolView) -> Obj:
            state, size = ordered(view, guards.no_growth(view))
            # The replicas still count those that we have deleted, and are lowered for them in a write of its own.
            return state_patch(state) | {"spec": {"replicas": size + view.replicas - view.size}}

        await self._api.change_pool(name, decide)

    async def update_state(self, pool: str, change: Callable[[PoolState], PoolState]) -> None:
        await self._api.change_pool(pool, partial(changed_state, change))

    async def deprovision(
        self, pool: Pool, machines: Sequence[str], *, withdrawing: bool = False, confirm: Confirm | None = None
    ) -> None:
        await self._remover.deprovision(pool, machines, withdrawing, confirm)
        if not self._cache and (left := await self._finish_deletions()):
            raise ClusterError(f"Cluster API has not acted on the deletion of {some(left)}; run `shadowscale cleanup`")

    async def _finish_deletions(self) -> list[str]:
        """Returns the Machines that still have our hook."""
        give_up = self._clock.now() + _PATIENCE
        while (left := await self._remover.finish(managed=())) and self._clock.now() < give_up:
            await asyncio.sleep(0.25)
        return left

    def _tidying_steps(self) -> list[Callable[[], Awaitable[object]]]:
        reader = self._current()
        finishing = [partial(self._remover.finish, list(reader.views))] * reader.has_unfinished_deletions
        return [*finishing, *super()._tidying_steps()]

    async def cancel_deletions(self, pools: Collection[str]) -> set[str]:
        return await self._remover.cancel()

    async def clean_up(self) -> set[str]:
        deleting_nodes = await self._remover.cancel()
        for name in await self._finish_deletions():  # Nobody would be left to take the hook off.
            await self._remover.release(name)
        await self._cloner.delete_all_unused(self._is_ours)
        await self._remove_annotation(MACHINE_DEPLOYMENT, marks.POOL_STATE)
        await self._remove_annotation(MACHINE_SET, marks.POOL_STATE, is_copy=True)
        await self._remove_annotation(MACHINE, marks.PLAN)
        return deleting_nodes
