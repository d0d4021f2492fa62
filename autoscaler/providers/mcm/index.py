"""Finds a pool's MachineSets and Machines, and a Machine's Node. It parses an object once, until that changes."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import TypeVar

import msgspec

from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj, annotations_of, controller_of, get_path, labels_of
from autoscaler.model.nodes import Node
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import parse_time
from autoscaler.providers.mcm import objects
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_SET

_MACHINE_NAME_LABEL = "node.gardener.cloud/machine-name"
_Key = TypeVar("_Key")

Link = tuple[str, str]
"""Something that a Machine and its Node have in common: the Node's name, the Machine's name, or the instance's id."""


class MachineView(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """What one Machine object says by itself."""

    name: str
    uid: str
    created: float
    annotations: dict[str, str]
    machine_set: str
    machine_class: str
    links: tuple[Link, ...]
    """The ways to find its Node, best first."""
    phase: str
    last_operation: objects.Operation
    is_deleting: bool
    has_preserve_expiry: bool
    goes_first: bool
    """Its priority is 1 or lower, so MCM would delete it before a machine that we line up."""


class MachineIndex:
    """Pools are given by the `namespace/name` of their MachineDeployment.

    If the snapshot changes, call the matching `..._changed` method at once. Each returns the pools that are affected.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._sets_by_pool: defaultdict[str, set[str]] = defaultdict(set)
        self._machines_by_pool: defaultdict[str, set[str]] = defaultdict(set)
        self._machines_by_link: defaultdict[Link, set[str]] = defaultdict(set)
        self._nodes_by_link: defaultdict[Link, set[str]] | None = None
        """Made when it is first needed. Most Machines have a label with their Node's name."""
        self._parsed_sets: dict[str, objects.DeploymentBody] = {}
        self._parsed_machines: dict[str, MachineView] = {}
        for key, obj in snapshot.of(MACHINE_SET).items():
            self._sets_by_pool[_owner(obj)].add(key)
        for key, obj in snapshot.of(MACHINE).items():
            self._add_machine(key, obj)

    def sets_of(self, pool: str) -> dict[str, objects.DeploymentBody]:
        """By name. Raises InputError for one that cannot be understood."""
        sets = {}
        for key in sorted(self._sets_by_pool.get(pool, ())):
            obj = self._snapshot.of(MACHINE_SET)[key]
            if key not in self._parsed_sets:
                self._parsed_sets[key] = _read(obj, objects.DeploymentBody)
            sets[obj["metadata"]["name"]] = self._parsed_sets[key]
        return sets

    def machines_of(self, pool: str) -> list[MachineView]:
        """Oldest first. Raises InputError for one that cannot be understood."""
        keys = self._machines_by_pool.get(pool, set())
        for key in sorted(keys.difference(self._parsed_machines)):
            self._parsed_machines[key] = _read_machine(self._snapshot.of(MACHINE)[key])
        machines = [self._parsed_machines[key] for key in keys]
        return sorted(machines, key=lambda machine: (machine.created, machine.name))

    def node_name(self, machine: MachineView) -> str:
        """Empty if it is not known. A Node of that name need not exist yet."""
        for link in machine.links:
            if link[0] == "node":
                return link[1]
            if name := self._node_with(link):
                return name
        return ""

    def node(self, name: str) -> Node | None:
        return self._snapshot.nodes.get(name)

    def node_changed(self, name: str, old: Node | None, new: Node | None) -> set[str]:
        """All that counts of a Node is whether it exists, which Machine it belongs to, and whether it is preserved."""
        before, after = _node_links(old), _node_links(new)
        if self._nodes_by_link is not None:
            for link in before - after:
                _discard(self._nodes_by_link, link, name)
            for link in after - before:
                self._nodes_by_link[link].add(name)
        links = before ^ after if _preserve_request(old) == _preserve_request(new) else before | after
        machines = self._snapshot.of(MACHINE)
        return {self._pool_of(machines[key]) for link in links for key in self._machines_by_link.get(link, ())}

    def machine_changed(self, key: str, old: Obj | None, new: Obj | None) -> set[str]:
        pools = {self._pool_of(obj) for obj in (old, new) if obj}
        if old:
            _discard(self._machines_by_pool, self._pool_of(old), key)
            for link in _machine_links(old):
                _discard(self._machines_by_link, link, key)
        if new:
            self._add_machine(key, new)
        before = self._parsed_machines.pop(key, None)
        if before and new and len(pools) == 1:
            # MCM copies a Node's conditions to its Machine, so many changes are to fields that we do not read.
            with suppress(InputError):  # It is raised again when the pool is read.
                self._parsed_machines[key] = _read_machine(new)
                if self._parsed_machines[key] == before:
                    return set()
        return pools

    def set_changed(self, key: str, old: Obj | None, new: Obj | None) -> set[str]:
        self._parsed_sets.pop(key, None)
        if old:
            _discard(self._sets_by_pool, _owner(old), key)
        if new:
            self._sets_by_pool[_owner(new)].add(key)
        pools = {_owner(obj) for obj in (old, new) if obj}
        if old and new and len(pools) == 1:
            return pools
        return pools | self._regroup_machines()

    def _regroup_machines(self) -> set[str]:
        """A MachineSet that comes, goes or changes its owner can take its Machines to another pool."""
        before, after = self._machines_by_pool, defaultdict[str, set[str]](set)
        for key, obj in self._snapshot.of(MACHINE).items():
            after[self._pool_of(obj)].add(key)
        self._machines_by_pool = after
        return {pool for pool in before.keys() | after.keys() if before.get(pool) != after.get(pool)}

    def _add_machine(self, key: str, obj: Obj) -> None:
        self._machines_by_pool[self._pool_of(obj)].add(key)
        for link in _machine_links(obj):
            self._machines_by_link[link].add(key)

    def _pool_of(self, machine: Obj) -> str:
        """The owner of its MachineSet. Without one, Gardener's label `name` gives the MachineDeployment."""
        machine_set = self._snapshot.of(MACHINE_SET).get(_owner(machine))
        if machine_set and (pool := _owner(machine_set)):
            return pool
        return f"{machine['metadata']['namespace']}/{labels_of(machine).get('name')}"

    def _node_with(self, link: Link) -> str:
        if self._nodes_by_link is None:
            self._nodes_by_link = defaultdict(set)
            for name, node in self._snapshot.nodes.items():
                for its_link in _node_links(node):
                    self._nodes_by_link[its_link].add(name)
        names = self._nodes_by_link.get(link, set())
        if len(names) > 1:  # Of several Nodes that claim one Machine, the last to appear counts.
            return next(name for name in reversed(self._snapshot.nodes) if name in names)
        return next(iter(names), "")


def _read_machine(obj: Obj) -> MachineView:
    body, meta, annotations = _read(obj, objects.MachineBody), obj["metadata"], annotations_of(obj)
    status = body.status.current_status
    return MachineView(
        name=meta["name"],
        uid=meta.get("uid", ""),
        created=parse_time(meta["creationTimestamp"]) if "creationTimestamp" in meta else 0.0,
        annotations=annotations,
        machine_set=(controller_of(obj) or {}).get("name", ""),
        machine_class=body.spec.machine_class.name,
        links=_machine_links(obj),
        phase=status.phase,
        last_operation=body.status.last_operation,
        is_deleting="deletionTimestamp" in meta or status.phase == "Terminating",
        has_preserve_expiry=bool(status.preserve_expiry_time),
        goes_first=bool(re.fullmatch(r"-\d+|[01]", annotations.get(objects.PRIORITY, ""))),
    )


def _read(obj: Obj, body: type[objects.Body]) -> objects.Body:
    try:
        return objects.read(obj, body)
    except InputError as error:
        raise InputError(f"{obj['kind']} {obj['metadata']['name']}: {error}") from None


def _owner(obj: Obj) -> str:
    owner = controller_of(obj)
    return f"{obj['metadata']['namespace']}/{owner.get('name')}" if owner else ""


def _machine_links(machine: Obj) -> tuple[Link, ...]:
    if node := labels_of(machine).get("node"):
        return (("node", node),)
    by_name = ("machine", machine["metadata"]["name"])
    instance = _instance(str(get_path(machine, "spec", "providerID", default="")))
    return (by_name, ("instance", instance)) if instance else (by_name,)


def _node_links(node: Node | None) -> set[Link]:
    if node is None:
        return set()
    machine, instance = node.labels.get(_MACHINE_NAME_LABEL, ""), _instance(node.provider_id)
    return {("node", node.name), ("machine", machine), ("instance", instance)}


def _instance(provider_id: str) -> str:
    """A Machine and its Node may spell the start of the provider id differently, so only its end is compared."""
    return provider_id.rpartition("/")[2]


def _preserve_request(node: Node | None) -> str | None:
    return node.annotations.get(objects.PRESERVE) if node else None


def _discard(index: defaultdict[_Key, set[str]], key: _Key, value: str) -> None:
    index[key].discard(value)
    if not index[key]:
        del index[key]
