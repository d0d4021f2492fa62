"""The report page, in a real browser."""

import json
import re

import pytest
from msgspec.structs import replace
from playwright.async_api import expect

from autoscaler.model import kinds
from autoscaler.model.plan import Cost, Plan, PoolChange, Purchase, Removal
from autoscaler.model.pools import Machine, MachineState, Pool
from autoscaler.model.reasons import Code, Notice, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.reporting.decisions import Decision
from autoscaler.reporting.page.plan import page
from autoscaler.sandbox.builders import make, pod_template, pool, workload
from autoscaler.sandbox.daemon_process import SHADOWSCALE
from benchmarks.paper import Paper
from tests.reporting.browser import needs_browser, opened, opened_at_both_widths
from tests.support import ROOT, execute

MARKUP = "</script><!--<script>document.title='owned'</script><img src=x onerror=\"document.title='owned'\">&amp;{0}"

pytestmark = needs_browser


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
        for part in (".note", "#holds", "#pending", "#warnings", "#pools", "#decisions", "#moves", ".node >> nth=1"):
            await expect(tab.locator(part)).to_contain_text(MARKUP)
        await expect(tab.locator(".card").first).to_contain_text("25.0 % above the lower bound of ~0.80")
        removed, kept = await tab.locator(".node").all()
        await expect(removed.locator("[data-side=After]")).to_have_text("Gone")
        for side, shares in (("Before", [0.5]), ("After", [0.5, 0.25])):
            bar = kept.locator(f"[data-side={side}] .bar").first
            widths = [(await part.bounding_box())["width"] for part in await bar.locator("i").all()]
            assert widths == pytest.approx([share * (await bar.bounding_box())["width"] for share in shares], abs=1)
        await kept.locator("summary").click()
        await expect(kept.locator("li")).to_contain_text([MARKUP, MARKUP, "gained from old"])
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
        await expect(rows.nth(40).locator("summary")).to_be_focused()
        await tab.locator("canvas").click(position={"x": 1, "y": 100})
        await expect(rows).to_have_count(81)
        await expect(rows.last.locator("li")).to_have_count(60)
        await expect(rows.last).to_be_in_viewport()
        for query, first in (("node-432", "node-432"), ("M-NODE-77", "node-77")):
            await tab.get_by_role("searchbox").fill(query)
            await expect(rows.first.locator("summary b").first).to_have_text(first)
        await tab.get_by_role("searchbox").fill("NODE-4321.29")
        await expect(rows.locator("summary")).to_contain_text(["node-4321"])
        await tab.get_by_role("searchbox").fill("")
        await tab.get_by_role("button", name="New 1").click()
        await expect(rows).to_have_count(1)


@pytest.fixture
def changing(tmp_path):
    """A pool that gets two machines, loses two and has one being drained."""
    snapshot, names = Snapshot(), ["old-1", "old-2", "draining", "stays"]
    for obj in (*map(node, names), pod("mover", "old-1"), pod("newcomer")):
        snapshot.add(obj)
    long = "0/4 nodes are available: " + "node(s)-had-an-untolerated-taint " * 4
    plan = Plan(
        create=[Purchase(pool="p", node=f"p-new-{n}", purpose="replacement") for n in (1, 2)],
        remove=[Removal(pool="p", machine=f"m-{name}", node=name, cause="replacement") for name in names[:2]],
        placements={"default/mover": "p-new-1", "default/newcomer": "stays"},
        unplaced={f"default/stuck-{n}": Reason(Code.UNSCHEDULABLE, long) for n in range(20, 0, -1)},
        kept={"draining": Reason(Code.LEAVING, "its removal is under way")},
        cost=Cost(before=4, after=4, bound=2),
    )
    return saved(tmp_path, page(plan, snapshot, [pool_of("p", names)]))


async def test_moves_drains_and_both_directions_of_a_pool_are_shown_and_found(changing):
    async with opened(changing) as tab:
        await expect(tab.locator("h1")).to_contain_text("1 node leaving")
        await expect(tab.locator(".card").first).to_contain_text("4.00 → 3.00")
        await expect(tab.locator("#pools td").last).to_have_text("4 → 3 +2 \N{MINUS SIGN}3")
        await expect(tab.locator(".node", has_text="draining").locator(".badge")).to_have_text("Draining")
        routes = [(await row.inner_text()).split() for row in await tab.locator("#moves tbody tr").all()]
        assert [(words[0], *words[-2:]) for words in routes] == [
            ("default/mover", "old-1", "p-new-1"),
            ("default/newcomer", "Pending", "stays"),
        ]
        await tab.get_by_role("searchbox").fill("stuck-1")
        await expect(tab.locator("#pending summary")).to_have_text("default/stuck-1 and 10 more")
        await tab.get_by_role("searchbox").fill("untolerated")
        await expect(tab.locator("section h2")).to_have_text(["Pods that stay pending 20", "Nodes 6"])


async def test_on_a_phone_no_cell_is_out_of_sight(changing):
    async with opened(changing) as tab:
        await tab.set_viewport_size({"width": 390, "height": 800})
        boxes = [await cell.bounding_box() for cell in await tab.locator("td > div").all()]
        assert len(boxes) > 10 and max(box["x"] + box["width"] for box in boxes) <= 390
        assert await tab.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.parametrize(("pools", "words"), [([], "shadowscale.dev/max-size"), ([pool_of("p", [])], "has no nodes")])
async def test_an_unmanaged_or_empty_cluster_says_so(tmp_path, pools, words):
    async with opened(saved(tmp_path, page(Plan(), Snapshot(), pools))) as tab:
        await expect(tab.locator(".note")).to_contain_text(words)


@pytest.mark.long
async def test_the_readmes_replay_gives_a_page_with_curves(tmp_path):
    [command] = [
        line for line in (ROOT / "README.md").read_text().splitlines() if "shadowscale replay --history ex" in line
    ]
    done = await execute(*SHADOWSCALE, *command.split()[1:], "-ohtml", cwd=ROOT)
    async with opened(saved(tmp_path, done.stdout.encode())) as tab:
        await expect(tab.locator("h1")).to_have_text("Replay of 2.0 days")
        await expect(tab.locator("#findings")).to_contain_text("Of 46 pods, all ran")
        await tab.locator("#pods svg").hover()
        await expect(tab.locator("#pods .legend")).to_contain_text("Running 8")


async def command_page(folder, *args, **documents):
    for name, objects in documents.items():
        (folder / f"{name}.json").write_text(json.dumps(objects))
    done = await execute(*SHADOWSCALE, *args, *(f"-f{name}.json" for name in documents), "-ohtml", cwd=folder)
    assert done.returncode == 0, done.stderr
    return saved(folder, done.stdout.encode())


async def test_the_exact_name_of_a_pod_that_stays_comes_first(tmp_path):
    snapshot, names = Snapshot(), ["a", "b", "z"]
    for obj in (*map(node, names), pod("web-10", "a"), pod("web-11"), pod("web-1", "z")):
        snapshot.add(obj)
    plan = Plan(placements={"default/web-10": "b"}, unplaced={"default/web-11": Reason(Code.UNSCHEDULABLE, "no")})
    async with opened_at_both_widths(saved(tmp_path, page(plan, snapshot, [pool_of("p", names)]))) as tabs:
        for tab in tabs:
            await tab.get_by_role("searchbox").fill("web-1")
            await expect(tab.locator("section").first.locator("tbody tr")).to_have_text(re.compile("/web-1.*zIt stays"))
            await expect(tab.locator(".node summary b").first).to_have_text("z")


async def test_a_what_if_shows_the_cluster_as_it_is_before_and_figures_that_add_up(tmp_path):
    paper = Paper()
    paper.pool("p")
    for name in ("a", "b", "empty-1", "empty-2"):
        paper.node("p", name)
    for name in "ab":
        paper.pods("web", 1, "3", on=name)
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "web", "controller": True}
    paper.get(kinds.REPLICA_SET, "web")["metadata"]["ownerReferences"] = [owner]
    fewer = workload(kinds.DEPLOYMENT, pod_template("web", "3"), 1)
    async with opened_at_both_widths(await command_page(tmp_path, "plan", now=paper.objects, new=[fewer])) as tabs:
        for tab in tabs:
            for name in "ab":
                row = tab.locator(".node", has_text=f"machine-{name}")
                await expect(row.locator("summary [data-side=Before]")).to_contain_text("1 free")
            await expect(tab.locator(".note")).to_contain_text("1.00 per hour")
            await expect(tab.locator(".prices")).to_contain_text("Before4.00After, without the what-if2.00After1.00")
            await expect(tab.locator(".card").nth(1)).to_contain_text("4 → 12 without the what-if")


async def test_a_node_with_expendable_pods_names_them(tmp_path):
    paper = Paper()
    paper.pool("p")
    paper.node("p", "a")
    paper.pods("filler", 1, on="a", priority=-100)
    async with opened_at_both_widths(await command_page(tmp_path, "plan", cluster=paper.objects)) as tabs:
        for tab in tabs:
            await expect(tab.locator(".node")).to_contain_text("evicted, and get no other place: default/filler-0")
            await expect(tab.locator(".node")).not_to_contain_text("It is empty")


async def test_a_replay_says_where_the_money_went_and_what_would_cost_less(tmp_path):
    (tmp_path / "load.csv").write_text("name,start,end,cpu,memory\nfirst,0,3600,3,1Gi\nsecond,9000,9900,3,1Gi\n")
    url = await command_page(tmp_path, "replay", "--history=load.csv", pools=pool("small"))
    async with opened_at_both_widths(url) as tabs:
        for tab in tabs:
            await expect(tab.locator(".note")).to_contain_text("scaled up from only 2h45m")
            await expect(tab.locator(".card").last).to_contain_text(re.compile(r"shadowscale costs .* more than this"))
            await expect(tab.locator("#causes")).to_contain_text("Shorten --scale-down-unneeded-time")
            await expect(tab.locator("#pools tbody tr")).to_contain_text(["small"])
            rows = tab.locator("#alternatives tbody tr")
            await expect(rows).to_contain_text(["As replayed", "unneeded-time=2m", "replace", "unneeded-time=1h"])
            await expect(rows.nth(1)).to_contain_text(re.compile(r"-\d.\d %0\dm"))
            await tab.locator("#pods svg").focus()
            for _ in range(10):
                await tab.keyboard.press("ArrowLeft")
            await expect(tab.locator("#pods .legend")).to_contain_text("Running 0Waiting 0at hour 2.2")
            assert await tab.evaluate("document.documentElement.scrollWidth") == tab.viewport_size["width"]
