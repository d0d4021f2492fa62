"""A few seeds of chaos. `python -m benchmarks.chaos --seeds 200` runs many."""

import pytest

from benchmarks.chaos.run import play, workers
from benchmarks.chaos.saved import save_run


@pytest.fixture(scope="module")
def worker():
    with workers(1) as pool:
        yield pool


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", [7, 15, 18, 21], ids="seed-{}".format)
def test_every_invariant_holds_under_chaos(worker, seed, tmp_path):
    """Each finds a fault that is put in on purpose; docs/sandbox.md names them. The replay's test plays seed 3."""
    outcome = worker.submit(play, seed).result()
    if outcome.broken:
        pytest.fail("\n".join([f"seed {seed}: {outcome.faults}", *outcome.broken, save_run(outcome, tmp_path)]))
    expected = ["evictions"] if seed == 21 else ["evictions", "removed"]  # Seed 21 ends without a removal.
    assert min(outcome.work[kind] for kind in expected) > 0, "the daemon did nothing, so nothing was tested"
