"""Which objects make up a snapshot of a live cluster, and how to read them once."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from autoscaler.kube.client import ApiError, Client
from autoscaler.kube.custom_controllers import OWNED, cause_of, custom_owner, discover
from autoscaler.model import autoscaler_flags, kinds
from autoscaler.model.autoscaler_flags import CLUSTER_AUTOSCALER
from autoscaler.model.custom_controllers import full_kind
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import Kind, Obj
from autoscaler.model.outages import note_outage
from autoscaler.model.provider_api import ProviderApi
from autoscaler.model.snapshot import PRIORITY_CONFIG_MAP, SETTINGS_CONFIG_MAP, Snapshot, Value

# A plan made without one of these would be wrong, not merely poorer.
_REQUIRED = (kinds.POD, kinds.NODE, kinds.DAEMON_SET, kinds.REPLICA_SET, kinds.BUDGET, kinds.CLAIM, kinds.VOLUME)
_OPTIONAL = (
    *(kinds.NAMESPACE, kinds.SERVICE, kinds.REPLICATION_CONTROLLER, kinds.STATEFUL_SET, kinds.JOB),
    *(kinds.LIMIT_RANGE, kinds.PRIORITY_CLASS, kinds.RUNTIME_CLASS, kinds.CONTROLLER_REVISION),
    *(kinds.STORAGE_CLASS, kinds.CSI_NODE, kinds.CSI_DRIVER, kinds.STORAGE_CAPACITY, kinds.ATTACHMENT),
    *(kinds.RESOURCE_CLAIM, kinds.RESOURCE_CLAIM_TEMPLATE, kinds.RESOURCE_SLICE, kinds.DEVICE_CLASS),
    *(*kinds.ASKING_FOR_ROOM, kinds.POD_TEMPLATE),
)

OPTIONAL_PATIENCE = 10.0
"""Seconds for which an optional kind that does not answer may hold up everything else."""


@dataclass(frozen=True)
class Source:
    client: Client
    kind: Kind
    namespace: str | None = None
    name: str = ""
    """Only the object of this name."""
    required: bool = True

    @property
    def field_selector(self) -> str:
        return f"metadata.name={self.name}" if self.name else self.kind.field_selector

    def versions(self) -> Iterator[Kind]:
        """The kind in each version that a server may offer, newest first."""
        yield self.kind
        for version in self.kind.older_versions:
            yield replace(self.kind, api_version=f"{self.kind.group}/{version}")

    async def get(self) -> tuple[Kind, Obj]:
        """The whole object of that name, in the newest version that has it."""
        *newer, oldest = self.versions()
        for kind in newer:
            try:
                return kind, await self.client.get(kind, self.namespace, self.name)
            except ApiError as error:
                if error.status != 404:
                    raise
        return oldest, await self.client.get(oldest, self.namespace, self.name)


@asynccontextmanager
async def connect(
    target_kubeconfig: Path | None, control_kubeconfig: Path | None, namespace: str | None
) -> AsyncIterator[tuple[Client, Client, str]]:
    """The target, the control cluster (by default the same), and the machines' namespace (by default its context's)."""
    # Both contexts are read before either signs in, which may take minutes.
    target = control = Client.connect(target_kubeconfig)
    if control_kubeconfig not in (None, target_kubeconfig):
        control = Client.connect(control_kubeconfig)
    async with target, control:
        yield target, control, namespace or control.namespace


def sources(target: Client, control: Client, namespace: str, api: ProviderApi) -> list[Source]:
    found = [
        *(Source(target, kind) for kind in _REQUIRED),
        *(Source(target, kind, required=False) for kind in _OPTIONAL),
        Source(target, kinds.CONFIG_MAP, "kube-system", PRIORITY_CONFIG_MAP.partition("/")[2], required=False),
        Source(target, kinds.SETTINGS_MAP, "kube-system", SETTINGS_CONFIG_MAP.partition("/")[2], required=False),
        *(Source(control, kind, namespace) for kind in api.kinds),
        *(Source(control, kind, namespace, required=False) for kind in api.optional_kinds),
    ]
    if api.controller:
        found.append(Source(control, kinds.DEPLOYMENT, namespace, api.controller, required=False))
    return found


async def read_snapshot(target: Client, control: Client, namespace: str, api: ProviderApi) -> Snapshot:
    snapshot = Snapshot(kubernetes_version=await target.version(), conventions=api.conventions)
    reads = {
        source: asyncio.create_task(_read(source, snapshot, api), name=f"list {source.kind.plural}")
        for source in sources(target, control, namespace, api)
    }
    try:
        for source, read in reads.items():
            if source.required:
                await read
        await asyncio.gather(*(_finish(read, source.kind, snapshot) for source, read in reads.items()))
    finally:
        for read in reads.values():
            read.cancel()
        await asyncio.gather(*reads.values(), return_exceptions=True)
    await _read_custom_controllers(target, snapshot)
    await read_autoscaler_flags(control, namespace, snapshot)
    return snapshot


async def read_autoscaler_flags(control: Client, namespace: str, snapshot: Snapshot) -> None:
    """Most roles need not allow it. Without an answer, the snapshot keeps what it has."""
    try:
        async with asyncio.timeout(OPTIONAL_PATIENCE):
            flags = autoscaler_flags.summary(await control.get(kinds.DEPLOYMENT, namespace, CLUSTER_AUTOSCALER))
    except (ClusterError, TimeoutError) as error:
        if getattr(error, "status", 0) != 404:
            return
        flags = None
    if flags:
        snapshot.add(flags, kinds.AUTOSCALER_FLAGS)
    else:
        snapshot.discard(kinds.AUTOSCALER_FLAGS, f"{namespace}/{CLUSTER_AUTOSCALER}")


async def _read_custom_controllers(client: Client, snapshot: Snapshot) -> None:
    async def read(api_version: str, name: str) -> None:
        try:
            async with asyncio.timeout(OPTIONAL_PATIENCE):
                if kind := await discover(client, api_version, name):
                    async for page in client.pages(kind, None):
                        for obj in page["items"]:
                            snapshot.add(obj | {"apiVersion": api_version, "kind": name})
        except (ClusterError, TimeoutError) as error:
            cause = cause_of(error) if isinstance(error, ClusterError) else "no answer in time"
            snapshot.unread_controllers[full_kind(api_version, name)] = cause

    seen: set[tuple[str, str]] = set()
    owned: Iterable[Value] = chain(
        snapshot.pods.values(), *(snapshot.workloads[kind].values() for kind in OWNED if kind in snapshot.workloads)
    )
    while wanted := {owner for value in owned if (owner := custom_owner(value))} - seen:
        seen |= wanted
        await asyncio.gather(*(read(*owner) for owner in wanted))
        owned = snapshot.of(kinds.CUSTOM_CONTROLLER).values()


async def _finish(read: asyncio.Task[None], kind: Kind, snapshot: Snapshot) -> None:
    """Wait for an optional kind for as long as its pages keep coming, and note it if it fails."""
    while not read.done():
        known = len(snapshot.of(kind))
        await asyncio.wait([read], timeout=OPTIONAL_PATIENCE)
        if not read.done() and len(snapshot.of(kind)) == known:
            note_outage(snapshot, kind, "no answer in time")
            return
    try:
        read.result()
    except ClusterError as error:
        note_outage(snapshot, kind, str(error))


async def _read(source: Source, snapshot: Snapshot, api: ProviderApi) -> None:
    for version in source.versions():
        try:
            async for page in source.client.pages(version, source.namespace, field_selector=source.field_selector):
                for obj in page["items"]:
                    snapshot.add(obj, source.kind)
        except ApiError as error:
            if error.status == 404:
                continue
            if error.status != 403 or source.required:
                raise
            snapshot.unreadable.add(source.kind)
        return
    if source.required:
        raise ClusterError(
            f"the cluster has no {source.kind.plural}.{source.kind.group}; "
            f"does --control-kubeconfig name the cluster in which {api.controller or api.name} runs?"
        )
