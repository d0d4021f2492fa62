"""Counts the pods that are wanted, by controller and shape.

What an autoscaler does must not show in these counts. So a pod that is evicted stays counted until its successor is
there, and one that runs beside its successor is not counted twice.
"""

import sys
from collections import Counter, defaultdict
from weakref import WeakKeyDictionary

from autoscaler.model import kinds, marks
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.workloads import controller
from autoscaler.reporting.history.entries import PodCount, Shape
from autoscaler.reporting.history.shapes import shape_id, shape_of

# A controller that is short of pods for longer is held back by something else, such as a quota.
_PATIENCE = 120.0


def _is_wanted(pod: Pod) -> bool:
    template = pod.template
    is_ending = pod.deleted or pod.is_finished or marks.DETACHED in template.annotations
    return not (is_ending or template.is_daemon or template.spec.get("schedulingGates"))


class DemandTracker:
    def __init__(self, live: Snapshot) -> None:
        self._live = live
        self._shapes: WeakKeyDictionary[PodTemplate, tuple[str, Shape]] = WeakKeyDictionary()
        self._pods: defaultdict[str, dict[str, tuple[str, Shape]]] = defaultdict(dict)
        """By owner, and then by the pod's key. A pod that nothing would bring back is its own owner."""
        self._owner_of: dict[str, str] = {}
        self._examples: dict[str, PodTemplate] = {}
        self._counted: dict[str, Counter[str]] = {}
        self._changed_at: dict[str, float] = {}
        """The owners whose counts are not up to date."""
        for pod in live.pods.values():
            self.notice(pod.key, None, pod, 0.0)

    @property
    def has_changes(self) -> bool:
        return bool(self._changed_at)

    def notice(self, key: str, old: Pod | None, new: Pod | None, now: float) -> None:
        # One that was made for a node which does not exist takes no room, and never will.
        is_astray = new and new.node and key not in self._owner_of and new.node not in self._live.nodes
        new = new if new and _is_wanted(new) and not is_astray else None
        if new and old and key in self._owner_of and (old.uid, old.template) == (new.uid, new.template):
            return
        if owner := self._owner_of.pop(key, None):
            del self._pods[owner][key]
            self._changed_at.setdefault(owner, now)
        if new:
            shape, reference = self._shape(new), new.template.owner
            owner = f"{new.template.namespace}/{reference.name}" if reference and shape[1].moves_as else new.key
            owner = sys.intern(owner)  # One text for all of its pods.
            self._owner_of[key], self._pods[owner][key], self._examples[owner] = owner, shape, new.template
            self._changed_at.setdefault(owner, now)

    def name_of(self, pod: Pod) -> str:
        """That of the count which includes the pod, if any."""
        owner = self._owner_of.get(pod.key)
        return f"{owner}#{self._pods[owner][pod.key][0]}" if owner else ""

    def changes(self, now: float, *, everything: bool) -> tuple[dict[str, PodCount], dict[str, Shape]]:
        """The counts that differ from the last call's, and their shapes."""
        if everything:
            self._counted = {}
            self._changed_at = dict.fromkeys(self._pods, now) | self._changed_at
        load, shapes = {}, {}
        for owner, since in list(self._changed_at.items()):
            pods, before = self._pods[owner], self._counted.get(owner, Counter())
            if len(pods) < before.total() and len(pods) < self._replicas(owner) and now < since + _PATIENCE:
                continue
            counts = self._counted[owner] = Counter(name for name, _ in pods.values())
            for name in sorted(counts.keys() | before.keys()):
                if counts[name] != before[name]:
                    load[f"{owner}#{name}"] = PodCount(shape=name, pods=counts[name]) if counts[name] else PodCount()
            shapes.update(dict(pods.values()))
            del self._changed_at[owner]
            if not pods:
                del self._pods[owner], self._counted[owner], self._examples[owner]
        return load, shapes

    def _replicas(self, owner: str) -> int:
        found = controller(self._examples[owner], self._live)
        if not found or found.is_deleting or found.kind is kinds.JOB:
            return 0
        return found.replicas

    def _shape(self, pod: Pod) -> tuple[str, Shape]:
        if (known := self._shapes.get(pod.template)) is None:
            shape = shape_of(pod, self._live)
            known = self._shapes[pod.template] = shape_id(shape), shape
        return known
