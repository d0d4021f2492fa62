"""The daemon evicts no pod whose successor would find no room."""

import pytest

from autoscaler.model import kinds
from autoscaler.sandbox.builders import make, pod_template, workload
from tests.daemon.harness import SHRINK, deleted_nodes, deploy_on, kept_for, node_names, pin
from tests.support import eventually


async def test_a_pod_that_never_preempts_stays_until_the_expendable_pod_has_left_its_room(sandbox, start_daemon):
    """Evicted any sooner, it would wait, come back to the node that it left, and be evicted again."""
    await sandbox.apply(make(kinds.PRIORITY_CLASS, "expendable", value=-99))
    await sandbox.apply(make(kinds.PRIORITY_CLASS, "patient", value=0, preemptionPolicy="Never"))
    home, other = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home, "1")
    await deploy_on(sandbox, "filler", home, cpu="3", priorityClassName="expendable")
    (before,) = await deploy_on(sandbox, "patient", other, cpu="2", priorityClassName="patient")
    sandbox.history.clear()

    daemon = await start_daemon(*SHRINK)
    await kept_for(daemon, other, "NoPlaceToMovePods", "pod default/patient")
    assert [pod["metadata"]["uid"] for pod in sandbox.pods("patient")] == [before["metadata"]["uid"]]

    await sandbox.scale("filler", 0)
    await sandbox.wait_for_pool("p", 1)
    (after,) = await sandbox.wait_for_pods("patient", 1)
    assert (after["spec"]["nodeName"], deleted_nodes(sandbox)) == (home, [other])


@pytest.mark.exhaustive
async def test_a_pod_below_the_partition_is_not_evicted_for_room_that_only_the_new_template_could_use(
    sandbox, start_daemon
):
    home, other = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home, "1")
    for node, partition in ((other, 0), (home, 1)):
        database = workload(kinds.STATEFUL_SET, pod_template("db", "500m", nodeSelector={kinds.HOST: node}), 2)
        database["spec"]["updateStrategy"] = {"rollingUpdate": {"partition": partition}}
        await sandbox.apply(database)
        await eventually(lambda node=node: node in [pod["spec"].get("nodeName") for pod in sandbox.pods("db")])
        before = await sandbox.wait_for_pods("db", 2)

    await kept_for(await start_daemon(*SHRINK), other, "NoPlaceToMovePods", "pod default/db-0")
    assert {pod["metadata"]["uid"] for pod in sandbox.pods("db")} == {pod["metadata"]["uid"] for pod in before}
