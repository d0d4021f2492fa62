"""Pending pods get exactly the machines that they need, and reach them."""

from collections import Counter

import pytest

from autoscaler.model import kinds
from autoscaler.model.kinds import ZONE, annotations_of, labels_of
from autoscaler.sandbox import gardener
from autoscaler.sandbox.mcm.world import STARTUP_TAINT
from benchmarks.paper import selector, spread
from tests.daemon.harness import (
    QUICK,
    SHRINK,
    WHOLE,
    deploy_on,
    deploy_tight_pack,
    events,
    logged,
    node_names,
    open_nodes,
    refused,
    renewals,
    resizes,
    run_tight_pack,
    tidy,
)
from tests.support import eventually, name_of, sample


async def test_a_tight_pack_runs_on_exactly_the_planned_machines_under_gardeners_role(sandbox, start_daemon):
    await deploy_tight_pack(sandbox)
    target, control = await gardener.kubeconfigs(sandbox)
    daemon = await start_daemon(*QUICK, target=target, control=control)
    await run_tight_pack(sandbox)
    await tidy(sandbox)
    assert resizes(sandbox) == [("p", 0, 5)]
    assert len(logged(daemon, "landed")) == 8
    assert not logged(daemon, "failed")

    [plan] = {entry["plan"] for entry in logged(daemon, "bought")}
    assert {annotations_of(obj)["shadowscale.dev/plan"] for obj in sandbox.machines() + sandbox.nodes()} == {plan}
    told = await events(sandbox, "TriggeredScaleUp", "Pod")
    assert sorted(event["involvedObject"]["name"] for event in told) == sorted(map(name_of, sandbox.pods()))
    assert {event["message"] for event in told} == {f"pod triggered scale-up: [{{p 0->5 (max: 10)}}] (plan {plan})"}
    assert len(await events(sandbox, "ScaledUpGroup", "ConfigMap")) == 1

    off = {entry["feature"]: entry["cause"] for entry in logged(daemon, "a feature is off")}
    assert off["default requests for daemons that have no pod yet"] == "may not watch limitranges"
    assert 'cannot patch resource "pods"' in off["the exact hand-over"]
    assert [len(entry["nodes"]) for entry in logged(daemon, "released")] == [5]
    assert not {"events", "moving pods to their planned nodes"} & off.keys()


async def test_without_nominations_the_same_pack_strands_pods_which_are_planned_again(sandbox, start_daemon):
    # The scheduler takes pods in any order, and a lucky one fits. So the small ones go first, and prefer each other.
    beside_small = {"topologyKey": kinds.HOST, "labelSelector": selector("small")}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": beside_small}]}
    early = {"tolerations": [STARTUP_TAINT], "affinity": {"podAffinity": preferred}}
    sandbox.timing.startup = 3600
    await deploy_tight_pack(sandbox, small=early)
    all_but_pods = [
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": ["*"], "resources": ["nodes", "leases", "events", "configmaps"], "verbs": ["create", "update"]},
    ]
    daemon = await start_daemon(
        *QUICK, "--hand-over=nominate", target=await sandbox.grant("no-nominations", {None: all_but_pods})
    )
    await sandbox.wait_for_pods("small", 3)
    open_nodes(sandbox)
    await run_tight_pack(sandbox)
    assert resizes(sandbox)[0] == ("p", 0, 5)
    assert sum(sandbox.sizes().values()) > 5
    [off] = logged(daemon, "a feature is off")
    assert off["feature"] == "moving pods to their planned nodes"
    assert "pods/status" in off["cause"]
    assert not logged(daemon, "held")


def pods_by_zone(sandbox):
    zones = {name_of(node): labels_of(node)[ZONE] for node in sandbox.nodes()}
    return Counter(zones[pod["spec"]["nodeName"]] for pod in sandbox.pods("web"))


@pytest.mark.or_virtual
@pytest.mark.parametrize("rule", sample([{}, {"minDomains": 3}], quick=[0]))
async def test_a_spread_whose_zones_arrive_at_different_times_is_bought_once(sandbox, start_daemon, rule):
    for zone, fault in (("a", ""), ("b", "slow-boot=3s"), ("c", "slow-boot=6s")):
        await sandbox.add_pool(zone, zone=zone, fault=fault)
    await sandbox.deploy("web", 6, "500m", **spread("web", **rule))
    await refused(sandbox, "web", 6)
    await start_daemon(*QUICK)
    await sandbox.wait_for_pods("web", 6)
    await tidy(sandbox)
    assert sorted(resizes(sandbox)) == [("a", 0, 1), ("b", 0, 1), ("c", 0, 1)]
    assert pods_by_zone(sandbox) == {"a": 2, "b": 2, "c": 2}


async def test_without_a_hold_a_machine_whose_pods_all_went_to_an_earlier_zone_is_released_early(sandbox, start_daemon):
    await sandbox.add_pool("a", zone="a")
    await sandbox.add_pool("b", zone="b", fault="slow-boot=8s")
    await sandbox.deploy("web", 4, "500m", **spread("web"))
    await refused(sandbox, "web", 4)
    daemon = await start_daemon(
        *QUICK, "--hand-over=nominate", "--scale-down-unused-time=1s", "--node-delete-delay-after-taint=300ms"
    )
    await sandbox.wait_for_pods("web", 4)
    assert pods_by_zone(sandbox) == {"a": 4}
    [removed] = await eventually(lambda: logged(daemon, "removed"))
    await tidy(sandbox)
    assert sorted(resizes(sandbox)) == [("a", 0, 1), ("b", 0, 1), ("b", 1, 0)]
    assert removed["never_used"]
    assert not logged(daemon, "backed off")


async def test_pods_that_come_while_machines_boot_share_their_room(sandbox, start_daemon):
    await sandbox.add_pool("p", reserved=WHOLE, fault="slow-boot=8s")
    await sandbox.add_pool("floor", zone="b", low=1, price=2, taints=[{"key": "other", "effect": "NoSchedule"}])
    await start_daemon(*QUICK)
    await sandbox.deploy("first", 1, "3")
    await eventually(lambda: sandbox.sizes()["p"])
    await sandbox.deploy("second", 1, "1")
    await sandbox.deploy("third", 1, "4")
    await sandbox.deploy("hopeless", 1, "64")
    for app in ("first", "second", "third"):
        await sandbox.wait_for_pods(app, 1)
    await tidy(sandbox)
    assert sandbox.sizes() == {"p": 2, "floor": 1}
    [event] = await events(sandbox, "NotTriggerScaleUp", "Pod")
    assert event["involvedObject"]["name"].startswith("hopeless")
    assert "Insufficient cpu" in event["message"]


async def test_a_purchase_whose_answer_is_lost_is_not_repeated(sandbox, relay, start_relayed):
    async def lose_the_answer(call):
        return call.scales and relay.writes() == ["machinedeployments 1"]

    relay.after = lose_the_answer
    await sandbox.add_pool("p")
    await sandbox.deploy("web", 1, "3")
    daemon = await start_relayed(*QUICK)
    await sandbox.wait_for_pods("web", 1)
    await tidy(sandbox)
    assert logged(daemon, "failed")[0]["activity"] == "growing"
    assert resizes(sandbox) == [("p", 0, 1)]


async def test_an_idle_daemon_plans_nothing_and_sends_only_watches_and_heartbeats(sandbox, relay, start_relayed):
    first, second = await node_names(sandbox, "p", 2)
    await deploy_on(sandbox, "web", first, cpu="3")
    await deploy_on(sandbox, "db", second, cpu="3")
    await sandbox.deploy("hopeless", 1, "64")
    daemon = await start_relayed(*SHRINK)
    await eventually(lambda: events(sandbox, "NotTriggerScaleUp"))

    async def at_rest():
        rounds = len(logged(daemon, "planned"))
        await renewals(sandbox, 2)
        return any(not entry["quick"] for entry in logged(daemon, "planned")) and rounds == len(
            logged(daemon, "planned")
        )

    await eventually(at_rest)
    rounds = len(logged(daemon, "planned"))
    relay.calls.clear()
    for beat in range(5):
        noise = {"metadata": {"annotations": {"example.com/beat": str(beat)}}}
        await sandbox.target.patch(kinds.NODE, None, first, noise)
        await sandbox.target.patch(kinds.POD, "default", name_of(sandbox.pods("web")[0]), noise)
    await renewals(sandbox, 2)
    assert len(logged(daemon, "planned")) == rounds
    assert "leases" in {call.resource for call in relay.calls if not call.watch} <= {"leases", "configmaps"}
    await sandbox.scale("hopeless", 0)
    await eventually(lambda: len(logged(daemon, "planned")) > rounds)
