"""The devices (DRA) of a pool that has no node to show them: as its owner declares them, and as we remember them."""

import base64
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

import msgspec

from autoscaler.model import kinds
from autoscaler.model.device_fields import SCHEMAS, checked
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj

MEMORY_VERSION = 1
_DEVICES_IN_A_SLICE = 128
# In bytes. A pool's state is an annotation, and all of an object's annotations may take 256 KiB.
_MOST_PACKED, _MOST_UNPACKED = 2**14, 2**21


class DeviceGroup(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Equal devices that one driver publishes on each node of a pool."""

    driver: str
    count: int
    attributes: dict[str, str | int | bool] = {}
    versions: dict[str, str] = {}
    """The attributes that are semantic versions."""
    capacity: dict[str, str | int | float] = {}


def slice_specs(groups: Iterable[DeviceGroup]) -> dict[str, list[Obj]]:
    """By driver: the specs of the ResourceSlices of one node, still without its name."""
    devices: defaultdict[str, list[Obj]] = defaultdict(list)
    for group in groups:
        fields = {str: "string", int: "int", bool: "bool"}
        attributes: Obj = {name: {fields[type(value)]: value} for name, value in group.attributes.items()}
        attributes |= {name: {"version": value} for name, value in group.versions.items()}
        capacity = {name: {"value": str(value).strip()} for name, value in group.capacity.items()}
        own = devices[group.driver]
        own += [
            {"name": f"device-{number}", "attributes": attributes, "capacity": capacity}
            for number in range(len(own), len(own) + group.count)
        ]
    specs = {}
    for driver, own in devices.items():
        parts = [own[start : start + _DEVICES_IN_A_SLICE] for start in range(0, len(own), _DEVICES_IN_A_SLICE)]
        pool = {"name": "declared", "generation": 1, "resourceSliceCount": len(parts)}
        specs[driver] = [{"driver": driver, "pool": pool, "devices": part} for part in parts]
    return specs


class _Stored(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """The fields' names are keys in a pool's stored state, so none may be renamed."""


class DriverMemory(_Stored, frozen=True, kw_only=True):
    """What a pool's nodes have shown of one driver."""

    slices: str = ""
    """As `pack_slices` gives them."""
    devices: int = 0
    seen: float = 0.0
    """When the newest machine that had devices was made."""
    misses: int = 0
    """How many later ones never published any."""
    missed: float = 0.0
    """When the last of those registered."""
    pauses: int = 0
    until: float = 0.0
    """The end of the last pause, in which none of its devices are expected."""


class NodeMemory(_Stored, frozen=True, kw_only=True):
    """What a pool's last nodes had, beyond what it declares."""

    version: int
    template: str
    """A digest of what those nodes were made from. With any other, the memory is void."""
    drivers: dict[str, DriverMemory] = {}
    features: tuple[str, ...] | None = None
    """Their `declaredFeatures`, if the cluster's nodes have any."""


def pack_slices(specs: Sequence[Obj]) -> str:
    """Empty if they are too large to be stored. A node's devices are much alike, so they shrink to a tenth or less."""
    data = msgspec.json.encode(specs, order="sorted")
    packed = base64.b64encode(zlib.compress(data)).decode()
    return packed if len(packed) <= _MOST_PACKED and len(data) <= _MOST_UNPACKED else ""


@lru_cache(maxsize=256)
def unpack_slices(packed: str) -> list[Obj]:
    """Empty if the text is damaged. The pool's next node mends that."""
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(packed), _MOST_UNPACKED)
        specs = msgspec.json.decode(data, type=list[Obj])
        return [checked({"spec": spec}, SCHEMAS[kinds.RESOURCE_SLICE])["spec"] for spec in specs]
    except (ValueError, zlib.error, RecursionError, msgspec.DecodeError, InputError):
        return []
