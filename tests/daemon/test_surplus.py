"""The bill over time: nodes that run empty by themselves, and machines with room for the next pods."""

import pytest

from autoscaler.model import kinds
from autoscaler.model.kinds import HOST, ZONE, labels_of
from autoscaler.model.marks import SURPLUS_TAINTS
from autoscaler.model.nodes import has_taint
from autoscaler.model.times import parse_time
from autoscaler.virtual.loop import running_clock
from benchmarks.paper import spread
from tests.daemon.harness import QUICK, SHRINK, WHOLE, deleted_nodes, node_names, pin
from tests.support import eventually, name_of


def soft_taints(sandbox):
    counts = {name_of(node): sum(has_taint(node, key) for key in SURPLUS_TAINTS) for node in sandbox.nodes()}
    return {name: count for name, count in counts.items() if count}


def homes(pods):
    return sorted(pod["spec"]["nodeName"] for pod in pods)


async def test_a_surplus_node_gets_no_new_pod_while_others_have_room_and_goes_without_an_eviction(
    sandbox, start_daemon
):
    busy, fading, last = await node_names(sandbox, "p", 3)
    for name, cpu in ((busy, "2"), (fading, "500m"), (last, "100m")):
        await pin(sandbox, f"job-{name}", name, cpu)
    daemon = await start_daemon(*SHRINK)
    await eventually(lambda: soft_taints(sandbox) == {last: 2, fading: 1}, "the soft taints")

    await sandbox.deploy("web", 1, "1")
    assert homes(await sandbox.wait_for_pods("web", 1)) == [busy]
    await sandbox.deploy("large", 1, "2")
    assert homes(await sandbox.wait_for_pods("large", 1)) == [fading]

    await sandbox.target.delete(kinds.POD, "default", f"job-{last}")
    await sandbox.wait_for_pool("p", 2)
    assert (deleted_nodes(sandbox), sandbox.history.evictions) == ([last], [])

    await sandbox.scale("large", 0)
    await eventually(lambda: soft_taints(sandbox) == {fading: 2}, "the soft taints again")
    daemon.process.terminate()
    await eventually(lambda: not soft_taints(sandbox), "a daemon that stops to take them off")


async def test_preferred_spreads_survive_the_soft_taints(sandbox, start_daemon):
    nodes = [*await node_names(sandbox, "a", 4), *await node_names(sandbox, "b", 2, zone="b")]
    await sandbox.deploy("web", 2, "100m", **spread("web", HOST, whenUnsatisfiable="ScheduleAnyway"))
    await sandbox.wait_for_pods("web", 2)
    for name in nodes:
        await pin(sandbox, f"job-{name}", name)
    await start_daemon(*SHRINK)
    await eventually(lambda: len(soft_taints(sandbox)) >= 2, "the soft taints")

    await sandbox.scale("web", 4)
    assert len(set(homes(await sandbox.wait_for_pods("web", 4)))) == 4
    await sandbox.scale("web", 0)
    await eventually(lambda: len(soft_taints(sandbox)) == 4, "one untainted node in each zone")
    await sandbox.deploy("new", 4, "100m", **spread("new", ZONE, whenUnsatisfiable="ScheduleAnyway"))
    pods = await sandbox.wait_for_pods("new", 4)
    assert [labels_of(sandbox.world.nodes.get(name))[ZONE] for name in homes(pods)].count("a") == 2


@pytest.mark.long
async def test_a_stream_of_pods_gets_a_machine_with_room_for_the_next(sandbox, start_daemon):
    """It takes pods in three different minutes to make a stream."""
    [first] = await node_names(sandbox, "large", 1, cpu=16, gib=64, price=3)
    await sandbox.add_pool("small", reserved=WHOLE)
    for minute in range(3):
        for number in range(5):
            await pin(sandbox, f"job-{minute}-{number}", first, "1")
        last = (await sandbox.wait_for_pods(f"job-{minute}-4", 1))[0]
        over = (parse_time(last["metadata"]["creationTimestamp"]) + 60) * (minute < 2)
        await eventually(lambda over=over: running_clock().now() >= over, "the next minute", timeout=90)
    await start_daemon(*QUICK)
    await sandbox.deploy("next", 1, "2")
    await sandbox.wait_for_pods("next", 1)
    assert sandbox.sizes() == {"large": 2, "small": 0}
