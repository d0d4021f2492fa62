"""What the daemon relies on: memory between rounds, pacing, drains proved again, and a supervised scheduler."""

import asyncio
import math
import random
import signal

import psutil
import pytest
from msgspec.structs import replace

from autoscaler.model import kinds
from autoscaler.model.errors import SchedulerError
from autoscaler.model.marks import CLOSED_TAINT, DRAIN_TAINT, HELD_TAINT
from autoscaler.model.nodes import REMOVE_ANNOTATION
from autoscaler.model.options import Consolidate, Options
from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.planner import Pacing, Planner
from autoscaler.planning.scaleup import proposal
from autoscaler.planning.scaleup.stored_packing import load_of
from autoscaler.planning.simulation import deadline
from autoscaler.providers.mcm.kinds import MACHINE_DEPLOYMENT
from autoscaler.shadow import scheduler
from benchmarks.paper import PINNED, away_from, bought, removed
from benchmarks.workloads import generate
from tests.reservations.samples import reservation
from tests.support import eventually


def schedulers():
    """Ours, not the sandbox's."""
    children = psutil.Process().children()
    return [c for c in children if c.status() != psutil.STATUS_ZOMBIE and "shadowscale-" in " ".join(c.cmdline()[1:2])]


@pytest.fixture
async def planner():
    async with Planner(Options()) as planner:
        yield planner
    assert not schedulers()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
async def test_a_dead_or_hung_scheduler_is_restarted_and_the_plan_redone(two_sizes, planner, how, monkeypatch):
    two_sizes.pods("web", 3, "3")
    first = await planner.plan(*two_sizes.inputs())
    monkeypatch.setattr(scheduler, "PATIENCE", 4)
    (child,) = schedulers()
    child.send_signal(how)
    assert await planner.plan(*two_sizes.inputs()) == first
    assert planner.scheduler_restarts == 1
    assert not child.is_running()


async def test_a_scheduler_that_keeps_dying_is_an_error_not_an_empty_plan(two_sizes, tmp_path):
    broken = tmp_path / "1.34" / "kube-scheduler"
    broken.parent.mkdir()
    broken.write_text("#!/bin/sh\necho out of memory\nexit 3\n")
    broken.chmod(0o755)
    two_sizes.pods("web", 1)
    async with Planner(Options(binaries=tmp_path)) as planner:
        with pytest.raises(SchedulerError, match="status 3: out of memory"):
            await planner.plan(*two_sizes.inputs())


async def test_a_cancelled_round_leaves_the_planner_usable(two_sizes, planner):
    two_sizes.pods("web", 3, "3")
    await planner.plan(*two_sizes.inputs())
    schedulers()[0].suspend()
    stuck = asyncio.create_task(planner.plan(*two_sizes.inputs()))
    await asyncio.sleep(0.2)
    stuck.cancel()
    with pytest.raises(asyncio.CancelledError):
        await stuck
    assert bought(await planner.plan(*two_sizes.inputs())) == {"small": 3}


async def test_unschedulable_pods_are_not_proved_again_until_something_could_help(two_sizes, monkeypatch):
    two_sizes.full_node("small", "n1", "1")
    two_sizes.pods("giant", 2, "16")
    async with Planner(Options(), idle_seconds=0) as planner:
        first = await planner.plan(*two_sizes.inputs())
        await eventually(lambda: not schedulers(), "the idle scheduler to stop")

        two_sizes.pods("unrelated", 1, on="n1")
        with monkeypatch.context() as patch:
            patch.setattr(scheduler, "SchedulerProcess", lambda *_: pytest.fail("a scheduler was started"))
            assert (await planner.plan(*two_sizes.inputs())).unplaced == first.unplaced

        two_sizes.pool("huge", cpu=32, price=9)
        assert bought(await planner.plan(*two_sizes.inputs())) == {"huge": 1}


@pytest.mark.parametrize(
    ("mode", "cpu", "pacing"), [(Consolidate.REPACK, "1", {}), (Consolidate.REPLACE, "3", {"max_replaced": 1})]
)
async def test_a_small_pod_that_comes_and_goes_does_not_change_the_node_to_remove(two_sizes, mode, cpu, pacing):
    for name in ("n1", "n2"):
        two_sizes.node("large", name)
        two_sizes.pods(f"app-{name}", 1, cpu, on=name)
    if mode is Consolidate.REPLACE:
        for name in ("n1", "n2"):
            two_sizes.pods("quorum", 1, "100m", on=name, **away_from("quorum"))
    async with Planner(Options(consolidate=mode), idle_seconds=math.inf) as planner:

        async def to_remove(*preferred):
            return removed(await planner.plan(*two_sizes.inputs(), pacing=Pacing(preferred=preferred, **pacing)))

        (first,) = await to_remove()
        two_sizes.pods("cron", 1, "200m", on=first)
        assert await to_remove() == list({"n1", "n2"} - {first})
        assert await to_remove("vanished", first) == [first]


@pytest.mark.parametrize(("price", "goes"), [(1.05, "preferred"), (1.2, "dearer")])
async def test_the_last_plans_node_is_given_up_for_one_that_saves_a_tenth_more(paper, planner, price, goes):
    for name, own_price in (("preferred", 1), ("dearer", price)):
        paper.pool(name, price=own_price)
        paper.node(name, name)
        paper.pods(f"app-{name}", 1, "1", on=name)
    assert removed(await planner.plan(*paper.inputs(), pacing=Pacing(preferred=["preferred"]))) == [goes]


async def test_a_requested_node_goes_before_a_preferred_one(paper, planner):
    paper.pool("small", low=1)
    paper.node("small", "preferred")
    paper.node("small", "requested", annotations={REMOVE_ANNOTATION: "true"})
    assert removed(await planner.plan(*paper.inputs(), pacing=Pacing(preferred=["preferred"]))) == ["requested"]


def test_after_a_few_time_budgets_the_rest_is_packed_greedily_and_still_proved(paper, monkeypatch):
    granted, pack = [], proposal.pack

    def slow_pack(items, bins, demand, seconds, checkpoint):
        granted.append(seconds)
        return pack(items, bins, demand, seconds, checkpoint)

    # On this clock each packing takes all the time that it is given. There is one for each pool priority.
    monkeypatch.setattr(deadline, "monotonic", lambda: sum(granted))
    monkeypatch.setattr(proposal, "pack", slow_pack)
    for priority in range(7):
        paper.pool(f"p{priority}", priority=priority, high=1)
    paper.pods("web", 14, "2")
    plan = paper.plan(time_budget=10)
    assert granted == [10, 10, 10, 10, 0, 0, 0]
    assert (len(plan.create), len(plan.placements), plan.unplaced) == (7, 14, {})


async def test_a_warm_scheduler_forgets_the_volumes_of_the_last_plan(zones, planner):
    zones.storage_class()
    zones.pods("db", 1, **zones.claim("data"))
    assert bought(await planner.plan(*zones.inputs())) == {"a": 1}
    zones.get(MACHINE_DEPLOYMENT, "a")["metadata"]["annotations"]["shadowscale.dev/max-size"] = "0"
    assert bought(await planner.plan(*zones.inputs())) == {"b": 1}


async def test_stored_loads_let_a_new_planner_find_a_packing_that_it_could_not_search_for(paper, planner):
    rng = random.Random(3)
    paper.pool("small", high=100)
    loads = []
    for index in range(50):
        paper.machine("small", f"booting-{index}")
        cuts = sorted(rng.sample(range(1, 4000), 3))
        pods = [paper.pods("tuned", 1, f"{b - a}m")[0] for a, b in zip([0, *cuts], [*cuts, 4000], strict=True)]
        loads.append([f"default/{pod['metadata']['name']}" for pod in pods])
    snapshot, (pool,) = paper.inputs()
    assert (await planner.plan(snapshot, [pool])).create

    pool = replace(pool, loads=tuple(load_of(snapshot.pods[key] for key in load) for load in loads))
    plan = await planner.plan(snapshot, [pool])
    assert (plan.create, plan.unplaced) == ([], {})


async def test_stored_loads_give_way_to_a_packing_that_needs_no_further_machine(paper, planner):
    paper.pool("small")
    paper.machine("small", "booting-1")
    paper.machine("small", "booting-2")
    paper.pods("web", 2, "2")
    paper.pods("db", 1, "4")
    snapshot, (pool,) = paper.inputs()
    one_web_pod = load_of([snapshot.pods["default/web-0"]])
    plan = await planner.plan(snapshot, [replace(pool, loads=(one_web_pod, one_web_pod))])
    assert (plan.create, plan.unplaced) == ([], {})


async def test_a_held_node_stays_and_the_next_best_goes(paper, planner):
    paper.pool("small", low=1)
    paper.node("small", "n1")
    paper.node("small", "n2")
    for held, goes in (("n1", "n2"), ("n2", "n1")):
        holds = {held: Reason(Code.RECENTLY_CHANGED, "a timer")}
        plan = await planner.plan(*paper.inputs(), pacing=Pacing(holds=holds))
        assert (removed(plan), plan.kept) == ([goes], holds)


async def test_room_is_kept_for_the_pods_of_a_leaving_node(paper, planner):
    paper.pool("small")
    paper.node("small", "draining")
    paper.node("small", "spare")
    paper.pods("web", 1, on="draining")
    plan = await planner.plan(*paper.inputs(), pacing=Pacing(leaving=["draining"]))
    assert {name: why.reason for name, why in plan.kept.items()} == {"draining": Code.LEAVING, "spare": Code.NEEDED}


async def test_a_drain_is_proved_against_what_has_landed_since(paper, planner):
    paper.pool("small")
    paper.full_node("small", "home", "1")
    for name in ("n1", "n2"):
        paper.node("small", name, taints=[{"key": DRAIN_TAINT, "effect": "NoSchedule"}])
    paper.pods("narrow", 1, "500m", on="n1")
    paper.pods("wide", 1, "2", on="n1")
    paper.pods("filler", 1, "1", on="n1", priority=-99)
    paper.pods("newcomer", 1, on="n2", annotations=PINNED)
    proof = await planner.prove_drain(*paper.inputs(), ["n1", "n2", "vanished"])
    assert proof.nodes == ["n1"]
    assert [key for stage in proof.stages for key in stage.pods] == [
        "default/wide-0",
        "default/narrow-0",
        "default/filler-0",
    ]
    assert proof.refused["n2"].reason is Code.NOT_SAFE_TO_EVICT

    paper.pods("waiting", 1, "1")
    assert (await planner.prove_drain(*paper.inputs(), ["n1"])).refused["n1"].reason is Code.NO_PLACE


async def test_a_replacement_is_drained_by_opening_one_node_at_a_time(two_sizes, planner):
    two_sizes.node("large", "old")
    two_sizes.pods("a", 2, "1800m", on="old")
    two_sizes.pods("b", 4, "1100m", on="old")
    for name in ("new-1", "new-2"):
        two_sizes.node("small", name, taints=[{"key": CLOSED_TAINT, "effect": "NoSchedule"}])
    proof = await planner.prove_drain(*two_sizes.inputs(), ["old"], new_nodes=["new-1", "new-2"])
    apps = {stage.opens: "".join(key[8] for key in stage.pods) for stage in proof.stages}
    assert apps == {"new-1": "abb", "new-2": "abb"}


@pytest.mark.parametrize("can_admit", [True, False])
async def test_reserved_room_on_an_old_node_moves_with_a_replacement(two_sizes, planner, can_admit):
    for name in ("old-1", "old-2"):
        two_sizes.node("small", name)
        two_sizes.pods(f"on-{name}", 1, "2500m", on=name)
    two_sizes.add(kinds.RESERVATION, "spare", "default", spec=reservation("spare", 2, "1", app="")["spec"])
    two_sizes.node("large", "new", taints=[{"key": HELD_TAINT, "value": "1", "effect": "NoSchedule"}])
    proof = await planner.prove_drain(*two_sizes.inputs(), ["old-1", "old-2"], ["new"], can_admit=can_admit)
    assert (proof.nodes, proof.refused) == (["old-1", "old-2"], {})
    assert {key for stage in proof.stages for key in stage.pods} == {"default/on-old-1-0", "default/on-old-2-0"}


async def test_a_paced_replacement_takes_the_most_wasteful_nodes(two_sizes):
    for name, cpu in (("n1", "4"), ("n2", "3"), ("n3", "4")):
        two_sizes.node("large", name)
        two_sizes.pods(
            "web",
            1,
            cpu,
            on=name,
            containers=[{"name": "c", "ports": [{"hostPort": 80}], "resources": {"requests": {"cpu": cpu}}}],
        )
    async with Planner(Options(consolidate=Consolidate.REPLACE)) as planner:
        assert removed(await planner.plan(*two_sizes.inputs(), pacing=Pacing(max_replaced=1))) == ["n2"]


async def test_a_pod_is_explained_pool_by_pool(two_sizes, planner):
    two_sizes.pool("tainted", cpu=8, taints=[{"key": "team", "effect": "NoSchedule"}])
    two_sizes.pool("exhausted", cpu=8, high=0)
    two_sizes.full_node("small", "n1")
    two_sizes.pods("wide", 1, "6")
    answers = await planner.explain_pod(*two_sizes.inputs(), "default/wide-0")
    assert answers.pop("tainted").startswith("node(s) had untolerated taint")
    assert answers == {"small": "Insufficient cpu", "large": "", "exhausted": "pool exhausted is at its max-size of 0"}


async def test_a_cluster_newer_than_our_schedulers_gets_the_nearest_and_a_warning(two_sizes, planner):
    two_sizes.pods("web", 1)
    snapshot, pools = two_sizes.inputs()
    snapshot.kubernetes_version = "1.99"
    plan = await planner.plan(snapshot, pools)
    assert bought(plan) == {"small": 1}
    assert f"1.99, but the nearest scheduler that we have is {planner.scheduler_minor}" in plan.warnings[0].message


def test_a_load_stored_by_the_first_release_still_names_the_same_pods(paper):
    paper.pods("web", 2, "3")
    assert load_of(paper.snapshot().pods.values()) == {"3903537cbd": 2}


async def test_a_whole_replacement_keeps_the_nodes_that_it_would_only_buy_again():
    """Without that it buys four more machines and moves 130 pods, to save another 2 %."""
    async with Planner(Options(consolidate=Consolidate.REPLACE)) as planner:
        plan = await planner.plan(*generate("fragmented", seed=6, scale=0.15).inputs())
    assert (len(plan.create), len(plan.placements) < 100) == (2, True)
