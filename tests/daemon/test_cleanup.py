"""Going back to cluster-autoscaler finds nothing that would mislead it."""

from autoscaler.model import kinds
from autoscaler.model.kinds import annotations_of
from autoscaler.model.marks import DRAIN_TAINT, HELD_TAINT
from autoscaler.model.nodes import has_taint
from benchmarks.invariants import leftovers
from tests.daemon.harness import (
    QUICK,
    SHRINK,
    annotate_node,
    deleted_nodes,
    free_the_lease,
    held,
    node_names,
    pin,
    resizes,
    tidy,
)
from tests.support import eventually, settled, shadowscale


def our_annotations(sandbox):
    world = sandbox.world
    objects = [*world.pools.all(), *world.sets.all(), *world.machines.all(), *world.nodes.all()]
    keys = {key for obj in objects for key in annotations_of(obj) if key.startswith("shadowscale.dev/")}
    return keys - {f"shadowscale.dev/{setting}" for setting in ("min-size", "max-size", "price", "reserved")}


def is_nominated_for_good(pod):
    """The scheduler tries a pod once more when the node has registered, and drops the nomination that it has then."""
    return "nominatedNodeName" in pod["status"] and "0/1 nodes" in str(pod["status"]["conditions"])


async def test_cleanup_in_the_middle_of_a_purchase(sandbox, start_daemon):
    sandbox.timing.startup = 3600
    await sandbox.add_pool("p")
    await sandbox.deploy("web", 2)
    daemon = await start_daemon(*QUICK, "--hand-over=together", "--leader-elect-lease-duration=6s")
    await eventually(lambda: [is_nominated_for_good(pod) for pod in sandbox.pods()] == [True] * 2)
    done = await shadowscale(sandbox, "cleanup")
    assert done.returncode == 1
    assert "is still running" in done.stderr

    daemon.kill()
    [node] = held(sandbox)
    await annotate_node(sandbox, node, {"shadowscale.dev/remove": "true"})  # As when a gang gives it back.
    await settled(sandbox)
    before = leftovers(sandbox), our_annotations(sandbox)
    tried = await shadowscale(sandbox, "cleanup", "--dry-run")
    await settled(sandbox)
    assert (leftovers(sandbox), our_annotations(sandbox)) == before
    done = await shadowscale(sandbox, "cleanup")
    assert done.returncode == 0, done.stderr
    assert tried.stdout.replace("Would clean", "Cleaned") in done.stdout
    assert f"Cleaned Node {node}: taint {HELD_TAINT}" in done.stdout and done.stdout.count("its nomination") == 2
    assert "Cleaned MachineDeployment p: annotation shadowscale.dev/state" in done.stdout
    await tidy(sandbox)
    await eventually(lambda: not our_annotations(sandbox))
    await free_the_lease(sandbox)
    assert (await shadowscale(sandbox, "cleanup")).stdout == "Nothing to clean\n"
    sandbox.timing.startup = 0
    sandbox.advance(0)
    await sandbox.wait_for_pods("web", 2)
    assert resizes(sandbox) == [("p", 0, 1)]


async def test_cleanup_in_the_middle_of_a_drain(sandbox, relay, start_relayed):
    home, *victims = await node_names(sandbox, "p", 3)
    await pin(sandbox, "precious", home)
    await sandbox.set_fault("p", "slow-delete=1h")
    foreign = {"key": "example.com/theirs", "effect": "PreferNoSchedule"}
    for node in victims:
        await sandbox.target.patch(kinds.NODE, None, node, {"spec": {"taints": [foreign]}})
    sandbox.history.clear()

    async def kill_before_the_second_decrement(call):
        if "machines 2" in relay.writes():
            daemon.kill()

    relay.after = kill_before_the_second_decrement
    daemon = await start_relayed(*SHRINK, "--leader-elect-lease-duration=6s", wait=False)
    await eventually(daemon.process.poll)
    assert leftovers(sandbox)
    done = await shadowscale(sandbox, "cleanup")
    assert done.returncode == 0, done.stderr
    await tidy(sandbox)
    await eventually(lambda: our_annotations(sandbox) <= {"shadowscale.dev/former-priority"})
    [gone] = deleted_nodes(sandbox)
    assert f"Node {gone} is being deleted by MCM" in done.stdout
    nodes = [sandbox.world.nodes.get(name) for name in victims]
    assert [has_taint(node, DRAIN_TAINT) for node in nodes] == [name == gone for name in victims]
    assert all(has_taint(node, foreign["key"]) for node in nodes)
    assert resizes(sandbox) == [("p", 3, 2)]
