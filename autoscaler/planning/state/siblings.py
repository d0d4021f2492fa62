"""The live nodes that show what a pool's next node will look like, and how much one odd node among them counts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median_low

from autoscaler.model.conventions import Conventions
from autoscaler.model.nodes import Node
from autoscaler.model.pools import Pool
from autoscaler.planning.state.sim_nodes import SimNode

_SAMPLE = 10
# Machines that were ordered together are made within this many seconds, and none of them is newer than the others.
ONE_ORDER = 60
# Healthy machines of one type differ by less than this share.
_VARIATION = 0.05
_PROVISION_TIME = 20 * 60


def provision_deadline(node: Node, pool: Pool | None) -> float:
    """Until when a node that has registered may still gain what it lacks."""
    return node.created + ((pool and pool.provision_time) or _PROVISION_TIME)


@dataclass(frozen=True)
class Sibling:
    """A ready node, made from its pool's current template."""

    node: SimNode
    pool: Pool
    created: float


@dataclass(frozen=True)
class Siblings:
    """Each list has the newest first."""

    own: Sequence[Sibling]
    other_zones: Sequence[Sibling]
    """Of the same worker pool and machine type, so configured alike."""
    same_type: Sequence[Sibling]
    """One of each pool that has this machine type, however it is configured."""
    conventions: Conventions
    """What their labels and taints mean."""

    @cached_property
    def sample(self) -> Sequence[Sibling]:
        """The nodes to go by."""
        return (self.own or self.other_zones)[:_SAMPLE]

    @cached_property
    def wide_sample(self) -> Sequence[Sibling]:
        """The same, with the other zones as a second opinion."""
        return [*self.own[:_SAMPLE], *self.other_zones[:_SAMPLE]]

    @cached_property
    def newest(self) -> Sequence[Sibling]:
        """The latest order. It is never outvoted towards more room: we would keep buying nodes that disappoint."""
        return [sibling for sibling in self.sample if sibling.created >= self.sample[0].created - ONE_ORDER]

    @cached_property
    def differing_by_zone(self) -> set[str]:
        """The labels that have another value on the newest node of another zone."""
        one_each = {sibling.pool.name: sibling for sibling in reversed(self.wide_sample)}
        pairs = {pair for sibling in one_each.values() for pair in sibling.node.labels.items()}
        return {key for key, values in Counter(key for key, _ in pairs).items() if values > 1}

    def least(self, resource: str) -> int:
        """The least that the nodes offer, leaving out an older one that is far below the rest. 0 if none has any."""
        amounts = _amounts(self.sample, resource)
        if not amounts:
            return 0
        floor = median_low(amounts) * (1 - _VARIATION)
        usual = min(amount for amount in amounts if amount >= floor)
        return min(usual, max(_amounts(self.newest, resource), default=usual))


def _amounts(siblings: Iterable[Sibling], resource: str) -> list[int]:
    return [sibling.node.allocatable[resource] for sibling in siblings if resource in sibling.node.allocatable]


def find_siblings(
    pools: Sequence[Pool], by_pool: Mapping[str, Sequence[Sibling]], conventions: Conventions
) -> dict[str, Siblings]:
    """`by_pool` has each pool's own nodes, newest first."""
    by_type = defaultdict(list)
    for pool in pools:
        if by_pool.get(pool.name):
            by_type[pool.instance_type].append(pool)
    found = {}
    for pool in pools:
        others = [other for other in by_type[pool.instance_type] if other is not pool]
        alike = [other for other in others if _same_worker_pool(pool, other, conventions)]
        zones = [sibling for other in alike for sibling in by_pool[other.name]]
        found[pool.name] = Siblings(
            own=by_pool.get(pool.name, ()),
            other_zones=sorted(zones, key=lambda sibling: -sibling.created),
            same_type=[by_pool[other.name][0] for other in others if _same_machine(pool, other)],
            conventions=conventions,
        )
    return found


def _same_worker_pool(pool: Pool, other: Pool, conventions: Conventions) -> bool:
    same_name = conventions.is_same_worker_pool(pool.labels, other.labels)
    return same_name and all(pool.capacity.get(name) == other.capacity.get(name) for name in ("cpu", "memory"))


def _same_machine(pool: Pool, other: Pool) -> bool:
    return bool(pool.instance_type) and (pool.capacity, pool.reserved) == (other.capacity, other.reserved)
