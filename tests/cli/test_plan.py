"""`plan`, `snapshot` and `explain` as a user runs them."""

import json
import re
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from autoscaler.cli.main import app, main
from autoscaler.model import kinds
from autoscaler.sandbox import gardener
from autoscaler.sandbox.builders import make, pod_template, pool, workload
from autoscaler.sandbox.daemon_process import SHADOWSCALE
from benchmarks.paper import Paper
from tests.support import eventually, execute, kubectl, name_of, shadowscale

WEB = workload(kinds.DEPLOYMENT, pod_template("web", "3"), 2)


def pod(name, cpu="3", namespace="default", **settings):
    template = pod_template(name, cpu, **settings)
    return make(kinds.POD, name, namespace, meta=template["metadata"], spec=template["spec"])


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in a folder where `cluster.json` holds `objects`."""

    def run(line, objects=()):
        (tmp_path / "cluster.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["shadowscale", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


def test_the_main_help_fits_one_screen_and_cuts_nothing():
    lines = CliRunner().invoke(app, ["--help"], terminal_width=80).output.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    assert not [line for line in lines[1:] if line.endswith("...")]


def test_the_table_shows_the_purchase_its_price_and_what_stays_pending(run):
    code, out, _ = run("plan -f cluster.json", [*pool("small", price=0.5), pod("a"), pod("b"), pod("huge", "99")])
    assert code == 0
    assert "Buy 2 machines; 1 pod stays pending" in out
    assert re.search(r"small +c4m16 +a +0.50 +0-10 +0 +2 +\+2", out)
    assert re.search(r"Price per hour: 0.00 -> 1.00 \(\+1.00\), .*the lower bound of \d", out)
    assert re.search("default/huge: .*Insufficient cpu", out) and "~" not in out


def test_a_price_is_marked_as_an_estimate_until_one_is_given(run, tmp_path):
    objects = [*pool("small", price=None, high=None, low=None), pod("a")]
    assert "No pool is managed" in run("plan -f cluster.json", objects)[1]
    assert re.search(r"-> ~\d.*\n~ marks an estimate", run("plan -f cluster.json --nodes 0:5:ns.small", objects)[1])
    (tmp_path / "prices").write_bytes("c4m16: 0.25\r\n".encode("utf-16"))
    assert "0.00 -> 0.25" in run("plan -f cluster.json --nodes 0:5:small --prices prices", objects)[1]


def test_what_if_is_priced_against_the_plan_without_it(run, tmp_path):
    (tmp_path / "app.yaml").write_text(json.dumps(WEB))
    _, out, _ = run("plan -f cluster.json -f app.yaml", [*pool("small", price=0.5), pod("already-pending")])
    assert "Buy 3 machines" in out
    assert "add 2 machines and 1.00 per hour\n  Deployment default/web: 2 pods\n" in out


def test_what_if_places_a_stateful_set_where_its_volumes_can_be_made(run):
    zones = [{"matchLabelExpressions": [{"key": kinds.ZONE, "values": ["b"]}]}]
    disk = make(
        kinds.STORAGE_CLASS,
        "disk",
        provisioner="x.example",
        volumeBindingMode="WaitForFirstConsumer",
        allowedTopologies=zones,
    )
    database = workload(kinds.STATEFUL_SET, pod_template("db", "3"), 2)
    claim = {
        "storageClassName": "disk",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    database["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim}]
    _, out, _ = run("plan -f cluster.json -o json", [*pool("cheap"), *pool("dear", zone="b", price=2), disk, database])
    assert [new["pool"] for new in json.loads(out)["create"]] == ["dear", "dear"]


def test_a_bad_object_or_annotation_is_a_warning_in_plain_text(run):
    objects = [*pool("good"), *pool("bad", high="ten"), pod("a"), pod("\x1b[2J[red]b", "lots")]
    code, out, _ = run("plan -f cluster.json", objects)
    assert code == 0 and "Buy 1 machine" in out
    assert re.search("bad: .*max-size: 'ten' is not a whole number", out)
    assert re.search(r"\\x1b\[2J\[red\]b: .*'lots' is not a quantity.*cluster.json:1", out) and "\x1b" not in out


def test_the_namespace_picks_one_targets_machines_from_a_dump(run):
    objects = [obj | {"metadata": obj["metadata"] | {"namespace": ns}} for ns in "ab" for obj in pool(f"of-{ns}")]
    assert list(json.loads(run("plan -f cluster.json --namespace b -o json", objects)[1])["pools"]) == ["of-b"]


def test_a_snapshot_is_planned_at_its_own_time(run, tmp_path):
    young = pod("young", annotations={"cluster-autoscaler.kubernetes.io/pod-scale-up-delay": "10m"})
    young["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
    saved = json.loads(run("snapshot -f cluster.json", [*pool("small"), young])[1])
    for taken_at, bought in (("2020-01-01T00:09:00Z", 0), ("2020-01-01T00:11:00Z", 1)):
        saved["shadowscale"]["takenAt"] = taken_at
        (tmp_path / "saved").write_text(json.dumps(saved))
        assert len(json.loads(run("plan -f saved -o json")[1])["create"]) == bought


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("", "NotReplicated"),
        ("--skip-nodes-with-custom-controller-pods=false --skip-nodes-with-local-storage=false", None),
        ("--skip-nodes-with-custom-controller-pods=false", "LocalStorageRequested"),
        ("--skip-nodes-with-custom-controller-pods=false --skip-nodes-with-local-storage", "LocalStorageRequested"),
        (
            "--scale-down-utilization-threshold 0.2 --skip-nodes-with-custom-controller-pods=f "
            "--skip-nodes-with-local-storage=f",
            "NotUnderutilized",
        ),
    ],
)
def test_cluster_autoscalers_rules_decide_whether_an_operators_pod_moves(run, flags, reason):
    paper = Paper()
    paper.pool("p")
    paper.full_node("p", "stays", cpu="1")
    paper.node("p", "n1")
    [operated] = paper.pods("db", 1, on="n1", volumes=[{"name": "scratch", "emptyDir": {}}])
    operated["metadata"]["ownerReferences"][0] |= {"apiVersion": "example.com/v1", "kind": "Database"}
    plan = json.loads(run(f"plan -f cluster.json -o json {flags}", paper.objects)[1])
    assert plan["kept"].get("n1", {}).get("reason") == reason
    assert [old["node"] for old in plan["remove"]] == ([] if reason else ["n1"])
    assert (reason or "it goes") in run(f"explain {flags} node n1 -f cluster.json", paper.objects)[1]


@pytest.mark.parametrize("price", ["1" + "0" * 400, "1000000000001", "1e13", "1e999"])
def test_a_price_beyond_the_limit_is_refused(run, tmp_path, price):
    (tmp_path / "prices").write_text(f"other: 1E-2\nc4m16: {price}\n")
    code, _, err = run("plan -f cluster.json --prices prices", pool("p", price=None))
    assert code == 2 and re.fullmatch(r"error: prices:2: c4m16: .{,40} is above the limit of 1e\+12 .*\n", err)


def test_json_may_write_a_whole_number_with_a_point(run):
    web = workload(kinds.DEPLOYMENT, pod_template("web", "3"), 2.0)
    assert "Buy 2 machines" in run("plan -f cluster.json", [*pool("p"), web])[1]


def test_two_billion_of_anything_is_refused_by_name(run):
    huge = workload(kinds.STATEFUL_SET, pod_template("huge"), 2_000_000_000)
    objects = [*pool("p"), *pool("big"), huge, pod("a")]
    code, out, _ = run("plan -f cluster.json --nodes 2000000000:2000000000:big", objects)
    assert code == 0 and "Buy 1 machine" in out
    assert re.search("big: .*2000000000", out) and re.search("default/huge: .*2000000000", out)


def test_a_scheduler_configuration_may_be_json_as_other_tools_write_it(run, tmp_path):
    config = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    config |= {"percentageOfNodesToScore": 50.0, "profiles": [{"schedulerName": None}]}
    (tmp_path / "config").write_text(json.dumps(config, indent="\t"))
    assert "Buy 1 machine" in run("plan -f cluster.json --scheduler-config config", [*pool("p"), pod("a")])[1]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("parallelism: .nan", "Out of range"),
        ("parallelism: '4'", "parallelism"),
        ("since: 2026-13-45", "month must be"),
        ("profiles: &self [*self]", "Circular"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "past the limit"),
    ],
    ids=["nan", "text", "date", "circle", "aliases"],
)
def test_a_bad_scheduler_configuration_is_named_with_its_cause(run, tmp_path, body, cause):
    header = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"
    (tmp_path / "config").write_text(header + body)
    code, _, err = run("plan -f cluster.json --scheduler-config config", [*pool("p"), pod("a")])
    assert code == 2 and err.startswith("error: config: ") and cause in err


def test_explain_gives_each_pools_verdict(run):
    tainted = pool("tainted", cpu=16, taints=[{"key": "team", "value": "x", "effect": "NoSchedule"}])
    objects = [*pool("small"), *tainted, *pool("full", cpu=16, high=0), pod("big", "8", "shop")]
    code, out, _ = run("explain pod big -f cluster.json", objects)
    assert code == 0 and "Pod shop/big is pending" in out and "it stays pending" in out
    for row in ("small +.*Insufficient cpu", "tainted +.*untolerated taint", "full +.*max-size of 0"):
        assert re.search(row, out)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plan -f absent.yaml", "absent.yaml: No such file"),
        ("plan -f cluster.json --nodes 5:1:p", "--nodes: '5:1:p' is not MIN:MAX:POOL"),
        ("plan -f cluster.json --prices cluster.json", "cluster.json:1: apiVersion: 'v1' is not a price"),
        ("plan -f cluster.json --kubernetes-version new", "'new' is not a version"),
        ("plan -f cluster.json --scheduler-config absent", "--scheduler-config: absent"),
        ("plan -f cluster.json --time-budget nan", "--time-budget"),
        ("plan -f cluster.json --skip-nodes-with-system-pods=maybe", "'maybe' is not true or false"),
        ("plan -f cluster.json --min-replica-count=-1", "--min-replica-count: '-1' is negative"),
        ("run --scan-interval=-1s", "--scan-interval: '-1s' is not a duration"),
        ("run --leader-elect-lease-duration=0", "below --leader-elect-lease-duration"),
        ("plan --target-kubeconfig absent", "absent: No such file"),
        ("explain pod twin -f cluster.json", "several pods are named 'twin': a/twin, b/twin"),
        ("explain pod a/twim -f cluster.json", "did you mean a/twin?"),
        ("explain node gone -f cluster.json", "no node named 'gone'"),
        ("compare", "--state-dir"),
        ("compare --state-dir .", "holds no decisions.jsonl"),
        ("compare --address nowhere", "is not HOST:PORT"),
    ],
)
def test_bad_input_ends_with_its_cause_and_exit_code_2(run, line, message):
    code, out, err = run(line, [pod("twin", namespace=namespace) for namespace in "ab"])
    assert (code, out) == (2, "") and message in err


async def test_a_plan_from_files_imports_no_daemon_sandbox_or_cluster_client():
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); " + SHADOWSCALE[-1]
    done = await execute(sys.executable, "-c", code, "plan", "-f-", "-ojson", stdin=json.dumps([*pool("p"), WEB]))
    assert len(json.loads(done.stdout)["create"]) == 2
    heavy = {"autoscaler.kube.client", "autoscaler.daemon.serve", "autoscaler.sandbox.sandbox", "prometheus_client"}
    assert not heavy & set(done.stderr.split())


async def test_live_a_snapshot_and_kubectls_output_give_the_same_plan(sandbox, tmp_path):
    await sandbox.add_pool("p", replicas=1)
    secret = {
        "name": "main",
        "image": "x",
        "env": [{"name": "KEY", "value": "hunter2"}],
        "resources": {"requests": {"cpu": "3"}},
    }
    await sandbox.deploy("web", 3, containers=[secret])
    await eventually(
        lambda: sorted(bool(p["spec"].get("nodeName")) for p in sandbox.pods("web")) == [False, False, True]
    )
    target, control = await gardener.kubeconfigs(sandbox)
    saved = await execute(*SHADOWSCALE, "snapshot", f"--target-kubeconfig={target}", f"--control-kubeconfig={control}")
    assert (
        "hunter2" not in saved.stdout
        and json.loads(saved.stdout)["shadowscale"]["kubernetesVersion"] == sandbox.plane.minor
    )
    manual = (Path(__file__).parents[2] / "docs" / "formats.md").read_text()
    dump = await kubectl(sandbox, *re.search(r"kubectl (get .*?) >", manual.replace("\\\n", ""))[1].split())
    done = [
        await shadowscale(sandbox, "plan", "-ojson"),
        *[await execute(*SHADOWSCALE, "plan", "-f-", "-ojson", stdin=text) for text in (saved.stdout, dump)],
    ]
    for plan in (json.loads(run.stdout) for run in done):
        assert ([new["pool"] for new in plan["create"]], len(plan["placements"])) == (["p", "p"], 2)
        assert list(plan["kept"]) == [name_of(sandbox.nodes("p")[0])]

    (tmp_path / "app").write_text(json.dumps(workload(kinds.DEPLOYMENT, pod_template("new", "3"), 1)))
    assert "add 1 machine and 1.00 per hour" in (await shadowscale(sandbox, "plan", f"-f{tmp_path / 'app'}")).stdout
    assert sandbox.sizes() == {"p": 1}
