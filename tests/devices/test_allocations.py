"""The scheduler counts the devices of exactly the simulation that it is asked about, without being started again."""

import random
import threading

from autoscaler.model.options import Options
from autoscaler.planning.simulation.simulator import Simulator
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.shadow.config import SchedulerConfig
from autoscaler.shadow.scheduler import Scheduler
from autoscaler.toolchain.binaries import locate
from tests.devices.samples import all_share, each_claims, hold, publish


def test_any_earlier_simulation_can_be_returned_to(paper):
    paper.pool("p")
    uses = each_claims(paper)
    for name in "abc":
        paper.node("p", name)
        publish(paper, name, 3)
        hold(paper, paper.pods("old", 1, "10m", on=name, **uses)[0], 1)
    paper.pods("own", 8, "10m", **uses)
    paper.pods("sharing", 3, "10m", **all_share(paper, "shared"))
    cluster = ClusterState(*paper.inputs(), Options(), (), {})
    scheduler = Scheduler(locate("kube-scheduler", "", None), SchedulerConfig.load(None), Options(), threading.Event())
    simulator = Simulator(lambda: scheduler, cluster)
    simulator.prepare_for(cluster, {pod.template for pod in cluster.pending}, scoring=False)

    def may_use(pod, nodes):
        apps = {name: [other.name[:3] for other in node.planned_pods] for name, node in nodes.items()}
        if pod.name.startswith("sha") and (home := {name for name in nodes if "sha" in apps[name]}):
            return home
        return {name for name in nodes if apps[name].count("own") + ("sha" in apps[name]) < 2}

    rng, states, answers = random.Random(1), [cluster.nodes], set()
    try:
        for _ in range(60):
            nodes, pod = rng.choice(states[-4:]), rng.choice(cluster.pending)
            nodes = {name: node.without({pod.key}) if pod in node.pods else node for name, node in nodes.items()}
            allowed = may_use(pod, nodes)
            assert set(simulator.ask(nodes, [pod])[0].feasible_nodes) == allowed
            nodes, (verdict,) = simulator.place(nodes, [(pod, rng.choice("abc"))])
            assert verdict.node in (allowed or {""})
            states.append(nodes)
            answers.add(len(allowed))
        assert answers == {0, 1, 2, 3}
        assert scheduler.process_number == 1
    finally:
        simulator.close()
