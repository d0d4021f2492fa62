"""One pass through every kind of trouble. `python -m benchmarks.soak` makes many."""

import pytest

from benchmarks.soak import Soak


@pytest.mark.exhaustive
@pytest.mark.timeout(600)
async def test_every_promise_is_kept_through_load_changes_and_faults(sandbox, daemons):
    soak = Soak(sandbox, seed=1)
    try:
        await soak.run(steps=9, quiet_time=8)
    finally:
        daemons += soak.daemons
    assert soak.broken == []
    assert len(soak.done) == 10
    assert {resize.after > resize.before for resize in sandbox.history.resizes} == {True, False}
