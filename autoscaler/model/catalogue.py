"""The machine types that a cloud sells, with their prices and the zones in which they can be had."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from autoscaler.model.reasons import Notice

MOST_TYPES = 20_000


class MachineType(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """The fields' names are stored on clones, so none may be renamed."""

    name: str
    cpu: int
    memory: int
    """Millicores and bytes, as the cloud advertises them."""
    gpus: int = 0
    gpu_model: str = ""
    architecture: str = "amd64"


@dataclass(frozen=True, eq=False, kw_only=True)
class Catalogue:
    name: str
    """Of its file."""
    types: Mapping[str, MachineType]
    prices: Mapping[str, float] = field(default_factory=dict)
    """With the keys of `Options.prices`."""
    by_zone: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """The types that each zone offers. A zone that is not listed is taken to offer all."""
    notices: Sequence[Notice] = ()

    def is_sold_in(self, name: str, places: Sequence[str]) -> bool:
        return all(name in self.by_zone[place] for place in places if place in self.by_zone)
