"""Stops, holds and last good values in a running daemon: across restarts, and when requests fail."""

import asyncio
import json

import pytest
import yaml

from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.model.options import Options
from autoscaler.model.timing import Timing
from autoscaler.sandbox import gardener
from autoscaler.settings.last_good import LAST_GOOD_KEY
from tests.daemon.harness import QUICK, events, kept_for, left_pending, node_names, pin, resizes
from tests.settings.test_config_map import settings
from tests.support import eventually, shadowscale
from tests.virtual.support import MINUTE, in_virtual_time
from tests.virtual.test_controllers import replica

STATUS = kinds.CONFIG_MAP, "kube-system", "cluster-autoscaler-status"


async def status_data(sandbox):
    found = await sandbox.target.list(kinds.CONFIG_MAP, "kube-system")
    return next((each["data"] for each in found if each["metadata"]["name"] == STATUS[2]), {})


async def stored(sandbox):
    return json.loads((await status_data(sandbox)).get(LAST_GOOD_KEY, "{}"))


def refuse(daemon, status, applies):
    async def before(request):
        if request.resource == "configmaps" and applies(request):
            raise ApiError(status, "refused by the test")

    daemon.target.link.before = before


async def test_under_gardeners_role_a_cap_outlasts_a_bad_edit_and_a_restart(sandbox, start_daemon):
    async def is_stored():
        return (await stored(sandbox)).get("values") == {"max-price-total": "3", "paused": "true"}

    async def message():
        text = yaml.safe_load((await status_data(sandbox))["status"]).get("message", "")
        return "data.colour" in text and text

    [spare] = await node_names(sandbox, "old", 1, high=1, cpu=2)
    await sandbox.add_pool("p")
    await sandbox.apply(settings(max_price_total="3", paused="true"))
    await sandbox.deploy("web", 4, "3")
    target, control = await gardener.kubeconfigs(sandbox)
    sandbox.history.clear()
    first = await start_daemon(*QUICK, target=target, control=control)
    await left_pending(first, "web", "paused in ConfigMap kube-system/shadowscale is true")
    await kept_for(first, spare, "Paused")
    await eventually(is_stored)
    assert await first.stop() == 0

    await sandbox.apply(settings(max_price_total="3,5", disruption_window="01:00-04:00 Europe/Pari", colour="red"))
    second = await start_daemon(*QUICK, target=target, control=control)
    await sandbox.wait_for_pool("p", 2)
    await kept_for(second, spare, "MovesNotAllowed", "disruption-window in ConfigMap")
    for key in ("max-price-total", "disruption-window", "other"):
        assert await second.metric("shadowscale_bad_settings", key=key) == 1
    assert [await second.metric("shadowscale_stopped", direction=way) for way in ("up", "down")] == [0, 1]
    assert "'3,5' is not a value that it takes; its last good value stays" in await eventually(message)
    assert "'Europe/Pari' is not a day" in (await shadowscale(sandbox, "doctor")).stdout
    assert resizes(sandbox) == [("p", 0, 2)]
    refusals = [event["message"] for event in await events(sandbox, "NotTriggerScaleUp")]
    assert any("maximum of 3 an hour (the last good max-price-total in ConfigMap" in text for text in refusals)


@in_virtual_time
async def test_a_held_cluster_gets_back_what_it_loses_even_after_a_restart(sandbox):
    await node_names(sandbox, "p", 3)
    await sandbox.deploy("web", 5, "3")
    await sandbox.apply(settings(max_nodes_total="four"))
    async with replica(sandbox):
        await asyncio.sleep(MINUTE)
        assert await stored(sandbox) == {"version": 1, "values": {}, "heldSizes": {"p": 3}}
    await sandbox.patch_pool("p", {"spec": {"replicas": 1}})
    await sandbox.wait_for_pool("p", 1)
    async with replica(sandbox):
        await asyncio.sleep(5 * MINUTE)
        assert sandbox.sizes() == {"p": 3}
        told = [event["message"] for event in await events(sandbox, "NotTriggerScaleUp")]
        assert told and all("held at 3 machines, since max-nodes-total in ConfigMap" in text for text in told)
        await sandbox.apply(settings(max_nodes_total="4"))
        await asyncio.sleep(MINUTE)
        assert (sandbox.sizes(), (await stored(sandbox))["heldSizes"]) == ({"p": 4}, None)


@in_virtual_time
async def test_stored_values_that_cannot_be_fetched_are_neither_guessed_nor_overwritten(sandbox):
    home, _ = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    await sandbox.apply(settings(scale_down_unneeded_time="3h"))
    hasty = Timing(unneeded_time=1)
    async with replica(sandbox, timing=hasty):
        await asyncio.sleep(MINUTE)
    await sandbox.apply(settings(scale_down_unneeded_time="3 hours"))
    second = replica(sandbox, timing=hasty)
    refuse(second, 500, lambda request: request.method == "GET" and request.path.endswith(STATUS[2]))
    async with second:
        await asyncio.sleep(3 * MINUTE)
        assert (await stored(sandbox))["values"] == {"scale-down-unneeded-time": "3h"}
        second.target.link.before = None
        await asyncio.sleep(3 * MINUTE)
        live = second.daemon.live_settings
        assert (sandbox.sizes(), live.timing.unneeded_time, live.options.no_removals) == ({"p": 2}, 10800, None)


@pytest.mark.parametrize("status", [403, 500])
@in_virtual_time
async def test_a_cap_holds_while_the_config_map_cannot_be_listed(sandbox, status):
    def is_listing(request):
        return request.method == "GET" and request.path.endswith("/configmaps")

    await sandbox.add_pool("p")
    await sandbox.apply(settings(max_nodes_total="2"))
    async with replica(sandbox) as first:
        await asyncio.sleep(MINUTE)
        refuse(first, status, is_listing)
        first.target.link.cut_watches("configmaps")
        await asyncio.sleep(2 * MINUTE)
        assert first.daemon.live_settings.options.max_nodes_total == 2
    await sandbox.deploy("web", 4, "3")
    second = replica(sandbox)
    refuse(second, status, is_listing)
    async with second:
        await asyncio.sleep(3 * MINUTE)
        assert (sandbox.sizes(), bool(second.daemon.live_settings.options.no_removals)) == ({"p": 2}, True)
        await sandbox.target.delete(kinds.CONFIG_MAP, "kube-system", "shadowscale")
        second.target.link.before = None
        await sandbox.wait_for_pods("web", 4, timeout=10 * MINUTE)
        assert not second.daemon.live_settings.options.faults


@in_virtual_time
async def test_a_cap_or_pause_that_is_set_during_a_plan_stops_its_purchase(sandbox):
    await sandbox.add_pool("p")
    async with replica(sandbox) as leader:
        await asyncio.sleep(MINUTE)
        edits = [settings(max_nodes_total="2"), settings(paused="scale-up")]
        for planner in (leader.daemon.planners.main, leader.daemon.planners.spare):

            async def plan(*args, real=planner.plan):
                made = await real(*args)
                if made.create and edits:
                    await sandbox.apply(edits.pop(0))
                    await asyncio.sleep(1)
                return made

            planner.plan = plan
        await sandbox.deploy("web", 3, "3")
        await asyncio.sleep(2 * MINUTE)
        assert (edits, resizes(sandbox)) == ([], [])
        await sandbox.apply(settings(paused="false"))
        await sandbox.wait_for_pods("web", 3)


@in_virtual_time
async def test_recommend_only_keeps_last_good_values_in_memory(sandbox):
    await sandbox.add_pool("p")
    await sandbox.deploy("web", 4, "3")
    await sandbox.apply(settings(max_nodes_total="2"))
    async with replica(sandbox, recommend_only=True, options=Options(max_nodes_total=3)) as adviser:
        await asyncio.sleep(MINUTE)
        await sandbox.apply(settings(max_nodes_total="2.0"))
        await asyncio.sleep(MINUTE)
        plan = adviser.daemon.plans.published.plan
        assert (len(plan.create), await status_data(sandbox)) == (2, {})
        assert "its last good value stays" in plan.warnings[0].message
