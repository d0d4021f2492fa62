"""CapacityBuffers: how many placeholders each gives, and its room and status on a real control plane."""

from contextlib import suppress

import pytest

import autoscaler
from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.model.kinds import condition_of
from autoscaler.planning.state.capacity_buffers import capacity_buffers
from autoscaler.sandbox.builders import make, pod_template, workload
from autoscaler.sandbox.crds import CAPACITY_BUFFERS
from tests.daemon.harness import SHRINK
from tests.support import eventually

CHUNK = make(kinds.POD_TEMPLATE, "chunk", "default", template=pod_template("spare", "3", "1Gi"))
BY_TEMPLATE = {"podTemplateRef": {"name": "chunk"}}
BY_WORKLOAD = {"scalableRef": {"apiGroup": "apps", "kind": "Deployment", "name": "web"}}


def buffer(**spec):
    return make(kinds.CAPACITY_BUFFER, "spare", "default", spec=spec)


def read(**spec):
    snapshot = autoscaler.Snapshot()
    for obj in (CHUNK, workload(kinds.DEPLOYMENT, pod_template("web"), 11), buffer(**spec)):
        snapshot.add(obj)
    return capacity_buffers(snapshot).get("default/spare")


@pytest.mark.parametrize(
    ("spec", "count"),
    [
        (BY_TEMPLATE | {"replicas": 3}, 3),
        (BY_TEMPLATE | {"replicas": 0, "limits": {"cpu": "30"}}, 0),
        (BY_TEMPLATE | {"replicas": 5, "limits": {"cpu": "7", "memory": "1Ti"}}, 2),
        (BY_TEMPLATE | {"limits": {"memory": "4Gi"}}, 4),
        (BY_WORKLOAD | {"percentage": 20}, 3),
        (BY_WORKLOAD | {"percentage": 20, "replicas": 4}, 4),
    ],
)
def test_the_count_is_the_larger_of_replicas_and_percentage_within_the_limits(spec, count):
    assert (len(read(**spec).placeholders), read(**spec).problem) == (count, "")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"replicas": 1}, "either podTemplateRef or scalableRef"),
        (BY_TEMPLATE | {"replicas": -1}, "spec.replicas"),
        (BY_TEMPLATE | {"replicas": 10**9}, "above the limit"),
        (BY_TEMPLATE | {"limits": {"example.com/other": 1}}, "it needs replicas"),
        (BY_TEMPLATE | {"limits": {"cpu": "many"}}, "spec.limits"),
        ({"podTemplateRef": {"name": "gone"}, "replicas": 1}, "PodTemplate default/gone is not found"),
        ({"scalableRef": {"kind": "Rollout", "name": "web"}, "replicas": 1}, "Rollout default/web is not found"),
    ],
)
def test_a_bad_one_names_its_field_and_takes_no_room(spec, words):
    assert words in read(**spec).problem and not read(**spec).placeholders


def test_another_strategy_is_left_to_others():
    assert read(**BY_TEMPLATE, replicas=1, provisioningStrategy="example.com/standby") is None


async def test_its_room_is_bought_follows_its_workload_and_goes_with_it(sandbox, start_daemon):
    async def has_status(replicas):
        found = await sandbox.target.get(kinds.CAPACITY_BUFFER, "default", "spare")
        return (found.get("status", {}).get("replicas"), condition_of(found, "Provisioning").get("status")) == (
            replicas,
            "True",
        )

    async def is_applied():
        with suppress(ApiError):
            await sandbox.apply(buffer(**BY_WORKLOAD, percentage=50))
            return True

    await sandbox.apply(CAPACITY_BUFFERS)
    await eventually(is_applied)
    await sandbox.add_pool("p")
    await sandbox.deploy("web", 1, "3")
    await start_daemon(*SHRINK)
    await eventually(lambda: has_status(1))
    await sandbox.scale("web", 3)
    await eventually(lambda: has_status(2))
    await sandbox.wait_for_pool("p", 5)
    await sandbox.target.delete(kinds.CAPACITY_BUFFER, "default", "spare")
    await sandbox.wait_for_pool("p", 3)
    assert sandbox.history.evictions == []
