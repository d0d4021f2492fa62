"""The daemon evicts no pod whose successor would find no room."""

from autoscaler.model import kinds
from autoscaler.sandbox.builders import make
from tests.daemon.harness import SHRINK, deleted_nodes, deploy_on, kept_for, node_names, pin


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
