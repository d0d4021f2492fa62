"""A chaos run can be played again from its seed and the scheduler's bindings."""

import pytest

from benchmarks.chaos.run import play, workers
from benchmarks.chaos.saved import read_run, save_run


def writes(outcome):
    return [line for line in outcome.trace if line.split()[1] == "write"]


@pytest.mark.timeout(600)
def test_a_replay_in_another_process_makes_the_same_writes_at_the_same_times(tmp_path):
    with workers(1) as pool:
        first = pool.submit(play, 3).result()
    save_run(first, tmp_path)
    with workers(1) as pool:
        again = pool.submit(play, *read_run(tmp_path / "seed-3.json")).result()
    assert min(first.work["nodes"], first.work["evictions"]) > 1
    assert any(" log fault " in line for line in first.trace)
    assert (writes(again), again.broken, first.broken) == (writes(first), [], [])


def test_a_file_that_is_no_saved_run_is_refused(tmp_path):
    (tmp_path / "other.json").write_text('{"seed": 3}')
    with pytest.raises(ValueError, match=r"not a saved run: .*bindings"):
        read_run(tmp_path / "other.json")
