"""Each page of the manual is followed on the sandbox."""

import json

import pytest
import yaml

from autoscaler.model import kinds
from autoscaler.sandbox.builders import sample_pools
from tests.daemon.harness import QUICK, deploy_on, kept_for, left_pending, node_names, pin
from tests.manual import Reader, commands_of
from tests.support import eventually


def output(outputs, start):
    return next(text for line, text in outputs.items() if line.startswith(start))


@pytest.mark.long
async def test_try_it(sandbox, tmp_path, daemons):
    await sandbox.apply(*sample_pools())
    outputs = await Reader(sandbox, tmp_path, daemons).follow(commands_of("try.md"))
    assert "Buy 2 machines" in output(outputs, "shadowscale plan")
    assert "is led by" in output(outputs, "shadowscale status")
    assert "BackedOff" in (await daemons[0].get("/decisions"))[1]
    assert "per hour" in outputs["shadowscale plan -f cluster.json -f examples/apps.yaml"]


@pytest.mark.long
async def test_what_would_it_save(sandbox, tmp_path, daemons):
    """`test_prometheus.py` runs the command that needs a Prometheus."""
    await node_names(sandbox, "p", 2)
    await sandbox.deploy("web", 2)
    await sandbox.wait_for_pods("web", 2)
    reader = Reader(sandbox, tmp_path, daemons)
    start, *others = (line for line in commands_of("savings.md") if "$PROMETHEUS" not in line)
    await reader.follow([start])
    [segment] = await eventually(lambda: list(tmp_path.glob("state/history/*")), "a history")
    await sandbox.scale("web", 3)
    await eventually(lambda: segment.read_text().count("\n") > 1, "a second moment")
    outputs = await reader.follow(others)
    assert "sum of 2 replays" in output(outputs, "shadowscale replay --sum")
    assert len(json.loads((tmp_path / "one.json").read_text())["alternatives"]) == 1
    assert "MachineDeployment" in [obj["kind"] for obj in yaml.safe_load_all((tmp_path / "advised.yaml").read_text())]


async def test_recipes(sandbox, tmp_path, daemons):
    await sandbox.add_pool("p")
    await sandbox.add_pool("other")
    await sandbox.deploy("web", 4, "3")
    outputs = await Reader(sandbox, tmp_path, daemons, POOL="p", SPOT_POOL="other").follow(commands_of("recipes.md"))
    plans = [text for line, text in outputs.items() if line.startswith("shadowscale plan")]
    assert [("Buy" in text, "Warning" in text) for text in plans] == [(True, False)] * 3, plans


async def test_runbook(sandbox, start_daemon, tmp_path, daemons):
    home, node = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    await deploy_on(sandbox, "web", node, 2, "500m")
    await sandbox.deploy("huge", 1, "99")
    daemon = await start_daemon(*QUICK, "--node-delete-delay-after-taint=1s")
    await left_pending(daemon, "huge")
    await kept_for(daemon, node, "NotUnneededLongEnough")
    outputs = await Reader(sandbox, tmp_path, daemons, WORKLOAD="huge", NODE=node).follow(commands_of("runbook.md"))
    assert "Insufficient cpu" in output(outputs, "shadowscale explain workload")
    assert "its pods fit on" in output(outputs, "shadowscale explain node")
    await sandbox.wait_for_pool("p", 1)


async def test_install_on_mcm_and_leave(sandbox, tmp_path, daemons):
    await sandbox.add_pool("p", high=None)
    reader = Reader(sandbox, tmp_path, daemons, POOL="p", REGISTRY="example.org")
    outputs = await reader.follow(line for line in commands_of("install.md") if "--kubeconfig" not in line)
    assert "only recommends" in output(outputs, "helm upgrade")
    assert await sandbox.target.list(kinds.STATEFUL_SET) == []


async def test_install_on_gardener(split_sandbox, tmp_path, daemons):
    sandbox, plane = split_sandbox, split_sandbox.plane
    clusters = {"SHOOT": plane.target.kubeconfig, "SEED": plane.control.kubeconfig}
    reader = Reader(sandbox, tmp_path, daemons, REGISTRY="example.org", SECRET="generic-token-kubeconfig-1", **clusters)
    outputs = await reader.follow(line for line in commands_of("install.md") if "--kubeconfig" in line)
    assert "shadowscale-pods created" in output(outputs, "kubectl")
    daemon = await sandbox.control.get(kinds.DEPLOYMENT, sandbox.namespace, "shadowscale")
    assert "--recommend-only" in daemon["spec"]["template"]["spec"]["containers"][0]["args"]
