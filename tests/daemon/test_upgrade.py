"""The daemon takes over from the first release, which was killed in the middle of its work.

The annotations, taints and Lease here are those that the release left on the sandbox, with only names and times filled
in. They are spelled out, and never built by today's code, so that a change to a stored format fails these tests.
"""

import time

import pytest

from autoscaler.model import kinds
from autoscaler.model.kinds import annotations_of
from autoscaler.providers.mcm.kinds import MACHINE
from autoscaler.sandbox.builders import make
from tests.daemon.harness import (
    SHRINK,
    annotate_node,
    deleted_nodes,
    deploy_on,
    logged,
    node_names,
    pin,
    pool_state,
    refused,
    resizes,
    tidy,
)
from tests.support import eventually, name_of

PLAN = "be87580241c2"
ORDER = (
    '{"version":1,"grown":$NOW,"orders":[{"plan":"be87580241c2","at":$NOW,"count":2,"newest":1.0}],'
    '"loads":[{"8b8dca6232":1},{"8b8dca6232":1}]}'
)
REPLACEMENT = (
    '{"version":1,"grown":$NOW,"orders":[{"plan":"be87580241c2","at":$NOW,"count":1,"newest":1.0}],'
    '"loads":[{"93442069da":2}],'
    '"replacement":{"plan":"be87580241c2","at":$NOW,"saving":3.0,"nodes":{"$NODE":"$UID"},"counts":{"small":1}}}'
)
DRAINING = "ToBeDeletedByClusterAutoscaler", "NoSchedule"
NEXT_IN_LINE = "DeletionCandidateOfClusterAutoscaler", "PreferNoSchedule"
CLOSED = "startup-taint.cluster-autoscaler.kubernetes.io/shadowscale-closed", "NoSchedule"


@pytest.fixture
def take_over(sandbox, start_daemon):
    async def start(*flags):
        # The release's Lease runs for 15 seconds, which would only make the test wait.
        held = {"holderIdentity": "shadowscale_vm_8bd9638d", "leaseDurationSeconds": 1, "leaseTransitions": 0}
        await sandbox.apply(make(kinds.LEASE, "cluster-autoscaler", "kube-system", spec=held))
        sandbox.history.clear()
        return await start_daemon(*SHRINK, *flags)

    return start


async def order(sandbox, pool, replicas, state):
    state = state.replace("$NOW", f"{time.time():.3f}")
    patch = {"metadata": {"annotations": {"shadowscale.dev/state": state}}, "spec": {"replicas": replicas}}
    await sandbox.patch_pool(pool, patch)


async def annotate_machine(sandbox, machine, annotations):
    patch = {"metadata": {"annotations": annotations}}
    await sandbox.control.patch(MACHINE, sandbox.namespace, name_of(machine), patch)


async def mark_as_joined(sandbox, machine):
    node = name_of(sandbox.world.node_of(machine))
    await annotate_node(sandbox, node, {"shadowscale.dev/awaiting-pods": "true", "shadowscale.dev/plan": PLAN})
    await annotate_machine(sandbox, machine, {"shadowscale.dev/plan": PLAN})
    return node


async def taint(sandbox, node, pool, key, effect):
    taints = [{"key": key, "value": str(int(time.time())), "effect": effect}]
    patch = {"metadata": {"annotations": {"shadowscale.dev/tainted": pool}}, "spec": {"taints": taints}}
    await sandbox.target.patch(kinds.NODE, None, node, patch)


async def test_a_purchase_is_finished(sandbox, take_over):
    """Of two machines, one has registered and has a pod nominated to it. The other is still booting."""
    sandbox.timing.startup = 3600
    await sandbox.add_pool("p")
    await sandbox.deploy("web", 2, "3")
    await refused(sandbox, "web", 2)
    sandbox.steps.nodes.pause()
    await order(sandbox, "p", 2, ORDER)
    await eventually(lambda: len(sandbox.world.vms) == 2)
    late = [*sandbox.world.vms.values()][1]
    late.boot = 3600
    sandbox.steps.nodes.resume()
    [first] = await eventually(lambda: [m for m in sandbox.machines() if sandbox.world.node_of(m)])
    node = await mark_as_joined(sandbox, first)
    nomination = {"status": {"nominatedNodeName": node}}
    await sandbox.target.patch(kinds.POD, "default", name_of(sandbox.pods("web")[0]), nomination, subresource="status")

    daemon = await take_over()
    await eventually(lambda: logged(daemon, "planned"))
    late.boot = 0
    sandbox.advance(0)
    await eventually(lambda: {entry["node"] for entry in logged(daemon, "admitted")} == {node, late.node})
    sandbox.timing.startup = 0
    sandbox.advance(0)
    await sandbox.wait_for_pods("web", 2)
    await tidy(sandbox)
    assert (resizes(sandbox), sandbox.history.created, deleted_nodes(sandbox)) == ([], [], [])
    assert [annotations_of(machine)["shadowscale.dev/plan"] for machine in sandbox.machines()] == [PLAN, PLAN]
    assert "backoff" not in await pool_state(sandbox, "p")


async def test_a_drain_is_finished(sandbox, take_over):
    """One node has lost the first of its two pods, and another is next in line."""
    home, draining, next_in_line = await node_names(sandbox, "p", 3)
    await pin(sandbox, "precious", home)
    evicted, _ = await deploy_on(sandbox, "web", draining, 2, "500m")
    await deploy_on(sandbox, "api", next_in_line, 3, "500m")
    await taint(sandbox, next_in_line, "p", *NEXT_IN_LINE)
    await taint(sandbox, draining, "p", *DRAINING)
    await sandbox.target.evict("default", name_of(evicted), uid=evicted["metadata"]["uid"])
    await eventually(lambda: sandbox.history.evictions)
    await sandbox.wait_for_pods("web", 2)

    await take_over()
    await sandbox.wait_for_pool("p", 1)
    await sandbox.wait_for_pods("web", 2)
    await sandbox.wait_for_pods("api", 3)
    await tidy(sandbox)
    assert resizes(sandbox) == [("p", 3, 2), ("p", 2, 1)]
    assert sorted(deleted_nodes(sandbox)) == sorted([draining, next_in_line])
    assert sandbox.history.created == []


async def test_a_drained_machine_that_has_its_priority_is_removed_once(sandbox, take_over):
    home, drained = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    await taint(sandbox, drained, "p", *DRAINING)
    priority = {"machinepriority.machine.sapcloud.io": "2", "shadowscale.dev/former-priority": "3"}
    await annotate_machine(sandbox, sandbox.machines("p")[1], priority)

    await take_over()
    await sandbox.wait_for_pool("p", 1)
    await tidy(sandbox)
    assert (resizes(sandbox), sandbox.history.created, deleted_nodes(sandbox)) == ([("p", 2, 1)], [], [drained])


async def test_a_replacement_is_finished(sandbox, take_over):
    """The new node has come and is closed, and the old one is tainted but still has its pods."""
    [old] = await node_names(sandbox, "large", 1, cpu=8, price=4)
    await deploy_on(sandbox, "web", old, 2)
    await sandbox.add_pool("small", price=1)
    uid = sandbox.world.nodes.get(old)["metadata"]["uid"]
    await order(sandbox, "small", 1, REPLACEMENT.replace("$NODE", old).replace("$UID", uid))
    [machine] = await sandbox.wait_for_pool("small", 1)
    new = await mark_as_joined(sandbox, machine)
    await taint(sandbox, new, "small", *CLOSED)
    await taint(sandbox, old, "large", *DRAINING)

    daemon = await take_over("--consolidate=replace")
    await sandbox.wait_for_pool("large", 0)
    pods = await sandbox.wait_for_pods("web", 2)
    await tidy(sandbox)
    assert {pod["spec"]["nodeName"] for pod in pods} == {new}
    assert (resizes(sandbox), sandbox.history.created, deleted_nodes(sandbox)) == ([("large", 1, 0)], [], [old])
    [ended] = await eventually(lambda: logged(daemon, "replacement ended"))
    assert (ended["plan"], ended["problem"]) == (PLAN, "")
