"""Watches and the cache, against a real API server."""

import asyncio
import json
import time
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from autoscaler.kube import sources, watch
from autoscaler.kube.cache import ClusterCache
from autoscaler.kube.client import Client
from autoscaler.kube.sources import Source, read_snapshot
from autoscaler.kube.watch import Watch
from autoscaler.model import kinds
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import Kind, key_of
from autoscaler.model.outages import outages
from autoscaler.providers.mcm.kinds import MACHINE, MCM
from autoscaler.sandbox import gardener
from autoscaler.sandbox.base import CLUSTER_ROLE_BINDING
from autoscaler.sandbox.builders import make
from tests.reservations.samples import install_crd, reservation
from tests.support import eventually


@asynccontextmanager
async def caching(sandbox, target, control):
    async with sources.connect(target, control, sandbox.namespace) as connected, ClusterCache(*connected, MCM) as cache:
        await cache.wait_synced()
        yield cache


@asynccontextmanager
async def watching(kubeconfig, kind=kinds.CONFIG_MAP, *, required=True, **settings):
    objects = {}
    async with Client.connect(kubeconfig) as client:
        source = Source(client, kind, "default", required=required)
        watcher = Watch(source, lambda obj: objects.update({key_of(obj): obj}), objects.pop, **settings)
        task = asyncio.create_task(watcher.run())
        await watcher.synced.wait()
        try:
            yield watcher, objects
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)


async def asked_again(relay, resource):
    """Waits until the answer to one more request for the resource has been dealt with, which the next one shows."""
    relay.calls.clear()
    await eventually(lambda: [call.resource for call in relay.calls].count(resource) >= 2)


async def test_under_gardeners_role_the_cache_equals_a_fresh_read_of_two_clusters(split_sandbox):
    sandbox = split_sandbox
    target, control = await gardener.kubeconfigs(sandbox)
    async with caching(sandbox, target, control) as cache:
        await sandbox.add_pool("p", replicas=1)
        await sandbox.deploy("web", 2)
        await sandbox.wait_for_pods("web", 2)

        async def agrees():
            async with sources.connect(target, control, sandbox.namespace) as connected:
                read = await read_snapshot(*connected, MCM)
            return read.at(0) == cache.live.at(0)

        await eventually(agrees)
        snapshot = cache.snapshot()
    assert (len(snapshot.pods), len(snapshot.of(MACHINE)), len(snapshot.of(kinds.DEPLOYMENT))) == (2, 1, 1)
    assert {kinds.LIMIT_RANGE, kinds.PRIORITY_CLASS, kinds.RESERVATION} <= snapshot.unreadable
    assert kinds.BUDGET not in snapshot.unreadable
    assert snapshot.kubernetes_version == sandbox.plane.minor


async def test_an_idle_cache_sends_only_watches_also_for_forbidden_and_absent_kinds(sandbox, relay):
    resources = {"": ["*"], "apps": ["*"], "policy": ["*"], MACHINE.group: ["*"], "shadowscale.dev": ["*"]}
    rules = [
        {"apiGroups": [group], "resources": names, "verbs": ["list", "watch"]} for group, names in resources.items()
    ]
    token = json.loads((await sandbox.grant("reader", {None: rules})).read_text())["users"][0]["user"]["token"]
    async with caching(sandbox, relay.kubeconfig_with(token), None) as cache:
        assert (cache.watches[kinds.JOB].missing, cache.watches[kinds.RESERVATION].missing) == (403, 404)
        relay.calls.clear()
        await eventually(lambda: {"jobs", "reservations"} <= {call.resource for call in relay.calls})
        assert relay.lists() == []
        assert (cache.problems(), cache.stale_for) == ({}, 0)


async def test_subscribers_hear_of_changes_to_kept_fields_only(sandbox):
    async with caching(sandbox, sandbox.plane.target.kubeconfig, None) as cache:
        changes = []
        cache.subscribe(lambda change: 1 / 0)
        cache.subscribe(lambda change: change.key == "n" and changes.append(change))
        await sandbox.apply(make(kinds.NAMESPACE, "n"))
        for meta in ({"annotations": {"example.com/noise": "1"}}, {"labels": {"team": "a"}}):
            written = await sandbox.target.patch(kinds.NAMESPACE, None, "n", {"metadata": meta})
            await cache.wait_for_write(kinds.NAMESPACE, written)
            assert (
                cache.live.of(kinds.NAMESPACE)["n"]["metadata"]["resourceVersion"]
                == written["metadata"]["resourceVersion"]
            )
    added, labelled = changes
    assert added.old is None
    assert ("team" in labelled.old["metadata"]["labels"], labelled.new["metadata"]["labels"]["team"]) == (False, "a")


async def test_a_crd_that_is_installed_later_is_noticed(sandbox):
    async with caching(sandbox, sandbox.plane.target.kubeconfig, None) as cache:
        await install_crd(sandbox)
        await sandbox.apply(reservation("r"))
        await eventually(lambda: "default/r" in cache.live.of(kinds.RESERVATION))
        assert not cache.live.unreadable


async def test_a_silently_dead_watch_is_replaced_and_resumed(sandbox, relay):
    async with watching(relay.kubeconfig, silence=1) as (_, objects):
        relay.silence_open_watches()
        await sandbox.apply(make(kinds.CONFIG_MAP, "late"))
        await eventually(lambda: "default/late" in objects)
    assert len(relay.lists()) == 1


async def test_a_cut_watch_resumes_where_it_was_and_nothing_is_listed_again(sandbox, relay):
    await sandbox.apply(make(kinds.SERVICE, "doomed", spec={"type": "ExternalName", "externalName": "a.example"}))
    async with caching(sandbox, relay.kubeconfig, None) as cache:
        relay.calls.clear()
        relay.cut_watches("pods")
        relay.fail("services", 503)
        await eventually(lambda: kinds.SERVICE in cache.problems())
        await sandbox.target.delete(kinds.SERVICE, "default", "doomed")
        relay.answers.clear()
        await eventually(lambda: not cache.problems())
        assert "default/doomed" not in cache.live.of(kinds.SERVICE)
    assert {"pods", "services"} <= {call.resource for call in relay.calls}
    assert relay.lists() == []


async def test_status_410_lists_that_kind_alone(sandbox, relay):
    async def gone_once(call):
        del relay.answers["pods"]
        return web.Response(text=json.dumps({"type": "ERROR", "object": {"code": 410}}) + "\n")

    async with caching(sandbox, relay.kubeconfig, None) as cache:
        relay.calls.clear()
        relay.answers["pods"] = gone_once
        relay.cut_watches("pods")
        await eventually(lambda: relay.lists() and not cache.problems())
    assert [call.resource for call in relay.lists()] == ["pods"]


async def test_after_a_long_gap_a_kind_is_listed_again(relay, monkeypatch):
    monkeypatch.setattr(watch, "_RESUME_WITHIN", 0)
    async with watching(relay.kubeconfig) as (watcher, _):
        relay.cut_watches("configmaps")
        await eventually(lambda: len(relay.lists()) == 2 and not watcher.problem)


async def test_a_watch_waits_out_retry_after(relay):
    arrivals = []

    async def busy_once(call):
        arrivals.append(time.monotonic())
        return web.Response(status=429, headers={"Retry-After": "2"}) if len(arrivals) == 1 else None

    async with watching(relay.kubeconfig):
        relay.answers["configmaps"] = busy_once
        relay.cut_watches("configmaps")
        await eventually(lambda: len(arrivals) == 2)
    assert arrivals[1] - arrivals[0] >= 2


@pytest.mark.parametrize("how", [500, "event"])
async def test_an_optional_kind_that_begins_to_fail_is_an_outage_until_it_is_served(sandbox, relay, monkeypatch, how):
    async with caching(sandbox, relay.kubeconfig, None) as cache:
        monkeypatch.setattr(sources, "OPTIONAL_PATIENCE", 0.5)
        changes = []
        cache.subscribe(lambda change: change.key == "*" and changes.append(change.kind))
        relay.fail("namespaces", how)
        await eventually(lambda: outages(cache.live))
        await asked_again(relay, "namespaces")
        assert (cache.problems(), cache.stale_for) == ({}, 0)
        assert "out of order" in outages(cache.snapshot())[kinds.NAMESPACE]
        assert "default" in cache.live.of(kinds.NAMESPACE)

        await sandbox.apply(make(kinds.NAMESPACE, "meanwhile"))
        relay.answers.clear()
        await eventually(lambda: not outages(cache.live))
        assert "meanwhile" in cache.live.of(kinds.NAMESPACE)
    assert changes == [kinds.NAMESPACE] * 2


async def test_optional_kinds_that_fail_or_hang_from_the_start_hold_up_no_reader(sandbox, relay, monkeypatch):
    monkeypatch.setattr(sources, "OPTIONAL_PATIENCE", 2)
    failing = {kinds.JOB: 500, kinds.CSI_NODE: 503, kinds.RESOURCE_SLICE: "hang"}
    for kind, how in failing.items():
        relay.fail(kind.plural, how)
    async with sources.connect(relay.kubeconfig, None, sandbox.namespace) as connected:
        read = await read_snapshot(*connected, MCM)
    assert (outages(read).keys(), read.unreadable) == (failing.keys(), set())
    assert "default" in read.of(kinds.NAMESPACE)
    async with caching(sandbox, relay.kubeconfig, None) as cache:
        assert (outages(cache.live).keys(), cache.problems()) == (failing.keys(), {})
        del relay.answers["jobs"]
        await eventually(lambda: kinds.JOB not in outages(cache.live))


async def test_a_crd_that_fails_as_soon_as_it_is_installed_is_an_outage(sandbox, relay, monkeypatch):
    async with caching(sandbox, relay.kubeconfig, None) as cache:
        monkeypatch.setattr(sources, "OPTIONAL_PATIENCE", 0.1)
        relay.fail("reservations", 500)
        await eventually(lambda: kinds.RESERVATION in outages(cache.live))


async def test_while_a_required_kind_fails_nothing_is_given_up_on(sandbox, relay, monkeypatch):
    async with caching(sandbox, relay.kubeconfig, None) as cache:
        relay.fail("poddisruptionbudgets", 500)
        await eventually(cache.problems)
        monkeypatch.setattr(sources, "OPTIONAL_PATIENCE", 0.1)
        relay.fail("jobs", 500)
        await eventually(lambda: kinds.JOB in cache.problems())
        await asked_again(relay, "jobs")
        assert cache.problems().keys() == {kinds.BUDGET, kinds.JOB} and not outages(cache.live)
    async with sources.connect(relay.kubeconfig, None, sandbox.namespace) as connected:
        with pytest.raises(ClusterError, match="poddisruptionbudgets: 500"):
            await read_snapshot(*connected, MCM)


async def test_a_bookmark_moves_the_version_from_which_a_quiet_watch_resumes(sandbox, relay, monkeypatch):
    monkeypatch.setattr(watch, "_LIFETIME", (4, 4))  # The server sends a bookmark shortly before the end.
    async with watching(relay.kubeconfig) as (_, objects):
        elsewhere = await sandbox.target.create(kinds.CONFIG_MAP, make(kinds.CONFIG_MAP, "x", "kube-public"))
        version = int(elsewhere["metadata"]["resourceVersion"])
        await eventually(lambda: int(relay.calls[-1].url.query["resourceVersion"]) >= version)
    assert (objects, len(relay.lists())) == ({}, 1)


async def test_waiting_for_a_write_does_not_wait_out_a_dead_watch(sandbox, relay):
    async with watching(relay.kubeconfig, silence=3600) as (watcher, objects):
        relay.silence_open_watches()
        written = await sandbox.target.create(kinds.CONFIG_MAP, make(kinds.CONFIG_MAP, "mine"))
        await watcher.caught_up(written["metadata"]["resourceVersion"], timeout=60)
        assert "default/mine" in objects
        with pytest.raises(ClusterError, match="has not shown a write"):
            await watcher.caught_up("9" * 15, timeout=0.1)


async def test_a_restart_shows_as_staleness_and_what_was_missed_is_made_up(sandbox, relay):
    await sandbox.apply(make(kinds.CONFIG_MAP, "doomed"))
    async with (
        caching(sandbox, sandbox.plane.target.kubeconfig, None) as cache,
        watching(relay.kubeconfig, silence=3600) as (deaf, objects),
    ):
        relay.silence_open_watches()
        await sandbox.target.delete(kinds.CONFIG_MAP, "default", "doomed")
        sandbox.plane.stop_api()
        await eventually(lambda: kinds.POD in cache.problems() and cache.stale_for > 0)
        await sandbox.restart_api()
        await sandbox.apply(make(kinds.NAMESPACE, "after"))
        await eventually(lambda: "after" in cache.live.of(kinds.NAMESPACE) and not cache.problems())

        # The new server has no history from before its start, so it answers the deaf watch's version with 410.
        assert "default/doomed" in objects
        written = await sandbox.target.create(kinds.CONFIG_MAP, make(kinds.CONFIG_MAP, "new"))
        await deaf.caught_up(written["metadata"]["resourceVersion"], timeout=60)
        assert list(objects) == ["default/new"]
    assert len(relay.lists()) == 2


async def test_a_refusal_is_doubted_before_known_objects_are_dropped(sandbox, monkeypatch):
    await sandbox.apply(make(kinds.CONFIG_MAP, "kept"))
    rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]}]
    kubeconfig = await sandbox.grant("reader", {None: rules})
    async with watching(kubeconfig, required=False, silence=0.5) as (watcher, objects):
        await eventually(lambda: objects)
        await sandbox.target.delete(CLUSTER_ROLE_BINDING, None, "reader")
        await eventually(lambda: "403" in watcher.problem)
        assert "default/kept" in objects
        monkeypatch.setattr(watch, "_DOUBT_REFUSALS_FOR", 0)
        await eventually(lambda: watcher.missing == 403)
        assert (objects, watcher.problem) == ({}, "")


async def test_a_kind_that_may_be_listed_but_not_watched_counts_as_forbidden(sandbox):
    await sandbox.apply(make(kinds.CONFIG_MAP, "listed"))
    kubeconfig = await sandbox.grant("lister", {None: [{"apiGroups": [""], "resources": ["*"], "verbs": ["list"]}]})
    async with watching(kubeconfig, required=False) as (watcher, objects):
        assert (watcher.missing, watcher.problem, objects) == (403, "", {})


async def test_a_kind_is_read_in_the_version_that_the_server_offers(sandbox):
    await sandbox.apply(make(kinds.BUDGET, "b", spec={"minAvailable": 1}))
    future = Kind("policy/v9", kinds.BUDGET.name, kinds.BUDGET.plural, True, older_versions=("v1beta9", "v1"))
    async with watching(sandbox.plane.target.kubeconfig, future) as (_, objects):
        await sandbox.apply(make(kinds.BUDGET, "c", spec={"minAvailable": 1}))
        await eventually(lambda: sorted(objects) == ["default/b", "default/c"])


async def test_a_cluster_without_machines_is_named_as_the_wrong_control_cluster(split_sandbox):
    async with sources.connect(split_sandbox.plane.target.kubeconfig, None, None) as connected:
        with pytest.raises(ClusterError, match=r"no machineclasses\..*; does --control-kubeconfig"):
            await read_snapshot(*connected, MCM)
