"""Sorts the pools into families. Those of one family serve the same pods, and differ only in type and zone."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from autoscaler.model.capacity_types import ON_DEMAND
from autoscaler.model.catalogue import Catalogue
from autoscaler.model.conventions import Conventions
from autoscaler.model.kinds import GPU, get_path
from autoscaler.model.pods import PodTemplate
from autoscaler.model.pools import Pool
from autoscaler.model.type_names import series_of
from autoscaler.planning.state.constraints import canonical
from autoscaler.providers.retyping import UNREPORTED

# Tools put these on a node for its hardware, so a node of another type would have other values.
_HARDWARE_LABELS = (
    *("feature.node.kubernetes.io/", "karpenter.k8s.aws/instance-", "karpenter.azure.com/sku-"),
    *("cloud.google.com/machine-family", "nvidia.com/gpu.count"),
)
_OF_ANY_MACHINE = ("cpu", "memory", "pods", "ephemeral-storage", GPU, "attachable-volumes-")


@dataclass(frozen=True, eq=False)
class Family:
    pools: Sequence[Pool]
    sources: Sequence[Pool]
    """For each zone, the pool that a new one is copied from."""
    is_named: bool
    """Whether pods select it by the name of its worker pool, which can have only one type."""
    unreported: float
    """The share of a machine's memory that a new node is taken not to report."""

    @property
    def has_unknown_hardware(self) -> bool:
        """Whether its nodes have devices, of which no catalogue says which other types have them."""
        return any(pool.devices or _special_resources(pool) for pool in self.pools)

    def by_type(self) -> dict[str, list[Pool]]:
        return _by_type(self.pools)


def type_of(pool: Pool) -> str:
    return pool.instance_type or pool.name


def selected_labels(templates: Iterable[PodTemplate]) -> set[str]:
    """The keys of the labels by which those pods choose their nodes."""
    keys: set[str] = set()
    for spec in (template.spec for template in templates):
        required = get_path(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
        terms = get_path(required, "nodeSelectorTerms", default=())
        keys.update(rule.get("key", "") for term in terms for rule in term.get("matchExpressions", ()))
        keys.update(spec.get("nodeSelector", ()))
    return keys


def find_families(
    pools: Sequence[Pool], selected: Collection[str], conventions: Conventions, catalogue: Catalogue
) -> list[Family]:
    names = {*conventions.worker_pool_labels, *conventions.worker_name_labels}
    ignored = {*conventions.version_labels, *names}.difference(selected)
    alike = defaultdict(list)
    for pool in sorted(pools, key=lambda pool: pool.name):
        labels = _portable_labels(pool, conventions)
        telling = {k: v for k, v in labels.items() if k not in ignored and v not in (*pool.places, pool.instance_type)}
        taints = sorted(map(canonical, pool.taints))
        terms = pool.capacity_type or ON_DEMAND, pool.priority, pool.disruption_window, pool.disruption_budget
        gpus = series_of(type_of(pool)) if pool.capacity.get(GPU) else ""
        alike[canonical(telling), *taints, terms, gpus, *_special_resources(pool)].append(pool)
    return [
        Family(
            pools=members,
            sources=[replace(pool, labels=_portable_labels(pool, conventions)) for pool in _one_for_each_zone(members)],
            is_named=len(_by_type(members)) == 1 and any(key in selected for key in names & members[0].labels.keys()),
            unreported=max(UNREPORTED, *(_unreported(pool, catalogue) for pool in members)),
        )
        for members in alike.values()
    ]


def _portable_labels(pool: Pool, conventions: Conventions) -> dict[str, str]:
    labels = pool.labels.items()
    return {k: v for k, v in labels if not (k.startswith(_HARDWARE_LABELS) or conventions.is_machine_label(k))}


def _special_resources(pool: Pool) -> list[str]:
    return sorted(name for name in pool.capacity if not name.startswith(_OF_ANY_MACHINE))


def _by_type(pools: Iterable[Pool]) -> dict[str, list[Pool]]:
    found = defaultdict(list)
    for pool in pools:
        found[type_of(pool)].append(pool)
    return dict(found)


def _one_for_each_zone(pools: Sequence[Pool]) -> list[Pool]:
    """As far as possible they are of one type, and so of one worker pool. Of those, the most cautious."""
    by_type = _by_type(pools)

    def rank(pool: Pool) -> tuple[int, int, str]:
        return -len(by_type[type_of(pool)]), -pool.reserved.get("memory", 0), type_of(pool)

    by_zone: dict[str, Pool] = {}
    for pool in sorted(pools, key=rank):
        by_zone.setdefault(pool.zone, pool)
    return [pool for _, pool in sorted(by_zone.items())]


def _unreported(pool: Pool, catalogue: Catalogue) -> float:
    """The pool has the capacity that its nodes report."""
    listed = catalogue.types.get(pool.instance_type)
    return 1 - pool.capacity["memory"] / listed.memory if listed else 0.0
