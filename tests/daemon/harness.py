"""What the daemon's tests share."""

import json
from contextlib import contextmanager, suppress

from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.model.kinds import CA_PREFIX, HOST, annotations_of, condition_of
from autoscaler.model.marks import HELD_TAINT, RANK_TAINTS
from autoscaler.model.nodes import has_taint, taints_of
from autoscaler.model.times import parse_time
from autoscaler.sandbox.builders import make, pod_template
from autoscaler.virtual.loop import is_virtual, running_clock
from benchmarks.invariants import leftovers
from benchmarks.paper import spread
from tests.support import eventually, name_of

QUICK = ("--batch-window=300ms", "--scan-interval=500ms", "--log-level=debug")
SHRINK = (
    *QUICK,
    "--scale-down-unneeded-time=1s",
    "--scale-down-delay-after-add=0s",
    "--node-delete-delay-after-taint=300ms",
)
PROTECTED = {CA_PREFIX + "safe-to-evict": "false"}
SAFE_TO_EVICT = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
EVICT_FIRST = {"shadowscale.dev/surge": "false", **SAFE_TO_EVICT}
WHOLE = "cpu=0,memory=0"
"""As a pool's `reserved`, it leaves all 4 cpus to pods."""
# Five machines hold these with nothing to spare. Taken in this order, they do not, however the nodes arrive.
TIGHT = {"small": (3, "1"), "large": (3, "3"), "whole": (2, "4")}


def logged(daemon, event):
    lines = (line for line in daemon.log.splitlines(keepends=True) if line.startswith("{") and line.endswith("\n"))
    return [entry for entry in map(json.loads, lines) if entry["event"] == event]


async def events(sandbox, reason, kind=""):
    found = await sandbox.target.list(kinds.EVENT, field_selector=f"reason={reason}")
    return [event for event in found if kind in ("", event["involvedObject"]["kind"])]


async def published(daemon):
    """The daemon's current plan."""
    status, text = await daemon.get("/plan")
    return json.loads(text) if status == 200 else {"kept": {}, "unplaced": {}}


async def kept_for(daemon, node, code, words=""):
    """Waits until the published plan keeps the node for that reason, with those words in its message."""

    async def is_kept():
        reason = (await published(daemon))["kept"].get(node, {})
        return reason.get("reason") == code and words in reason["message"]

    await eventually(is_kept, f"{node} to be kept for {code}: {words}")


async def left_pending(daemon, app, words=""):
    """Waits until the published plan has no place for a pod of the app, with those words in the reason."""

    async def is_unplaced():
        unplaced = (await published(daemon))["unplaced"]
        return any(key.startswith(f"default/{app}-") and words in why["message"] for key, why in unplaced.items())

    await eventually(is_unplaced, f"a pod of {app} to be left pending: {words}")


async def keeps_every_node(sandbox, daemon):
    """Waits until the published plan buys nothing, and keeps each present node for a reason that is not a timer."""
    passing = {"NotUnneededLongEnough", "RecentlyChanged", "NotExamined", "Arriving", "Leaving"}

    async def is_final():
        plan = await published(daemon)
        kept = {node for node, why in plan["kept"].items() if why["reason"] not in passing}
        return kept == set(map(name_of, sandbox.nodes())) and not plan.get("create") and not plan.get("remove")

    await eventually(is_final, "a plan that keeps every node")


async def renewals(sandbox, count):
    """Waits until the leader has renewed its Lease that many more times, which shows that its own timers have run."""
    seen = set()

    async def are_enough():
        seen.add((await sandbox.target.get(kinds.LEASE, "kube-system", "cluster-autoscaler"))["spec"]["renewTime"])
        return len(seen) > count

    await eventually(are_enough, f"{count} renewals of the Lease")


async def refused(sandbox, app, count):
    def all_refused():
        return [condition_of(pod, "PodScheduled").get("status") for pod in sandbox.pods(app)] == ["False"] * count

    await eventually(all_refused, f"{count} unschedulable pods of {app}")


async def deploy_tight_pack(sandbox, **spec_by_app):
    sandbox.timing.straggle = 3
    await sandbox.add_pool("p", reserved=WHOLE)
    await sandbox.add_pool("dear", cpu=8, price=3, reserved=WHOLE)
    for app, (count, cpu) in TIGHT.items():
        await sandbox.deploy(app, count, cpu, **spec_by_app.get(app, {}))
        await refused(sandbox, app, count)


async def deploy_two_spreads(sandbox):
    """Each zone needs two full machines: one with both large pods, and one with the four small ones."""
    for zone in "ab":
        await sandbox.add_pool(f"compute-{zone}", zone=zone, gib=8, reserved=WHOLE)
        await sandbox.add_pool(f"memory-{zone}", zone=zone, gib=64, price=2, reserved=WHOLE)
    for app, count, cpu, memory in (("small", 8, "1", "1Gi"), ("large", 4, "2", "30Gi")):
        await sandbox.deploy(app, count, cpu, memory, **spread(app))
        await refused(sandbox, app, count)


def ranks(sandbox):
    """By node that has any: the number of our soft taints."""
    counts = {name_of(node): sum(has_taint(node, key) for key in RANK_TAINTS) for node in sandbox.nodes()}
    return {name: count for name, count in counts.items() if count}


async def run_tight_pack(sandbox):
    for app, (count, _) in TIGHT.items():
        await sandbox.wait_for_pods(app, count)


def ready(sandbox, app):
    return sum(condition_of(pod, "Ready").get("status") == "True" for pod in sandbox.pods(app))


def watch_fewest_ready(sandbox, *apps):
    """From now on, by app."""
    fewest = {app: ready(sandbox, app) for app in apps}
    sandbox.world.pods.listeners.append(
        lambda _: fewest.update({app: min(n, ready(sandbox, app)) for app, n in fewest.items()})
    )
    return fewest


def held(sandbox):
    return [name_of(node) for node in sandbox.nodes() if has_taint(node, HELD_TAINT)]


def admitted(sandbox, app=""):
    """The pods that tolerate a held node."""
    return [
        pod
        for pod in sandbox.pods(app)
        if HELD_TAINT in (each.get("key") for each in pod["spec"].get("tolerations", ()))
    ]


def open_nodes(sandbox):
    """Ends the long start-up that a test has set."""
    sandbox.timing.startup = 0
    sandbox.advance(0)


async def node_names(sandbox, pool, count, **settings):
    """Adds a pool of that size. Oldest first, and the first is older by MCM's whole seconds too."""
    with _machines_come_at_once(sandbox):
        await sandbox.add_pool(pool, replicas=1, **{"reserved": WHOLE} | settings)
        if count > 1:
            first = parse_time(sandbox.machines(pool)[0]["metadata"]["creationTimestamp"])
            await eventually(lambda: running_clock().now() > first + 1)
        await sandbox.patch_pool(pool, {"spec": {"replicas": count}})
        await sandbox.wait_for_pool(pool, count)
    return [name_of(node) for node in sandbox.nodes(pool)]


@contextmanager
def _machines_come_at_once(sandbox):
    """For the machines that a test starts from. In virtual time, their boot costs nothing anyway."""
    quick = {} if is_virtual() else {"create": 0, "boot": (0, 0), "startup": 0, "straggle": 0}
    usual = {name: getattr(sandbox.timing, name) for name in quick}
    vars(sandbox.timing).update(quick)
    try:
        yield
    finally:
        vars(sandbox.timing).update(usual)


async def deploy_on(sandbox, app, node, count=1, cpu="1", **settings):
    """Pods that start on the node, but are free to move."""
    others = [name_of(other) for other in sandbox.nodes() if name_of(other) != node]
    for other in others:
        await sandbox.target.patch(kinds.NODE, None, other, {"spec": {"unschedulable": True}})
    prefer = {"weight": 100, "preference": {"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [prefer]}}
    await sandbox.deploy(app, count, cpu, affinity=affinity, **settings)
    pods = await sandbox.wait_for_pods(app, count)
    for other in others:
        await sandbox.target.patch(kinds.NODE, None, other, {"spec": {"unschedulable": None}})
    await eventually(lambda: not any("unschedulable" in t["key"] for n in sandbox.nodes() for t in taints_of(n)))
    assert {pod["spec"]["nodeName"] for pod in pods} == {node}
    return pods


async def pin(sandbox, name, node, cpu="100m", **settings):
    """A pod with no controller, which therefore keeps its node."""
    template = pod_template(name, cpu, nodeName=node, **settings)
    await sandbox.target.create(
        kinds.POD, make(kinds.POD, name, "default", meta=template["metadata"], spec=template["spec"])
    )


async def budget(sandbox, app, **spec):
    await sandbox.apply(make(kinds.BUDGET, app, "default", spec={"selector": {"matchLabels": {"app": app}}, **spec}))


async def annotate_node(sandbox, node, annotations):
    await sandbox.target.patch(kinds.NODE, None, node, {"metadata": {"annotations": annotations}})


async def pool_state(sandbox, pool):
    return json.loads(annotations_of(await sandbox.pool(pool)).get("shadowscale.dev/state", "{}"))


async def free_the_lease(sandbox):
    """Spares a test the wait for a dead leader's lease to run out."""
    with suppress(ApiError):
        await sandbox.target.delete(kinds.LEASE, "kube-system", "cluster-autoscaler")


def resizes(sandbox):
    return [(resize.pool, resize.before, resize.after) for resize in sandbox.history.resizes]


def deleted_nodes(sandbox):
    """Fails if any machine was deleted from under a pod."""
    assert [record for record in sandbox.history.deleted if record.pods] == []
    return [record.node for record in sandbox.history.deleted]


async def tidy(sandbox):
    with suppress(TimeoutError):
        await eventually(lambda: not leftovers(sandbox), timeout=45)
    assert leftovers(sandbox) == []
