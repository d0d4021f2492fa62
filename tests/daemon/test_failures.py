"""When the cloud does not deliver, pods are served elsewhere at once, and nothing is bought without end."""

import pytest

from autoscaler.model import kinds
from autoscaler.model.kinds import GPU
from autoscaler.model.times import parse_time
from autoscaler.sandbox import gardener
from tests.daemon.harness import (
    QUICK,
    deleted_nodes,
    events,
    keeps_every_node,
    left_pending,
    logged,
    node_names,
    pin,
    pool_state,
    refused,
    resizes,
    tidy,
)
from tests.support import eventually, name_of, sample


async def test_a_stock_out_is_served_by_another_pool_and_remembered_over_a_restart(sandbox, start_daemon):
    [old] = await node_names(sandbox, "cheap", 1)
    await pin(sandbox, "precious", old, "4")
    await sandbox.set_fault("cheap", "stock-out")
    await sandbox.add_pool("same-stock", price=1.1)
    await sandbox.add_pool("other-zone", zone="b", price=2)
    await sandbox.deploy("web", 2, "3")
    await refused(sandbox, "web", 2)
    daemon = await start_daemon(*QUICK)
    await sandbox.wait_for_pods("web", 2)  # With the default timeouts of 20 minutes.
    await sandbox.wait_for_pool("cheap", 1)
    await sandbox.wait_for_pool("same-stock", 0)
    await tidy(sandbox)
    assert sandbox.sizes() == {"cheap": 1, "same-stock": 0, "other-zone": 2}
    assert deleted_nodes(sandbox) == [""] * 4  # The pool of the same stock had to find out for itself.
    told = [event for event in await events(sandbox, "FailedScaleUp", "Pod") if "pool cheap" in event["message"]]
    assert sorted(event["involvedObject"]["name"] for event in told) == sorted(map(name_of, sandbox.pods("web")))
    assert all("ResourceExhausted: Cloud provider message" in event["message"] for event in told)
    backoff = (await pool_state(sandbox, "cheap"))["backoff"]
    assert backoff["failures"] == 1
    assert 239 < backoff["until"] - backoff["at"] < 301

    assert await daemon.stop() == 0
    sandbox.history.clear()
    await start_daemon(*QUICK)
    await sandbox.scale("web", 3)
    await sandbox.wait_for_pods("web", 3)
    assert resizes(sandbox) == [("other-zone", 2, 3)]


@pytest.mark.or_virtual
@pytest.mark.parametrize("fault", sample(["quota=0", "init-error"], quick=[1]), ids=["sold-out spot", "bad image"])
async def test_a_pool_that_fails_falls_back_to_its_twin_of_the_same_type_and_zone(sandbox, start_daemon, fault):
    await sandbox.add_pool("cheap", price=0.3, fault=fault)
    await sandbox.add_pool("twin")
    await sandbox.deploy("web", 1, "3")
    daemon = await start_daemon(*QUICK)
    await eventually(lambda: sandbox.machines("cheap") or logged(daemon, "backed off"))
    await sandbox.wait_for_pods("web", 1, timeout=120)
    await sandbox.wait_for_pool("cheap", 0)
    assert sandbox.sizes() == {"cheap": 0, "twin": 1}
    [backoff] = logged(daemon, "backed off")
    assert parse_time(backoff["until"]) > parse_time(backoff["time"])


@pytest.mark.or_virtual
@pytest.mark.exhaustive
async def test_a_quota_of_one_keeps_the_working_machine(sandbox, start_daemon):
    await sandbox.add_pool("cheap", fault="quota=1")
    await sandbox.add_pool("dear", zone="b", price=2)
    await sandbox.deploy("web", 3, "3")
    await refused(sandbox, "web", 3)
    await start_daemon(*QUICK)
    await sandbox.wait_for_pods("web", 3)
    await sandbox.wait_for_pool("cheap", 1)
    await tidy(sandbox)
    assert sandbox.sizes() == {"cheap": 1, "dear": 2}
    assert [record.phase for record in sandbox.history.deleted if record.node] == []


async def test_the_only_pool_is_tried_again_after_ever_longer_pauses(sandbox, start_daemon):
    await sandbox.add_pool("p", fault="internal")
    await sandbox.deploy("web", 1, "3")
    daemon = await start_daemon(*QUICK, "--initial-node-group-backoff-duration=2s")
    await eventually(lambda: len(logged(daemon, "withdrawn")) >= 2)
    backoff = (await pool_state(sandbox, "p"))["backoff"]
    await sandbox.set_fault("p", "")
    await sandbox.wait_for_pods("web", 1)
    assert backoff["failures"] >= 2
    assert backoff["until"] - backoff["at"] > 3
    assert sandbox.history.resizes[-1].at >= backoff["until"]
    assert max(resize.after for resize in sandbox.history.resizes) == 1


@pytest.mark.or_virtual
@pytest.mark.parametrize("fault", sample(["never-join", "stuck-taint"], quick=[0]))
async def test_a_machine_that_never_becomes_usable_is_withdrawn(sandbox, start_daemon, fault):
    patience = {"autoscaler.gardener.cloud/max-node-provision-time": "5s"}
    await sandbox.add_pool("cheap", fault=fault, annotations=patience)
    await sandbox.add_pool("dear", zone="b", price=2)
    await sandbox.deploy("web", 1, "3")
    await start_daemon(*QUICK)
    await sandbox.wait_for_pods("web", 1)
    await sandbox.wait_for_pool("cheap", 0)
    await tidy(sandbox)
    assert sorted(resizes(sandbox)) == [("cheap", 0, 1), ("cheap", 1, 0), ("dear", 0, 1)]
    assert await events(sandbox, "ScaleUpTimedOut")


async def test_gpus_that_appear_late_are_waited_for(sandbox, start_daemon):
    await sandbox.add_pool("gpu", gpus=1, fault="late-gpu=5s")
    await sandbox.deploy("train", 1, extra={GPU: "1"})
    daemon = await start_daemon(*QUICK, "--scale-down-unused-time=1s")
    await sandbox.wait_for_pods("train", 1)
    await tidy(sandbox)
    assert resizes(sandbox) == [("gpu", 0, 1)]
    assert not logged(daemon, "backed off")


async def test_nodes_smaller_than_their_template_are_bought_once(sandbox, start_daemon):
    await sandbox.add_pool("p", fault="small-node=0.5")
    await sandbox.deploy("web", 1, "3")
    daemon = await start_daemon(*QUICK, "--scale-down-unused-time=1s", "--node-delete-delay-after-taint=300ms")
    await eventually(lambda: logged(daemon, "removed"))
    await sandbox.wait_for_pool("p", 0)
    # With the node, the evidence is gone. Only the backoff keeps the pool from being tried again.
    await keeps_every_node(sandbox, daemon)
    await left_pending(daemon, "web", "backed off")
    assert resizes(sandbox) == [("p", 0, 1), ("p", 1, 0)]
    assert [entry["code"] for entry in logged(daemon, "backed off")] == ["Unused"]


async def test_a_stock_out_during_a_rollout_is_served_elsewhere_and_not_decremented(sandbox, start_daemon):
    [old] = await node_names(sandbox, "cheap", 1)
    await pin(sandbox, "precious", old, "4")
    await sandbox.add_pool("dear", zone="b", price=2)
    await sandbox.set_fault("cheap", "stock-out")
    await gardener.roll(sandbox, "cheap")
    await eventually(lambda: "CrashLoopBackOff" in str(sandbox.machines("cheap")))
    sandbox.history.clear()
    await sandbox.deploy("web", 1, "3")
    await start_daemon(*QUICK)
    await sandbox.wait_for_pods("web", 1)
    assert resizes(sandbox) == [("dear", 0, 1)]
    assert deleted_nodes(sandbox) == []


async def test_a_pool_that_may_not_be_written_does_not_hold_up_the_others(sandbox, start_daemon):
    await sandbox.add_pool("locked")
    await sandbox.add_pool("open", zone="b", price=2)
    rules = [
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": ["*"], "resources": ["machines"], "verbs": ["patch"]},
        {"apiGroups": ["*"], "resources": ["machinedeployments"], "verbs": ["patch"], "resourceNames": ["open"]},
    ]
    await sandbox.deploy("web", 1, "3")
    daemon = await start_daemon(*QUICK, control=await sandbox.grant("some-pools", {sandbox.namespace: rules}))
    await sandbox.wait_for_pods("web", 1)
    assert resizes(sandbox) == [("open", 0, 1)]
    assert '"locked" is forbidden' in logged(daemon, "a feature is off")[0]["cause"]


@pytest.mark.or_virtual
@pytest.mark.exhaustive
async def test_nodes_that_take_other_pods_but_never_the_one_they_were_for_end_the_buying(sandbox, start_daemon):
    await sandbox.add_pool("p")
    await sandbox.deploy("web", 1, "3")
    sandbox.timing.startup = 3600
    daemon = await start_daemon(*QUICK)

    async def spoil_each_new_node():
        for name in {name_of(node) for node in sandbox.nodes()} - set(map(name_of, sandbox.pods())):
            await pin(sandbox, name, name)
            theirs = {"key": f"example.com/{name}", "effect": "NoSchedule"}  # No template could learn it.
            await sandbox.target.patch(kinds.NODE, None, name, {"spec": {"taints": [theirs]}})
            await eventually(lambda: sandbox.pods(name))  # noqa: B023
        return logged(daemon, "backed off")

    [backoff] = await eventually(spoil_each_new_node)
    assert backoff["code"] == "Unused"
    assert sandbox.sizes()["p"] <= 2
