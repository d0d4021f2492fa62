"""The decision log is bounded, outlives a restart, and never stops the daemon."""

import shutil

import pytest

from autoscaler.cli.records import read_decisions
from autoscaler.model.errors import InputError
from autoscaler.reporting.decision_log import DecisionLog
from autoscaler.reporting.decisions import CURRENT, PREVIOUS, parse_log, read_log
from tests.support import eventually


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


def test_a_number_that_no_report_could_add_up_costs_only_its_line():
    huge = b'{"version":1,"at":1,"event":"Observed","changes":{"p":{"machines":1%s,"price":1}}}' % (b"0" * 400)
    faults = list(parse_log([huge, b'{"version":1,"at":1,"event":"Watching","seen":1e300}'], "log"))
    assert "$.changes" in faults[0] and "$.seen" in faults[1]


def test_a_log_that_passed_through_another_tool_is_read():
    [decision] = parse_log([b'{"version":1.0,"at":"5.5","event":"Bought"}'], "log")
    assert (decision.version, decision.at) == (1, 5.5)


def test_a_command_names_the_file_that_it_cannot_read(tmp_path, capsys):
    DecisionLog(tmp_path).record("Bought", "readable")
    (tmp_path / PREVIOUS).mkdir()
    assert [decision.message for decision in read_decisions(tmp_path, "")] == ["readable"]
    assert f"{PREVIOUS}: Is a directory" in capsys.readouterr().err
    (tmp_path / CURRENT).unlink()
    (tmp_path / CURRENT).mkdir()
    with pytest.raises(InputError, match=f"{CURRENT}: Is a directory"):
        read_decisions(tmp_path, "")


async def test_with_an_unreadable_log_the_daemon_starts_and_serves_what_it_remembers(sandbox, start_daemon, tmp_path):
    (tmp_path / PREVIOUS).mkdir()
    await sandbox.add_pool("p")
    daemon = await start_daemon(f"--state-dir={tmp_path}", "--recommend-only")
    await eventually(lambda: b"Recommended" in (tmp_path / CURRENT).read_bytes())
    (tmp_path / CURRENT).unlink()
    (tmp_path / CURRENT).mkdir()
    for route in ("/", "/decisions"):
        status, body = await daemon.get(route)
        assert status == 200 and "recording began" in body
    assert f"{CURRENT}: Is a directory" in daemon.log and "Traceback" not in daemon.log
