"""The cluster's ConfigMap and the price file: in one plan, in virtual time, and against the real API server."""

import asyncio

import pytest

import autoscaler
from autoscaler.inputs.prices import PriceFile
from autoscaler.model import kinds
from autoscaler.model.options import Options
from autoscaler.model.timing import Timing
from autoscaler.runtime import journal
from autoscaler.sandbox.builders import make
from autoscaler.settings.config_map import apply_config_map
from benchmarks.paper import Paper, bought
from tests.daemon.harness import QUICK, events, logged, node_names, pin, published, refused, resizes
from tests.support import eventually, shadowscale
from tests.virtual.support import in_virtual_time
from tests.virtual.test_controllers import MINUTE, replica


def settings(**data):
    data = {name.replace("_", "-"): text for name, text in data.items()}
    return make(kinds.CONFIG_MAP, "shadowscale", "kube-system", data=data)


def paper_with(**data):
    paper = Paper()
    paper.objects.append(settings(**data))
    paper.pool("small", price=None)
    paper.pool("large", cpu=8, price=None)
    paper.pods("web", 4, "4")
    return paper


def warnings(plan):
    return [notice.message for notice in plan.warnings if notice.object == "ConfigMap kube-system/shadowscale"]


def test_it_counts_over_the_flags_and_is_kept_in_a_snapshot(tmp_path):
    paper = paper_with(version="1", prices="c8m16: 1.5", max_nodes_total=" 1\n", min_saving="0.5")
    autoscaler.save(paper.snapshot(), tmp_path / "cluster.json")
    flags = Options(prices={"c4m16": 1, "c8m16": 3}, min_saving=0.1)
    plan = autoscaler.plan(autoscaler.load(tmp_path / "cluster.json"), flags)
    assert (bought(plan), plan.cost.after) == ({"large": 1}, 1.5)
    assert warnings(plan) == ["data.min-saving: it counts over the flag"]


@pytest.mark.parametrize(
    ("name", "flag", "text", "applies", "is_noted"),
    [
        ("max_nodes_total", 5, "3", 3, False),
        ("max_nodes_total", 5, "9", 5, True),
        ("max_nodes_total", 5, "0", 5, True),
        ("max_nodes_total", 0, "9", 9, False),
        ("consolidate", "off", "repack", "off", True),
        ("consolidate", "off", "off", "off", False),
        ("consolidate", "empty", "replace", "replace", False),
        ("paused", "scale-up", "false", "scale-up", True),
        ("paused", "scale-up", "scale-down", "true", True),
        ("max_price_total", 2.5, "3", 2.5, True),
        ("cores_total", (8, 32), "16:24", (16, 24), False),
        ("cores_total", (8, 32), "0:64", (8, 32), True),
        ("cores_total", (0, 32), "0:0", (0, 32), True),
        ("cores_total", (0, 0), "8:32", (8, 32), False),
        ("gpu_total", {"a": (0, 4)}, "a:0:0", {"a": (0, 4)}, True),
        ("memory_total", (8, 32), "40:64", (32, 32), True),
        ("memory_total", (8, 32), "0:4", (8, 8), True),
        ("gpu_total", {"a": (0, 4), "b": (0, 1)}, "a:0:8, c:0:2", {"a": (0, 4), "b": (0, 1), "c": (0, 2)}, True),
        ("gpu_total", {"a": (0, 4), "b": (0, 1)}, "a:0:2", {"a": (0, 2), "b": (0, 1)}, False),
    ],
)
def test_it_tightens_the_limit_of_a_flag_and_never_loosens_it(name, flag, text, applies, is_noted):
    options = apply_config_map(paper_with(**{name: text}).snapshot(), Options(**{name: flag}), Timing()).options
    assert (getattr(options, name), bool(options.faults)) == (applies, is_noted)


@pytest.mark.parametrize("price", ["0.01", "{on-demand: 0.01}", "{a: 0.01}"])
def test_its_prices_do_not_get_round_the_limit_on_the_price(price):
    paper = paper_with(prices=f"c4m16: {price}\nc8m16: {price}")
    plan = paper.plan(prices={"c4m16": 1, "c8m16": 3}, max_price_total=2)
    assert bought(plan) == {"small": 2}


@pytest.mark.parametrize(
    ("data", "words", "machines"),
    [
        ({"consolidate": "of"}, "data.consolidate: 'of' is not one of off, empty", 1),
        ({"core_total": "0:8"}, "did you mean cores-total?", 0),
        ({"scheduler_config": "/etc/passwd"}, "data.scheduler-config: this is no setting that", 1),
        ({"prices": "a: 1\nb: cheap"}, "data.prices: line 2: b: 'cheap' is not a price", 1),
        ({"max_drain_parallelism": "0"}, "must be above 0", 1),
        ({"eviction_cost": "nan"}, "data.eviction-cost: 'nan' is not a number", 1),
        ({"version": "2"}, "this release reads up to 1", 1),
    ],
)
def test_a_bad_key_is_named_and_the_others_count(data, words, machines):
    plan = paper_with(max_nodes_total="1", **data).plan()
    [warning] = warnings(plan)
    assert (words in warning, len(plan.create)) == (True, machines)


def test_a_warning_about_its_prices_names_it_and_no_flag():
    [warning] = paper_with(prices="c4m16: {a: 1, atlantis: 2}\nc8m16: 2").plan().warnings
    assert (warning.object, "atlantis" in warning.message) == ("prices in ConfigMap kube-system/shadowscale", True)


@in_virtual_time
async def test_a_shorter_timer_counts_from_when_the_node_became_unneeded(sandbox):
    home, _ = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    sandbox.history.clear()
    async with replica(sandbox):
        began = sandbox.plane.clock.now()
        await asyncio.sleep(5 * MINUTE)
        await sandbox.apply(settings(scale_down_unneeded_time="10m"))
        await sandbox.wait_for_pool("p", 1)
    assert sandbox.history.resizes[0].at - began == pytest.approx(10 * MINUTE, abs=30)


@in_virtual_time
async def test_the_last_good_settings_outlast_a_bad_edit_and_a_leader_and_end_with_the_config_map(sandbox):
    await sandbox.add_pool("p")
    await sandbox.apply(settings(max_nodes_total="1"))
    await sandbox.deploy("web", 3, "3")
    async with replica(sandbox) as first:
        await eventually(lambda: first.is_leader)
        async with replica(sandbox) as second:
            await asyncio.sleep(MINUTE)
            await sandbox.apply(settings(max_nodes_total="two"))
            await asyncio.sleep(MINUTE)
            await first.kill()
            await asyncio.sleep(10 * MINUTE)
            assert (second.is_leader, resizes(sandbox)) == (True, [("p", 0, 1)])
            assert len(await events(sandbox, "InvalidSettings")) == 2  # One from each leader.
            await sandbox.target.delete(kinds.CONFIG_MAP, "kube-system", "shadowscale")
            await sandbox.wait_for_pods("web", 3)


@in_virtual_time
async def test_the_price_file_is_read_again_and_a_bad_one_changes_nothing(sandbox, tmp_path):
    async def mount(name, text):
        (tmp_path / name).write_text(text)
        (tmp_path / "prices").unlink(missing_ok=True)
        (tmp_path / "prices").symlink_to(name)
        await asyncio.sleep(MINUTE)

    await mount("first", "c4m16: {spot: 1, on-demand: 2}")
    await sandbox.add_pool("spot", price=None, capacity_type="spot")
    await sandbox.add_pool("plain", price=None)
    async with replica(sandbox, options=Options(prices=PriceFile(tmp_path / "prices"))) as leader:
        await mount("second", "c4m16: {spot: 3, on-demand: 2}")
        await mount("third", "c4m16: {spot: 1, on-demand: two}")
        await sandbox.deploy("web", 1)
        await sandbox.wait_for_pods("web", 1)
        [refusal] = leader.events(journal.SettingsRefused)
        assert "prices:1: c4m16.on-demand: 'two' is not a price" in refusal.message
        assert len(leader.events(journal.Reconfigured)) == 1
        assert [fault.key for fault in leader.daemon.live_settings.options.faults] == ["prices"]
    assert resizes(sandbox) == [("plain", 0, 1)]


async def test_a_running_daemon_follows_both(sandbox, start_daemon, tmp_path):
    async def price_is(price):
        return (await published(daemon)).get("pools", {}).get("p", {}).get("price") == price

    (tmp_path / "prices").write_text("c4m16: 1")
    await sandbox.add_pool("p", price=None)
    await sandbox.apply(settings(max_nodes_total="1"))
    await sandbox.deploy("web", 3, "3")
    await refused(sandbox, "web", 3)
    daemon = await start_daemon(*QUICK, "--max-nodes-total=2", f"--prices={tmp_path / 'prices'}")
    await sandbox.wait_for_pool("p", 1)
    await sandbox.apply(settings(max_nodes_total="many"))
    [event] = await eventually(lambda: events(sandbox, "InvalidSettings"))
    assert (event["involvedObject"]["name"], event["type"]) == ("shadowscale", "Warning")
    assert "data.max-nodes-total: 'many' is not a whole number" in (await shadowscale(sandbox, "doctor")).stdout
    assert await daemon.metric("cluster_autoscaler_max_nodes_count") == 1
    await sandbox.apply(settings(max_nodes_total="3"))
    await sandbox.wait_for_pool("p", 2)
    (tmp_path / "prices").write_text("c4m16: 1.25")
    await eventually(lambda: price_is(1.25))
    assert resizes(sandbox) == [("p", 0, 1), ("p", 1, 2)]
    assert "cannot loosen" in logged(daemon, "settings refused")[-1]["message"]
