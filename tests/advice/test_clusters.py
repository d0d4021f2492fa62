"""Advice for a cluster at one moment. Every cost in it comes from the real scheduler."""

import json
from pathlib import Path

import pytest
import yaml

import autoscaler
from autoscaler.providers.mcm.kinds import MACHINE_CLASS, POOL_LABEL
from autoscaler.sandbox.builders import GPU_TAINT
from benchmarks.paper import Paper, spread
from tests.advice.samples import advise, catalogue_file, cluster_file, run
from tests.reporting.browser import expect, needs_browser, opened

ROOT = Path(__file__).parents[2]
TEAM = {"key": "team", "value": "x", "effect": "NoSchedule"}


def forty_pods(**pool):
    paper = Paper()
    paper.pool("p", **{"high": 40} | pool)
    paper.pods("web", 40, "1", "1Gi")
    return paper


def test_the_cheapest_plain_type_is_advised_and_the_odd_ones_are_only_mentioned(tmp_path):
    rows = [
        "m.8,8,32,1.2",
        "m.dear,8,32,1.3",
        "t3.8,8,32,0.6",
        "m.metal,8,32,0.9",
        "arm.8,8,32,0.3,0,arm64",
        "free,8,32,0",
    ]
    advice = advise(forty_pods(), tmp_path, *rows, "m.huge,64,256,1")
    assert (advice.types, advice.cost.current, advice.cost.advised) == (["m.8"], 10 * 730, 5 * 1.2 * 730)
    assert {each.kind: (each.types, round(each.saving, 2)) for each in advice.left_out} == {
        "burstable types": (["t3.8"], 0.5),
        "bare-metal types": (["m.metal"], 0.25),
        "other architectures": (["arm.8"], 0.75),
    }
    named = advise(forty_pods(), tmp_path, *rows, types=["arm.*"], max_types=1)
    assert named.types == ["arm.8"]
    assert "the pools for arm64 need a machine image" in named.warnings[0]


def test_a_new_type_loses_what_daemons_the_kubelet_and_unreported_memory_take(tmp_path):
    paper = Paper()
    paper.daemon("agent", "100m", "1Gi")
    paper.pool("p", cpu=8, gib=32, reserved="cpu=100m,memory=1Gi")
    paper.pods("db", 2, "1", "13Gi")
    # 16 GiB less 7.5 % and twice 1 GiB is 12.8.
    assert advise(paper, tmp_path, "m.16,2,16,0.1", "m.17,2,17,0.3", max_types=1).types == ["m.17"]


def test_the_pod_limit_favours_more_and_smaller_machines(tmp_path):
    paper = Paper()
    paper.pool("p", cpu=8, gib=32, capacity="pods=10", high=20)
    paper.pods("tiny", 40, "100m")
    advice = advise(paper, tmp_path, "m.1,1,4,0.2", "m.8,8,32,0.3", max_types=1)
    assert (advice.types, sum(advice.advised.machines.values())) == (["m.1"], 4)


def test_a_large_type_is_advised_only_for_a_pod_that_needs_it(tmp_path):
    paper = forty_pods()
    paper.pods("big", 1, "20")
    advice = advise(paper, tmp_path, "m.24,24,96,3", "m.96,96,384,3.5", max_types=1)
    assert (advice.types, advice.current.pods_without_node, advice.advised.pods_without_node) == (["m.24"], 1, 0)


def test_what_pods_or_commitments_depend_on_is_kept_even_past_max_types(tmp_path):
    paper = forty_pods()
    paper.pool("special", cpu=2, gib=8)
    paper.pool("committed", cpu=3, gib=12, prepaid=1)
    paper.pool("idle-gpu", cpu=8, gib=32, gpus=1, taints=[GPU_TAINT])
    paper.pods("licensed", 1, nodeSelector={"node.kubernetes.io/instance-type": "c2m8"})
    advice = advise(paper, tmp_path, "m.8,8,32,1.2", "g.1,4,16,0.1,1", max_types=2, types=["m.*"])
    assert advice.types == ["c2m8", "c3m12", "c8m32g1"]
    assert advice.advised.pods_without_node == 0
    assert advice.warnings[0].startswith("--max-types: it takes 3 types")


def test_pools_that_cannot_be_beaten_stay_as_they_are(tmp_path):
    advice = advise(forty_pods(), tmp_path, "m.8,8,32,2.5")
    assert (advice.types, advice.dropped_pools, advice.cost.advised) == (["c4m16"], [], advice.cost.current)
    assert [(pool.name, pool.max_size, pool.copy_of) for pool in advice.pools] == [("p", 40, "")]


def test_a_spot_pool_gets_only_types_with_a_spot_price_in_all_of_its_zones(tmp_path):
    paper = Paper()
    for zone in "ab":
        paper.pool(f"p-{zone}", zone=zone, capacity_type="spot", price=0.4, high=20)
    paper.pods("web", 40, "1", "1Gi")
    rows = [
        "only-a,8,32,1,0.1,a",
        "no-spot,8,32,0.1,,a",
        "no-spot,8,32,0.1,,b",
        "both,8,32,1,0.5,a",
        "both,8,32,1,0.6,b",
    ]
    advice = advise(paper, tmp_path, *rows, header="type,cpu,memory_gib,price,spot_price,zone")
    assert [(pool.name, pool.price) for pool in advice.pools] == [("both-a", 0.5), ("both-b", 0.6)]


def test_a_running_cluster_is_planned_anew_and_keeps_its_minimum_and_its_spending_limit(tmp_path):
    paper = Paper()
    paper.pool("p", low=2, high=10)
    for index in range(8):
        paper.node("p", f"n{index}")
        paper.pods("web", 2, on=f"n{index}")
    advice = advise(paper, tmp_path, "m.4,4,16,0.8")
    assert (advice.cost.running, advice.cost.current, advice.cost.advised) == (8 * 730, 4 * 730, 4 * 0.8 * 730)
    assert [(pool.min_size, pool.max_size) for pool in advice.pools] == [(2, 10)]


def test_plan_with_the_advised_pools_gives_the_advised_cost(tmp_path):
    paper = Paper()
    paper.daemon("agent", "100m")
    for zone in "ab":
        paper.pool(f"web-{zone}", zone=zone, high=20, labels={"tier": "web"}, priority=5, disruption_window="Sat")
        spec = {"machineType": "c4m16", "ami": "ami-1", "cpuOptions": {"coreCount": 2}, "tags": {"size": "c4m16"}}
        paper.get(MACHINE_CLASS, f"web-{zone}-1")["providerSpec"] = spec
    paper.pool("team", zone="a", taints=[TEAM], capacity_type="on-demand")
    paper.pods("web", 40, "900m", "1Gi", nodeSelector={"tier": "web"}, **spread("web"))
    paper.pods("batch", 2, "1", "20Gi", tolerations=[TEAM], nodeSelector={POOL_LABEL: "team"})
    flags = (
        "-f",
        cluster_file(tmp_path, paper.objects),
        "--catalogue",
        catalogue_file(tmp_path, "m.8,8,32,1.2", "r.4,4,32,1"),
    )
    advice = json.loads(run("advise", *flags, "-ojson").stdout)
    objects = list(yaml.safe_load_all(run("advise", *flags, "-opools").stdout))

    others = [obj for obj in paper.objects if obj["apiVersion"] != MACHINE_CLASS.api_version]
    plan = autoscaler.plan(snapshot := autoscaler.load(cluster_file(tmp_path, [*others, *objects])))
    assert (plan.cost.after * 730, plan.unplaced, plan.warnings) == (pytest.approx(advice["cost"]["advised"]), {}, [])
    pools = {pool.name: pool for pool in autoscaler.library.api.pools_of(snapshot, autoscaler.Options())[0]}
    assert {name: (pool.zone, pool.labels.get("tier"), pool.taints) for name, pool in pools.items()} == {
        "m-8-a": ("a", "web", ()),
        "m-8-b": ("b", "web", ()),
        "r-4-a": ("a", None, (TEAM,)),
    }
    assert (pools["m-8-b"].priority, pools["m-8-b"].disruption_window) == (5, "Sat")
    [made] = [obj for obj in objects if (obj["kind"], obj["metadata"]["name"]) == ("MachineClass", "m-8-b")]
    assert made["providerSpec"] == {"machineType": "m.8", "ami": "ami-1", "tags": {"size": "m.8"}}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "--catalogue: missing"),
        (["--catalogue=types.csv", "--max-types=0"], "--max-types: 0 is not a whole number from 1"),
        (["--catalogue=types.csv", "--types=m5/large"], "--types: 'm5/large' is not a pattern"),
        (["--catalogue=types.csv", "-oworkers"], "-o workers needs --shoot"),
        (["--catalogue=types.csv"], "none of the types in types.csv has a price in a, r1"),
    ],
)
def test_a_question_that_cannot_be_answered_names_the_cause(tmp_path, flags, cause):
    catalogue_file(tmp_path, "m.8,8,32,1,r2", header="type,cpu,memory_gib,price,region")
    done = run("advise", "-f", cluster_file(tmp_path, forty_pods().objects), *flags, code=2, cwd=tmp_path)
    assert cause in done.stderr


@needs_browser
async def test_the_readmes_advice_as_a_page(tmp_path):
    [command] = [line for line in (ROOT / "README.md").read_text().splitlines() if "shadowscale advise -f" in line]
    (tmp_path / "advice.html").write_text(run(*command.split()[1:], "-ohtml", cwd=ROOT).stdout)
    async with opened((tmp_path / "advice.html").as_uri()) as tab:
        await expect(tab.locator("h1")).to_have_text(
            "With 2 machine types, this load costs 803.00 (24.3 %) less a month"
        )
        await expect(tab.locator("#steps tbody tr")).to_have_count(2)
        await expect(tab.locator("#findings")).to_contain_text("Other architectures are left out")


def test_a_node_that_reports_less_memory_than_usual_counts_for_the_new_types_too(tmp_path):
    paper = Paper()
    paper.pool("p")
    node = paper.node("p", "n", memory="12Gi")
    node["status"]["capacity"] = {"cpu": "4", "memory": "12Gi", "pods": "110"}
    paper.pods("db", 1, "1", "7Gi", on="n")
    assert advise(paper, tmp_path, "c4m16,4,16,1", "m.8,2,8,0.1", "m.10,2,10,0.2").types == ["m.10"]
