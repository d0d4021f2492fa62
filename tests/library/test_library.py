"""The library's promises, and the examples of its manual, run as they stand."""

import asyncio
import json
import re
import shutil
import sys
from pathlib import Path

import pytest

import autoscaler
from autoscaler.model import kinds
from autoscaler.providers.mcm.kinds import MACHINE
from autoscaler.sandbox.builders import pod_template, pool, workload
from tests.support import eventually, execute

MANUAL = (Path(__file__).parents[2] / "docs" / "formats.md").read_text().partition("## The library")[2]
FROM_FILES, ADVICE, LIVE, OWN_PROVIDER = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
EXPORTS = """
    Advice Catalogue ClusterError Consolidate DeviceGroup Failure InputError Machine MachineState Notice Options Plan
    Pool Provider Purchase Refused Replay ShadowscaleError Snapshot advise cluster_api_provider explain load
    load_catalogue load_prices mcm_provider observe observe_async plan plan_async replay_history save
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "cluster.json").write_text(json.dumps(pool("small", price=0.5)))
    (tmp_path / "new-app.yaml").write_text(json.dumps(workload(kinds.DEPLOYMENT, pod_template("web", "3"), 6)))
    return tmp_path


async def output_of(code, folder):
    done = await execute(sys.executable, "-W", "error", "-c", code, cwd=folder)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_the_exports_are_these_and_the_manual_names_each():
    assert sorted(autoscaler.__all__) == dir(autoscaler) == EXPORTS.split()
    assert [getattr(autoscaler, name).__name__ for name in autoscaler.__all__] == autoscaler.__all__
    first_cells = re.findall(r"^\| (`.*?) \|", MANUAL, re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)`", " ".join(first_cells))) == EXPORTS.split()
    with pytest.raises(AttributeError):
        autoscaler.pools_of  # noqa: B018


async def test_the_example_with_files(folder):
    assert await output_of(FROM_FILES, folder) == ["buy small"] * 6 + ["0.00 -> 3.00 per hour"]


async def test_the_example_with_advice(folder):
    apps = [workload(kinds.DEPLOYMENT, pod_template("web", "3"), 6)]
    (folder / "cluster.json").write_text(json.dumps([*pool("small", price=0.5), *apps]))
    (folder / "types.csv").write_text("type,cpu,memory_gib,price\nlean,4,8,0.25\n")
    assert await output_of(ADVICE, folder) == ["['lean'] 2190.00 -> 1095.00 a month"]


async def test_advice_for_a_history_prints_no_log(folder):
    (folder / "types.csv").write_text("type,cpu,memory_gib,price\nlean,4,8,0.25\n")
    (folder / "load.csv").write_text("name,start,end,cpu,memory\njob,0,600,3,1Gi\n")
    code = ADVICE.replace("max_types=2", "history='load.csv'")
    [line] = await output_of(code, folder)
    assert line.startswith("['lean']")


async def test_the_example_with_its_own_provider(folder):
    assert await output_of(OWN_PROVIDER, folder) == ["switch on 2"]


async def test_the_live_example_buys_once(sandbox, tmp_path):
    await sandbox.add_pool("small", fault="slow-boot=10m")
    await sandbox.deploy("web", 2, "3")
    await eventually(lambda: len(sandbox.pods("web")) == 2)
    shutil.copy(sandbox.plane.target.kubeconfig, tmp_path / "kubeconfig")
    assert await output_of(LIVE, tmp_path) == ["bought 2 of small"]
    assert await output_of(LIVE, tmp_path) == []
    assert (await sandbox.pool("small"))["spec"]["replicas"] == 2


async def test_the_examples_pass_a_strict_type_check(tmp_path):
    for name, code in {"files": FROM_FILES, "live": LIVE, "advice": ADVICE, "own": OWN_PROVIDER}.items():
        (tmp_path / f"{name}.py").write_text(code)
    done = await execute(
        sys.executable,
        "-m",
        "mypy",
        "--follow-imports=silent",
        *tmp_path.glob("*.py"),
        cwd=Path(__file__).parents[2],
    )
    assert done.returncode == 0, done.stdout


async def test_planning_leaves_its_input_alone_in_any_thread(folder):
    cluster = autoscaler.load(folder / "cluster.json")
    with_app = autoscaler.load(folder / "new-app.yaml", base=cluster)
    before = json.dumps(list(with_app.items()))
    plans = await asyncio.gather(asyncio.to_thread(autoscaler.plan, with_app), autoscaler.plan_async(with_app))
    assert [len(plan.create) for plan in plans] == [6, 6]
    assert (cluster.pods, json.dumps(list(with_app.items()))) == ({}, before)
    assert autoscaler.Plan.from_json(plans[0].to_json()) == plans[0]


async def test_the_sync_forms_point_to_the_async_ones_inside_a_loop():
    with pytest.raises(RuntimeError, match=r"await plan_async\(\)"):
        autoscaler.plan(autoscaler.Snapshot())


async def test_a_saved_observation_loads_as_it_was(sandbox, tmp_path):
    await sandbox.add_pool("small", replicas=1)
    seen = await asyncio.to_thread(autoscaler.observe, sandbox.plane.target.kubeconfig, namespace=sandbox.namespace)
    autoscaler.save(seen, tmp_path / "saved")
    loaded = autoscaler.load(tmp_path / "saved")
    assert (loaded.objects, loaded.kubernetes_version) == (seen.objects, sandbox.plane.minor)
    assert loaded.nodes == seen.nodes
    assert len(loaded.of(MACHINE)) == 1


def test_prices_are_loaded_and_a_workload_is_explained(folder):
    (folder / "prices.yaml").write_text("c4m16: 0.25\n")
    (folder / "cluster.json").write_text(json.dumps(pool("small", price=None)))
    snapshot = autoscaler.load(folder / "cluster.json", folder / "new-app.yaml")
    options = autoscaler.Options(prices=autoscaler.load_prices(folder / "prices.yaml"))
    assert autoscaler.plan(snapshot, options).cost.after == 1.5
    text = autoscaler.explain(snapshot, "workload", "web", options)
    assert text.startswith("Deployment default/web has 6 pods: 6 pending, with room in the plan")
    with pytest.raises(autoscaler.InputError, match="no workload named 'api'"):
        autoscaler.explain(snapshot, "workload", "api")
