"""A few seeds of chaos. `python -m benchmarks.chaos --seeds 200` runs many."""

import pytest

from benchmarks.chaos.run import play, workers
from benchmarks.chaos.saved import save_run


@pytest.fixture(scope="module")
def worker():
    with workers(1) as pool:
        yield pool


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("provider", "seed"), [*(("mcm", seed) for seed in (5, 18, 29, 89)), ("clusterapi", 10)])
def test_every_invariant_holds_under_chaos(worker, provider, seed, tmp_path):
    """These seeds, and seed 3 of the replay's test, find the faults that `benchmarks.chaos` names."""
    outcome = worker.submit(play, seed, provider=provider).result()
    if outcome.broken:
        pytest.fail("\n".join([f"seed {seed}: {outcome.faults}", *outcome.broken, save_run(outcome, tmp_path)]))
    expected = ["evictions", "removed", *(["clones"] if seed % 5 == 0 else [])]
    assert min(outcome.work[kind] for kind in expected) > 0, "the daemon did nothing, so nothing was tested"
