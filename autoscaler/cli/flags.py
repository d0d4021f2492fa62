"""The flags that several commands share.

A command asks for a group of them by taking a parameter of type `Options`, `Clusters`, `PastLoad` or `Values`;
`spread` does the rest.
"""

import functools
import inspect
import math
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from autoscaler.cli.flag_help import HELP
from autoscaler.cli.flag_table import TIMERS, Values, spelt_default
from autoscaler.model.autoscaler_flags import parse_nodes
from autoscaler.model.errors import InputError
from autoscaler.model.options import Consolidate, Options, switch
from autoscaler.model.times import parse_duration
from autoscaler.providers.names import ProviderName
from autoscaler.settings.flags import RULES, Flag, count, integer

if TYPE_CHECKING:
    from autoscaler.kube.client import Client


def _flag(panel: str, metavar: str | None, text: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, **more)


_cluster = functools.partial(_flag, "Cluster")
_planning = functools.partial(_flag, "Planning")
_past = functools.partial(_flag, "Past load")
_scheduler = functools.partial(_flag, "Scheduler")

_CONSOLIDATE = (
    "Which nodes may go: none; empty ones; also those whose pods fit elsewhere, and those that stood in for a sold-out "
    "pool; or also those that cheaper machines can replace."
)
_SCHEDULER_CONFIG = "The cluster's KubeSchedulerConfiguration. Default: the usual profile and bin-packing-scheduler."

Files = Annotated[
    list[Path] | None,
    typer.Option(
        "--filename", "-f", metavar="FILE", help="YAML or JSON from kubectl, a snapshot, a folder, or - for stdin."
    ),
]


ProviderFlag = Annotated[
    ProviderName | None,
    _cluster("mcm|clusterapi", "Who makes the machines. Default: the one that has pools.", case_sensitive=False),
]
_ClusterName = Annotated[str, _cluster("NAME", "With Cluster API: which Cluster of the namespace.")]


@dataclass(frozen=True)
class Clusters:
    target_kubeconfig: Annotated[Path | None, _cluster("FILE", "The cluster with the nodes and pods.")] = None
    control_kubeconfig: Annotated[Path | None, _cluster("FILE", "The cluster with the machines, if another.")] = None
    namespace: Annotated[str | None, _cluster("NAME", "The machines' namespace. Default: the context's.")] = None
    provider: ProviderFlag = None
    cluster_name: _ClusterName = ""

    @property
    def choice(self) -> Options:
        """For a command that takes no other options."""
        return Options(provider=self.provider or "", cluster_name=self.cluster_name)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[tuple["Client", "Client", str]]:
        """The target, the control cluster, and the namespace of the machines."""
        from autoscaler.kube.sources import connect

        async with connect(self.target_kubeconfig, self.control_kubeconfig, self.namespace) as connected:
            yield connected


@dataclass(frozen=True)
class PastLoad:
    history: Annotated[list[Path] | None, _past("PATH", "A daemon's state folder, its /history, or a CSV file.")] = None
    prometheus: Annotated[str, _past("URL", "In its place, a Prometheus that scrapes kube-state-metrics.")] = ""
    since: Annotated[str, _past("TIME", "How far back to read Prometheus.")] = "14d"
    prometheus_token_file: Annotated[Path | None, _past("FILE", "Holds a bearer token for it.")] = None
    prometheus_selector: Annotated[str, _past("MATCHERS", "Picks one cluster, such as 'cluster=\"a\"'.")] = ""
    save_history: Annotated[Path | None, _past("FILE", "Keep what was read from it, for --history.")] = None
    boot_time: Annotated[str, _past("TIME", "How long a machine boots. Default: as recorded, or else 3m.")] = ""

    def __post_init__(self) -> None:
        if self.history and self.prometheus:
            raise InputError("--history and --prometheus both name a load; pass one of them")
        if self.save_history and not self.prometheus:
            raise InputError("--save-history keeps what --prometheus reads, and needs that flag")

    @property
    def is_given(self) -> bool:
        return bool(self.history or self.prometheus)


def build_options(
    provider: ProviderFlag = None,
    cluster_name: _ClusterName = "",
    consolidate: Annotated[Consolidate, _planning(None, _CONSOLIDATE)] = Options.consolidate,
    prices: Annotated[Path | None, _planning("FILE", "Hourly prices by instance type, zone and spot.")] = None,
    catalogue: Annotated[Path | None, _planning("FILE", "The machine types that may be chosen.")] = None,
    nodes: Annotated[list[str] | None, _planning("MIN:MAX:POOL", "Manage this pool, within these limits.")] = None,
    max_nodes_total: Annotated[int, _flag("Caps", "N", "The most nodes in the cluster. 0 is no limit.", min=0)] = 0,
    min_saving: Annotated[
        float, _planning("SHARE", "What a replacement must save, of its nodes' price.", min=0, max=1)
    ] = Options.min_saving,
    time_budget: Annotated[
        float, _planning("SECONDS", "The most that the packer may spend on one problem.", min=0)
    ] = Options.time_budget,
    scheduler_config: Annotated[Path | None, _scheduler("FILE", _SCHEDULER_CONFIG)] = None,
    scheduler_feature_gates: Annotated[str, _scheduler("GATES", "Its feature gates, such as A=true,B=false.")] = "",
    call_extenders: Annotated[
        bool, typer.Option("--call-extenders", help="Let extenders filter and score.", rich_help_panel="Scheduler")
    ] = False,
    kubernetes_version: Annotated[str, _scheduler("MINOR", "Its version, such as 1.34. Default: the cluster's.")] = "",
    binaries: Annotated[Path | None, _scheduler("DIR", "Look for kube-scheduler here first.")] = None,
    **rules: str | list[str] | None,
) -> Options:
    from autoscaler.inputs.prices import PriceFile
    from autoscaler.library.catalogue import load_catalogue

    minor = re.fullmatch(r"v?(1\.\d+)(\.\d+.*)?", kubernetes_version)
    if kubernetes_version and not minor:
        raise InputError(f"--kubernetes-version: {kubernetes_version!r} is not a version (such as 1.34)")
    if scheduler_config and not scheduler_config.exists():
        raise InputError(f"--scheduler-config: {scheduler_config}: No such file")
    for flag, number in (("--min-saving", min_saving), ("--time-budget", time_budget)):
        if not math.isfinite(number):
            raise InputError(f"{flag}: {number} is not a number")
    return Options(
        provider=provider or "",
        cluster_name=cluster_name,
        consolidate=consolidate,
        prices=PriceFile(prices) if prices else {},
        catalogue=load_catalogue(catalogue) if catalogue else None,
        pool_limits=dict(map(parse_nodes, nodes or ())),
        max_nodes_total=max_nodes_total,
        min_saving=min_saving,
        time_budget=time_budget,
        scheduler_config=scheduler_config,
        scheduler_feature_gates=scheduler_feature_gates,
        call_extenders=call_extenders,
        kubernetes_version=minor[1] if minor else "",
        binaries=binaries,
        **_read(RULES, rules).groups["options"],
    )


def typed_fields(context: typer.Context) -> set[str]:
    """The fields that the command line sets."""
    sources = {name: context.get_parameter_source(name) for name in context.params}
    flags = [name.replace("_", "-") for name, source in sources.items() if source and source.name != "DEFAULT"]
    fields = {"nodes": "pool_limits"} | {flag: rule.field for flag, rule in (RULES | TIMERS).items()}
    return {fields.get(flag, flag.replace("-", "_")) for flag in flags}


def with_given(others: Options, ours: Options, context: typer.Context) -> Options:
    """Those of another process, with what our own command line sets laid over them."""
    given = {name: getattr(ours, name) for name in typed_fields(context) if hasattr(ours, name)}
    merged: dict[str, Any] = {
        name: {**getattr(others, name), **value} for name, value in given.items() if isinstance(value, dict)
    }
    if given.keys() & {"prices", "max_price_total"}:
        merged["flag_price_cap"] = None
    sources = {key: source for key, source in others.sources.items() if key.replace("-", "_") not in given}
    return replace(others, **given | merged, sources=sources)


def build_timers(**timers: str | None) -> Values:
    return _read(TIMERS, timers)


def _read(table: Mapping[str, Flag], given: Mapping[str, str | list[str] | None]) -> Values:
    values = Values()
    for name, flag in table.items():
        texts = given.get(name.replace("-", "_"))
        for text in [texts] if isinstance(texts, str) else texts or ():
            values.set(name, flag, text)
    return values


# By a parameter's type: what builds its value, and the table whose flags that takes as further keywords.
_GROUPS: dict[Any, tuple[Callable[..., Any], Mapping[str, Flag]]] = {
    Options: (build_options, RULES),
    Clusters: (Clusters, {}),
    PastLoad: (PastLoad, {}),
    Values: (build_timers, TIMERS),
}
_METAVARS: dict[Callable[..., Any], str] = {parse_duration: "TIME", switch: "[BOOL]", count: "N", integer: "N"}


def _parameter(name: str, flag: Flag) -> inspect.Parameter:
    """Typer only collects the text. The table reads it, as it does for the `cluster-autoscaler` command."""
    panel = next(title for title, texts in HELP.items() if name in texts)
    metavar = _METAVARS.get(flag.read, "VALUE")
    shown = spelt_default(flag) or False
    option = typer.Option(
        f"--{name}", metavar=metavar, help=HELP[panel][name], rich_help_panel=panel, show_default=shown
    )
    annotation = Annotated[list[str] | None, option] if flag.repeats else Annotated[str | None, option]
    return inspect.Parameter(
        name.replace("-", "_"), inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


class FlagCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Takes a switch as Go does: bare, or with `=true` or `=false`. Typer knows only one form or the other."""
        switches = {f"--{name}" for name, flag in (RULES | TIMERS).items() if flag.read is switch}
        return super().parse_args(ctx, [f"{word}=true" if word in switches else word for word in args])

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """In groups, which Typer shows only in boxes that cut long names off."""
        groups: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                own = "Options" if parameter.param_type_name == "option" else "Arguments"
                groups[getattr(parameter, "rich_help_panel", None) or own].append(record)
        for title in sorted(groups, key=lambda title: title not in ("Arguments", "Options")):
            with formatter.section(title):
                formatter.write_dl(groups[title])


def spread(command: Callable[..., None]) -> Callable[..., None]:
    """The command as typer should see it: with each group's flags in the place of the group's parameter."""
    parameters: list[inspect.Parameter] = []
    groups: dict[str, tuple[Callable[..., Any], list[str]]] = {}
    for name, parameter in inspect.signature(command, eval_str=True).parameters.items():
        if isinstance(parameter.annotation, type) and parameter.annotation in _GROUPS:
            build, table = _GROUPS[parameter.annotation]
            flags = [own for own in inspect.signature(build).parameters.values() if own.kind is not own.VAR_KEYWORD]
            flags += [_parameter(*entry) for entry in table.items()]
            groups[name] = (build, [flag.name for flag in flags])
            parameters += [flag for flag in flags if flag not in parameters]  # Two groups may share a flag.
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def gathered(**given: Any) -> None:
        built = {name: build(**{flag: given[flag] for flag in flags}) for name, (build, flags) in groups.items()}
        grouped = {flag for _, flags in groups.values() for flag in flags}
        command(**{name: value for name, value in given.items() if name not in grouped}, **built)

    keywords = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    gathered.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return gathered
