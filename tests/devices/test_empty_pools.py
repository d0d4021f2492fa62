"""A pool at zero: what it declares, what is remembered of it, and what happens when either is wrong."""

import asyncio
import json
import random

import pytest
from msgspec.structs import replace

from autoscaler.controllers.answers import Yes
from autoscaler.controllers.scaleup.remember import RememberController
from autoscaler.model import kinds, marks
from autoscaler.model.devices import pack_slices, unpack_slices
from autoscaler.model.errors import InputError
from autoscaler.model.options import Options
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.pool_devices import published
from autoscaler.providers.devices import parse_devices
from autoscaler.providers.mcm.inventory import InventoryReader
from autoscaler.providers.mcm.kinds import MACHINE_CLASS, MACHINE_DEPLOYMENT
from autoscaler.providers.state import PoolState, ProviderSettings
from benchmarks.paper import DAY, bought
from tests.devices.samples import DRIVER, LARGE, card, each_claims, model_is, publish, selectors, wish

HOUR = 3600
RESTARTS = "RestartAllContainersOnContainerExits"
DESCRIBED = f"""
- driver: {DRIVER}
  count: 2
  attributes: {{model: fast, slots: 4, ecc: true}}
  versions: {{firmware: 9.1.0}}
  capacity: {{memory: 80Gi}}
"""


def annotations(paper):
    return paper.get(MACHINE_DEPLOYMENT, "p")["metadata"]["annotations"]


class Remembering:
    """The controller on a paper cluster. It is made anew each time, so that only what is stored survives."""

    def __init__(self, paper):
        self.paper, self.live, self.writes = paper, paper.snapshot(), 0

    def inventory(self):
        return InventoryReader(self.live, Options(), ProviderSettings()).read(self.paper.now)

    async def execute(self, command):
        annotations(self.paper)[marks.POOL_STATE] = command.change(self.inventory().status["p"].state).to_json()
        self.writes += 1
        return Yes(None)


def remember(paper):
    """Returns how many writes that took."""
    cluster = Remembering(paper)
    asyncio.run(RememberController(cluster, cluster, cluster).reconcile(paper.now))
    return cluster.writes


def empty_the_pool(paper):
    paper.objects[:] = [obj for obj in paper.objects if obj["kind"] not in ("Node", "Machine", "ResourceSlice")]
    paper.get(MACHINE_DEPLOYMENT, "p")["spec"]["replicas"] = 0
    paper.get(MACHINE_DEPLOYMENT, "p").pop("status", None)


def new_node(paper):
    return ClusterState(*paper.inputs(), Options(), (), {}).templates["p"].node


def expected_cards(paper):
    return sum(len(spec["devices"]) for spec in published(new_node(paper)).get(DRIVER, ()))


def test_declared_devices_are_bought_for_and_a_pool_that_says_too_little_hinders_no_other(paper):
    paper.pool("described", price=3, devices=DESCRIBED)
    paper.pool("plain", devices=f"{DRIVER}=2")
    picky = (
        f"cel.bind(its, device.attributes['{DRIVER}'], its.slots > 2 && its.ecc)",
        f"device.attributes['{DRIVER}']['firmware'].isGreaterThan(semver('9.0.0'))",
    )
    paper.pods("picky", 2, "100m", **each_claims(paper, "picky", wish(*picky, model_is("fast"), LARGE)))
    paper.pods("any", 4, "100m", **each_claims(paper))
    plan = paper.plan()
    assert (bought(plan), plan.unplaced, plan.warnings) == ({"described": 1, "plain": 2}, {}, [])


def test_declared_devices_serve_the_extended_resource_of_their_class(paper):
    paper.add(kinds.DEVICE_CLASS, "gpu", spec={"extendedResourceName": kinds.GPU, **selectors(model_is("fast"))})
    paper.pool("p", gpus=2, devices=DESCRIBED)
    paper.pods("plugin-style", 2, "100m", extra={kinds.GPU: "1"})
    paper.pods("claiming", 1, "100m", **each_claims(paper))
    plan = paper.plan()
    assert (bought(plan), plan.unplaced) == ({"p": 2}, {})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cards.example.com", "'cards.example.com' is not DRIVER=COUNT"),
        ("a.io=1, a.io=2", "'a.io' is given twice"),
        ("nvidia.com/gpu=2", "'nvidia.com/gpu' is not the name of a driver"),
        ("a.io=0", "a.io: count: 0 is not 1 or more"),
        ("a.io=999999999", "above the limit of 1024"),
        ("a.io=1," * 2000, "limit of 8192 characters"),
        ("a.io: 2", "a YAML list whose entries have `driver` and `count`"),
        ("[{driver: a.io", "broken YAML"),
        ("- {driver: a.io, count: 1, attribute: {}}", "unknown field `attribute`"),
        ("- {driver: a.io, count: two}", r"Expected `int`, got `str` - at `\$\[0\].count`"),
        ("- {driver: a.io, count: 1, attributes: {my-model: a}}", "a.io: 'my-model' is not the name of an attribute"),
        ("- {driver: a.io, count: 1, versions: {cuda: '12'}}", "versions.cuda: '12' is not a version"),
        ("- {driver: a.io, count: 1, capacity: {memory: 80 GB}}", "capacity.memory: '80 GB' is not a quantity"),
    ],
    ids=range(13),
)
def test_a_bad_declaration_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_devices(text)


def test_a_bad_or_useless_declaration_is_named_and_stops_no_other_pool(paper):
    paper.pool("bad", devices="many")
    paper.pool("misspelt", devices="card.example.com=2")
    paper.pool("good", price=2, devices=f"{DRIVER}=2")
    paper.pods("train", 1, **each_claims(paper))
    plan = paper.plan()
    said = {notice.object: notice.message for notice in plan.warnings}
    assert bought(plan) == {"good": 1}
    assert "annotation shadowscale.dev/devices: 'many' is not DRIVER=COUNT" in said["MachineDeployment bad"]
    assert "no DeviceClass selects the devices of driver card.example.com" in said["MachineDeployment misspelt"]


def test_the_last_node_is_remembered_in_one_small_write_and_counts_over_the_declaration(paper):
    paper.pool("p", devices=f"{DRIVER}=2")
    paper.node("p", "n1")
    rng = random.Random(1)
    ids = ({"uuid": {"string": rng.randbytes(16).hex()}, "model": {"string": "fast"}} for _ in range(8))
    publish(paper, "n1", [card(memory="80Gi") | {"attributes": attributes} for attributes in ids])
    assert (remember(paper), remember(paper)) == (1, 0)
    assert len(annotations(paper)[marks.POOL_STATE]) < 1000
    empty_the_pool(paper)
    assert remember(paper) == 0
    paper.pods("train", 9, "100m", **each_claims(paper, spec=wish(model_is("fast"), LARGE)))
    plan = paper.plan()
    assert (bought(plan), plan.unplaced) == ({"p": 2}, {})
    assert [notice.message for notice in plan.warnings] == [
        f"it declares 2 devices of driver {DRIVER}, but plans follow its nodes' 8"
    ]


def change_the_class(paper):
    paper.get(MACHINE_CLASS, "p-1")["metadata"]["name"] = "p-2"
    paper.get(MACHINE_DEPLOYMENT, "p")["spec"]["template"]["spec"]["class"]["name"] = "p-2"


def edit_the_memory(**fields):
    def edit(paper):
        state = PoolState.from_json(annotations(paper)[marks.POOL_STATE])
        annotations(paper)[marks.POOL_STATE] = replace(state, memory=replace(state.memory, **fields)).to_json()

    return edit


def damage_the_slices(paper):
    state = json.loads(annotations(paper)[marks.POOL_STATE])
    state["memory"]["drivers"][DRIVER]["slices"] = pack_slices([{"driver": DRIVER, "devices": "many"}])
    annotations(paper)[marks.POOL_STATE] = json.dumps(state)


@pytest.mark.parametrize("change", [change_the_class, edit_the_memory(version=2), damage_the_slices])
def test_a_memory_that_may_be_wrong_is_dropped(paper, change):
    paper.pool("p")
    paper.node("p", "n1")
    publish(paper, "n1", 3)
    remember(paper)
    empty_the_pool(paper)
    assert expected_cards(paper) == 3
    change(paper)
    assert expected_cards(paper) == 0


def test_slices_that_are_too_large_or_unreadable_are_not_remembered():
    assert pack_slices([{"driver": random.Random(1).randbytes(20_000).hex()}]) == ""
    assert unpack_slices("") == unpack_slices("not base64") == unpack_slices("AAAA") == []


def test_a_driver_that_stops_before_its_node_goes_is_not_forgotten(paper):
    paper.pool("p")
    for name in ("n1", "n2"):
        paper.node("p", name, age=HOUR)
    slices = [publish(paper, name, 2) for name in ("n1", "n2")]
    remember(paper)
    for one in slices:
        one["spec"]["devices"] = []
    assert remember(paper) == 0
    empty_the_pool(paper)
    assert expected_cards(paper) == 2


@pytest.mark.parametrize("known_by", ["declaration", "memory"])
def test_devices_that_never_come_are_tried_ever_more_rarely_until_a_node_has_them(paper, known_by):
    paper.pool("p", devices=f"{DRIVER}=2" if known_by == "declaration" else None)
    if known_by == "memory":
        paper.node("p", "first")
        publish(paper, "first", 2)
        remember(paper)
        empty_the_pool(paper)
    tries = []
    for hour in range(0, 6 * 24, 2):
        if expected_cards(paper):
            tries.append(hour)
            paper.node("p", f"n{hour}", age=0)
        paper.now += 2 * HOUR
        remember(paper)
        empty_the_pool(paper)
    assert tries == [0, 2, 10, 36, 134]
    paper.pods("train", 1, **each_claims(paper))
    plan = paper.plan()
    assert not plan.create and f"never published devices of driver {DRIVER}" in plan.warnings[0].message
    paper.node("p", "mended", age=0)
    publish(paper, "mended", 2)
    remember(paper)
    empty_the_pool(paper)
    assert expected_cards(paper) == 2


def test_two_nodes_without_the_devices_outweigh_an_older_one_until_the_declaration_changes(paper):
    paper.pool("p", devices=f"{DRIVER}=2")
    paper.node("p", "old", age=9 * DAY)
    publish(paper, "old", 2)
    paper.node("p", "n1", age=2 * HOUR)
    assert expected_cards(paper) == 2
    paper.node("p", "n2", age=HOUR)
    assert expected_cards(paper) == 0
    remember(paper)
    empty_the_pool(paper)
    assert expected_cards(paper) == 0
    annotations(paper)["shadowscale.dev/devices"] = DESCRIBED
    assert expected_cards(paper) == 2


def test_a_pool_at_zero_has_the_features_of_its_last_node_or_else_of_the_latest_kubelets(paper):
    def node(pool, name, version, *features):
        paper.node(pool, name)["status"] |= {"nodeInfo": {"kubeletVersion": version}, "declaredFeatures": [*features]}

    paper.pool("p")
    paper.pool("other", cpu=8)
    assert new_node(paper).api_node.declared_features == (RESTARTS,)
    node("p", "own", "v1.36.1", "Special")
    remember(paper)
    empty_the_pool(paper)
    node("other", "old", "v1.35.9")
    node("other", "n1", "v1.36.1", "Common", "Rare")
    node("other", "n2", "v1.36.3", "Common")
    assert new_node(paper).api_node.declared_features == ("Special",)
    change_the_class(paper)
    assert new_node(paper).api_node.declared_features == ("Common",)


def test_a_memory_of_version_1_still_counts_and_loses_nothing(paper):
    slices = (
        "eJxVjrsKwzAQBP9la8VErdr0aVIaF0I6gkC6MyfbBIT+3SKPIuUOs8vODZGOFKjCzQ3sC8EheI2XK7r5JxZ9MYiaDtIvqxO9fFkzTUEKDFgi"
        "3T8VtiOvIhmu4UlM6rckDGfNb/WtKFXZNdAjjxs32XkbSu/LCWpKMv4="
    )
    driver = {"slices": slices, "devices": 2, "seen": 10.0, "misses": 2, "missed": 90.0, "pauses": 1, "until": 99.0}
    memory = {"version": 1, "template": "e9069996e02b", "drivers": {DRIVER: driver}, "features": [RESTARTS]}
    paper.pool("p", devices=f"{DRIVER}=1")
    text = annotations(paper)[marks.POOL_STATE] = json.dumps({"version": 1, "memory": memory})
    assert expected_cards(paper) == 2
    assert json.loads(PoolState.from_json(text).to_json()) == json.loads(text)
