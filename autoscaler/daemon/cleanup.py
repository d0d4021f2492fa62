"""Takes everything of ours off a cluster, so that nothing misleads the next autoscaler. Sizes stay as they are."""

import asyncio
from collections.abc import Callable

from autoscaler.controllers.answers import Yes, ask
from autoscaler.controllers.disruption.eligibility import why_not_evict_detached
from autoscaler.controllers.disruption.reads import Reader
from autoscaler.kube.client import ApiError, Client
from autoscaler.kube.election import Election
from autoscaler.kube.lease import LeaseSettings
from autoscaler.kube.pod_writes import PodStatusWriter, reattach
from autoscaler.kube.writes import annotate, edit_node, for_each, let_in, release, set_taints
from autoscaler.model.clock import Clock
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import NODE, POD, REPLICA_SET, Obj, annotations_of, get_path, key_of
from autoscaler.model.marks import (
    AWAITING_PODS,
    DETACHED,
    HELD_TAINT,
    NEW_TAINT,
    NODE_ANNOTATIONS,
    RANK_TAINTS,
    TAINT_EFFECTS,
    TAINTED,
    TEMPLATE_HASH,
)
from autoscaler.model.nodes import REMOVE_ANNOTATION, has_taint
from autoscaler.model.options import Options
from autoscaler.model.pods import Pod
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.workloads import former_replica_set
from autoscaler.providers.object_provider import ObjectProvider


async def clean_up(
    target: Client, provider: ObjectProvider, provider_name: str, say: Callable[[str], None], *, dry_run: bool = False
) -> None:
    """Says what it has taken off each object."""
    if not dry_run:
        await _wait_for_the_daemon_to_stop(target, say)
    found = await _find_marks(target, provider)
    if not dry_run:
        deleting = await _take_marks_off(target, provider)
        left = await _find_marks(target, provider)
        found = {
            name: gone for name, each in found.items() if (gone := [m for m in each if m not in left.get(name, ())])
        }
        for name in sorted(deleting):
            say(f"Node {name} is being deleted by {provider_name}; that cannot be undone")
    for name, each in found.items():
        say(f"{'Would clean' if dry_run else 'Cleaned'} {name}: {', '.join(each)}")
    if not found:
        say("Nothing to clean")


async def _find_marks(target: Client, provider: ObjectProvider) -> dict[str, list[str]]:
    """By object, in words."""
    found, awaiting = await provider.find_marks(), set()
    for node in await target.list(NODE):
        name, annotations = node["metadata"]["name"], annotations_of(node)
        ours = (HELD_TAINT, NEW_TAINT, *RANK_TAINTS, *(TAINT_EFFECTS if TAINTED in annotations else ()))
        found[f"Node {name}"] = [f"taint {key}" for key in ours if has_taint(node, key)]
        found[f"Node {name}"] += [f"annotation {key}" for key in NODE_ANNOTATIONS if key in annotations]
        awaiting.update([name] if AWAITING_PODS in annotations else [])
    async for page in target.pages(POD):
        for pod in page["items"]:
            if DETACHED in annotations_of(pod) and "deletionTimestamp" not in pod["metadata"]:
                found[f"Pod {key_of(pod)}"] = ["its detachment from its ReplicaSet"]
            elif not pod["spec"].get("nodeName") and get_path(pod, "status", "nominatedNodeName") in awaiting:
                found[f"Pod {key_of(pod)}"] = ["its nomination"]
    return {name: each for name, each in found.items() if each}


async def _take_marks_off(target: Client, provider: ObjectProvider) -> set[str]:
    """Returns our nodes that are being deleted. It can be run again: the marks that say what is ours go last."""
    deleting = await provider.clean_up()
    marked = {
        node["metadata"]["name"]: node
        for node in await target.list(NODE)
        if annotations_of(node).keys() & NODE_ANNOTATIONS
        or any(has_taint(node, key) for key in (HELD_TAINT, NEW_TAINT, *RANK_TAINTS))
    }
    awaiting = {name for name, node in marked.items() if AWAITING_PODS in annotations_of(node)}
    await _clear_nominations(target, awaiting)
    await _give_back_detached_pods(target)

    def unmark(node: Obj) -> None:
        # A node that the provider is deleting keeps its taint, as it would under cluster-autoscaler.
        if TAINTED in annotations_of(node) and node["metadata"]["name"] not in deleting:
            set_taints(node, (), "", now=0)
        release(node)
        let_in(node)
        if AWAITING_PODS in annotations_of(node):  # A gang has given it back, since it never had a pod.
            annotate(node, {REMOVE_ANNOTATION: None})
        annotate(node, dict.fromkeys(NODE_ANNOTATIONS))

    await for_each(marked, lambda name: edit_node(target, name, unmark))
    return deleting & marked.keys()


async def _wait_for_the_daemon_to_stop(target: Client, say: Callable[[str], None]) -> None:
    election, first = Election(target, LeaseSettings(), Clock()), None
    while (renewal := await election.held_by_a_replica()) is not None:
        if first is None:
            say(f"Waiting to see whether {election.holder} still runs")
        elif renewal != first:
            raise ClusterError(f"{election.holder} is still running, and would put its marks back; stop it first")
        first = renewal
        await asyncio.sleep(0.5)


async def _clear_nominations(target: Client, nodes: set[str]) -> None:
    """Cluster-autoscaler takes a nominated pod for one that is about to preempt, and buys nothing for it."""
    writer = PodStatusWriter(target)

    async def clear(pod: Obj) -> None:
        await writer.nominate(key_of(pod), pod["metadata"]["resourceVersion"], "")

    for _ in range(10):
        pending = await target.list(POD, field_selector="spec.nodeName=") if nodes else []
        if not (ours := [pod for pod in pending if get_path(pod, "status", "nominatedNodeName") in nodes]):
            return
        await for_each(ours, clear)
    raise ClusterError("pods keep being nominated; is the daemon still running?")


async def _give_back_detached_pods(target: Client) -> None:
    """One whose successor is available is evicted instead, or its ReplicaSet would delete that."""
    read = Snapshot()
    for obj in await target.list(POD, label_selector=f"!{TEMPLATE_HASH}"):
        if DETACHED in annotations_of(obj) and "deletionTimestamp" not in obj["metadata"]:
            read.add(obj, POD)

    clock = Clock()
    for pod in read.pods.values():
        nearby = Snapshot()
        for replica_set in await target.list(REPLICA_SET, pod.template.namespace):
            nearby.add(replica_set, REPLICA_SET)
        own = former_replica_set(pod, nearby.workloads[REPLICA_SET].values())
        if own is None:
            await _evict(target, pod)
            continue
        is_replaced = await Reader(clock, target, nearby).complete_from(own) <= clock.now()
        may_go = is_replaced and not why_not_evict_detached(pod, own, nearby, Options())
        if not (may_go and isinstance(await ask(_evict(target, pod)), Yes)):
            await reattach(target, pod)


async def _evict(target: Client, pod: Pod) -> None:
    """The garbage collector may have been quicker."""
    try:
        await target.evict(pod.template.namespace, pod.name, uid=pod.uid, resource_version=pod.resource_version)
    except ApiError as error:
        if error.status != 404:
            raise
