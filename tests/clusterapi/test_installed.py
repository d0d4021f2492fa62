"""The daemon's process on Cluster API, with two real API servers and only the rights that the chart grants."""

import json

import pytest
import yaml

import autoscaler
from autoscaler.model import marks
from autoscaler.model.kinds import annotations_of
from autoscaler.providers.retyping import name_for
from autoscaler.toolchain.binaries import locate
from tests.advice.samples import catalogue_file
from tests.clusterapi.support import deleted, hooked, names, settled_at
from tests.daemon.harness import QUICK, SHRINK, admitted, kept_for, logged, published
from tests.install.pods import MANIFESTS, find
from tests.manual import Reader, commands_of
from tests.support import SHADOWSCALE, eventually, execute, name_of, shadowscale


async def rendered(tmp_path, namespace, **values):
    (file := tmp_path / "values.json").write_text(json.dumps(values))
    home = {f"HELM_{name}_HOME": str(tmp_path / "helm") for name in ("CACHE", "CONFIG", "DATA")}
    done = await execute(locate("helm").path, "template", MANIFESTS, "-n", namespace, f"--values={file}", env=home)
    assert done.returncode == 0, done.stderr
    return done.stdout


async def install(sandbox, tmp_path, cloud="aws", **values):
    """Both halves of the chart. Returns the two kubeconfigs, and the daemon's flags that are about the provider."""
    values = {"clusterApi": {"infrastructure": cloud, "clusterName": "sandbox"}, "reservations": False, **values}
    for setup in ("workload", "management"):
        text = await rendered(tmp_path, sandbox.namespace, setup=setup, **values)
        access = [
            obj for obj in yaml.safe_load_all(text) if obj and obj["kind"].endswith(("Role", "Binding", "Account"))
        ]
        await sandbox.apply(*(obj for obj in access if "Policy" not in obj["kind"]), control=setup == "management")
    args = find(text, "Deployment")[0]["spec"]["template"]["spec"]["containers"][0]["args"]
    target = await sandbox.kubeconfig_of("kube-system", "shadowscale")
    control = await sandbox.kubeconfig_of(sandbox.namespace, "shadowscale", control=True)
    return {"target": target, "control": control}, [
        a for a in args if a.startswith(("--provider", "--cluster", "--recom"))
    ]


async def doctor(sandbox, access, *flags):
    files = (f"--{role}-kubeconfig={file}" for role, file in access.items())
    return await execute(*SHADOWSCALE, "doctor", *files, f"--namespace={sandbox.namespace}", *flags)


@pytest.mark.long
async def test_with_the_charts_roles_it_survives_a_stock_out_buys_a_clone_and_removes_it(
    sandbox, start_daemon, tmp_path
):
    await sandbox.add_pool("p", cloud="gcp", types="c8*")
    await sandbox.add_pool("sold-out", cloud="gcp", cpu=8, gib=32, low=None, high=None, price=None, fault="stock-out")
    access, flags = await install(sandbox, tmp_path, "gcp", recommendOnly=False, poolsOnDemand=True)
    flags.append(f"--catalogue={catalogue_file(tmp_path, 'c8m32,8,32,0.5', 'c8m64,8,64,0.7')}")
    checked = await doctor(sandbox, access, *flags)
    assert checked.returncode == 0 and "may not" not in checked.stdout, checked.stdout

    await sandbox.deploy("web", 2, "3")
    daemon = await start_daemon(*SHRINK, *flags, "--initial-node-group-backoff-duration=5s", **access)
    await sandbox.wait_for_pods("web", 2)
    [backoff] = logged(daemon, "backed off")
    assert (backoff["pool"], "ZONE_RESOURCE_POOL_EXHAUSTED" in backoff["message"]) == (name_for("p", "c8m32"), True)
    assert len(sandbox.nodes(name_for("p", "c8m64"))) == 1 and len(admitted(sandbox)) == 2
    explained = await shadowscale(sandbox, "explain", "node", name_of(sandbox.nodes()[0]))
    assert name_for("p", "c8m64") in explained.stdout

    await sandbox.scale("web", 0)
    templates = sandbox.world.infrastructure["GCPMachineTemplate"].objects
    await eventually(lambda: sandbox.sizes() == {"p": 0, "sold-out": 0} and sorted(templates) == ["p-1", "sold-out-1"])
    assert (sandbox.world.picked, hooked(sandbox), logged(daemon, "a feature is off")) == ([], [], [])

    await daemon.stop()
    assert (await shadowscale(sandbox, "cleanup")).returncode == 0
    assert not any(marks.POOL_STATE in annotations_of(pool) for pool in sandbox.world.pools.all())


async def test_by_default_the_chart_only_recommends(sandbox, start_daemon, tmp_path):
    await sandbox.add_pool("p")
    await sandbox.deploy("web", 2, "3")
    access, flags = await install(sandbox, tmp_path)
    daemon = await start_daemon(*SHRINK, *flags, **access)

    async def recommends_two():
        return len((await published(daemon)).get("create", ())) == 2

    await eventually(recommends_two)
    assert (sandbox.sizes(), logged(daemon, "a feature is off")) == ({"p": 0}, [])


async def test_with_cluster_autoscalers_role_it_only_grows_and_doctor_says_why(sandbox, start_daemon):
    await sandbox.add_pool("p")
    resources, verbs = (
        ["machinedeployments", "machinesets", "machines", "machinepools"],
        ["get", "list", "watch", "patch"],
    )
    rules = [{"apiGroups": ["cluster.x-k8s.io"], "resources": resources, "verbs": verbs}]
    control = await sandbox.grant("narrow", {sandbox.namespace: rules}, control=True)
    daemon = await start_daemon(*SHRINK, control=control)
    await sandbox.deploy("web", 1, "3")
    await sandbox.wait_for_pods("web", 1)
    await sandbox.scale("web", 0)
    await kept_for(daemon, name_of(sandbox.nodes()[0]), "CannotTarget", "only grows")
    checked = await doctor(sandbox, {"target": sandbox.plane.target.kubeconfig, "control": control})
    assert "may not delete machines.cluster.x-k8s.io" in checked.stdout and "only grow" in checked.stdout
    assert (deleted(sandbox), hooked(sandbox)) == ([], [])


async def test_the_library_grows_and_shrinks_a_pool(sandbox):
    await sandbox.add_pool("p")
    await sandbox.deploy("web", 2, "3")
    await eventually(lambda: len(sandbox.pods("web")) == 2)
    clusters = sandbox.plane.target.kubeconfig, sandbox.plane.control.kubeconfig, sandbox.namespace
    async with autoscaler.cluster_api_provider(*clusters[1:]) as provider:
        cluster = await autoscaler.observe_async(*clusters)
        plan = await autoscaler.plan_async(cluster, provider=provider)
        await provider.provision(provider.list_pools(cluster)[0][0], plan.create, plan.id)
        await sandbox.wait_for_pool("p", 2)
        [pool], last = provider.list_pools(await autoscaler.observe_async(*clusters))[0], names(sandbox)[-1]
        await provider.deprovision(pool, [last])
    await settled_at(sandbox, 1)
    assert deleted(sandbox) == [last]


async def test_the_manual_leads_from_nothing_to_recommend_only(sandbox, start_daemon, tmp_path, daemons):
    await sandbox.add_pool("p", cloud="aws", low=None, high=None, price=None)
    await sandbox.deploy("web", 1)
    clusters = {"WORKLOAD": sandbox.plane.target.kubeconfig, "MANAGEMENT": sandbox.plane.control.kubeconfig}
    reader = Reader(sandbox, tmp_path, daemons, POOL="p", REGISTRY="example.org", **clusters)
    await reader.follow(commands_of("cluster-api.md"))
    control = await sandbox.kubeconfig_of(sandbox.namespace, "shadowscale", control=True)
    daemon = await start_daemon(*QUICK, "--recommend-only", target=tmp_path / "reader", control=control)
    await eventually(lambda: logged(daemon, "recommended"))
    assert await daemon.metric("shadowscale_hourly_price", of="planned") == 0.19
