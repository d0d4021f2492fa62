"""What a drain reads from the API server itself, because the cache may be behind or does not hold it.

An answer may be slow, and the cache may learn more meanwhile. Where its news is worse than the answer, that counts.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress

from autoscaler.controllers.disruption.moves import one_at_a_time
from autoscaler.controllers.disruption.phases import Rollout
from autoscaler.controllers.disruption.steps import NodeState, WorkloadState
from autoscaler.kube.client import ApiError, Client
from autoscaler.model import kinds
from autoscaler.model.clock import NEVER, Clock
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj, condition_of, get_path, labels_of
from autoscaler.model.pods import Pod
from autoscaler.model.selectors import selects
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import parse_time
from autoscaler.model.workloads import Workload, parse_workload
from autoscaler.planning.state.workloads import controller


class Reader:
    """Its methods raise ClusterError if a request fails."""

    def __init__(
        self, clock: Clock, target: Client, live: Snapshot, latest: Callable[[Pod], Pod | None] = lambda pod: pod
    ) -> None:
        """`latest` gives a pod that was read as the cache has it, if that knows better."""
        self._clock, self._target, self._live, self._latest = clock, target, live, latest

    async def rollout(self, pod: Pod) -> Rollout:
        """One pod at a time, unless it belongs to a Deployment that we may read, and that rolls."""
        rollout, replica_set = one_at_a_time(pod, self._live), controller(pod.template, self._live)
        if not (replica_set and replica_set.deployment_name):
            return rollout
        try:
            obj = await self._target.get(kinds.DEPLOYMENT, pod.template.namespace, replica_set.deployment_name)
        except ApiError as error:
            if error.status in (403, 404):
                return rollout
            raise
        deployment = parse_workload(kinds.DEPLOYMENT, obj)
        if deployment.max_unavailable is None:
            return rollout._replace(replicas=deployment.replicas, max_surge=0)
        return rollout._replace(replicas=deployment.replicas, max_unavailable=deployment.max_unavailable)

    async def workload(self, pod: Pod, name: str, labels: Mapping[str, str]) -> WorkloadState:
        """The pods are read last, since they change the most."""
        rollout = await self.rollout(pod)
        objects = await self._with_labels(pod.template.namespace, labels)
        warming_up: set[str] = set()
        if rollout.min_ready_seconds:
            available_if_before = self._clock.now() - rollout.min_ready_seconds
            warming_up = {obj["metadata"]["uid"] for obj in objects if _ready_since(obj) > available_if_before}
        pods = [latest for each in _pods(objects).pods.values() if (latest := self._at_worst(each))]
        return WorkloadState(name=name, rollout=rollout, pods=pods, warming_up=warming_up)

    async def complete_from(self, replica_set: Workload, without: Collection[str] = ()) -> float:
        """When it has all its pods available, not counting these UIDs. NEVER while too few are Ready."""
        labels = get_path(replica_set.selector, "matchLabels", default={})
        objects = await self._with_labels(replica_set.namespace, labels)
        pods = filter(None, map(self._at_worst, _pods(objects).pods.values()))
        ready = {pod.uid for pod in pods if pod.ready and not pod.deleted}.difference(without)
        since = sorted(
            _ready_since(obj)
            for obj in objects
            if obj["metadata"]["uid"] in ready and selects(replica_set.selector, labels_of(obj))
        )
        if len(since) < replica_set.replicas:
            return NEVER
        wait = replica_set.min_ready_seconds
        return max(since[: replica_set.replicas], default=0.0) + wait if wait else 0.0

    def _at_worst(self, pod: Pod) -> Pod | None:
        latest = self._latest(pod)
        return pod if latest and latest.ready and not latest.deleted else latest

    def _cached_on(self, node: str) -> dict[str, Pod]:
        return {pod.uid: pod for pod in self._live.pods.values() if pod.node == node}

    async def _with_labels(self, namespace: str, labels: Mapping[str, str]) -> list[Obj]:
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        return await self._target.list(kinds.POD, namespace, label_selector=selector)

    async def node(self, name: str) -> NodeState:
        node = Snapshot()
        try:
            node.add(await self._target.get(kinds.NODE, None, name), kinds.NODE)
        except ApiError as error:
            if error.status != 404:
                raise
        known = self._cached_on(name)
        read = _pods(await self._target.list(kinds.POD, field_selector=f"spec.nodeName={name}"))
        newcomers = {pod.key: pod for uid, pod in self._cached_on(name).items() if uid not in known}
        problems = (f"pod {key} cannot be read: {rejected.cause}" for (_, key), rejected in read.rejected.items())
        return NodeState(node.nodes.get(name), list((newcomers | read.pods).values()), unreadable=next(problems, ""))


def _pods(objects: Iterable[Obj]) -> Snapshot:
    read = Snapshot()
    for obj in objects:
        read.add(obj, kinds.POD)
    return read


def _ready_since(pod: Obj) -> float:
    with suppress(KeyError, InputError):
        return parse_time(condition_of(pod, "Ready")["lastTransitionTime"] or "")
    return 0.0
