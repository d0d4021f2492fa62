"""The in-memory API server: turns paths and verbs into operations on the store."""

import asyncio
import copy
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from autoscaler.kube.client import ApiError, Params
from autoscaler.kube.pod_writes import JSON_PATCH, STRATEGIC_PATCH
from autoscaler.kube.reviews import REVIEW
from autoscaler.model import kinds
from autoscaler.model.clock import Clock
from autoscaler.model.kinds import Kind, Obj, get_path, key_of
from autoscaler.model.provider_api import REGISTERED
from autoscaler.virtual import budgets
from autoscaler.virtual.objects import CRD
from autoscaler.virtual.queries import matcher
from autoscaler.virtual.store import ObjectStore, Write, merged, with_owners
from autoscaler.virtual.watches import OpenWatch

_KNOWN = [*kinds.known_kinds(), kinds.QUOTA, kinds.NETWORK_POLICY]
_PATH = re.compile(
    r"/(?:api|apis(?=/[^/]+/))/(?P<version>v1|[^/]+/[^/]+)"
    r"(?:/namespaces/(?P<namespace>[^/]+)(?=/))?"
    r"(?:/(?P<plural>[^/]*))?(?:/(?P<name>[^/]+))?(?:/(?P<subresource>[^/]+))?"
)


class Route(NamedTuple):
    """The parts of a request's path. Those that it lacks are empty."""

    version: str = ""
    namespace: str = ""
    plural: str = ""
    name: str = ""
    subresource: str = ""

    @classmethod
    def of(cls, path: str) -> "Route":
        found = _PATH.fullmatch(path)
        return cls(**found.groupdict("")) if found else cls()

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class MemoryApi:
    def __init__(self, clock: Clock, minor: str, seed: str) -> None:
        self.store = ObjectStore(clock, seed)
        self._constant: dict[str, Obj] = {
            "/version": {"gitVersion": f"v{minor}.0"},
            REVIEW.path(): {"status": {"allowed": True}},
        }
        served = [kind for kind in (*_KNOWN, CRD) if not _is_installed_later(kind)]
        self._served = {(kind.api_version, kind.plural): kind for kind in served}
        self._watches: defaultdict[Kind, list[OpenWatch]] = defaultdict(list)
        self._last_applied: dict[str, Obj] = {}
        self.store.listeners.append(self._on_write)
        for name in ("default", "kube-system"):
            self.store.create(kinds.NAMESPACE, {"metadata": {"name": name}})

    def serve(self, *more: Kind) -> None:
        """As if their definitions had been installed."""
        self._served |= {(kind.api_version, kind.plural): kind for kind in more}

    async def send_bookmarks(self, period: float) -> None:
        """Runs until cancelled. A client takes a watch that stays silent for dead."""
        while True:
            await asyncio.sleep(period)
            bookmark = {"metadata": {"resourceVersion": str(self.store.version)}}
            for watches in self._watches.values():
                for watch in watches:
                    watch.send("BOOKMARK", bookmark)

    def answer(self, method: str, path: str, params: Params, body: Obj, content_type: str) -> Obj:
        """Raises ApiError to refuse."""
        if path in self._constant:
            return self._constant[path]
        route = Route.of(path)
        if route.version and not route.plural:
            return self._discovery(route.version)
        kind = self._kind(route)
        if (method, kind, route.subresource) == ("PATCH", kinds.POD, "") and (
            params.get("dryRun") or content_type in (JSON_PATCH, STRATEGIC_PATCH)
        ):
            return self._patch_pod(route, body, is_dry_run=bool(params.get("dryRun")))
        if params.get("dryRun") or body.get("propagationPolicy", "Background") != "Background":
            raise ApiError(400, "other dry runs and propagation policies are not simulated", reason="BadRequest")
        match method, bool(route.name), route.subresource:
            case "GET", False, "":
                return self._list(kind, route, params)
            case "GET", True, "" | "status":
                return self.store.get(kind, route.key)
            case "POST", False, "":
                return self.store.create(kind, _addressed(body, route))
            case "POST", True, "eviction" if kind is kinds.POD:
                return budgets.evict(self.store, route.key, body.get("deleteOptions") or {})
            case "PUT", True, "" | "status":
                return self.store.update(kind, _addressed(body, route), route.subresource)
            case "PATCH", True, "" | "status":
                return self._patch(kind, route, body, content_type)
            case "DELETE", True, "":
                return self.store.delete(kind, route.key, body)
        raise ApiError(405, "this request is not simulated", reason="MethodNotAllowed")

    @contextmanager
    def watch(self, path: str, params: Params) -> Iterator[OpenWatch]:
        route = Route.of(path)
        kind = self._kind(route)
        watch = OpenWatch(kind, matcher(route.namespace, params))
        if version := int(params.get("resourceVersion") or 0):
            missed = self.store.writes_after(kind, version)
        else:
            missed = [Write(kind, None, obj) for obj in self.store.objects[kind].values()]
        if missed is None:
            watch.send("ERROR", {"code": 410, "message": f"too old resource version: {version}"})
        for write in missed or ():
            watch.tell(write)
        self._watches[kind].append(watch)
        try:
            yield watch
        finally:
            self._watches[kind].remove(watch)

    def _kind(self, route: Route) -> Kind:
        if kind := self._served.get((route.version, route.plural)):
            return kind
        raise ApiError(404, "the server could not find the requested resource")

    def _discovery(self, version: str) -> Obj:
        served = [kind for kind in self._served.values() if kind.api_version == version]
        if not served:
            raise ApiError(404, f"the in-memory API server has no kinds of {version}")
        return {"resources": [{"kind": k.name, "name": k.plural, "namespaced": k.namespaced} for k in served]}

    def _list(self, kind: Kind, route: Route, params: Params) -> Obj:
        """Always in one page, as a server may that ignores `limit`."""
        items = sorted(filter(matcher(route.namespace, params), self.store.objects[kind].values()), key=key_of)
        return {"metadata": {"resourceVersion": str(self.store.version)}, "items": items}

    def _patch(self, kind: Kind, route: Route, body: Obj, content_type: str) -> Obj:
        if content_type == "application/merge-patch+json":
            return self.store.patch(kind, route.key, body, route.subresource)
        if content_type != "application/apply-patch+yaml":
            raise ApiError(415, f"{content_type} is not simulated", reason="UnsupportedMediaType")
        # Server-side apply for one field manager that forces: what it applied before and now leaves out is removed.
        if old := self.store.objects[kind].get(route.key):
            removals = _removals(self._last_applied.get(old["metadata"]["uid"], {}), body)
            obj = self.store.update(kind, _addressed(merged(merged(old, removals), body), route), route.subresource)
        else:
            obj = self.store.create(kind, _addressed(merged({}, body), route))
        self._last_applied[obj["metadata"]["uid"]] = body
        return obj

    def _patch_pod(self, route: Route, patch: Obj | list[Obj], *, is_dry_run: bool) -> Obj:
        """A patch that merges maps, and owners by their UID. Or a JSON patch that adds a field or a last item."""
        obj: Obj = copy.deepcopy(self.store.get(kinds.POD, route.key))
        if isinstance(patch, dict):
            if changed := get_path(patch, "metadata", "ownerReferences"):
                patch = merged(patch, {"metadata": {"ownerReferences": with_owners(obj, changed)}})
            return merged(obj, patch) if is_dry_run else self.store.patch(kinds.POD, route.key, patch)
        for operation in patch:
            *parents, last = operation["path"].split("/")[1:]
            holder = get_path(obj, *parents)
            if operation["op"] == "add" and last == "-" and isinstance(holder, list):
                holder.append(operation["value"])
            elif operation["op"] == "add" and isinstance(holder, dict):
                holder[last] = operation["value"]
            else:
                raise ApiError(422, f"cannot {operation['op']} {operation['path']}", reason="Invalid")
        return obj if is_dry_run else self.store.update(kinds.POD, obj)

    def _on_write(self, write: Write) -> None:
        for watch in self._watches[write.kind]:
            watch.tell(write)
        if write.gone:
            self._last_applied.pop(write.new["metadata"]["uid"], None)
        elif write.kind is CRD:
            self._define(write.new["spec"])

    def _define(self, spec: Obj) -> None:
        for version in spec["versions"]:
            api_version, names = f"{spec['group']}/{version['name']}", spec["names"]
            kind = Kind(api_version, names["kind"], names["plural"], spec["scope"] == "Namespaced")
            known = (other for other in _KNOWN if other.path() == kind.path())
            self._served.setdefault((api_version, kind.plural), next(known, kind))


def _is_installed_later(kind: Kind) -> bool:
    groups = {group for api in REGISTERED.apis for group in (*api.families, *(each.group for each in api.kinds))}
    return kind in kinds.ASKING_FOR_ROOM or kind.group in groups


def _addressed(body: Obj, route: Route) -> Obj:
    """The object, with the namespace and name of the request's path."""
    meta = {**get_path(body, "metadata", default={}), "namespace": route.namespace}
    return body | {"metadata": meta | ({"name": route.name} if route.name else {})}


def _removals(before: Obj, after: Obj) -> Obj:
    """The merge patch that removes each field that `before` has and `after` lacks."""
    patch: Obj = {}
    for name, value in before.items():
        # Others may have added labels and annotations of their own, which stay.
        if isinstance(value, dict) and (isinstance(after.get(name), dict) or name in ("labels", "annotations")):
            patch[name] = _removals(value, after.get(name) or {})
        elif name not in after:
            patch[name] = None
    return patch
