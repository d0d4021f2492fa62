"""Prints the tables of docs/performance.md."""

import argparse
import asyncio
from pathlib import Path

from autoscaler.model.timing import HandOver
from benchmarks import advice, daemon, handover, inventory, plans, settling

PARTS = ("plans", "daemon", "inventory", "handover", "settling", "advice")


def table(headings, rows):
    print("\n|", " | ".join(headings), "|\n" + "|---" * len(headings) + "|", flush=True)
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1.0, help="of the workloads")
    parser.add_argument("--repeats", type=int, default=3, help="of each plan; the median time counts")
    parser.add_argument("--nodes", type=int, nargs="+", default=[10, 100, 1000], help="cluster sizes for the daemon")
    parser.add_argument("--ways", choices=list(HandOver), nargs="+", default=list(HandOver), help="of the hand-over")
    parser.add_argument("--clusters", type=Path, help="plan this folder's NAME.json in place of each workload")
    parser.add_argument("--catalogue", type=Path, help="for the advice, in place of a made-up one")
    parser.add_argument("--history", type=Path, nargs=2, metavar=("CSV", "POOLS"), help="also advise on this history")
    given = parser.parse_args()
    if "plans" in given.only:
        table(plans.HEADINGS, plans.rows(plans.measure(given.seed, given.scale, given.repeats, given.clusters)))
    if "daemon" in given.only:
        table(daemon.HEADINGS, (asyncio.run(daemon.measure(nodes)) for nodes in given.nodes))
    if "inventory" in given.only:
        table(inventory.HEADINGS, inventory.rows(round(5000 * given.scale)))
    if "handover" in given.only:
        table(handover.HEADINGS, (asyncio.run(handover.measure(given.seed, given.scale, way)) for way in given.ways))
    if "settling" in given.only:
        runs = [(scheduler, "replace") for scheduler in ("default-scheduler", "bin-packing-scheduler")]
        table(settling.HEADINGS, (asyncio.run(settling.measure(given.seed, given.scale, *run)) for run in runs))
    if "advice" in given.only:
        table(advice.HEADINGS, advice.rows(given.seed, given.catalogue, given.clusters))
        table(advice.ON_DEMAND_HEADINGS, advice.on_demand_rows(given.seed, given.catalogue, given.clusters))
        if given.history:
            table(advice.HISTORY_HEADINGS, advice.history_rows(*given.history, given.catalogue))


main()
