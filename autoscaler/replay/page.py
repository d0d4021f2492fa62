"""A replay as a page with curves over time."""

from autoscaler.replay.report import Replay, cost_rows, findings, title
from autoscaler.reporting.page.frame import framed


def replay_page(replay: Replay) -> bytes:
    data = {"replay": replay, "title": title(replay), "rows": cost_rows(replay), "findings": findings(replay)}
    return framed(data, "replay.js")
