"""Files written in version 1 of each format. Every later release must open them as they are: never edit them."""

import json
from pathlib import Path

import autoscaler
from autoscaler.model import kinds
from autoscaler.model.times import format_time
from autoscaler.providers.mcm.kinds import MACHINE_DEPLOYMENT
from autoscaler.sandbox.daemon_process import SHADOWSCALE
from tests.support import execute

FOLDER = Path(__file__).parent / "version_1"


def test_a_snapshot():
    snapshot = autoscaler.load(FOLDER / "snapshot.json")
    assert (format_time(snapshot.taken_at), snapshot.kubernetes_version) == ("2026-12-25T06:08:37Z", "1.34")
    assert (snapshot.unreadable, list(snapshot.rejected)) == ({kinds.LIMIT_RANGE}, [(kinds.POD, "default/bad")])
    assert (list(snapshot.pods), len(snapshot.of(MACHINE_DEPLOYMENT))) == (["default/web", "default/huge"], 1)


def test_a_plan_keeps_every_key():
    text = (FOLDER / "plan.json").read_text()
    plan = autoscaler.Plan.from_json(text)
    assert (plan.create[0].pool, plan.cost.after, plan.unplaced["default/huge"].reason) == (
        "small",
        0.5,
        "Unschedulable",
    )
    assert json.loads(text).keys() <= json.loads(plan.to_json()).keys()


async def test_a_decision_log():
    compared = await execute(*SHADOWSCALE, "compare", f"--state-dir={FOLDER}", "-ojson")
    result = json.loads(compared.stdout)
    assert (compared.stderr, result["observed"]["priceAdded"], result["recommended"]["priceAdded"]) == ("", 7.5, 4)
    explained = await execute(
        *SHADOWSCALE, "explain", "node", "small-1", f"-f{FOLDER}/snapshot.json", f"--state-dir={FOLDER}"
    )
    assert "in pool small for default/old" in explained.stdout and "because it was empty" in explained.stdout


async def test_a_history():
    done = await execute(*SHADOWSCALE, "replay", f"--history={FOLDER}/history.jsonl", "-ojson")
    result = json.loads(done.stdout)
    assert (result["warnings"], result["pods"]["total"], result["pods"]["neverRan"]) == ([], 14, 0)
    assert (round(result["cost"]["paid"]), round(result["cost"]["total"])) == (24, 24)
    assert "unneeded for 1h" in result["assumptions"][0]
