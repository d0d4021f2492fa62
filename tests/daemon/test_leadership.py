"""One replica acts, and none while cluster-autoscaler does."""

import asyncio
import signal
from datetime import UTC, datetime

from autoscaler.model import kinds
from autoscaler.sandbox.builders import make
from tests.daemon.harness import QUICK, SHRINK, deleted_nodes, logged, node_names, pin, resizes, tidy
from tests.support import eventually

SHORT_LEASE = "--leader-elect-lease-duration=6s"


def leads(daemon):
    return [entry["leader"] for entry in logged(daemon, "leading")][-1:] == [True]


def reads_of_the_lease(relay):
    return [call for call in relay.lists() if call.resource == "leases"]


async def test_the_standby_takes_over_from_a_killed_leader_and_buys_nothing_twice(sandbox, start_daemon):
    await sandbox.add_pool("p", fault="slow-boot=1h")
    leader = await start_daemon(*QUICK, SHORT_LEASE)
    await eventually(lambda: leads(leader))
    standby = await start_daemon(*QUICK, SHORT_LEASE)
    await sandbox.deploy("web", 2, "3")
    await eventually(lambda: sandbox.sizes() == {"p": 2})
    assert [(await standby.get(path))[0] for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
    assert not logged(standby, "controller started")
    leader.kill()
    await eventually(lambda: any(entry["quick"] for entry in logged(standby, "planned")))
    await sandbox.set_fault("p", "")
    sandbox.advance(60)
    await sandbox.wait_for_pods("web", 2)
    await tidy(sandbox)
    assert sandbox.sizes() == {"p": 2}
    assert not logged(standby, "bought")
    started = [entry["controller"] for entry in logged(standby, "controller started")]
    assert len(started) == len(set(started))


async def test_a_leader_frozen_past_its_lease_cannot_finish_its_removal(sandbox, relay, start_relayed, start_daemon):
    home, victim = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    sandbox.history.clear()
    held, thaw = [], asyncio.Event()

    async def freeze_with_the_decrement_on_its_way(call):
        if call.scales and '"replicas"' in call.body:
            frozen.process.send_signal(signal.SIGSTOP)
            held.append(call)
            await thaw.wait()

    relay.before = freeze_with_the_decrement_on_its_way
    frozen = await start_relayed(*SHRINK, SHORT_LEASE)
    await eventually(lambda: held)
    successor = await start_daemon(*QUICK, SHORT_LEASE)
    await eventually(lambda: leads(successor))
    await tidy(sandbox)
    await sandbox.deploy("web", 1, "4")
    [pod] = await sandbox.wait_for_pods("web", 1)
    assert pod["spec"]["nodeName"] == victim

    relay.calls.clear()
    thaw.set()
    frozen.process.send_signal(signal.SIGCONT)
    await eventually(lambda: held[0].status and not leads(frozen))
    reads = len(reads_of_the_lease(relay))
    await eventually(lambda: len(reads_of_the_lease(relay)) >= reads + 2, "it to stand by")
    assert not [call for call in relay.calls if call.method != "GET"]
    assert held[0].status == 409
    assert (resizes(sandbox), deleted_nodes(sandbox)) == ([], [])
    assert (await frozen.get("/healthz"))[0] == 200

    assert await successor.stop() == 0
    await eventually(lambda: leads(frozen))


async def test_nothing_is_done_while_cluster_autoscaler_holds_its_lease(sandbox, relay, start_relayed):
    async def renew_as_ca():
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": "cluster-autoscaler-5d8f7-x2x9k", "leaseDurationSeconds": 4, "renewTime": now}
        await sandbox.apply(make(kinds.LEASE, "cluster-autoscaler", "kube-system", spec=spec))
        return True

    async def has_stood_back_for_longer_than_the_lease_lasts():
        return await renew_as_ca() and len(reads_of_the_lease(relay)) >= 7  # It looks every 0.8 seconds.

    await sandbox.add_pool("p")
    await sandbox.deploy("web", 1, "3")
    await renew_as_ca()
    daemon = await start_relayed(*QUICK, SHORT_LEASE, wait=False)
    await eventually(has_stood_back_for_longer_than_the_lease_lasts)
    assert not resizes(sandbox) and not leads(daemon)
    assert "cluster-autoscaler-5d8f7-x2x9k, holds Lease" in logged(daemon, "braked")[0]["message"]
    await sandbox.wait_for_pods("web", 1)

    async def stepped_down():
        return await renew_as_ca() and not leads(daemon)

    await eventually(stepped_down)
