"""What the daemon's plans add for the bill over time: surplus nodes, spare ones, and machines with room to grow."""

import pytest
from msgspec.structs import replace

from autoscaler.model.kinds import HOST, ZONE
from autoscaler.model.nodes import SCALE_DOWN_DISABLED
from autoscaler.model.options import Options
from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.planner import Pacing, Planner
from benchmarks.paper import PINNED, Paper, away_from, bought, removed, selector, spread


async def plan_for(paper, options=None, **pacing):
    async with Planner(Options(**options or {})) as planner:
        return await planner.plan(*paper.inputs(**options or {}), (), Pacing(**pacing))


async def surplus(paper, options=None, **pacing):
    return (await plan_for(paper, options, finds_surplus=True, **pacing)).surplus


def jobs_on(paper, pool, **millicores):
    for name, amount in millicores.items():
        paper.full_node(pool, name, f"{amount}m")


def like(count, cpu="1", **settings):
    """Pods as the daemon remembers them."""
    paper = Paper()
    paper.pods("earlier", count, cpu, **settings)
    return list(paper.snapshot().pods.values())


async def test_the_emptiest_nodes_are_surplus_while_the_others_hold_the_load_although_no_pod_can_move(paper):
    paper.pool("p")
    jobs_on(paper, "p", a=500, b=3000, c=1000, d=2000)
    plan = await plan_for(paper, finds_surplus=True)
    assert (plan.surplus, plan.remove) == ({"a": 2, "c": 1}, [])
    assert (await plan_for(paper)).surplus == {}


async def test_of_equally_full_nodes_the_dear_one_is_surplus(paper):
    paper.pool("cheap")
    paper.pool("dear", price=2)
    jobs_on(paper, "cheap", a=1000)
    jobs_on(paper, "dear", b=1000)
    assert await surplus(paper) == {"b": 2}


async def test_a_surplus_node_stays_so_when_another_gets_a_little_emptier(paper):
    paper.pool("p")
    jobs_on(paper, "p", a=1000)
    paper.node("p", "b", taints=[{"key": "DeletionCandidateOfClusterAutoscaler", "effect": "PreferNoSchedule"}])
    paper.pods("job", 1, "1100m", on="b", annotations=PINNED)
    assert await surplus(paper) == {"b": 2}


async def test_the_only_node_with_gpus_is_needed_however_empty(paper):
    paper.pool("p")
    jobs_on(paper, "p", a=2000, b=1000)
    paper.node("p", "gpu", **{"nvidia.com/gpu": "8"})
    paper.pods("train", 1, "100m", on="gpu", extra={"nvidia.com/gpu": "1"}, annotations=PINNED)
    assert list(await surplus(paper)) == ["b", "a"]


async def test_each_zone_keeps_an_untainted_node_with_room(zones):
    jobs_on(zones, "a", a1=1000, a2=500)
    jobs_on(zones, "b", b1=100)
    jobs_on(zones, "c", c1=3700, c2=100)
    assert await surplus(zones) == {"a2": 2}


@pytest.mark.parametrize(
    ("pool", "options", "pacing", "expected"),
    [
        ({}, {}, {"holds": {"a": Reason(Code.RECENTLY_CHANGED, "")}}, ["a", "b"]),
        ({}, {}, {"holds": {"a": Reason(Code.PAUSED, "")}}, ["b", "c"]),
        ({}, {"consolidate": "empty"}, {}, ["a", "b"]),
        ({}, {"consolidate": "off"}, {}, []),
        ({}, {"paused": "scale-down"}, {}, []),
        ({}, {"cores_total": (12, 99)}, {}, []),
        ({}, {"utilization_threshold": 0}, {}, []),
        ({"low": 2}, {}, {}, ["a"]),
        ({"prepaid": 3}, {}, {}, []),
        ({"paused": "scale-down"}, {}, {}, []),
    ],
)
async def test_no_node_is_surplus_that_may_not_go_once_it_is_empty(paper, pool, options, pacing, expected):
    paper.pool("p", **pool)
    jobs_on(paper, "p", a=100, b=200, c=300)
    assert list(await surplus(paper, options, **pacing)) == expected


async def test_a_protected_node_takes_the_load(paper):
    paper.pool("p")
    paper.node("p", "kept", annotations={SCALE_DOWN_DISABLED: "true"})
    jobs_on(paper, "p", a=100, b=200)
    assert list(await surplus(paper)) == ["a", "b"]


def preferring(kind, app="", node=""):
    term = {"podAffinityTerm": {"topologyKey": HOST, "labelSelector": selector(app)}}
    if node:
        term = {"preference": {"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]}}
    return {"affinity": {kind: {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, **term}]}}}


async def test_a_node_that_the_plan_removes_makes_no_other_surplus(paper):
    paper.pool("p")
    jobs_on(paper, "p", home=100)
    paper.node("p", "liked")
    paper.pods("web", 2, "100m", on="liked", **preferring("nodeAffinity", node="liked"))
    plan = await plan_for(paper, finds_surplus=True)
    assert (removed(plan), plan.surplus) == (["liked"], {})


@pytest.mark.parametrize(
    ("preference", "expected"),
    [
        ({}, "abcd"),
        (spread("web", HOST, whenUnsatisfiable="ScheduleAnyway"), "ade"),
        (spread("web", ZONE, whenUnsatisfiable="ScheduleAnyway"), "abcd"),
        (preferring("podAntiAffinity", "web"), "ade"),
        (preferring("podAffinity", "db"), "abc"),
        (preferring("nodeAffinity", node="a"), "bcde"),
    ],
)
async def test_the_nodes_that_a_workload_would_choose_for_its_next_pods_stay_untainted(paper, preference, expected):
    paper.pool("p")
    jobs_on(paper, "p", a=100, b=200, c=300, d=400, e=1000)
    for node in "de":
        paper.pods("web", 1, "10m", on=node, annotations=PINNED, **preference)
    assert "".join(sorted(await surplus(paper))) == expected


@pytest.mark.parametrize(
    ("expected", "spare"), [([], []), (like(2), []), (like(3), ["small"]), (like(1, "6"), ["large"])]
)
async def test_an_empty_node_is_spare_only_if_pods_like_the_last_would_find_no_other_room(two_sizes, expected, spare):
    two_sizes.full_node("small", "home", "2")
    two_sizes.node("small", "small")
    two_sizes.node("large", "large")
    plan = await plan_for(two_sizes, to_keep_room_for=expected)
    assert (removed(plan), plan.spare) == (["large", "small"], spare)


@pytest.fixture
def one_pending(paper):
    paper.pool("small")
    paper.daemon("logs", "1")
    paper.pods("job", 1)
    return paper


async def bought_for(paper, expected, **options):
    plan = await plan_for(paper, options, scale_down=False, to_buy_for=expected)
    assert set(plan.placements.values()) == {purchase.node for purchase in plan.create}
    return bought(plan)


@pytest.mark.parametrize(
    ("expected", "pool"),
    [
        ([], "small"),
        (like(3), "small"),
        (like(14), "large"),
        (like(14, **away_from("earlier")), "small"),
        (like(14, nodeSelector={"disk": "ssd"}), "small"),
        (like(14, priority=-100), "small"),
    ],
)
async def test_a_machine_is_larger_only_if_the_expected_pods_would_fill_it(one_pending, expected, pool):
    one_pending.pool("large", cpu=16, gib=64, price=3)
    assert await bought_for(one_pending, expected) == {pool: 1}


@pytest.mark.parametrize(
    ("may_move", "minutes", "pool"), [("true", 60, "large"), ("false", 1, "large"), ("false", 60, "small")]
)
async def test_expected_pods_that_may_not_move_count_for_less_with_age(one_pending, may_move, minutes, pool):
    one_pending.pool("large", cpu=16, gib=64, price=3)
    one_pending.pods("earlier", 0)
    expected = like(9, annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": may_move})
    expected = [replace(pod, created=one_pending.now - 60 * minutes) for pod in expected]
    assert await bought_for(one_pending, expected) == {pool: 1}


@pytest.mark.parametrize(("expected", "machines"), [(2, {"small": 2}), (11, {"large": 1})])
async def test_one_larger_machine_may_take_the_place_of_several(one_pending, expected, machines):
    one_pending.pool("large", cpu=16, gib=64, price=3)
    one_pending.pods("second", 1, "3")
    assert await bought_for(one_pending, like(expected)) == machines


@pytest.mark.parametrize(
    ("large", "options"),
    [
        ({"zone": "b"}, {}),
        ({"capacity_type": "spot"}, {}),
        ({"priority": -1}, {}),
        ({"high": 0}, {}),
        ({}, {"max_price_total": 2}),
    ],
)
async def test_a_larger_machine_differs_in_nothing_else_and_passes_no_limit(one_pending, large, options):
    one_pending.pool("large", cpu=16, gib=64, price=3, **large)
    assert await bought_for(one_pending, like(14), **options) == {"small": 1}


async def test_no_room_is_bought_for_expected_pods_that_have_some(paper):
    paper.pool("small")
    paper.pool("large", cpu=16, gib=64, price=3)
    paper.node("large", "roomy", memory="4Gi")
    paper.pods("job", 1, "1", "8Gi")
    assert await bought_for(paper, like(14)) == {"small": 1}


async def test_the_scheduler_has_the_last_word_on_the_larger_machine(paper):
    paper.pool("small", labels={"rack": "1"})
    paper.pool("large", cpu=16, gib=64, price=3, labels={"rack": "2"})
    paper.full_node("large", "taken", "16")
    paper.pods("job", 1, **away_from("pinned-taken", key="rack"))
    assert await bought_for(paper, like(14)) == {"small": 1}
