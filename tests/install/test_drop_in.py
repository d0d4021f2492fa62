"""Gardener's command line for cluster-autoscaler starts the daemon."""

import itertools
import json
import re
from operator import attrgetter
from pathlib import Path

import pytest
import yaml

from autoscaler.cli.drop_in import ALWAYS, HONOURED, translate
from autoscaler.kube.credentials import IN_CLUSTER
from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.options import Consolidate
from autoscaler.sandbox import builders, gardener
from tests.install.pods import MANIFESTS, find, run_in_pod
from tests.install.scenario import grow_and_shrink
from tests.support import ROOT, SHADOWSCALE, eventually, execute, kubectl


async def test_gardeners_command_line_under_gardeners_role(split_sandbox, tmp_path, daemons):
    sandbox = split_sandbox
    for name, price in (("p", 2), ("cheap", 1), ("unlisted", 0.1)):
        await sandbox.add_pool(name, price=price, low=None, high=None)
    priorities = {"priorities": "10: [cheap]\n20: ['^p$']\n"}
    await sandbox.apply(
        builders.make(kinds.CONFIG_MAP, "cluster-autoscaler-priority-expander", "kube-system", data=priorities)
    )
    target, control = await gardener.kubeconfigs(sandbox)
    args = gardener.command_line(target, sandbox.namespace, {"p": (0, 5), "cheap": (0, 5)})
    env = {"CONTROL_NAMESPACE": sandbox.namespace, "TARGET_KUBECONFIG": str(target)}
    daemons.append(
        daemon := await run_in_pod(tmp_path / "pod", "cluster-autoscaler", args, sandbox.plane.control, control, env)
    )
    await daemon.wait_until_ready()

    await grow_and_shrink(sandbox)
    assert sandbox.sizes() == {"p": 1, "cheap": 0, "unlisted": 0}
    assert await daemon.metric("shadowscale_landed_pods_total") > 0

    async def status():
        config_map = await sandbox.target.get(kinds.CONFIG_MAP, "kube-system", "cluster-autoscaler-status")
        found = yaml.safe_load(config_map["data"]["status"])
        return found["clusterWide"]["health"]["nodeCounts"]["registered"]["total"] == 1 and found

    groups = {group["name"]: group["health"] for group in (await eventually(status))["nodeGroups"]}
    assert {name: (health["cloudProviderTarget"], health["maxSize"]) for name, health in groups.items()} == {
        "p": (1, 5),
        "cheap": (0, 5),
    }
    lines = [json.loads(line) for line in daemon.log.splitlines()]
    assert [line["flags"] for line in lines if "flags" in line] == [
        ["--expander=least-waste", "--emit-per-nodegroup-metrics=false"]
    ]
    assert any("limitranges" in line["cause"] for line in lines if line["event"] == "a feature is off")
    assert not [line for line in lines if line["level"] == "error"]
    assert await daemon.stop() == 0


async def test_without_limit_ranges_a_daemons_requests_come_from_its_live_pod(sandbox, start_daemon):
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "1500m"}}]}
    agent = builders.pod_template("agent", tolerations=[{"operator": "Exists"}])
    del agent["spec"]["containers"][0]["resources"]
    await sandbox.apply(builders.make(kinds.LIMIT_RANGE, "defaults", spec=limits))
    await sandbox.apply(builders.workload(kinds.DAEMON_SET, agent))
    await sandbox.add_pool("other", replicas=1, low=1, high=1, taints=[builders.GPU_TAINT])
    await sandbox.add_pool("p", fault="never-join")
    await sandbox.wait_for_pods("agent", 1)
    await sandbox.deploy("web", 2, "1500m")
    target, control = await gardener.kubeconfigs(sandbox)
    await start_daemon(target=target, control=control)
    await eventually(lambda: sandbox.sizes()["p"] == 2, "a machine for each pod, beside its daemon")


def test_gardeners_defaults_become_settings():
    args = gardener.command_line(Path("/shoot"), "shoot--a--b", {"shoot--a--b-w.1-z1": (1, 3), "off": (0, 0)})
    settings, _, _ = translate(args, {"CONTROL_NAMESPACE": "shoot--a--b"})
    assert (settings.address, settings.namespace) == (":8085", "shoot--a--b")
    assert (settings.target_kubeconfig, settings.control_kubeconfig) == (Path("/shoot"), IN_CLUSTER)
    assert settings.options.pool_limits == {"shoot--a--b-w.1-z1": (1, 3), "off": (0, 0)}
    assert (settings.options.utilization_threshold, settings.options.expendable_priority) == (0.5, -10)
    assert (settings.timing.unneeded_time, settings.timing.delay_after_add, settings.provider.backoff_reset) == (
        1800,
        3600,
        10800,
    )


@pytest.mark.parametrize("flag", HONOURED)
def test_every_honoured_flag_changes_the_settings(flag, tmp_path):
    (tmp_path / "file").write_text("m5.large: 0.1")
    special = {"nodes": ["0:1:p"], "cloud-provider": ["mcm"], "consolidate": ["off"], "v": ["4"]}
    special |= {"mcm-version": ["v0.60.0"], "hand-over": ["nominate"], "disruption-window": ["Sat"]}
    special |= {"cores-total": ["0:32"], "memory-total": ["0:64"], "gpu-total": ["nvidia-l4:0:8"]}
    plain, outcomes = translate([], {}), []
    for value in special.get(flag, [tmp_path / "file", "true", "false", "7s", "12s", "0.25", "77"]):
        try:
            outcomes.append(translate([f"--{flag}={value}"], {}))
        except InputError:
            continue
    assert any(outcome != plain for outcome in outcomes) == (flag != "cloud-provider")
    assert not [ignored for _, ignored, _ in outcomes if ignored]


def test_flags_are_read_as_go_reads_them():
    args = "-v 4 --skip-nodes-with-system-pods --namespace ops --scale-down-enabled=False"
    args += " --startup-taint a --ignore-taint=b"
    settings, ignored, _ = translate([*args.split(), "--cores-total", "0:8", "--profiling", "--leader-elect"], {})
    assert (settings.log_level, settings.options.skip_nodes_with_system_pods) == ("debug", True)
    assert (settings.lease.namespace, settings.status_config_map) == ("ops", "ops/cluster-autoscaler-status")
    assert (settings.options.consolidate, settings.options.startup_taints) == (Consolidate.OFF, ("a", "b"))
    assert (ignored, settings.options.cores_total) == (["--profiling=true"], (0, 8))


@pytest.mark.parametrize(
    ("arg", "words"),
    [
        ("run", "is not a flag"),
        ("--nodes=3:1:p", "--nodes: '3:1:p' is not MIN:MAX:POOL"),
        ("--scan-interval=10", "--scan-interval: '10' is not a duration"),
        ("--scan-interval", "a value is missing"),
        ("--cloud-provider=aws", "the only provider is mcm"),
        ("--max-drain-parallelism=99999999999999999999", "does not fit in 64 bits"),
        ("--max-drain-parallelism=", "--max-drain-parallelism: '' is not a whole number"),
        ("--scan-interval=-soon", "'-soon' is not a duration"),
        ("--scale-down-unneeded-time=9999999h", "longer than the limit"),
        ("--leader-elect-lease-duration=999999h", "that a Lease can hold"),
        ("--leader-elect-retry-period=0", "--leader-elect-retry-period must be above 0"),
        ("--mcm-version=new", "--mcm-version: 'new'"),
        ("--max-nodes-total=many", "--max-nodes-total: 'many'"),
        ("--scale-down-utilization-threshold=nan", "is not a number"),
    ],
)
def test_a_bad_flag_is_named(arg, words):
    with pytest.raises(InputError, match=words):
        translate([arg], {})


@pytest.mark.parametrize(
    ("args", "field", "value", "noted"),
    [
        ("--max-graceful-termination-sec=0", "timing.max_graceful_termination", 0, False),
        ("--max-scale-down-parallelism=0", "options.consolidate", Consolidate.OFF, True),
        ("--max-empty-bulk-delete=0", "options.consolidate", Consolidate.OFF, True),
        ("--max-drain-parallelism=0", "options.consolidate", Consolidate.EMPTY, True),
        ("--max-drain-parallelism=0 --scale-down-enabled=false", "options.consolidate", Consolidate.OFF, False),
        ("--max-scale-down-parallelism=3 --max-empty-bulk-delete=7", "timing.max_scale_down_parallelism", 3, False),
        ("--scale-down-delay-after-add=-1m0s", "timing.delay_after_add", 0, False),
        ("--max-nodes-total=-1", "options.max_nodes_total", 0, False),
        ("--v=-1", "log_level", "info", False),
        ("--expendable-pods-priority-cutoff -20", "options.expendable_priority", -20, False),
        ("--scale-down-utilization-threshold=1.01", "options.utilization_threshold", 1.01, False),
        ("--scale-down-utilization-threshold=-0.000000", "options.utilization_threshold", 0, False),
        ("--scan-interval=0s", "timing.scan_interval", 1, True),
        ("--scan-interval=-10s", "timing.scan_interval", 1, True),
        ("--max-node-provision-time=0s", "provider.provision_time", 1200, True),
        ("--initial-node-group-backoff-duration=0s", "provider.initial_backoff", 10, True),
        ("--nodes=0:2147483647:ns.p", "options.pool_limits", {"p": (0, 2147483647)}, False),
        ("--namespace= --status-config-map-name=", "status_config_map", "kube-system/cluster-autoscaler-status", False),
        ("--state-dir=", "state_dir", None, False),
        ("--startup-taint=", "options.startup_taints", (), False),
    ],
)
def test_edge_values_mean_what_they_mean_to_cluster_autoscaler(args, field, value, noted):
    settings, _, notes = translate(args.split(), {})
    assert (attrgetter(field)(settings), bool(notes)) == (value, noted)


async def test_with_every_value_at_zero_it_starts_and_buys(sandbox, tmp_path, daemons):
    await sandbox.add_pool("p", low=None, high=None)
    target, control = await gardener.kubeconfigs(sandbox)
    args = gardener.command_line(target, sandbox.namespace, {"p": (0, 2**31 - 1)})
    args = [re.sub(r"=-?\d[\d.hms]*$", "=0", arg) for arg in args]
    env = {"CONTROL_NAMESPACE": sandbox.namespace}
    daemons.append(
        daemon := await run_in_pod(tmp_path / "pod", "cluster-autoscaler", args, sandbox.plane.control, control, env)
    )
    await sandbox.deploy("web", 2, "3")
    await sandbox.wait_for_pods("web", 2)
    assert sandbox.sizes() == {"p": 2}
    assert "--max-scale-down-parallelism is 0" in daemon.log and '"error"' not in daemon.log


def test_the_manual_lists_every_flag():
    listed = set(re.findall(r"`--([a-z-]+)", (ROOT / "docs/reference.md").read_text()))
    assert HONOURED.keys() | ALWAYS.keys() <= listed


async def test_served_kinds_that_gardeners_role_forbids_are_named_until_the_shoots_manifest_grants_them(
    sandbox, start_daemon
):
    await kubectl(sandbox, "apply", "-f", MANIFESTS / "crd" / "reservations.yaml")
    await kubectl(sandbox, "wait", "--for=condition=Established", "crd/reservations.shadowscale.dev")
    await sandbox.add_pool("p")
    target, control = await gardener.kubeconfigs(sandbox)
    await start_daemon(target=target, control=control)

    async def message():
        found = await sandbox.target.list(kinds.CONFIG_MAP, "kube-system")
        statuses = [yaml.safe_load(each["data"]["status"]) for each in found if "status" in each.get("data", {})]
        return statuses and statuses[0].get("message")

    async def doctor():
        flags = f"--target-kubeconfig={target}", f"--control-kubeconfig={control}"
        return (await execute(*SHADOWSCALE, "doctor", *flags)).stdout

    for text in (await eventually(message), await doctor()):
        assert "reservations.shadowscale.dev" in text and "podtemplates" in text
        assert "provisioningrequests" not in text and "koordinator" not in text  # Forbidden too, but not served.

    await kubectl(sandbox, "apply", "-f", MANIFESTS / "hand-over" / "hand-over.yaml")
    assert "may not" not in await doctor()


def test_with_the_shoots_manifest_gardeners_role_allows_all_that_our_own_does():
    def grants(rules):
        return {
            (group, resource, verb)
            for rule in rules
            for group, resource, verb in itertools.product(rule["apiGroups"], rule["resources"], rule["verbs"])
        }

    def granted_by(*files):
        roles = (role for file in files for role in find((MANIFESTS / file).read_text(), "ClusterRole"))
        return grants(rule for role in roles for rule in role["rules"])

    shoot = grants(gardener._TARGET_RULES) | granted_by("hand-over/hand-over.yaml")
    # Without `patch`, a pod's status is written with `update`.
    assert granted_by("base/access/read.yaml", "base/access/write.yaml") - shoot == {("", "pods/status", "patch")}
