"""A few seeds of chaos. `python -m benchmarks.chaos --seeds 200` runs many."""

import pytest

from benchmarks.chaos.run import play, workers
from benchmarks.chaos.saved import save_run


@pytest.fixture(scope="module")
def worker():
    with workers(1) as pool:
        yield pool


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("provider", "seed"), [*(("mcm", seed) for seed in (1, 10, 21, 47)), ("clusterapi", 10)])
def test_every_invariant_holds_under_chaos(worker, provider, seed, tmp_path):
    """Seed 10 has clones. The others find the faults that docs/sandbox.md names, with seed 3 of the replay's test."""
    outcome = worker.submit(play, seed, provider=provider).result()
    if outcome.broken:
        pytest.fail("\n".join([f"seed {seed}: {outcome.faults}", *outcome.broken, save_run(outcome, tmp_path)]))
    expected = ["evictions", "removed", *(["clones"] if seed == 10 else [])]
    assert min(outcome.work[kind] for kind in expected) > 0, "the daemon did nothing, so nothing was tested"
