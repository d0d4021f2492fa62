"""The snapshot that a command's flags name: files, a live cluster, or files laid over a live cluster."""

import asyncio
from pathlib import Path

from autoscaler.cli.flags import Clusters
from autoscaler.inputs.files import read_files
from autoscaler.model.kinds import Kind, Obj, get_path, kind_of
from autoscaler.model.options import Options
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers import choice


def read_input(
    files: list[Path] | None, clusters: Clusters, options: Options, whole: list[Obj] | None = None
) -> Snapshot:
    """`whole` gets the provider's pools and templates, with the fields that a snapshot leaves out."""

    def keep(obj: Obj) -> None:
        is_wanted = clusters.namespace in (None, get_path(obj, "metadata", "namespace", default="default"))
        if whole is not None and is_wanted and _is_copied(kind_of(obj)) and get_path(obj, "metadata", "name"):
            whole.append(obj)

    live = None
    if not files or clusters.target_kubeconfig or clusters.control_kubeconfig:
        live = asyncio.run(_observe(clusters, options, whole))
    snapshot = read_files(files, live, keep) if files else live
    assert snapshot is not None
    if clusters.namespace:
        choice.keep_namespace(snapshot, clusters.namespace)
    return snapshot


def _is_copied(kind: Kind | None) -> bool:
    return bool(
        kind and choice.is_of_a_provider(kind) and kind.name.endswith(("Deployment", "Set", "Class", "Template"))
    )


async def _observe(clusters: Clusters, options: Options, whole: list[Obj] | None) -> Snapshot:
    from autoscaler.kube.discovery import served_version
    from autoscaler.providers.installation import find_installation

    async with clusters.connect() as (target, control, namespace):
        found = await find_installation(control, namespace, options)
        snapshot = await found.read_snapshot(target)
        for kind in filter(_is_copied, snapshot.objects):
            if whole is not None and (served := await served_version(control, kind)):
                whole += await control.list(served, namespace)
        return snapshot
