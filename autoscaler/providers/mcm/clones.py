"""The MachineDeployments and MachineClasses that we make from a pattern, and how they are told from all others."""

import dataclasses
import hashlib
from collections.abc import Iterable, Iterator, Mapping

import msgspec
from msgspec.structs import replace

from autoscaler.model import marks
from autoscaler.model.catalogue import MachineType
from autoscaler.model.kinds import PREFIX, Obj, annotations_of, get_path, labels_of
from autoscaler.model.options import Options, Paused
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.mcm import copies
from autoscaler.providers.mcm.annotations import PARSERS
from autoscaler.providers.mcm.deployment import MachineDeploymentView
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_CLASS, MACHINE_DEPLOYMENT, MACHINE_SET, POOL_LABEL
from autoscaler.providers.protocol import PoolStatus
from autoscaler.providers.retyping import with_unreported_memory

CLONE_VERSION = 1
UNDER_GARDENER = "Gardener would delete the clones; choose the Shoot's workers with `shadowscale advise`"
_STOPS = (Paused.TRUE, Paused.SCALE_DOWN)


class CloneMark(msgspec.Struct, frozen=True, kw_only=True):
    """The value of the annotation `marks.CLONE`. The fields' names are its keys, so none may be renamed."""

    version: int
    name: str
    """Of the object that we made. A copy that somebody makes under another name is not ours."""
    pattern: str
    type: MachineType
    digest: str
    """Of the pattern, as it was when we last wrote the clone."""


def mark_of(obj: Obj) -> CloneMark | None:
    """None for any object that we did not make, or that a later release has made."""
    try:
        mark = msgspec.json.decode(annotations_of(obj)[marks.CLONE], type=CloneMark)
    except (KeyError, msgspec.DecodeError):
        return None
    return mark if (mark.name, mark.version) == (obj["metadata"]["name"], CLONE_VERSION) else None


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
    return _hash(msgspec.json.encode([spec, _settings_of(pattern), version], order="sorted"), 8)


def is_setting(key: str) -> bool:
    """Also a misspelt one, since that may keep a pool's nodes."""
    return key in PARSERS or (key.startswith(PREFIX) and key not in (marks.POOL_STATE, marks.CLONE))


def _settings_of(pattern: Obj) -> dict[str, str]:
    return {key: text for key, text in annotations_of(pattern).items() if is_setting(key)}


def _hash(data: bytes, size: int) -> str:
    return hashlib.blake2b(data, digest_size=size).hexdigest()


def _class_name_for(clone: str, pattern: Obj) -> str:
    return f"{clone}-{_hash(class_name_of(pattern).encode(), 3)}"


def clone_of(pattern: Obj, machine_class: Obj, other: MachineType, name: str, max_size: int) -> tuple[Obj, Obj]:
    """The class and the deployment. The class gets a new name when the pattern's does, so that both roll out."""
    old_type = machine_class["nodeTemplate"].get("instanceType", "")
    class_name = _class_name_for(name, pattern)
    new_class = copies.class_for(machine_class, other, class_name)
    deployment = copies.deployment_for(pattern, old_type, other, name, class_name)
    # With a maximum of its own, the clone is still managed once its pattern is gone.
    settings = copies.inherited(_settings_of(pattern), old_type, other) | {PREFIX + "max-size": str(max_size)}
    for obj, annotations in ((new_class, {}), (deployment, settings)):
        mark = CloneMark(
            version=CLONE_VERSION,
            name=obj["metadata"]["name"],
            pattern=pattern["metadata"]["name"],
            type=other,
            digest=digest_of(pattern, machine_class),
        )
        obj["metadata"]["annotations"] = annotations | {marks.CLONE: msgspec.json.encode(mark).decode()}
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


def as_clone(pool: Pool, status: PoolStatus, deployment: Obj, *, is_outdated: bool) -> tuple[Pool, PoolStatus]:
    """An outdated clone neither grows nor shrinks, so a new setting of its pattern counts before it is copied."""
    if (mark := mark_of(deployment)) is None:
        return pool, status
    pool = replace(with_unreported_memory(pool), pattern=mark.pattern, types=())
    if not is_outdated:
        return pool, status
    reason = Reason(Code.ROLLOUT, f"pool {pool.name} has yet to follow a change of its pattern, {mark.pattern}")
    return replace(pool, no_growth=reason, no_shrink=reason), dataclasses.replace(status, no_drain=reason)


def to_update(
    snapshot: Snapshot, views: Mapping[str, MachineDeploymentView], options: Options
) -> Iterator[tuple[str, str]]:
    """The outdated clones that may follow their patterns now, each with its pattern. `views` are the usable pools.

    If that makes MCM replace machines, it waits for the end of a stop, and of any other rollout under the same pattern.
    """
    clones = list(own_objects(snapshot.of(MACHINE_DEPLOYMENT).values()))
    pattern_of = {mark.name: mark.pattern for _, mark in clones}
    rolling = {pattern_of.get(name, name) for name, view in views.items() if view.is_rolling_out} if clones else set()
    for clone, mark in clones:
        if not (pattern := views.get(mark.pattern)) or not is_outdated(clone, snapshot):
            continue
        own = views.get(mark.name)
        if own and own.machines and _would_roll(clone, pattern.obj):
            is_stopped = options.paused in _STOPS or options.unreadable_rule or pattern.settings.paused in _STOPS
            # A rollout of the clone's own may be stuck on the very fault that the pattern has mended since.
            if is_stopped or pattern.is_rolling_out or (mark.pattern in rolling and not own.is_rolling_out):
                continue
            rolling.add(mark.pattern)
        yield mark.name, mark.pattern


def _would_roll(clone: Obj, pattern: Obj) -> bool:
    ours, theirs = (get_path(obj, "spec", "template", "metadata", "annotations") for obj in (clone, pattern))
    return ours != theirs or class_name_of(clone) != _class_name_for(clone["metadata"]["name"], pattern)


def own_objects(objects: Iterable[Obj]) -> Iterator[tuple[Obj, CloneMark]]:
    """Those that we made, and that are not being deleted."""
    for obj in objects:
        if (mark := mark_of(obj)) and "deletionTimestamp" not in obj["metadata"]:
            yield obj, mark


def unused_classes(snapshot: Snapshot) -> list[Obj]:
    """Those of ours that nothing names any more. MCM needs a machine's class to delete its VM."""
    if not (ours := [obj for obj, _ in own_objects(snapshot.of(MACHINE_CLASS).values())]):
        return []
    used = set(map(class_name_of, snapshot.of(MACHINE).values()))
    deployments = snapshot.of(MACHINE_DEPLOYMENT).values()
    used |= {class_name_of(obj) for obj in deployments if "deletionTimestamp" not in obj["metadata"]}
    used |= {class_name_of(obj) for obj in snapshot.of(MACHINE_SET).values() if get_path(obj, "spec", "replicas")}
    return [obj for obj in ours if obj["metadata"]["name"] not in used]
