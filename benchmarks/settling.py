"""Is the saving real? Builds `fragmented` on the sandbox, and lets the daemon work on it until nothing changes."""

import asyncio
import json
import time
from collections import Counter

import autoscaler
from autoscaler.model import kinds
from autoscaler.model.options import Consolidate, Options
from autoscaler.providers.mcm.kinds import POOL_LABEL
from autoscaler.sandbox import builders
from autoscaler.sandbox.waiting import eventually
from autoscaler.virtual.objects import name_of
from benchmarks import workloads
from benchmarks.clusters import fresh_sandbox, running_daemon

HEADINGS = [
    *("Scheduler", "Mode", "Price before", "Bound", "Plan's price", "Reached"),
    *("Plan's evictions", "Evictions", "Plan's purchases", "Replacements bought", "Unplanned purchases", "Time"),
]
_QUIET = 30
_FIRST_PLAN = 180
_FLAGS = [
    *("--scale-down-unneeded-time=2s", "--scale-down-delay-after-add=2s", "--scale-down-delay-after-failure=5s"),
    *("--scan-interval=1s", "--node-delete-delay-after-taint=500ms"),
]


async def _build(sandbox, paper, scheduler):
    """Each pod is created on its node, and then adopted by its ReplicaSet."""
    snapshot = paper.snapshot()
    nodes = {name: kinds.labels_of(node)[POOL_LABEL] for name, node in snapshot.of(kinds.NODE).items()}
    for app, size in workloads.DAEMONS.items():
        await sandbox.apply(builders.workload(kinds.DAEMON_SET, builders.pod_template(app, *size)))
    sizes, real = Counter(nodes.values()), {}
    for name, settings in workloads.pools():
        await sandbox.add_pool(name, replicas=sizes[name], wait=False, **settings)
    for pool, size in sizes.items():
        await sandbox.wait_for_pool(pool, size, timeout=300)
        real |= dict(zip((n for n in nodes if nodes[n] == pool), map(name_of, sandbox.nodes(pool)), strict=True))
    templates, counts = {}, Counter()
    for pod in snapshot.pods.values():
        if not pod.template.is_daemon:
            app, meta = pod.template.labels["app"], {"labels": pod.template.labels}
            templates[app] = {"metadata": meta, "spec": pod.template.spec | {"schedulerName": scheduler}}
            counts[app] += 1
            spec = templates[app]["spec"] | {"nodeName": real[pod.node]}
            await sandbox.target.create(kinds.POD, builders.make(kinds.POD, pod.name, "default", meta=meta, spec=spec))
    for app, count in counts.items():
        await sandbox.wait_for_pods(app, count)
        await sandbox.apply(builders.workload(kinds.REPLICA_SET, templates[app], count))
    await eventually(lambda: all(map(kinds.controller_of, sandbox.pods())), "the pods to be adopted")
    return counts


async def measure(seed, scale, scheduler, mode):
    async with fresh_sandbox() as sandbox:
        counts = await _build(sandbox, workloads.generate("fragmented", seed, scale), scheduler)
        kubeconfig, history = sandbox.plane.target.kubeconfig, sandbox.history
        snapshot = await autoscaler.observe_async(kubeconfig, kubeconfig, sandbox.namespace)
        plan = await autoscaler.plan_async(snapshot, Options(consolidate=Consolidate(mode)))
        history.clear()
        started = time.time()
        async with running_daemon(sandbox, f"--consolidate={mode}", *_FLAGS) as daemon:
            await eventually(lambda: history.evictions, "the first eviction", timeout=_FIRST_PLAN)
            changed = time.time()
            while time.time() - changed < _QUIET:
                await asyncio.sleep(1)
                changed = max(event.at for event in (*history.resizes, *history.evictions))
            for app, count in counts.items():
                await sandbox.wait_for_pods(app, count)
            records = [json.loads(line) for line in daemon.log.splitlines()]
        unplanned = sum(record["count"] for record in records if record.get("purpose") == "pods")
        reached = sum(plan.pools[name].price * size for name, size in sandbox.sizes().items())
        evictions = [
            one for one in history.evictions if one.pod.split("/")[1].rpartition("-")[0] not in workloads.DAEMONS
        ]
        return [
            *(
                scheduler,
                mode,
                *(f"{price:.2f}" for price in (plan.cost.before, plan.cost.bound, plan.cost.after, reached)),
            ),
            *(
                len(plan.placements),
                len(evictions),
                len(plan.create),
                len(history.created) - unplanned,
                unplanned,
            ),
            f"{changed - started:.0f} s",
        ]
