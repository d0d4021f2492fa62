"""A machine that is taken back must not get pods while its deletion waits for MCM."""

import asyncio

import pytest

from autoscaler.sandbox.replica import Replica
from tests.daemon.harness import deleted_nodes
from tests.support import eventually
from tests.virtual.support import in_virtual_time


@pytest.mark.parametrize("fault", ["stuck-taint", "never-join"])
@in_virtual_time
async def test_a_withdrawn_machine_that_comes_to_life_gets_no_pod(sandbox, fault):
    await sandbox.add_pool("p", fault=fault)
    await sandbox.deploy("web", 1)
    async with Replica(sandbox.plane, sandbox.namespace):
        await asyncio.sleep(600)
        await sandbox.stop_mcm(silently=True)
        await eventually(lambda: sandbox.sizes() == {"p": 0})
        await sandbox.set_fault("p", "")
        await asyncio.sleep(120)
        assert len(sandbox.nodes()) == 1
        await sandbox.start_mcm()
        await eventually(lambda: sandbox.history.deleted)
        assert len(deleted_nodes(sandbox)) == 1
        await sandbox.wait_for_pods("web", 1)
