"""Checks that what the planner assumes is true of this cluster: of the pools, their templates and the scheduler."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

from autoscaler.kube.client import ApiError, Client
from autoscaler.kube.election import is_rival
from autoscaler.kube.lease import LeaseSettings
from autoscaler.model import kinds
from autoscaler.model.errors import ShadowscaleError
from autoscaler.model.kinds import PREFIX, get_path
from autoscaler.model.nodes import Node
from autoscaler.model.options import Options
from autoscaler.model.pools import MachineState, Pool, declared_room
from autoscaler.model.quantities import format_quantity
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.words import count, some
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.providers.checks import Finding, ProviderChecks
from autoscaler.shadow.config import SchedulerConfig
from autoscaler.toolchain.binaries import FOLDER_VARIABLE, locate

_TOLERANCE = 0.01


def check_pools(snapshot: Snapshot, options: Options, namespace: str, provider: ProviderChecks) -> Iterator[Finding]:
    inventory, obstacles = provider.check_pools(snapshot, options)
    pools = list(inventory.pools.values())
    for notice in inventory.warnings:
        if notice.object == "prices":
            continue  # Said below, with a remedy.
        yield Finding(
            "problem" if "left alone" in notice.message else "warning", notice.message, f"Correct {notice.object}."
        )
    if pools:
        yield Finding("ok", f"{count(len(pools), 'pool')} managed: {some([pool.name for pool in pools])}")
    else:
        pool_kind = provider.api.pool_kind.name if provider.api.pool_kind else "pool"
        remedy = f"Check --namespace, and pass --nodes or annotate each {pool_kind} with {PREFIX}max-size."
        yield Finding("problem", f"no pool in namespace {namespace} is managed", remedy)
    if guessed := [pool.name for pool in pools if pool.price_is_estimate]:
        yield Finding(
            "warning", f"prices are estimated for {some(guessed)}", f"Pass --prices, or annotate {PREFIX}price."
        )
    yield from obstacles

    # The planner's template has what most of the pool's nodes agree on, so one odd node gives no advice.
    templates = ClusterState(snapshot, pools, options, (), {}).templates
    samples = [(pool, templates[pool.name].node.api_node) for pool in pools if _has_node(pool, snapshot)]
    differences = [finding for pool, node in samples for finding in _compare(pool, node, provider.template_kind)]
    yield from differences
    if samples and not differences:
        yield Finding("ok", f"templates match real nodes, in the {count(len(samples), 'pool')} with any")


def _has_node(pool: Pool, snapshot: Snapshot) -> bool:
    nodes = snapshot.nodes
    return any(m.state is MachineState.RUNNING and not m.outdated and m.node in nodes for m in pool.machines)


def _compare(pool: Pool, node: Node, template_kind: str) -> Iterator[Finding]:
    """What would be planned wrongly once the pool is back at zero nodes."""
    real = node.allocatable
    where = f"pool {pool.name}: a real node"
    for resource in sorted(real.keys() | pool.capacity.keys()):
        promised, found = declared_room(pool).get(resource, 0), real.get(resource, 0)
        if abs(found - promised) > _TOLERANCE * promised:
            lack = pool.capacity.get(resource, 0) - found
            key, value = (
                ("reserved", lack) if lack >= 0 and found and resource in pool.reserved else ("capacity", found)
            )
            offered, expected = format_quantity(resource, found), format_quantity(resource, promised)
            text = f"{where} offers {offered} of {resource}, its template {expected}"
            yield Finding(
                "warning", text, f"Put {resource}={format_quantity(resource, value)} into annotation {PREFIX}{key}."
            )
    for key in sorted({taint["key"] for taint in node.taints} - {taint["key"] for taint in pool.taints}):
        remedy = f"Declare it in the {pool.kind}. If new nodes will not have it, name it in --status-taint."
        yield Finding("warning", f"{where} has the taint {key}, which its template lacks", remedy)
    for label, promise in pool.labels.items():
        if node.labels.get(label, promise) != promise:
            text = f"{where} has {label}={node.labels[label]}, its template {promise}"
            yield Finding(
                "warning", text, f"Correct the {template_kind}, or put the label into annotation {PREFIX}labels."
            )


def check_scheduler(snapshot: Snapshot, options: Options) -> Iterator[Finding]:
    cluster = snapshot.kubernetes_version
    try:
        ours = locate("kube-scheduler", options.kubernetes_version or cluster, options.binaries).minor
        profiles = SchedulerConfig.load(options.scheduler_config).schedulers
    except ShadowscaleError as error:
        yield Finding("problem", "there is no scheduler to ask", str(error))
        return
    if ours == cluster:
        yield Finding("ok", f"the scheduler has the cluster's version, {ours}")
    else:
        remedy = f"Put kube-scheduler {cluster} into a folder, and name it with --binaries or {FOLDER_VARIABLE}."
        yield Finding("warning", f"the cluster runs Kubernetes {cluster}, our scheduler {ours}", remedy)
    unknown = Counter(
        pod.template.scheduler for pod in snapshot.pods.values() if pod.template.scheduler not in profiles
    )
    for name, number in unknown.items():
        text = (
            f"scheduler {name}, named by {count(number, 'pod')}, is not among our profiles, so nothing is bought for it"
        )
        yield Finding("warning", text, "Pass its KubeSchedulerConfiguration with --scheduler-config.")
    if not unknown:
        yield Finding("ok", f"every pod uses one of our profiles: {some(profiles)}")


async def check_scheduler_flags(target: Client, options: Options) -> AsyncIterator[Finding]:
    """Only where the cluster's scheduler runs as a pod that we can see, as with kubeadm."""
    for pod in (await target.list(kinds.POD, "kube-system", label_selector="component=kube-scheduler"))[:1]:
        container = pod["spec"]["containers"][0]
        flags = dict(word.partition("=")[::2] for word in [*container.get("command", ()), *container.get("args", ())])
        if "--config" in flags and not options.scheduler_config:
            text = f"the cluster's scheduler reads {flags['--config']}, and ours has the default configuration"
            yield Finding("warning", text, "Pass a copy of that file with --scheduler-config.")
        if set((gates := flags.get("--feature-gates", "")).split(",")) != set(
            options.scheduler_feature_gates.split(",")
        ):
            text = "the cluster's scheduler has other feature gates than ours"
            yield Finding("warning", text, f"Pass --scheduler-feature-gates={gates}.")


async def check_lease(target: Client) -> AsyncIterator[Finding]:
    settings = LeaseSettings()
    with suppress(ApiError):  # Absent, or forbidden, which the check of permissions reports.
        holder = get_path(
            await target.get(kinds.LEASE, settings.namespace, settings.name), "spec", "holderIdentity", default=""
        )
        if is_rival(holder):
            text = f"another autoscaler, {holder}, was the last to hold Lease {settings.namespace}/{settings.name}"
            yield Finding("warning", text, "While it runs, we stand by. Stop it, or use --recommend-only beside it.")
