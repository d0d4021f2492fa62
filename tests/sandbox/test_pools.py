"""Whole pools in the stand-in: freezes, rollouts, outages and Gardener's hand."""

import pytest

from autoscaler.kube.client import ApiError, Client
from autoscaler.model import kinds
from autoscaler.model.kinds import annotations_of, condition_of, labels_of
from autoscaler.model.nodes import has_taint
from autoscaler.providers.mcm.kinds import MACHINE_DEPLOYMENT
from autoscaler.sandbox import builders, gardener
from autoscaler.sandbox.mcm.stand_ins import MCM
from autoscaler.sandbox.mcm.terms import SCALE_DOWN_DISABLED, is_frozen, phase_of, replicas_of
from tests.support import eventually, name_of, settled

OLD_NODE_TAINT = "deployment.machine.sapcloud.io/prefer-no-schedule"


def set_sizes(sandbox):
    return sorted(map(replicas_of, sandbox.world.sets.all()))


async def test_terminating_machines_freeze_a_pool_and_a_frozen_pool_creates_nothing(sandbox):
    await sandbox.add_pool("p", replicas=4, surge=1)
    await sandbox.set_fault("p", "slow-delete=1h")
    await sandbox.patch_pool("p", {"spec": {"replicas": 0}})
    await eventually(lambda: set(map(phase_of, sandbox.machines())) == {"Terminating"})
    sandbox.advance(61)
    await eventually(lambda: condition_of(sandbox.world.pools.get("p"), "Frozen"))
    assert all(map(is_frozen, [*sandbox.world.pools.all(), *sandbox.world.sets.all()]))

    await sandbox.patch_pool("p", {"spec": {"replicas": 1}})
    await settled(sandbox)
    assert len(sandbox.history.created) == 4
    await sandbox.patch_pool("p", {"spec": {"replicas": 2}})
    sandbox.advance(61)
    await eventually(lambda: len(sandbox.history.created) == 6)


async def test_a_rollout_surges_marks_all_nodes_and_cleans_up(sandbox):
    await sandbox.add_pool("p", replicas=2, surge=1)
    old = set(map(name_of, sandbox.nodes()))
    await sandbox.set_fault("p", "stuck-taint")
    await gardener.roll(sandbox, "p", instanceType="newer")

    def marked():
        return [node for node in sandbox.nodes() if set(SCALE_DOWN_DISABLED) <= set(annotations_of(node))]

    await eventually(lambda: len(marked()) == 3)
    assert {name_of(node) for node in marked() if has_taint(node, OLD_NODE_TAINT)} == old
    assert set_sizes(sandbox) == [1, 2]
    status = (await sandbox.pool("p"))["status"]
    assert (status["replicas"], status["updatedReplicas"]) == (3, 1)
    assert not sandbox.history.deleted

    await sandbox.set_fault("p", "")
    await eventually(lambda: set_sizes(sandbox) == [2] and not marked())
    assert [labels_of(node)["node.kubernetes.io/instance-type"] for node in sandbox.nodes()] == ["newer"] * 2
    assert condition_of(await sandbox.pool("p"), "Progressing")["reason"] == "NewMachineSetAvailable"


async def test_a_decrease_during_a_rollout_is_shared_and_an_increase_is_not(sandbox):
    await sandbox.add_pool("p", replicas=6, surge=3)
    await sandbox.set_fault("p", "never-join")
    await gardener.roll(sandbox, "p")
    await eventually(lambda: set_sizes(sandbox) == [3, 6])
    await sandbox.patch_pool("p", {"spec": {"replicas": 3}})
    # In proportion, to 2 and 4; the rollout then trades the old set's spare machine for a new one.
    await eventually(lambda: {record.phase == "Running" for record in sandbox.history.deleted} == {True, False})
    await eventually(lambda: set_sizes(sandbox) == [3, 3])
    await sandbox.patch_pool("p", {"spec": {"replicas": 5}})
    await eventually(lambda: set_sizes(sandbox) == [3, 5])


async def test_a_new_node_template_reaches_live_nodes_without_a_rollout(sandbox):
    await sandbox.add_pool("p", replicas=1, labels={"old": "1"}, taints=[builders.GPU_TAINT])
    template = {"metadata": {"labels": {"old": None, "new": "1"}}, "spec": {"taints": None}}
    await sandbox.patch_pool("p", {"spec": {"template": {"spec": {"nodeTemplate": template}}}})
    await eventually(lambda: "new" in labels_of(sandbox.nodes()[0]))
    assert "old" not in labels_of(sandbox.nodes()[0])
    assert "taints" not in sandbox.nodes()[0]["spec"]
    assert len(sandbox.history.created) == 1


async def test_nothing_moves_while_mcm_is_down_and_it_catches_up(sandbox):
    await sandbox.add_pool("p")
    await sandbox.stop_mcm()
    assert "availableReplicas" not in (await sandbox.control.get(kinds.DEPLOYMENT, sandbox.namespace, MCM))["status"]
    await sandbox.patch_pool("p", {"spec": {"replicas": 2}})
    await settled(sandbox)
    assert not sandbox.machines()
    await sandbox.start_mcm()
    await sandbox.wait_for_pool("p", 2)


async def test_gardener_clamps_hibernates_wakes_and_deletes(sandbox):
    await sandbox.add_pool("p", replicas=3)
    for limits, hibernate, size in [((1, 5), False, 3), ((1, 2), False, 2), ((1, 2), True, 0), ((1, 2), False, 1)]:
        await gardener.reconcile(sandbox, {"p": limits}, hibernate=hibernate)
        assert sandbox.sizes() == {"p": size}
        await sandbox.wait_for_pool("p", size)
    await sandbox.control.delete(MACHINE_DEPLOYMENT, sandbox.namespace, "p")
    await eventually(lambda: not sandbox.sizes())
    assert not await sandbox.target.list(kinds.NODE)


async def test_gardeners_role_is_as_narrow_as_the_real_one(sandbox):
    await sandbox.add_pool("p", replicas=1)
    [node] = sandbox.nodes()
    target_config, control_config = await gardener.kubeconfigs(sandbox)
    async with Client.connect(target_config) as target, Client.connect(control_config) as control:
        await target.update(kinds.NODE, await target.get(kinds.NODE, None, name_of(node)))
        await control.patch(MACHINE_DEPLOYMENT, sandbox.namespace, "p", {"spec": {"replicas": 2}})
        for refused in (
            target.patch(kinds.NODE, None, name_of(node), {}),
            target.list(kinds.LIMIT_RANGE),
            target.get(kinds.LEASE, "kube-system", "another"),
            control.patch(MACHINE_DEPLOYMENT, sandbox.namespace, "p", {}, subresource="scale"),
        ):
            with pytest.raises(ApiError, match="403"):
                await refused


async def test_one_malformed_pool_does_not_stop_the_others(sandbox):
    _, no_class = builders.pool("no-class", replicas=1)
    del no_class["spec"]["template"]["spec"]["class"]
    _, wrong_shape = builders.pool("wrong-shape", replicas=1, surge=["one"])
    await sandbox.apply(no_class, wrong_shape)
    await sandbox.add_pool("p", replicas=1, fault="no-such-fault")
    await sandbox.wait_for_pool("p", 1)
    assert [record.pool for record in sandbox.history.created] == ["p"]
    for step in sandbox.steps.all:
        assert all("wrong-shape" in crash for crash in step.crashes)
        step.crashes.clear()


async def test_it_goes_on_after_a_restart_of_the_api_server(sandbox):
    await sandbox.add_pool("p", replicas=1)
    await sandbox.restart_api()
    await sandbox.patch_pool("p", {"spec": {"replicas": 2}})
    await sandbox.deploy("web", 2, cpu="3")
    await sandbox.wait_for_pods("web", 2)
    assert (len(sandbox.history.created), len(sandbox.history.deleted)) == (2, 0)
