"""Runs `shadowscale plan` on each workload as a user would, beside its baselines."""

import json
import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

import autoscaler
from autoscaler.model.plan import Plan
from autoscaler.sandbox.daemon_process import SHADOWSCALE
from benchmarks.baselines import one_pool_greedy, unguided
from benchmarks.workloads import generate

# The row's name, the workload, its scale and the mode of consolidation.
ROWS = [
    ("uniform", "uniform", 1, "repack"),
    ("mixed", "mixed", 1, "repack"),
    ("constrained", "constrained", 1, "repack"),
    ("tuned", "tuned", 1, "repack"),
    ("fragmented, repack", "fragmented", 1, "repack"),
    ("fragmented, replace", "fragmented", 1, "replace"),
    ("fragmented, 200 nodes", "fragmented", 1.667, "repack"),
    ("fragmented, 2,000 nodes", "fragmented", 16.67, "repack"),
    ("large, scale 0.1", "large", 0.1, "repack"),
    ("large", "large", 1, "repack"),
]
_SLOW_UNGUIDED = 10_000
HEADINGS = [
    *("Workload", "Bought", "Removed", "Price", "Bound", "Above bound", "Below one-pool greedy"),
    *("Evictions per unit saved", "Time", "Ratio", "Peak memory"),
]


@dataclass
class Result:
    plan: Plan
    seconds: float
    megabytes: float
    unguided: float = 0.0
    greedy: float = 0.0


def _peak(process):
    """Bytes. Linux keeps the high-water mark; elsewhere it is the size now."""
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return process.memory_info().rss


def _run(file, mode):
    output, seconds, megabytes = run_command("plan", "-f", file, "-o", "json", "--consolidate", mode)
    return Result(Plan.from_json(output), seconds, megabytes)


def run_command(*words):
    """Its output, its seconds, and the megabytes that it and its schedulers had at most at one time."""
    most = 0
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        child = psutil.Popen([*SHADOWSCALE, *words], stdout=output)
        while child.poll() is None:
            with suppress(psutil.Error):
                # Until a child has started its own program, it shares our memory.
                schedulers = [process for process in child.children() if process.name() == "kube-scheduler"]
                most = max(most, sum(map(_peak, (child, *schedulers))))
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, child.args)
        output.seek(0)
        return output.read(), seconds, most / 1e6


def measure(seed, scale, repeats, given=None):
    """`given` is a folder whose files NAME.json and large-0.1.json take the place of the generated clusters."""
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for row, name, own_scale, mode in ROWS:
            file = Path(given or folder, f"{name}.json" if own_scale == 1 else f"{name}-{own_scale}.json")
            if not given:
                objects = generate(name, seed, scale * own_scale).objects
                file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
            elif not file.exists():
                continue
            runs = sorted((_run(file, mode) for _ in range(repeats)), key=lambda run: run.seconds)
            results[row] = result = runs[len(runs) // 2]
            result.megabytes = max(run.megabytes for run in runs)
            if result.plan.unplaced:
                raise SystemExit(f"{row}: the plan leaves {len(result.plan.unplaced)} pods pending")
            if not result.plan.cost.before:
                snapshot = autoscaler.load(file)
                runs = repeats if len(snapshot.pods) < _SLOW_UNGUIDED else 1
                result.unguided = statistics.median(unguided(snapshot, result.plan) for _ in range(runs))
                result.greedy = one_pool_greedy(snapshot)
    return results


def rows(results):
    for name, result in results.items():
        plan, cost = result.plan, result.plan.cost
        ratio = ""
        if result.unguided:
            ratio = f"{result.seconds / result.unguided:.2f} of unguided ({result.unguided:.1f} s)"
        elif name == "fragmented, 2,000 nodes":
            ratio = f"{result.seconds / results['fragmented, 200 nodes'].seconds:.1f} of 200 nodes"
        elif plan.remove:
            ratio = f"{result.seconds / results['constrained'].unguided:.2f} of unguided `constrained`"
        elif name == "large":
            ratio = f"{result.seconds / results['large, scale 0.1'].seconds:.1f} of scale 0.1"
        yield [
            *(name, len(plan.create), len(plan.remove), f"{cost.after:.2f}", f"{cost.bound:.2f}"),
            f"{100 * (cost.after / cost.bound - 1):.1f} %",
            f"{100 * (1 - cost.after / result.greedy):.1f} %" if result.greedy else "",
            f"{len(plan.placements) / (cost.before - cost.after):.1f}" if plan.remove else "",
            *(f"{result.seconds:.1f} s", ratio, f"{result.megabytes:.0f} MB"),
        ]
