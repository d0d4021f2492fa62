"""`cluster-autoscaler`: starts the daemon from the command line and environment that Gardener gives its autoscaler.

Flags are read as Go's pflag reads them. Each one is honoured, or named in one warning.
"""

import asyncio
import math
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from autoscaler.cli.flags import parse_nodes, read_prices
from autoscaler.cli.main import exit_on_error
from autoscaler.controllers.timing import Timing
from autoscaler.daemon.settings import LeaseSettings, Settings
from autoscaler.machines.ledger import Terms
from autoscaler.model.errors import InputError
from autoscaler.model.options import Consolidate, Options
from autoscaler.model.times import parse_duration


def _switch(text: str) -> bool:
    if text.lower() not in ("1", "t", "true", "0", "f", "false"):
        raise InputError(f"{text!r} is not true or false")
    return text.lower() in ("1", "t", "true")


def _number(kind: type[int] | type[float], low: float, high: float = math.inf) -> Callable[[str], float]:
    def read(text: str) -> float:
        if not low <= (number := kind(text)) <= high:
            raise InputError(f"{text} is " + (f"not between {low} and {high}" if high < math.inf else f"below {low}"))
        return number

    return read


def _file(text: str) -> Path:
    if not Path(text).is_file():
        raise InputError(f"{text}: No such file")
    return Path(text)


def _provider(text: str) -> str:
    if text != "mcm":
        raise InputError(f"{text!r} is not supported; the only provider is mcm")
    return text


_count, _positive, _share = _number(int, 0), _number(int, 1), _number(float, 0, 1)

# Each flag's group, field and reader. The group "flags" holds those that need more than copying.
HONOURED: dict[str, tuple[str, str, Callable[[str], Any]]] = {
    "address": ("settings", "address", str),
    "max-inactivity": ("settings", "max_inactivity", parse_duration),
    "max-failing-time": ("settings", "max_failing_time", parse_duration),
    "kubeconfig": ("flags", "kubeconfig", str),
    "cloud-provider": ("flags", "provider", _provider),
    "v": ("flags", "verbosity", _count),
    "namespace": ("flags", "namespace", str),
    "write-status-configmap": ("flags", "write_status", _switch),
    "status-config-map-name": ("flags", "status_name", str),
    "scale-down-enabled": ("flags", "shrink", _switch),
    "max-binpacking-time": ("flags", "packing_time", parse_duration),
    "nodes": ("lists", "nodes", parse_nodes),
    "ignore-taint": ("lists", "startup_taints", str),
    "startup-taint": ("lists", "startup_taints", str),
    "status-taint": ("lists", "status_taints", str),
    "feature-gates": ("lists", "gates", str),
    "max-nodes-total": ("options", "max_nodes_total", _count),
    "scheduler-config-file": ("options", "scheduler_config", _file),
    "expendable-pods-priority-cutoff": ("options", "expendable_priority", int),
    "new-pod-scale-up-delay": ("options", "new_pod_delay", parse_duration),
    "scale-down-utilization-threshold": ("options", "utilization_threshold", _share),
    "scale-down-gpu-utilization-threshold": ("options", "gpu_utilization_threshold", _share),
    "ignore-daemonsets-utilization": ("options", "ignore_daemonsets_utilization", _switch),
    "skip-nodes-with-system-pods": ("options", "skip_nodes_with_system_pods", _switch),
    "skip-nodes-with-local-storage": ("options", "skip_nodes_with_local_storage", _switch),
    "skip-nodes-with-custom-controller-pods": ("options", "skip_nodes_with_custom_controller_pods", _switch),
    "min-replica-count": ("options", "min_replica_count", _count),
    "max-total-unready-percentage": ("options", "max_unready_percentage", _number(float, 0, 100)),
    "ok-total-unready-count": ("options", "ok_unready_count", _count),
    "scan-interval": ("timing", "scan_interval", parse_duration),
    "scale-down-unneeded-time": ("timing", "unneeded_time", parse_duration),
    "scale-down-unready-time": ("timing", "unready_time", parse_duration),
    "scale-down-delay-after-add": ("timing", "delay_after_add", parse_duration),
    "scale-down-delay-after-delete": ("timing", "delay_after_delete", parse_duration),
    "scale-down-delay-after-failure": ("timing", "delay_after_failure", parse_duration),
    "max-scale-down-parallelism": ("timing", "max_scale_down_parallelism", _positive),
    "max-empty-bulk-delete": ("timing", "max_scale_down_parallelism", _positive),
    "max-drain-parallelism": ("timing", "max_drain_parallelism", _positive),
    "max-graceful-termination-sec": ("timing", "max_graceful_termination", _count),
    "max-pod-eviction-time": ("timing", "max_pod_eviction_time", parse_duration),
    "node-delete-delay-after-taint": ("timing", "delay_after_taint", parse_duration),
    "node-deletion-delay-timeout": ("timing", "node_deletion_delay_timeout", parse_duration),
    "daemonset-eviction-for-empty-nodes": ("timing", "evict_daemons_of_empty_nodes", _switch),
    "daemonset-eviction-for-occupied-nodes": ("timing", "evict_daemons_of_occupied_nodes", _switch),
    "max-node-provision-time": ("terms", "provision_time", parse_duration),
    "initial-node-group-backoff-duration": ("terms", "initial_backoff", parse_duration),
    "max-node-group-backoff-duration": ("terms", "max_backoff", parse_duration),
    "node-group-backoff-reset-timeout": ("terms", "backoff_reset", parse_duration),
    "leader-elect-resource-name": ("lease", "name", str),
    "leader-elect-lease-duration": ("lease", "duration", parse_duration),
    "leader-elect-renew-deadline": ("lease", "renew_deadline", parse_duration),
    "leader-elect-retry-period": ("lease", "retry_period", parse_duration),
    # Ours, for whoever can add to Gardener's command line.
    "consolidate": ("options", "consolidate", Consolidate),
    "prices": ("options", "prices", lambda text: read_prices(Path(text))),
    "scheduler-config": ("options", "scheduler_config", _file),
    "state-dir": ("settings", "state_dir", Path),
    "recommend-only": ("settings", "recommend_only", _switch),
    "mcm-version": ("terms", "mcm_version", str),
}

# Flags whose one listed value describes what we always do.
ALWAYS = {
    "balance-similar-node-groups": "true",
    "emit-per-nodegroup-metrics": "true",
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
            reader = HONOURED[name][2] if name in HONOURED else None
            if reader and reader is not _switch and not rest:
                raise InputError(f"--{name}: a value is missing")
            takes_next = reader is not _switch and (reader or (rest and not rest[0].startswith("-")))
            value = rest.pop(0) if takes_next else "true"
        yield name, value


def translate(argv: list[str], environment: Mapping[str, str]) -> tuple[Settings, list[str]]:
    """The settings, and the flags that have no effect."""
    from autoscaler.cluster.credentials import IN_CLUSTER

    given: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    lists: defaultdict[str, list[Any]] = defaultdict(list)
    ignored = []
    for name, text in _flags(argv):
        if name not in HONOURED:
            ignored += [f"--{name}={text}"] * (ALWAYS.get(name) != text.lower())
            continue
        group, field, read = HONOURED[name]
        try:
            given[group][field] = read(text)
        except ValueError:
            raise InputError(f"--{name}: {text!r} is not a value that it takes") from None
        except InputError as error:
            raise InputError(f"--{name}: {str(error).removeprefix(f'--{name}: ')}") from None
        if group == "lists":
            lists[field].append(given[group][field])

    flags = given["flags"]
    namespace = flags.get("namespace", LeaseSettings.namespace)
    status = f"{namespace}/{flags.get('status_name', Settings.status_config_map.partition('/')[2])}"
    options = {
        # These two apply in cluster-autoscaler even when no flag sets them.
        "utilization_threshold": 0.5,
        "gpu_utilization_threshold": 0.5,
        "pool_limits": dict(lists["nodes"]),
        "startup_taints": tuple(lists["startup_taints"]),
        "status_taints": tuple(lists["status_taints"]),
        "scheduler_feature_gates": ",".join(filter(None, lists["gates"])),
        "time_budget": min(Options.time_budget, flags.get("packing_time", math.inf)),
        **given["options"],
        **({} if flags.get("shrink", True) else {"consolidate": Consolidate.OFF}),
    }
    settings = Settings(
        target_kubeconfig=Path(flags.get("kubeconfig") or environment.get("TARGET_KUBECONFIG") or IN_CLUSTER),
        control_kubeconfig=Path(environment.get("CONTROL_KUBECONFIG") or IN_CLUSTER),
        namespace=environment.get("CONTROL_NAMESPACE", ""),
        options=Options(**options),
        timing=Timing(**given["timing"]),
        terms=Terms(**given["terms"]),
        lease=LeaseSettings(namespace=namespace, **given["lease"]),
        status_config_map=status if flags.get("write_status", True) else "",
        log_level="debug" if flags.get("verbosity", 0) >= 4 else "info",
        **{"address": ":8085", **given["settings"]},
    )
    return settings, ignored


def _start() -> None:
    if {"-h", "--help"} & set(sys.argv):
        print("shadowscale, started as cluster-autoscaler. It honours these flags, and warns of any other:")
        print(*sorted(f"  --{name}" for name in HONOURED), sep="\n")
        return
    settings, ignored = translate(sys.argv[1:], os.environ)

    import structlog

    from autoscaler.daemon import logs
    from autoscaler.daemon.serve import serve

    logs.configure(settings.log_level)
    if ignored:
        structlog.get_logger().warning("these flags of cluster-autoscaler have no effect", flags=ignored)
    asyncio.run(serve(settings))


def main() -> None:
    exit_on_error(_start)
