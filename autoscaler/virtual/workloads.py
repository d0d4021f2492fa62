"""Deployments, ReplicaSets and DaemonSets. Each function returns the seconds after which to look again, if any."""

import hashlib
import math
from collections import Counter

import msgspec

from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.model.kinds import Obj, annotations_of, condition_of, controller_of, get_path, key_of, labels_of
from autoscaler.model.marks import TEMPLATE_HASH
from autoscaler.model.nodes import taints_of
from autoscaler.model.selectors import required_node_terms, selects, tolerates, wants_node
from autoscaler.model.times import parse_time
from autoscaler.virtual.admission import is_finished
from autoscaler.virtual.budgets import count_of, is_healthy
from autoscaler.virtual.objects import is_deleting, name_of
from autoscaler.virtual.store import ObjectStore, merged, with_owners

_RETRY_REFUSED = 30.0
_DAEMON_HASH = "controller-revision-hash"
_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_DAEMON_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect}
    for effect, names in {
        "NoExecute": ("not-ready", "unreachable"),
        "NoSchedule": ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"),
    }.items()
    for name in names
]


def _digest(template: Obj) -> str:
    return hashlib.sha256(msgspec.json.encode(template, order="sorted")).hexdigest()[:10]


def _owned_by(owner: Obj) -> Obj:
    """The metadata of a dependent."""
    meta = owner["metadata"]
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": meta["name"], "uid": meta["uid"]}
    return {"namespace": meta["namespace"], "ownerReferences": [reference | {"controller": True}]}


def _create_pod(store: ObjectStore, owner: Obj, changes: Obj) -> str:
    """Returns the cause if the pod is refused."""
    meta = {"generateName": f"{name_of(owner)}-", **_owned_by(owner)}
    try:
        store.create(kinds.POD, merged(merged(owner["spec"]["template"], changes), {"metadata": meta}))
    except ApiError as error:
        return str(error)
    return ""


def _is_active(pod: Obj) -> bool:
    return not is_deleting(pod) and not is_finished(pod)


def _count(replica_set: Obj, field: str) -> int:
    return int(get_path(replica_set, "status", field, default=0))


def available_from(pod: Obj, min_ready: float) -> float:
    """The moment from which a pod that is Ready has been so for its workload's `minReadySeconds`."""
    if not min_ready:
        return -math.inf
    return parse_time(condition_of(pod, "Ready")["lastTransitionTime"]) + min_ready


def _counts(owner: Obj, **counts: int) -> Obj:
    return {"observedGeneration": owner["metadata"]["generation"]} | {name: n or None for name, n in counts.items()}


def sync_deployment(store: ObjectStore, deployment: Obj) -> None:
    spec, digest = deployment["spec"], _digest(deployment["spec"]["template"])
    old = {labels_of(found).get(TEMPLATE_HASH): found for found in store.dependents(deployment)}
    current = old.pop(digest, None) or _create_replica_set(store, deployment, digest)
    wanted, old_size = spec["replicas"], sum(found["spec"]["replicas"] for found in old.values())
    if spec["strategy"].get("type") == "Recreate":
        surge, unavailable = 0, wanted
        size = 0 if any(map(store.dependents, old.values())) else wanted
    else:
        limits = spec["strategy"].get("rollingUpdate", {})
        surge = count_of(limits.get("maxSurge", "25%"), wanted)
        unavailable = count_of(limits.get("maxUnavailable", "25%"), wanted, math.floor) or int(not surge)
        size = min(wanted, max(current["spec"]["replicas"], wanted + surge - old_size))

    notes = {"desired-replicas": wanted, "max-replicas": wanted + surge if wanted else 0}
    meta = {"annotations": {f"deployment.kubernetes.io/{name}": str(count) for name, count in notes.items()}}
    changes = {"replicas": size, "minReadySeconds": spec.get("minReadySeconds") or None}
    store.patch(kinds.REPLICA_SET, key_of(current), {"metadata": meta, "spec": changes})
    spare = old_size + min(size, _count(current, "availableReplicas")) - (wanted - unavailable)
    for replica_set in old.values():
        if cut := max(0, min(spare, replica_set["spec"]["replicas"])):
            spare -= cut
            smaller = {"replicas": replica_set["spec"]["replicas"] - cut}
            store.patch(kinds.REPLICA_SET, key_of(replica_set), {"spec": smaller})
        elif not replica_set["spec"]["replicas"] and not store.dependents(replica_set):
            store.delete(kinds.REPLICA_SET, key_of(replica_set))

    counts = {"updatedReplicas": _count(current, "replicas")}
    for field in ("replicas", "readyReplicas", "availableReplicas"):
        counts[field] = sum(_count(found, field) for found in (current, *old.values()))
    store.set_status(kinds.DEPLOYMENT, deployment, _counts(deployment, **counts))


def _create_replica_set(store: ObjectStore, deployment: Obj, digest: str) -> Obj:
    template = merged(deployment["spec"]["template"], {"metadata": {"labels": {TEMPLATE_HASH: digest}}})
    selector = merged(deployment["spec"]["selector"], {"matchLabels": {TEMPLATE_HASH: digest}})
    meta = {"name": f"{name_of(deployment)}-{digest}", "labels": labels_of(template), **_owned_by(deployment)}
    spec = {"replicas": 0, "selector": selector, "template": template}
    return store.create(kinds.REPLICA_SET, {"metadata": meta, "spec": spec})


def sync_replica_set(store: ObjectStore, replica_set: Obj) -> float | None:
    pods = [pod for pod in store.dependents(replica_set) if _is_active(pod) and controller_of(pod)]
    missing, refusal = replica_set["spec"]["replicas"] - len(pods), ""
    for _ in range(missing):
        if refusal := _create_pod(store, replica_set, {}):
            break
    if missing < 0:
        for pod in most_dispensable_first(pods)[:-missing]:
            store.delete(kinds.POD, key_of(pod))

    ready, now = list(filter(is_healthy, pods)), store.clock.now()
    moments = [available_from(pod, replica_set["spec"].get("minReadySeconds", 0)) for pod in ready]
    waits = [moment - now for moment in moments if moment > now]
    status = _counts(replica_set, readyReplicas=len(ready), availableReplicas=len(ready) - len(waits))
    status["replicas"] = len(pods)
    failure = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": refusal}
    status["conditions"] = [condition_of(replica_set, "ReplicaFailure") or failure] if refusal else None
    store.set_status(kinds.REPLICA_SET, replica_set, status)
    if refusal:
        waits.append(_RETRY_REFUSED)
    return min(waits, default=None)


def sync_ownership(store: ObjectStore, pod: Obj) -> None:
    """A ReplicaSet lets go of a pod that its selector does not match, and adopts an orphan that it does."""
    owner = controller_of(pod)
    for replica_set in store.within(kinds.REPLICA_SET, pod["metadata"]["namespace"]):
        matches = selects(replica_set["spec"]["selector"], labels_of(pod))
        if owner and owner["uid"] == replica_set["metadata"]["uid"] and not matches:
            store.patch(kinds.POD, key_of(pod), {"metadata": {"ownerReferences": None}})
        elif not owner and matches and _is_active(pod):
            owners = with_owners(pod, _owned_by(replica_set)["ownerReferences"])
            store.patch(kinds.POD, key_of(pod), {"metadata": {"ownerReferences": owners}})
            return


def most_dispensable_first(pods: list[Obj]) -> list[Obj]:
    on_node = Counter(pod["spec"].get("nodeName") for pod in pods)

    def worth(pod: Obj) -> tuple[int, ...]:
        node, cost = pod["spec"].get("nodeName"), annotations_of(pod).get(_DELETION_COST, "0")
        return bool(node), pod["status"]["phase"] == "Running", is_healthy(pod), int(cost), -on_node[node]

    newest_first = sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True)
    return sorted(newest_first, key=worth)


def sync_daemon_set(store: ObjectStore, daemon_set: Obj) -> float | None:
    template, nodes = daemon_set["spec"]["template"], store.objects[kinds.NODE]
    tolerations = [*template["spec"].get("tolerations", ()), *_DAEMON_TOLERATIONS]
    spec, digest = template["spec"] | {"tolerations": tolerations}, _digest(template)
    pods = {required_node_terms(p["spec"])[0]["matchFields"][0]["values"][0]: p for p in store.dependents(daemon_set)}

    selected = {name for name, node in nodes.items() if wants_node(spec, name, labels_of(node))}

    def suits(name: str, effects: tuple[str, ...]) -> bool:
        taints = [taint for taint in taints_of(nodes[name]) if taint["effect"] in effects]
        return name in selected and (not taints or tolerates(spec, taints))

    for name, pod in pods.items():
        if name not in nodes or not suits(name, ("NoExecute",)) or labels_of(pod).get(_DAEMON_HASH) != digest:
            store.delete(kinds.POD, key_of(pod))
    wanted, refusal = [name for name in nodes if suits(name, ("NoExecute", "NoSchedule"))], ""
    for name in wanted:
        if name not in pods:
            term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
            affinity = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
            pinned = {"tolerations": tolerations, "affinity": {"nodeAffinity": affinity}}
            refusal = _create_pod(store, daemon_set, {"metadata": {"labels": {_DAEMON_HASH: digest}}, "spec": pinned})

    present = [pods[name] for name in wanted if name in pods]
    status = {
        "observedGeneration": daemon_set["metadata"]["generation"],
        "desiredNumberScheduled": len(wanted),
        "currentNumberScheduled": len(present),
        "updatedNumberScheduled": sum(labels_of(pod).get(_DAEMON_HASH) == digest for pod in present),
        "numberReady": sum(map(is_healthy, present)),
    }
    store.set_status(kinds.DAEMON_SET, daemon_set, status)
    return _RETRY_REFUSED if refusal else None
