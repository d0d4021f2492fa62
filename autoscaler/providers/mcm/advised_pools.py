"""Advised pools as MachineDeployments and MachineClasses, from which a plan reads the very same pools again."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import msgspec
import yaml

from autoscaler.model.capacity_types import CAPACITY_TYPE
from autoscaler.model.catalogue import MachineType
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import GPU, PREFIX, REGION, Obj, annotations_of, get_path, labels_of
from autoscaler.model.pools import Pool
from autoscaler.model.quantities import format_resources, parse_resources
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import format_duration
from autoscaler.model.words import some
from autoscaler.providers.mcm import copies
from autoscaler.providers.mcm.annotations import CAPACITY, GARDENER, LABELS
from autoscaler.providers.mcm.clones import class_name_of, is_setting
from autoscaler.providers.mcm.kinds import MACHINE_CLASS, MACHINE_DEPLOYMENT, MCM
from autoscaler.providers.retyping import Retyped, architecture_of


def pools_as_yaml(
    advised: Sequence[Retyped], snapshot: Snapshot | None, whole_classes: Mapping[str, Obj]
) -> tuple[str, list[str]]:
    """With its warnings. `whole_classes` are by name, and have the provider specs that a snapshot leaves out."""
    deployments = _by_name(snapshot.of(MACHINE_DEPLOYMENT) if snapshot else {})
    classes = _by_name(snapshot.of(MACHINE_CLASS) if snapshot else {}) | dict(whole_classes)
    objects: dict[tuple[str, str], Obj] = {}
    warnings, incomplete = [], []
    for each in advised:
        deployment = deployments.get(each.source.name)
        source = (classes[class_name_of(deployment)], deployment) if deployment else _made_up(each.source)
        try:
            machine_class, deployment = _objects_of(each, *source)
        except InputError as error:
            warnings.append(str(error))
            bare = {key: value for key, value in source[0].items() if key != "providerSpec"}
            machine_class, deployment = _objects_of(each, bare, source[1])
        incomplete += [] if "providerSpec" in machine_class else [each.pool.name]
        objects |= {(obj["kind"], obj["metadata"]["name"]): obj for obj in (machine_class, deployment)}
    comment = ""
    if incomplete:
        cause = "that is enough for plan and replay, but do not apply it to a cluster"
        warnings.append(f"the MachineClass of pool {some(incomplete)} has no providerSpec; {cause}")
        comment = f"# Some classes have no providerSpec: {cause}.\n"
    return comment + as_yaml(*objects.values()), warnings


def as_yaml(*documents: object) -> str:
    """Through JSON, so that an object which stands twice is not written as an alias."""
    return str(yaml.safe_dump_all(msgspec.json.decode(msgspec.json.encode(documents)), sort_keys=False))


def _by_name(objects: Mapping[str, Obj]) -> dict[str, Obj]:
    return {obj["metadata"]["name"]: obj for obj in objects.values()}


def _objects_of(advised: Retyped, machine_class: Obj, deployment: Obj) -> tuple[Obj, Obj]:
    pool, old_type, namespace = advised.pool, advised.source.instance_type, deployment["metadata"]["namespace"]
    settings = {key: text for key, text in annotations_of(deployment).items() if is_setting(key)}
    if other := advised.machine_type:
        machine_class = copies.class_for(machine_class, other, pool.name)
        deployment = copies.deployment_for(deployment, old_type, other, pool.name, pool.name)
        settings = copies.inherited(settings, old_type, other)
    else:  # It keeps its replicas, so that applying it removes no machine.
        machine_class, deployment = map(_as_manifest, (machine_class, deployment))
        settings.pop(PREFIX + "types", None)
    machine_class["metadata"]["namespace"] = namespace
    deployment["metadata"]["annotations"] = settings | dict(_annotations(pool, machine_class, deployment))
    return machine_class, deployment


def _as_manifest(obj: Obj) -> Obj:
    labels = {"labels": labels_of(obj)} if labels_of(obj) else {}
    meta = {"name": obj["metadata"]["name"], "namespace": obj["metadata"].get("namespace"), **labels}
    return {key: value for key, value in obj.items() if key != "status"} | {"metadata": meta}


def _annotations(pool: Pool, machine_class: Obj, deployment: Obj) -> Iterator[tuple[str, str]]:
    yield PREFIX + "min-size", str(pool.min_size)
    yield PREFIX + "max-size", str(pool.max_size)
    yield from price_and_reservation(pool).items()
    declared = {"pods": 110} | parse_resources(machine_class["nodeTemplate"]["capacity"])
    declared[GPU] = declared.get("gpu") or declared.get(GPU, 0)
    if capacity := {name: amount for name, amount in pool.capacity.items() if amount != declared.get(name)}:
        yield CAPACITY, copies.as_pairs(format_resources(capacity))
    given = get_path(deployment, "spec", "template", "spec", "nodeTemplate", "metadata", "labels", default={})
    if labels := {key: value for key, value in _own_labels(pool).items() if given.get(key) != value}:
        yield LABELS, copies.as_pairs(labels)
    # A priority may have come from a ConfigMap that names today's pools.
    yield from [(PREFIX + "priority", str(pool.priority))] if pool.priority else ()


def price_and_reservation(pool: Pool) -> dict[str, str]:
    reserved = {"cpu": 0, "memory": 0} | pool.reserved
    return {PREFIX + "price": str(pool.price), PREFIX + "reserved": copies.as_pairs(format_resources(reserved))}


def _own_labels(pool: Pool) -> dict[str, str]:
    """Less those that follow from a MachineClass."""
    implied = {"linux", architecture_of(pool), pool.instance_type, pool.zone, pool.labels.get(REGION)}
    labels = pool.labels.items()
    return {key: value for key, value in labels if not (MCM.conventions.is_reported_label(key) and value in implied)}


def _made_up(pool: Pool) -> tuple[Obj, Obj]:
    """For a pool that is known only from a history."""
    cpu, memory, gpus = (pool.capacity.get(name, 0) for name in ("cpu", "memory", GPU))
    machine_type = MachineType(name=pool.instance_type, cpu=cpu, memory=memory, gpus=gpus)
    hardware = {"instanceType": pool.instance_type, "region": pool.labels.get(REGION, ""), "zone": pool.zone}
    hardware |= {"architecture": architecture_of(pool)}
    machine_class = copies.head(MACHINE_CLASS, pool.name, "default")
    machine_class["nodeTemplate"] = hardware | {"capacity": copies.capacity_of(machine_type)}
    settings = {
        CAPACITY_TYPE: pool.capacity_type,
        PREFIX + "prepaid": pool.prepaid,
        PREFIX + "volume-limits": copies.as_pairs(pool.volume_limits),
        PREFIX + "startup-taints": ",".join(pool.startup_taints),
        PREFIX + "disruption-window": pool.disruption_window,
        PREFIX + "disruption-budget": pool.disruption_budget,
    }
    optional: dict[str, tuple[float | None, Callable[[float], str]]] = {
        "scale-down-utilization-threshold": (pool.utilization_threshold, str),
        "scale-down-gpu-utilization-threshold": (pool.gpu_utilization_threshold, str),
        "scale-down-unneeded-time": (pool.unneeded_time, format_duration),
        "scale-down-unready-time": (pool.unready_time, format_duration),
    }
    annotations = {key: str(value) for key, value in settings.items() if value}
    annotations |= {GARDENER + key: spell(value) for key, (value, spell) in optional.items() if value is not None}
    node = {"metadata": {"labels": _own_labels(pool)}, "spec": {"taints": list(pool.taints)}}
    template = {"spec": {"class": {"kind": MACHINE_CLASS.name, "name": pool.name}, "nodeTemplate": node}}
    deployment = copies.head(MACHINE_DEPLOYMENT, pool.name, "default", annotations=annotations)
    return machine_class, deployment | {"spec": {"template": template}}
