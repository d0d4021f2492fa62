"""The Helm chart gives what the kustomize overlays give, and a real helm installs it on the sandbox."""

import json
import re
import tomllib

import pytest
import yaml

from autoscaler.model import kinds
from autoscaler.toolchain.binaries import locate
from autoscaler.version import VERSION
from tests.install.pods import MANIFESTS, find, render, run_deployment
from tests.install.scenario import grow_and_shrink
from tests.support import ROOT, SHADOWSCALE, eventually, execute, kubectl


@pytest.fixture
def helm(tmp_path):
    async def run(*args, fails=False, **values):
        (tmp_path / "values.json").write_text(json.dumps(values))
        home = {f"HELM_{name}_HOME": str(tmp_path / "helm") for name in ("CACHE", "CONFIG", "DATA")}
        given = [f"--values={tmp_path / 'values.json'}"] if values else []
        done = await execute(locate("helm").path, *args, *given, env=home)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stderr if fails else done.stdout

    return run


def by_name(rendered):
    objects = filter(None, yaml.safe_load_all(rendered))
    return {(obj["kind"], obj["metadata"].get("namespace"), obj["metadata"]["name"]): obj for obj in objects}


def without_layout(value):
    """kustomize folds long expressions in its own way."""
    if isinstance(value, dict):
        return {key: without_layout(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(without_layout, value))
    return value.split() if isinstance(value, str) else value


def container_of(rendered):
    return find(rendered, "Deployment")[0]["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize(
    ("overlay", "namespace", "values"),
    [
        ("single-cluster", "kube-system", {}),
        ("recommend-only", "kube-system", {"recommendOnly": True}),
        ("gardener/control", "shoot--project--name", {"setup": "gardener-control"}),
        ("gardener/target", "elsewhere", {"setup": "gardener-target"}),
    ],
)
async def test_the_chart_gives_the_objects_of_each_overlay(helm, overlay, namespace, values):
    values = {"networkPolicy": {"enabled": False}, **values}
    ours = by_name(await helm("template", MANIFESTS, "--namespace", namespace, **values))
    theirs = by_name((await render(MANIFESTS / "overlays" / overlay)).replace("$(MACHINES)", "default"))
    for obj in theirs.values():
        if obj["kind"] == "Deployment":
            obj["spec"]["template"]["spec"]["containers"][0].pop("env", None)
        elif obj["kind"] == "CustomResourceDefinition":
            obj["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
    assert without_layout(ours) == without_layout(theirs)


@pytest.mark.parametrize("setup", ["gardener-control", "gardener-target"])
async def test_beside_gardeners_autoscaler_it_only_recommends_unless_told_otherwise(helm, setup):
    for values, may_act in (({}, False), ({"recommendOnly": False}, True)):
        rendered = await helm("template", MANIFESTS, setup=setup, **values)
        roles = find(rendered, "Role") + find(rendered, "ClusterRole")
        verbs = {verb for role in roles for rule in role["rules"] for verb in rule["verbs"]}
        assert bool(verbs - {"get", "list", "watch"}) == may_act
        assert ("--recommend-only" in rendered) == (setup == "gardener-control" and not may_act)


async def test_the_packaged_chart_is_whole_and_passes_lint(helm, tmp_path):
    await helm("lint", "--strict", MANIFESTS)
    await helm("package", MANIFESTS, "--destination", tmp_path)
    [package] = tmp_path.glob("*.tgz")
    for setup in ("single-cluster", "gardener-control"):
        values = {"setup": setup, "alerts": {"enabled": True}}
        assert await helm("template", "x", package, **values) == await helm("template", "x", MANIFESTS, **values)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"setup": "seed"}, "setup"),
        ({"replica": 3}, "replica"),
        ({"args": ["run"]}, "args"),
        ({"image": {"tag": 1.1}}, "tag"),
    ],
)
async def test_a_wrong_value_is_refused_by_name(helm, values, named):
    assert named in await helm("template", MANIFESTS, fails=True, **values)


async def test_values_reach_the_pod_as_they_are_written(helm):
    text = 'a: "b"\n---\n{{ .Values }}'
    values = {
        "setup": "gardener-control",
        "genericKubeconfig": "generic-token-kubeconfig-0a1b",
        "image": {"repository": "example.org/shadowscale", "digest": "sha256:" + "0" * 64},
        "replicas": 0,
        "resources": {"requests": {"memory": "1Gi"}},
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
        "podAnnotations": {"note": text},
        "podLabels": {"team": "1", "app.kubernetes.io/name": "would break the selector"},
        "stateVolume": {"persistentVolumeClaim": {"claimName": "state"}},
    }
    rendered = await helm("template", MANIFESTS, **values)
    spec, container = find(rendered, "Deployment")[0]["spec"], container_of(rendered)
    meta, volumes = spec["template"]["metadata"], {each["name"]: each for each in spec["template"]["spec"]["volumes"]}
    assert (spec["replicas"], container["resources"]) == (0, values["resources"])
    assert meta["annotations"] == {"note": text, kinds.CA_PREFIX + "safe-to-evict-local-volumes": "state,tmp"}
    assert spec["template"]["spec"]["affinity"].keys() == {"nodeAffinity", "podAntiAffinity"}
    assert (meta["labels"]["team"], meta["labels"]["app.kubernetes.io/name"]) == ("1", "shadowscale")
    assert container["image"] == "example.org/shadowscale:0.2.0@sha256:" + "0" * 64
    assert volumes["state"] == {"name": "state", **values["stateVolume"]}
    assert volumes["kubeconfig"]["projected"]["sources"][0]["secret"]["name"] == values["genericKubeconfig"]


async def test_monitoring_selects_the_daemons_port_and_has_the_shipped_alerts(helm):
    on = {"enabled": True, "labels": {"release": "prometheus"}}
    rendered = await helm("template", MANIFESTS, serviceMonitor=on, alerts=on)
    [service], [monitor], [rules], [policy] = (
        find(rendered, kind) for kind in ("Service", "ServiceMonitor", "PrometheusRule", "NetworkPolicy")
    )
    assert monitor["spec"]["selector"]["matchLabels"] == service["metadata"]["labels"]
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    assert monitor["metadata"]["labels"] == rules["metadata"]["labels"] == on["labels"]
    assert rules["spec"] == yaml.safe_load((MANIFESTS / "monitoring/alerts.yaml").read_text())
    assert policy["spec"]["podSelector"]["matchLabels"] == service["spec"]["selector"]
    assert policy["spec"]["ingress"][0]["ports"] == [{"port": container_of(rendered)["ports"][0]["name"]}]
    [closed] = find(await helm("template", MANIFESTS, networkPolicy={"from": []}), "NetworkPolicy")
    assert "ingress" not in closed["spec"]


async def test_without_admission_policies_pods_may_not_be_patched(helm):
    rendered = await helm("template", MANIFESTS, "--kube-version=1.29.9")
    assert "shadowscale-pods" not in rendered
    assert "shadowscale-write" in rendered


async def test_a_release_in_its_own_namespace_scales_follows_an_upgrade_and_goes(sandbox, helm, tmp_path, daemons):
    release = ("shadowscale", "--namespace=autoscaling", f"--kubeconfig={sandbox.plane.target.kubeconfig}")
    # The Deployment's pods would be demand, and would run nothing.
    values = {"machinesNamespace": sandbox.namespace, "replicas": 0, "args": ["--node-delete-delay-after-taint=1s"]}
    await helm("install", *release, MANIFESTS, "--create-namespace", **values)
    await sandbox.add_pool("p", price=None)
    daemons.append(daemon := await run_deployment(sandbox, await helm("get", "manifest", *release), tmp_path / "pod"))
    await grow_and_shrink(sandbox)
    assert "forbidden" not in daemon.log
    account = await sandbox.kubeconfig_of("autoscaling", "shadowscale")
    doctor = await execute(*SHADOWSCALE, "doctor", f"--target-kubeconfig={account}", "--namespace", sandbox.namespace)
    assert "an admission rule refuses a new image" in doctor.stdout

    await helm("upgrade", *release, MANIFESTS, **values, settings={"max-nodes-total": 1, "prices": {"c4m16": 0.25}})

    async def planned():
        return json.loads((await daemon.get("/plan"))[1])

    async def repriced():
        return (await planned())["pools"]["p"]["price"] == 0.25

    async def limited():
        return [each["reason"] for each in (await planned())["unplaced"].values()] == ["LimitReached"]

    await eventually(repriced)
    await sandbox.deploy("more", 1, "3")
    await eventually(limited)

    await helm("uninstall", *release)
    assert "shadowscale" not in await kubectl(sandbox, "get", "-A", "clusterroles,roles,deployments", "-oname")
    assert await sandbox.target.list(kinds.RESERVATION) == []


async def test_gardeners_two_halves_install_and_may_do_all_that_is_needed(split_sandbox, helm):
    sandbox, plane = split_sandbox, split_sandbox.plane
    halves = (("gardener-control", plane.control, sandbox.namespace), ("gardener-target", plane.target, "kube-system"))
    for setup, server, namespace in halves:
        where = f"--kubeconfig={server.kubeconfig}", f"--namespace={namespace}"
        await helm("install", "shadowscale", MANIFESTS, *where, setup=setup, replicas=0, recommendOnly=False)
    await kubectl(sandbox, "create", "serviceaccount", "shadowscale", "--namespace=kube-system")  # As Gardener does.
    await sandbox.add_pool("p")
    shoot = await sandbox.kubeconfig_of("kube-system", "shadowscale")
    seed = await sandbox.kubeconfig_of(sandbox.namespace, "shadowscale", control=True)
    doctor = await execute(*SHADOWSCALE, "doctor", f"--target-kubeconfig={shoot}", f"--control-kubeconfig={seed}")
    assert {line.split()[0] for line in doctor.stdout.splitlines()} == {"ok"}, doctor.stdout


async def test_pools_on_demand_get_their_own_role(helm):
    def may_create_pools(rendered):
        rules = [rule for role in find(rendered, "Role") for rule in role["rules"]]
        return any("machinedeployments" in rule["resources"] and "create" in rule["verbs"] for rule in rules)

    assert may_create_pools(await helm("template", MANIFESTS, poolsOnDemand=True))
    assert not may_create_pools(await helm("template", MANIFESTS))


async def test_the_history_gets_a_claim_for_each_replica_where_that_is_safe(sandbox, helm):
    """The sandbox has a default StorageClass."""
    release = ("shadowscale", "--namespace=kube-system", f"--kubeconfig={sandbox.plane.target.kubeconfig}")

    async def workload(**values):
        await helm("upgrade", "--install", *release, MANIFESTS, replicas=0, machinesNamespace="machines", **values)
        listed = await kubectl(sandbox, "get", "deployments,statefulsets", "--namespace=kube-system", "-ojson")
        [found] = json.loads(listed)["items"]
        return found

    assert (await workload())["kind"] == "Deployment"
    kept = await workload(recommendOnly=True)
    assert [claim["metadata"]["name"] for claim in kept["spec"]["volumeClaimTemplates"]] == ["state"]
    assert "state" not in [volume["name"] for volume in kept["spec"]["template"]["spec"]["volumes"]]
    assert (await workload(recommendOnly=True, persistence={"enabled": False}))["kind"] == "Deployment"
    await helm("uninstall", *release)


async def test_the_manuals_flags_let_helm_take_over_from_kustomize(sandbox, helm):
    flags = re.search(r"--take-ownership[\w -]*", (ROOT / "docs" / "install.md").read_text())[0].split()
    rendered = (await render(MANIFESTS / "overlays" / "single-cluster")).replace("replicas: 2", "replicas: 0")
    await kubectl(sandbox, "apply", "--filename=-", stdin=rendered)
    release = ("shadowscale", "--namespace=kube-system", f"--kubeconfig={sandbox.plane.target.kubeconfig}")
    values = {"replicas": 0, "machinesNamespace": sandbox.namespace}
    assert "cannot be imported" in await helm("install", *release, MANIFESTS, fails=True, **values)
    await helm("install", *release, MANIFESTS, *flags, **values)
    await helm("uninstall", *release)
    assert "shadowscale" not in await kubectl(sandbox, "get", "-A", "clusterroles,deployments", "-oname")


async def test_everything_has_one_version(helm):
    chart = yaml.safe_load((MANIFESTS / "Chart.yaml").read_text())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    texts = [await helm("template", MANIFESTS), await render(MANIFESTS / "overlays" / "single-cluster")]
    texts += [(ROOT / name).read_text() for name in ("Dockerfile", "manifests/kind/test.sh", "docs/install.md")]
    tags = [set(re.findall(r"(?:shadowscale:|image\.version=)(\d[\d.]*)", text)) for text in texts]
    assert tags == [{VERSION}] * len(texts)
    assert {chart["version"], chart["appVersion"], project["version"]} == {VERSION}
    assert re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == VERSION
    assert (await execute(*SHADOWSCALE, "--version")).stdout.split()[-1] == VERSION
