"""`shadowscale advise`."""

import dataclasses
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from autoscaler.cli.flag_table import Values
from autoscaler.cli.flags import Clusters, Files, PastLoad, typed_fields
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj
from autoscaler.model.options import Options
from autoscaler.model.words import printable
from autoscaler.providers.names import ProviderName

if TYPE_CHECKING:
    from autoscaler.advice.loads import AdvisedLoad
    from autoscaler.advice.result import Advice
    from autoscaler.model.snapshot import Snapshot
    from autoscaler.providers.retyping import Retyped
    from autoscaler.replay.source import Warnings

# These mean nothing to `replay`, or the command gets them in another form.
_NOT_FOR_REPLAY = {"output", "max_types", "types", "shoot", "catalogue", "nodes", "save_history"}
_NOT_FOR_REPLAY |= {field.name for field in dataclasses.fields(Clusters)}


class AdviceFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    HTML = "html"
    POOLS = "pools"
    WORKERS = "workers"


def advise(
    *,
    files: Files = None,
    max_types: Annotated[int, typer.Option(metavar="N", help="The most machine types to have.")] = 6,
    types: Annotated[
        list[str] | None, typer.Option(metavar="PATTERNS", help="Allow or exclude, such as 'm6i.*,c6i.*,!*.large'.")
    ] = None,
    shoot: Annotated[Path | None, typer.Option(metavar="FILE", help="The Shoot, for -o workers.")] = None,
    output: Annotated[
        AdviceFormat, typer.Option("--output", "-o", help="The form of the advice.")
    ] = AdviceFormat.TABLE,
    past: PastLoad,
    clusters: Clusters,
    options: Options,
    timers: Values,
    context: typer.Context,
) -> None:
    """Show which few machine types a cluster should have."""
    from msgspec.structs import replace

    from autoscaler.advice import api, text
    from autoscaler.advice.adviser import NO_CATALOGUE, find_advice
    from autoscaler.cli.histories import progress_bar
    from autoscaler.cli.inputs import read_input
    from autoscaler.providers.manifests import as_yaml
    from autoscaler.providers.mcm.workers import Shoot
    from autoscaler.replay.source import Warnings

    if not options.catalogue:
        raise InputError(NO_CATALOGUE)
    if output is AdviceFormat.WORKERS and not shoot:
        raise InputError("-o workers needs --shoot, since each new worker is copied from one of its workers")
    question, warnings = api.question_of(options, max_types, types or ()), Warnings(timers.notes)
    if workers := shoot and Shoot(shoot, options.catalogue):
        question = dataclasses.replace(question, permits=workers.permits)
    whole: list[Obj] = []
    cluster = None
    if files or not past.history or clusters.target_kubeconfig or clusters.control_kubeconfig:
        cluster = read_input(files, clusters, options, whole if output is AdviceFormat.POOLS else None)
    with (
        _load(past, cluster, options, timers, context, warnings) as (load, applied),
        progress_bar("Trying types") as on_progress,
    ):
        advice, advised = find_advice(load, dataclasses.replace(question, options=applied), on_progress)
    advice = replace(
        api.with_warnings(advice, warnings), replay_command=_replay_command(advice, applied, past, context)
    )

    notes = advice.warnings
    if output is AdviceFormat.POOLS:
        answer, more = _pools_as_yaml(advised, cluster, whole, options)
        notes = [*notes, *more]
    elif output is AdviceFormat.WORKERS and workers:
        answer = as_yaml(workers.workers_for(advised, load.pools))
    elif output is AdviceFormat.TABLE:
        answer = text.advice_text(advice)
    else:
        answer = (text.advice_page(advice) if output is AdviceFormat.HTML else advice.to_json()).decode()
    for note in notes:
        print("warning:", printable(note), file=sys.stderr)
    if output in (AdviceFormat.POOLS, AdviceFormat.WORKERS):
        print(printable(text.headline(advice)), file=sys.stderr)
    if output is AdviceFormat.POOLS:
        print("Saved as advised.yaml, they can be tried with:", printable(advice.replay_command), file=sys.stderr)
    sys.stdout.buffer.write(answer.rstrip("\n").encode() + b"\n")


def _pools_as_yaml(
    advised: Sequence["Retyped"], cluster: "Snapshot | None", whole: list[Obj], options: Options
) -> tuple[str, list[str]]:
    from autoscaler.model.snapshot import Snapshot
    from autoscaler.providers.choice import resolved
    from autoscaler.providers.clusterapi import advised_pools as of_cluster_api
    from autoscaler.providers.mcm import advised_pools as of_mcm
    from autoscaler.providers.mcm.kinds import MACHINE_CLASS

    if (options := resolved(cluster or Snapshot(), options)).provider == ProviderName.CLUSTER_API:
        return of_cluster_api.pools_as_yaml(advised, whole, options.cluster_name)
    classes = {obj["metadata"]["name"]: obj for obj in whole if obj["kind"] == MACHINE_CLASS.name}
    return of_mcm.pools_as_yaml(advised, cluster, classes)


@contextmanager
def _load(
    past: PastLoad,
    cluster: "Snapshot | None",
    options: Options,
    timers: Values,
    context: typer.Context,
    warnings: "Warnings",
) -> Iterator[tuple["AdvisedLoad", Options]]:
    """With the options that count, after a history's and the ConfigMap's."""
    from autoscaler.advice.api import cluster_load
    from autoscaler.advice.loads import of_history
    from autoscaler.cli.histories import prepared
    from autoscaler.settings.config_map import configured

    if cluster and not past.is_given:
        cluster, options = configured(cluster, options, typed_fields(context))
        yield cluster_load(cluster, options, warnings), options
    else:
        with prepared(past, cluster, options, timers, context, warnings) as (recording, trial, _):
            yield of_history(recording, trial, warnings), trial.settings.options


def _replay_command(advice: "Advice", options: Options, past: PastLoad, context: typer.Context) -> str:
    words = ["shadowscale", "replay"]
    skipped = set(_NOT_FOR_REPLAY)
    if past.save_history or not past.is_given:
        words += ["--history", str(past.save_history or "HISTORY")]
        skipped |= {name for name in context.params if name.startswith("prometheus") or name == "since"}
    for parameter in context.command.params:
        source = context.get_parameter_source(name := parameter.name or "")
        if name not in skipped and source and source.name != "DEFAULT":
            words += _spelt(parameter.opts[0], context.params[name])
    limits = dict.fromkeys(advice.dropped_pools, (0, 0))
    limits |= {pool.name: (pool.min_size, pool.max_size) for pool in advice.pools if pool.name in options.pool_limits}
    words += ["-f", "advised.yaml", *(f"--nodes={low}:{high}:{name}" for name, (low, high) in limits.items())]
    return shlex.join(words)


def _spelt(flag: str, value: object) -> Sequence[str]:
    """Without the password of a URL."""
    values = value if isinstance(value, list | tuple) else [value]
    return [flag if each is True else re.sub("//.*@", "//", f"{flag}={each}") for each in values]
