"""One seed: set up a cluster, let the faults strike while the load changes, and then let it come to rest."""

import asyncio
import multiprocessing
import os
import random
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

from autoscaler.daemon.settings import Settings
from autoscaler.model import kinds
from autoscaler.model.options import Consolidate, Options
from autoscaler.model.timing import Timing
from autoscaler.virtual.plane import VirtualControlPlane
from benchmarks.chaos import invariants
from benchmarks.chaos.faults import Faults
from benchmarks.chaos.load import CATALOGUE, MOST_NODES, PATTERN, POOLS, Load
from benchmarks.chaos.provider import PROVIDERS, Provider
from benchmarks.chaos.repeating import Binding, Bindings, RepeatingLoop
from benchmarks.chaos.replicas import Replicas
from benchmarks.chaos.settings import Operator
from benchmarks.chaos.stops import Stops
from benchmarks.chaos.trace import Trace

MINUTE = 60
_TIME_OF_FAULTS = 8 * MINUTE
_QUIET_TIME = 90
"""Longer than a late write takes to land, and than the waits before a drain."""
_PATIENCE = 45 * MINUTE
_TIMING = Timing(unneeded_time=30, delay_after_add=30, delay_after_failure=30)
"""Only the waits before a drain are shortened. Every rule and every deadline is the default."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    seed: int
    provider: str
    broken: list[str]
    """Empty if every invariant held."""
    faults: str
    work: dict[str, int]
    bindings: list[Binding]
    trace: list[str]
    cpu_seconds: float


@contextmanager
def workers(count: int) -> Iterator[ProcessPoolExecutor]:
    """Processes to call `play` in. Only in these does a replay repeat a run, since they all hash strings alike."""
    context = multiprocessing.get_context("spawn")
    with patch.dict(os.environ, PYTHONHASHSEED="0"), ProcessPoolExecutor(count, context) as pool:
        yield pool


def play(seed: int, earlier: Sequence[Binding] = (), provider: str = "mcm") -> Outcome:
    """With the bindings of an `earlier` run, this is a replay of it."""
    used, bindings = sum(os.times()[:4]), Bindings(earlier)
    random.seed(seed)  # The daemon draws its pauses from it.
    with bindings.recording(), asyncio.Runner(loop_factory=RepeatingLoop) as runner:
        trace = runner.run(_traced(seed, PROVIDERS[provider]))
    return Outcome(
        seed=seed,
        provider=provider,
        broken=trace.broken,
        faults=trace.faults,
        work=_work(trace, PROVIDERS[provider].pool_kind),
        bindings=bindings.made,
        trace=trace.lines(),
        cpu_seconds=sum(os.times()[:4]) - used,
    )


async def _traced(seed: int, chosen: type[Provider]) -> Trace:
    """An exception is a failure like any other, so that its seed is saved and the other seeds go on."""
    trace = Trace()
    asyncio.get_running_loop().set_exception_handler(lambda _, context: trace.report(f"a task failed: {context}"))
    with trace.logging():
        try:
            async with VirtualControlPlane(seed=seed) as plane, chosen.running(plane, seed) as provider:
                plane.target.store.listeners.append(trace.notice)
                await _play(plane, provider, trace, seed)
        except Exception:
            trace.report(f"the run ended with an exception: {traceback.format_exc()}")
    return trace


async def _play(plane: VirtualControlPlane, provider: Provider, trace: Trace, seed: int) -> None:
    store = plane.target.store
    load = Load(store, seed)
    consolidate = Consolidate.REPACK if seed % 2 else Consolidate.REPLACE
    await _set_up(provider, load, consolidate)
    if catalogue := None if seed % 5 else CATALOGUE:
        await provider.make_pattern(PATTERN)
    maxima = {name: pool["most"] for name, pool in POOLS.items()}
    invariants.watch(plane.target, provider, maxima, MOST_NODES, trace.report)
    store.listeners.append(Stops(plane.target, provider, trace.report).notice)

    faults = Faults(plane.loop, load, Operator(store, provider), provider, seed)
    trace.faults = str(faults)
    settings = Settings(options=Options(consolidate=consolidate, catalogue=catalogue), timing=_TIMING)
    async with Replicas(provider, settings, faults.attach) as replicas:
        async with asyncio.TaskGroup() as tasks:
            changing = tasks.create_task(load.keep_changing())
            await faults.strike(replicas, _TIME_OF_FAULTS)
            changing.cancel()
        load.hold_still()
        await invariants.check_rest(store, provider, trace.report, quiet_time=_QUIET_TIME, patience=_PATIENCE)


async def _set_up(provider: Provider, load: Load, consolidate: Consolidate) -> None:
    """All pods start on one large node, so that the first drain comes soon and meets several of each workload."""
    for name, pool in POOLS.items():
        await provider.add_pool(name, **pool)
    await provider.resize("large", 1)
    load.deploy()
    await asyncio.sleep(MINUTE)
    if consolidate is Consolidate.REPACK:  # A replacement needs no help: it finds that a small node is cheaper.
        await provider.resize("small", 1)
        load.request_removal()


def _work(trace: Trace, pool_kind: kinds.Kind) -> dict[str, int]:
    """How much the daemon did. A run in which it does nothing proves nothing."""
    seen = {name: set() for name in ("nodes", "removed", "evictions", "detached", "replacements", "clones")}
    for _, write in trace.writes:
        uid = write.new["metadata"]["uid"]
        if write.kind is kinds.NODE:
            seen["removed" if write.gone else "nodes"].add(uid)
        elif write.kind is kinds.POD and invariants.is_evicted(write.new) and not invariants.is_daemon(write.new):
            seen["evictions"].add(uid)
        if write.kind is kinds.POD and invariants.is_detached(write.new):
            seen["detached"].add(uid)
        if write.kind is pool_kind and Provider.is_clone(write.new):
            seen["clones"].add(uid)
        if write.kind is pool_kind and (replacement := Provider.replacement_of(write.new)):
            seen["replacements"].add(str(replacement))
    stopped = sum(" log drain progressed " in line and "'stopping'" in line for line in trace.lines())
    return {name: len(found) for name, found in seen.items()} | {"stopped drains": stopped}
