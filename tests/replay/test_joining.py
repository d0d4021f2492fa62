"""Several histories replay as one would."""

import json

import msgspec
import pytest

from autoscaler.model.options import Options
from autoscaler.model.timing import Timing
from autoscaler.providers.state import ProviderSettings
from autoscaler.replay.joining import joined
from autoscaler.reporting.history.entries import Entry, PodCount, RecordedPool, Shape
from autoscaler.sandbox import builders
from autoscaler.settings.exported import export
from benchmarks.paper import Paper
from tests.replay.support import replayed

START = 1_800_000_000


def wanted(minute):
    return {"web": 1 + minute // 10 % 3, "batch": int(20 <= minute < 35)}


def segment(first, last, **fields):
    """What a daemon records from one minute to another."""
    shapes = {"s": Shape(template=builders.pod_template("web", "3"), moves_as="Deployment")}
    for minute in range(first, last + 1):
        changed = wanted(minute).items() - (wanted(minute - 1).items() if minute > first else set())
        load = {name: PodCount(shape="s", pods=pods) for name, pods in changed}
        whole = {"version": 1, "shapes": shapes, "paid": 4} | fields if minute == first else {}
        yield Entry(at=START + 60 * minute, load=load, **whole)


@pytest.mark.parametrize(
    "histories",
    [
        [[(0, 60)], [(0, 60)]],
        [[(0, 25)], [(0, 60)]],
        [[(15, 60)], [(0, 40)]],
        [[(0, 60)], [(15, 40)]],
        [[(0, 19), (41, 60)], [(20, 40)]],
        [[(0, 40), (15, 60)]],
    ],
    ids=["twice", "an earlier download", "overlap", "within", "two leaders in turn", "pasted together"],
)
def test_each_moment_has_the_load_that_one_history_would_give_it(histories):
    load, seen = {}, []
    for entry in joined((entry for span in spans for entry in segment(*span)) for spans in histories):
        load = ({} if entry.version else load) | {name: count.pods for name, count in entry.load.items()}
        seen.append(((entry.at - START) / 60, load))
    assert sorted(seen, key=lambda each: each[0]) == seen
    assert all(load == wanted(minute) for minute, load in seen) and len(dict(seen)) == 61


def test_overlapping_files_cost_what_one_does_and_recorded_flags_fit_an_added_pool(tmp_path):
    paper = Paper()
    paper.pool("old")
    options = Options(pool_limits={"old": (0, 9)}, prices={"c4m16": 1})
    pools, settings = {"old": RecordedPool(pool=paper.inputs()[1][0])}, export(options, Timing(), ProviderSettings())
    for name, span in (("whole", (0, 60)), ("early", (0, 45)), ("late", (5, 60))):
        (tmp_path / name).write_bytes(
            msgspec.json.Encoder().encode_lines(segment(*span, pools=pools, settings=settings))
        )
    (tmp_path / "new.json").write_text(json.dumps(builders.pool("new", cpu=8, price=5)))
    one = replayed(tmp_path / "whole", "-f", tmp_path / "new.json")
    two = replayed(tmp_path / "early", f"--history={tmp_path / 'late'}", "-f", tmp_path / "new.json")
    assert (two["pods"], two["cost"], two["seconds"]) == (one["pods"], one["cost"], one["seconds"])
    assert (one["pods"]["neverRan"], one["warnings"], two["warnings"]) == (0, [], [])
