"""The requests to MCM's objects. A pool is only ever resized at the version that the decision was made on."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from autoscaler.kube.cache import ClusterCache
from autoscaler.kube.client import ApiError, Client
from autoscaler.model import kinds
from autoscaler.model.clock import Clock
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj, annotations_of
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.mcm import objects, status
from autoscaler.providers.mcm.deployment import MachineDeploymentView
from autoscaler.providers.mcm.index import MachineIndex
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_DEPLOYMENT, MACHINE_SET
from autoscaler.providers.protocol import Refused
from autoscaler.providers.requests import TRIES, Requests, stored_state
from autoscaler.providers.state import Order, ProviderSettings


class McmApi(Requests):
    def __init__(
        self,
        client: Client,
        namespace: str,
        settings: ProviderSettings,
        cache: ClusterCache | None,
        clock: Clock,
        closed_orders: Mapping[str, frozenset[Order]],
    ) -> None:
        super().__init__(client, namespace, cache, MACHINE_DEPLOYMENT)
        self._settings, self._clock, self._closed_orders = settings, clock, closed_orders

    async def view(self, deployment: Obj, sets: list[Obj], machines: list[Obj]) -> MachineDeploymentView:
        """Raises Refused if they cannot be understood. Nodes and MCM's own Deployment come from the cache, if any."""
        name, snapshot = deployment["metadata"]["name"], Snapshot(taken_at=self._clock.now())
        for obj in (deployment, *sets, *machines):
            snapshot.add(obj)
        if self._cache:
            snapshot.workloads[kinds.DEPLOYMENT] = dict(self._cache.live.workloads[kinds.DEPLOYMENT])
            snapshot.nodes = dict(self._cache.live.nodes)
        else:
            with suppress(ApiError):
                snapshot.add(await self.get(kinds.DEPLOYMENT, status.NAME))
        try:
            if snapshot.rejected:
                (kind, key), rejected = next(iter(snapshot.rejected.items()))
                raise InputError(f"{kind.name} {key}: {rejected.cause}")
            return MachineDeploymentView(
                snapshot.of(MACHINE_DEPLOYMENT)[kinds.key_of(deployment)],
                MachineIndex(snapshot),
                status.read_mcm_status(snapshot, self._namespace, self._settings.mcm_version),
                now=self._clock.now(),
                default_provision_time=self._settings.provision_time,
                closed=self._closed_orders.get(name, ()),
            )
        except InputError as error:
            raise Refused(f"pool {name} is left alone: {error}") from None

    async def change_pool(
        self, name: str, decide: Callable[[MachineDeploymentView], Obj | None], *, needs_machines: bool = False
    ) -> None:
        """Read the pool, and send the patch that `decide` makes of it, if any. After a conflict, start again.

        Listing the Machines is slow in a large pool. Unless they are needed, it is done only during a deletion.
        """
        for _ in range(TRIES):
            deployment = await self.get_pool(name)
            sets = await self.list_in_pool(MACHINE_SET, deployment)
            is_deleting = annotations_of(deployment).get(objects.TRIGGER) or stored_state(deployment).deleting
            machines = await self.list_in_pool(MACHINE, deployment) if needs_machines or is_deleting else []
            view = await self.view(deployment, sets, machines)
            if (patch := decide(view)) is None:
                return await self.wait_for_cache(MACHINE_DEPLOYMENT, view.obj)
            if await self.patch_if_unchanged(view.obj, patch):
                return None
        raise Refused(f"pool {name} kept changing")
