"""Advice as text for a terminal, and as a page. Both show the same tables."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from autoscaler.advice.result import Advice, Proved
from autoscaler.model.times import format_duration
from autoscaler.model.words import count, price, some
from autoscaler.reporting.page.frame import framed
from autoscaler.reporting.table import columns, paragraphs


class AdviceTable(NamedTuple):
    id: str
    title: str
    rows: list[tuple[str, ...]]
    """The first has the headings."""
    numeric: tuple[int, ...]


def headline(advice: Advice) -> str:
    cost, types = advice.cost, count(len(advice.types), "machine type")
    if not advice.dropped_pools and not any(pool.copy_of for pool in advice.pools):
        return f"Keep the pools as they are, with their {types}"
    amount = price(abs(cost.current - cost.advised), estimated=cost.estimated)
    share = f" ({100 * abs(cost.advised / cost.current - 1):.1f} %)" if cost.current else ""
    return f"With {types}, this load costs {amount}{share} {'less' if cost.advised <= cost.current else 'more'} a month"


def tables(advice: Advice) -> list[AdviceTable]:
    return [
        AdviceTable("sides", "Current and advised", _sides(advice), tuple(range(1, 7))),
        AdviceTable("types", "Advised types", _types(advice), (1, 2, 3, 4, 5)),
        AdviceTable("steps", "What each further type saves", _steps(advice), (0, 1, 2)),
    ]


def _sides(advice: Advice) -> list[tuple[str, ...]]:
    def row(name: str, types: list[str], proved: Proved) -> tuple[str, ...]:
        cells = (
            name,
            str(len(types)),
            price(proved.cost, estimated=advice.cost.estimated),
            f"{proved.pods_without_node:,}",
        )
        if not (waited := proved.seconds_waited):
            return cells
        waits = (format_duration(each or 0) for each in (waited.mean, waited.p90))
        return *cells, f"{proved.evictions:,}", *waits

    more = ("Never ran", "Evictions", "Mean wait", "90 % within") if advice.advised.seconds_waited else ("Pending",)
    return [
        ("Pools", "Types", "Per month", *more),
        row("Current", advice.current_types, advice.current),
        row("Advised", advice.types, advice.advised),
    ]


def _types(advice: Advice) -> list[tuple[str, ...]]:
    by_type = defaultdict(list)
    for pool in advice.pools:
        by_type[pool.type].append(pool)
    rows: list[tuple[str, ...]] = [("Type", "Cores", "GiB", "Price/h", "Limits", "Machines", "Pools")]
    for name, pools in sorted(by_type.items()):
        limits = f"{sum(pool.min_size for pool in pools)}-{sum(pool.max_size for pool in pools)}"
        machines = sum(advice.advised.machines.get(pool.name, 0) for pool in pools)
        names = some([pool.name + ("" if pool.copy_of else " (kept)") for pool in pools], 2)
        first = pools[0]
        rows.append(
            (name, f"{first.cpu:g}", f"{first.memory_gib:g}", price(first.price), limits, f"{machines:.4g}", names)
        )
    return rows


def _steps(advice: Advice) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [("Types", "Per month", "Saves", "Change")]
    for before, step in pairwise([None, *advice.steps]):
        assert step
        earlier = before.types if before else []
        change = [*(f"+{each}" for each in step.types if each not in earlier)]
        change += [f"-{each}" for each in earlier if each not in step.types]
        if step.pods_without_node != advice.advised.pods_without_node:
            change.append(f"({count(step.pods_without_node, 'pod')} without a node)")
        saves = price(before.cost - step.cost) if before else ""
        rows.append((str(len(step.types)), price(step.cost, estimated=advice.cost.estimated), saves, " ".join(change)))
    return rows


def findings(advice: Advice) -> list[str]:
    lines = []
    if running := advice.cost.running:
        lines.append(f"The machines that run now cost {price(running, estimated=advice.cost.estimated)} a month.")
    if advice.dropped_pools:
        lines.append(f"No longer needed: pool {some(advice.dropped_pools, 5)}.")
    for each in advice.left_out:
        saving = f"{each.kind.capitalize()} are left out, and would save about {100 * each.saving:.0f} %"
        lines.append(f"{saving}: {some(each.types)}. To allow them, name them in --types.")
    return lines


def advice_text(advice: Advice) -> str:
    shown = (each for each in tables(advice) if len(each.rows) > 1)
    return paragraphs(
        [headline(advice)],
        *(columns([[cell.upper() for cell in each.rows[0]], *each.rows[1:]], each.numeric) for each in shown),
        findings(advice),
        ["To try them, save the output of -o pools as advised.yaml, and run", f"  {advice.replay_command}"],
        ["Assumed", *(f"  {line}" for line in advice.assumptions)],
    )


def advice_page(advice: Advice) -> bytes:
    shown = [each._asdict() for each in tables(advice) if len(each.rows) > 1]
    return framed(
        {"advice": advice, "title": headline(advice), "tables": shown, "findings": findings(advice)}, "advice.js"
    )
