"""One script of requests, played to the real API server and to the one in memory."""

import asyncio

from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.model.kinds import condition_of, get_path, labels_of
from autoscaler.providers.mcm.kinds import MACHINE_SET
from autoscaler.sandbox.builders import make, pod_template
from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.sandbox.world import Pace
from autoscaler.virtual.loop import run
from autoscaler.virtual.plane import VirtualControlPlane
from tests.daemon.harness import budget, node_names, refused
from tests.support import eventually, name_of

SET = MACHINE_SET
"""A kind with a status. No stand-in looks at it in the namespace `default`."""


class Script:
    def __init__(self, sandbox):
        self.sandbox, self.client, self.answers = sandbox, sandbox.target, {}

    async def ask(self, what, request, part=None):
        try:
            answer = await request
        except ApiError as error:
            self.answers[what] = error.status, error.reason, "DisruptionBudget" in error.causes
            return None
        self.answers[what] = part(answer) if part else "accepted"
        return answer

    async def play(self):
        for part in (self.writes, self.lists_and_watches, self.deletions, self.preconditions, self.pods):
            await part()
        return self.answers

    async def writes(self):
        client, ask = self.client, self.ask
        new = make(SET, "a", "default", meta={"labels": {"x": "1"}}, spec={"replicas": 1}, status={"replicas": 9})
        first = await ask("create", client.create(SET, new), content)
        await ask("create again", client.create(SET, new))
        await ask("no namespace", client.create(SET, make(SET, "a", "nowhere")))
        await ask("no name", client.create(SET, {"metadata": {}}))
        await ask("absent", client.get(SET, "default", "absent"))
        await ask("undefined kind", client.list(kinds.RESERVATION))
        await ask("version", client.version(), str)
        named = client.create(SET, {"metadata": {"generateName": "g-"}})
        await ask("generated name", named, lambda obj: len(name_of(obj)))
        both = {"spec": {"replicas": 2}, "status": {"replicas": 3}}
        await ask("status", client.patch(SET, "default", "a", both, subresource="status"), content)
        patches = {
            "spec": both | {"status": {"replicas": 4}},
            "no label left": {"metadata": {"labels": {"x": None}}},
            "list": {"spec": {"items": [1, 2], "deep": {"kept": 1, "null": None}}},
            "stale": {"metadata": {"resourceVersion": first["metadata"]["resourceVersion"]}, "spec": {"replicas": 5}},
            "other uid": {"metadata": {"uid": "other"}, "spec": {"replicas": 5}},
            "long annotation": {"metadata": {"annotations": {"a": "x" * 2**18}}},
        }
        for what, patch in patches.items():
            await ask(f"patch {what}", client.patch(SET, "default", "a", patch), content)
        await ask("stale update", client.update(SET, first))
        now = await client.get(SET, "default", "a")
        await ask("empty update", client.update(SET, now), lambda obj: obj == now)
        await ask("update", client.update(SET, now | {"spec": {"replicas": 7}, "status": {}}), content)

        await self.sandbox.apply(make(SET, "b", "default", meta={"labels": {"x": "2"}}, spec={"p": 1, "q": 1}))
        await client.patch(SET, "default", "b", {"metadata": {"labels": {"y": "1"}}, "spec": {"r": 1}})
        await self.sandbox.apply(make(SET, "b", "default", spec={"p": 2}))
        await ask("apply", client.get(SET, "default", "b"), content)

    async def lists_and_watches(self):
        client = self.client
        for selector in ("y", "!y,z", "y=1", "y in (1, 2)", "y=2", "y in"):
            await self.ask(selector, client.list(SET, "default", label_selector=selector), names)
        await self.ask("by name", client.list(SET, field_selector="metadata.name=a"), names)

        version = (await client.request("GET", SET.path("default")))["metadata"]["resourceVersion"]
        for labels in ({"w": "1"}, {"v": "1"}, {"w": None}):
            await client.patch(SET, "default", "a", {"metadata": {"labels": labels}})
        params = {"watch": "true", "labelSelector": "w", "resourceVersion": version}
        async with client.stream(SET.path("default"), params) as events:
            self.answers["watch"] = [(await anext(events))["type"] for _ in range(3)]

    async def deletions(self):
        client, ask = self.client, self.ask
        await client.patch(SET, "default", "a", {"metadata": {"finalizers": ["example.com/hold"]}})
        await ask("delete another", client.delete(SET, "default", "a", uid="other"))
        await ask("delete held", client.delete(SET, "default", "a"), content)
        await ask("let go", client.patch(SET, "default", "a", {"metadata": {"finalizers": None}}))
        await ask("gone", client.get(SET, "default", "a"))
        await ask("delete again", client.delete(SET, "default", "a"))

    async def preconditions(self):
        sandbox, client, ask = self.sandbox, self.client, self.ask
        await node_names(sandbox, "p", 1)
        await sandbox.deploy("api", 2, "100m")
        await sandbox.deploy("job", 1, "100m")
        [job] = await sandbox.wait_for_pods("job", 1)
        await ask("evict by another uid", client.evict("default", name_of(job), uid="other"))
        await ask("evict by an old version", client.evict("default", name_of(job), resource_version="1"))
        await ask("not evicted", client.get(kinds.POD, "default", name_of(job)), ending)
        uid, version = job["metadata"]["uid"], job["metadata"]["resourceVersion"]
        await ask("evict by version", client.evict("default", name_of(job), uid=uid, resource_version=version))

        one, two = map(name_of, await sandbox.wait_for_pods("api", 2))
        await budget(sandbox, "api", minAvailable=1)

        async def healthy_are(count):
            status = (await client.get(kinds.BUDGET, "default", "api")).get("status", {})
            return status.get("currentHealthy") == count and status

        await eventually(lambda: healthy_are(2))
        await ask("conflict under a budget", client.evict("default", one, resource_version="1"))
        status = await eventually(lambda: healthy_are(1))
        self.answers["charged all the same"] = status["disruptionsAllowed"], list(status["disruptedPods"]) == [one]
        await ask("evict after the conflict", client.evict("default", one))
        await ask("the budget comes before the precondition", client.evict("default", two, uid="other"))

        await client.patch(kinds.DEPLOYMENT, "default", "api", {"spec": {"minReadySeconds": 500}})

        async def ready_but_unavailable():
            status = (await client.get(kinds.DEPLOYMENT, "default", "api"))["status"]
            return "availableReplicas" not in status and status["readyReplicas"]

        self.answers["ready but unavailable"] = await eventually(ready_but_unavailable)

    async def pods(self):
        sandbox, client, ask = self.sandbox, self.client, self.ask
        await sandbox.deploy("web", 2, annotations={"sandbox.shadowscale.dev/fault": "slow-stop=30s"})
        one, two = map(name_of, await sandbox.wait_for_pods("web", 2))
        await sandbox.deploy("huge", 1, "9")
        await refused(sandbox, "huge", 1)
        huge = sandbox.pods("huge")[0]
        self.answers["refusal"] = condition_of(huge, "PodScheduled")["message"].split(". ")[0].rstrip(".")
        await ask("evict pending", client.evict("default", name_of(huge)))
        template = pod_template("bad", priorityClassName="absent")
        await ask("no class", client.create(kinds.POD, make(kinds.POD, "bad", "default", spec=template["spec"])))

        await budget(sandbox, "web", maxUnavailable="50%")

        async def budget_status():
            status = (await client.get(kinds.BUDGET, "default", "web")).get("status", {})
            fields = ("expectedPods", "desiredHealthy", "currentHealthy", "disruptionsAllowed")
            return status.get("disruptionsAllowed") and [status[field] for field in fields]

        self.answers["budget"] = await eventually(budget_status)
        sandbox.steps.pods.pause()  # So that no successor becomes ready.
        await ask("evict another", client.evict("default", "absent"))
        await ask("evict", client.evict("default", one))
        await ask("evict beyond the budget", client.evict("default", two))
        await ask("evict again", client.evict("default", one))
        await ask("evicted", client.get(kinds.POD, "default", one), ending)
        await ask("sooner", client.delete(kinds.POD, "default", one, grace_period=20), ending)
        await ask("at once", client.delete(kinds.POD, "default", one, grace_period=0))
        await ask("pod gone", client.get(kinds.POD, "default", one))
        await client.delete(kinds.DEPLOYMENT, "default", "web")
        await eventually(lambda: not sandbox.pods("web"), "the garbage collector")
        await ask("collected", client.get(kinds.POD, "default", two), ending)


def content(obj):
    meta = obj["metadata"]
    return meta["generation"], labels_of(obj), "deletionTimestamp" in meta, obj.get("spec"), obj.get("status")


def names(objects):
    return [name_of(obj) for obj in objects]


def ending(pod):
    return get_path(pod, "metadata", "deletionGracePeriodSeconds"), condition_of(pod, "DisruptionTarget").get("reason")


async def test_the_real_api_server_and_the_one_in_memory_give_the_same_answers(sandbox):
    async def in_memory():
        async with VirtualControlPlane() as plane, Sandbox(plane, timing=Pace()) as virtual:
            return await Script(virtual).play()

    real = await Script(sandbox).play()
    assert real["evict beyond the budget"] == real["evict after the conflict"] == (429, "TooManyRequests", True)
    assert real["evict by an old version"] == real["evict by another uid"] == (409, "Conflict", False)
    assert real["evict by version"] == "accepted"
    assert await asyncio.to_thread(run, in_memory()) == real
