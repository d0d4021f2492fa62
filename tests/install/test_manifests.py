"""The rendered manifests work with nothing but their own service account and arguments."""

import json
import shutil

import pytest

from autoscaler.kube.client import ApiError, Client
from autoscaler.model import kinds
from autoscaler.providers.mcm.kinds import MACHINE_DEPLOYMENT
from tests.install.pods import MANIFESTS, find, render, run_deployment
from tests.install.scenario import grow_and_shrink
from tests.support import SHADOWSCALE, eventually, execute, kubectl


@pytest.fixture
def overlays(tmp_path):
    """A copy with the machines' namespace filled in, as docs/install.md says."""
    copy = shutil.copytree(MANIFESTS, tmp_path / "manifests") / "overlays"
    for overlay, old, new in (
        ("single-cluster", "value: default", "value: machines"),
        ("gardener/control", "shoot--project--name", "machines"),
    ):
        path = copy / overlay / "kustomization.yaml"
        path.write_text(path.read_text().replace(old, new))
    return copy


async def test_gardeners_split_end_to_end(split_sandbox, overlays, tmp_path, daemons):
    sandbox = split_sandbox
    for path in overlays.glob("gardener/*/kustomization.yaml"):  # The operator opts in.
        path.write_text(path.read_text().replace("components: [../../../components/recommend-only]", ""))
    control, target = await render(overlays / "gardener/control"), await render(overlays / "gardener/target")
    await kubectl(sandbox, "apply", "-f-", stdin=control, control=True)
    await kubectl(sandbox, "apply", "-f-", stdin=target)
    await kubectl(sandbox, "wait", "--for=condition=Established", "crd/reservations.shadowscale.dev")
    # Gardener's token requestor does this.
    wish = find(control, "Secret")[0]["metadata"]["annotations"]
    home, account = (wish[f"serviceaccount.resources.gardener.cloud/{key}"] for key in ("namespace", "name"))
    await kubectl(sandbox, "create", "serviceaccount", account, "--namespace", home)
    shoot_access = await sandbox.kubeconfig_of(home, account)
    await sandbox.add_pool("p")

    daemons += [await run_deployment(sandbox, control, tmp_path / name, shoot_access) for name in ("one", "two")]
    for daemon in daemons:
        await daemon.wait_until_ready()
    await grow_and_shrink(sandbox)

    assert sorted([await daemon.metric("shadowscale_leader") for daemon in daemons]) == [0, 1]
    assert await sandbox.target.get(kinds.CONFIG_MAP, "kube-system", "cluster-autoscaler-status")
    for daemon in daemons:
        assert [(await daemon.get(path))[0] for path in daemon.probes] == [200, 200]
        assert "forbidden" not in daemon.log
        assert "a feature is off" not in daemon.log

    seed_access = await sandbox.kubeconfig_of("machines", "shadowscale", control=True)
    doctor = await execute(
        *SHADOWSCALE, "doctor", f"--target-kubeconfig={shoot_access}", f"--control-kubeconfig={seed_access}"
    )
    assert doctor.returncode == 0
    assert "an admission rule refuses a new image" in doctor.stdout
    assert {line.split()[0] for line in doctor.stdout.splitlines()} == {"ok"}, doctor.stdout


async def install(sandbox, overlay):
    rendered = await render(overlay)
    await kubectl(
        sandbox, "label", "--overwrite", "namespace/kube-system", "pod-security.kubernetes.io/warn=restricted"
    )
    await kubectl(sandbox, "apply", "--warnings-as-errors", "-f-", stdin=rendered)
    # Its pods would be demand, and would run nothing.
    await kubectl(sandbox, "scale", "--namespace=kube-system", "deployment/shadowscale", "--replicas=0")
    await kubectl(sandbox, "label", "namespace/kube-system", "pod-security.kubernetes.io/warn-")
    await sandbox.wait_for_pods("", 0)
    await sandbox.add_pool("p")
    return rendered


async def test_a_single_cluster_grows_and_its_role_goes_no_further(sandbox, overlays, tmp_path, daemons):
    rendered = await install(sandbox, overlays / "single-cluster")
    daemons.append(await run_deployment(sandbox, rendered, tmp_path / "pod"))
    await sandbox.deploy("web", 1)
    [pod] = await sandbox.wait_for_pods("web", 1)
    async with Client.connect(await sandbox.kubeconfig_of("kube-system", "shadowscale")) as client:
        for refused in (
            client.request("GET", "/api/v1/secrets"),
            client.list(kinds.CONFIG_MAP, "kube-system"),
            client.delete(kinds.POD, "default", pod["metadata"]["name"]),
            client.delete(kinds.NODE, None, pod["spec"]["nodeName"]),
            client.delete(MACHINE_DEPLOYMENT, sandbox.namespace, "p"),
        ):
            with pytest.raises(ApiError, match="403"):
                await refused


async def test_recommend_only_plans_with_no_write_verb(sandbox, overlays, tmp_path, daemons):
    rendered = await install(sandbox, overlays / "recommend-only")
    roles = find(rendered, "Role") + find(rendered, "ClusterRole")
    assert {verb for role in roles for rule in role["rules"] for verb in rule["verbs"]} == {"get", "list", "watch"}
    daemons.append(daemon := await run_deployment(sandbox, rendered, tmp_path / "pod"))
    await sandbox.deploy("web", 4, "1500m")
    await eventually(lambda: daemon.metric("shadowscale_planned_machines", node_group="p"))

    async def recommended():
        return json.loads((await daemon.get("/plan"))[1])["pools"]["p"]["target"] == 2

    await eventually(recommended)
    assert sandbox.sizes() == {"p": 0}


async def test_beside_gardeners_autoscaler_the_overlays_only_recommend(overlays):
    rendered = "---\n".join([await render(overlays / "gardener" / half) for half in ("control", "target")])
    roles = find(rendered, "Role") + find(rendered, "ClusterRole")
    assert {verb for role in roles for rule in role["rules"] for verb in rule["verbs"]} == {"get", "list", "watch"}
    assert "--recommend-only" in find(rendered, "Deployment")[0]["spec"]["template"]["spec"]["containers"][0]["args"]


async def test_the_replicas_run_on_different_nodes_even_if_one_would_have_room_for_both(sandbox):
    [deployment] = find(await render(MANIFESTS / "overlays" / "single-cluster"), "Deployment")
    await sandbox.add_pool("p", replicas=1)
    await kubectl(sandbox, "create", "serviceaccount", "shadowscale", "--namespace=kube-system")
    await sandbox.apply(deployment)

    def scheduled():
        return sorted(kinds.condition_of(pod, "PodScheduled").get("status", "") for pod in sandbox.pods())

    await eventually(lambda: scheduled() == ["False", "True"])
    await sandbox.patch_pool("p", {"spec": {"replicas": 2}})
    await eventually(lambda: scheduled() == ["True", "True"])
    assert len({pod["spec"]["nodeName"] for pod in sandbox.pods()}) == 2


async def test_the_kind_recipes_manifests_are_valid(sandbox):
    await kubectl(sandbox, "apply", "--dry-run=server", "--kustomize", MANIFESTS / "kind")
