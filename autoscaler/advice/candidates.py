"""The machine types that each family could have, and why some of them are not to be had by default."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from autoscaler.advice.families import Family
from autoscaler.model.catalogue import MachineType
from autoscaler.model.options import Options
from autoscaler.model.pods import PodTemplate
from autoscaler.model.pools import Pool
from autoscaler.model.type_names import TypePatterns
from autoscaler.planning.packing.problem import Floats
from autoscaler.planning.state.relaxation import Relaxation, TypeOption, room_beside
from autoscaler.providers.retyping import Oddity, Retyped, architecture_of, name_for, stand_ins, with_type

_LARGEST_SHARE = 0.25
# For cores and memory. A pool with nodes has the memory that they report, and a catalogue what is advertised.
_SLACK = (1.0, 1.15)

Permits = Callable[[Pool, MachineType, bool], bool]
"""Whether a pool can be copied for that type. The last argument says that the copy must keep its worker's name."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidate:
    """One type for one family."""

    family: Family
    name: str
    zones: Sequence[Retyped]
    is_present: bool = False
    """Whether the family has it today."""
    is_excluded: bool = False
    """By `--types`. Only a type that is present is a candidate even so."""
    oddities: frozenset[Oddity] = frozenset()

    @property
    def pools(self) -> list[Pool]:
        return [each.pool for each in self.zones]


def find_candidates(family: Family, patterns: Sequence[str], options: Options, permits: Permits) -> Iterator[Candidate]:
    assert options.catalogue
    present, allowed = family.by_type(), TypePatterns(patterns)
    others = {} if family.has_unknown_hardware else stand_ins(family.sources[0], patterns, options.catalogue)

    def copies(other: MachineType, sources: Sequence[Pool]) -> list[Retyped]:
        permitted = (source for source in sources if permits(source, other, family.is_named))
        return [
            Retyped(pool, source, other, family.is_named)
            for source in permitted
            if (pool := with_type(source, other, name_for(source.name, other.name), options, family.unreported))
        ]

    for name, pools in present.items():
        zones = [Retyped(pool, pool, None, family.is_named) for pool in pools]
        if (listed := options.catalogue.types.get(name)) in others:
            lacking = [source for source in family.sources if source.zone not in {pool.zone for pool in pools}]
            zones += copies(listed, lacking)
        yield Candidate(family=family, name=name, zones=zones, is_present=True, is_excluded=not allowed.allows(name))
    for other, oddities in others.items():
        if other.name not in present and len(zones := copies(other, family.sources)) == len(family.sources):
            yield Candidate(family=family, name=other.name, zones=zones, oddities=frozenset(oddities))


def as_options(candidates: Sequence[Candidate], daemons: Sequence[PodTemplate]) -> list[TypeOption]:
    options = []
    for candidate in candidates:
        pool = candidate.pools[0]
        kin = candidate if candidate.is_present else (candidate.family, architecture_of(pool))
        options.append(TypeOption(candidate.pools, room_beside(daemons, pool), kin))
    return options


def is_too_large(candidate: Candidate, option: int, relaxation: Relaxation) -> bool:
    """Whether one node could carry over a quarter of the cores or memory of its pods, and is larger than today's."""
    size = _size(candidate.pools[0])
    if (size <= np.max([_size(pool) for pool in candidate.family.pools], axis=0) * _SLACK).all():
        return False
    columns = [relaxation.resources.index(name) for name in ("cpu", "memory")]
    suited = relaxation.allowed[option]
    loads = relaxation.counts[0, suited, None] * relaxation.sizes[suited][:, columns]
    for own, other in ((0, 1), (1, 0)):
        # It carries most of one resource if it takes the pods that need least of the other.
        densest_first = loads[np.argsort(loads[:, other] / np.maximum(loads[:, own], 1e-9))]
        sums = np.vstack([np.zeros(2), densest_first.cumsum(axis=0)])
        if min(size[own], np.interp(size[other], sums[:, other], sums[:, own])) > _LARGEST_SHARE * sums[-1, own]:
            return True
    return not suited.any()


def _size(pool: Pool) -> Floats:
    return np.array([pool.capacity["cpu"], pool.capacity["memory"]], float)
