"""The report page, in a real browser."""

import json
import os
import shutil
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace
from playwright.async_api import async_playwright, expect

from autoscaler.model import kinds
from autoscaler.model.plan import Cost, Plan, PoolChange, Purchase, Removal
from autoscaler.model.pools import Machine, MachineState, Pool
from autoscaler.model.reasons import Code, Notice, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.reporting.decisions import Decision
from autoscaler.reporting.page import page
from autoscaler.sandbox.builders import make, pod_template, pool, workload
from autoscaler.sandbox.daemon_process import SHADOWSCALE
from tests.support import eventually, execute

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
MARKUP = "</script><!--<script>document.title='owned'</script><img src=x onerror=\"document.title='owned'\">&amp;{0}"

pytestmark = pytest.mark.skipif(
    not BROWSER and not os.environ.get("CI"), reason="needs chromium or google-chrome on PATH"
)
expect.set_options(timeout=60_000)


@asynccontextmanager
async def opened(url):
    """The page, which must ask for nothing but itself and log no error."""
    assert BROWSER, "CI must have chromium on PATH"
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=BROWSER)
        tab, asked, errors = await browser.new_page(), [], []
        tab.on("request", lambda request: asked.append(request.url))
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("console", lambda message: errors.append(message.text))
        await tab.goto(url, timeout=120_000)
        yield tab
        await browser.close()
    assert (asked, errors) == ([url], [])


def saved(folder, content):
    (folder / "report.html").write_bytes(content)
    return (folder / "report.html").as_uri()


def node(name):
    return make(kinds.NODE, name, status={"allocatable": {"cpu": "4", "memory": "16Gi"}})


def pod(name, on=None, cpu="1"):
    return make(kinds.POD, name, spec=pod_template("web", cpu, "4Gi", nodeName=on)["spec"])


def pool_of(name, nodes, **more):
    machines = tuple(Machine(name=f"m-{node}", node=node, state=MachineState.RUNNING) for node in nodes)
    return Pool(name=name, capacity={"cpu": 4000}, price=1, max_size=9999, size=len(nodes), machines=machines, **more)


async def test_plan_writes_a_page_with_the_new_nodes_and_the_scheduler_s_words(tmp_path):
    apps = [workload(kinds.DEPLOYMENT, pod_template(app, cpu), 2) for app, cpu in (("web", "3"), ("huge", "99"))]
    daemon = workload(kinds.DAEMON_SET, pod_template("logs", "500m"))
    objects = [*pool("small", price=0.5, reserved="cpu=0,memory=0"), daemon, *apps]
    done = await execute(*SHADOWSCALE, "plan", "-f-", "-ohtml", stdin=json.dumps(objects))
    async with opened(saved(tmp_path, done.stdout.encode())) as tab:
        await expect(tab.locator("h1")).to_have_text("Buy 2 machines; 2 pods stay pending")
        await expect(tab.locator(".card").first).to_contain_text("0.00 → 1.00")
        await expect(tab.locator(".card").first).to_contain_text("lower bound")
        await expect(tab.locator(".note")).to_contain_text("add 2 machines and 1.00 per hour")
        await expect(tab.locator("#pending")).to_contain_text("Insufficient cpu")
        await expect(tab.locator(".node [data-side=After]")).to_contain_text(["0.5 free"] * 2)


async def test_nodes_are_drawn_to_scale_and_all_cluster_text_stays_text(tmp_path):
    snapshot, why = Snapshot(), Reason(Code.BUDGET, MARKUP)
    for obj in (node("old"), node(MARKUP), pod("mover", "old"), pod(MARKUP, MARKUP, "2")):
        snapshot.add(obj)
    plan = Plan(
        id=MARKUP,
        pools={MARKUP: PoolChange(observed=2, target=1)},
        remove=[Removal(pool=MARKUP, machine="m-old", node="old", cause="repack")],
        placements={"default/mover": MARKUP},
        unplaced={MARKUP: why},
        kept={MARKUP: why},
        warnings=[Notice(MARKUP, MARKUP)],
        cost=Cost(before=2, after=1, bound=0.8, estimated=True),
    )
    pools = [pool_of(MARKUP, ["old", MARKUP], zone=MARKUP, no_growth=Reason(Code.BACKED_OFF, MARKUP))]
    log = [Decision(version=1, at=0, event=MARKUP, message=MARKUP)]
    async with opened(saved(tmp_path, page(plan, snapshot, pools, [MARKUP], log))) as tab:
        for part in (".note", "#holds", "#pending", "#warnings", "#pools", "#decisions", ".node >> nth=1"):
            await expect(tab.locator(part)).to_contain_text(MARKUP)
        await expect(tab.locator(".card").first).to_contain_text("25.0 % above the lower bound of ~0.80")
        removed, kept = await tab.locator(".node").all()
        await expect(removed.locator("[data-side=After]")).to_have_text("Gone")
        for side, shares in (("Before", [0.5]), ("After", [0.5, 0.25])):
            bar = kept.locator(f"[data-side={side}] .bar").first
            widths = [(await part.bounding_box())["width"] for part in await bar.locator("i").all()]
            assert widths == pytest.approx([share * (await bar.bounding_box())["width"] for share in shares], abs=1)
        await kept.locator("summary").click()
        await expect(kept.locator("li")).to_contain_text([MARKUP, MARKUP, "default/mover"])
        assert await tab.locator("img").count() == 0 and "owned" not in await tab.title()


async def test_any_of_5000_nodes_and_150000_pods_can_be_found(tmp_path):
    snapshot, names = Snapshot(), [f"node-{number}" for number in range(5000)]
    snapshot.add(pod("model", cpu="100m"))
    model = snapshot.pods.pop("default/model")
    for name in names:
        snapshot.add(node(name))
        snapshot.pods |= {(key := f"default/{name}.{i}"): replace(model, key=key, node=name) for i in range(30)}
    plan = Plan(create=[Purchase(pool="p", node="fresh")], kept=dict.fromkeys(names, Reason(Code.NO_PLACE, "full")))
    async with opened(saved(tmp_path, page(plan, snapshot, [pool_of("p", names)]))) as tab:
        rows = tab.locator(".node")
        await expect(rows).to_have_count(40)
        await tab.get_by_role("button", name="Show more (4,961 left)").click()
        await expect(rows).to_have_count(80)
        await tab.locator("canvas").click(position={"x": 1, "y": 100})
        await expect(rows.first.locator("li")).to_have_count(60)
        await tab.get_by_role("searchbox").fill("NODE-4321.29")
        await expect(rows.locator("summary")).to_contain_text(["node-4321"])
        await tab.get_by_role("searchbox").fill("")
        await tab.get_by_role("button", name="New 1").click()
        await expect(rows).to_have_count(1)


async def test_the_daemon_serves_it_with_backoffs_and_recent_decisions(sandbox, start_daemon):
    await sandbox.add_pool("p", fault="stock-out")
    daemon = await start_daemon("--batch-window=200ms", "--scan-interval=500ms")
    await sandbox.deploy("web", 1, "3")

    async def backed_off():
        return (
            '"holds":[{"reason":"BackedOff"' in (await daemon.get("/"))[1]
            and "BackedOff" in (await daemon.get("/decisions"))[1]
        )

    await eventually(backed_off)
    async with opened(daemon.url + "/") as tab:
        await expect(tab.locator("#holds")).to_contain_text("ResourceExhausted")
        await expect(tab.locator("#decisions")).to_contain_text("ordered 1 machine in pool p")
        assert (await tab.request.post(daemon.url + "/plan")).status == 405
