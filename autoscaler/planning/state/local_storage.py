"""Storage that belongs to one node, as CSIStorageCapacity objects publish it, and how much a new node will have."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from autoscaler.model import kinds
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.quantities import parse_quantity
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.sim_nodes import SimNode

# This label and namespace exist only in the scheduler's view.
_NAMESPACE = "shadowscale-templates"
_LABEL = f"{_NAMESPACE}/local-storage"
_SIZES = ("capacity", "maximumVolumeSize")


def _pinned_labels(selector: Obj) -> Iterator[tuple[str, str]]:
    """The labels of which a selector allows just one value."""
    yield from selector.get("matchLabels", {}).items()
    for requirement in selector.get("matchExpressions", ()):
        if requirement.get("operator") == "In" and len(requirement.get("values", ())) == 1:
            yield requirement.get("key", ""), requirement["values"][0]


class LocalStorage:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._by_label: defaultdict[tuple[str, str], list[Obj]] = defaultdict(list)
        for capacity in snapshot.of(kinds.STORAGE_CAPACITY).values():
            for label in _pinned_labels(capacity.get("nodeTopology", {})):
                self._by_label[label].append(capacity)
        self._per_node_keys = {_LABEL}
        self.classes: set[str] = set()
        """The storage classes that some pool's nodes have local storage of."""
        self.foreseen: dict[str, Obj] = {}
        """The CSIStorageCapacity objects of nodes that are yet to come."""

    def published(self, node: SimNode) -> list[Obj]:
        labels = ((key, node.labels.get(key, "")) for key in self._per_node_keys)
        found = {kinds.key_of(one): one for label in labels for one in self._by_label.get(label, ())}
        return list(found.values())

    def free(self, node: SimNode) -> dict[str, int]:
        """Bytes by storage class."""
        free: dict[str, int] = {}
        for one in self.published(node):
            if "capacity" in one:
                name = one.get("storageClassName", "")
                free[name] = max(free.get(name, 0), parse_quantity("storage", one["capacity"]))
        return free

    def foresee(self, pool: str, siblings: Iterable[SimNode], per_node_keys: Collection[str]) -> dict[str, str]:
        """Expect on the pool's new nodes the most that a sibling had when empty. Returns the labels that they need."""
        self._per_node_keys.update(per_node_keys)
        sizes: defaultdict[str, dict[str, int]] = defaultdict(dict)
        if not self._by_label:
            return {}
        for node in siblings:
            for one in self.published(node):
                most = sizes[one.get("storageClassName", "")]
                for field, size in self._when_empty(one, node, per_node_keys).items():
                    most[field] = max(most.get(field, 0), size)
        # One object serves all new nodes of a pool, since the scheduler does not count what it hands out.
        tag = hashlib.blake2b(pool.encode(), digest_size=8).hexdigest()
        for name, most in sizes.items():
            capacity: Obj = {
                "metadata": {"name": f"{tag}-{name}", "namespace": _NAMESPACE},
                "storageClassName": name,
                "nodeTopology": {"matchLabels": {_LABEL: tag}},
                **{field: str(size) for field, size in most.items()},
            }
            self.foreseen[kinds.key_of(capacity)] = capacity
            self._by_label[_LABEL, tag].append(capacity)
            self.classes.add(name)
        return {_LABEL: tag} if sizes else {}

    def _when_empty(self, capacity: Obj, node: SimNode, per_node_keys: Collection[str]) -> dict[str, int]:
        sizes = {field: parse_quantity("storage", capacity[field]) for field in _SIZES if field in capacity}
        name = capacity.get("storageClassName", "")
        used = max(self._used[name, key, node.labels.get(key, "")] for key in per_node_keys)
        # A largest volume below the free space is a limit of the driver's, which an empty disk has too.
        return {field: size + used if size >= sizes.get("capacity", 0) else size for field, size in sizes.items()}

    @cached_property
    def _used(self) -> Counter[tuple[str, str, str]]:
        """Bytes in volumes, by their storage class and the label that they are tied to."""
        used: Counter[tuple[str, str, str]] = Counter()
        for volume in self._snapshot.of(kinds.VOLUME).values():
            spec = volume.get("spec", {})
            terms = get_path(spec, "nodeAffinity", "required", "nodeSelectorTerms", default=())
            for key, value in {label for term in terms for label in _pinned_labels(term)}:
                size = parse_quantity("storage", get_path(spec, "capacity", "storage", default=0))
                used[spec.get("storageClassName", ""), key, value] += size
        return used
