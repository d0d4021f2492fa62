"""Makes the in-memory cluster want the pods of a history, and sees how they fare.

It writes straight to the API server's store, so that one entry takes effect in one moment.
"""

import asyncio
import itertools
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from autoscaler.kube.client import ApiError
from autoscaler.model import kinds, marks
from autoscaler.model.admission import admit
from autoscaler.model.kinds import PREFIX, Obj, annotations_of, get_path, key_of, labels_of
from autoscaler.model.pods import PodTemplate
from autoscaler.model.snapshot import Snapshot
from autoscaler.replay.meter import Durations
from autoscaler.replay.objects import runnable
from autoscaler.reporting.history.entries import PodCount, Shape
from autoscaler.virtual import workloads
from autoscaler.virtual.objects import is_deleting, make
from autoscaler.virtual.store import ObjectStore, Write, merged

_GROUP = f"replay.{PREFIX}group"
_ONE_AT_A_TIME = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
_MOST_NAMED = 5


@dataclass(eq=False)
class _Wanted:
    """One pod of the history. When it is moved, its successor takes over."""

    name: str
    group: "_Group"
    since: float
    pod: str = ""
    has_run: bool = False


@dataclass(eq=False)
class _Group:
    """The pods of one Deployment, or those that have no controller."""

    key: tuple[str, str]
    name: str
    shape: Shape
    template: PodTemplate
    size: int = 0
    without_pod: dict[_Wanted, None] = field(default_factory=dict)
    spare_pods: dict[str, None] = field(default_factory=dict)


class PodPlayer:
    def __init__(self, store: ObjectStore, on_change: Callable[[], None], warn: Callable[[str], None]) -> None:
        self.total = self.waiting = 0
        self.running: Counter[PodTemplate] = Counter()
        self.waits = Durations()
        self._never_ran, self._never_ran_names = 0, list[str]()
        self._store, self._on_change, self._warn = store, on_change, warn
        self._numbers = itertools.count(1)
        self._wanted: dict[str, list[_Wanted]] = {}
        """By the name of their count."""
        self._groups: dict[tuple[str, str], _Group] = {}
        self._by_label: dict[str, _Group] = {}
        self._by_pod: dict[str, _Wanted] = {}
        store.listeners.append(self._on_write)

    def never_ran(self) -> tuple[int, list[str]]:
        """How many, and some names. Those that still wait are among them."""
        waiting = [each.name for all_wanted in self._wanted.values() for each in all_wanted if not each.has_run]
        return self._never_ran + len(waiting), list(dict.fromkeys([*self._never_ran_names, *waiting]))[:_MOST_NAMED]

    def play(self, load: Mapping[str, PodCount], shapes: Mapping[str, Shape], *, is_whole: bool) -> None:
        gone = dict.fromkeys(self._wanted.keys() - load.keys(), PodCount()) if is_whole else {}
        touched: dict[_Group, None] = {}
        for name, count in (gone | dict(load)).items():
            wanted = self._wanted.setdefault(name, [])
            if count.pods > len(wanted) and (group := self._group_for(name, count, shapes)):
                wanted += [self._add(name, group) for _ in range(count.pods - len(wanted))]
                touched[group] = None
            elif count.pods < len(wanted):
                touched[wanted[0].group] = None
                self._wanted[name] = wanted = self._cut(wanted, count.pods)
            if not wanted:
                del self._wanted[name]
        for group in touched:
            self._resize(group)
        self._on_change()

    def bind(self, node: str, counts: Mapping[str, int]) -> None:
        """Put pods where they were when the history began. They do not count as having waited."""
        for name, count in counts.items():
            unbound = (each for each in self._wanted.get(name, ()) if each.pod and not each.has_run)
            for wanted in list(itertools.islice(unbound, count)):
                self._start(wanted)
                pod = self._store.get(kinds.POD, wanted.pod)
                self._store.put_unchecked(kinds.POD, merged(pod, {"spec": {"nodeName": node}}))

    def _group_for(self, name: str, count: PodCount, shapes: Mapping[str, Shape]) -> _Group | None:
        if (key := (count.workload or name, count.shape)) not in self._groups:
            label = f"g{next(self._numbers)}"
            try:
                if (shape := shapes.get(count.shape)) is None:
                    raise ApiError(422, "the line with its shape is missing")
                template = merged(runnable(self._store, shape.namespace, shape.template), _labelled(label))
            except ApiError as error:
                self._warn(f"skipped the pods of {name}: {error}")
                return None
            admitted = admit(Snapshot(), template, shape.namespace, label, None).template
            shape = Shape(namespace=shape.namespace, template=template, moves_as=shape.moves_as)
            self._groups[key] = self._by_label[label] = _Group(key, label, shape, admitted)
        return self._groups[key]

    def _add(self, name: str, group: _Group) -> _Wanted:
        wanted = _Wanted(name, group, self._store.clock.now())
        self.total, self.waiting, group.size = self.total + 1, self.waiting + 1, group.size + 1
        group.without_pod[wanted] = None
        return wanted

    def _cut(self, wanted: list[_Wanted], count: int) -> list[_Wanted]:
        """Ends those that a ReplicaSet would end, and returns the rest."""
        pods = workloads.most_dispensable_first([self._store.get(kinds.POD, each.pod) for each in wanted if each.pod])
        ranked = [*(each for each in wanted if not each.pod), *(self._by_pod[key_of(pod)] for pod in pods)]
        for ending in ranked[: len(wanted) - count]:
            group = ending.group
            group.size -= 1
            group.without_pod.pop(ending, None)
            if ending.has_run:
                self.running -= Counter([group.template])
            else:
                self.waiting, self._never_ran = self.waiting - 1, self._never_ran + 1
                self._never_ran_names = [*self._never_ran_names, ending.name][:_MOST_NAMED]
            if self._by_pod.pop(ending.pod, None):
                self._store.delete(kinds.POD, ending.pod, {"gracePeriodSeconds": 0})
        return ranked[len(wanted) - count :]

    def _resize(self, group: _Group) -> None:
        store, shape, key = self._store, group.shape, f"{group.shape.namespace}/{group.name}"
        exists = key in store.objects[kinds.DEPLOYMENT]
        if not group.size:
            del self._groups[group.key], self._by_label[group.name]
            if exists:
                for replica_set in store.dependents(store.delete(kinds.DEPLOYMENT, key)):
                    store.delete(kinds.REPLICA_SET, key_of(replica_set))
        elif not shape.moves_as:
            self._create_bare_pods(group)
        else:
            if exists:
                deployment = store.patch(kinds.DEPLOYMENT, key, {"spec": {"replicas": group.size}})
            else:
                selector = {"matchLabels": {_GROUP: group.name}}
                spec = {"replicas": group.size, "selector": selector, "template": shape.template}
                spec |= {"strategy": _ONE_AT_A_TIME} if shape.moves_as == "StatefulSet" else {}
                deployment = store.create(
                    kinds.DEPLOYMENT, make(kinds.DEPLOYMENT, group.name, shape.namespace, spec=spec)
                )
            workloads.sync_deployment(store, deployment)
            for replica_set in store.dependents(deployment):
                workloads.sync_replica_set(store, replica_set)

    def _create_bare_pods(self, group: _Group) -> None:
        meta = {"generateName": f"{group.name}-", "namespace": group.shape.namespace}
        for _ in range(len(group.without_pod)):
            self._store.create(kinds.POD, merged(group.shape.template, {"metadata": meta}))

    def _on_write(self, write: Write) -> None:
        if write.kind is not kinds.POD or not (group := self._by_label.get(labels_of(write.new).get(_GROUP, ""))):
            return
        pod, key = write.new, key_of(write.new)
        if write.gone or is_deleting(pod) or marks.DETACHED in annotations_of(pod):
            group.spare_pods.pop(key, None)
            if lost := self._by_pod.pop(key, None):
                lost.pod, group.without_pod[lost] = "", None
                if not group.shape.moves_as:
                    asyncio.get_running_loop().call_soon(self._create_bare_pods, group)
        elif key not in self._by_pod:
            group.spare_pods[key] = None
        if group.spare_pods and group.without_pod:
            wanted, spare = next(iter(group.without_pod)), next(iter(group.spare_pods))
            del group.without_pod[wanted], group.spare_pods[spare]
            wanted.pod, self._by_pod[spare] = spare, wanted
        if (own := self._by_pod.get(key)) and not own.has_run and get_path(pod, "status", "phase") == "Running":
            self.waits.add(self._store.clock.now() - own.since)
            self._start(own)

    def _start(self, wanted: _Wanted) -> None:
        wanted.has_run, self.waiting = True, self.waiting - 1
        self.running[wanted.group.template] += 1
        self._on_change()


def _labelled(group: str) -> Obj:
    return {"metadata": {"labels": {_GROUP: group}}}
