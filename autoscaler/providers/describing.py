"""The parts of a `Pool` that are worked out alike from any provider's objects."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeVar

import msgspec
import yaml

from autoscaler.model import kinds
from autoscaler.model.capacity_types import capacity_type_of, places_of
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import ARCHITECTURE, PREFIX, REGION, ZONE, get_path
from autoscaler.model.options import Options
from autoscaler.model.pools import Pool
from autoscaler.model.quantities import Resources, format_quantity
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import PRIORITY_CONFIG_MAP, Snapshot
from autoscaler.providers.annotations import PoolSettings
from autoscaler.providers.prices import estimate

MOST_MACHINES = 50_000
"""Ten times what Kubernetes supports. A larger size is a typing error, and planning for it would never end."""
DISK = "ephemeral-storage"
OS = "kubernetes.io/os"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_OLD_KEYS = {
    OS: "beta.kubernetes.io/os",
    ARCHITECTURE: "beta.kubernetes.io/arch",
    INSTANCE_TYPE: "beta.kubernetes.io/instance-type",
    REGION: "failure-domain.beta.kubernetes.io/region",
    ZONE: "failure-domain.beta.kubernetes.io/zone",
}
_Kept = TypeVar("_Kept")

Priorities = Sequence[tuple[int, re.Pattern[str]]]
"""Cluster-autoscaler's priority expander: numbers, each with an unanchored pattern of pool names."""


def read_priorities(snapshot: Snapshot) -> tuple[Priorities, list[Notice]]:
    text = get_path(snapshot.of(kinds.CONFIG_MAP).get(PRIORITY_CONFIG_MAP), "data", "priorities", default="")
    try:
        # The base loader leaves every scalar a string, so a pool may be called 010 or no.
        table = msgspec.convert(yaml.load(text, yaml.BaseLoader) or {}, dict[int, list[str]], strict=False)
        return [(priority, re.compile(pattern)) for priority, patterns in table.items() for pattern in patterns], []
    except (yaml.YAMLError, msgspec.ValidationError, re.error, RecursionError) as error:
        cause = " ".join(str(error).split())
        return [], [Notice(f"ConfigMap {PRIORITY_CONFIG_MAP}", f"data.priorities is ignored: {cause}")]


def checked_size(replicas: int) -> int:
    if replicas < 0:
        raise InputError(f"spec.replicas: {replicas} is negative")
    if replicas > MOST_MACHINES:
        raise InputError(f"spec.replicas: {replicas} is above the limit of {MOST_MACHINES}")
    return replicas


def well_known_labels(known: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """Under their old keys too. What the user has `given` outranks what is `known` of the machines."""
    values = {OS: "linux", ARCHITECTURE: "amd64"} | {key: value for key, value in known.items() if value} | dict(given)
    return {name: values[key] for key, old_key in _OLD_KEYS.items() if values.get(key) for name in (key, old_key)}


def reserved_of(settings: PoolSettings, capacity: Resources, usual: Resources, disk_share: float) -> Resources:
    """`usual` and `disk_share` are what the provider's kubelets hold back by default."""
    given = settings.reserved
    if given is None:
        given = {DISK: int(capacity[DISK] * disk_share)} if DISK in capacity else {}
    reserved = usual | given
    for resource, value in reserved.items():
        if resource in capacity and value >= capacity[resource]:
            raise InputError(
                f"annotation {PREFIX}reserved: {resource}={format_quantity(resource, value)} leaves nothing for pods"
            )
    return reserved


def limits_of(name: str, settings: PoolSettings, options: Options) -> tuple[int, int]:
    low, high = options.pool_limits.get(name) or (settings.min_size, settings.max_size)
    if high is None:
        raise InputError(f"annotation {PREFIX}max-size: missing")
    if low > high:
        raise InputError(f"annotation {PREFIX}min-size: {low} is above the max-size of {high}")
    if low > MOST_MACHINES:
        raise InputError(f"its minimum size of {low} is above the limit of {MOST_MACHINES}")
    return low, high


def with_settings(pool: Pool, settings: PoolSettings, priorities: Priorities, options: Options) -> Pool:
    """The provider has filled in what its objects say. This adds the price, and the rest of what users say."""
    capacity_type = settings.capacity_type or capacity_type_of(pool.labels) or pool.capacity_type
    listed = options.price_of(pool.instance_type, places_of(pool.labels), capacity_type)
    price = listed if settings.price is None else settings.price
    ranks = [priority for priority, pattern in priorities if pattern.search(pool.name)]
    return msgspec.structs.replace(
        pool,
        price=estimate(pool.capacity, capacity_type) if price is None else price,
        price_is_estimate=price is None,
        priority=max(ranks, default=0) if settings.priority is None else settings.priority,
        zone=pool.labels.get(ZONE, ""),
        capacity_type=capacity_type,
        prepaid=settings.prepaid,
        startup_taints=settings.startup_taints,
        volume_limits=settings.volume_limits,
        devices=settings.devices,
        utilization_threshold=settings.scale_down_utilization_threshold,
        gpu_utilization_threshold=settings.scale_down_gpu_utilization_threshold,
        unneeded_time=settings.scale_down_unneeded_time,
        unready_time=settings.scale_down_unready_time,
        disruption_window=settings.disruption_window,
        disruption_budget=settings.disruption_budget,
        types=settings.types,
    )


def missing_pools(options: Options, present: Collection[str]) -> Iterator[Notice]:
    for name in sorted(options.pool_limits.keys() - set(present)):
        yield Notice("--nodes", f"--nodes names pool {name}, which is not there")


def keep_if_equal(old: _Kept | None, new: _Kept) -> _Kept:
    return old if old is not None and old == new else new
