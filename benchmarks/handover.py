"""Does the plan come true? A burst of 2,000 pods on the sandbox, whose scheduler has its real request limits."""

import asyncio
import json
import random
import statistics
import time

from autoscaler.model import kinds
from autoscaler.model.kinds import condition_of, get_path, key_of
from autoscaler.sandbox import builders
from autoscaler.sandbox.waiting import eventually
from benchmarks import workloads
from benchmarks.clusters import fresh_sandbox, running_daemon

HEADINGS = [
    *("`--hand-over`", "Pods", "Machines planned", "Bought", "Rounds of buying", "Above the plan's price"),
    *("On their planned node", "To running, median", "Worst"),
]
_PODS = 2020  # Each application's share is rounded.
_PATIENCE = 900


async def _build(sandbox, seed, scale):
    """The `constrained` workload as Deployments. Each pool's machines take from 1 to 20 seconds longer to boot."""
    rng, templates, counts = random.Random(seed), {}, {}
    for app, size in workloads.DAEMONS.items():
        template = builders.pod_template(app, *size, tolerations=[{"operator": "Exists"}])
        await sandbox.apply(builders.workload(kinds.DAEMON_SET, template))
    for name, settings in workloads.pools():
        await sandbox.add_pool(name, fault=f"slow-boot={rng.randint(1, 20)}s", **settings)
    scale *= _PODS / len(workloads.generate("constrained", seed).snapshot().pods)
    for pod in workloads.generate("constrained", seed, scale).snapshot().pods.values():
        app = pod.template.labels["app"]
        templates[app] = {"metadata": {"labels": {"app": app}}, "spec": pod.template.spec}
        counts[app] = counts.get(app, 0) + 1
    for app, count in counts.items():
        await sandbox.apply(builders.workload(kinds.DEPLOYMENT, templates[app], count))
    return counts


async def _until_all(sandbox, counts, check, what):
    async def holds():
        await asyncio.sleep(1)
        pods = [pod for pod in sandbox.pods() if pod["metadata"]["labels"]["app"] in counts]
        return pods if sum(map(check, pods)) == sum(counts.values()) else None

    return await eventually(holds, what, _PATIENCE)


async def measure(seed, scale, way):
    async with fresh_sandbox(throttled=True) as sandbox:
        sandbox.timing.straggle = 5
        counts, running_at = await _build(sandbox, seed, scale), {}
        await _until_all(sandbox, counts, lambda pod: bool(condition_of(pod, "PodScheduled")), "all to be refused")

        def is_running(pod):
            return get_path(pod, "status", "phase") == "Running"

        sandbox.world.pods.listeners.append(
            lambda pod: is_running(pod) and running_at.setdefault(key_of(pod), time.time())
        )
        async with running_daemon(sandbox, "--consolidate=off", f"--hand-over={way}", "--log-level=debug") as daemon:
            pods = await _until_all(sandbox, counts, is_running, "all to run")
            records = [json.loads(line) for line in daemon.log.splitlines()]
        bought = [record for record in records if record["event"] == "bought"]
        first = [record for record in bought if record["plan"] == bought[0]["plan"]]
        prices = {name: settings["price"] for name, settings in workloads.pools()}
        planned = sum(prices[record["pool"]] * record["count"] for record in first)
        paid = sum(prices[name] * size for name, size in sandbox.sizes().items())
        # A pod's planned node is the first that it was sent to, whatever later plans made of it.
        sent = {r["pod"].split()[0]: r["planned_node"] for r in records if r["event"] == "landed"}
        sent |= {r["pod"]: r["node"] for r in reversed(records) if r["event"] in ("admitted", "nominated")}
        landed = sum(sent.get(key_of(pod)) == pod["spec"]["nodeName"] for pod in pods)
        waits = [running_at[key_of(pod)] - sandbox.history.resizes[0].at for pod in pods]
        return [
            *(way, len(pods), sum(record["count"] for record in first), sum(sandbox.sizes().values())),
            *(len({record["plan"] for record in bought}), f"{100 * (paid / planned - 1):.1f} %"),
            *(f"{100 * landed / len(pods):.1f} %", f"{statistics.median(waits):.0f} s", f"{max(waits):.0f} s"),
        ]
