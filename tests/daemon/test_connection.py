"""The daemon and the commands when the kubeconfig changes, or an optional kind fails."""

import asyncio
import json

from autoscaler.model import kinds
from benchmarks.relay import Relay, write_kubeconfig
from tests.daemon.harness import QUICK, SHRINK, deleted_nodes, kept_for, logged, node_names
from tests.support import SHADOWSCALE, eventually, execute


async def test_a_kubeconfig_that_is_switched_during_the_start_does_not_move_the_lease(sandbox, relay, start_daemon):
    await sandbox.add_pool("p")
    async with Relay(sandbox.plane.target) as elsewhere:

        async def switch(call):
            write_kubeconfig(relay.kubeconfig, {"server": elsewhere.url}, {"token": "foreign"})

        relay.before = switch
        await start_daemon(*QUICK, target=relay.kubeconfig)
        await sandbox.deploy("web", 1)
        await eventually(lambda: elsewhere.calls or sandbox.nodes("p"))
        assert elsewhere.calls == []
    assert "leases" in {call.resource for call in relay.calls}


async def test_while_reservations_fail_it_buys_and_it_removes_once_they_are_back(sandbox, relay, start_daemon):
    [idle] = await node_names(sandbox, "idle", 1)
    await sandbox.add_pool("large", cpu="16")
    relay.fail("reservations", 500)
    daemon = await start_daemon(*SHRINK, target=relay.kubeconfig)
    await sandbox.deploy("web", 1, "8")
    await sandbox.wait_for_pods("web", 1)
    await kept_for(daemon, idle, "ClusterUnhealthy", "reservations cannot be read")
    assert {entry["kind"] for entry in logged(daemon, "going on without a kind")} == {kinds.RESERVATION.name}
    assert deleted_nodes(sandbox) == []
    relay.answers.clear()
    await eventually(lambda: deleted_nodes(sandbox) == [idle])


async def test_plan_and_doctor_warn_of_a_failing_kind_and_go_on(sandbox, relay):
    await sandbox.add_pool("p")
    await sandbox.deploy("web", 1)
    await eventually(lambda: sandbox.pods("web"))
    relay.fail("csinodes", 503)
    flags = f"--target-kubeconfig={relay.kubeconfig}", f"--namespace={sandbox.namespace}"
    plan, doctor = await asyncio.gather(
        execute(*SHADOWSCALE, "plan", "-o", "json", *flags), execute(*SHADOWSCALE, "doctor", *flags)
    )
    assert (plan.returncode, doctor.returncode) == (0, 0), plan.stderr + doctor.stdout
    assert len(json.loads(plan.stdout)["create"]) == 1
    assert "csinodes cannot be read" in plan.stdout
    assert "warning  csinodes cannot be read" in doctor.stdout
