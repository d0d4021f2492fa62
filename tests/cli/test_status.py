"""`status`, `pause`, `resume` and `explain` need only the cluster's kubeconfig."""

import json
import re
import time

import pytest

from autoscaler.cli import pause
from autoscaler.model import kinds
from autoscaler.model.errors import ClusterError
from autoscaler.model.marks import DRAIN_TAINT
from autoscaler.model.nodes import has_taint
from autoscaler.model.options import Paused
from autoscaler.model.times import format_time
from autoscaler.sandbox.builders import make
from autoscaler.version import VERSION
from tests.cli.kubelet import daemons_in_pods
from tests.daemon.harness import QUICK, SHRINK, deploy_on, left_pending, logged, node_names, pin, published, resizes
from tests.support import SHADOWSCALE, eventually, execute

STATUS, SETTINGS = ("kube-system", "cluster-autoscaler-status"), ("kube-system", "shadowscale")
ESCAPE = "\x1b[2J"


async def run(sandbox, *args):
    return await execute(*SHADOWSCALE, *args, env={"KUBECONFIG": str(sandbox.plane.target.kubeconfig)})


async def stored(sandbox):
    found = await sandbox.target.list(kinds.CONFIG_MAP, STATUS[0], field_selector=f"metadata.name={STATUS[1]}")
    return json.loads(found[0]["data"].get("shadowscale", "{}")) if found else {}


async def stored_with(sandbox, test):
    async def matching():
        return (seen := await stored(sandbox)) and test(seen) and seen

    return await eventually(matching, "the published status")


async def test_it_shows_pending_pods_machines_backoffs_and_settings_with_their_sources(sandbox, start_daemon):
    await sandbox.add_pool("cheap", fault="stock-out", gib=20)
    await sandbox.add_pool("dear", price=2, fault="never-join")
    await sandbox.apply(make(kinds.CONFIG_MAP, SETTINGS[1], SETTINGS[0], data={"max-price-total": "4.5"}))
    daemon = await start_daemon(*QUICK, "--max-drain-parallelism=3")
    await sandbox.deploy("web", 3, "3")
    await sandbox.deploy("huge", 1, "99")
    reasons = {"MachineOnItsWay": 2, "Unschedulable": 1, "LimitReached": 1}
    await stored_with(
        sandbox,
        lambda seen: seen["backoffs"] and {each["reason"]: each["count"] for each in seen["pending"]} == reasons,
    )

    done = await run(sandbox, "status")
    assert (done.returncode, done.stderr) == (0, "")
    leader = (await sandbox.target.get(kinds.LEASE, "kube-system", "cluster-autoscaler"))["spec"]["holderIdentity"]
    for line in (
        rf"shadowscale {VERSION} is led by {leader}",
        r"Price per hour: 4.00",
        r"Brakes and pauses: none",
        r"2 +MachineOnItsWay +in pool dear \(default/web-",
        r"1 +LimitReached .*max-price-total.* ConfigMap",
        r"Unschedulable: The pod fits on no pool's machine",
        r"dear +2 +ordered at 20",
        r"BackedOff .*cheap.*ResourceExhausted",
        r"max-price-total +4.5 +from ConfigMap kube-system/shadowscale",
        r"batch-window +0.3s +from --batch-window",
        r"max-drain-parallelism +3 +from --max-drain-parallelism",
    ):
        assert re.search(line, done.stdout), done.stdout
    assert len(done.stdout.splitlines()) <= 30
    as_json = json.loads((await run(sandbox, "status", "-ojson")).stdout)
    assert (as_json["version"], as_json["problem"], as_json["price"]["current"]) == (1, "", 4)

    assert logged(daemon, "starting")[0]["version"] == VERSION
    assert await daemon.metric("shadowscale_build_info", version=VERSION) == 1


async def test_its_size_is_bounded_and_the_clusters_text_stays_text(sandbox, start_daemon):
    await sandbox.add_pool("p")
    data = {f"unknown-{number}": "x" for number in range(30)} | {"consolidate": ESCAPE + "x" * 50_000}
    await sandbox.apply(make(kinds.CONFIG_MAP, SETTINGS[1], SETTINGS[0], data=data))
    await start_daemon(*QUICK)
    seen = await stored_with(sandbox, lambda seen: seen["cautions"])
    assert len(json.dumps(seen)) < 12_000
    text = (await run(sandbox, "status")).stdout
    assert "consolidate" in text and ESCAPE not in text and len(text.splitlines()) <= 30


async def test_pools_that_one_cause_stops_take_one_line(sandbox, start_daemon):
    for name in "abc":
        await sandbox.add_pool(name)
    await sandbox.stop_mcm()
    await start_daemon(*QUICK)
    await stored_with(sandbox, lambda seen: len(seen["backoffs"]) == 3)
    assert re.findall(r"(.*) +ProviderDown", (await run(sandbox, "status")).stdout) == ["  a and 2 more "]


async def test_it_says_when_no_daemon_has_run_or_the_daemon_is_gone(sandbox, start_daemon):
    done = await run(sandbox, "status")
    assert done.returncode == 1 and "no daemon has published a status" in done.stderr
    daemon = await start_daemon(*QUICK)
    await stored_with(sandbox, lambda seen: seen["price"])
    await daemon.stop()
    done = await run(sandbox, "status")
    assert (done.returncode, done.stdout.partition(":")[0]) == (1, "The daemon is gone")


@pytest.mark.parametrize(
    ("holder", "renewed", "written", "words"),
    [
        ("shadowscale_a", 60, 60, "The daemon is gone: it has not renewed Lease"),
        ("shadowscale_a", 0, 600, "This news is old: the leader has not written it for 10m"),
        ("shadowscale_b", 0, 0, "This news is old: shadowscale_b leads now"),
        ("theirs", 0, 0, "The daemon does not act: another autoscaler, theirs, holds"),
    ],
)
async def test_it_says_when_its_news_no_longer_holds(sandbox, holder, renewed, written, words):
    now = int(time.time()) + 3  # Room for the command to start.
    seen = {"version": 1, "at": format_time(now - written), "release": "0.2.0", "leader": "shadowscale_a"}
    data = {"shadowscale": json.dumps(seen | {"lease": "kube-system/cluster-autoscaler"})}
    lease = {"holderIdentity": holder, "renewTime": format_time(now - renewed)[:-1] + ".000000Z"}
    await sandbox.apply(
        make(kinds.CONFIG_MAP, STATUS[1], STATUS[0], data=data),
        make(kinds.LEASE, "cluster-autoscaler", "kube-system", spec=lease),
    )
    done = await run(sandbox, "status", "-ojson")
    assert done.returncode == 1 and json.loads(done.stdout)["problem"].startswith(words)


@pytest.mark.parametrize(("text", "words"), [('{"version": 2}', "format version 2"), ("[", "cannot be read")])
async def test_a_status_that_cannot_be_read_is_named(sandbox, text, words):
    await sandbox.apply(make(kinds.CONFIG_MAP, STATUS[1], STATUS[0], data={"shadowscale": text}))
    done = await run(sandbox, "status")
    assert done.returncode == 2 and "cluster-autoscaler-status" in done.stderr and words in done.stderr


async def test_pause_stops_a_drain_and_purchases_and_resume_lets_them_go_on(sandbox, start_daemon):
    home, other = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    await deploy_on(sandbox, "web", other, 2, "500m")
    sandbox.steps.pods.pause()  # No successor turns ready.
    daemon = await start_daemon(*SHRINK, "--eviction-cost=0")
    await stored_with(sandbox, lambda seen: any("to be ready" in each["waitsFor"] for each in seen["drains"]))
    assert re.search(rf"{other} +waits for default/web-\S+, the successor of", (await run(sandbox, "status")).stdout)
    sandbox.history.clear()

    done = await run(sandbox, "pause")
    assert (done.returncode, done.stdout[:7]) == (0, "Paused:"), done.stderr
    assert not has_taint(await sandbox.target.get(kinds.NODE, None, other), DRAIN_TAINT)
    assert (await sandbox.target.get(kinds.CONFIG_MAP, *SETTINGS))["data"] == {"paused": "true"}
    sandbox.steps.pods.resume()
    await sandbox.deploy("big", 1, "4")
    await left_pending(daemon, "big", "paused")
    assert re.search(r"Brakes and pauses:\n.*paused", (await run(sandbox, "status")).stdout)
    assert resizes(sandbox) == []

    assert (await run(sandbox, "pause", "scale-down")).returncode == 0
    await sandbox.wait_for_pods("big", 1)
    await sandbox.scale("big", 0)
    assert (await run(sandbox, "resume")).stdout == "Resumed.\n"
    await sandbox.wait_for_pool("p", 2)


@pytest.mark.long
async def test_pause_fails_after_30_seconds_without_a_leader_and_keeps_other_keys(sandbox):
    await sandbox.apply(make(kinds.CONFIG_MAP, SETTINGS[1], SETTINGS[0], data={"eviction-cost": "2"}))
    done = await run(sandbox, "pause")
    assert done.returncode == 1 and "no leader has obeyed in 30 s: no acting daemon has published" in done.stderr
    assert (await sandbox.target.get(kinds.CONFIG_MAP, *SETTINGS))["data"] == {"eviction-cost": "2", "paused": "true"}


async def test_the_status_of_a_leader_that_has_just_died_is_no_answer(sandbox, start_daemon, monkeypatch):
    await sandbox.apply(make(kinds.CONFIG_MAP, SETTINGS[1], SETTINGS[0], data={"paused": "true"}))
    daemon = await start_daemon(*QUICK)
    await stored_with(sandbox, lambda seen: seen["paused"] == "true")
    daemon.kill()
    monkeypatch.setattr(pause, "PATIENCE", 6)
    with pytest.raises(ClusterError, match="renew"):
        await pause._set_paused(sandbox.plane.target.kubeconfig, Paused.TRUE)


async def test_a_daemon_that_only_recommends_is_found_in_its_pod(sandbox, start_daemon):
    [node] = await node_names(sandbox, "p", 1)
    daemon = await start_daemon("--recommend-only", *QUICK)
    await sandbox.deploy("web", 3, "3")
    daemons = {"broken": None, "shadowscale": daemon}
    async with daemons_in_pods(sandbox, node, daemons):

        async def has_planned():
            plan = await published(daemon)
            return len(plan.get("create", ())) == 2 and plan["cost"]["bound"] > 2

        await eventually(has_planned)
        done = await run(sandbox, "status")
        assert f"shadowscale {VERSION} only recommends" in done.stdout, done.stderr
        assert "Price per hour: 1.00; the plan makes it 3.00" in done.stdout
        for words in (("pod", "web"), ("workload", "deployment/web"), ("workload", "default/web")):
            done = await run(sandbox, "explain", *words, f"--namespace={sandbox.namespace}")
            assert "Deployment default/web has 3 pods: 2 pending, with room in the plan, 1 on a node" in done.stdout
            assert "The daemon's plan" in done.stdout

        daemons["shadowscale"] = None
        done = await run(sandbox, "status")
        assert done.returncode == 1 and "pod kube-system/shadowscale: connection refused" in done.stderr
        done = await run(sandbox, "explain", "node", node, f"--namespace={sandbox.namespace}")
        assert done.returncode == 0 and "the daemon's timers and history are left out" in done.stderr
    assert await stored(sandbox) == {}
