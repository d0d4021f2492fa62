"""Measures `shadowscale advise`, and a plan with pools on demand, on a catalogue of over a thousand types."""

import itertools
import json
import random
import tempfile
from pathlib import Path

from msgspec.structs import replace

import autoscaler
from autoscaler.advice import adviser, api
from autoscaler.advice.choice import Chooser
from autoscaler.model.kinds import PREFIX
from autoscaler.providers.mcm.kinds import MACHINE_CLASS, MACHINE_DEPLOYMENT
from autoscaler.replay.source import Warnings
from benchmarks.plans import run_command
from benchmarks.workloads import generate

HEADINGS = [
    "Workload",
    "Types",
    "Below today's nine",
    "Allowed types",
    "Above a plan over all of those",
    "Time",
    "Peak memory",
]
ON_DEMAND_HEADINGS = ["Workload", "Allowed types", "Price", "With 27 pools", "Time", "Ratio to 27 pools"]
HISTORY_HEADINGS = ["History", "Types", "Below today's", "Evictions", "Mean wait", "Time", "Replays' time"]
_OFFERED = 500


def made_up_catalogue(file):
    """Series of ten sizes, each a little dearer or cheaper than its cores and memory would make it."""
    rng, rows = random.Random(0), ["type,cpu,memory_gib,price"]
    for number, (letter, gib) in itertools.product(range(1, 35), {"c": 2, "m": 4, "r": 8, "x": 16}.items()):
        core = (0.034 + 0.0036 * gib) * rng.uniform(0.88, 1.4)
        for cpu in (1, 2, 4, 8, 16, 32, 48, 64, 96, 192):
            rows.append(f"{letter}{number}.{cpu}cores,{cpu},{cpu * gib},{cpu * core * rng.uniform(0.99, 1.01):.4f}")
    file.write_text("\n".join(rows))
    return file


def _cluster(name, seed, folder, given):
    if given:
        return Path(given, f"{name}.json")
    return _saved(generate(name, seed).objects, Path(folder, f"{name}.json"))


def _saved(objects, file):
    file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    return file


def with_all_types(cluster, catalogue):
    """How many types the rules allow, and the monthly cost of a plan over all of them that no other beats."""
    options = autoscaler.Options(catalogue=autoscaler.load_catalogue(catalogue))
    load = api.cluster_load(autoscaler.load(cluster), options, Warnings())
    chooser = Chooser(adviser.find_all_candidates(load, adviser.Question(options=options)), load)
    pools = [replace(pool, max_size=5000) for each in chooser.unbeaten() for pool in each.pools]
    return len(chooser.allowed_types), load.prove(pools, print).cost


def rows(seed, catalogue=None, clusters=None):
    with tempfile.TemporaryDirectory() as folder:
        catalogue = catalogue or made_up_catalogue(Path(folder, "types.csv"))
        for name in ("mixed", "constrained"):
            cluster = _cluster(name, seed, folder, clusters)
            output, seconds, megabytes = run_command("advise", "-f", cluster, "--catalogue", catalogue, "-o", "json")
            advice, (allowed, best) = json.loads(output), with_all_types(cluster, catalogue)
            current, advised = advice["cost"]["current"], advice["cost"]["advised"]
            shares = f"{100 * (1 - advised / current):.1f} %", allowed, f"{100 * (advised / best - 1):.1f} %"
            yield [name, len(advice["types"]), *shares, f"{seconds:.1f} s", f"{megabytes:.0f} MB"]


def on_demand_rows(seed, catalogue=None, clusters=None):
    """One pool of each zone is the pattern for 500 types, and the other 24 are gone."""
    with tempfile.TemporaryDirectory() as folder:
        catalogue = catalogue or made_up_catalogue(Path(folder, "types.csv"))
        types = autoscaler.load_catalogue(catalogue).types.values()
        plain = [each.name for each in types if each.architecture == "amd64" and each.name[0] in "cmrx"]
        allowed = random.Random(seed).sample([name for name in plain if "metal" not in name], _OFFERED)
        for name in ("mixed", "constrained"):
            cluster = _cluster(name, seed, folder, clusters)
            objects = []
            for obj in json.loads(cluster.read_text())["items"]:
                is_of_a_pool = obj["apiVersion"] == MACHINE_CLASS.api_version
                if not is_of_a_pool or obj["metadata"]["name"].startswith("general-4-"):
                    objects.append(obj)
                if obj["kind"] == MACHINE_DEPLOYMENT.name:
                    obj["metadata"]["annotations"][PREFIX + "types"] = ",".join(allowed)
            patterns = _saved(objects, Path(folder, "patterns.json"))
            runs = [
                sorted((run_command("plan", "-o", "json", "-f", *flags) for _ in range(3)), key=lambda run: run[1])[1]
                for flags in ([patterns, "--catalogue", catalogue], [cluster])
            ]
            prices = (f"{json.loads(output)['cost']['after']:.2f}" for output, _, _ in runs)
            yield [name, _OFFERED, *prices, f"{runs[0][1]:.1f} s", f"{runs[0][1] / runs[1][1]:.1f}"]


def history_rows(history, pools, catalogue=None):
    with tempfile.TemporaryDirectory() as folder:
        catalogue = catalogue or made_up_catalogue(Path(folder, "types.csv"))
        flags = "--history", history, "-f", pools, "-o", "json"
        _, replay_time, _ = run_command("replay", *flags)
        output, seconds, _ = run_command("advise", *flags, "--catalogue", catalogue)
    advice = json.loads(output)
    current, advised = advice["current"], advice["advised"]
    yield [
        *(Path(history).name, len(advice["types"]), f"{100 * (1 - advised['cost'] / current['cost']):.1f} %"),
        f"{advised['evictions']} against {current['evictions']}",
        f"{advised['secondsWaited']['mean']:.0f} s against {current['secondsWaited']['mean']:.0f} s",
        *(f"{seconds:.0f} s", f"{seconds / replay_time:.1f}"),
    ]
