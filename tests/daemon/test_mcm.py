"""What a running MCM does beside deleting the named machine: throw-aways, freezes, in-place updates and history."""

import pytest

from autoscaler.model.kinds import annotations_of
from autoscaler.providers.mcm.kinds import MACHINE_SET
from autoscaler.sandbox import gardener
from autoscaler.sandbox.mcm.terms import REVISION_HISTORY, is_frozen
from tests.daemon.harness import QUICK, SHRINK, deleted_nodes, logged, node_names, pin, refused, resizes, tidy
from tests.support import eventually, name_of, sample, shadowscale


def history_length(sandbox, pool):
    [machine_set] = sandbox.world.sets.under(pool)
    return annotations_of(machine_set).get(REVISION_HISTORY, "").count(",")


@pytest.mark.parametrize("version", sample(["v0.60.2", "v0.62.1"], quick=[1]))
async def test_removals_make_no_throw_away_machine_and_no_freeze(sandbox, start_daemon, version):
    await sandbox.set_mcm_version(version)
    home, *idle = await node_names(sandbox, "p", 4, surge=0)
    await pin(sandbox, "precious", home)
    await sandbox.set_fault("p", "slow-delete=2s")
    sandbox.timing.early_deletion = 1
    sandbox.history.clear()
    await start_daemon(*SHRINK)

    def checked_at_every_moment():
        sandbox.steps.safety.wake_sleepers()
        return len(sandbox.machines("p")) == 1

    await eventually(checked_at_every_moment)
    assert sorted(deleted_nodes(sandbox)) == sorted(idle)
    assert (sandbox.history.created, sandbox.history.freezes) == ([], [])


async def test_many_failed_machines_are_withdrawn_in_one_patch(sandbox, start_daemon):
    await sandbox.add_pool("p", surge=1, fault="stock-out,slow-delete=1s")
    await sandbox.deploy("web", 5, "3")
    await refused(sandbox, "web", 5)
    await start_daemon(*QUICK)
    await eventually(lambda: len(sandbox.history.deleted) == 5 and not sandbox.machines("p"))
    assert resizes(sandbox) == [("p", 0, 5), ("p", 5, 0)]
    assert len(sandbox.history.created) == 5


@pytest.mark.parametrize("version", sample(["v0.60.2", "v0.62.1"], quick=[1]))
async def test_a_drained_machine_goes_although_somebody_raised_the_size_before_mcm_looked(
    sandbox, start_daemon, version
):
    await sandbox.set_mcm_version(version)
    home, victim = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    await sandbox.stop_mcm(silently=True)
    daemon = await start_daemon(*SHRINK)
    await eventually(lambda: logged(daemon, "removed"))
    raised = {"metadata": {"annotations": {"shadowscale.dev/min-size": "2"}}, "spec": {"replicas": 2}}
    await sandbox.patch_pool("p", raised)
    await sandbox.start_mcm()
    await eventually(lambda: sandbox.history.deleted)
    await sandbox.wait_for_pool("p", 2)
    await tidy(sandbox)
    assert deleted_nodes(sandbox) == [victim]


async def test_a_pool_grows_and_shrinks_again_after_an_in_place_update(sandbox, start_daemon):
    [home] = await node_names(sandbox, "p", 1, low=1)
    await gardener.update_in_place(sandbox, "p", manual=True)
    await eventually(lambda: len(sandbox.world.sets.under("p")) == 2)
    assert "pool p cannot grow: pool p is being updated in place" in (await shadowscale(sandbox, "doctor")).stdout
    await gardener.select_for_update(sandbox, home)
    sandbox.history.clear()
    await sandbox.deploy("web", 2, "3")
    await start_daemon(*SHRINK)
    await sandbox.wait_for_pods("web", 2)
    assert len({machine["spec"]["class"]["name"] for machine in sandbox.machines("p")}) == 2
    await sandbox.scale("web", 0)
    await sandbox.wait_for_pool("p", 1)
    assert resizes(sandbox) == [("p", 1, 2), ("p", 2, 1)]


async def freeze_the_machine_set(sandbox, pool):
    sandbox.steps.safety.pause()
    [machine_set] = sandbox.world.sets.under(pool)
    patch = {"metadata": {"labels": {"freeze": "True"}}}
    await sandbox.control.patch(MACHINE_SET, sandbox.namespace, name_of(machine_set), patch)


async def test_a_short_freeze_is_waited_out_rather_than_buying_five_times_dearer(sandbox, start_daemon):
    await sandbox.add_pool("cheap")
    await sandbox.add_pool("dear", zone="b", price=5)
    await freeze_the_machine_set(sandbox, "cheap")
    await sandbox.deploy("web", 1, "3")
    daemon = await start_daemon(*QUICK)
    await eventually(lambda: [entry for entry in logged(daemon, "postponed") if "frozen" in entry["cause"]])
    assert resizes(sandbox) == []
    sandbox.steps.safety.resume()
    sandbox.advance(60)
    await sandbox.wait_for_pods("web", 1)
    assert resizes(sandbox) == [("cheap", 0, 1)]


@pytest.mark.or_virtual
@pytest.mark.exhaustive
async def test_a_freeze_is_not_waited_out_for_a_small_saving(sandbox, start_daemon):
    await sandbox.add_pool("cheap")
    await sandbox.add_pool("similar", zone="b", price=1.1)
    await freeze_the_machine_set(sandbox, "cheap")
    await sandbox.deploy("web", 1, "3")
    await start_daemon(*QUICK)
    await sandbox.wait_for_pods("web", 1)
    assert is_frozen(sandbox.world.sets.under("cheap")[0])
    assert resizes(sandbox) == [("similar", 0, 1)]


async def test_a_purchase_and_its_removal_lengthen_the_revision_history_once(sandbox, start_daemon):
    await sandbox.add_pool("p")
    await start_daemon(*SHRINK)
    lengths = []
    for _ in range(3):
        await sandbox.deploy("web", 1, "3")
        await sandbox.wait_for_pods("web", 1)
        await tidy(sandbox)
        await sandbox.scale("web", 0)
        await sandbox.wait_for_pool("p", 0)
        lengths.append(history_length(sandbox, "p"))
    assert lengths == [lengths[0], lengths[0] + 1, lengths[0] + 2]


async def test_doctor_warns_of_a_long_revision_history(sandbox):
    for pool in ("long", "short"):
        await sandbox.add_pool(pool, replicas=1)
    await sandbox.fill_revision_history("long", room=150_000)
    warnings = [line for line in (await shadowscale(sandbox, "doctor")).stdout.splitlines() if "history takes" in line]
    assert len(warnings) == 1
    assert "pool long" in warnings[0]
