"""These tests look at MCM's decisions, not at its pace, so their machines are quick."""

import pytest


@pytest.fixture
def sandbox(sandbox):
    timing = sandbox.timing
    timing.create, timing.boot, timing.startup, timing.devices, timing.delete = 0, (0, 0.1), 0.1, 0, 0
    timing.update = 0
    return sandbox
