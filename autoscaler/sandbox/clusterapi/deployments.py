"""The MachineDeployment step: passes the replicas on to its MachineSets, and rolls from old ones to the newest."""

import hashlib
import json

from autoscaler.model.kinds import Obj, annotations_of, get_path, labels_of
from autoscaler.providers.clusterapi.kinds import CLUSTER_NAME, DEPLOYMENT_NAME, TOPOLOGY_NAME
from autoscaler.sandbox.clusterapi.world import ClusterApiWorld, owned_by
from autoscaler.sandbox.mcm.terms import replicas_of
from autoscaler.virtual.objects import is_deleting, name_of

_ROLLING = ("version", "failureDomain", "bootstrap", "infrastructureRef")


def _revision(obj: Obj) -> str:
    fields = [get_path(obj, "spec", "template", "spec", name) for name in _ROLLING]
    return hashlib.blake2b(json.dumps(fields, sort_keys=True).encode(), digest_size=3).hexdigest()


async def sync_deployment(world: ClusterApiWorld, name: str) -> None:
    if not (pool := world.pools.get(name)) or is_deleting(pool) or world.is_paused(pool):
        return
    pool = await _follow_topology(world, pool)
    sets = sorted(world.sets.under(name), key=lambda each: world.since(each, "created"))
    newest = next((each for each in sets if _revision(each) == _revision(pool)), None)
    if pool["spec"].get("paused") and sets:  # That stops rollouts, and not scaling.
        newest = max(sets, key=lambda each: (replicas_of(each), each is newest))
    old = [each for each in sets if each is not newest]
    newest = newest or await _create_set(world, pool)
    await _scale(world, pool, newest, old)
    machines = world.machines_of(name)
    status = {"replicas": len(machines), "readyReplicas": sum(map(world.is_running, machines))}
    await world.pools.set_status(pool, status | {"observedGeneration": pool["metadata"]["generation"]})


async def _follow_topology(world: ClusterApiWorld, pool: Obj) -> Obj:
    """Replicas in the Cluster overwrite the pool's. Without any, the webhook fills in 1."""
    cluster = world.clusters.get(pool["spec"].get("clusterName", ""))
    entries = get_path(cluster, "spec", "topology", "workers", "machineDeployments", default=())
    own: Obj = next((entry for entry in entries if entry["name"] == labels_of(pool).get(TOPOLOGY_NAME)), {})
    return await world.pools.patch(pool, {"spec": {"replicas": own.get("replicas", pool["spec"].get("replicas", 1))}})


def _labels(pool: Obj) -> dict[str, str]:
    own = {CLUSTER_NAME: pool["spec"].get("clusterName", ""), DEPLOYMENT_NAME: name_of(pool)}
    return dict(get_path(pool, "spec", "template", "metadata", "labels", default={}) | own)


async def _create_set(world: ClusterApiWorld, pool: Obj) -> Obj:
    meta = {"name": f"{name_of(pool)}-{_revision(pool)}", "labels": _labels(pool), **owned_by(pool)}
    spec = {name: pool["spec"][name] for name in ("clusterName", "selector", "template") if name in pool["spec"]}
    return await world.sets.create({"metadata": meta, "spec": spec | {"replicas": 0}})


async def _scale(world: ClusterApiWorld, pool: Obj, newest: Obj, old: list[Obj]) -> None:
    """A rollout surges by one machine. Old sets shrink first, the oldest before all, whatever is marked or deleted."""
    wanted = replicas_of(pool)
    in_old = sum(max(replicas_of(each), len(world.machines.under(name_of(each)))) for each in old)
    size = min(wanted, max(replicas_of(newest), wanted + 1 - in_old)) if in_old else wanted
    annotations = dict.fromkeys(annotations_of(newest)) | annotations_of(pool)
    template = {"metadata": {"labels": _labels(pool)}}
    await world.sets.patch(
        newest, {"metadata": {"annotations": annotations}, "spec": {"replicas": size, "template": template}}
    )
    new_running = sum(map(world.is_running, world.machines.under(name_of(newest))))
    spare = sum(map(replicas_of, old)) + min(size, new_running) - wanted
    for each in old:
        if (fewer := min(spare, replicas_of(each))) > 0:
            await world.sets.patch(each, {"spec": {"replicas": replicas_of(each) - fewer}})
            spare -= fewer
