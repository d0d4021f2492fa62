"""Whatever the rules, the cluster ends as the first plan says, through the daemon's own hand-over."""

import json
import random
from collections import Counter

import pytest

from autoscaler.model import kinds
from autoscaler.model.kinds import HOST, ZONE, get_path, key_of
from autoscaler.sandbox import builders
from benchmarks.paper import away_from, near, spread
from tests.daemon.harness import QUICK, logged, refused, tidy
from tests.support import eventually, name_of, sample


def random_rule(rng, app, earlier):
    port = {"name": "side", "image": "example.invalid/side", "ports": [{"containerPort": 80, "hostPort": 80}]}
    rules = [{}, {}, spread(app), spread(app, HOST), away_from(app), away_from(app, key=ZONE), {"containers": [port]}]
    rules += [{"nodeSelector": {ZONE: rng.choice("ab")}}, {"schedulerName": "bin-packing-scheduler"}]
    rules += [rule for other in earlier[-1:] for rule in (near(other), near(other, key=ZONE), away_from(other))]
    return rng.choice(rules)


@pytest.mark.parametrize("seed", sample(range(6), quick=[0]))
async def test_every_pod_that_a_random_plan_placed_runs_on_its_planned_node(sandbox, start_daemon, seed):
    rng, sandbox.timing.straggle = random.Random(seed), 4
    sandbox.world.random.seed(seed)
    for zone in "ab":
        for cpu in (2, 4, 8):
            price = round(cpu * rng.uniform(0.8, 1.2), 2)
            await sandbox.add_pool(f"c{cpu}-{zone}", cpu=cpu, zone=zone, price=price, high=rng.choice([1, 3, 10]))
    await sandbox.apply(builders.workload(kinds.DAEMON_SET, builders.pod_template("agent", "200m")))
    apps = [f"app{index}" for index in range(5)]
    for index, app in enumerate(apps):
        count, size = rng.randint(1, 6), (f"{rng.randrange(100, 2600, 100)}m", f"{rng.randint(1, 6)}Gi")
        await sandbox.deploy(app, count, *size, **random_rule(rng, app, apps[:index]))
        await refused(sandbox, app, count)
    wanted = len(sandbox.pods())
    await sandbox.stop_mcm(silently=True)  # So that the first plan can be read before any machine is there.
    daemon = await start_daemon(*QUICK, "--consolidate=off")
    await eventually(lambda: logged(daemon, "bought"))
    plan = json.loads((await daemon.get("/plan"))[1])
    pool_of = plan["arriving"] | {purchase["node"]: purchase["pool"] for purchase in plan["create"]}
    assert len(plan["placements"]) > wanted / 2
    await sandbox.start_mcm()

    def homes():
        running = (pod for pod in sandbox.pods() if get_path(pod, "status", "phase") == "Running")
        return {key_of(pod): pod["spec"]["nodeName"] for pod in running if key_of(pod) in plan["placements"]}

    def packing(places, pool):
        return sorted(
            (pool[node], sorted(key for key in places if places[key] == node)) for node in set(places.values())
        )

    await eventually(lambda: homes().keys() == plan["placements"].keys(), "every placed pod to run")
    real_pool_of = {name_of(node): pool for pool in sandbox.sizes() for node in sandbox.nodes(pool)}
    assert packing(homes(), real_pool_of) == packing(plan["placements"], pool_of)
    await tidy(sandbox)
    await sandbox.wait_for_pods("agent", len(pool_of))
    assert +Counter(sandbox.sizes()) == Counter(pool_of.values())
