"""The snapshot that a command's flags name: files, a live cluster, or files laid over a live cluster."""

import asyncio
from pathlib import Path

from autoscaler.cli.flags import Clusters
from autoscaler.inputs.files import read_files
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.mcm.kinds import MCM


def read_input(files: list[Path] | None, clusters: Clusters) -> Snapshot:
    live = None
    if not files or clusters.target_kubeconfig or clusters.control_kubeconfig:
        live = asyncio.run(_observe(clusters))
        if not files:
            return live
    snapshot = read_files(files, live)
    if clusters.namespace:  # A dump of a whole control cluster holds the machines of many targets.
        for kind in MCM.kinds:
            for key in [key for key in snapshot.of(kind) if not key.startswith(f"{clusters.namespace}/")]:
                snapshot.discard(kind, key)
    return snapshot


async def _observe(clusters: Clusters) -> Snapshot:
    from autoscaler.kube.sources import read_snapshot

    async with clusters.connect() as connected:
        return await read_snapshot(*connected, MCM)
