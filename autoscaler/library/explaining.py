"""Why a pod is pending or a node stays, as the command and the library say it."""

import asyncio
from collections.abc import Sequence

from autoscaler.library.api import pools_of, refuse_inside_loop
from autoscaler.model.errors import InputError
from autoscaler.model.options import Options
from autoscaler.model.plan import Plan
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.subjects import Subject
from autoscaler.planning.planner import Planner
from autoscaler.reporting import explanation
from autoscaler.reporting.decisions import Decision
from autoscaler.reporting.table import NO_POOLS, paragraphs, warning_lines
from autoscaler.reporting.workloads import find_workload, workload_text
from autoscaler.settings.config_map import configured


def explain(snapshot: Snapshot, subject: str, name: str, options: Options | None = None) -> str:
    """What `shadowscale explain SUBJECT NAME` prints."""
    refuse_inside_loop("explain", "await asyncio.to_thread(explain, ...)")
    if subject not in list(Subject):
        raise InputError(f"subject: {subject!r} is not one of {', '.join(Subject)}")
    return asyncio.run(explain_async(Subject(subject), name, *configured(snapshot, options or Options())))


async def explain_async(
    subject: Subject,
    name: str,
    snapshot: Snapshot,
    options: Options,
    current: Plan | None = None,
    log: Sequence[Decision] = (),
) -> str:
    """`current` and `log` are a daemon's."""
    pools, notices = pools_of(snapshot, options)
    workload = None
    if subject is Subject.NODE:
        name = explanation.find_node(name, snapshot, pools, log)
    elif workload := find_workload(name, snapshot, pods_first=subject is Subject.POD):
        name = workload.example
    elif subject is Subject.POD:
        name = explanation.find_pod(name, snapshot, log)
    else:
        raise InputError(f"no workload named {name!r} has a pod")
    async with Planner(options) as planner:
        fresh = await planner.plan(snapshot, pools, notices)
        plans = {"The daemon's plan": current, "With no waiting periods, plan": fresh} if current else {"Plan": fresh}
        if subject is Subject.NODE:
            text = explanation.node_text(name, snapshot, pools, plans, log)
        else:
            pending = name in snapshot.pods and snapshot.pods[name].is_pending
            rows = await planner.explain_pod(snapshot, pools, name) if pending else {}
            text = explanation.pod_text(name, snapshot, plans, rows, log)
    parts = workload and workload_text(workload, current or fresh), text
    return "\n\n".join(filter(None, [*parts, paragraphs([] if pools else [NO_POOLS], warning_lines(fresh))]))
