"""What a replay reports, on loads whose cost can be worked out by hand."""

import json
import os
import random
import re
import subprocess

import pytest

import autoscaler
from autoscaler.sandbox.builders import GPU_TAINT, pool
from autoscaler.sandbox.daemon_process import SHADOWSCALE
from tests.replay.support import replayed, run_replay

HOUR = 3600
SOFT_TAINT = {"key": "rather-not", "effect": "PreferNoSchedule"}


@pytest.fixture
def files(tmp_path):
    """A machine has four cores, and costs 1 an hour."""

    def write(*rows, pools=()):
        lines = ["name,start,end,cpu,memory,workload,gpu", *(",".join(map(str, row)) for row in rows)]
        (tmp_path / "load.csv").write_text("\n".join(lines))
        (tmp_path / "pools.json").write_text(json.dumps([*pool("p", reserved="cpu=0,memory=0"), *pools]))
        return tmp_path / "load.csv", "-f", tmp_path / "pools.json"

    return write


def test_cost_bound_waits_and_the_pods_that_never_ran(files):
    rows = [
        ("all-day", 0, 10 * HOUR, 2, "1Gi"),
        ("morning", 0, 4 * HOUR, 1, "1Gi", "", 1),
        ("too large", 0, HOUR, 64, "1Gi"),
        ("too \x1b[31mshort", 5 * HOUR, 5 * HOUR + 20, 4, "1Gi"),
    ]
    given = files(*rows, pools=pool("gpu", gpus=1, price=3, taints=[GPU_TAINT]))
    result = replayed(*given, "--boot-time=2m")
    # The GPU's machine outlasts its pod by five minutes. The one for the short pod goes a minute after it came.
    assert result["cost"]["total"] == pytest.approx(10 + 3 * (4 + 5.5 / 60) + 3.5 / 60, abs=0.06)
    assert result["cost"]["perMonth"]["total"] == pytest.approx(result["cost"]["total"] * 73)
    assert result["cost"]["bound"] == pytest.approx((10 * 0.5 + 4 * 3) - 3.5 * 126 / HOUR, abs=0.02)
    assert (result["cost"]["paid"], result["evictions"], result["machinesBought"], result["warnings"]) == (
        None,
        0,
        3,
        [],
    )
    pods = result["pods"]
    assert (pods["total"], pods["neverRan"], pods["secondsWaited"]["worst"]) == (4, 2, pytest.approx(126, abs=2))
    assert "A machine boots in 2m (--boot-time)" in result["assumptions"][1]
    table = run_replay(*given).stdout
    assert "2 never ran" in table and "too \\x1b[31mshort (line 5)" in table


@pytest.mark.parametrize(("workload", "evictions", "hours"), [("web", 1, 10 + 3.5), ("", 0, 10 + 9)])
def test_only_the_rows_of_a_workload_are_moved(files, workload, evictions, hours):
    rows = [
        ("a", 0, 10 * HOUR, 1, "1Gi"),
        ("filler", 0, 3 * HOUR, 3, "1Gi"),
        ("b", HOUR, 10 * HOUR, 1, "1Gi", workload),
    ]
    result = replayed(*files(*rows), "--scale-down-unneeded-time=90m")
    assert (result["evictions"], result["cost"]["total"]) == (evictions, pytest.approx(hours + 0.03, abs=0.04))


def test_the_row_that_ends_is_the_one_whose_pod_goes(files):
    rows = [("first", 0, HOUR, 4, "1Gi", "web"), ("second", HOUR - 30, 2 * HOUR, 4, "1Gi", "web")]
    assert replayed(*files(*rows))["pods"]["neverRan"] == 0


def test_a_pool_starts_with_the_machines_that_its_file_has(files):
    given = files(("a", 0, 600, 1, "1Gi"), pools=pool("running", replicas=2, price=3))
    result = replayed(*given, "--scale-down-unneeded-time=30m")
    assert (result["cost"]["total"], result["machinesBought"]) == (pytest.approx(2 * 3 / 6), 0)
    assert result["pods"]["secondsWaited"]["worst"] == 5


def test_a_pool_whose_machines_come_too_late_is_warned_of(files):
    result = replayed(*files(("a", 0, 480, 1, "1Gi")), "--boot-time=10m", "--max-node-provision-time=5m")
    assert (result["warnings"], result["pods"]["neverRan"]) == (["pool p was backed off after Timeout"], 1)


def test_a_csv_file_needs_pools(files, tmp_path):
    history, *_ = files(("a", 0, 10, 1, "1Gi"))
    (tmp_path / "none.json").write_text(json.dumps(pool("p", high=None, low=None)))
    for flags, message in (((), "names no pools"), (("-f", tmp_path / "none.json"), "No pool is managed")):
        done = run_replay(history, *flags)
        assert (done.returncode, done.stdout, message in done.stderr) == (2, "", True)


def test_the_cost_above_the_bound_is_split_by_cause_and_the_whole_by_pool(files):
    rows = [
        ("held", 0, 10 * HOUR, 1, "1Gi"),
        ("brief", HOUR, 2 * HOUR, 4, "1Gi"),
        ("odd", 4 * HOUR, 8 * HOUR, "3500m", "1Gi", "web"),
    ]
    given = (*files(*rows), "--boot-time=6m", "--scale-down-unneeded-time=30m")
    result = replayed(*given)
    causes = result["cost"]["aboveBound"]
    assert sum(causes.values()) == pytest.approx(result["cost"]["total"] - result["cost"]["bound"], abs=1e-4)
    expected = {
        "booting": 0.3,
        "timers": 1.0,
        "unmovablePods": 7.43,
        "fragments": 0.49,
        "dearerTypes": 0,
        "minimums": 0,
    }
    assert causes == pytest.approx(expected, abs=0.04)
    assert result["pools"] == {"p": dict.fromkeys(("machineHours", "cost"), pytest.approx(result["cost"]["total"]))}
    assert result["pods"]["secondsWaited"]["mean"] == pytest.approx(366, abs=2)
    assert re.search(r"Held by pods that cannot move +7\.4\d +4\d\.\d %", run_replay(*given).stdout)


def test_a_full_machine_of_a_dear_type_is_a_cause(files):
    dear = pool("dear", replicas=1, price=3, reserved="cpu=0,memory=0")
    causes = replayed(*files(("a", 0, HOUR, 4, "1Gi"), pools=dear))["cost"]["aboveBound"]
    assert causes["dearerTypes"] == pytest.approx(2, abs=0.02)


def test_an_idle_minimum_is_a_cause_as_far_as_other_machines_do_its_work(files):
    """The bound pays for the minimum too, and runs two of the four pods there."""
    rows = [(f"small-{number}", 0, 10 * HOUR, 1, "1Gi") for number in range(4)]
    closed = pool("idle", low=1, replicas=1, cpu=2, price=2, reserved="cpu=0,memory=0", taints=[SOFT_TAINT])
    result = replayed(*files(*rows, pools=[*closed, *pool("p", replicas=1, reserved="cpu=0,memory=0")]))
    assert result["cost"]["aboveBound"]["minimums"] == pytest.approx(5, abs=0.05)


def test_one_history_gives_one_result_however_the_scheduler_and_python_break_their_ties(files):
    chance = random.Random(1)
    starts = sorted(chance.randrange(HOUR) for _ in range(40))
    rows = [(f"p{n}", at, at + chance.randrange(300, HOUR), 1, "1Gi", "web" * (n % 2)) for n, at in enumerate(starts)]
    history, *flags = files(*rows, pools=pool("running", replicas=6, reserved="cpu=0,memory=0"))
    command = [*SHADOWSCALE, "replay", f"--history={history}", *flags, "-ojson", "--max-bulk-soft-taint-count=0"]
    first, second = (
        subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": seed}, capture_output=True, check=True).stdout
        for seed in "12"
    )
    assert first == second
    assert json.loads(first)["evictions"] > 0


TWO_BURSTS = [("first", 0, HOUR, 4, "1Gi"), ("second", 1.5 * HOUR, 2 * HOUR, 4, "1Gi")]


def test_each_other_setting_costs_what_a_replay_with_it_costs(files):
    given = files(*TWO_BURSTS)
    result = replayed(*given, "--try=scale-down-unneeded-time=1h,eviction-cost=0")
    direct = replayed(*given, "--scale-down-unneeded-time=1h", "--eviction-cost=0")
    [other] = result["alternatives"]
    assert (other["cost"], other["secondsWaited"]) == (direct["cost"]["total"], direct["pods"]["secondsWaited"])
    assert other["cost"] > result["cost"]["total"] + 0.3
    assert other["secondsWaited"]["mean"] < result["pods"]["secondsWaited"]["mean"]


@pytest.mark.parametrize(
    ("text", "words"), [("speed=9", "'speed=9' is not KEY=VALUE"), ("consolidate=x", "consolidate")]
)
def test_a_bad_setting_to_try_is_named(files, text, words):
    done = run_replay(*files(*TWO_BURSTS), f"--try={text}")
    assert done.returncode == 2 and words in done.stderr


def test_the_library_gives_what_the_command_gives(files):
    history, _, pools = given = files(*TWO_BURSTS)
    result = json.loads(autoscaler.replay_history(history, autoscaler.load(pools)).to_json())
    assert result["cost"] == replayed(*given)["cost"]
