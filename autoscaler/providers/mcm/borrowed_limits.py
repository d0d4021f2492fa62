"""Takes the pools' limits from cluster-autoscaler, for whoever only looks at a cluster and has set none."""

from dataclasses import replace

from autoscaler.model import kinds
from autoscaler.model.autoscaler_flags import parse_nodes
from autoscaler.model.errors import InputError
from autoscaler.model.options import Options
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.words import count
from autoscaler.providers.mcm.annotations import pool_annotations
from autoscaler.providers.mcm.kinds import MACHINE_DEPLOYMENT


def with_autoscalers_limits(snapshot: Snapshot, options: Options) -> tuple[Options, list[Notice]]:
    """The snapshot of a daemon that acts never has those flags, so it manages only the pools that it was given."""
    flags, deployments = snapshot.of(kinds.AUTOSCALER_FLAGS), snapshot.of(MACHINE_DEPLOYMENT).values()
    if not flags or options.pool_limits:
        return options, []
    if any(kinds.PREFIX + "max-size" in pool_annotations(each) for each in deployments):
        return options, []
    limits: dict[str, tuple[int, int]] = {}
    notices: list[Notice] = []
    for key, obj in flags.items():
        source, own = f"Deployment {key}", dict[str, tuple[int, int]]()
        if not any(each["metadata"]["namespace"] == obj["metadata"]["namespace"] for each in deployments):
            continue
        for text in kinds.get_path(obj, "spec", "nodes", default=()):
            try:
                own.update([parse_nodes(text)])
            except InputError as error:
                notices.append(Notice(source, str(error)))
        taken = f"the limits of {count(len(own), 'pool')} are taken from the --nodes flags of {source}"
        limits, notices = limits | own, [*notices, Notice(source, f"{taken}, since none are given or annotated")]
    return replace(options, pool_limits=limits), notices
