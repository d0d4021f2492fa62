"""`cluster-autoscaler`: starts the daemon from the command line and environment that Gardener gives its autoscaler.

Flags are read as Go's pflag reads them. Each one is honoured, or named in one warning.
"""

import math
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from autoscaler.cli.flag_table import TIMERS, Values
from autoscaler.cli.main import exit_on_error
from autoscaler.cli.run import start
from autoscaler.daemon.settings import Settings
from autoscaler.inputs.prices import PriceFile
from autoscaler.kube.lease import LeaseSettings
from autoscaler.model.autoscaler_flags import parse_nodes
from autoscaler.model.errors import InputError
from autoscaler.model.options import Consolidate, Options, switch
from autoscaler.model.times import parse_duration
from autoscaler.providers.names import ProviderName
from autoscaler.settings.flags import RULES, Flag, count, number


def _file(text: str) -> Path:
    if not os.path.isfile(text):
        raise InputError(f"{text}: No such file")
    return Path(text)


def _provider(text: str) -> str:
    if text != "mcm":
        raise InputError(f"{text!r} is not supported; the only provider is mcm")
    return text


# The group "flags" holds those that need more than copying.
HONOURED: dict[str, Flag] = {
    **RULES,
    **TIMERS,
    "address": Flag("settings", "address", str),
    "kubeconfig": Flag("flags", "kubeconfig", str),
    "cloud-provider": Flag("flags", "provider", _provider),
    "v": Flag("flags", "verbosity", count),
    "namespace": Flag("flags", "namespace", str),
    "write-status-configmap": Flag("flags", "write_status", switch),
    "status-config-map-name": Flag("flags", "status_name", str),
    "scale-down-enabled": Flag("flags", "shrink", switch),
    "max-binpacking-time": Flag("flags", "packing_time", parse_duration),
    "max-empty-bulk-delete": Flag("flags", "bulk_delete", count),
    "nodes": Flag("flags", "nodes", parse_nodes, repeats=True),
    "feature-gates": Flag("flags", "gates", str, repeats=True),
    "max-nodes-total": Flag("options", "max_nodes_total", count),
    "scheduler-config-file": Flag("options", "scheduler_config", _file),
    "leader-elect-resource-name": Flag("lease", "name", str),
    # Ours, for whoever can add to Gardener's command line.
    "consolidate": Flag("options", "consolidate", Consolidate.parse),
    "prices": Flag("options", "prices", lambda text: PriceFile(Path(text))),
    "scheduler-config": Flag("options", "scheduler_config", _file),
    "expose-reports": Flag("settings", "expose_reports", switch),
    "state-dir": Flag("settings", "state_dir", Path),
    "recommend-only": Flag("settings", "recommend_only", switch),
}

# Flags whose one listed value describes what we always do.
ALWAYS = {
    "balance-similar-node-groups": "true",
    "emit-per-nodegroup-metrics": "true",
    "enable-provisioning-requests": "true",
    "enforce-node-group-min-size": "true",
    "leader-elect": "true",
    "leader-elect-resource-lock": "leases",
    "logtostderr": "true",
    "stderrthreshold": "info",
    "expander": "priority,price",
}


def _flags(argv: list[str]) -> Iterator[tuple[str, str]]:
    rest = list(argv)
    while rest:
        word = rest.pop(0)
        name, has_value, value = word.lstrip("-").partition("=")
        name = name.replace("_", "-")
        if not (word.startswith("-") and name):
            raise InputError(f"{word!r} is not a flag; the commands are under `shadowscale`")
        if not has_value:
            reader = HONOURED[name].read if name in HONOURED else None
            if reader and reader is not switch and not rest:
                raise InputError(f"--{name}: a value is missing")
            takes_next = reader is not switch and (reader or (rest and not rest[0].startswith("-")))
            value = rest.pop(0) if takes_next else "true"
        yield name, value


def _not_below_zero(flag: Flag, text: str) -> str:
    """cluster-autoscaler takes a negative time, count or share, and then acts as it does on 0."""
    if flag.read in (parse_duration, count, number) and text.startswith("-"):
        try:
            flag.read(text[1:])
        except (InputError, ValueError):
            return text  # It is refused as it was typed.
        return "0"
    return text


def translate(argv: list[str], environment: Mapping[str, str]) -> tuple[Settings, list[str], list[str]]:
    """The settings, the flags that have no effect, and notes on those that are not taken at their word."""
    from autoscaler.kube.credentials import IN_CLUSTER

    values, ignored = Values(), []
    for name, text in _flags(argv):
        if name in HONOURED:
            values.set(name, HONOURED[name], _not_below_zero(HONOURED[name], text))
        elif ALWAYS.get(name) != text.lower():
            ignored.append(f"--{name}={text}")

    flags = values.groups["flags"]
    if "bulk_delete" in flags:  # The old name counts only without the new one.
        values.groups["timing"].setdefault("max_scale_down_parallelism", flags["bulk_delete"])
    values.groups["timing"].setdefault("max_graceful_termination", 600)  # As in cluster-autoscaler.
    namespace = flags.get("namespace", LeaseSettings.namespace)
    status = f"{namespace}/{flags.get('status_name', Settings.status_config_map.partition('/')[2])}"
    options = {
        # These two apply in cluster-autoscaler even when no flag sets them.
        "utilization_threshold": 0.5,
        "gpu_utilization_threshold": 0.5,
        "pool_limits": dict(flags.get("nodes", ())),
        "scheduler_feature_gates": ",".join(flags.get("gates", ())),
        "time_budget": min(Options.time_budget, flags.get("packing_time", math.inf)),
        **values.groups["options"],
    }
    if not flags.get("shrink", True):
        options |= {"consolidate": Consolidate.OFF, "sources": {"consolidate": "--scale-down-enabled"}}
    values.groups["lease"]["namespace"] = namespace
    settings = values.settings(
        Options(provider=ProviderName.MCM.value, **options),
        target_kubeconfig=Path(flags.get("kubeconfig") or environment.get("TARGET_KUBECONFIG") or IN_CLUSTER),
        control_kubeconfig=Path(environment.get("CONTROL_KUBECONFIG") or IN_CLUSTER),
        namespace=environment.get("CONTROL_NAMESPACE", ""),
        status_config_map=status if flags.get("write_status", True) else "",
        log_level="debug" if flags.get("verbosity", 0) >= 4 else "info",
        address=":8085",
    )
    return settings, ignored, values.notes


def _start() -> None:
    if {"-h", "--help"} & set(sys.argv):
        print("shadowscale, started as cluster-autoscaler. It honours these flags, and warns of any other:")
        print(*sorted(f"  --{name}" for name in HONOURED), sep="\n")
        return
    settings, ignored, notes = translate(sys.argv[1:], os.environ)
    start(settings, notes, ignored)


def main() -> None:
    exit_on_error(_start)
