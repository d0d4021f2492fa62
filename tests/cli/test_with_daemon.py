"""Recommend-only mode, `compare` and `explain`, beside a daemon on the sandbox."""

import json
import re
import time

import pytest

from autoscaler.kube.client import ApiError, Client
from autoscaler.model import kinds
from autoscaler.model.kinds import annotations_of
from autoscaler.model.times import format_time, parse_time
from autoscaler.providers.mcm.kinds import MACHINE_DEPLOYMENT
from autoscaler.sandbox.builders import make
from autoscaler.sandbox.daemon_process import SHADOWSCALE
from tests.daemon.harness import logged
from tests.support import eventually, execute, name_of, shadowscale

BRISK = ("--scan-interval=500ms", "--batch-window=200ms", "--scale-down-delay-after-add=0s")


async def published(daemon, test):
    async def matching():
        status, body = await daemon.get("/plan")
        return status == 200 and test(plan := json.loads(body)) and plan

    return await eventually(matching, "the plan")


async def explain(sandbox, *args):
    done = await shadowscale(sandbox, "explain", *args)
    assert done.returncode == 0, done.stderr
    return done.stdout


async def test_recommend_only_beside_another_autoscaler_and_the_known_difference(sandbox, start_daemon, tmp_path):
    await sandbox.add_pool("small", cpu=4, price=1)
    await sandbox.add_pool("large", cpu=8, gib=32, price=2.5)
    lease = {
        "holderIdentity": "ca",
        "leaseDurationSeconds": 3600,
        "renewTime": format_time(time.time())[:-1] + ".000000Z",
    }
    await sandbox.apply(make(kinds.LEASE, "cluster-autoscaler", "kube-system", spec=lease))
    reader = await sandbox.grant(
        "reader", {None: [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch"]}]}
    )
    flags = "--recommend-only", f"--state-dir={tmp_path}", *BRISK
    daemon = await start_daemon(*flags, target=reader, control=reader)

    await sandbox.deploy("web", 4, "3")
    await sandbox.deploy("huge", 1, "99")
    plan = await published(daemon, lambda plan: len(plan["create"]) == 4 and plan["unplaced"])
    assert [plan["pools"]["small"][field] for field in ("observed", "target")] == [0, 4]
    assert time.time() < parse_time(plan["expires"]) <= time.time() + 60
    assert await daemon.metric("shadowscale_planned_machines", node_group="small") == 4
    assert sandbox.sizes() == {"small": 0, "large": 0}

    for replicas in (1, 3):  # The other autoscaler takes two steps, and buys one machine too many.
        await sandbox.patch_pool("large", {"spec": {"replicas": replicas}})
        await published(daemon, lambda plan, replicas=replicas: plan["pools"]["large"]["observed"] == replicas)
    await sandbox.wait_for_pods("web", 4)
    await published(daemon, lambda plan: not plan["create"] and not plan["placements"])
    over_http = await execute(*SHADOWSCALE, "compare", f"--address={daemon.url}")
    assert await daemon.stop() == 0
    assert "forbidden" not in daemon.log and '"error"' not in daemon.log

    result = json.loads((await execute(*SHADOWSCALE, "compare", f"--state-dir={tmp_path}", "-ojson")).stdout)
    assert any("+" in entry["changes"] for entry in logged(daemon, "recommended"))
    theirs, ours = result["observed"], result["recommended"]
    assert (theirs["machinesAdded"], theirs["priceAdded"], ours["machinesAdded"], ours["priceAdded"]) == (3, 7.5, 4, 4)
    assert ours["medianSecondsToDecide"] <= theirs["medianSecondsToDecide"]
    assert (theirs["last"]["pending"], ours["last"]["pending"]) == (1, 1)
    assert re.search(r"OTHER \(OBSERVED\) +SHADOWSCALE \(ESTIMATED\)", over_http.stdout)
    assert re.search(r"their price per hour +7.50 +4.00 +-3.50", over_http.stdout)
    assert re.search(r"grow +large \+3 +small \+4", over_http.stdout)


async def test_a_published_plan_applies_once_and_is_withheld_while_the_cache_is_stale(sandbox, start_daemon):
    await sandbox.add_pool("p")
    daemon = await start_daemon("--recommend-only", *BRISK)
    await sandbox.deploy("web", 1, "3")
    pool = (await published(daemon, lambda plan: plan["create"]))["pools"]["p"]
    patch = {"metadata": {"resourceVersion": pool["resourceVersion"]}, "spec": {"replicas": pool["target"]}}
    async with Client.connect(sandbox.plane.control.kubeconfig) as client:
        await client.patch(MACHINE_DEPLOYMENT, sandbox.namespace, "p", patch)
        with pytest.raises(ApiError, match="409"):
            await client.patch(MACHINE_DEPLOYMENT, sandbox.namespace, "p", patch)
    await sandbox.wait_for_pods("web", 1)

    async def withheld():
        return (await daemon.get("/plan"))[0] == 503

    sandbox.plane.stop_api()
    await eventually(withheld)
    await sandbox.restart_api()
    await published(daemon, lambda plan: not plan["create"])


async def test_one_id_tells_why_a_node_came_stays_and_went(sandbox, start_daemon, tmp_path):
    await sandbox.add_pool("p")
    daemon = await start_daemon(f"--state-dir={tmp_path}", "--node-delete-delay-after-taint=200ms", *BRISK)
    await sandbox.deploy("web", 1, "3")
    [pod] = map(name_of, await sandbox.wait_for_pods("web", 1))
    [node], [machine] = map(name_of, sandbox.nodes("p")), map(name_of, sandbox.machines("p"))
    plan = await eventually(lambda: annotations_of(sandbox.nodes("p")[0]).get("shadowscale.dev/plan"))
    assert annotations_of(sandbox.machines("p")[0])["shadowscale.dev/plan"] == plan
    events = await sandbox.target.list(kinds.EVENT, "default", field_selector="reason=TriggeredScaleUp")
    assert [(event["involvedObject"]["name"], plan in event["message"]) for event in events] == [(pod, True)]

    await sandbox.scale("web", 0)
    await published(daemon, lambda plan: plan["kept"].get(node, {}).get("reason") == "NotUnneededLongEnough")
    staying = await explain(sandbox, "node", machine, f"--address={daemon.url}")
    assert f"Bought by plan {plan}" in staying and "it stays. NotUnneededLongEnough" in staying
    assert "Recent decisions" in (await daemon.get("/"))[1] and f'"Bought","{plan}"' in (await daemon.get("/"))[1]

    await daemon.stop()
    daemon = await start_daemon(
        f"--state-dir={tmp_path}", "--scale-down-unneeded-time=1s", "--node-delete-delay-after-taint=200ms", *BRISK
    )
    await sandbox.wait_for_pool("p", 0)
    gone = await explain(sandbox, "node", node, f"--address={daemon.url}")
    assert "is no longer there" in gone and "because it was empty" in gone
    assert re.search(f"plan {plan} +ordered 1 machine in pool p for default/{pod}", gone)
    assert f"plan {plan}" in await explain(sandbox, "pod", pod, f"--state-dir={tmp_path}")
