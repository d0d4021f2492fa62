"""The daemon on the sandbox: how soon it buys, and what it costs while nothing happens."""

import asyncio
import statistics
import time
from collections import Counter

import psutil

from autoscaler.model import kinds
from autoscaler.model.kinds import condition_of
from autoscaler.planning.planner import IDLE_SECONDS
from autoscaler.sandbox import builders
from autoscaler.sandbox.waiting import eventually
from benchmarks.clusters import fresh_sandbox, running_daemon
from benchmarks.relay import Relay

HEADINGS = [
    *("Nodes", "Pods", "To the patch, median", "Worst", "First, scheduler cold", "Slowest /healthz"),
    *("Idle CPU", "Idle memory", "Peak memory", "Idle requests a minute"),
]
PODS_PER_NODE = 10
_TRIALS = 9
_IDLE_WINDOW = 60


async def _fill(sandbox, nodes):
    """Full nodes. Their pods are created on them, which spares the sandbox's scheduler minutes of work."""
    await sandbox.add_pool("general", replicas=nodes, high=nodes + _TRIALS, wait=False)
    await sandbox.wait_for_pool("general", nodes, timeout=900)
    template = builders.pod_template("load", "380m", annotations={kinds.CA_PREFIX + "safe-to-evict": "true"})
    for node in sandbox.nodes():
        name = node["metadata"]["name"]
        pods = (
            builders.make(
                kinds.POD,
                f"{name}-{i}",
                "default",
                meta=template["metadata"],
                spec=template["spec"] | {"nodeName": name},
            )
            for i in range(PODS_PER_NODE)
        )
        await asyncio.gather(*(sandbox.target.create(kinds.POD, pod) for pod in pods))
    await sandbox.wait_for_pods("load", nodes * PODS_PER_NODE, timeout=900)


async def _time_to_patch(sandbox, app):
    """Both ends are seen through the sandbox's own watches."""
    refused = []

    def note(pod):
        if (
            kinds.labels_of(pod).get("app") == app
            and condition_of(pod, "PodScheduled").get("reason") == "Unschedulable"
        ):
            refused.append(time.time())

    sandbox.world.pods.listeners.append(note)
    sandbox.history.clear()
    await sandbox.deploy(app, 1, "3900m")
    await eventually(lambda: sandbox.history.resizes, "the purchase")
    await sandbox.wait_for_pods(app, 1)
    sandbox.world.pods.listeners.remove(note)
    return sandbox.history.resizes[0].at - refused[0]


async def _watch(daemon, answers, sizes):
    process = psutil.Process(daemon.process.pid)
    while True:
        started = time.perf_counter()
        status, _ = await daemon.get("/healthz")
        answers.append(time.perf_counter() - started if status == 200 else float("inf"))
        sizes.append(_megabytes(process))
        await asyncio.sleep(0.2)


def _megabytes(process):
    try:
        return sum(one.memory_info().rss for one in (process, *process.children())) / 1e6
    except psutil.NoSuchProcess:  # A scheduler has just stopped.
        return _megabytes(process)


async def measure(nodes):
    async with fresh_sandbox() as sandbox, Relay(sandbox.plane.target) as relay:
        await _fill(sandbox, nodes)
        async with running_daemon(sandbox, target=relay.kubeconfig, control=relay.kubeconfig) as daemon:
            await asyncio.sleep(5)
            answers, sizes = [], []
            watcher = asyncio.create_task(_watch(daemon, answers, sizes))
            delays = [await _time_to_patch(sandbox, f"burst-{trial}") for trial in range(_TRIALS)]
            await asyncio.sleep(IDLE_SECONDS + 30)
            watcher.cancel()

            process, seen = psutil.Process(daemon.process.pid), len(relay.calls)
            process.cpu_percent()
            await asyncio.sleep(_IDLE_WINDOW)
            cpu, memory = process.cpu_percent(), _megabytes(process)
            calls = Counter("watch" if c.watch else f"{c.method} {c.resource}" for c in relay.calls[seen:])
    return [
        *(nodes, nodes * PODS_PER_NODE),
        *(f"{seconds:.2f} s" for seconds in (statistics.median(delays), max(delays), delays[0], max(answers))),
        *(f"{cpu:.1f} %", f"{memory:.0f} MB", f"{max(sizes):.0f} MB"),
        ", ".join(f"{count} {call}" for call, count in calls.most_common()),
    ]
