"""Gardener's CloudProfile as a catalogue. It has no prices, but says which images and volumes suit each type."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from autoscaler.inputs.documents import objects_of_kind
from autoscaler.inputs.text import Broken, name_of
from autoscaler.inputs.type_table import MOST_BYTES, check_type_name
from autoscaler.model.capacity_types import zone_place
from autoscaler.model.catalogue import MOST_TYPES, Catalogue, MachineType
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.quantities import parse_quantity
from autoscaler.model.reasons import Notice
from autoscaler.providers.mcm import objects
from autoscaler.providers.mcm.objects import Fields

# Where each kind has the profile. That of a NamespacedCloudProfile is merged with its parent's.
_SPECS = {"CloudProfile": ("spec",), "NamespacedCloudProfile": ("status", "cloudProfileSpec")}
_Quantity = str | int | float
_Capabilities = dict[str, list[str]]


class _Storage(Fields, frozen=True):
    min_size: _Quantity = 0


class _Type(Fields, frozen=True):
    name: str
    cpu: _Quantity
    memory: _Quantity
    gpu: _Quantity = 0
    usable: bool = True
    architecture: str = "amd64"
    capabilities: _Capabilities = msgspec.field(default_factory=dict)
    storage: _Storage = _Storage()


class _Zone(Fields, frozen=True):
    name: str | int
    unavailable_machine_types: frozenset[str] = frozenset()


class _Region(Fields, frozen=True):
    name: str
    zones: tuple[_Zone, ...] = ()


class _ImageVersion(Fields, frozen=True):
    version: str | float
    architectures: tuple[str, ...] = ("amd64",)
    capability_flavors: tuple[_Capabilities, ...] = ()


class _Image(Fields, frozen=True):
    name: str
    versions: tuple[_ImageVersion, ...] = ()


class _Limits(Fields, frozen=True):
    max_nodes_total: int = 0


class _Profile(Fields, frozen=True):
    machine_types: tuple[Any, ...]
    regions: tuple[_Region, ...] = ()
    machine_images: tuple[_Image, ...] = ()
    limits: _Limits = _Limits()


@dataclass(frozen=True, eq=False, kw_only=True)
class CloudProfile(Catalogue):
    capabilities: Mapping[str, _Capabilities]
    least_volume: Mapping[str, int]
    """Both by type. The second is in bytes."""
    flavors: Mapping[tuple[str, str], tuple[_Capabilities, ...]]
    """By an image's name and version."""
    max_nodes_total: int
    """0 is no limit."""

    def image_fits(self, image: str, version: str, type_name: str) -> bool:
        """Whatever omits a capability has all of its values. An image that the profile lacks cannot be judged."""
        needs = self.capabilities[type_name]
        return any(
            all(set(flavor[name]) & set(needs[name]) for name in flavor.keys() & needs.keys())
            for flavor in self.flavors.get((image, version), ({},))
        )


def read_cloud_profile(path: Path, data: bytes) -> CloudProfile:
    """Raises Broken, which has the line."""
    if len(data) > MOST_BYTES:
        raise Broken(1, f"larger than the limit of {MOST_BYTES // 2**20} MiB")
    found = objects_of_kind(data, _SPECS)
    if len(found) != 1:
        wanted = "a CSV file with the columns type,cpu,memory_gib,price, or one CloudProfile"
        raise Broken(1, f"expected {wanted}, and found {len(found)} of those")
    [(line, obj)] = found
    try:
        profile = objects.read(get_path(obj, *_SPECS[obj["kind"]], default={}), _Profile)
    except InputError as error:
        raise Broken(line, f"{'.'.join(_SPECS[obj['kind']])}: {error}") from None
    if len(profile.machine_types) > MOST_TYPES:
        raise Broken(line, f"more types than the limit of {MOST_TYPES:,}")

    types, capabilities, least_volume, notices = {}, {}, {}, []
    for index, entry in enumerate(profile.machine_types):
        try:
            if (given := objects.read(entry, _Type)).usable:
                least_volume[given.name] = parse_quantity("storage.minSize", given.storage.min_size)
                types[given.name] = machine_type = _machine_type(given)
                capabilities[given.name] = {"architecture": [machine_type.architecture]} | given.capabilities
        except InputError as error:
            where = f"{name_of(path)}:{_line_of(entry, data, line)}"
            notices.append(Notice(where, f"skipped machineTypes[{index}]: {error}"))
    if not types:
        raise Broken(line, f"it has no usable machine type{f': {notices[0].message}' if notices else ''}")
    return CloudProfile(
        name=name_of(path),
        types=types,
        by_zone={
            zone_place(str(zone.name), region.name): frozenset(types) - zone.unavailable_machine_types
            for region in profile.regions
            for zone in region.zones
        },
        notices=notices,
        capabilities=capabilities,
        least_volume=least_volume,
        flavors={
            (image.name, str(each.version)): each.capability_flavors or ({"architecture": list(each.architectures)},)
            for image in profile.machine_images
            for each in image.versions
        },
        max_nodes_total=profile.limits.max_nodes_total,
    )


def _machine_type(given: _Type) -> MachineType:
    check_type_name(given.name)
    cpu, memory = parse_quantity("cpu", given.cpu), parse_quantity("memory", given.memory)
    if not (cpu and memory):
        raise InputError(f"{'memory' if cpu else 'cpu'}: expected a quantity above 0")
    architectures = given.capabilities.get("architecture", ())
    architecture = architectures[0] if len(architectures) == 1 else given.architecture
    return MachineType(
        name=given.name, cpu=cpu, memory=memory, gpus=parse_quantity("gpu", given.gpu), architecture=architecture
    )


def _line_of(entry: Obj, data: bytes, first_line: int) -> int:
    """Where the entry's name first stands, or else where the profile begins."""
    position = data.find(msgspec.json.encode(get_path(entry, "name")).strip(b'"'))
    return first_line if position < 0 else data.count(b"\n", 0, position) + 1
