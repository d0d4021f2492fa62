"""A replay as a page: where the money went, what other settings would have cost, and curves over time."""

from autoscaler.replay import report
from autoscaler.reporting.page.frame import framed


def replay_page(replay: report.Replay) -> bytes:
    data = {
        "replay": replay,
        "title": report.title(replay),
        "caution": report.caution(replay),
        "rows": report.cost_rows(replay),
        "causes": report.cause_rows(replay),
        "pools": report.pool_rows(replay),
        "alternatives": report.alternative_rows(replay),
        "findings": report.findings(replay),
    }
    return framed(data, "replay.js")
