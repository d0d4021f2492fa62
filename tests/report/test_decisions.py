"""The decision log is bounded, outlives a restart, and never stops the daemon."""

import shutil

import pytest

from autoscaler.daemon.decisions import DecisionLog
from autoscaler.model.errors import InputError
from autoscaler.report.decisions import CURRENT, parse_log, read_log


def test_it_keeps_the_newest_records_within_its_bound(tmp_path):
    log = DecisionLog(tmp_path, file_size=1000)
    for number in range(200):
        log.record("Bought", str(number))
    kept = [int(decision.message) for decision in DecisionLog(tmp_path).recent]
    assert kept == list(range(kept[0], 200)) and len(kept) > 10
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 2000
    assert [int(decision.message) for decision in parse_log(log.everything().splitlines(), "")] == kept


def test_a_torn_or_newer_line_costs_only_itself(tmp_path):
    DecisionLog(tmp_path).record("Bought", "before")
    with (tmp_path / CURRENT).open("ab") as file:
        file.write(b'{"version":2,"at":"later"}\n{"version":1,"at":1,"ev')
    DecisionLog(tmp_path).record("Bought", "after")
    before, newer, torn, after = read_log(tmp_path)
    assert (before.message, after.message) == ("before", "after")
    assert newer.endswith(":2: format version 2; this release reads up to 1") and ":3: " in torn


def test_a_folder_that_fails_is_refused_at_the_start_and_survived_later(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="--state-dir: cannot write"):
        DecisionLog(tmp_path / "file")
    log = DecisionLog(tmp_path / "state")
    shutil.rmtree(tmp_path / "state")
    log.record("Bought", "kept in memory")
    assert [decision.message for decision in log.recent] == ["kept in memory"]
