"""Turns the pods that a Prometheus has seen into the entries of a history."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby

from autoscaler.model import kinds
from autoscaler.model.kinds import GPU, Obj
from autoscaler.model.pools import Pool
from autoscaler.model.quantities import format_resources
from autoscaler.model.words import some
from autoscaler.replay.prometheus import STEP, SeenPod, SeenPods
from autoscaler.reporting.history.entries import HISTORY_VERSION, Entry, PodCount, RecordedPool, Shape
from autoscaler.reporting.history.shapes import shape_id

_OF_A_NODE = (kinds.DAEMON_SET.name, kinds.NODE.name)
_LIKE_A_DEPLOYMENT = (kinds.REPLICA_SET.name, kinds.REPLICATION_CONTROLLER.name)


def entries_of(
    pods: SeenPods, start: float, pools: Sequence[Pool], objects: Mapping[str, Obj], warn: Callable[[str], None]
) -> Iterator[Entry]:
    """`pools` and `objects` are the cluster's as it is now. Without DaemonSets among those, the series tell."""
    start, end = max(start, min(pod.first for pod in pods.values())), max(pod.last for pod in pods.values())
    if not any(pod.owner[0] for pod in pods.values()):
        warn("Prometheus has no kube_pod_owner series, so no pod is moved, and those of DaemonSets count as load")
    if not any(obj["kind"] == kinds.DAEMON_SET.name for obj in objects.values()):
        objects = {**objects, **_daemon_sets(pods, end, warn)}
    changes, shapes = [], {}
    for (namespace, name, uid), pod in pods.items():
        if pod.owner[0] in _OF_A_NODE or pod.last < start:
            continue
        made = _shape(namespace, pod)
        shapes[shape := shape_id(made)] = made
        key, workload = f"{namespace}/{name} {uid[:8]}".strip(), f"{namespace}/{pod.owner[1]}" if made.moves_as else ""
        changes.append((max(start, pod.first), key, PodCount(shape=shape, pods=1, workload=workload)))
        if pod.last < end - 2 * STEP:  # It ended at some time before the next sample.
            changes.append((pod.last + STEP, key, PodCount()))
    changes.sort(key=lambda change: change[:2])
    loads = {at: {key: count for _, key, count in together} for at, together in groupby(changes, lambda each: each[0])}
    recorded = {pool.name: RecordedPool(pool=pool) for pool in pools}
    first = loads.pop(start, {})
    yield Entry(at=start, version=HISTORY_VERSION, pools={**recorded}, objects={**objects}, shapes=shapes, load=first)
    yield from (Entry(at=at, load=load) for at, load in (loads | {end: loads.get(end, {})}).items())


def _shape(namespace: str, pod: SeenPod) -> Shape:
    fields = ("key", "operator", "value", "effect")
    tolerations = [{k: v for k, v in zip(fields, each, strict=True) if v} for each in sorted(pod.tolerations)]
    if GPU in pod.requests:  # An admission plugin adds that on most clouds.
        tolerations.append({"key": GPU, "operator": "Exists"})
    template = _template(pod, tolerations)
    if pod.owner[0] == kinds.STATEFUL_SET.name:
        return Shape(namespace=namespace, template=template, moves_as="StatefulSet")
    return Shape(
        namespace=namespace, template=template, moves_as="Deployment" if pod.owner[0] in _LIKE_A_DEPLOYMENT else ""
    )


def _template(pod: SeenPod, tolerations: Sequence[Obj]) -> Obj:
    requests = format_resources(dict(sorted(pod.requests.items())))
    resources = {"requests": requests, "limits": {GPU: requests[GPU]} if GPU in requests else {}}
    return {"spec": {"containers": [{"name": "main", "resources": resources}], "tolerations": list(tolerations)}}


def _daemon_sets(pods: SeenPods, end: float, warn: Callable[[str], None]) -> dict[str, Obj]:
    """The series do not say which nodes a DaemonSet selects. One that ran on most is put on all, and others on none."""
    members: defaultdict[tuple[str, str], list[SeenPod]] = defaultdict(list)
    seconds = Counter[tuple[str, str]]()
    for (namespace, _, _), pod in pods.items():
        if pod.owner[0] == kinds.DAEMON_SET.name:
            members[namespace, pod.owner[1]].append(pod)
            seconds[namespace, pod.owner[1]] += round(pod.last - pod.first) + STEP
    common = [key for key in members if 2 * seconds[key] > max(seconds.values())]
    if rare := sorted(name for namespace, name in members.keys() - set(common)):
        warn(f"DaemonSet {some(rare)} ran on few nodes, and is left out; to count it, pass the cluster's DaemonSets")
    found = {}
    for namespace, name in common:
        newest = max(members[namespace, name], key=lambda pod: pod.first)
        template = _template(newest, [{"operator": "Exists"}]) | {"metadata": {"labels": {"daemon": name[:63]}}}
        found[f"{kinds.DAEMON_SET.name} {namespace}/{name}"] = {
            "apiVersion": kinds.DAEMON_SET.api_version,
            "kind": kinds.DAEMON_SET.name,
            "metadata": {"name": name, "namespace": namespace},
            "spec": {"template": template},
        }
    return found
