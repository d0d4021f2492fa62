"""One day of troubles. `python -m benchmarks.week` runs whole weeks."""

import asyncio

import pytest

from autoscaler.model.kinds import CA_PREFIX
from autoscaler.providers.mcm import removal
from autoscaler.sandbox.replica import Replica
from autoscaler.virtual.loop import run
from benchmarks.invariants import PROTECTED_APP, Invariants
from benchmarks.moves import START
from benchmarks.week import play
from tests.daemon.harness import annotate_node
from tests.support import eventually, name_of
from tests.virtual.support import in_virtual_time


@pytest.mark.long
def test_every_invariant_holds_through_a_day_with_a_few_troubles(tmp_path):
    week = run(play(seed=1, days=1, log=tmp_path / "log", first_share=0.15), start=START)
    history = week.sandbox.history
    assert week.broken == [], f"the log is in {tmp_path}"
    assert min(len(week.done), len(history.created), len(history.deleted), len(history.evictions)) >= 5


@pytest.mark.exhaustive
@pytest.mark.long
@pytest.mark.timeout(900)
def test_every_invariant_holds_through_a_day_of_every_trouble(tmp_path):
    week = run(play(seed=1, days=1, log=tmp_path / "log"), start=START)
    log, history = (tmp_path / "log").read_text(), week.sandbox.history
    assert week.broken == [], f"the log is in {tmp_path}"
    assert week.done.keys() == week.troubles().keys()
    assert min(len(history.created), len(history.deleted), len(history.evictions)) >= 10
    assert week.moves.moves > week.moves.surges > 0
    for reaction in ("backed off", "withdrawn", "braked", "failed"):
        assert f"Z {reaction} " in log


async def broken_by_removing_an_empty_node(sandbox):
    await sandbox.add_pool("p", replicas=1)
    await sandbox.deploy(PROTECTED_APP, 1, annotations={CA_PREFIX + "safe-to-evict": "false"})
    await sandbox.wait_for_pods(PROTECTED_APP, 1)
    await sandbox.patch_pool("p", {"spec": {"replicas": 2}})
    await sandbox.wait_for_pool("p", 2)
    invariants = Invariants(sandbox, staleness=0)
    invariants.watch()
    async with Replica(sandbox.plane, sandbox.namespace):
        await asyncio.sleep(2400)
    return invariants.broken


@in_virtual_time
async def test_the_invariants_catch_a_daemon_that_does_not_tell_mcm_which_machine_to_delete(sandbox, monkeypatch):
    async def do_nothing(*_):
        pass

    monkeypatch.setattr(removal.MachineRemover, "_line_up", do_nothing)
    monkeypatch.setattr(removal, "_ask_as_surplus", lambda *_: {})
    deletion, eviction = await broken_by_removing_an_empty_node(sandbox)
    assert "was deleted from under default/precious" in deletion
    assert "the protected pod default/precious" in eviction


@in_virtual_time
async def test_the_invariants_catch_a_daemon_that_causes_a_throw_away_machine(sandbox, monkeypatch):
    await sandbox.set_mcm_version("v0.60.2")
    monkeypatch.setattr(removal, "_priority_is_enough", lambda *_: False)
    [problem] = await broken_by_removing_an_empty_node(sandbox)
    assert "create the throw-away machine" in problem


@in_virtual_time
async def test_the_replacement_of_a_failed_machine_is_not_blamed_on_a_removal(sandbox):
    """MCM stops as a node is removed. When it returns, that machine's health timeout has run out."""
    await sandbox.add_pool("p", replicas=1)
    [node] = map(name_of, sandbox.nodes())
    await sandbox.set_ready(node, False)
    await asyncio.sleep(300)
    await sandbox.stop_mcm(silently=True)
    invariants = Invariants(sandbox, staleness=0)
    invariants.watch()
    async with Replica(sandbox.plane, sandbox.namespace):
        await annotate_node(sandbox, node, {"shadowscale.dev/remove": "true"})
        await asyncio.sleep(400)
        assert sandbox.sizes() == {"p": 0}
        await sandbox.start_mcm()
        await sandbox.wait_for_pool("p", 0)
    assert (len(sandbox.history.throw_aways), invariants.broken) == (1, [])


@pytest.mark.parametrize("releases", [("v0.57.0", "v0.60.2"), ("v0.60.3", "v0.61.1"), ("v0.61.2", "v0.62.1")])
@in_virtual_time
async def test_a_removal_that_an_upgraded_mcm_carries_out_makes_no_throw_away_machine(sandbox, releases):
    sandbox.timing.early_deletion = 1
    await sandbox.set_mcm_version(releases[0])
    await sandbox.add_pool("p", replicas=2)
    oldest, newest = map(name_of, sandbox.nodes())
    await sandbox.stop_mcm(silently=True)
    async with Replica(sandbox.plane, sandbox.namespace):
        await annotate_node(sandbox, newest, {"shadowscale.dev/remove": "true"})
        await eventually(lambda: sandbox.sizes() == {"p": 1}, timeout=600)
        await sandbox.set_mcm_version(releases[1])
        await sandbox.start_mcm()
        await sandbox.wait_for_pool("p", 1)
    assert ([*map(name_of, sandbox.nodes())], sandbox.history.throw_aways) == ([oldest], [])
