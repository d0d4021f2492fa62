"""Gangs and requests against the real control plane."""

import pytest

from autoscaler.model import kinds
from autoscaler.planning.state.provisioning_requests import CHECK_CAPACITY
from autoscaler.sandbox.builders import make, pod_template
from tests.daemon.harness import QUICK, events, free_the_lease, held, logged, refused, renewals, resizes, tidy
from tests.gangs.samples import GANG, consuming, reaches, request, serve_requests, watch_most_bound
from tests.support import eventually


async def submit_job(sandbox, count):
    template = pod_template("train", "3", restartPolicy="Never")
    spec = {"parallelism": count, "completions": count, "template": template}
    await sandbox.apply(make(kinds.JOB, "train", "default", meta={"annotations": GANG}, spec=spec))
    await refused(sandbox, "train", count)
    return watch_most_bound(sandbox, "train")


@pytest.mark.parametrize("way", ["exact", "together"])
async def test_a_job_starts_only_with_all_of_its_nodes_also_under_a_new_leader(sandbox, start_daemon, way):
    await sandbox.add_pool("quick", high=2)
    await sandbox.add_pool("slow", high=1, price=2, fault="slow-boot=10m")
    most, flags = await submit_job(sandbox, 3), (*QUICK, "--max-node-hold-time=1s", f"--hand-over={way}")
    first = await start_daemon(*flags)
    await eventually(lambda: len(held(sandbox)) == 2)
    first.kill()
    await free_the_lease(sandbox)
    second = await start_daemon(*flags)
    await eventually(lambda: logged(second, "planned"))
    await renewals(sandbox, 2)  # Past the longest hold of an ordinary purchase.
    assert most == [0] and len(held(sandbox)) == 2
    sandbox.advance(600)
    await sandbox.wait_for_pods("train", 3)
    await tidy(sandbox)
    assert sorted(resizes(sandbox)) == [("quick", 0, 2), ("slow", 0, 1)]


async def test_a_job_gives_back_the_machines_that_are_too_few(sandbox, start_daemon):
    await sandbox.add_pool("p", fault="quota=2")
    most = await submit_job(sandbox, 3)
    await start_daemon(*QUICK, "--node-delete-delay-after-taint=300ms")
    await eventually(lambda: len(sandbox.history.deleted) == 3 and not sandbox.machines())
    messages = [each["message"] for each in await events(sandbox, "FailedScaleUp")]
    assert sum("Job default/train gives back" in message for message in messages) == 3
    assert most == [0]


async def test_requests_are_answered_as_kueue_expects(sandbox, start_daemon):
    await serve_requests(sandbox)
    await sandbox.add_pool("p", high=3)
    await sandbox.apply(*request("huge", 4), *request("train", 2))
    await start_daemon(*QUICK, "--scale-down-unused-time=1s")
    await reaches(sandbox, "train", "Accepted")
    await reaches(sandbox, "train", "Provisioned", reason="CapacityIsProvisioned")
    assert "only 3 would get it" in (await reaches(sandbox, "huge", "Provisioned", "False"))["message"]
    await sandbox.apply(*request("taken", 1, "3", CHECK_CAPACITY, noRetry="true"))
    await sandbox.apply(*request("beside", 2, "500m", CHECK_CAPACITY))
    await reaches(sandbox, "taken", "Failed", reason="CapacityIsNotFound")
    await reaches(sandbox, "beside", "Provisioned", reason="CapacityIsFound")
    await sandbox.deploy("train", 2, "3", annotations=consuming("train"))
    await reaches(sandbox, "train", "BookingExpired", reason="CapacityBookingConsumed")
    assert resizes(sandbox) == [("p", 0, 2)]
