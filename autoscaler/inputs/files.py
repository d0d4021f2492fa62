"""Snapshots from files and to files. A saved snapshot is a Kubernetes List with a header of our own."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from autoscaler.inputs import applying
from autoscaler.inputs.documents import read_documents
from autoscaler.inputs.text import STDIN, Broken, Part, name_of, opened
from autoscaler.inputs.whatif import expansion, other_kinds
from autoscaler.model import kinds, manifest_spelling
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Kind, Obj, get_path
from autoscaler.model.provider_api import REGISTERED
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import Rejected, Snapshot
from autoscaler.model.times import format_time, parse_time
from autoscaler.model.workloads import WORKLOAD_KINDS

SNAPSHOT_VERSION = 1
_HEADER_KEY = "shadowscale"
_SUFFIXES = (".json", ".yaml", ".yml")


class _KindName(msgspec.Struct, rename="camel"):
    api_version: str
    kind: str

    def find(self) -> Kind | None:
        return kinds.kind_of({"apiVersion": self.api_version, "kind": self.kind})


class _Unread(_KindName):
    key: str
    cause: str
    node: str = ""


class _Header(msgspec.Struct, rename="camel"):
    version: int
    taken_at: str
    kubernetes_version: str = ""
    unreadable: list[_KindName] = []
    rejected: list[_Unread] = []


def write_snapshot(snapshot: Snapshot, file: BinaryIO) -> None:
    """One object to a line."""
    header = _Header(
        SNAPSHOT_VERSION,
        format_time(snapshot.taken_at),
        snapshot.kubernetes_version,
        [_KindName(kind.api_version, kind.name) for kind in sorted(snapshot.unreadable, key=Kind.path)],
        [_Unread(k.api_version, k.name, key, why.cause, why.node) for (k, key), why in snapshot.rejected.items()],
    )
    opening = msgspec.json.encode({"apiVersion": "v1", "kind": "List", _HEADER_KEY: header})
    file.write(opening[:-1] + b',"items":[')
    for index, obj in enumerate(snapshot.items()):
        file.write((b",\n" if index else b"\n") + msgspec.json.encode(obj))
    file.write(b"\n]}\n")


def read_files(
    paths: Iterable[Path], base: Snapshot | None = None, on_object: Callable[[Obj], None] = lambda _: None
) -> Snapshot:
    """Lay the files over `base`, in order, and give the workloads in them the pods that they would have.

    `on_object` sees each object as it was written.
    """
    loader = _Loader(Snapshot() if base is None else base.copy(), on_object)
    files = [file for path in paths for file in _files(path)]
    with _no_collection():
        for path in files:
            with opened(path) as data:
                loader.read(read_documents(data), name_of(path))
    if not loader.found_any:
        raise InputError(f"{', '.join(map(name_of, files)) or 'the input'}: no Kubernetes objects in it")
    snapshot = loader.snapshot
    applying.admit_claims(snapshot)
    applying.admit_pods(snapshot)
    expansion.expand(snapshot, loader.proposed, loader.ranges, loader.new_pods)
    applying.count_for_budgets(snapshot, loader.written_budgets)
    if snapshot.what_if:
        applying.count_for_budgets(snapshot.what_if.without, loader.written_budgets)
    return snapshot


def _files(path: Path) -> list[Path]:
    if path == STDIN or not path.is_dir():
        return [path]
    found = [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in _SUFFIXES
        and not file.is_dir()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    if not found:
        raise InputError(f"{path}: no {', '.join(_SUFFIXES)} files in this folder")
    return found


@contextmanager
def _no_collection() -> Iterator[None]:
    """Loading makes no cycles, and searching a growing heap for them would take a large part of its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class _Loader:
    def __init__(self, snapshot: Snapshot, on_object: Callable[[Obj], None]) -> None:
        self.snapshot, self._on_object = snapshot, on_object
        self.found_any = False
        self.ranges: list[other_kinds.ReplicaRange] = []
        self.proposed: list[expansion.Manifest] = []
        """Workloads from outside saved snapshots. One in a snapshot that has no pods is not going to get any."""
        self.new_pods: list[str] = []
        self.written_budgets: set[str] = set()
        self._file = ""
        self._describes_cluster = False
        """Whether the file is a cluster written by hand. Its Pods are then no change to that cluster."""

    def read(self, parts: Iterator[Part], file: str) -> None:
        self._file = file
        untyped: list[Part] = []  # The items of a `PodList` name no kind, and the list's own may come last.
        known, known_pods, self._describes_cluster = len(self.proposed), len(self.new_pods), False
        for part in parts:
            if not part.is_item:
                self._take(part.value, part.line, untyped)
                if isinstance(part.value, dict) and _HEADER_KEY in part.value:
                    self._restore(part.value[_HEADER_KEY], part.line)
                    del self.proposed[known:]
                untyped, known = [], len(self.proposed)
            elif isinstance(part.value, dict) and "kind" not in part.value:
                untyped.append(part)
            else:
                self._take(part.value, part.line)
        if self._describes_cluster:
            del self.new_pods[known_pods:]

    def _take(self, value: Any, line: int, untyped: Iterable[Part] = ()) -> None:
        if value is None:
            return
        if isinstance(value, list):
            for item in value:
                self._take(item, line)
            return
        _check(value, line)
        self.found_any = True
        if not value["kind"].endswith("List") or "items" not in value:
            self._on_object(value)
            self._add(value, line)
            return
        if not isinstance(items := value["items"] or [], list):
            raise Broken(line, "items: expected a list")
        implied = {"apiVersion": value["apiVersion"], "kind": value["kind"].removesuffix("List")}
        for item in (*untyped, *(Part(item, line) for item in items)):
            self._take(implied | item.value if isinstance(item.value, dict) else item.value, item.line)

    def _add(self, obj: Obj, line: int, shown_as: str = "") -> None:
        kind, is_written = kinds.kind_of(obj), other_kinds.is_new(obj)
        makes_pods = kind is kinds.POD or kind in WORKLOAD_KINDS or obj["kind"] == other_kinds.CRON_JOB
        if is_written and makes_pods and (hook := other_kinds.hook_of(obj)):
            self._warn(f"{obj['kind']} {other_kinds.key_in_file(obj)}", f"it is a hook ({hook}), so it is left out")
            return
        if kind is None:
            self.snapshot.add(obj)
            try:
                self._add_other_kind(obj, line)
            except InputError as error:
                self._warn(f"{obj['kind']} {other_kinds.key_in_file(obj)}", f"{error} ({self._file}:{line})")
            return
        meta = obj.get("metadata")
        if isinstance(meta, dict) and not meta.get("name") and meta.get("generateName"):
            obj = obj | {"metadata": meta | {"name": f"{meta['generateName']}{line}"}}
        key = other_kinds.key_in_file(obj) if kind.namespaced else other_kinds.key_in_file(obj).partition("/")[2]
        former = self.snapshot.workloads[kind].get(key) if kind in WORKLOAD_KINDS else None
        if is_written:
            applying.apply(self.snapshot, kind, key, obj)
            self._describes_cluster |= kind is kinds.NODE or any(kind in api.kinds for api in REGISTERED.apis)
        else:
            self.snapshot.add(obj, kind)
        if why := self.snapshot.rejected.get((kind, key)):
            self.snapshot.rejected[kind, key] = Rejected(f"{why.cause} ({self._file}:{line})", why.node)
        elif kind in WORKLOAD_KINDS:
            former = former if former and former.uid else None
            self.proposed.append(expansion.Manifest(kind, key, former, shown_as, is_written))
        elif is_written and kind is kinds.BUDGET:
            self.written_budgets.add(key)
        elif is_written and kind is kinds.POD and not (obj.get("status") or get_path(meta, "ownerReferences")):
            self.new_pods.append(key)

    def _add_other_kind(self, obj: Obj, line: int) -> None:
        """One that a cluster's dump holds has done its work already, and its pods are in the dump too."""
        if hint := manifest_spelling.misspelt_kind(obj["apiVersion"], obj["kind"]):
            given = f"{obj['apiVersion']} {obj['kind']!r}"
            self._warn(f"{self._file}:{line}", f"skipped {given}; {hint}")
        elif other_kinds.is_of_kind(obj, "autoscaling", other_kinds.AUTOSCALER):
            limits = other_kinds.replica_range(obj)
            if other_kinds.is_new(obj) or other_kinds.has_raised_minimum(obj, limits):
                self.ranges.append(limits)
        elif not other_kinds.is_new(obj):
            return
        elif other_kinds.is_of_kind(obj, "batch", other_kinds.CRON_JOB):
            self._add(other_kinds.next_job(obj), line, other_kinds.CRON_JOB)
        elif other_kinds.may_start_pods(obj):
            self._warn(f"{obj['kind']} {other_kinds.key_in_file(obj)}", expansion.CANNOT_EXPAND)

    def _warn(self, subject: str, message: str) -> None:
        self.snapshot.notices += (Notice(subject, message),)

    def _restore(self, fields: Any, line: int) -> None:
        version = get_path(fields, "version")
        if isinstance(version, int) and version > SNAPSHOT_VERSION:
            raise Broken(
                line, f"the snapshot has format version {version}; this release reads up to {SNAPSHOT_VERSION}"
            )
        try:
            header = msgspec.convert(fields, _Header)
            self.snapshot.taken_at = parse_time(header.taken_at)
        except (msgspec.ValidationError, InputError) as error:
            raise Broken(line, f"the snapshot's header: {error}") from None
        self.snapshot.kubernetes_version = header.kubernetes_version
        self.snapshot.unreadable.update(filter(None, (name.find() for name in header.unreadable)))
        for unread in header.rejected:
            if kind := unread.find():
                self.snapshot.rejected[kind, unread.key] = Rejected(unread.cause, unread.node)


def _check(value: Any, line: int) -> None:
    if not isinstance(value, dict):
        raise Broken(line, "not a Kubernetes object; expected what `kubectl get -o yaml` or `-o json` prints")
    for field in ("kind", "apiVersion"):
        if not value.get(field) or not isinstance(value[field], str):
            hint = "; is the file cut off?" if "items" in value else ""
            raise Broken(line, f"not a Kubernetes object: it has no {field}{hint}")
