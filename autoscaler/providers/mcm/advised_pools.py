"""Advised pools as MachineDeployments and MachineClasses, from which a plan reads the very same pools again."""

from collections.abc import Iterator, Mapping, Sequence

from autoscaler.model.catalogue import MachineType
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import GPU, PREFIX, REGION, Obj, annotations_of, get_path
from autoscaler.model.pools import Pool
from autoscaler.model.quantities import format_resources, parse_resources
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.words import some
from autoscaler.providers.annotations import CAPACITY, LABELS, as_pairs, inherited, price_and_reservation, rules_of
from autoscaler.providers.clones import head
from autoscaler.providers.manifests import as_manifest, as_yaml, by_name
from autoscaler.providers.mcm import copies
from autoscaler.providers.mcm.annotations import TIMER_KEYS, is_setting
from autoscaler.providers.mcm.clones import class_name_of
from autoscaler.providers.mcm.kinds import MACHINE_CLASS, MACHINE_DEPLOYMENT, MCM
from autoscaler.providers.retyping import Retyped, architecture_of


def pools_as_yaml(
    advised: Sequence[Retyped], snapshot: Snapshot | None, whole_classes: Mapping[str, Obj]
) -> tuple[str, list[str]]:
    """With its warnings. `whole_classes` are by name, and have the provider specs that a snapshot leaves out."""
    deployments = by_name(snapshot.of(MACHINE_DEPLOYMENT) if snapshot else {})
    classes = by_name(snapshot.of(MACHINE_CLASS) if snapshot else {}) | dict(whole_classes)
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


def _objects_of(advised: Retyped, machine_class: Obj, deployment: Obj) -> tuple[Obj, Obj]:
    pool, old_type, namespace = advised.pool, advised.source.instance_type, deployment["metadata"]["namespace"]
    settings = {key: text for key, text in annotations_of(deployment).items() if is_setting(key)}
    if other := advised.machine_type:
        machine_class = copies.class_for(machine_class, other, pool.name)
        deployment = copies.deployment_for(deployment, old_type, other, pool.name, pool.name)
        settings = inherited(settings, old_type, other)
    else:  # It keeps its replicas, so that applying it removes no machine.
        machine_class, deployment = map(as_manifest, (machine_class, deployment))
        settings.pop(PREFIX + "types", None)
    machine_class["metadata"]["namespace"] = namespace
    deployment["metadata"]["annotations"] = settings | dict(_annotations(pool, machine_class, deployment))
    return machine_class, deployment


def _annotations(pool: Pool, machine_class: Obj, deployment: Obj) -> Iterator[tuple[str, str]]:
    yield PREFIX + "min-size", str(pool.min_size)
    yield PREFIX + "max-size", str(pool.max_size)
    yield from price_and_reservation(pool).items()
    declared = {"pods": 110} | parse_resources(machine_class["nodeTemplate"]["capacity"])
    declared[GPU] = declared.get("gpu") or declared.get(GPU, 0)
    if capacity := {name: amount for name, amount in pool.capacity.items() if amount != declared.get(name)}:
        yield CAPACITY, as_pairs(format_resources(capacity))
    given = get_path(deployment, "spec", "template", "spec", "nodeTemplate", "metadata", "labels", default={})
    if labels := {key: value for key, value in _own_labels(pool).items() if given.get(key) != value}:
        yield LABELS, as_pairs(labels)
    # A priority may have come from a ConfigMap that names today's pools.
    yield from [(PREFIX + "priority", str(pool.priority))] if pool.priority else ()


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
    machine_class = head(MACHINE_CLASS, pool.name, "default")
    machine_class["nodeTemplate"] = hardware | {"capacity": copies.capacity_of(machine_type)}
    node = {"metadata": {"labels": _own_labels(pool)}, "spec": {"taints": list(pool.taints)}}
    template = {"spec": {"class": {"kind": MACHINE_CLASS.name, "name": pool.name}, "nodeTemplate": node}}
    deployment = head(MACHINE_DEPLOYMENT, pool.name, "default", annotations=rules_of(pool, TIMER_KEYS))
    return machine_class, deployment | {"spec": {"template": template}}
