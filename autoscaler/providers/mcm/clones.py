"""The MachineDeployments and MachineClasses that we make from a pattern."""

from collections.abc import Iterable

import msgspec

from autoscaler.model.catalogue import MachineType
from autoscaler.model.kinds import PREFIX, Obj, annotations_of, get_path, labels_of
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.annotations import inherited
from autoscaler.providers.clones import mark_of, own_objects, put_marks, short_hash
from autoscaler.providers.mcm import copies
from autoscaler.providers.mcm.annotations import is_setting
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_CLASS, MACHINE_DEPLOYMENT, MACHINE_SET, POOL_LABEL

UNDER_GARDENER = "Gardener would delete the clones; choose the Shoot's workers with `shadowscale advise`"


def is_gardeners(deployments: Iterable[Obj]) -> bool:
    """Gardener labels each MachineDeployment of its own, and deletes all others in the namespace."""
    return any(POOL_LABEL in labels_of(deployment) for deployment in deployments)


def class_name_of(obj: Obj) -> str:
    """Of a MachineDeployment, a MachineSet or a Machine."""
    spec = get_path(obj, "spec", "template", "spec") or get_path(obj, "spec")
    return str(get_path(spec, "class", "name", default=""))


def digest_of(pattern: Obj, machine_class: Obj | None) -> str:
    """It changes with all that a clone copies. A snapshot lacks a class's provider spec, but has its generation."""
    spec = {key: value for key, value in pattern.get("spec", {}).items() if key != "replicas"}
    version = [get_path(machine_class, "metadata", field) for field in ("uid", "generation")]
    return short_hash(msgspec.json.encode([spec, _settings_of(pattern), version], order="sorted"), 8)


def _settings_of(pattern: Obj) -> dict[str, str]:
    return {key: text for key, text in annotations_of(pattern).items() if is_setting(key)}


def _class_name_for(clone: str, pattern: Obj) -> str:
    return f"{clone}-{short_hash(class_name_of(pattern).encode(), 3)}"


def clone_of(pattern: Obj, machine_class: Obj, other: MachineType, name: str, max_size: int) -> tuple[Obj, Obj]:
    """The class and the deployment. The class gets a new name when the pattern's does, so that both roll out."""
    old_type = machine_class["nodeTemplate"].get("instanceType", "")
    class_name = _class_name_for(name, pattern)
    new_class = copies.class_for(machine_class, other, class_name)
    deployment = copies.deployment_for(pattern, old_type, other, name, class_name)
    # With a maximum of its own, the clone is still managed once its pattern is gone.
    settings = inherited(_settings_of(pattern), old_type, other) | {PREFIX + "max-size": str(max_size)}
    deployment["metadata"]["annotations"] = settings
    put_marks((new_class, deployment), pattern, other, digest_of(pattern, machine_class))
    return new_class, deployment


def is_outdated(clone: Obj, snapshot: Snapshot) -> bool:
    """Whether it is a clone whose pattern has changed, or whose class is missing. An orphan stays as it is."""
    if (mark := mark_of(clone)) is None:
        return False
    namespace, classes = clone["metadata"]["namespace"], snapshot.of(MACHINE_CLASS)
    pattern = snapshot.of(MACHINE_DEPLOYMENT).get(f"{namespace}/{mark.pattern}")
    if pattern is None or "deletionTimestamp" in pattern["metadata"]:
        return False
    has_changed = mark.digest != digest_of(pattern, classes.get(f"{namespace}/{class_name_of(pattern)}"))
    return has_changed or f"{namespace}/{class_name_of(clone)}" not in classes


def would_roll(clone: Obj, pattern: Obj) -> bool:
    ours, theirs = (get_path(obj, "spec", "template", "metadata", "annotations") for obj in (clone, pattern))
    return ours != theirs or class_name_of(clone) != _class_name_for(clone["metadata"]["name"], pattern)


def unused_classes(snapshot: Snapshot) -> list[Obj]:
    """Those of ours that nothing names any more. MCM needs a machine's class to delete its VM."""
    if not (ours := [obj for obj, _ in own_objects(snapshot.of(MACHINE_CLASS).values())]):
        return []
    used = set(map(class_name_of, snapshot.of(MACHINE).values()))
    deployments = snapshot.of(MACHINE_DEPLOYMENT).values()
    used |= {class_name_of(obj) for obj in deployments if "deletionTimestamp" not in obj["metadata"]}
    used |= {class_name_of(obj) for obj in snapshot.of(MACHINE_SET).values() if get_path(obj, "spec", "replicas")}
    return [obj for obj in ours if obj["metadata"]["name"] not in used]
