"""The invariant of stops: no move begins and no deletion is sent by a replica whose watch has told it of one."""

import asyncio
import math
from dataclasses import dataclass

from autoscaler.model import kinds
from autoscaler.model.kinds import Obj, annotations_of, key_of
from autoscaler.virtual.client import VirtualServer
from autoscaler.virtual.objects import name_of
from autoscaler.virtual.store import Write
from benchmarks.chaos import settings
from benchmarks.chaos.invariants import Report, begins, is_detached, is_evicted
from benchmarks.chaos.load import REMOVE
from benchmarks.chaos.provider import Provider


@dataclass
class _Stop:
    key: str
    pool: str
    """Empty for the whole cluster."""
    watch: str
    version: int
    lifted_at: float = math.inf


class Stops:
    """A request is judged by when it was sent, however late it lands."""

    def __init__(self, server: VirtualServer, provider: Provider, report: Report) -> None:
        self._server, self._store, self._provider, self._report = server, server.store, provider, report
        self._stops: list[_Stop] = []
        self._requested: set[str] = set()
        """The nodes whose removal has ever been requested."""

    def notice(self, write: Write) -> None:
        obj, provider = write.new, self._provider
        if write.kind is kinds.CONFIG_MAP and name_of(obj) == settings.NAME:
            self._follow(settings.stop_in(obj.get("data", {})), "", f"configmaps/{settings.NAME}")
        elif write.kind is kinds.NODE and REMOVE in annotations_of(obj):
            self._requested.add(name_of(obj))
        elif write.kind is provider.pool_kind and write.old and not provider.is_clone(obj):
            key = settings.PAUSED if settings.PAUSED in annotations_of(obj) else ""
            self._follow(key, name_of(obj), write.kind.plural)
        elif begins(write, kinds.POD, is_detached):
            self._check_move(obj, "detached")
        elif begins(write, kinds.POD, is_evicted) and not is_detached(obj):
            self._check_move(obj, "evicted")
        # Machines that have not come may still be withdrawn.
        if shrunk := provider.pool_shrunk_by(write):
            name = provider.pattern_of(shrunk)
            nodes = {node for node, pool in provider.pools_by_node().items() if pool == name}
            self._check(f"a machine of pool {name_of(shrunk)} was deleted", name, nodes)

    def _follow(self, key: str, pool: str, watch: str) -> None:
        last = next((stop for stop in self._stops if stop.pool == pool and stop.lifted_at == math.inf), None)
        if last and last.key != key:
            last.lifted_at = asyncio.get_running_loop().time()
        if key and not (last and last.key == key):
            self._stops.append(_Stop(key, pool, watch, self._store.version))

    def _check_move(self, pod: Obj, how: str) -> None:
        node = pod["spec"]["nodeName"]
        self._check(f"{key_of(pod)} was {how}", self._provider.pools_by_node().get(node, ""), {node})

    def _check(self, what: str, pool: str, nodes: set[str]) -> None:
        request = self._server.serving
        for stop in self._stops if request else ():
            is_seen = request.heard.get(stop.watch, 0) >= stop.version and request.sent_at < stop.lifted_at
            is_excused = stop.key == "consolidate" and nodes & self._requested
            if is_seen and stop.pool in ("", pool) and not is_excused:
                self._report(f"{what} after the stop by {stop.key} had been seen")
