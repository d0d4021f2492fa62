"""The daemon's page follows the cluster by itself, in a real browser."""

import re

import pytest
from playwright.async_api import expect

from tests.daemon.harness import QUICK, SHRINK, deploy_on, node_names, open_nodes, pin
from tests.reporting.browser import needs_browser, opened, opened_at_both_widths
from tests.support import eventually, name_of

pytestmark = needs_browser

COLLECT_TEXT = """
    shown = "";
    const states = () => [...document.querySelectorAll(".badge, #holds")].map((each) => each.textContent);
    const observer = new MutationObserver(() => (shown += states()));
    observer.observe(document.body, { childList: true, subtree: true });
"""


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
        await expect(tab.locator("#decisions")).to_contain_text(re.compile(r"ordered \d machines? in pool dear"))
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


async def offset(row):
    return (await row.bounding_box())["y"]


async def test_the_row_being_read_stays_through_a_shrink_and_a_restart_and_each_state_is_true(sandbox, start_daemon):
    *others, home = await node_names(sandbox, "p", 8)
    await pin(sandbox, "precious", home)
    await sandbox.add_pool("cheap", price=0.5, gib=20, fault="stock-out")
    await deploy_on(sandbox, "web", others[0], 2, annotations={"sandbox.shadowscale.dev/fault": "slow-stop=5s"})
    daemon = await start_daemon(*SHRINK, "--scale-down-unneeded-time=1h")
    async with opened_at_both_widths(daemon.url + "/", is_live=True) as tabs:
        rows = [tab.locator(".node", has_text=home).locator("summary") for tab in tabs]
        for tab, row in zip(tabs, rows, strict=True):
            await expect(tab.locator(".node .badge.waiting")).to_have_count(7)
            await expect(tab.locator(".card").first).to_contain_text("above the lower bound of 1.00")
            await tab.evaluate(COLLECT_TEXT)
            await row.focus()
        places = [pytest.approx(await offset(row), abs=2) for row in rows]

        await daemon.stop()
        for tab in tabs:
            await expect(tab.get_by_role("status")).to_contain_text("The daemon is gone")
        address = daemon.url.removeprefix("http://")
        await start_daemon(*SHRINK, f"--address={address}", wait=False)
        for tab in tabs:
            await expect(tab.locator(".node .badge.leaving").first).to_be_visible()
        assert [await offset(row) for row in rows] == places
        for tab, row in zip(tabs, rows, strict=True):
            await expect(tab.locator(".node")).to_have_count(1)
            await expect(row).to_be_focused()
            assert not re.search("Removed|ProviderDown", await tab.evaluate("shown"))
        assert [await offset(row) for row in rows] == places


async def test_a_purchase_keeps_its_price_and_pods_and_a_reader_never_gets_old_figures_unawares(sandbox, start_daemon):
    await sandbox.add_pool("p", cpu=64, gib=64, price=2.5)
    daemon = await start_daemon(*QUICK, "--batch-window=3s")
    async with opened_at_both_widths(daemon.url + "/", is_live=True) as tabs:
        for tab in tabs:
            await expect(tab.locator("h1")).to_have_text("No machine changes")
            await tab.locator("h1").select_text()
        sandbox.timing.startup = 3600
        await sandbox.deploy("web", 30, "2")
        for tab in tabs:
            await expect(tab.get_by_role("status")).to_contain_text("not current")
            await tab.evaluate("getSelection().empty()")
            await expect(tab.locator("h1")).to_have_text("1 machine on the way")
            await expect(tab.locator(".card").first).to_contain_text("lower bound of 2.42")
            await expect(tab.get_by_role("status")).to_be_empty()
        await tabs[1].locator("#history svg").tap()
        legend = await tabs[1].locator("#history .times").inner_text()
        open_nodes(sandbox)
        last = max(map(name_of, await sandbox.wait_for_pods("web", 30)))
        await expect(tabs[1].locator("#history .times")).not_to_have_text(legend, use_inner_text=True)
        for tab in tabs:
            await expect(tab.locator("h1")).to_have_text("No machine changes")
            await tab.get_by_role("searchbox").fill(last)
            await expect(tab.locator("#decisions")).to_contain_text(re.compile("ordered 1 machine.* 2.50"))


async def test_a_lone_daemon_whose_api_server_hangs_is_no_standby(sandbox, start_daemon, relay):
    await sandbox.add_pool("p")
    flags = "--leader-elect-lease-duration=3s"
    daemon = await start_daemon(flags, target=relay.kubeconfig, control=relay.kubeconfig)
    async with opened_at_both_widths(daemon.url + "/", is_live=True) as tabs:
        await expect(tabs[0].locator("h1")).to_have_text("No machine changes")
        relay.fail("leases", "hang")
        for tab in tabs:
            await expect(tab.get_by_role("status")).to_contain_text("cannot reach its Lease")
