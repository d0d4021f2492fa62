"""In-place updates in the stand-in."""

from autoscaler.model.kinds import annotations_of, condition_of, get_path, labels_of
from autoscaler.model.nodes import has_taint
from autoscaler.providers.mcm.kinds import GARDENER_STARTUP_TAINT
from autoscaler.sandbox import gardener
from autoscaler.sandbox.mcm import terms
from autoscaler.sandbox.mcm.terms import phase_of, replicas_of
from autoscaler.sandbox.world import owner_name
from tests.support import eventually, name_of, settled


def classes(sandbox):
    return [machine["spec"]["class"]["name"] for machine in sandbox.machines()]


def phases(sandbox):
    return sorted(map(phase_of, sandbox.machines()))


def set_sizes(sandbox):
    """The oldest set first."""
    sets = sorted(sandbox.world.sets.all(), key=lambda found: annotations_of(found)[terms.REVISION])
    return list(map(replicas_of, sets))


async def finished(sandbox, count):
    def only_the_new_set():
        return [annotations_of(found)[terms.REVISION] for found in sandbox.world.sets.all()] == ["2"]

    await eventually(only_the_new_set)
    await sandbox.wait_for_pool("p", count)


async def test_machines_move_one_by_one_and_keep_their_name_and_class(sandbox):
    await sandbox.add_pool("p", replicas=2)
    await sandbox.deploy("web", 2, cpu="3")
    await sandbox.wait_for_pods("web", 2)
    names, first = list(map(name_of, sandbox.machines())), name_of(sandbox.nodes()[0])
    stages, cordoned = [], []

    def watch(node):
        cordoned.append(sum(bool(each["spec"].get("unschedulable")) for each in sandbox.nodes()))
        if name_of(node) == first:
            stages.append(condition_of(node, "InPlaceUpdate").get("reason"))
            stages.append(has_taint(node, GARDENER_STARTUP_TAINT) and "starting")

    sandbox.world.nodes.listeners.append(watch)
    await gardener.update_in_place(sandbox, "p")
    await finished(sandbox, 2)

    [new_set] = sandbox.world.sets.all()
    assert [(name_of(m), owner_name(m)) for m in sandbox.machines()] == [(name, name_of(new_set)) for name in names]
    assert classes(sandbox) == ["p-1", "p-1"]
    assert get_path(new_set, "spec", "template", "spec", "class", "name") != "p-1"
    assert (await sandbox.pool("p"))["status"]["updatedReplicas"] == 2
    assert (len(sandbox.history.created), sandbox.history.deleted, max(cordoned)) == (2, [], 1)
    assert len({eviction.node for eviction in sandbox.history.evictions}) == 2
    await sandbox.wait_for_pods("web", 2)
    await eventually(lambda: "starting" in stages)
    assert list(dict.fromkeys(filter(None, stages))) == [
        *("CandidateForUpdate", "SelectedForUpdate", "DrainSuccessful", "ReadyForUpdate", "UpdateSuccessful"),
        "starting",
    ]
    for node in sandbox.nodes():
        assert not {terms.CANDIDATE, terms.SELECTED, terms.UPDATE_RESULT} & set(labels_of(node))
        assert terms.DISABLED_BY_MCM not in annotations_of(node)
        assert not has_taint(node, terms.ROLLOUT_TAINT["key"])

    # Neither a later change of the template nor growth touches the old class names.
    template = {"spec": {"nodeTemplate": {"metadata": {"labels": {"later": "1"}}}}}
    await sandbox.patch_pool("p", {"spec": {"replicas": 3, "template": template}})
    await sandbox.wait_for_pool("p", 3)
    await eventually(lambda: all("later" in labels_of(node) for node in sandbox.nodes()))
    assert [name == "p-1" for name in classes(sandbox)] == [True, True, False]


async def test_a_surge_replaces_that_many_machines(sandbox):
    await sandbox.add_pool("p", replicas=2)
    await gardener.update_in_place(sandbox, "p", surge=1, unavailable=0)
    await finished(sandbox, 2)
    assert [name == "p-1" for name in classes(sandbox)] == [True, False]
    assert (len(sandbox.history.created), len(sandbox.history.deleted)) == (3, 1)


async def test_a_manual_update_waits_for_a_person_and_stalls_on_a_change_of_replicas(sandbox):
    await sandbox.add_pool("p", replicas=2)
    await gardener.update_in_place(sandbox, "p", manual=True)
    await eventually(lambda: all(terms.CANDIDATE in labels_of(node) for node in sandbox.nodes()))
    sandbox.advance(86400)
    await settled(sandbox)
    assert set_sizes(sandbox) == [2, 0] and phases(sandbox) == ["Running"] * 2

    await gardener.select_for_update(sandbox, name_of(sandbox.nodes()[1]))
    await eventually(lambda: set_sizes(sandbox) == [1, 1])
    await sandbox.patch_pool("p", {"spec": {"replicas": 3}})
    await gardener.select_for_update(sandbox, name_of(sandbox.nodes()[0]))
    await eventually(lambda: terms.UPDATE_RESULT in labels_of(sandbox.nodes()[0]))
    await settled(sandbox)
    assert set_sizes(sandbox) == [1, 1]
    await sandbox.patch_pool("p", {"spec": {"replicas": 2}})
    await finished(sandbox, 2)
    assert classes(sandbox) == ["p-1", "p-1"]


async def test_growth_before_the_first_move_is_made_by_the_new_set(sandbox):
    await sandbox.add_pool("p", replicas=1)
    await gardener.update_in_place(sandbox, "p", manual=True)
    await eventually(lambda: terms.CANDIDATE in labels_of(sandbox.nodes()[0]))
    await sandbox.patch_pool("p", {"spec": {"replicas": 2}})
    await sandbox.wait_for_pool("p", 2)
    assert [name == "p-1" for name in classes(sandbox)] == [True, False]


async def test_an_update_that_times_out_or_fails_holds_up_the_rest(sandbox):
    await sandbox.add_pool("p", replicas=2)
    await sandbox.set_fault("p", "slow-update=1h,update-fails")
    await gardener.update_in_place(sandbox, "p")

    def reaches(stage):
        return any(condition_of(node, "InPlaceUpdate").get("reason") == stage for node in sandbox.nodes())

    await eventually(lambda: reaches("ReadyForUpdate"))
    await settled(sandbox)
    assert phases(sandbox) == ["InPlaceUpdating", "Running"]
    sandbox.advance(1201)
    await eventually(lambda: phases(sandbox) == ["InPlaceUpdateFailed", "Running"])
    await sandbox.set_fault("p", "update-fails")
    await eventually(lambda: reaches("UpdateFailed"))
    await settled(sandbox)
    assert phases(sandbox) == ["InPlaceUpdateFailed", "Running"] and set_sizes(sandbox) == [2, 0]
