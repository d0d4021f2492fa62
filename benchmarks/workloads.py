"""The clusters that are planned: cloud-like machine types in three zones, two daemons, and seeded applications."""

import random

from autoscaler.model.kinds import ZONE
from benchmarks.paper import Paper, away_from, spread

ZONES = "abc"
# GiB for each core, and the price of a core with its memory for an hour.
FAMILIES = {"compute": (2, 0.0425), "general": (4, 0.048), "memory": (8, 0.063)}
TYPES = {
    f"{family}-{cpu}": (cpu, cpu * gib, cpu * price) for family, (gib, price) in FAMILIES.items() for cpu in (4, 8, 16)
}
DAEMONS = {"network": ("150m", "256Mi"), "logs": ("100m", "256Mi")}
OVERHEAD = 80 + 250, 1124 + 512
"""Millicores and MiB of each node that go to the kubelet and the daemons."""


def pools(names=TYPES, high=1000):
    """The keywords of each pool, by its name."""
    for name in names:
        cpu, gib, price = TYPES[name]
        for zone in ZONES:
            settings = {"cpu": cpu, "gib": gib, "price": round(price, 4), "zone": zone, "high": high, "surge": 100}
            yield f"{name}-{zone}", settings | {"reserved": "cpu=80m,memory=1124Mi"}


def _empty(names=TYPES, high=1000):
    paper = Paper()
    for app, size in DAEMONS.items():
        paper.daemon(app, *size)
    for name, settings in pools(names, high):
        paper.pool(name, **settings)
    return paper


def _sizes(rng, count=40):
    """Millicores and MiB."""
    cores = rng.choices([100, 250, 500, 1000, 1500, 2000, 3000], weights=[1, 2, 2, 2, 1, 1, 1], k=count)
    return [(cpu, cpu * rng.choices([1, 2, 4, 8, 12], weights=[1, 2, 2, 1, 1])[0]) for cpu in cores]


def uniform(rng, scale):
    """30,000 equal pods, 30 to a machine."""
    paper = _empty(["general-16"])
    paper.pods("web", round(30_000 * scale), "520m", "2000Mi")
    return paper


def mixed(rng, scale, rule_for=lambda app, index: {}, jitter=0.0):
    """About 2,000 pods of 40 applications."""
    paper = _empty()
    for index, size in enumerate(_sizes(rng)):
        rule = rule_for(app := f"app{index}", index)
        count = min(rng.choice([5, 10, 20, 40, 80, 145]), 40 if "affinity" in rule else 145)
        for _ in range(max(1, round(count * scale))):
            cpu, memory = (round(amount * rng.uniform(1 - jitter, 1 + jitter)) for amount in size)
            paper.pods(app, 1, f"{cpu}m", f"{memory}Mi", **rule)
    return paper


def constrained(rng, scale):
    """As `mixed`. Of the applications, a quarter spread over zones, a quarter over hosts, an eighth keep to a zone."""

    def rule_for(app, index):
        zonal = {"nodeSelector": {ZONE: ZONES[index % 3]}}
        return [spread(app), away_from(app), zonal, {}, spread(app), away_from(app), {}, {}][index % 8]

    return mixed(rng, scale, rule_for)


def tuned(rng, scale):
    """As `mixed`, but each pod has a size of its own, as under a vertical autoscaler."""
    return mixed(rng, scale, jitter=0.3)


def fragmented(rng, scale):
    """120 nodes that a peak has left 30 to 70 % full."""
    paper, sizes = _empty(), list(enumerate(_sizes(rng)))
    for index in range(round(120 * scale)):
        name, share = rng.choice(["compute-16", "general-8", "general-16", "memory-8"]), rng.uniform(0.3, 0.7)
        paper.node(f"{name}-{ZONES[index % 3]}", node := f"node-{index}")
        cpu, memory = (TYPES[name][0] * 1000 - OVERHEAD[0]) * share, (TYPES[name][1] * 1024 - OVERHEAD[1]) * share
        rng.shuffle(sizes)
        for app, (needs_cpu, needs_memory) in sizes:
            if needs_cpu <= cpu and needs_memory <= memory:
                paper.pods(f"app{app}", 1, f"{needs_cpu}m", f"{needs_memory}Mi", on=node)
                cpu, memory = cpu - needs_cpu, memory - needs_memory
    return paper


def large(rng, scale):
    """4,960 full nodes with 150,000 pods, and 1,000 pods pending."""
    paper = _empty(["general-16"], high=2000)
    for index in range(round(4960 * scale)):
        paper.node(f"general-16-{ZONES[index % 3]}", node := f"node-{index}")
        for app in rng.sample(range(2000), 28):
            paper.pods(f"app{app}", 1, "555m", "2000Mi", on=node)
    paper.pods("burst", round(1000 * scale), "555m", "2000Mi")
    return paper


def generate(name, seed, scale=1.0):
    builders = {build.__name__: build for build in (uniform, mixed, constrained, tuned, fragmented, large)}
    return builders[name](random.Random(seed), scale)
