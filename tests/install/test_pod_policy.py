"""The shipped admission policy lets the daemon make its own changes to a pod, and no other."""

import pytest

from autoscaler.kube.client import ApiError, Client
from autoscaler.kube.pod_writes import JSON_PATCH, PodStatusWriter, add_toleration, detach, reattach
from autoscaler.model import kinds
from autoscaler.model.marks import ANY_HOLD, HELD_TAINT
from autoscaler.model.snapshot import Snapshot
from autoscaler.sandbox import gardener
from tests.daemon.harness import QUICK, deploy_tight_pack, logged, refused, resizes, run_tight_pack
from tests.install.pods import MANIFESTS
from tests.install.test_doctor import findings
from tests.support import SHADOWSCALE, eventually, execute, kubectl, name_of

FORBIDDEN = {
    "an image": ("replace", "/spec/containers/0/image", "example.invalid/other"),
    "another toleration": ("add", "/spec/tolerations/-", {"key": "other", "operator": "Exists"}),
    "a toleration of everything": ("add", "/spec/tolerations/-", {"operator": "Exists", "effect": "NoSchedule"}),
    "our key for every effect": ("add", "/spec/tolerations/-", {"key": HELD_TAINT, "operator": "Exists"}),
    "the time of a toleration": ("replace", "/spec/tolerations/0/tolerationSeconds", 1),
    "a deadline": ("add", "/spec/activeDeadlineSeconds", 1),
    "a label": ("add", "/metadata/labels/other", "x"),
    "no labels": ("remove", "/metadata/labels", None),
    "an annotation": ("add", "/metadata/annotations/other", "x"),
    "one annotation less": ("remove", "/metadata/annotations/note", None),
    "a finalizer": ("add", "/metadata/finalizers", ["example.com/keep"]),
    "another hash": ("replace", "/metadata/labels/pod-template-hash", "other"),
    "no hash, and no record of it": ("remove", "/metadata/labels/pod-template-hash", None),
    "a record of a hash that stays": ("add", "/metadata/annotations/shadowscale.dev~1detached", "other"),
    "no owner": ("remove", "/metadata/ownerReferences", None),
    "no controller, while it stays attached": ("replace", "/metadata/ownerReferences/0/controller", False),
}
FORBIDDEN_WHILE_DETACHING = {
    "no owner": ("remove", "/metadata/ownerReferences", None),
    "another owner": ("replace", "/metadata/ownerReferences/0/uid", "other"),
    "another name": ("replace", "/metadata/ownerReferences/0/name", "other"),
    "a second owner": (
        "add",
        "/metadata/ownerReferences/-",
        {"apiVersion": "v1", "kind": "Node", "name": "n", "uid": "n"},
    ),
    "an owner that does not wait": ("replace", "/metadata/ownerReferences/0/blockOwnerDeletion", False),
}


async def is_refused(client, name, operation, path, value, before=()):
    changes = [*before, (operation, path, value)]
    url, patch = kinds.POD.path("default", name), [{"op": op, "path": at, "value": to} for op, at, to in changes]
    try:
        await client.request("PATCH", url, patch, params={"dryRun": "All"}, content_type=JSON_PATCH)
    except ApiError as error:
        return "shadowscale may" in str(error)
    return False


async def apply_as_the_shoots_owner(sandbox, target):
    """Needs a pod, to see when the API server has loaded the policy."""
    await kubectl(sandbox, "apply", "--warnings-as-errors", "-f", MANIFESTS / "hand-over" / "hand-over.yaml")
    async with Client.connect(target) as client:
        await eventually(lambda: is_refused(client, name_of(sandbox.pods()[0]), *FORBIDDEN["an image"]))


def steps_of_detaching(pod):
    return [
        ("remove", "/metadata/labels/pod-template-hash", None),
        ("add", "/metadata/annotations/shadowscale.dev~1detached", pod["metadata"]["labels"]["pod-template-hash"]),
        ("replace", "/metadata/ownerReferences/0/controller", False),
    ]


def owners(sandbox, name):
    return sandbox.world.pods.get(f"default/{name}")["metadata"].get("ownerReferences")


async def read_pod(sandbox, name):
    snapshot = Snapshot()
    snapshot.add(await sandbox.target.get(kinds.POD, "default", name))
    return snapshot.pods[f"default/{name}"]


async def test_the_policy_allows_our_changes_and_nothing_else(sandbox):
    await sandbox.deploy("web", 1, annotations={"note": "x"})
    await refused(sandbox, "web", 1)
    name, (target, _) = name_of(sandbox.pods()[0]), await gardener.kubeconfigs(sandbox)
    await apply_as_the_shoots_owner(sandbox, target)
    async with Client.connect(target) as client:
        assert [what for what, change in FORBIDDEN.items() if not await is_refused(client, name, *change)] == []
        whole = await client.get(kinds.POD, "default", name)
        [owner], detaching = whole["metadata"]["ownerReferences"], steps_of_detaching(whole)
        assert not await is_refused(client, name, *detaching[-1], before=detaching[:-1])
        assert [
            what
            for what, change in FORBIDDEN_WHILE_DETACHING.items()
            if not await is_refused(client, name, *change, before=detaching)
        ] == []
        for change in ({"status": {"phase": "Failed"}}, {"metadata": whole["metadata"] | {"labels": {}}}):
            with pytest.raises(ApiError, match="shadowscale may"):
                await client.update(kinds.POD, whole | change, subresource="status")

        before, writer = await read_pod(sandbox, name), PodStatusWriter(client)
        for hold in ("one", ANY_HOLD):
            await add_toleration(client, before, hold)
        await writer.retry(before, 1, by_toleration=True)
        await writer.retry(before, 1, by_toleration=False)

        async def nominate():
            return await writer.nominate(before.key, (await read_pod(sandbox, name)).resource_version, "node")

        written = await eventually(nominate)
        await detach(client, await read_pod(sandbox, name))
        detached = await read_pod(sandbox, name)
        assert await is_refused(client, name, "add", "/metadata/labels/pod-template-hash", "other")
        await eventually(lambda: len(sandbox.pods("web")) == 2)
        assert owners(sandbox, name) == [owner | {"controller": False}]
        await sandbox.scale("web", 2)
        assert (await reattach(client, detached))["metadata"]["labels"] == before.template.labels
        await eventually(lambda: owners(sandbox, name) == [owner])
    assert written["metadata"]["annotations"]["shadowscale.dev/retried"] == "1970-01-01T00:00:01Z"
    assert (detached.tolerated_holds, detached.template.spec) == (("one", ANY_HOLD, "retry-1"), before.template.spec)
    assert not await is_refused(sandbox.target, name_of(sandbox.pods()[-1]), *FORBIDDEN["an image"])


async def test_a_detached_pod_goes_with_its_deployment_unless_an_older_policy_takes_its_owner(sandbox, tmp_path):
    await sandbox.deploy("web", 2, annotations={"note": "x"})
    await refused(sandbox, "web", 2)
    (owned, stray), (target, control) = map(name_of, sandbox.pods()), await gardener.kubeconfigs(sandbox)
    await apply_as_the_shoots_owner(sandbox, target)
    older = tmp_path / "older.yaml"
    older.write_text((MANIFESTS / "hand-over" / "hand-over.yaml").read_text().replace("'ownerReferences', ", ""))
    async with Client.connect(target) as client:
        await detach(client, await read_pod(sandbox, owned))
        await kubectl(sandbox, "apply", "-f", older)
        *before, flip = steps_of_detaching(await client.get(kinds.POD, "default", stray))
        await eventually(lambda: is_refused(client, stray, *flip, before=before))
        await detach(client, await read_pod(sandbox, stray))
    await eventually(lambda: owners(sandbox, stray) is None and len(sandbox.pods("web")) == 4)
    done = await execute(*SHADOWSCALE, "doctor", f"--target-kubeconfig={target}", f"--control-kubeconfig={control}")
    assert [text for text in findings(done) if "would outlive its Deployment" in text]

    await sandbox.target.delete(kinds.DEPLOYMENT, "default", "web")
    await eventually(lambda: list(map(name_of, sandbox.pods("web"))) == [stray])


async def test_one_manifest_gives_a_shoot_the_exact_hand_over_and_doctor_checks_both_halves(sandbox, start_daemon):
    await deploy_tight_pack(sandbox)
    target, control = await gardener.kubeconfigs(sandbox)

    async def doctor():
        done = await execute(*SHADOWSCALE, "doctor", f"--target-kubeconfig={target}", f"--control-kubeconfig={control}")
        return [text for text in findings(done) if "pods" in text or "successor" in text]

    await apply_as_the_shoots_owner(sandbox, target)
    assert await doctor() == []
    daemon = await start_daemon(*QUICK, target=target, control=control)
    await run_tight_pack(sandbox)
    assert resizes(sandbox) == [("p", 0, 5)]
    assert (len(logged(daemon, "admitted")), logged(daemon, "not admitted")) == (8, [])

    await kubectl(sandbox, "delete", "validatingadmissionpolicybinding", "shadowscale-pods")
    [unfenced] = await eventually(doctor)
    assert "no admission policy keeps them from changing an image" in unfenced
