"""Plans against a real cluster: its own scheduler agrees with them, and making them changes nothing."""

import json

import pytest
from aiohttp import web

import autoscaler
from autoscaler.model import kinds
from autoscaler.model.options import Options
from autoscaler.sandbox import builders
from benchmarks.paper import bought
from benchmarks.relay import Relay
from tests.support import eventually


async def observe(sandbox, kubeconfig=None):
    kubeconfig = kubeconfig or sandbox.plane.target.kubeconfig
    return await autoscaler.observe_async(kubeconfig, kubeconfig, sandbox.namespace)


@pytest.mark.parametrize("call_extenders", [False, True])
async def test_planning_writes_nothing_even_through_an_extender(sandbox, tmp_path, call_extenders):
    calls = []

    async def extend(request):
        calls.append(request.path)
        names = (await request.json()).get("NodeNames", [])
        return web.json_response({"NodeNames": [name for name in names if not name.startswith("cheap")]})

    runner = web.ServerRunner(web.Server(extend))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    await sandbox.add_pool("cheap", price=1)
    await sandbox.add_pool("approved", price=2)
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    await sandbox.apply(builders.make(kinds.CLAIM, "data", spec=claim))
    await sandbox.deploy("db", 1, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    await sandbox.deploy("web", 2)
    await eventually(lambda: len(sandbox.pods()) == 3, "the pods")

    async with Relay(sandbox.plane.target) as relay:
        verbs = {f"{verb}Verb": verb for verb in ("filter", "bind", "preempt")}
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(relay.kubeconfig)},
            "leaderElection": {"leaderElect": True},
            "extenders": [
                {"urlPrefix": f"http://127.0.0.1:{runner.addresses[0][1]}", "nodeCacheCapable": True, **verbs}
            ],
        }
        (path := tmp_path / "scheduler.json").write_text(json.dumps(config))
        snapshot = await observe(sandbox, relay.kubeconfig)
        reads = list(relay.calls)
        plan = await autoscaler.plan_async(snapshot, Options(scheduler_config=path, call_extenders=call_extenders))
        assert relay.calls == reads
    await runner.cleanup()

    assert {call.method for call in reads} == {"GET"}
    assert bought(plan) == {"approved" if call_extenders else "cheap": 1}
    assert set(calls) == ({"/filter"} if call_extenders else set())
    assert not any(pod["spec"].get("nodeName") for pod in await sandbox.target.list(kinds.POD, "default"))
    assert "selected-node" not in json.dumps(await sandbox.target.get(kinds.CLAIM, "default", "data"))
