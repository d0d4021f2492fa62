"""The MachineDeployments and infrastructure templates that we make from a pattern."""

import copy
from collections.abc import Mapping

import msgspec

from autoscaler.model.catalogue import MachineType
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import ARCHITECTURE, GPU, PREFIX, Obj, annotations_of, get_path, labels_of
from autoscaler.model.quantities import format_quantity
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.annotations import as_pairs, inherited, read_pairs
from autoscaler.providers.clones import mark_of, own_objects, put_marks, short_hash
from autoscaler.providers.clusterapi.annotations import FROM_ZERO, MAX_SIZE, MIN_SIZE, is_setting
from autoscaler.providers.clusterapi.gathering import PoolObjects, infrastructure_in
from autoscaler.providers.clusterapi.kinds import (
    CLUSTER_NAME,
    DEPLOYMENT_NAME,
    INFRASTRUCTURE,
    MACHINE_DEPLOYMENT,
    MACHINE_SET,
    TOPOLOGY_NAME,
    TOPOLOGY_OWNED,
    TYPE_FIELDS,
)
from autoscaler.providers.clusterapi.objects import PoolBody, cluster_name_of, infrastructure_of, is_deleting, read
from autoscaler.providers.clusterapi.pools import REACHES_THE_NODE, type_of
from autoscaler.providers.retyping import relabelled

_TIED_TO_A_TYPE = ("cpuOptions", "capacityReservationId", "capacityReservationGroupID", "hostID", "flavorID")
_OF_A_ROLLOUT = ("paused", "rolloutAfter")


def why_not(pattern: PoolObjects) -> str:
    """Empty if the pool can be cloned."""
    kind = get_path(pattern.obj, "spec", "template", "spec", "infrastructureRef", "kind")
    if pattern.obj["kind"] != MACHINE_DEPLOYMENT.name:
        return "only a MachineDeployment can be"
    if labels_of(pattern.obj).keys() & {TOPOLOGY_NAME, TOPOLOGY_OWNED}:
        return "it comes from a ClusterClass, whose Cluster would not own the clones; use `shadowscale advise`"
    if kind not in TYPE_FIELDS:
        return f"we do not know where a {kind} has its machine type, only {', '.join(TYPE_FIELDS)}"
    if pattern.template is None:
        return f"its {kind} cannot be read"
    return "" if type_of(pattern.template) else f"its {kind} has no spec.template.spec.{TYPE_FIELDS[kind]}"


def _head(source: Obj, name: str, cluster: str) -> Obj:
    """It has none of the source's labels, by which a deployment tool might take it for its own and prune it."""
    meta = {"name": name, "namespace": source["metadata"].get("namespace"), "labels": {CLUSTER_NAME: cluster}}
    return {"apiVersion": source["apiVersion"], "kind": source["kind"], "metadata": meta}


def template_for(source: Obj, other: MachineType, name: str, cluster: str) -> Obj:
    """It shares the source's image, network and tags. Raises InputError if its type is nowhere to be found."""
    field, spec = TYPE_FIELDS.get(source["kind"], ""), copy.deepcopy(source.get("spec", {}))
    machine = get_path(spec, "template", "spec", default={})
    if not isinstance(machine.get(field), str):
        raise InputError(f"{source['kind']} {source['metadata']['name']}: we do not know where it has its machine type")
    spec["template"]["spec"] = {k: v for k, v in machine.items() if k not in _TIED_TO_A_TYPE} | {field: other.name}
    return _head(source, name, cluster) | {"spec": spec}


def deployment_for(source: Obj, old_type: str, other: MachineType, name: str, template_name: str) -> Obj:
    """Empty, and without limits or a price. Its machines match no other pool's selector."""
    spec = {key: copy.deepcopy(value) for key, value in source["spec"].items() if key not in _OF_A_ROLLOUT}
    get_path(spec, "rollout", default={}).pop("after", None)
    own = {CLUSTER_NAME: cluster_name_of(source), DEPLOYMENT_NAME: name}
    selected = get_path(spec, "selector", "matchLabels", default={})
    template, meta = spec["template"], spec["template"].get("metadata") or {}
    # A label that reaches the Node stays, even if the source selects by it. The name keeps the two pools apart.
    labels = {k: v for k, v in (meta.get("labels") or {}).items() if k not in selected or REACHES_THE_NODE.match(k)}
    labels = {key: value for key, value in labels.items() if key not in (TOPOLOGY_NAME, TOPOLOGY_OWNED)}
    template["metadata"] = meta | {"labels": relabelled(labels, old_type, other) | own}
    template["spec"]["infrastructureRef"] = {
        key: value
        for key, value in template["spec"]["infrastructureRef"].items()
        if key not in ("uid", "resourceVersion")
    } | {"name": template_name}
    # Without replicas, Cluster API would fill in 1.
    made = _head(source, name, own[CLUSTER_NAME]) | {"spec": spec | {"replicas": 0, "selector": {"matchLabels": own}}}
    made["metadata"]["annotations"] = _retyped(_settings_of(source), old_type, other)
    return made


def _retyped(settings: Mapping[str, str], old_type: str, other: MachineType) -> dict[str, str]:
    kept = {key: text for key, text in inherited(settings, old_type, other).items() if key not in (MIN_SIZE, MAX_SIZE)}
    if text := kept.get(FROM_ZERO + "labels"):
        kept[FROM_ZERO + "labels"] = as_pairs(relabelled(read_pairs(text), old_type, other))
    # The new template has no status yet, and some infrastructure providers never give it one.
    sizes = {"cpu": format_quantity("cpu", other.cpu), "memory": format_quantity("memory", other.memory)}
    if other.gpus:
        sizes |= {"gpu-count": str(other.gpus), "gpu-type": kept.get(FROM_ZERO + "gpu-type", GPU)}
    else:
        kept.pop(FROM_ZERO + "gpu-count", None)
    labels = read_pairs(kept.get(PREFIX + "labels", "")) | {ARCHITECTURE: other.architecture}
    return kept | {FROM_ZERO + name: text for name, text in sizes.items()} | {PREFIX + "labels": as_pairs(labels)}


def _settings_of(pool: Obj) -> dict[str, str]:
    return {key: text for key, text in annotations_of(pool).items() if is_setting(key)}


def _digest_of(pattern: Obj) -> str:
    """It changes with all that a clone copies. A template cannot be changed, so its name stands for it."""
    spec = {key: value for key, value in pattern.get("spec", {}).items() if key != "replicas"}
    return short_hash(msgspec.json.encode([spec, _settings_of(pattern)], order="sorted"), 8)


def _template_name_for(clone: str, pattern: Obj) -> str:
    return f"{clone}-{short_hash(infrastructure_of(pattern)[1].encode(), 3)}"


def clone_of(pattern: Obj, template: Obj, other: MachineType, name: str, max_size: int) -> tuple[Obj, Obj]:
    """The template and the deployment. The template gets a new name when the pattern's does, so that both roll out."""
    made = template_for(template, other, _template_name_for(name, pattern), cluster_name_of(pattern))
    deployment = deployment_for(pattern, type_of(template), other, name, made["metadata"]["name"])
    # With a maximum of its own, the clone is still managed once its pattern is gone.
    deployment["metadata"]["annotations"][PREFIX + "max-size"] = str(max_size)
    put_marks((made, deployment), pattern, other, _digest_of(pattern))
    return made, deployment


def is_outdated(clone: Obj, snapshot: Snapshot) -> bool:
    """Whether it is a clone whose pattern has changed, or whose template is missing. An orphan stays as it is."""
    if (mark := mark_of(clone)) is None:
        return False
    pattern = snapshot.of(MACHINE_DEPLOYMENT).get(f"{clone['metadata']['namespace']}/{mark.pattern}")
    if pattern is None or is_deleting(pattern):
        return False
    lacks_template = infrastructure_in(snapshot, pattern) and not infrastructure_in(snapshot, clone)
    return mark.digest != _digest_of(pattern) or bool(lacks_template)


def would_roll(clone: Obj, pattern: Obj) -> bool:
    ours, theirs = (read(obj, PoolBody).spec.template.spec for obj in (clone, pattern))
    name = _template_name_for(clone["metadata"]["name"], pattern)
    reference = msgspec.structs.replace(theirs.infrastructure_ref, name=name)
    return ours.rollout_fields != msgspec.structs.replace(theirs, infrastructure_ref=reference).rollout_fields


def unused_templates(snapshot: Snapshot, cluster: str) -> list[Obj]:
    """Those of ours from which no machine can be made any more."""
    kinds = [kind for kind in snapshot.objects if kind.group == INFRASTRUCTURE and kind.name in TYPE_FIELDS]
    ours = [(kind, obj) for kind in kinds for obj, _ in own_objects(snapshot.of(kind).values())]
    if not ours:
        return []
    users = [obj for obj in snapshot.of(MACHINE_DEPLOYMENT).values() if not is_deleting(obj)]
    users += [obj for obj in snapshot.of(MACHINE_SET).values() if get_path(obj, "spec", "replicas")]
    used = set(map(infrastructure_of, users))
    unused = (obj for kind, obj in ours if (kind, obj["metadata"]["name"]) not in used)
    return [obj for obj in unused if labels_of(obj).get(CLUSTER_NAME) == cluster]
