"""The report page: one file that loads nothing else.

Cluster text travels as JSON, and the script puts it into the page only as text. The content security policy allows
no script or style but our own, in case that ever slips.
"""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib.resources import files

import msgspec

from autoscaler.model.kinds import Obj
from autoscaler.model.plan import Plan
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import format_time
from autoscaler.model.words import against_bound, headline, price
from autoscaler.reporting.decisions import Decision
from autoscaler.reporting.drawing import draw

_MOST_DECISIONS = 200

_FRAME = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src {}; script-src {}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>shadowscale report</title>
<style>{}</style>
<main><noscript>This report needs JavaScript. The same plan is available as JSON.</noscript></main>
<script type="application/json" id="report">{}</script>
<script>{}</script>
</html>"""


def page(
    plan: Plan, snapshot: Snapshot, pools: Sequence[Pool], notes: Sequence[str] = (), log: Sequence[Decision] = ()
) -> bytes:
    cost = plan.cost
    amounts = {"before": cost.before, "after": cost.after, "bound": cost.bound}
    report = {
        "id": plan.id,
        "headline": headline(plan),
        "takenAt": format_time(snapshot.taken_at),
        "notes": notes,
        "cost": {name: [value, price(value, estimated=cost.estimated)] for name, value in amounts.items()},
        "costChange": price(cost.after - cost.before, sign="+"),
        "againstBound": against_bound(cost),
        "estimated": cost.estimated,
        "placed": sum(key in snapshot.pods and not snapshot.pods[key].node for key in plan.placements),
        "moved": sum(key in snapshot.pods and bool(snapshot.pods[key].node) for key in plan.placements),
        "pools": [_pool(pool, plan) for pool in pools],
        "pending": _grouped(plan.unplaced),
        "unreserved": _grouped(plan.unreserved),
        "warnings": plan.warnings,
        "decisions": [[format_time(d.at), d.event, d.plan, d.message] for d in reversed(log) if d.message][
            :_MOST_DECISIONS
        ],
        **draw(plan, snapshot, pools),
    }
    style, script = (
        files("autoscaler.reporting").joinpath(name).read_text("utf-8") for name in ("page.css", "page.js")
    )
    data = msgspec.json.encode(report).replace(b"<", rb"\u003c").decode()
    return _FRAME.format(_hash(style), _hash(script), style, data, script).encode()


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _pool(pool: Pool, plan: Plan) -> Obj:
    change = plan.pools.get(pool.name)
    return {
        "name": pool.name,
        "type": pool.instance_type,
        "zone": pool.zone,
        "price": price(pool.price, estimated=pool.price_is_estimate),
        "limits": [pool.min_size, pool.max_size],
        "size": [change.observed, change.target] if change else [pool.size, pool.size],
        "holds": list(dict.fromkeys(filter(None, (pool.no_growth, pool.no_shrink)))),
    }


def _grouped(reasons: Mapping[str, Reason]) -> list[Obj]:
    groups = defaultdict(list)
    for name, why in reasons.items():
        groups[why].append(name)
    ranked = sorted(groups.items(), key=lambda group: -len(group[1]))
    return [{"reason": why.reason, "message": why.message, "names": names} for why, names in ranked]
