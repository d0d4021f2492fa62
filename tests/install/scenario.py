"""The end-to-end check that every way of installing must pass. It needs none of the daemon's timers shortened."""

from autoscaler.model import kinds
from autoscaler.model.nodes import REMOVE_ANNOTATION
from tests.support import eventually, name_of


async def grow_and_shrink(sandbox):
    """Expects a managed, empty pool `p` of four-core machines."""
    await sandbox.deploy("big", 2, "2500m")
    await sandbox.wait_for_pods("big", 2)
    assert sandbox.sizes()["p"] == 2
    await sandbox.wait_for_pool("p", 2)

    # The younger node goes, and has a pod to lose: a bare decrement would take the older one.
    older, younger = map(name_of, sandbox.nodes("p"))
    await sandbox.deploy("web", 2, "1200m")
    assert {pod["spec"]["nodeName"] for pod in await sandbox.wait_for_pods("web", 2)} == {older, younger}
    await sandbox.scale("big", 0)
    await sandbox.wait_for_pods("big", 0)
    await sandbox.target.patch(kinds.NODE, None, younger, {"metadata": {"annotations": {REMOVE_ANNOTATION: "true"}}})
    await sandbox.wait_for_pool("p", 1)
    assert [(record.node, record.pods) for record in sandbox.history.deleted if record.pool == "p"] == [(younger, ())]
    assert {pod["spec"]["nodeName"] for pod in await sandbox.wait_for_pods("web", 2)} == {older}
    assert sandbox.sizes()["p"] == 1

    async def reported():
        return {"TriggeredScaleUp", "ScaleDown"} <= {
            event["reason"] for event in await sandbox.target.list(kinds.EVENT)
        }

    await eventually(reported, "cluster-autoscaler's events")
