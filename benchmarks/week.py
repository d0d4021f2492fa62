"""A seeded week in virtual time: every trouble against the real daemon at its default timers.

    python -m benchmarks.week [--seed N | --seeds COUNT] [--days D] [--logs FOLDER]

Odd seeds repack and even ones replace. Every third pair has MCM's objects in a second API server. The seed fixes what
strikes and when, but not kube-scheduler's choice between equally good nodes, so keep the logs of a run that matters.

All troubles strike on the first day, and half of them on each later one. After each day the cluster must come to rest.
A run fails if a machine is deleted from under a pod, an eviction breaks a budget, a rollout's limit or the window, a
purchase passes a limit or a prepaid machine, a deletion makes MCM freeze or make a throw-away machine, pods do not
return to spot, part of a gang runs for long, or a pod stays pending although a pool that suits it is healthy.
"""

import argparse
import asyncio
import gc
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import structlog

from autoscaler.model.clock import Clock
from autoscaler.model.times import format_time
from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.virtual.loop import run
from autoscaler.virtual.plane import VirtualControlPlane
from benchmarks.moves import START
from benchmarks.troubles import Week


async def play(seed: int, days: int, log: Path | None = None, first_share: float = 1) -> Week:
    async with VirtualControlPlane(seed=seed, split=seed // 2 % 3 == 1) as plane, Sandbox(plane, seed=seed) as sandbox:
        week = Week(plane, sandbox, seed)
        report = week.invariants.report
        asyncio.get_running_loop().set_exception_handler(lambda _, context: report(f"a task failed: {context}"))
        with _logging_to(log, plane.clock, report):
            await week.run(days, first_share)
    return week


@contextmanager
def _logging_to(path: Path | None, clock: Clock, report: Callable[[str], None]) -> Iterator[None]:
    """Log in virtual time. An exception that the daemon logs and survives is reported all the same."""

    def write(_logger: object, _level: str, entry: Any) -> Any:
        if "exception" in entry:
            report(f"{entry['event']}: {entry['exception']}")
        print(format_time(clock.now()), entry.pop("event"), entry, file=file)
        raise structlog.DropEvent

    before = structlog.get_config()
    with open(path or os.devnull, "w") as file:
        structlog.reset_defaults()
        structlog.configure(processors=[structlog.processors.format_exc_info, write])
        try:
            yield
        finally:
            structlog.configure(**before)


def _one_seed(seed: int, days: int, logs: Path | None) -> bool:
    """Returns whether every invariant held."""
    gc.set_threshold(20_000)  # As the daemon's own process does.
    started, used = time.monotonic(), sum(os.times()[:4])
    week = run(play(seed, days, logs and logs / f"seed-{seed}.log"), start=START)
    cost = f"{time.monotonic() - started:.0f} s, {sum(os.times()[:4]) - used:.0f} s of CPU"
    print(f"seed {seed}, {week.consolidate}, {cost}: {week.summary()}\n", flush=True)
    return not week.broken


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1, help="the first seed")
    parser.add_argument("--seeds", type=int, default=1, help="how many seeds to run, one on each core at a time")
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--logs", type=Path, help="a folder for each seed's log")
    args = parser.parse_args()
    if min(args.seeds, args.days) < 1:
        parser.error("--seeds and --days must be at least 1")
    if args.logs:
        args.logs.mkdir(parents=True, exist_ok=True)
    seeds = range(args.seed, args.seed + args.seeds)
    with ProcessPoolExecutor(min(args.seeds, os.cpu_count() or 1)) as pool:
        results = list(pool.map(partial(_one_seed, days=args.days, logs=args.logs), seeds))
    failed = [seed for seed, held in zip(seeds, results, strict=True) if not held]
    print(f"{len(seeds) - len(failed)} of {len(seeds)} seeds held", *(["; failed:", *failed] if failed else []))
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
