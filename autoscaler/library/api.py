"""A snapshot in, a plan out. Planning writes nothing to a cluster."""

import asyncio
import dataclasses
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

from msgspec.structs import replace

from autoscaler.inputs.files import read_files, write_snapshot
from autoscaler.library.what_if import price_what_if
from autoscaler.model.options import Options
from autoscaler.model.plan import Plan
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.planner import Planner
from autoscaler.providers.choice import keep_chosen, read_pools
from autoscaler.providers.names import ProviderName
from autoscaler.providers.protocol import Provider
from autoscaler.settings.config_map import configured

File = str | os.PathLike[str]


def load(*files: File, base: Snapshot | None = None) -> Snapshot:
    """Read files or folders as `shadowscale plan -f` does, on top of a copy of `base`."""
    return read_files(map(Path, files), base)


def save(snapshot: Snapshot, file: File) -> None:
    with open(file, "wb") as opened:
        write_snapshot(snapshot, opened)


async def observe_async(
    target_kubeconfig: File | None = None,
    control_kubeconfig: File | None = None,
    namespace: str | None = None,
    *,
    provider: str = "",
    cluster_name: str = "",
) -> Snapshot:
    """Read a live cluster once. The arguments mean what the flags of the same names do."""
    from autoscaler.kube.sources import connect  # A plan from files needs no HTTP client.
    from autoscaler.providers.installation import find_installation

    files = (Path(file) if file else None for file in (target_kubeconfig, control_kubeconfig))
    async with connect(next(files), next(files), namespace) as (target, control, namespace):
        found = await find_installation(control, namespace, Options(provider=provider, cluster_name=cluster_name))
        snapshot = await found.read_snapshot(target)
    keep_chosen(snapshot, found.options)
    return snapshot


def observe(
    target_kubeconfig: File | None = None,
    control_kubeconfig: File | None = None,
    namespace: str | None = None,
    *,
    provider: str = "",
    cluster_name: str = "",
) -> Snapshot:
    """`observe_async`, for code that runs no event loop."""
    refuse_inside_loop("observe", "await observe_async()")
    clusters = target_kubeconfig, control_kubeconfig, namespace
    return asyncio.run(observe_async(*clusters, provider=provider, cluster_name=cluster_name))


async def plan_async(snapshot: Snapshot, options: Options | None = None, *, provider: Provider | None = None) -> Plan:
    """Plan with a scheduler that lives for this call. Without a provider, the pools are those of the snapshot."""
    snapshot, options = configured(snapshot, options or Options())
    async with Planner(options) as planner:
        pools, notices = pools_of(snapshot, options, provider)
        made = await planner.plan(snapshot, pools, notices)
        if not snapshot.what_if:
            return made
        return replace(made, what_if=await price_what_if(planner, snapshot, snapshot.what_if, pools))


def plan(snapshot: Snapshot, options: Options | None = None, *, provider: Provider | None = None) -> Plan:
    """`plan_async`, for code that runs no event loop."""
    refuse_inside_loop("plan", "await plan_async()")
    return asyncio.run(plan_async(snapshot, options, provider=provider))


def mcm_provider(
    control_kubeconfig: File | None = None, namespace: str | None = None, options: Options | None = None
) -> AbstractAsyncContextManager[Provider]:
    """The provider for machine-controller-manager. Only its `provision` and `deprovision` write."""
    return _provider(ProviderName.MCM, control_kubeconfig, namespace, options or Options())


def cluster_api_provider(
    control_kubeconfig: File | None = None, namespace: str | None = None, options: Options | None = None
) -> AbstractAsyncContextManager[Provider]:
    """The same for Cluster API. Its `deprovision` waits until Cluster API has acted."""
    return _provider(ProviderName.CLUSTER_API, control_kubeconfig, namespace, options or Options())


@asynccontextmanager
async def _provider(
    name: str, kubeconfig: File | None, namespace: str | None, options: Options
) -> AsyncIterator[Provider]:
    from autoscaler.kube.client import Client
    from autoscaler.providers.installation import find_installation

    async with Client.connect(Path(kubeconfig) if kubeconfig else None) as client:
        options = dataclasses.replace(options, provider=name)
        yield (await find_installation(client, namespace or client.namespace, options)).open()


def pools_of(
    snapshot: Snapshot, options: Options, provider: Provider | None = None
) -> tuple[list[Pool], Sequence[Notice]]:
    pools, notices = provider.list_pools(snapshot) if provider else read_pools(snapshot, options)
    return pools, (*snapshot.notices, *notices)


def refuse_inside_loop(name: str, instead: str) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    raise RuntimeError(f"{name}() cannot run inside an event loop; use `{instead}`")
