"""An Overview on one screen."""

from collections import defaultdict
from collections.abc import Sequence

from autoscaler.model.plan import Cost
from autoscaler.model.reasons import Code
from autoscaler.model.words import against_bound, count, price, some
from autoscaler.reporting.overview import Overview
from autoscaler.reporting.remedies import REMEDIES
from autoscaler.reporting.table import columns, paragraphs

_MOST_ROWS = 5


def overview_text(seen: Overview, problem: str) -> str:
    """`problem` says why it may no longer hold."""
    role = "only recommends" if seen.recommend_only else f"is led by {seen.leader}"
    head = [
        *filter(None, [problem]),
        f"shadowscale {seen.release} {'was running' if problem else role}, as of {seen.at}.",
    ]
    if cost := seen.price:
        bound = against_bound(Cost(after=cost.current, bound=cost.bound, estimated=cost.estimated))
        now, planned = (price(each, estimated=cost.estimated) for each in (cost.current, cost.planned))
        aim = f"; the plan makes it {planned}" if planned != now else ""
        beside = f", {bound}" if bound and cost.current >= cost.planned else ""
        head.append(f"Price per hour: {now}{beside}{aim}.")
        head += [f"Unneeded: {count(seen.unneeded_nodes, 'node')}."] if seen.unneeded_nodes else []
    else:
        head.append("It has made no plan yet.")

    def section(title: str, key: str, rows: Sequence[Sequence[str]], most: int = _MOST_ROWS) -> list[str]:
        if not rows:
            return [f"{title}: none"]
        more = len(rows[most:]) + seen.omitted.get(key, 0)
        lines = columns([(f"  {first}", *rest) for first, *rest in rows[:most]])
        return [f"{title}:", *lines, *([f"  ... and {more:,} more"] if more else [])]

    stops = [*(f"{name}: {message}" for name, message in seen.brakes.items()), *seen.cautions]
    pending = [(f"{each.count:,}", each.reason, f"{each.message} ({some(each.examples[:1])})") for each in seen.pending]
    reasons = dict.fromkeys(each.reason for each in seen.pending[:_MOST_ROWS] if each.reason in list(Code))
    arriving = [
        (each.pool, f"{each.count:,}", f"ordered at {each.since}" if each.since else "") for each in seen.arriving
    ]
    pools = defaultdict(list)
    for each in seen.backoffs:
        pools[each.reason, each.message].append(each.pool)
    backoffs = [(some(names, 1), *why) for why, names in pools.items()]
    body = [
        *section("Brakes and pauses", "cautions", [(line,) for line in stops]),
        *section("Pending pods", "pending", pending),
        *(f"  {reason}: {REMEDIES[Code(reason)]}" for reason in reasons),
        *section("Machines on their way", "arriving", arriving),
        *section("Backoffs and stopped pools", "backoffs", backoffs),
        *section("Drains", "drains", [(each.node, f"waits for {each.waits_for}") for each in seen.drains]),
        *section(
            "Changed settings", "", [(e.key, e.value, f"from {e.source}") for e in seen.settings], len(seen.settings)
        ),
    ]
    return paragraphs(head, body)
