"""The daemon is killed the moment one write has taken effect, before it hears so, and is then started again.

Each story also runs undisturbed once, to show that its list of writes is complete.
"""

import pytest

from autoscaler.model.kinds import controller_of
from autoscaler.sandbox.faults import FAULT
from tests.daemon.harness import (
    QUICK,
    SHRINK,
    admitted,
    deleted_nodes,
    deploy_on,
    deploy_tight_pack,
    free_the_lease,
    node_names,
    open_nodes,
    pin,
    pool_state,
    ready,
    refused,
    resizes,
    run_tight_pack,
    tidy,
)
from tests.support import eventually, sample

PURCHASE = ("machinedeployments 1", "nodes 1", "machines 1", "pods 1", "nodes 2", "nodes 3")
"""Order, hold, link to the plan, admit, release and unmark."""
NOMINATION = "pods/status 1"
WITHDRAWAL = ("machinedeployments 1", "machinedeployments 2", "machines 1", "machinedeployments 3")
"""Order, back off, put next in line, name and decrement."""
REMOVAL = ("nodes 1", "pods 1", "pods/eviction 1", "machines 1", "machinedeployments 1")
"""Taint, detach, evict once the successor is ready, put next in line, name and decrement."""


@pytest.fixture
def crash_after(sandbox, relay, start_relayed, start_daemon):
    async def run(write, *flags):
        async def kill(call):
            if call.scales and write in relay.writes():
                daemon.kill()

        relay.after = kill
        daemon = await start_relayed(*flags, wait=False)
        if write:
            await eventually(lambda: daemon.process.poll(), f"the write {write}")
            await free_the_lease(sandbox)
            # That also shortens its wait for the dead leader's last requests, which the relay has answered already.
            await start_daemon(*flags, "--scale-down-delay-after-failure=2s")

    return run


@pytest.mark.parametrize(
    ("way", "write"),
    sample(
        [*(("exact", write) for write in (None, *PURCHASE)), ("together", NOMINATION), ("nominate", NOMINATION)],
        quick=[0, 1, 4],
    ),
)
async def test_a_purchase(sandbox, relay, crash_after, way, write):
    sandbox.timing.startup = 3600  # Until the pod is steered, however slow this machine is.
    await sandbox.add_pool("p")
    await sandbox.deploy("web", 1, "3")
    await refused(sandbox, "web", 1)

    def open_the_node(pod):
        if (admitted(sandbox) or pod["status"].get("nominatedNodeName")) and sandbox.timing.startup > 1:
            open_nodes(sandbox)

    sandbox.world.pods.listeners.append(open_the_node)
    await crash_after(write, *QUICK, f"--hand-over={way}")
    await sandbox.wait_for_pods("web", 1)
    await tidy(sandbox)
    assert (resizes(sandbox), deleted_nodes(sandbox)) == ([("p", 0, 1)], [])
    assert len(admitted(sandbox)) == (way == "exact")
    if not write:
        assert set(relay.writes()) == set(PURCHASE)


@pytest.mark.parametrize("write", sample(["nodes 1", "pods 1", "pods 5"], quick=[2]))
async def test_a_tight_pack(sandbox, crash_after, write):
    await deploy_tight_pack(sandbox)
    sandbox.timing.startup = 3600
    await crash_after(write, *QUICK)
    await eventually(lambda: len(admitted(sandbox)) == 8)
    open_nodes(sandbox)
    await run_tight_pack(sandbox)
    await tidy(sandbox)
    assert resizes(sandbox) == [("p", 0, 5)]


@pytest.mark.parametrize("write", sample(["nodes 1", "pods 1", "pods 2"], quick=[1]))
async def test_a_replacement(sandbox, crash_after, write):
    """After the hold, the detachment, and the successor's toleration."""
    [old] = await node_names(sandbox, "dear", 1, price=4)
    await deploy_on(sandbox, "web", old, cpu="3")
    await sandbox.add_pool("cheap")
    sandbox.history.clear()
    await crash_after(write, *SHRINK, "--consolidate=replace")
    await sandbox.wait_for_pool("dear", 0)
    await sandbox.wait_for_pods("web", 1)
    await tidy(sandbox)
    assert (resizes(sandbox), deleted_nodes(sandbox)) == ([("cheap", 0, 1), ("dear", 1, 0)], [old])


@pytest.mark.exhaustive
async def test_purchases_from_a_commitment_and_up_to_a_limit(sandbox, crash_after):
    """After the first of two orders. tests/virtual/test_buying.py tries every write of this and the next story."""
    await sandbox.add_pool("committed", price=2, prepaid=2)
    await sandbox.add_pool("cheap")
    await sandbox.deploy("web", 5, "3")
    await refused(sandbox, "web", 5)
    await crash_after("machinedeployments 1", *QUICK, "--cores-total=0:12")
    await eventually(lambda: ready(sandbox, "web") == 3)
    await tidy(sandbox)
    assert sorted(resizes(sandbox)) == [("cheap", 0, 1), ("committed", 0, 2)]


@pytest.mark.exhaustive
async def test_a_return_to_a_dearer_pool_of_higher_priority(sandbox, crash_after):
    [old] = await node_names(sandbox, "fallback", 1)
    await deploy_on(sandbox, "web", old, cpu="3")
    await sandbox.add_pool("preferred", price=2, priority=1)
    sandbox.history.clear()
    await crash_after("machinedeployments 1", *SHRINK)
    await sandbox.wait_for_pool("fallback", 0)
    await sandbox.wait_for_pods("web", 1)
    await tidy(sandbox)
    assert (resizes(sandbox), deleted_nodes(sandbox)) == ([("preferred", 0, 1), ("fallback", 1, 0)], [old])


@pytest.mark.parametrize("write", sample([None, *WITHDRAWAL], quick=[0, 3]))
async def test_a_withdrawal(sandbox, relay, crash_after, write):
    [home] = await node_names(sandbox, "p", 1)
    await pin(sandbox, "precious", home, "4")
    await sandbox.set_fault("p", "stock-out")
    await sandbox.add_pool("dear", zone="b", price=2)
    await sandbox.deploy("web", 1, "3")
    await crash_after(write, *QUICK)
    await sandbox.wait_for_pods("web", 1)
    await sandbox.wait_for_pool("p", 1)
    await tidy(sandbox)
    assert sorted(resizes(sandbox)) == [("dear", 0, 1), ("p", 1, 2), ("p", 2, 1)]
    assert deleted_nodes(sandbox) == [""]
    assert (await pool_state(sandbox, "p"))["backoff"]["failures"] == 1
    if not write:
        assert set(WITHDRAWAL) <= set(relay.writes()[:5])


@pytest.mark.parametrize("write", sample([None, *REMOVAL], quick=[0, 2, 4]))
async def test_a_removal(sandbox, relay, crash_after, write):
    home, victim = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    await deploy_on(sandbox, "web", victim, annotations={FAULT: "slow-start=4s"})
    await eventually(lambda: ready(sandbox, "web"))
    sandbox.history.clear()
    await crash_after(write, *SHRINK)
    await sandbox.wait_for_pool("p", 1)
    await sandbox.wait_for_pods("web", 1)
    await tidy(sandbox)
    assert (resizes(sandbox), deleted_nodes(sandbox)) == ([("p", 2, 1)], [victim])
    assert len(sandbox.history.evictions) <= 1  # Given back beside a ready successor, the ReplicaSet deletes one.
    assert all(map(controller_of, sandbox.pods("web")))
    if not write:
        assert tuple(relay.writes()) == REMOVAL
