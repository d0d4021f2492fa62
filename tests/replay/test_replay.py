"""What a replay reports, on loads whose cost can be worked out by hand."""

import json

import pytest

from autoscaler.sandbox.builders import GPU_TAINT, pool
from tests.replay.support import replayed, run_replay

HOUR = 3600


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
    # The GPU's machine outlasts its pod by half an hour. The one for the short pod goes a minute after it came.
    assert result["cost"]["total"] == pytest.approx(10 + 3 * 4.5 + 3.5 / 60, abs=0.06)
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
    assert (result["evictions"], result["cost"]["total"]) == (evictions, pytest.approx(hours, abs=0.05))


def test_the_row_that_ends_is_the_one_whose_pod_goes(files):
    rows = [("first", 0, HOUR, 4, "1Gi", "web"), ("second", HOUR - 30, 2 * HOUR, 4, "1Gi", "web")]
    assert replayed(*files(*rows))["pods"]["neverRan"] == 0


def test_a_pool_starts_with_the_machines_that_its_file_has(files):
    given = files(("a", 0, 600, 1, "1Gi"), pools=pool("running", replicas=2, price=3))
    result = replayed(*given)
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
