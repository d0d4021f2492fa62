"""Finds the objects that belong to one cluster, and to each of its pools."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj, annotations_of, controller_of, get_path, labels_of
from autoscaler.model.nodes import Node
from autoscaler.model.options import Options
from autoscaler.model.outages import outages
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.words import some
from autoscaler.providers.clusterapi.annotations import asks_to_be_managed
from autoscaler.providers.clusterapi.kinds import (
    CLUSTER,
    DEPLOYMENT_NAME,
    GCP_WARNING,
    MACHINE,
    MACHINE_DEPLOYMENT,
    MACHINE_SET,
)
from autoscaler.providers.clusterapi.objects import cluster_name_of, infrastructure_of, is_deleting


class MachineObjects(NamedTuple):
    obj: Obj
    node: Node | None
    infrastructure: Obj | None
    """Only until it has a Node, as is the next."""
    warning: str


class PoolObjects(NamedTuple):
    """All that a pool is read from. A snapshot replaces objects and never changes them, so comparing is quick."""

    obj: Obj
    sets: tuple[Obj, ...]
    machines: tuple[MachineObjects, ...]
    template: Obj | None
    cluster: Obj | None
    is_cluster_unknown: bool


def scalables(snapshot: Snapshot) -> Iterator[Obj]:
    """All that could be a pool, of any cluster."""
    yield from (obj for _, obj in sorted(snapshot.of(MACHINE_DEPLOYMENT).items()))
    yield from (obj for _, obj in sorted(snapshot.of(MACHINE_SET).items()) if not _deployment_of(obj))


def is_managed(obj: Obj, options: Options) -> bool:
    is_named = obj["metadata"]["name"] in options.pool_limits
    return not is_deleting(obj) and (is_named or asks_to_be_managed(annotations_of(obj)))


def choose_cluster(snapshot: Snapshot, options: Options) -> str:
    """Empty if there is none. Raises InputError if there are several, and `options` name none of them."""
    if options.cluster_name:
        return options.cluster_name
    pools = list(scalables(snapshot))
    names = {cluster_name_of(obj) for obj in pools if is_managed(obj, options)} or set(map(cluster_name_of, pools))
    if len(names) > 1:
        raise InputError(f"there are pools of the clusters {some(sorted(names))}; name one with --cluster-name")
    return next(iter(names), "")


def _deployment_of(obj: Obj) -> str:
    """Of a MachineSet, or of a Machine whose MachineSet is not at hand."""
    owner = controller_of(obj) or {}
    is_owned = owner.get("kind") == MACHINE_DEPLOYMENT.name
    return str(owner.get("name", "")) if is_owned else labels_of(obj).get(DEPLOYMENT_NAME, "")


def set_name_of(machine: Obj) -> str:
    owner = controller_of(machine) or {}
    return str(owner.get("name", "")) if owner.get("kind") == MACHINE_SET.name else ""


def gather(snapshot: Snapshot, cluster: str) -> list[PoolObjects]:
    """For each MachineDeployment and lone MachineSet of the cluster, managed or not."""
    sets: defaultdict[tuple[str, str, str], list[Obj]] = defaultdict(list)
    machines: defaultdict[tuple[str, str, str], list[MachineObjects]] = defaultdict(list)
    owners: dict[tuple[str, str], tuple[str, str, str]] = {}
    for obj in snapshot.of(MACHINE_SET).values():
        namespace, name, deployment = obj["metadata"]["namespace"], obj["metadata"]["name"], _deployment_of(obj)
        pool = (MACHINE_DEPLOYMENT.name, namespace, deployment) if deployment else (MACHINE_SET.name, namespace, name)
        owners[namespace, name] = pool
        sets[pool].append(obj)
    for each in _machines(snapshot, cluster):
        namespace = each.obj["metadata"]["namespace"]
        by_label = MACHINE_DEPLOYMENT.name, namespace, _deployment_of(each.obj)
        machines[owners.get((namespace, set_name_of(each.obj)), by_label)].append(each)
    is_unknown = CLUSTER in snapshot.unreadable or CLUSTER in outages(snapshot)
    found = []
    for obj in scalables(snapshot):
        if cluster_name_of(obj) == cluster:
            namespace = obj["metadata"]["namespace"]
            key, of = (
                (obj["kind"], namespace, obj["metadata"]["name"]),
                snapshot.of(CLUSTER).get(f"{namespace}/{cluster}"),
            )
            template = infrastructure_in(snapshot, obj)
            found.append(PoolObjects(obj, tuple(sets[key]), tuple(machines[key]), template, of, is_unknown))
    return found


def infrastructure_in(snapshot: Snapshot, obj: Obj) -> Obj | None:
    kind, name = infrastructure_of(obj)
    return snapshot.of(kind).get(f"{obj['metadata']['namespace']}/{name}") if kind else None


def _machines(snapshot: Snapshot, cluster: str) -> Iterator[MachineObjects]:
    # The Machine names its Node only a moment after that has registered, which may be too late to hold it.
    by_provider_id = {node.provider_id: node for node in snapshot.nodes.values() if node.provider_id}
    events = sorted(snapshot.of(GCP_WARNING).values(), key=lambda event: event.get("lastTimestamp", ""))
    warnings = {get_path(event, "involvedObject", "name"): event.get("message", "") for event in events}
    for obj in snapshot.of(MACHINE).values():
        if cluster_name_of(obj) != cluster:
            continue
        provider_id = str(get_path(obj, "spec", "providerID", default=""))
        node = by_provider_id.get(provider_id)
        # Another cluster's node, or an earlier one, may have the same name.
        named = node or snapshot.nodes.get(str(get_path(obj, "status", "nodeRef", "name")))
        if node or (named and not (provider_id and named.provider_id)):
            yield MachineObjects(obj, named, None, "")
        else:
            yield MachineObjects(
                obj, None, infrastructure_in(snapshot, obj), warnings.get(infrastructure_of(obj)[1], "")
            )
