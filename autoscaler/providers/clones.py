"""How the objects that we make from a pattern are told from all others, and when they follow that pattern."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

import msgspec
from msgspec.structs import replace

from autoscaler.model import marks
from autoscaler.model.catalogue import MachineType
from autoscaler.model.kinds import Kind, Obj, annotations_of
from autoscaler.model.options import Options, Paused
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Code, Reason
from autoscaler.providers.annotations import PoolSettings
from autoscaler.providers.protocol import PoolStatus
from autoscaler.providers.retyping import with_unreported_memory

CLONE_VERSION = 1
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


def own_objects(objects: Iterable[Obj]) -> Iterator[tuple[Obj, CloneMark]]:
    """Those that we made, and that are not being deleted."""
    for obj in objects:
        if (mark := mark_of(obj)) and "deletionTimestamp" not in obj["metadata"]:
            yield obj, mark


def short_hash(data: bytes, size: int) -> str:
    return hashlib.blake2b(data, digest_size=size).hexdigest()


def as_clone(pool: Pool, status: PoolStatus, deployment: Obj, *, is_outdated: bool) -> tuple[Pool, PoolStatus]:
    """An outdated clone neither grows nor shrinks, so a new setting of its pattern counts before it is copied."""
    if (mark := mark_of(deployment)) is None:
        return pool, status
    pool = replace(with_unreported_memory(pool), pattern=mark.pattern, types=())
    if not is_outdated:
        return pool, status
    reason = Reason(Code.ROLLOUT, f"pool {pool.name} has yet to follow a change of its pattern, {mark.pattern}")
    return replace(pool, no_growth=reason, no_shrink=reason), dataclasses.replace(status, no_drain=reason)


def head(kind: Kind, name: str, namespace: str, **meta: Mapping[str, str]) -> Obj:
    metadata = {"name": name, "namespace": namespace, **meta}
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {k: v for k, v in metadata.items() if v}}


def put_marks(objects: Iterable[Obj], pattern: Obj, other: MachineType, digest: str) -> None:
    for obj in objects:
        meta = obj["metadata"]
        of = pattern["metadata"]["name"]
        mark = CloneMark(version=CLONE_VERSION, name=meta["name"], pattern=of, type=other, digest=digest)
        meta["annotations"] = annotations_of(obj) | {marks.CLONE: msgspec.json.encode(mark).decode()}


class ClonedPool(Protocol):
    """What each provider knows of one pool."""

    @property
    def obj(self) -> Obj: ...

    @property
    def settings(self) -> PoolSettings: ...

    @property
    def machines(self) -> Sequence[object]: ...

    @property
    def is_rolling_out(self) -> bool: ...


def to_update(
    pools: Iterable[Obj],
    views: Mapping[str, ClonedPool],
    options: Options,
    is_outdated: Callable[[Obj], bool],
    would_roll: Callable[[Obj, Obj], bool],
) -> Iterator[tuple[str, str]]:
    """The outdated clones that may follow their patterns now, each with its pattern. `views` are the usable pools.

    If that replaces machines, it waits for the end of a stop, and of any other rollout under the same pattern.
    """
    clones = list(own_objects(pools))
    pattern_of = {mark.name: mark.pattern for _, mark in clones}
    rolling = {pattern_of.get(name, name) for name, view in views.items() if view.is_rolling_out} if clones else set()
    for clone, mark in clones:
        if not (pattern := views.get(mark.pattern)) or not is_outdated(clone):
            continue
        own = views.get(mark.name)
        if own and own.machines and would_roll(clone, pattern.obj):
            is_stopped = options.paused in _STOPS or options.unreadable_rule or pattern.settings.paused in _STOPS
            # A rollout of the clone's own may be stuck on the very fault that the pattern has mended since.
            if is_stopped or pattern.is_rolling_out or (mark.pattern in rolling and not own.is_rolling_out):
                continue
            rolling.add(mark.pattern)
        yield mark.name, mark.pattern
