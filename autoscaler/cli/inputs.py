"""The snapshot that a command's flags name: files, a live cluster, or files laid over a live cluster."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from autoscaler.cli.flags import Clusters
from autoscaler.inputs.files import read_files
from autoscaler.model.kinds import Obj, get_path, kind_of
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.mcm.kinds import MACHINE_CLASS, MCM


def read_input(files: list[Path] | None, clusters: Clusters, whole_classes: dict[str, Obj] | None = None) -> Snapshot:
    """`whole_classes` gets the MachineClasses by name, with the fields that a snapshot leaves out."""

    def keep(obj: Obj) -> None:
        is_wanted = clusters.namespace in (None, get_path(obj, "metadata", "namespace", default="default"))
        if whole_classes is not None and is_wanted and kind_of(obj) is MACHINE_CLASS:
            whole_classes[str(get_path(obj, "metadata", "name"))] = obj

    live = None
    if not files or clusters.target_kubeconfig or clusters.control_kubeconfig:
        live = asyncio.run(_observe(clusters, None if whole_classes is None else keep))
        if not files:
            return live
    snapshot = read_files(files, live, keep)
    if clusters.namespace:  # A dump of a whole control cluster holds the machines of many targets.
        for kind in MCM.kinds:
            for key in [key for key in snapshot.of(kind) if not key.startswith(f"{clusters.namespace}/")]:
                snapshot.discard(kind, key)
    return snapshot


async def _observe(clusters: Clusters, on_class: Callable[[Obj], None] | None) -> Snapshot:
    from autoscaler.kube.sources import read_snapshot

    async with clusters.connect() as (target, control, namespace):
        snapshot = await read_snapshot(target, control, namespace, MCM)
        if on_class:
            for obj in await control.list(MACHINE_CLASS, namespace):
                on_class({"apiVersion": MACHINE_CLASS.api_version, "kind": MACHINE_CLASS.name, **obj})
        return snapshot
