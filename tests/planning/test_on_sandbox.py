"""Plans against a real cluster: its own scheduler agrees with them, and making them changes nothing."""

import json
import random

import pytest
from aiohttp import web

import autoscaler
from autoscaler.model import kinds
from autoscaler.model.kinds import HOST, ZONE, get_path, key_of
from autoscaler.model.options import Options
from autoscaler.sandbox import builders
from tests.paper import away_from, bought, near, spread
from tests.relay import Relay
from tests.support import eventually, name_of


async def observe(sandbox, kubeconfig=None):
    kubeconfig = kubeconfig or sandbox.plane.target.kubeconfig
    return await autoscaler.observe_async(kubeconfig, kubeconfig, sandbox.namespace)


def random_rule(rng, app, earlier):
    port = {"name": "side", "image": "example.invalid/side", "ports": [{"containerPort": 80, "hostPort": 80}]}
    rules = [{}, {}, spread(app), spread(app, HOST), away_from(app), away_from(app, key=ZONE), {"containers": [port]}]
    rules += [{"nodeSelector": {ZONE: rng.choice("ab")}}, {"schedulerName": "bin-packing-scheduler"}]
    rules += [rule for other in earlier[-1:] for rule in (near(other), near(other, key=ZONE), away_from(other))]
    return rng.choice(rules)


@pytest.mark.parametrize("seed", range(6))
async def test_the_clusters_own_scheduler_runs_every_pod_that_a_random_plan_placed(sandbox, seed):
    rng = random.Random(seed)
    for zone in "ab":
        for cpu in (2, 4, 8):
            price = round(cpu * rng.uniform(0.8, 1.2), 2)
            await sandbox.add_pool(f"c{cpu}-{zone}", cpu=cpu, zone=zone, price=price, high=rng.choice([1, 3, 10]))
    await sandbox.apply(builders.workload(kinds.DAEMON_SET, builders.pod_template("agent", "200m")))
    apps, wanted = [f"app{index}" for index in range(5)], 0
    for index, app in enumerate(apps):
        count = rng.randint(1, 6)
        wanted += count
        # A gate keeps each pod out of the queue, so that the test can hand them over one by one.
        size = f"{rng.randrange(100, 2600, 100)}m", f"{rng.randint(1, 6)}Gi"
        await sandbox.deploy(
            app, count, *size, schedulingGates=[{"name": "test"}], **random_rule(rng, app, apps[:index])
        )
    await eventually(lambda: sum(len(sandbox.pods(app)) for app in apps) == wanted, "the pods")
    snapshot = await observe(sandbox)
    for pod in list(snapshot.pods.values()):
        ungated = pod.to_object()
        snapshot.add(ungated | {"spec": {k: v for k, v in ungated["spec"].items() if k != "schedulingGates"}})
    plan = await autoscaler.plan_async(snapshot)
    assert len(plan.placements) > wanted / 2

    real = {}
    for pool, count in bought(plan).items():
        await sandbox.patch_pool(pool, {"spec": {"replicas": count}})
    for pool, count in bought(plan).items():
        await sandbox.wait_for_pool(pool, count)
        virtual = [purchase.node for purchase in plan.create if purchase.pool == pool]
        real |= dict(zip(virtual, map(name_of, sandbox.nodes(pool)), strict=True))
    await sandbox.wait_for_pods("agent", len(real))

    async def lands(key):
        """Nominate the pod, open its gate, and return where the scheduler put it."""
        name, node = key.removeprefix("default/"), real[plan.placements[key]]
        await sandbox.target.patch(
            kinds.POD, "default", name, {"status": {"nominatedNodeName": node}}, subresource="status"
        )
        await sandbox.target.patch(kinds.POD, "default", name, {"spec": {"schedulingGates": None}})

        def pod():
            return next(pod for pod in sandbox.pods() if key_of(pod) == key)

        await eventually(
            lambda: (
                get_path(pod(), "spec", "nodeName")
                or kinds.condition_of(pod(), "PodScheduled").get("reason") == "Unschedulable"
            ),
            key,
        )
        return get_path(pod(), "spec", "nodeName")

    landed = {key: await lands(key) for key in in_a_possible_order(snapshot, plan)}
    assert landed == {key: real[node] for key, node in plan.placements.items()}
    running = lambda: {key_of(pod) for pod in sandbox.pods() if get_path(pod, "status", "phase") == "Running"}  # noqa: E731
    await eventually(lambda: running() >= plan.placements.keys(), "every placed pod to run")


def in_a_possible_order(snapshot, plan):
    """Leaders before followers, as the applications are numbered, and each spread filled evenly."""
    zone_of = {purchase.node: purchase.pool[-1] for purchase in plan.create}
    seen, ranks = [], {}
    for key, node in plan.placements.items():
        shape = snapshot.pods[key].template
        by_zone = any(rule["topologyKey"] == ZONE for rule in shape.spec.get("topologySpreadConstraints", ()))
        seen.append((shape.labels["app"], zone_of[node] if by_zone else node))
        ranks[key] = shape.labels["app"], seen.count(seen[-1])
    return sorted(ranks, key=ranks.get)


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
