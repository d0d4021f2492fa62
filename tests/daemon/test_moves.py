"""A move disrupts a workload no more than its own rollout would, and ends when the successor is ready."""

import pytest

from autoscaler.model import kinds
from autoscaler.model.kinds import PREFIX, annotations_of, controller_of, key_of
from autoscaler.model.marks import DETACHED, TEMPLATE_HASH
from autoscaler.sandbox import gardener
from autoscaler.sandbox.builders import make, pod_template, workload
from autoscaler.sandbox.faults import FAULT
from tests.daemon.harness import (
    SHRINK,
    budget,
    deleted_nodes,
    deploy_on,
    kept_for,
    logged,
    node_names,
    pin,
    ready,
    renewals,
    resizes,
    tidy,
    watch_fewest_ready,
)
from tests.support import eventually, sample, shadowscale

SLOW = {FAULT: "slow-start=2s"}


async def victim_with(sandbox, **apps):
    """Each app is a count of slow pods and their annotations, on a node that can go."""
    home, victim = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    for app, (count, notes) in apps.items():
        await deploy_on(sandbox, app, victim, count, "100m", annotations=SLOW | notes)
    await eventually(lambda: all(ready(sandbox, app) == count for app, (count, _) in apps.items()))
    sandbox.history.clear()
    return home, victim


def detached(sandbox):
    return [pod for pod in sandbox.pods() if DETACHED in annotations_of(pod)]


async def test_each_workload_keeps_as_many_ready_pods_as_in_a_rollout_and_a_single_replica_its_one(
    sandbox, start_daemon
):
    _, victim = await victim_with(sandbox, solo=(1, {}), web=(8, {}), api=(8, {}), shy=(2, {PREFIX + "surge": "false"}))
    await budget(sandbox, "api", maxUnavailable=1)
    fewest = watch_fewest_ready(sandbox, "solo", "web", "api", "shy")
    daemon = await start_daemon(*SHRINK)
    await eventually(lambda: sandbox.history.deleted)
    assert {app: ready(sandbox, app) for app in fewest} == {"solo": 1, "web": 8, "api": 8, "shy": 2}
    await tidy(sandbox)
    assert fewest == {"solo": 1, "web": 6, "api": 7, "shy": 1}
    assert (deleted_nodes(sandbox), len(sandbox.history.evictions)) == ([victim], 19)
    assert len(logged(daemon, "detached")) == 1


async def test_under_gardeners_role_one_pod_goes_at_a_time_even_a_single_replica(sandbox, start_daemon):
    _, victim = await victim_with(sandbox, solo=(1, {}), web=(4, {}))
    fewest = watch_fewest_ready(sandbox, "solo", "web")
    target, control = await gardener.kubeconfigs(sandbox)
    daemon = await start_daemon(*SHRINK, target=target, control=control)
    await sandbox.wait_for_pool("p", 1)
    assert (fewest, deleted_nodes(sandbox)) == ({"solo": 0, "web": 3}, [victim])
    assert not logged(daemon, "failed")


async def test_a_stateful_set_moves_one_pod_at_a_time(sandbox, start_daemon):
    home, victim = await node_names(sandbox, "p", 2)
    await pin(sandbox, "full", home, "4")
    stateful = workload(kinds.STATEFUL_SET, pod_template("db", "100m", annotations=SLOW), 3)
    await sandbox.apply(stateful | {"spec": stateful["spec"] | {"podManagementPolicy": "Parallel"}})
    await eventually(lambda: ready(sandbox, "db") == 3)
    await pin(sandbox, "precious", home, "0")
    await sandbox.target.delete(kinds.POD, "default", "full")
    fewest = watch_fewest_ready(sandbox, "db")
    await start_daemon(*SHRINK)
    await sandbox.wait_for_pool("p", 1)
    assert (fewest, ready(sandbox, "db"), deleted_nodes(sandbox)) == ({"db": 2}, 3, [victim])


async def test_a_pod_that_a_budget_pins_moves_only_if_it_has_opted_in(sandbox, start_daemon):
    _, victim = await victim_with(sandbox, solo=(1, {}))
    await budget(sandbox, "solo", minAvailable=1)
    fewest = watch_fewest_ready(sandbox, "solo")
    daemon = await start_daemon(*SHRINK)
    await kept_for(daemon, victim, "NotEnoughPdb")
    note = {"metadata": {"annotations": {PREFIX + "surge": "true"}}}
    await sandbox.target.patch(kinds.POD, "default", sandbox.pods("solo")[0]["metadata"]["name"], note)
    await sandbox.wait_for_pool("p", 1)
    assert (fewest, deleted_nodes(sandbox)) == ({"solo": 1}, [victim])


@pytest.mark.or_virtual
@pytest.mark.parametrize("obstacle", sample(["quota", "service", "network policy"], quick=[0, 1]))
async def test_a_pod_is_evicted_first_where_two_cannot_run_or_its_hash_is_selected(sandbox, start_daemon, obstacle):
    await victim_with(sandbox, solo=(1, {}))
    selector = {TEMPLATE_HASH: sandbox.pods("solo")[0]["metadata"]["labels"][TEMPLATE_HASH]}
    kind, spec = {
        "quota": (kinds.QUOTA, {"hard": {"requests.cpu": "250m"}}),
        "service": (kinds.SERVICE, {"selector": selector, "ports": [{"port": 80}]}),
        "network policy": (
            kinds.NETWORK_POLICY,
            {"podSelector": {}, "ingress": [{"from": [{"podSelector": {"matchLabels": selector}}]}]},
        ),
    }[obstacle]
    await sandbox.apply(make(kind, "it", "default", spec=spec))
    daemon = await start_daemon(*SHRINK)
    await sandbox.wait_for_pool("p", 1)
    assert (len(sandbox.history.evictions), logged(daemon, "detached")) == (1, [])


async def test_a_successor_that_never_gets_ready_costs_nothing_and_the_old_pod_is_adopted_again(sandbox, start_daemon):
    await victim_with(sandbox, solo=(1, {}))
    [old] = sandbox.pods("solo")
    broken = {"spec": {"template": {"metadata": {"annotations": {FAULT: "not-ready"}}}}}
    await sandbox.target.patch(kinds.DEPLOYMENT, "default", "solo", {"spec": {"paused": True}})
    await sandbox.target.patch(kinds.REPLICA_SET, "default", controller_of(old)["name"], broken)
    daemon = await start_daemon(*SHRINK, "--max-pod-start-time=3s")
    [undone] = await eventually(lambda: logged(daemon, "drain undone"))
    assert "did not become ready in time" in undone["reason"]
    await tidy(sandbox)
    [kept] = await sandbox.wait_for_pods("solo", 1)
    assert (key_of(kept), controller_of(kept)) == (key_of(old), controller_of(old))
    await kept_for(daemon, old["spec"]["nodeName"], "BlockedByPod", "not tried again until that changes")
    assert (resizes(sandbox), sandbox.history.evictions) == ([], [])


@pytest.mark.parametrize("ending", ["stop", "cleanup", "cleanup without a ReplicaSet"])
async def test_no_pod_stays_detached(sandbox, start_daemon, ending):
    await victim_with(sandbox, solo=(1, {}))
    await sandbox.target.patch(kinds.DEPLOYMENT, "default", "solo", {"spec": {"minReadySeconds": 300}})
    daemon = await start_daemon(*SHRINK, "--leader-elect-lease-duration=3s")
    await eventually(lambda: detached(sandbox) and ready(sandbox, "solo") == 2)
    await renewals(sandbox, 2)
    assert not sandbox.history.evictions
    if ending == "stop":
        await daemon.stop()
    else:
        daemon.kill()
        if ending != "cleanup":
            ownerless = {"metadata": {"ownerReferences": None}}  # As under a policy that does not let it keep one.
            await sandbox.target.patch(kinds.POD, "default", detached(sandbox)[0]["metadata"]["name"], ownerless)
            await sandbox.target.delete(kinds.DEPLOYMENT, "default", "solo")
            await eventually(lambda: sandbox.pods("solo") == detached(sandbox))
        assert (await shadowscale(sandbox, "cleanup")).returncode == 0
    left = await sandbox.wait_for_pods("solo", 0 if "without" in ending else 1)
    await eventually(lambda: all(map(controller_of, sandbox.pods("solo"))) and not detached(sandbox))
    assert len(sandbox.history.evictions) == 1 - len(left)


async def test_a_job_without_a_retry_keeps_its_node_and_one_with_retries_runs_on(sandbox, start_daemon):
    home, first, second = await node_names(sandbox, "p", 3)
    await pin(sandbox, "precious", home)
    for name, node, retries in (("last", first, 0), ("sturdy", second, 1)):
        prefer = {
            "weight": 100,
            "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]},
        }
        affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [prefer]}}
        template = pod_template(name, restartPolicy="Never", affinity=affinity)
        await sandbox.apply(make(kinds.JOB, name, "default", spec={"backoffLimit": retries, "template": template}))
        await sandbox.wait_for_pods(name, 1)
    daemon = await start_daemon(*SHRINK)
    await sandbox.wait_for_pool("p", 2)
    await kept_for(daemon, first, "UnfinishedJob", "would fail Job last")
    assert (deleted_nodes(sandbox), ready(sandbox, "sturdy"), ready(sandbox, "last")) == ([second], 1, 1)


async def test_a_window_that_cannot_be_read_stops_moves_but_not_the_removal_of_empty_nodes(sandbox, start_daemon):
    home, busy, empty = await node_names(sandbox, "p", 3, disruption_window="at night")
    await pin(sandbox, "precious", home)
    await deploy_on(sandbox, "web", busy)
    daemon = await start_daemon(*SHRINK)
    await kept_for(daemon, busy, "MovesNotAllowed", "'at' is not a day")
    await sandbox.wait_for_pool("p", 2)
    assert deleted_nodes(sandbox) == [empty]
    assert "disruption-window" in daemon.log
    await sandbox.patch_pool("p", {"metadata": {"annotations": {PREFIX + "disruption-window": "Mon-Sun"}}})
    await sandbox.wait_for_pool("p", 1)


async def test_an_evicted_pod_is_not_reattached_because_the_watch_lags(sandbox, relay, start_relayed):
    await victim_with(sandbox, web=(1, {}))

    async def lag(call):
        if call.scales and call.resource == "pods/eviction":
            relay.silence_open_watches()

    def pod_writes():
        """Unlike `relay.writes`, also those that failed: the pod may be gone already."""
        return [call.resource for call in relay.calls if call.scales and call.resource.startswith("pods")]

    relay.before = lag
    daemon = await start_relayed(*SHRINK)
    await eventually(lambda: any(entry["phase"] == "emptying" for entry in logged(daemon, "drain progressed")))
    await renewals(sandbox, 2)
    assert pod_writes() == ["pods", "pods/eviction"]
