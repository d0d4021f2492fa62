"""Which provider's objects are the pools of a snapshot, and which of them belong to the cluster."""

from dataclasses import replace

from autoscaler.model.errors import InputError
from autoscaler.model.kinds import PREFIX, Kind, Obj, labels_of
from autoscaler.model.options import Options
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.clusterapi import gathering
from autoscaler.providers.clusterapi.inventory import PoolReader
from autoscaler.providers.clusterapi.kinds import CLUSTER, CLUSTER_NAME, GROUP
from autoscaler.providers.clusterapi.objects import cluster_name_of
from autoscaler.providers.mcm import inventory as mcm_inventory
from autoscaler.providers.mcm import kinds as mcm
from autoscaler.providers.mcm.annotations import pool_annotations
from autoscaler.providers.names import ProviderName
from autoscaler.providers.state import ProviderSettings


def resolved(snapshot: Snapshot, options: Options) -> Options:
    """With the provider and the cluster filled in. Raises InputError, naming the flag, if either is in doubt."""
    provider = ProviderName.parse(options.provider) if options.provider else _provider_with_pools(snapshot, options)
    if provider is ProviderName.MCM:
        if options.cluster_name:
            raise InputError("--cluster-name: it picks a cluster of Cluster API, and the provider is mcm")
        return replace(options, provider=provider.value)
    return replace(options, provider=provider.value, cluster_name=gathering.choose_cluster(snapshot, options))


def _provider_with_pools(snapshot: Snapshot, options: Options) -> ProviderName:
    of_mcm, of_cluster_api = snapshot.of(mcm.MACHINE_DEPLOYMENT).values(), list(gathering.scalables(snapshot))
    if not (of_mcm and of_cluster_api):
        return ProviderName.CLUSTER_API if of_cluster_api or options.cluster_name else ProviderName.MCM
    if not any(gathering.is_managed(obj, options) for obj in of_cluster_api):
        return ProviderName.MCM
    names = options.pool_limits
    if any(obj["metadata"]["name"] in names or PREFIX + "max-size" in pool_annotations(obj) for obj in of_mcm):
        raise InputError("both MCM and Cluster API have pools here; pass --provider mcm or --provider clusterapi")
    return ProviderName.CLUSTER_API


def read_pools(snapshot: Snapshot, options: Options) -> tuple[list[Pool], list[Notice]]:
    if resolved(snapshot, options).provider == ProviderName.MCM:
        return mcm_inventory.read_pools(snapshot, options)
    inventory = PoolReader(snapshot, options, ProviderSettings()).read(snapshot.taken_at)
    return inventory.for_planner(), list(inventory.warnings)


def is_of_a_provider(kind: Kind) -> bool:
    return kind in mcm.MCM.kinds or kind.group.endswith(GROUP)


def keep_namespace(snapshot: Snapshot, namespace: str) -> None:
    """A dump of a whole control cluster holds the machines of many targets."""
    for kind in filter(is_of_a_provider, list(snapshot.objects)):
        for key in [key for key in snapshot.of(kind) if not key.startswith(f"{namespace}/")]:
            snapshot.discard(kind, key)


def keep_chosen(snapshot: Snapshot, options: Options) -> None:
    """Leave out the other provider's objects and those of other clusters, so that a saved snapshot needs no flag."""

    def is_foreign(kind: Kind, obj: Obj) -> bool:
        if (kind in mcm.MCM.kinds) != (options.provider == ProviderName.MCM):
            return True
        name = obj["metadata"]["name"] if kind is CLUSTER else cluster_name_of(obj) or labels_of(obj).get(CLUSTER_NAME)
        return (
            bool(options.cluster_name and name) and name != options.cluster_name and not kind.name.endswith("Template")
        )

    for kind in filter(is_of_a_provider, list(snapshot.objects)):
        for key in [key for key, obj in snapshot.of(kind).items() if is_foreign(kind, obj)]:
            snapshot.discard(kind, key)
