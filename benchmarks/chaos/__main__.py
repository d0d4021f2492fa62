"""Seeded chaos in virtual time: requests fail, watches lag, pods turn unready, settings change and leaders die.

    python -m benchmarks.chaos [--provider NAME] [--seed FIRST] [--seeds COUNT] [--jobs N] [--out FOLDER]
    python -m benchmarks.chaos --replay FOLDER/seed-7.json

For each seed that fails, the folder gets the scheduler's bindings to replay it from, and a trace to read.
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from benchmarks.chaos.provider import PROVIDERS
from benchmarks.chaos.run import Outcome, play, workers
from benchmarks.chaos.saved import read_run, save_run


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--provider", choices=PROVIDERS, default="mcm", help="whose stand-in makes the machines")
    parser.add_argument("--seed", type=int, default=1, help="the first seed")
    parser.add_argument("--seeds", type=int, default=1, help="how many seeds to run")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, help="how many to run at a time")
    parser.add_argument("--out", type=Path, help="where to save failures; the default is a new temporary folder")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run a saved failure again")
    args = parser.parse_args()
    if min(args.seeds, args.jobs) < 1:
        parser.error("--seeds and --jobs must be at least 1")
    runs = {seed: [] for seed in range(args.seed, args.seed + args.seeds)}
    if args.replay:
        try:
            runs = dict([read_run(args.replay)])
        except (OSError, ValueError) as error:
            parser.error(f"--replay: {args.replay}: {error}")

    failed, work, folder = [], Counter(), args.out
    with workers(min(args.jobs, len(runs))) as pool:
        for outcome in pool.map(partial(play, provider=args.provider), runs, runs.values()):
            print(_summary(outcome), flush=True)
            work.update(outcome.work)
            if args.replay and outcome.bindings != runs[outcome.seed]:
                print("    this run took another course than the saved one; has the code changed?")
            if outcome.broken:
                failed.append(outcome.seed)
                folder = folder or Path(tempfile.mkdtemp(prefix="chaos-"))
                print(f"    {save_run(outcome, folder)}", flush=True)
    print(f"{len(runs) - len(failed)} of {len(runs)} seeds held, with {_counts(work)}")
    if failed:
        print("failed:", *failed)
    return 1 if failed else 0


def _summary(outcome: Outcome) -> str:
    verdict = "FAILED" if outcome.broken else "held"
    line = f"seed {outcome.seed} {verdict} ({outcome.cpu_seconds:.1f} s of CPU): {_counts(outcome.work)}"
    details = [f"faults: {outcome.faults}", *outcome.broken] if outcome.broken else []
    return "\n    ".join([line, *details])


def _counts(work: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in work.items())


if __name__ == "__main__":
    sys.exit(main())
