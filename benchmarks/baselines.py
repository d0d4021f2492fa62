"""What a plan is compared with, in the same run."""

import threading
import time
from collections import Counter, defaultdict
from itertools import cycle

from autoscaler.model.kinds import ZONE
from autoscaler.model.options import Options
from autoscaler.model.selectors import wants_node
from autoscaler.planning.bench import Bench
from autoscaler.planning.state.rules import rules_of
from autoscaler.planning.state.sites import Standing, fits
from autoscaler.planning.state.survey import Survey
from autoscaler.providers.mcm.inventory import read_pools
from autoscaler.shadow.config import SchedulerConfig
from autoscaler.shadow.scheduler import Scheduler
from autoscaler.toolchain.binaries import locate


def _survey(snapshot):
    return Survey(snapshot, read_pools(snapshot, Options())[0], Options(), (), {})


def unguided(snapshot, plan):
    """Seconds for the real scheduler to start and judge the pending pods on the plan's nodes, without hints."""
    survey, binary = _survey(snapshot), locate("kube-scheduler")
    sites = survey.sites | {new.node: survey.templates[new.pool].build(new.node, Standing.NEW) for new in plan.create}
    bench = Bench(lambda: Scheduler(binary, SchedulerConfig.load(None), Options(), threading.Event()), survey)
    bench.focus(survey, {pod.template for pod in survey.pending}, scoring=True)
    started = time.perf_counter()
    try:
        bench.place(sites, [(pod, "") for pod in survey.pending])
        return time.perf_counter() - started
    finally:
        bench.close()


def one_pool_greedy(snapshot):
    """The price of first-fit-decreasing into the pool with least waste, one pool a round, for the pending pods.

    It knows zone selectors and one-to-a-host, and deals the pods of a zone spread out evenly beforehand.
    """
    survey = _survey(snapshot)
    zones = defaultdict(lambda: cycle(sorted({pool.zone for pool in survey.pools.values()})))
    waiting = [
        (pod.template, next(zones[pod.template]) if rules_of(pod.template).spreads else "") for pod in survey.pending
    ]
    price, sizes = 0.0, Counter()
    while waiting:
        offers = [
            (*offer, name)
            for name, template in survey.templates.items()
            if (offer := _first_fit(template.site, waiting, template.pool.max_size - template.pool.size - sizes[name]))
        ]
        _, machines, waiting, name = min(offers, key=lambda offer: offer[0])
        sizes[name] += machines
        price += machines * survey.pools[name].price
    return price


def _first_fit(site, waiting, most):
    """The share of cpu and memory that is wasted, the number of machines, and the pods left. None if none fits."""
    rooms, left, first_open = [], [], Counter()

    def size(shape):
        return sum(shape.requests[name] / site.allocatable[name] for name in ("cpu", "memory"))

    for shape, zone in sorted(waiting, key=lambda pair: -size(pair[0])):
        if not (
            zone in ("", site.labels[ZONE])
            and wants_node(shape.spec, "", site.labels)
            and fits(shape.requests, site.room)
        ):
            left.append((shape, zone))
            continue
        while first_open[shape] < len(rooms) and not fits(shape.requests, rooms[first_open[shape]]):
            first_open[shape] += 1
        if first_open[shape] == most:
            left.append((shape, zone))
            continue
        if first_open[shape] == len(rooms):
            rooms.append(dict(site.room))
        for name, amount in shape.requests.items():
            rooms[first_open[shape]][name] -= amount
        first_open[shape] += bool(rules_of(shape).repelled)
    if not rooms:
        return None
    waste = sum(room[name] / site.allocatable[name] for room in rooms for name in ("cpu", "memory")) / len(rooms)
    return waste, len(rooms), left
