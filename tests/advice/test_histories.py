"""Advice for a history, and pools on demand in a replay."""

import json
import shlex

import pytest
import yaml
from msgspec.json import encode

import autoscaler
from autoscaler.reporting.history.entries import Entry, PodCount, RecordedPool, Shape
from autoscaler.sandbox.builders import pod_template
from autoscaler.virtual.loop import START
from benchmarks.paper import Paper
from tests.advice.samples import catalogue_file, cluster_file, run


@pytest.fixture
def load(tmp_path):
    """A few small pods all the time, and large ones for half an hour."""
    rows = [f"web{n},0,14400,1,1Gi,web" for n in range(4)] + [f"job{n},1800,3600,1,12Gi," for n in range(4)]
    (tmp_path / "pods.csv").write_text("\n".join(["name,start,end,cpu,memory,workload", *rows]))
    catalogue_file(tmp_path, "c.2,2,4,0.2", "r.2,2,16,0.35")
    return "--history=pods.csv", "-f", "cluster.json"


def test_the_printed_command_replays_the_advice_to_its_figures(tmp_path, load):
    paper = Paper()
    paper.pool("p")
    cluster_file(tmp_path, paper.objects)
    flags = *load, "--catalogue=types.csv", "--scale-down-unneeded-time=10m"
    advice = json.loads(run("advise", *flags, "-ojson", cwd=tmp_path).stdout)
    assert (advice["types"], [len(step["types"]) for step in advice["steps"]]) == (["c.2", "r.2"], [1, 2])
    assert advice["cost"]["advised"] < 0.5 * advice["cost"]["current"]
    (tmp_path / "advised.yaml").write_text(run("advise", *flags, "-opools", cwd=tmp_path).stdout)
    replay = json.loads(run(*shlex.split(advice["replayCommand"])[1:], "-ojson", cwd=tmp_path).stdout)
    assert replay["cost"]["perMonth"]["total"] == pytest.approx(advice["cost"]["advised"])
    assert (replay["evictions"], replay["pods"]["secondsWaited"]) == (
        advice["advised"]["evictions"],
        advice["advised"]["secondsWaited"],
    )


def test_a_daemons_history_needs_no_other_file(tmp_path):
    paper = Paper()
    paper.pool("p", labels={"tier": "web"}, disruption_window="Sat")
    [pool] = paper.inputs()[1]
    shape = Shape(template=pod_template("web", "1", nodeSelector={"tier": "web"}), moves_as="Deployment")
    first = {
        "pools": {"p": RecordedPool(pool=pool)},
        "shapes": {"s": shape},
        "load": {"web": PodCount(shape="s", pods=4)},
    }
    entries = Entry(at=START, version=1, paid=1, **first), Entry(at=START + 3600)
    (history := tmp_path / "history").write_bytes(b"\n".join(map(encode, entries)))
    catalogue = catalogue_file(tmp_path, "c.2,2,4,0.2")
    advice = autoscaler.advise(
        None, autoscaler.Options(catalogue=autoscaler.load_catalogue(catalogue)), history=history
    )
    assert (advice.types, advice.advised.pods_without_node) == (["c.2"], 0)
    done = run("advise", "--history", history, "--catalogue", catalogue, "-opools")
    _, deployment = yaml.safe_load_all(done.stdout)
    assert deployment["spec"]["template"]["spec"]["nodeTemplate"]["metadata"]["labels"]["tier"] == "web"
    assert deployment["metadata"]["annotations"]["shadowscale.dev/disruption-window"] == "Sat"
    assert "has no providerSpec" in done.stderr


def test_a_replay_clones_a_pattern_and_its_bound_counts_the_offered_types(tmp_path, load):
    paper = Paper()
    paper.pool("p", types="*")
    cluster_file(tmp_path, paper.objects)
    replay = json.loads(run("replay", *load, "--catalogue=types.csv", "-ojson", cwd=tmp_path).stdout)
    hours = {name[:5]: round(pool["machineHours"]) for name, pool in replay["pools"].items()}
    assert hours == {"p": 0, "p-c-2": 8, "p-r-2": 2}
    assert 0.7 * replay["cost"]["total"] < replay["cost"]["bound"] < replay["cost"]["total"]
    assert (replay["warnings"], replay["pods"]["neverRan"]) == ([], 0)
