"""The daemon takes from a workload no more than a move may cost it."""

from autoscaler.model import kinds
from autoscaler.model.kinds import PREFIX
from autoscaler.sandbox.builders import make
from tests.daemon.harness import SHRINK, deleted_nodes, deploy_on, kept_for, node_names, pin, ready, tidy
from tests.support import eventually, shadowscale


async def disk(sandbox, name):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    await sandbox.apply(make(kinds.CLAIM, name, "default", spec=spec))
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}


async def test_a_busy_nodes_single_replica_a_gang_and_the_pods_of_one_disk_stay(sandbox, start_daemon):
    home, busy, light, shared, gang = await node_names(sandbox, "p", 5)
    await pin(sandbox, "precious", home)
    await deploy_on(sandbox, "db", busy, 1, "2", **await disk(sandbox, "db"))
    await deploy_on(sandbox, "wiki", light, 1, "500m", **await disk(sandbox, "wiki"))
    await deploy_on(sandbox, "files", shared, 2, "100m", **await disk(sandbox, "files"))
    await deploy_on(sandbox, "train", gang, 2, "100m", annotations={PREFIX + "all-or-nothing": "true"})
    answer = await shadowscale(sandbox, "explain", "node", light)
    assert "That means a gap in service for default/wiki-" in answer.stdout
    sandbox.history.clear()
    daemon = await start_daemon(*SHRINK)
    await sandbox.wait_for_pool("p", 4)
    for node, code in ((busy, "WouldLeaveGap"), (shared, "SharedDisk"), (gang, "RunningGang")):
        await kept_for(daemon, node, code)
    assert (deleted_nodes(sandbox), len(sandbox.history.evictions)) == ([light], 1)


async def test_two_replicas_that_return_to_spot_get_a_node_each(sandbox, start_daemon):
    await node_names(sandbox, "steady", 2)
    await sandbox.deploy("db", 2, "3")
    await eventually(lambda: ready(sandbox, "db") == 2)
    await sandbox.add_pool("spot", cpu=16, gib=64, price=0.3, capacity_type="spot")
    sandbox.history.clear()
    daemon = await start_daemon(*SHRINK)
    await sandbox.wait_for_pool("steady", 0)
    await tidy(sandbox)
    homes = {pod["spec"]["nodeName"] for pod in sandbox.pods("db")}
    assert (len(homes), len(sandbox.history.evictions)) == (2, 2)
    for node in homes:
        await kept_for(daemon, node, "WouldGatherWorkload")
