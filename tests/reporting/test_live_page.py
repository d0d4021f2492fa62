"""The daemon's page follows the cluster by itself, in a real browser."""

import re

from playwright.async_api import expect

from tests.daemon.harness import SHRINK
from tests.reporting.browser import needs_browser, opened
from tests.support import eventually, name_of

pytestmark = needs_browser


async def test_it_follows_a_stock_out_a_purchase_and_a_shrink_and_keeps_the_readers_place(sandbox, start_daemon):
    await sandbox.add_pool("cheap", fault="stock-out", gib=20)
    await sandbox.add_pool("dear", price=2, fault="never-join")
    daemon = await start_daemon(*SHRINK)
    async with opened(daemon.url + "/", is_live=True) as tab:
        heading, search, price = tab.locator("h1"), tab.get_by_role("searchbox"), tab.locator(".card").first
        await expect(tab.locator(".note")).to_contain_text("has no nodes")

        await sandbox.deploy("big", 2, "2500m")
        await expect(tab.locator("#holds")).to_contain_text("ResourceExhausted")
        await expect(heading).to_have_text("2 machines on the way")
        await expect(tab.locator("#decisions")).to_contain_text("ordered 2 machines in pool dear")
        await expect(tab.locator("#moves tbody tr")).to_have_count(2)
        await sandbox.set_fault("dear", "")
        await expect(heading).to_have_text("No machine changes")

        await sandbox.deploy("web", 2, annotations={"sandbox.shadowscale.dev/fault": "slow-stop=12s"})
        await sandbox.wait_for_pods("web", 2)
        first = name_of(sandbox.nodes()[0])
        await tab.locator(".node", has_text=first).locator("summary").click()
        await search.press_sequentially("dear")
        await sandbox.scale("big", 0)
        await expect(tab.locator(".node .badge.leaving")).to_have_text("Draining")
        await expect(price).to_contain_text("4.00 → 2.00")
        await expect(search).to_be_focused()
        await expect(search).to_have_value("dear")
        await expect(tab.locator(".node[open]")).to_contain_text(first)
        await expect(tab).to_have_url(re.compile(f"#q=dear&open={first}$"))
        await tab.reload()
        await expect(search).to_have_value("dear")

        await expect(price).to_contain_text("2.00 → 2.00")
        await expect(tab.locator("#decisions")).to_contain_text("removed node")
        curve = tab.locator("#history svg")
        await curve.hover(position={"x": (await curve.bounding_box())["width"] * 0.7, "y": 10})
        await expect(tab.locator("#history .legend")).to_contain_text("Paid per hour 4")
        assert (await tab.request.post(daemon.url + "/plan")).status == 405


async def test_it_says_when_the_daemon_is_a_standby_has_lost_the_cluster_or_is_gone(sandbox, start_daemon, relay):
    await sandbox.add_pool("p")
    leader = await start_daemon()
    await eventually(lambda: leader.metric("shadowscale_leader"))
    standby = await start_daemon(target=relay.kubeconfig, control=relay.kubeconfig)
    async with opened(standby.url + "/", is_live=True) as tab:
        status = tab.get_by_role("status")
        await expect(status).to_contain_text("is a standby")
        await leader.stop()
        await expect(tab.locator("h1")).to_have_text("No machine changes")
        await expect(status).to_be_empty()
        await relay.__aexit__()
        await expect(status).to_contain_text("has lost the cluster")
        standby.kill()
        await expect(status).to_contain_text("The daemon is gone")
