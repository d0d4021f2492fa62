"""The same keys and defaults in the Helm chart, the drop-in, a replay and the alert."""

import json

import pytest
import yaml

from autoscaler.cli.drop_in import translate
from autoscaler.model.timing import Timing
from autoscaler.sandbox import gardener
from autoscaler.sandbox.builders import pool
from tests.install.pods import MANIFESTS, find
from tests.install.test_chart import helm  # noqa: F401
from tests.install.test_monitoring import ALERTS, RULES, promtool
from tests.replay.support import replayed
from tests.settings.test_config_map import settings


async def test_the_chart_takes_a_bare_off_and_refuses_a_misspelt_key_or_word(helm, tmp_path):  # noqa: F811
    (tmp_path / "bare.yaml").write_text("settings: {consolidate: off, paused: yes, let-jobs-finish: no}")
    [config_map] = find(await helm("template", MANIFESTS, "--values", tmp_path / "bare.yaml"), "ConfigMap")
    assert config_map["data"] == {"consolidate": "off", "paused": "true", "let-jobs-finish": "false", "version": "1"}
    for given, named in (("consolidat=empty", "consolidat"), ("paused=down", "paused")):
        assert named in await helm("template", MANIFESTS, "--set", f"settings.{given}", fails=True)


def test_the_drop_in_keeps_local_data_unless_gardener_says_otherwise():
    lines = [], gardener.command_line("/shoot", "shoot--a--b", {})
    assert [translate(line, {})[0].options.skip_nodes_with_local_storage for line in lines] == [True, False]


def test_only_the_drop_in_cuts_a_grace_period_unasked():
    assert (Timing().max_graceful_termination, translate([], {})[0].timing.max_graceful_termination) == (0, 600)


@pytest.mark.parametrize(
    ("flag", "source"),
    [("--scale-down-enabled=false", "--scale-down-enabled"), ("--max-scale-down-parallelism=0", "parallelism=0")],
)
def test_a_stop_names_the_flag_that_was_given(flag, source):
    assert source in translate([flag], {})[0].options.no_removals.message


def test_a_replay_reads_the_config_map_among_its_files(tmp_path):
    (tmp_path / "load.csv").write_text("name,start,end,cpu,memory\n" + "".join(f"{n},0,900,3,1Gi\n" for n in "abc"))
    config_map = settings(max_nodes_total="1", cores_total="0:8", colour="red")
    (tmp_path / "pools.json").write_text(json.dumps([*pool("p"), config_map]))
    result = replayed(tmp_path / "load.csv", "-f", tmp_path / "pools.json", "--max-nodes-total=3")
    assert (result["machinesBought"], ["data.colour" in line for line in result["warnings"]]) == (2, [True])


async def test_a_bad_setting_fires_one_alert_for_all_replicas(tmp_path):
    [alert] = [each for each in ALERTS if each["alert"] == "ShadowscaleBadSettings"]
    series = [
        {"series": f'shadowscale_bad_settings{{key="{key}", pod="{pod}"}}', "values": f"{value}x10"}
        for key, value in (("paused", 1), ("other", 0))
        for pod in "ab"
    ]
    texts = {name: text.replace("{{ $labels.key }}", "paused") for name, text in alert["annotations"].items()}
    fired = [{"exp_labels": {"key": "paused", "severity": "warning"}, "exp_annotations": texts}]
    check = {"eval_time": "6m", "alertname": alert["alert"], "exp_alerts": fired}
    test = {
        "rule_files": [str(RULES)],
        "tests": [{"interval": "1m", "input_series": series, "alert_rule_test": [check]}],
    }
    (tmp_path / "test.yaml").write_text(yaml.safe_dump(test))
    await promtool("test", "rules", tmp_path / "test.yaml")
