"""`replay --sum` adds up the results of a fleet."""

import json

import pytest

from tests import forks
from tests.support import ROOT, SHADOWSCALE

OLD = ROOT / "tests" / "cli" / "version_1" / "replay.json"


@pytest.fixture
def add_up(tmp_path):
    def run(*results, output="json"):
        for number, result in enumerate(results):
            (tmp_path / f"{number}.json").write_text(result if isinstance(result, str) else json.dumps(result))
        names = [f"{number}.json" for number in range(len(results))]
        return forks.run([*SHADOWSCALE, "replay", "--sum", *names, f"-o{output}"], cwd=tmp_path)

    return run


def result(cost, pods, mean, hours=730, paid=None):
    amounts = {"total": cost, "paid": paid, "bound": cost / 2}
    causes = dict.fromkeys(("booting", "unmovablePods", "fragments", "dearerTypes", "minimums"), 0)
    monthly = {key: value and value * 730 / hours for key, value in amounts.items()}
    waited = {"median": 1, "p90": 2, "worst": 10 * mean, "mean": mean}
    return json.loads(OLD.read_text()) | {
        "seconds": hours * 3600,
        "secondsRecorded": hours * 3600,
        "cost": amounts | {"perMonth": monthly, "estimated": False, "aboveBound": causes | {"timers": cost / 2}},
        "evictions": 3,
        "pods": {"total": pods, "neverRan": 0, "neverRanExamples": [], "secondsWaited": waited},
        "pools": {"p": {"machineHours": 1, "cost": cost}},
    }


def test_costs_and_counts_add_up_and_waits_are_weighed_by_pods(add_up):
    total = json.loads(add_up(result(100, 1, 40, paid=150), result(20, 3, 0, paid=30)).stdout)
    cost = total["cost"]
    assert (cost["total"], cost["paid"], cost["bound"], cost["aboveBound"]["timers"]) == (120, 180, 60, 60)
    assert (total["evictions"], list(total["pools"]), total["warnings"]) == (6, ["0.json: p", "1.json: p"], [])
    assert total["pods"]["secondsWaited"] == {"median": None, "p90": None, "worst": 400, "mean": 10}
    assert "shadowscale costs 33.3 % less than this" in add_up(total, output="table").stdout


def test_replays_that_differ_in_span_or_in_what_they_know_say_so(add_up):
    done = add_up(result(100, 1, 1, paid=150), result(20, 1, 1, hours=73))
    cost = json.loads(done.stdout)["cost"]
    assert (cost["perMonth"]["total"], cost["paid"]) == (300, None)
    assert "go by the monthly figures" in done.stderr and "unknown for 1 replay" in done.stderr


def test_a_result_of_the_last_release_counts(add_up):
    old = json.loads(OLD.read_text())
    cost = json.loads(add_up(old, result(100, 1, 1)).stdout)["cost"]
    assert (cost["total"], cost["aboveBound"]) == (pytest.approx(old["cost"]["total"] + 100), None)
    assert "Pods waited" in add_up(old, output="table").stdout


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not what `replay -o json` prints"),
        ('{"version": 1}', "missing required field"),
        ('{"version": 2}', "format version 2"),
    ],
)
def test_a_file_that_is_no_result_is_named(add_up, text, words):
    done = add_up(result(1, 1, 1), text)
    assert (done.returncode, done.stdout) == (2, "") and "1.json" in done.stderr and words in done.stderr


def test_a_file_does_not_count_twice():
    done = forks.run([*SHADOWSCALE, "replay", "--sum", str(OLD), str(OLD)])
    assert done.returncode == 2 and "named twice" in done.stderr
