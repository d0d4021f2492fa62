"""A real Prometheus scrapes the daemon, and runs the shipped rules and dashboard against it."""

import json
import re
from contextlib import suppress

import aiohttp
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from autoscaler.model import kinds
from autoscaler.sandbox.control_plane import free_port
from autoscaler.toolchain.binaries import locate
from autoscaler.toolchain.children import spawn
from tests.install.pods import MANIFESTS
from tests.install.scenario import grow_and_shrink
from tests.support import ROOT, eventually, execute, name_of, require

RULES = MANIFESTS / "monitoring/alerts.yaml"
ALERTS = yaml.safe_load(RULES.read_text())["groups"][0]["rules"]
PANELS = json.loads((MANIFESTS / "monitoring/dashboard.json").read_text())["panels"]
QUERIES = [target["expr"].replace("$job", "shadowscale") for panel in PANELS for target in panel["targets"]]
KEPT_BY_GARDENER = """
    cluster_safe_to_autoscale nodes_count unschedulable_pods_count node_groups_count max_nodes_count
    cluster_cpu_current_cores cpu_limits_cores cluster_memory_current_bytes memory_limits_bytes last_activity
    function_duration_seconds_count errors_total scaled_up_nodes_total scaled_down_nodes_total scaled_up_gpu_nodes_total
    scaled_down_gpu_nodes_total failed_scale_ups_total evicted_pods_total unneeded_nodes_count
    old_unregistered_nodes_removed_count skipped_scale_events_count node_group_backoff_status node_group_healthiness
    node_group_target_count node_group_max_count node_group_min_count
"""


async def promtool(*args, stdin=None):
    require("promtool", "for its last check; Debian's package prometheus has it")
    done = await execute("promtool", *args, stdin=stdin)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def start_prometheus(tmp_path):
    started, port = [], free_port()

    async def ask(path, **params):
        with suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", f"http://127.0.0.1:{port}/api/v1/{path}", params=params) as response:
                answer = await response.json()
                assert answer["status"] == "success", answer
                return answer["data"]
        return {}

    def start(daemon):
        job = {"job_name": "shadowscale", "static_configs": [{"targets": [daemon.url.removeprefix("http://")]}]}
        every = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        (tmp_path / "config").write_text(
            json.dumps({"global": every, "rule_files": [str(RULES)], "scrape_configs": [job]})
        )
        flags = (
            f"--config.file={tmp_path}/config",
            f"--storage.tsdb.path={tmp_path}/data",
            f"--web.listen-address=127.0.0.1:{port}",
        )
        started.append(spawn([locate("prometheus").path, *flags], tmp_path / "log"))
        return ask

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.long
async def test_a_stock_out_fires_its_alert_and_everything_is_measured(sandbox, start_daemon, start_prometheus):
    await sandbox.add_pool("sold-out", price=0.5, zone="b", fault="stock-out")
    await sandbox.add_pool("p")
    daemon = await start_daemon("--node-delete-delay-after-taint=1s")
    ask = start_prometheus(daemon)
    await grow_and_shrink(sandbox)
    await sandbox.deploy("huge", 1, "64")

    async def firing():
        return [alert["labels"] for alert in (await ask("alerts")).get("alerts", ()) if alert["state"] == "firing"]

    [alert] = await eventually(firing)
    assert (alert["alertname"], alert["node_group"]) == ("ShadowscalePoolBackedOff", "sold-out")
    await eventually(lambda: daemon.metric("shadowscale_unplaced_pods"))
    for query in QUERIES:

        async def answered(query=query):
            return (await ask("query", query=query))["result"]

        await eventually(answered, query, 30)
    assert {rule["health"] for rule in (await ask("rules"))["groups"][0]["rules"]} == {"ok"}

    for name, labels, value in [
        (
            "cluster_autoscaler_scaled_up_nodes_total",
            {},
            sum(max(0, r.after - r.before) for r in sandbox.history.resizes),
        ),
        ("cluster_autoscaler_scaled_down_nodes_total", {}, 1),
        ("cluster_autoscaler_failed_scale_ups_total", {"reason": "cloudProviderError"}, 1),
        ("cluster_autoscaler_evicted_pods_total", {"eviction_result": "succeeded"}, 1),
        ("cluster_autoscaler_nodes_count", {}, 1),
        ("cluster_autoscaler_cluster_cpu_current_cores", {}, 4),
        ("cluster_autoscaler_unschedulable_pods_count", {}, 1),
        ("shadowscale_backoffs_total", {"code": "ResourceExhausted"}, 1),
        ("shadowscale_hourly_price", {"of": "current"}, 1),
        ("shadowscale_boot_seconds_count", {}, 2),
        ("shadowscale_scheduler_version_mismatch", {}, 0),
    ]:
        assert await daemon.metric(name, **labels) == value, name

    _, text = await daemon.get("/metrics")
    families = list(text_string_to_metric_families(text))
    names = {sample.name for family in families for sample in family.samples}
    assert {f"cluster_autoscaler_{name}" for name in KEPT_BY_GARDENER.split()} <= names
    assert {
        name for alert in ALERTS for name in re.findall(r"(?:shadowscale|cluster_autoscaler)_\w+", alert["expr"])
    } <= names
    assert not [obj for obj in (*sandbox.pods(), *sandbox.nodes(), *sandbox.machines()) if name_of(obj) in text]
    manual = (ROOT / "docs/reference.md").read_text()
    ours = [
        re.sub("^(shadowscale|cluster_autoscaler)_", "", f.name) for f in families if not f.name.startswith("process_")
    ]
    assert not [name for name in ours if not re.search(f"`{name}(_total)?`", manual)]

    async def status_once_shrunk():
        """It is written every few seconds, and not at each change."""
        config_map = await sandbox.target.get(kinds.CONFIG_MAP, "kube-system", "cluster-autoscaler-status")
        groups = {group["name"]: group for group in yaml.safe_load(config_map["data"]["status"]).get("nodeGroups", ())}
        return groups if "p" in groups and groups["p"]["health"]["cloudProviderTarget"] == 1 else None

    scale_up = {name: group["scaleUp"] for name, group in (await eventually(status_once_shrunk)).items()}
    assert (scale_up["sold-out"]["status"], scale_up["p"]["status"]) == ("Backoff", "NoActivity")
    assert scale_up["sold-out"]["backoffInfo"]["errorCode"] == "ResourceExhausted"

    await promtool("check", "metrics", stdin=text)  # Last, so that all else is checked without it too.


async def test_promtool_accepts_the_rules_and_each_has_a_runbook_line():
    assert all(alert["annotations"]["runbook"] for alert in ALERTS)
    await promtool("check", "rules", RULES)
