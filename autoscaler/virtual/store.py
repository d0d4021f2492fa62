"""The in-memory API server's objects, and the rules by which they are created, changed and deleted.

A stored object is never changed in place, so its versions share whatever they have in common.
"""

import asyncio
import random
import uuid
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.model.clock import Clock
from autoscaler.model.kinds import Kind, Obj, annotations_of, get_path, key_of
from autoscaler.model.times import format_time, parse_time
from autoscaler.virtual import admission

_CHANGES_KEPT = 200
"""Of each kind, for watches that resume."""
_EVENT_LIFETIME = 3600
_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_SET_BY_SERVER = ("uid", "creationTimestamp", "generation", "deletionTimestamp", "deletionGracePeriodSeconds")
_WITHOUT_GENERATION = (kinds.NODE, kinds.NAMESPACE, kinds.CONFIG_MAP, kinds.EVENT, kinds.LEASE, kinds.CLAIM)


class Write(NamedTuple):
    """`old` is None for a new object. When it is `gone`, `new` is its last state."""

    kind: Kind
    old: Obj | None
    new: Obj
    gone: bool = False


def merged(obj: Any, patch: Any) -> Any:
    """A JSON merge patch (RFC 7386) that leaves `obj` as it is."""
    if not isinstance(patch, dict):
        return patch
    result = dict(obj) if isinstance(obj, dict) else {}
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = merged(result.get(name), value)
    return result


def owner_uids(obj: Obj) -> list[str]:
    return [owner["uid"] for owner in obj["metadata"].get("ownerReferences", ())]


def with_owners(obj: Obj, changed: list[Obj]) -> list[Obj]:
    """Its owner references with these merged in by their UID, as a strategic merge patch does."""
    owners = {owner["uid"]: owner for owner in obj["metadata"].get("ownerReferences", ())}
    return list((owners | {each["uid"]: owners.get(each["uid"], {}) | each for each in changed}).values())


class ObjectStore:
    def __init__(self, clock: Clock, seed: str) -> None:
        self.clock = clock
        self.version = 1
        self.objects: defaultdict[Kind, dict[str, Obj]] = defaultdict(dict)
        """By kind, and then by `key_of`."""
        self.by_uid: dict[str, tuple[Kind, Obj]] = {}
        self.listeners: list[Callable[[Write], None]] = []
        """They must not write."""
        self._random = random.Random(seed)
        self._dependents: dict[str, dict[str, None]] = {}
        self._recent: defaultdict[Kind, deque[Write]] = defaultdict(deque)
        self._forgotten_up_to: dict[Kind, int] = {}

    def timestamp(self, later_by: float = 0.0) -> str:
        return format_time(self.clock.now() + later_by)

    def get(self, kind: Kind, key: str) -> Obj:
        if obj := self.objects[kind].get(key):
            return obj
        raise ApiError(404, f'{kind.plural} "{key}" not found', reason="NotFound")

    def within(self, kind: Kind, namespace: str) -> list[Obj]:
        return [obj for obj in self.objects[kind].values() if obj["metadata"].get("namespace") == namespace]

    def dependents(self, owner: Obj) -> list[Obj]:
        return [self.by_uid[uid][1] for uid in self._dependents.get(owner["metadata"]["uid"], ())]

    def writes_after(self, kind: Kind, version: int) -> list[Write] | None:
        """None if they are no longer all known."""
        if version < self._forgotten_up_to.get(kind, 0):
            return None
        return [write for write in self._recent[kind] if int(write.new["metadata"]["resourceVersion"]) > version]

    def create(self, kind: Kind, obj: Obj) -> Obj:
        meta = {name: value for name, value in obj["metadata"].items() if name not in _SET_BY_SERVER}
        if not meta.get("name") and not meta.get("generateName"):
            raise ApiError(422, f"{kind.name}: metadata.name or metadata.generateName is required", reason="Invalid")
        if kind.namespaced:
            self.get(kinds.NAMESPACE, meta["namespace"])
        while not meta.get("name"):
            meta["name"] = meta["generateName"][:58] + "".join(self._random.choices(_NAME_LETTERS, k=5))
            if key_of({"metadata": meta}) in self.objects[kind]:
                del meta["name"]
        meta["uid"] = str(uuid.UUID(int=self._random.getrandbits(128), version=4))
        meta["creationTimestamp"] = self.timestamp()
        if kind not in _WITHOUT_GENERATION:
            meta["generation"] = 1
        obj = {**obj, "apiVersion": kind.api_version, "kind": kind.name, "metadata": meta}
        if key_of(obj) in self.objects[kind]:
            raise ApiError(409, f'{kind.plural} "{key_of(obj)}" already exists', reason="AlreadyExists")
        if kind is not kinds.NODE:  # A kubelet registers its Node together with the status.
            obj.pop("status", None)
        if kind is kinds.EVENT:
            asyncio.get_running_loop().call_later(_EVENT_LIFETIME, self._expire, meta["uid"])
        return self._commit(kind, None, admission.admit_new(self.objects, kind, obj))

    def update(self, kind: Kind, obj: Obj, subresource: str = "") -> Obj:
        old = self.get(kind, key_of(obj))
        known = old["metadata"]
        for field in ("uid", "resourceVersion"):
            _require(old, field, obj["metadata"].get(field))
        if subresource == "status":
            new = admission.without_empty_fields(kind, old | {"status": obj.get("status") or {}})
            if kind is kinds.POD and (annotations := annotations_of(obj)):  # Unlike others, a pod takes them here too.
                new["metadata"] = new["metadata"] | {"annotations": annotations}
            return old if new == old else self._commit(kind, old, new)

        meta = {name: value for name, value in obj["metadata"].items() if name not in _SET_BY_SERVER}
        meta |= {name: known[name] for name in (*_SET_BY_SERVER, "resourceVersion") if name in known}
        new = {**obj, "apiVersion": kind.api_version, "kind": kind.name, "metadata": meta}
        new.pop("status", None)
        if "status" in old:
            new["status"] = old["status"]
        new = admission.admit(kind, new)
        if new == old:
            return old
        if "generation" in known and new | {"metadata": known} != old:
            new["metadata"]["generation"] += 1
        is_released = known.get("deletionGracePeriodSeconds") == 0 and not meta.get("finalizers")
        return self._commit(kind, old, new, gone=is_released)

    def patch(self, kind: Kind, key: str, patch: Obj, subresource: str = "") -> Obj:
        old = self.get(kind, key)
        new = merged(old, patch)
        if not subresource and new["metadata"].get("uid") != old["metadata"]["uid"]:
            raise ApiError(422, f"{kind.name} {key}: metadata.uid: field is immutable", reason="Invalid")
        return self.update(kind, new, subresource)

    def set_status(self, kind: Kind, obj: Obj, status: Obj) -> Obj:
        return self.patch(kind, key_of(obj), {"status": status}, "status")

    def delete(self, kind: Kind, key: str, options: Obj | None = None) -> Obj:
        old = self.get(kind, key)
        for field, value in get_path(options, "preconditions", default={}).items():
            _require(old, field, value)
        meta, grace = old["metadata"], _grace_period(kind, old, get_path(options, "gracePeriodSeconds"))
        if not grace and not meta.get("finalizers"):
            return self._commit(kind, old, old, gone=True)
        if "deletionTimestamp" not in meta:
            meta = meta | {"deletionTimestamp": self.timestamp(grace)}
            if "generation" in meta:
                meta["generation"] += 1
        elif (shorter_by := meta["deletionGracePeriodSeconds"] - grace) > 0:
            meta = meta | {"deletionTimestamp": format_time(parse_time(meta["deletionTimestamp"]) - shorter_by)}
        else:
            return old
        return self._commit(kind, old, old | {"metadata": meta | {"deletionGracePeriodSeconds": grace}})

    def put_unchecked(self, kind: Kind, obj: Obj) -> Obj:
        """Store a new version of an object as it is, spec and status in one write."""
        return self._commit(kind, self.get(kind, key_of(obj)), obj)

    def _expire(self, uid: str) -> None:
        if found := self.by_uid.get(uid):
            self.delete(found[0], key_of(found[1]))

    def _commit(self, kind: Kind, old: Obj | None, new: Obj, *, gone: bool = False) -> Obj:
        self.version += 1
        new = new | {"metadata": new["metadata"] | {"resourceVersion": str(self.version)}}
        key, uid = key_of(new), new["metadata"]["uid"]
        former_owners = set(owner_uids(old)) if old else set()
        for owner in former_owners:
            del self._dependents[owner][uid]
            if not self._dependents[owner]:
                del self._dependents[owner]
        if gone:
            del self.objects[kind][key], self.by_uid[uid]
        else:
            self.objects[kind][key], self.by_uid[uid] = new, (kind, new)
            for owner in owner_uids(new):
                self._dependents.setdefault(owner, {})[uid] = None

        write, recent = Write(kind, old, new, gone), self._recent[kind]
        recent.append(write)
        if len(recent) > _CHANGES_KEPT:
            self._forgotten_up_to[kind] = int(recent.popleft().new["metadata"]["resourceVersion"])
        for listener in self.listeners:
            listener(write)
        return new


def _require(obj: Obj, field: str, value: str | None) -> None:
    if value and value != obj["metadata"][field]:
        cause = f"the object has been modified: its {field} is {obj['metadata'][field]}, not {value}"
        raise ApiError(409, f"{obj['kind']} {key_of(obj)}: {cause}", reason="Conflict")


def _grace_period(kind: Kind, obj: Obj, asked: int | None) -> int:
    """Only a pod that a kubelet still has to stop gets any."""
    if kind is not kinds.POD or not obj["spec"].get("nodeName") or admission.is_finished(obj):
        return 0
    return int(obj["spec"]["terminationGracePeriodSeconds"] if asked is None else asked)
