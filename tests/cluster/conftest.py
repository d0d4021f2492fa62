import pytest

from tests.cluster.relay import Relay


@pytest.fixture
async def relay(sandbox, tmp_path):
    async with Relay(sandbox.plane.target, tmp_path) as relay:
        yield relay
