"""What a daemon records, how that is kept within bounds, and what a replay makes of it."""

import asyncio
import gzip
import json

import aiohttp
import pytest

from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.options import Consolidate, Options
from autoscaler.model.timing import Timing
from autoscaler.reporting.history.entries import Entry, PodCount, read_entries, segments_in
from autoscaler.reporting.history.store import HistoryStore
from autoscaler.sandbox import builders
from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.virtual.loop import run
from autoscaler.virtual.plane import VirtualControlPlane
from benchmarks.paper import away_from
from tests.replay.support import replayed, run_replay
from tests.support import eventually, shadowscale
from tests.virtual.support import in_virtual_time, quiet_replica

HOUR = 3600
SECRET = "hunter2"


def entries(folder):
    warnings = []
    found = list(read_entries(segments_in(folder), warnings.append))
    assert not warnings
    return found


def counts(folder, app):
    return [count.pods for entry in entries(folder) for name, count in entry.load.items() if f"/{app}-" in name]


async def record(sandbox, folder, load, **settings):
    async with quiet_replica(sandbox, **settings) as replica:
        replica.daemon.history = HistoryStore(folder)
        await load


async def a_day(sandbox):
    for replicas, hours in ((12, 3), (3, 5)):
        await sandbox.scale("web", replicas)
        await asyncio.sleep(hours * HOUR)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Eight hours of a cluster that was running already, and the evictions in them."""
    folder = tmp_path_factory.mktemp("state")

    async def main():
        async with VirtualControlPlane() as plane, Sandbox(plane) as sandbox:
            await sandbox.apply(builders.workload(kinds.DAEMON_SET, builders.pod_template("agent", "300m")))
            await sandbox.add_pool("p", replicas=2)
            secret = {"name": "main", "image": SECRET, "env": [{"name": "KEY", "value": SECRET}]}
            await sandbox.deploy("pair", 2, containers=[secret], annotations={"key": SECRET}, **away_from("pair"))
            await sandbox.deploy("web", 2)
            await sandbox.wait_for_pods("web", 2)
            # With evictions weighed, how long a node waits would depend on which pods chance has left on it.
            settings = {"timing": Timing(unneeded_time=HOUR), "options": Options(eviction_cost=0)}
            await record(sandbox, folder, a_day(sandbox), **settings)
            return len(sandbox.history.evictions)

    return folder, run(main())


def test_the_load_is_recorded_without_the_moves_and_without_secrets(recorded):
    folder, evictions = recorded
    assert evictions and counts(folder, "web")[-2:] == [12, 3] and counts(folder, "pair") == [2]
    assert [SECRET in path.read_text() for path in segments_in(folder)] == [False]
    assert [entry.paid for entry in entries(folder) if entry.paid is not None] == [2, 4, 3, 2]


def test_a_replay_goes_by_the_daemons_settings_and_costs_what_was_paid(recorded):
    result = replayed(recorded[0])
    assert result["cost"]["paid"] == pytest.approx(2 * 8 + 2 * 4, rel=0.01)
    assert result["cost"]["total"] == pytest.approx(result["cost"]["paid"], rel=0.01)
    assert (result["pods"]["total"], result["pods"]["neverRan"], result["warnings"]) == (14, 0, [])
    assert "unneeded for 1h" in result["assumptions"][0] and "as recorded" in result["assumptions"][1]


def test_a_flag_and_another_pool_can_be_tried_on_it(recorded, tmp_path):
    (tmp_path / "cheap.json").write_text(json.dumps(builders.pool("cheap", price=0.5)))
    result = replayed(recorded[0], "-f", tmp_path / "cheap.json", "--consolidate=off")
    assert (result["cost"]["total"], result["evictions"]) == (pytest.approx(2 * 8 + 2 * 0.5 * 8, rel=0.01), 0)


def test_recommend_only_shows_the_saving_and_a_gap_counts_for_neither_side(tmp_path):
    async def main():
        async with VirtualControlPlane() as plane, Sandbox(plane) as sandbox:
            await sandbox.add_pool("p", replicas=3)
            await sandbox.add_pool("theirs", replicas=1, high=None, low=None, labels={"team": "a"})
            await sandbox.deploy("web", 2, "3")
            await sandbox.deploy("fixed", 1, "3", nodeSelector={"team": "a"})
            await asyncio.sleep(300)
            for _ in range(2):
                settings = {"recommend_only": True, "options": Options(consolidate=Consolidate.EMPTY)}
                await record(sandbox, tmp_path, asyncio.sleep(2 * HOUR), **settings)
                await asyncio.sleep(5 * HOUR)
            return sum(bool(sandbox.world.pods.under(each["metadata"]["name"])) for each in sandbox.nodes("p"))

    used = run(main())
    result = replayed(tmp_path)
    assert (result["seconds"], result["secondsRecorded"]) == pytest.approx((9 * HOUR, 4 * HOUR), abs=5)
    assert result["cost"]["paid"] == pytest.approx(12, rel=0.01)
    assert result["cost"]["total"] == pytest.approx(4 * used + 5.5 / 60 * (3 - used), rel=0.02)
    assert None in result["curves"]["cost"]


@in_virtual_time
async def test_a_pod_with_a_disk_keeps_its_zone_and_stops_to_move_and_a_bare_one_cannot_move(sandbox, tmp_path):
    await sandbox.add_pool("p", zone="b", replicas=1)
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    await sandbox.apply(builders.make(kinds.CLAIM, "data", "default", spec=claim))
    await sandbox.deploy("db", 1, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    await sandbox.apply(builders.make(kinds.POD, "bare", "default", spec=builders.pod_template("bare")["spec"]))
    await asyncio.sleep(60)
    await record(sandbox, tmp_path, asyncio.sleep(60))
    shapes = {shape.moves_as: shape.template["spec"] for shape in entries(tmp_path)[0].shapes.values()}
    assert shapes.keys() == {"StatefulSet", ""} and "volumes" not in shapes["StatefulSet"]
    assert {"key": kinds.ZONE, "operator": "In", "values": ["b"]} in [
        term["matchExpressions"][0]
        for term in shapes["StatefulSet"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][
            "nodeSelectorTerms"
        ]
    ]


def fill(store, count, start=0):
    for at in range(start + 1, start + count + 1):
        entry = Entry(at=at, paid=at, load={f"{hash((at, 1)):x}": PodCount(pods=1)})
        if store.needs_new_segment:
            store.begin(Entry(at=at, paid=at, version=1))
        else:
            store.append(entry)


@pytest.mark.parametrize("is_on_disk", [True, False])
def test_the_oldest_part_goes_when_it_is_full_and_the_rest_reads_as_one_file(tmp_path, is_on_disk):
    store = HistoryStore(tmp_path if is_on_disk else None, most_bytes=20_000)
    fill(store, 5000)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.jsonl*")) <= 20_100
    (tmp_path / "download").write_bytes(store.everything())
    times = [entry.at for entry in entries(tmp_path / "download")]
    assert times == list(range(int(times[0]), 5001)) and 500 < len(times) < 2000
    assert len(store.prices) <= 2000 and (store.prices[0], store.prices[-1]) == ((1, 1), (5000, 5000))


def test_a_line_torn_by_a_crash_costs_only_itself_and_the_prices_outlive_the_restart(tmp_path):
    fill(HistoryStore(tmp_path), 3)
    with segments_in(tmp_path)[0].open("ab") as file:
        file.write(b'{"at":4,"pa')
    warnings = []
    assert len(list(read_entries(segments_in(tmp_path), warnings.append))) == 3
    assert ":4: skipped" in warnings[0]
    fill(store := HistoryStore(tmp_path), 2, start=10)
    assert [entry.at for entry in entries(tmp_path)] == [at for at, _ in store.prices] == [1, 2, 3, 11, 12]


def test_a_folder_that_cannot_be_written_stops_nothing_and_recording_resumes(tmp_path):
    (tmp_path / "history").touch()
    fill(store := HistoryStore(tmp_path), 2)
    assert store.is_failing
    (tmp_path / "history").unlink()
    fill(store, 2, start=2)
    assert [(entry.at, entry.version) for entry in entries(tmp_path)] == [(3, 1), (4, 0)]


@pytest.mark.parametrize(
    ("data", "message"), [(b"{" * 5000, "a line is longer than the limit"), (b"{\n" + b"\n" * 10_001, "lines in a row")]
)
def test_a_file_that_only_begins_like_a_history_is_refused(tmp_path, monkeypatch, data, message):
    monkeypatch.setattr("autoscaler.reporting.history.entries._LONGEST_LINE", 4096)
    monkeypatch.setattr("autoscaler.reporting.history.entries._PIECE", 1024)
    (tmp_path / "large").write_bytes(gzip.compress(data))
    with pytest.raises(InputError, match=message):
        list(read_entries([tmp_path / "large"], lambda _: None))


def test_a_line_of_over_a_hundred_megabytes_is_read_whole(tmp_path):
    """One line describes the whole cluster, and a daemon writes it however large that is."""
    lines = b'{"at": 1, "version": 1, "kubernetesVersion": "%s"}\n{"at": 2}\n' % (b"1" * 100 * 2**20)
    (tmp_path / "large").write_bytes(gzip.compress(lines, compresslevel=1))
    read = read_entries([tmp_path / "large"], pytest.fail)
    assert [(entry.at, len(entry.kubernetes_version)) for entry in read] == [(1, 100 * 2**20), (2, 0)]


def test_a_later_version_and_a_folder_without_a_history_are_refused(tmp_path):
    done = run_replay(tmp_path)
    assert (done.returncode, "holds no history" in done.stderr) == (2, True)
    (tmp_path / "later").write_bytes(gzip.compress(b'{"at":1,"version":2,"load":"of another form"}\n'))
    with pytest.raises(InputError, match="later:1: the history has format version 2; this release reads up to 1"):
        entries(tmp_path / "later")


async def test_a_real_daemon_serves_its_history_and_explain_goes_by_its_settings(sandbox, start_daemon, tmp_path):
    await sandbox.add_pool("p", low=None, high=None, price=2)
    daemon = await start_daemon("--nodes=0:1:p", "--batch-window=200ms", f"--state-dir={tmp_path}")
    await sandbox.deploy("web", 2, "3")
    await sandbox.wait_for_pool("p", 1)
    [waiting] = await eventually(
        lambda: len(found := [p for p in sandbox.pods("web") if "nodeName" not in p["spec"]]) == 1 and found
    )

    asked = "explain", "pod", waiting["metadata"]["name"], f"--address={daemon.url}"
    assert "pool p is at its max-size of 1" in (text := (await shadowscale(sandbox, *asked)).stdout)
    assert "No pool is managed" not in text
    assert "a new machine of pool p" in (await shadowscale(sandbox, *asked, "--nodes=0:2:p")).stdout

    async with aiohttp.ClientSession() as http, http.get(daemon.url + "/history") as response:
        (tmp_path / "download").write_bytes(await response.read())
    assert await daemon.stop() == 0
    assert counts(tmp_path / "download", "web")[-1] == 2
    result = await asyncio.to_thread(replayed, tmp_path)
    assert (result["machinesBought"], result["pods"]["total"], result["pods"]["neverRan"]) == (1, 2, 1)
    assert 0 < result["cost"]["paid"] < 2 * result["seconds"] / HOUR
