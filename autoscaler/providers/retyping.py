"""A pool with another machine type: which types may stand in for its own, and what their nodes would be like."""

import hashlib
import re
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import replace

from autoscaler.model import type_names
from autoscaler.model.catalogue import Catalogue, MachineType
from autoscaler.model.kinds import ARCHITECTURE, GPU
from autoscaler.model.options import Options
from autoscaler.model.pools import Pool

UNREPORTED = 0.075
"""The share of a machine's memory that its node is taken not to report. Karpenter assumes the same."""
# A provider adds suffixes to a pool's name, and then uses it as the value of a label.
_LONGEST_NAME = 48


class Oddity(StrEnum):
    """Why a type is used only if a pattern names it."""

    BURSTABLE = "burstable types"
    METAL = "bare-metal types"
    ARCHITECTURE = "other architectures"
    ACCELERATOR = "other accelerators"


class Retyped(NamedTuple):
    """A pool that is advised, and the one of today that it comes from."""

    pool: Pool
    source: Pool
    machine_type: MachineType | None
    """None if it is that very pool, with other limits at most."""
    keeps_name: bool
    """Whether pods select the source's worker pool by its name."""

    @property
    def changes_architecture(self) -> bool:
        return architecture_of(self.pool) != architecture_of(self.source)


def stand_ins(source: Pool, patterns: Iterable[str], catalogue: Catalogue) -> dict[MachineType, set[Oddity]]:
    """The types that the patterns allow, each with the oddities that they do not name.

    A pattern names an oddity if most of its types have it. So `t3.*` is burstable, but `m6i.*` is not bare metal.
    """
    chosen = type_names.TypePatterns(patterns)
    found = {each: _oddities(each, source, catalogue) for each in catalogue.types.values()}
    allowed = {each: set(odd) for each, odd in found.items() if chosen.allows(each.name)}
    for pattern in (pattern for pattern in chosen.including if pattern.strip("*")):
        matched = [each for each in found if type_names.matches(pattern, each.name)]
        named = {odd for odd in Oddity if 2 * sum(odd in found[each] for each in matched) > len(matched)}
        for each in allowed.keys() & matched:
            allowed[each] -= named
    needs_gpus = bool(source.capacity.get(GPU))
    return {each: odd for each, odd in allowed.items() if each.gpus or not needs_gpus}


def _oddities(other: MachineType, source: Pool, catalogue: Catalogue) -> set[Oddity]:
    if source.capacity.get(GPU):
        own = catalogue.types.get(source.instance_type)
        if own and own.gpu_model:
            has_other_accelerator = other.gpu_model != own.gpu_model
        else:
            has_other_accelerator = type_names.series_of(other.name) != type_names.series_of(source.instance_type)
    else:
        has_other_accelerator = bool(other.gpus) or type_names.has_accelerator(other.name)
    holds = {
        Oddity.BURSTABLE: type_names.is_burstable(other.name),
        Oddity.METAL: type_names.is_metal(other.name),
        Oddity.ARCHITECTURE: other.architecture != architecture_of(source),
        Oddity.ACCELERATOR: has_other_accelerator,
    }
    return {oddity for oddity, is_so in holds.items() if is_so}


def architecture_of(pool: Pool) -> str:
    return pool.labels.get(ARCHITECTURE, "amd64")


def with_type(
    source: Pool, other: MachineType, name: str, options: Options, unreported: float = UNREPORTED
) -> Pool | None:
    """An empty pool like `source`. None unless the type has a price there, is sold there, and has room for pods."""
    places = source.places
    price = options.price_of(other.name, places, source.capacity_type)
    if not price or (options.catalogue and not options.catalogue.is_sold_in(other.name, places)):
        return None
    capacity = source.capacity | {"cpu": other.cpu, "memory": other.memory, GPU: other.gpus}
    pool = replace(
        source,
        name=name,
        instance_type=other.name,
        capacity={resource: amount for resource, amount in capacity.items() if amount},
        labels=relabelled(source.labels, source.instance_type, other),
        price=price,
        price_is_estimate=False,
        **dict.fromkeys(("size", "min_size", "prepaid"), 0),
        **dict.fromkeys(("machines", "loads", "types"), ()),
        **dict.fromkeys(("memory", "no_growth", "no_shrink", "operator_terms"), None),
        **dict.fromkeys(("resource_version", "backoff_code", "machine_template"), ""),
    )
    pool = with_unreported_memory(pool, unreported)
    return pool if all(capacity[each] > pool.reserved.get(each, 0) for each in ("cpu", "memory")) else None


def with_unreported_memory(pool: Pool, share: float = UNREPORTED) -> Pool:
    unreported = round(pool.capacity["memory"] * share / 2**20) * 2**20
    return replace(pool, reserved=pool.reserved | {"memory": pool.reserved.get("memory", 0) + unreported})


def relabelled(labels: dict[str, str], old_type: str, other: MachineType) -> dict[str, str]:
    """Any label that has the old type as its value gets the new one."""
    architectures = {key: other.architecture for key in (ARCHITECTURE, f"beta.{ARCHITECTURE}") if key in labels}
    return {key: other.name if value and value == old_type else value for key, value in labels.items()} | architectures


def name_for(pool: str, type_name: str, longest: int = _LONGEST_NAME) -> str:
    """A name for that pool with that type. The hash keeps it apart from all others, however it was cut."""
    digest = hashlib.blake2b(f"{pool}/{type_name}".encode(), digest_size=2).hexdigest()
    kind = slug(type_name)[: longest // 2].strip("-")
    return "-".join(filter(None, (pool[: max(0, longest - len(kind) - 6)].strip("-."), kind, digest)))


def slug(text: str) -> str:
    """As a part of an object's name."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower().removeprefix("standard_").removeprefix("ecs.")).strip("-")
