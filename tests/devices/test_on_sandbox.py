"""Device claims against the real control plane."""

import pytest

from autoscaler.model import kinds
from autoscaler.model.kinds import get_path
from autoscaler.planning.state.provisioning_requests import ATOMIC, CHECK_CAPACITY
from autoscaler.sandbox.builders import pod_template, workload
from autoscaler.sandbox.devices import DEVICES
from tests.daemon.harness import (
    QUICK,
    SHRINK,
    admitted,
    deleted_nodes,
    deploy_on,
    free_the_lease,
    keeps_every_node,
    left_pending,
    node_names,
    pool_state,
    refused,
    resizes,
    tidy,
)
from tests.devices.samples import CARD_CLASS, DRIVER, claim_template, from_template, model_is, wish
from tests.gangs.samples import reaches, request, serve_requests
from tests.reservations.samples import install_crd, reservation
from tests.support import eventually

FAST_CARDS = f"[{{driver: {DRIVER}, count: 3, attributes: {{model: fast}}}}]"


async def test_a_pool_grows_from_zero_by_its_declaration_and_after_a_restart_by_its_last_node(sandbox, start_daemon):
    sandbox.timing.devices = 1.5
    await sandbox.apply(CARD_CLASS, claim_template(), claim_template("fast", wish(model_is("fast"))))
    await sandbox.add_pool("plain", price=0.1)
    await sandbox.add_pool("p", devices=f"{DRIVER}=3", annotations={DEVICES: FAST_CARDS})
    await sandbox.apply(workload(kinds.DAEMON_SET, pod_template("probe", "10m", **from_template())))
    await sandbox.deploy("train", 4, "100m", **from_template())
    await refused(sandbox, "train", 4)
    first = await start_daemon(*SHRINK)
    await sandbox.wait_for_pods("train", 4)
    await sandbox.wait_for_pods("probe", 2)
    assert resizes(sandbox) == [("p", 0, 2)]
    assert len(admitted(sandbox, "train")) == 4, "only the hold keeps them from taking the DaemonSet's device"

    async def is_remembered():
        return "memory" in await pool_state(sandbox, "p")

    await eventually(is_remembered)
    await sandbox.scale("train", 0)
    await eventually(lambda: not sandbox.machines() and not sandbox.nodes())
    first.kill()
    await free_the_lease(sandbox)
    sandbox.history.clear()
    # Only the nodes have shown that the cards are of this model.
    await sandbox.deploy("picky", 2, "100m", **from_template("fast"))
    await start_daemon(*QUICK)
    await sandbox.wait_for_pods("picky", 2)
    await tidy(sandbox)
    assert resizes(sandbox) == [("p", 0, 1)]


@pytest.mark.exhaustive
async def test_a_pool_whose_nodes_never_publish_its_devices_is_not_bought_from_again(sandbox, start_daemon):
    await sandbox.apply(CARD_CLASS, claim_template())
    await sandbox.add_pool("p", devices=f"{DRIVER}=1", annotations={DEVICES: ""})
    await sandbox.deploy("train", 2, "100m", **from_template())
    await refused(sandbox, "train", 2)
    backoffs = ("--initial-node-group-backoff-duration=1s", "--max-node-group-backoff-duration=1s")
    daemon = await start_daemon(*SHRINK, *backoffs, "--max-node-provision-time=6s", "--scale-down-unused-time=1s")
    await eventually(lambda: len(deleted_nodes(sandbox)) == 2 and not sandbox.machines())
    await left_pending(daemon, "train", "cannot allocate all claims")
    assert [resize for resize in resizes(sandbox) if resize[2] > resize[1]] == [("p", 0, 2)]


async def test_requests_reservations_and_successors_get_their_cards(sandbox, start_daemon):
    await serve_requests(sandbox)
    await install_crd(sandbox)
    await sandbox.apply(CARD_CLASS, claim_template())
    nodes = await node_names(sandbox, "p", 2, devices=f"{DRIVER}=2", high=3)
    for node in nodes:
        await deploy_on(sandbox, f"on-{node}", node, 1, "100m", **from_template())
    uses = pod_template("train", "100m", **from_template())

    async def ask(name, count, of_class):
        template, asked = request(name, count, of_class=of_class, noRetry="true")
        await sandbox.apply(template | {"template": uses}, asked)

    await ask("two", 2, CHECK_CAPACITY)
    daemon = await start_daemon(*SHRINK)
    await reaches(sandbox, "two", "Provisioned")
    await ask("third", 1, CHECK_CAPACITY)
    await reaches(sandbox, "third", "Failed", reason="CapacityIsNotFound")
    await sandbox.target.delete(kinds.PROVISIONING_REQUEST, "default", "two")
    # One pod moves to the other's free card.
    await eventually(lambda: len(deleted_nodes(sandbox)) == 1)
    (left,) = {pod["spec"]["nodeName"] for node in nodes for pod in await sandbox.wait_for_pods(f"on-{node}", 1)}
    assert left not in deleted_nodes(sandbox)

    await ask("one", 1, ATOMIC)
    await sandbox.apply(reservation("spare", 3, template=pod_template("web", "100m", **from_template())))
    await reaches(sandbox, "one", "Provisioned")

    async def is_available():
        return (
            get_path(await sandbox.target.get(kinds.RESERVATION, "default", "spare"), "status", "phase") == "Available"
        )

    await eventually(is_available)
    await keeps_every_node(sandbox, daemon)
    assert sandbox.sizes() == {"p": 3}
