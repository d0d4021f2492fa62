"""The factory's pods, set against those that the real kube-controller-manager and API server make."""

import difflib
import json
import random
import re

import pytest

import autoscaler
from autoscaler.kube.client import ApiError
from autoscaler.kube.sources import read_snapshot
from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.factory.claims import device_wishes, new_volume_claims
from autoscaler.model.factory.making import pod_of
from autoscaler.model.factory.successors import SuccessorFactory
from autoscaler.model.schemas import trim_template
from autoscaler.model.workloads import WORKLOAD_KINDS
from autoscaler.planning.state.sim_nodes import fits
from autoscaler.planning.state.volumes import claim_keys
from autoscaler.planning.state.workloads import controller
from autoscaler.providers.mcm.kinds import MCM
from tests.factory import generated
from tests.support import eventually, sample

SEEDS = sample(range(8), quick=[0])
HASHES = ("pod-template-hash", "controller-revision-hash", "controller-uid")


class Cluster:
    def __init__(self, sandbox, seed):
        self.sandbox, self.rng, self.refusals = sandbox, random.Random(seed), 0

    async def start(self):
        await self.sandbox.apply(*generated.surroundings())
        await self.sandbox.add_pool("p", replicas=1, labels={"disk": "x", "tier": "x", "runtime": "vm"})
        probe = {"spec": {"containers": [{"name": "main", "image": "x"}], "runtimeClassName": "vm"}}

        async def is_ready():
            pods = [await self.admitted(probe, namespace) for namespace in generated.NAMESPACES]
            return all(pods) and all(
                pod["spec"]["priority"] and pod["spec"]["containers"][0]["resources"] for pod in pods[1:]
            )

        await eventually(is_ready, "admission to know the new objects")
        self.empty = await self.read()

    async def read(self):
        return await read_snapshot(self.sandbox.target, self.sandbox.control, self.sandbox.namespace, MCM)

    async def admitted(self, template, namespace):
        pod = template | {"metadata": template.get("metadata", {}) | {"name": "probe"}}
        try:
            return await self.sandbox.target.request("POST", kinds.POD.path(namespace) + "?dryRun=All", body=pod)
        except ApiError as error:
            assert error.status in (403, 422)
            return None

    async def template(self, app, namespace):
        """One that the API server takes. The factory must refuse just those that it does not."""
        while True:
            template = generated.template(self.rng, app)
            try:
                cause = pod_of(self.empty, trim_template(template, ""), namespace, app, None) and ""
            except InputError as error:
                cause = str(error)
            assert bool(await self.admitted(template, namespace)) == (not cause), (cause, namespace, template)
            if not cause:
                return template
            self.refusals += 1

    async def workload(self, kind, name, **spec):
        namespace = self.rng.choice(generated.NAMESPACES)
        return generated.workload(self.rng, kind, name, namespace, await self.template(name, namespace), **spec)

    async def settled(self, count, has_settled=lambda snapshot: True):
        """The cluster, once it has that many generated pods with all their claims."""

        async def complete():
            snapshot = await self.read()
            pods = pods_in(snapshot)
            has_claims = all(
                len(pod.template.claim_statuses) == len(pod.template.spec.get("resourceClaims", ()))
                and all(key in snapshot.claims for key in claim_keys(pod))
                and all(
                    f"{pod.template.namespace}/{status['resourceClaimName']}" in snapshot.of(kinds.RESOURCE_CLAIM)
                    for status in pod.template.claim_statuses
                )
                for pod in pods
            )
            return snapshot if len(pods) == count and has_claims and has_settled(snapshot) else None

        await eventually(lambda: sum(pod["spec"]["schedulerName"] == "nobody" for pod in self.sandbox.pods()) == count)
        return await eventually(complete, "the pods and their claims")


@pytest.fixture
async def cluster(sandbox, request):
    await (cluster := Cluster(sandbox, request.param)).start()
    yield cluster
    # Through the API server: a controller that misses a pod's end would make its claims again and again.
    for kind in (*WORKLOAD_KINDS, kinds.POD):
        for namespace in generated.NAMESPACES:
            await sandbox.target.request("DELETE", kind.path(namespace))
    await eventually(lambda: not sandbox.pods(), "the pods to go")


def pods_in(snapshot):
    return [pod for pod in snapshot.pods.values() if pod.template.scheduler == "nobody" and not pod.deleted]


def essence(template, *, hashes):
    """All of a pod, in an order of its own. Without `hashes`, the values that nobody can foresee are blanked."""
    spec = {field: value for field, value in template.spec.items() if value not in ({}, [])}
    if template.is_daemon:  # Its controller writes the node's name there.
        spec["affinity"] = {kind: rules for kind, rules in spec.get("affinity", {}).items() if kind != "nodeAffinity"}
    for field in {"tolerations", "volumes"} & spec.keys():
        spec[field] = sorted(spec[field], key=lambda each: json.dumps(each, sort_keys=True))
    text = json.dumps(
        [template.namespace, template.owner.kind, template.labels, template.requests, spec], sort_keys=True
    )
    for key in () if hashes else HASHES:
        text = text.replace(f'"{template.labels[key]}"', '"HASH"') if key in template.labels else text
    text = re.sub(r', "volumeMode": "Filesystem"|\.successor|"resources": {}, |, "resources": {}', "", text)
    return json.loads(text)


def difference(foreseen, real):
    texts = (json.dumps(each, indent=1, sort_keys=True).splitlines() for each in (foreseen, real))
    return "\n".join(difflib.unified_diff(*texts, "foreseen", "real", lineterm=""))


def claims(snapshot, pod):
    """What its claims ask for, whether they exist or are foreseen."""
    volumes = snapshot.claims | {claim.key: claim for claim in new_volume_claims(snapshot, pod)}
    disks = sorted((volumes[key].storage_class, volumes[key].size) for key in claim_keys(pod))
    made = {
        status["name"]: snapshot.of(kinds.RESOURCE_CLAIM)[f"{pod.template.namespace}/{status['resourceClaimName']}"][
            "spec"
        ]
        for status in pod.template.claim_statuses
    }
    return disks, made or device_wishes(snapshot, pod.template)


@pytest.mark.parametrize("cluster", SEEDS, indirect=True)
async def test_new_workloads_get_the_pods_and_claims_that_kubernetes_makes(sandbox, cluster, tmp_path):
    sorts = [kinds.DEPLOYMENT, kinds.STATEFUL_SET, kinds.JOB, kinds.DAEMON_SET] * 5
    workloads = [await cluster.workload(kind, f"w{number}") for number, kind in enumerate(sorts)]
    (tmp_path / "new.json").write_text(json.dumps(workloads))
    roomy = cluster.empty.copy()
    for name, node in roomy.nodes.items():  # The DaemonSet controller makes its pods whether or not they fit.
        plenty = {"cpu": 10**6, "memory": 2**50}
        roomy.nodes[name] = node.with_resources(capacity=plenty, allocatable=plenty)
    foreseen = autoscaler.load(tmp_path / "new.json", base=roomy)
    assert not foreseen.rejected and cluster.refusals
    await sandbox.apply(*workloads)
    real = await cluster.settled(35)

    def pods_of(snapshot, app):
        pods = [pod for pod in pods_in(snapshot) if pod.template.labels["app"] == app]
        return sorted(([essence(pod.template, hashes=False), claims(snapshot, pod)] for pod in pods), key=str)

    for app in (each["metadata"]["name"] for each in workloads):
        assert pods_of(real, app)
        assert not (lines := difference(pods_of(foreseen, app), pods_of(real, app))), lines


@pytest.mark.parametrize("cluster", SEEDS, indirect=True)
async def test_successors_are_the_pods_that_come_after_a_template_has_changed(sandbox, cluster):
    strategies = [{"type": "OnDelete"}, *({"rollingUpdate": {"partition": count}} for count in (1, 2))] * 2
    workloads = [
        await cluster.workload(kinds.STATEFUL_SET, f"s{n}", updateStrategy=s) for n, s in enumerate(strategies)
    ]
    workloads += [await cluster.workload(kinds.DEPLOYMENT, "paused"), await cluster.workload(kinds.REPLICA_SET, "bare")]
    await sandbox.apply(*workloads)
    await cluster.settled(16)
    for each in workloads:
        kind, meta = kinds.kind_of(each), each["metadata"]
        each["spec"]["template"] = await cluster.template(meta["name"], meta["namespace"])
        each["spec"] |= {"paused": True} if kind is kinds.DEPLOYMENT else {}
    await sandbox.apply(*workloads)

    def is_updated(snapshot):
        sets = snapshot.workloads[kinds.STATEFUL_SET].values()
        revisions = {pod.template.labels.get("controller-revision-hash") for pod in pods_in(snapshot)}
        return all(one.is_observed and (one.partition != 1 or one.update_revision in revisions) for one in sets)

    before = await cluster.settled(16, is_updated)
    blind = before.copy()  # As under Gardener's role.
    for kind in (kinds.CONTROLLER_REVISION, kinds.LIMIT_RANGE, kinds.PRIORITY_CLASS, kinds.RUNTIME_CLASS):
        blind.objects[kind] = {}
        blind.unreadable.add(kind)
    old = pods_in(before)
    for pod in old:
        await sandbox.target.delete(kinds.POD, pod.template.namespace, pod.name)
    after = await cluster.settled(16, lambda now: not {pod.uid for pod in old} & {pod.uid for pod in pods_in(now)})

    for pod in old:
        app = pod.template.labels["app"]
        real = (after.pods.get(pod.key) or next(p for p in pods_in(after) if p.template.labels["app"] == app)).template
        seeing, guessing = (SuccessorFactory(s).make(pod, controller(pod.template, s)) for s in (before, blind))
        assert not seeing.doubt
        if app != "bare":  # Nothing tells what its pods were made from, so they count beside the template.
            assert not (lines := difference(*(essence(one, hashes=True) for one in (seeing.template, real)))), lines
        for made in (seeing, guessing):
            if not made.doubt:
                assert fits(real.requests, made.template.requests), pod.key
                assert real.labels.items() <= made.template.labels.items()
                assert real.spec.get("nodeSelector", {}).items() <= made.template.spec.get("nodeSelector", {}).items()
                lasting = [each for each in made.template.spec["tolerations"] if "tolerationSeconds" not in each]
                assert all(each in real.spec["tolerations"] for each in lasting), pod.key
