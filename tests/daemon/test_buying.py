"""Spot with a fall-back, a commitment and a spending cap, as docs/recipes.md has them."""

from tests.daemon.harness import SHRINK, deleted_nodes, events, kept_for, ready, refused, resizes, tidy
from tests.support import eventually, name_of


async def test_pods_fall_back_from_spot_and_return_with_one_machine_first(sandbox, start_daemon):
    await sandbox.add_pool("spot", price=0.4, capacity_type="spot", fault="stock-out", surge=3)
    await sandbox.add_pool("on-demand", zone="b", surge=3)
    await sandbox.deploy("web", 3, "3")
    await start_daemon(*SHRINK, "--initial-node-group-backoff-duration=8s")
    await sandbox.wait_for_pods("web", 3)
    await sandbox.wait_for_pool("spot", 0)
    await sandbox.set_fault("spot", "")
    await sandbox.wait_for_pool("on-demand", 0)
    await sandbox.wait_for_pods("web", 3)
    await tidy(sandbox)
    assert [step for step in resizes(sandbox) if step[2] > step[1]][-2:] == [("spot", 0, 1), ("spot", 1, 3)]
    assert len([node for node in deleted_nodes(sandbox) if node]) == 3


async def test_a_commitment_is_filled_first_and_kept_and_a_spending_cap_holds(sandbox, start_daemon):
    await sandbox.add_pool("committed", price=2, prepaid=1)
    await sandbox.add_pool("cheap")
    await sandbox.deploy("web", 3, "3")
    daemon = await start_daemon(*SHRINK, "--max-price-total=3.5")
    await eventually(lambda: ready(sandbox, "web") == 2)
    assert sandbox.sizes() == {"committed": 1, "cheap": 1}
    [told] = await eventually(lambda: events(sandbox, "NotTriggerScaleUp"))
    assert "its maximum of 3.5 an hour (--max-price-total)" in told["message"]
    await sandbox.scale("web", 0)
    await sandbox.wait_for_pool("cheap", 0)
    await kept_for(daemon, name_of(sandbox.nodes("committed")[0]), "SavesTooLittle", "1 prepaid machine")
    assert sorted(resizes(sandbox)) == [("cheap", 0, 1), ("cheap", 1, 0), ("committed", 0, 1)]


async def test_spot_machines_are_ordered_last_and_only_up_to_their_share(sandbox, start_daemon):
    await sandbox.add_pool("a-spot", price=0.4, capacity_type="spot")
    await sandbox.add_pool("fixed")
    await sandbox.deploy("web", 4, "3")
    await refused(sandbox, "web", 4)
    await start_daemon(*SHRINK, "--max-spot-share=0.5")
    await sandbox.wait_for_pods("web", 4)
    assert resizes(sandbox) == [("fixed", 0, 2), ("a-spot", 0, 2)]
