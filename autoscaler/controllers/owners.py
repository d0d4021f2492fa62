"""Which pods each controller has, kept up to date change by change."""

from collections import defaultdict
from typing import NamedTuple

from autoscaler.model.pods import Pod
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.workloads import workload_of


class OwnerKey(NamedTuple):
    """A pod's own controller, such as its ReplicaSet."""

    kind: str
    namespace: str
    name: str

    @staticmethod
    def of(pod: Pod) -> "OwnerKey | None":
        """None for a pod that has none, and for a daemon, which never moves."""
        template = pod.template
        if template.owner is None or template.is_daemon:
            return None
        return OwnerKey(template.owner.kind, template.namespace, template.owner.name)


class PodsByOwner:
    def __init__(self, live: Snapshot) -> None:
        self._live = live
        self._by_namespace: defaultdict[str, defaultdict[OwnerKey, set[str]]] = defaultdict(lambda: defaultdict(set))
        for pod in live.pods.values():
            self.notice(None, pod)

    def notice(self, old: Pod | None, new: Pod | None) -> None:
        if old and new and old.template is new.template:
            return
        if old and (owner := OwnerKey.of(old)):
            owners = self._by_namespace[owner.namespace]
            owners[owner].discard(old.key)
            if not owners[owner]:
                del owners[owner]
            if not owners:
                del self._by_namespace[owner.namespace]
        if new and (owner := OwnerKey.of(new)):
            self._by_namespace[owner.namespace][owner].add(new.key)

    def of_owner(self, owner: OwnerKey) -> list[Pod]:
        keys = self._by_namespace.get(owner.namespace, defaultdict()).get(owner, ())
        return [self._live.pods[key] for key in sorted(keys)]

    def of_workload(self, namespace: str, workload: str) -> list[Pod]:
        """For a Deployment, the pods of all its ReplicaSets. `workload` is a name that `workload_of` gives."""
        found = []
        for owner, keys in self._by_namespace.get(namespace, defaultdict()).items():
            example = self._live.pods[next(iter(keys))]
            if workload_of(example.template, self._live) == workload:
                found += self.of_owner(owner)
        return found
