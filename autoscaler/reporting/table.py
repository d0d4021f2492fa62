"""A plan as plain text for a terminal. Long lists are cut; the JSON form has everything."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from autoscaler.model.plan import Plan, WhatIfPrice
from autoscaler.model.pools import Pool
from autoscaler.model.provider_api import REGISTERED
from autoscaler.model.reasons import Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.words import against_bound, count, headline, price, printable, some

_POOL_KINDS = " or ".join(sorted({api.pool_kind.name for api in REGISTERED.apis if api.pool_kind}))
NO_POOLS = (
    "No pool is managed. Check that --namespace is the machines', "
    f"and that a {_POOL_KINDS} has the annotation shadowscale.dev/max-size or is named by --nodes."
)
_MOST_ROWS = 20
_MOST_MESSAGES = 5


def columns(rows: Sequence[Sequence[str]], numeric: Sequence[int] = ()) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.rjust(widths[i]) if i in numeric else cell.ljust(widths[i]) for i, cell in enumerate(row)
        ).rstrip()
        for row in cells
    ]


def paragraphs(*blocks: Sequence[str]) -> str:
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)


def plan_text(plan: Plan, snapshot: Snapshot, pools: Sequence[Pool], what_if: Sequence[str] = ()) -> str:
    removals = [(old.node, old.machine, old.pool, old.cause) for old in plan.remove]
    return paragraphs(
        [f"Plan {plan.id}: {headline(plan)}"],
        _pools(plan, pools),
        [*_prices(plan), *_placements(plan, snapshot)],
        what_if,
        _cut(columns([("REMOVE NODE", "MACHINE", "POOL", "CAUSE"), *removals])) if removals else [],
        _gaps(plan),
        _section("Pods that stay pending", plan.unplaced),
        _section("Reserved room that cannot be had", plan.unreserved),
        _section("Nodes that stay", plan.kept),
        warning_lines(plan),
    )


def what_if_text(what_if: WhatIfPrice) -> list[str]:
    saves, machines = what_if.per_hour < 0, what_if.machines
    verb = "save" if saves else "add"
    amount = f"{price(abs(what_if.per_hour), estimated=what_if.estimated)} per hour"
    if machines * what_if.per_hour < 0 or (machines < 0 and not saves):  # Machines of another size take their place.
        effect = f"{verb} {amount}, with {count(abs(machines), 'machine')} {'more' if machines > 0 else 'fewer'}"
    else:
        effect = f"{verb} {count(abs(machines), 'machine')} and {amount}"
    subject = "the changes" if any(each.before for each in what_if.workloads) else "the new workloads"
    lines = [f"What-if: {subject} {effect}"]
    for each in what_if.workloads:
        was = f"{each.before:,} -> " if each.before not in (0, each.after) else ""
        reshaped = " of a new template" if each.is_reshaped else ""
        pending = f", {each.pending:,} left pending" if each.pending else ""
        lines.append(f"  {each.workload}: {was}{count(each.after, 'pod')}{reshaped}{pending}")
    return _cut(lines)


def _cut(lines: list[str]) -> list[str]:
    more = len(lines) - 1 - _MOST_ROWS
    return [*lines[: _MOST_ROWS + 1], f"  ... and {more:,} more (see -o json)"] if more > 0 else lines


def _pools(plan: Plan, pools: Sequence[Pool]) -> list[str]:
    if not pools:
        return [NO_POOLS]
    bought, removed = Counter(new.pool for new in plan.create), Counter(old.pool for old in plan.remove)
    rows = [
        (
            *(pool.name, pool.instance_type, pool.zone, price(pool.price, estimated=pool.price_is_estimate)),
            *(f"{pool.min_size}-{pool.max_size}", str(change.observed), str(change.target)),
            " ".join(f"{sign}{n}" for sign, n in (("+", bought[pool.name]), ("-", removed[pool.name])) if n),
        )
        for pool in pools
        if (change := plan.pools.get(pool.name)) and (change.observed or change.target or len(pools) <= 10)
    ]
    lines = columns([("POOL", "TYPE", "ZONE", "PRICE/H", "LIMITS", "NOW", "TARGET", "CHANGE"), *rows], (3, 4, 5, 6))
    return lines + ([f"({count(len(pools) - len(rows), 'empty pool')} not shown)"] if len(rows) < len(pools) else [])


def _prices(plan: Plan) -> Iterator[str]:
    cost = plan.cost
    before, after = (price(value, estimated=cost.estimated) for value in (cost.before, cost.after))
    change = f"{before} -> {after} ({price(cost.after - cost.before, sign='+')})"
    yield ", ".join(filter(None, [f"Price per hour: {change}", against_bound(cost)]))
    if cost.estimated:
        yield "~ marks an estimate from machine size. Pass --prices, or annotate pools with shadowscale.dev/price."


def _placements(plan: Plan, snapshot: Snapshot) -> Iterator[str]:
    new = {purchase.node for purchase in plan.create}
    tally: Counter[str] = Counter()
    for key, node in plan.placements.items():
        if (pod := snapshot.pods.get(key)) and pod.node:
            tally["moved"] += 1
        elif node in new:
            tally["placed on new nodes"] += 1
        elif node in plan.arriving:
            tally["placed on arriving nodes"] += 1
        else:
            tally["placed on existing nodes"] += 1
    if tally:
        yield "Pods: " + ", ".join(f"{number:,} {what}" for what, number in tally.items())
    if plan.reserved:
        yield f"Reserved: room for {count(len(plan.reserved), 'pod')}"


def _gaps(plan: Plan) -> list[str]:
    rows = [f"  {key}: {why}" for key, why in plan.gaps.items()]
    return _cut([f"Moves that mean a gap in service: {len(rows):,}", *rows]) if rows else []


def _section(title: str, reasons: Mapping[str, Reason]) -> list[str]:
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, why in reasons.items():
        groups[why.reason][why.message].append(name)
    lines = [f"{title}: {len(reasons):,}"] if reasons else []
    for code, messages in groups.items():
        lines.append(f"  {code}")
        ranked = sorted(messages.items(), key=lambda entry: -len(entry[1]))
        lines += [f"    {some(names)}: {message}" for message, names in ranked[:_MOST_MESSAGES]]
        if rest := sum(len(names) for _, names in ranked[_MOST_MESSAGES:]):
            lines.append(f"    ... and {rest:,} more (see -o json)")
    return lines


def warning_lines(plan: Plan) -> list[str]:
    return _cut(["Warnings", *(f"  {w.object}: {w.message}" for w in plan.warnings)]) if plan.warnings else []
