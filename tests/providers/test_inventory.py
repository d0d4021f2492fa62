"""The daemon's inventory follows the cache. Its work is counted, not timed."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from autoscaler.model import kinds, marks
from autoscaler.model.clock import NEVER
from autoscaler.model.kinds import NODE, PREFIX
from autoscaler.model.pools import machines_by_node
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.mcm import objects
from autoscaler.providers.mcm.inventory import InventoryReader
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_DEPLOYMENT
from autoscaler.providers.state import EMPTY, Backoff, Order, ProviderSettings
from autoscaler.sandbox import builders
from tests.providers.cached import (
    MACHINE_NAME,
    CachedCluster,
    RandomChanges,
    kube_proxy,
    machine,
    mcm,
    node,
    priorities,
)
from tests.support import sample

# Reading a pool always parses these two, so they count how many pools were read.
ONE_POOL = {"MachineDeployment": 1, "MachineClass": 1}


@pytest.fixture
def cluster():
    cluster = CachedCluster()
    cluster.put(mcm(), kube_proxy("a", "1.34.3"))
    for name in "abc":
        cluster.add_pool(name, 20)
    return cluster


@pytest.fixture
def parsed(cluster, monkeypatch):
    """How many objects of each kind were parsed since the first inventory."""
    cluster.provider.inventory()
    counts, read, of = Counter(), objects.read, Snapshot.of

    def counting_read(obj, body):
        counts[obj["kind"]] += 1
        return read(obj, body)

    def counting_of(snapshot, kind):
        counts.update(["all Nodes"] if kind is NODE else [])
        return of(snapshot, kind)

    monkeypatch.setattr(objects, "read", counting_read)
    monkeypatch.setattr(Snapshot, "of", counting_of)
    return counts


def changed_pools(before, after):
    return {n for n in after.pools if after.pools[n] is not before.pools[n] or after.status[n] is not before.status[n]}


def machine_named(inventory, name):
    return next(machine for machine in inventory.pools[name[0]].machines if machine.name == name)


def test_a_change_that_does_not_matter_costs_nothing(cluster, parsed, monkeypatch):
    before = cluster.provider.inventory()
    monkeypatch.setattr(InventoryReader, "_read_all", lambda *_: pytest.fail("the pools were gone through"))
    cluster.edit(NODE, "a-1", "metadata", "labels", to={"team": "x"})
    cluster.edit(NODE, "a-2", "metadata", "annotations", to={marks.UNNEEDED_SINCE: "then"})
    cluster.edit(NODE, "a-3", "spec", "taints", to=[{"key": "k", "effect": "NoSchedule"}])
    cluster.edit(NODE, "a-4", "status", "conditions", to=[{"type": "Ready", "status": "False"}])
    cluster.put(node("of-no-pool"), builders.workload(kinds.DAEMON_SET, builders.pod_template("logs")))
    cluster.clock.time += 86400
    assert cluster.provider.inventory() is before
    assert parsed == {}
    cluster.edit(MACHINE, "a-1", "status", "conditions", to=[{"type": "Ready", "status": "False"}])
    assert cluster.provider.inventory() is before
    assert parsed == {"Machine": 1}


def test_a_machine_change_reads_one_pool_and_parses_one_machine(cluster, parsed):
    before = cluster.provider.inventory()
    cluster.edit(MACHINE, "b-3", "status", "currentStatus", "phase", to="Unknown")
    after = cluster.provider.inventory()
    assert (machine_named(before, "b-3").state, machine_named(after, "b-3").state) == ("Running", "Unhealthy")
    assert (changed_pools(before, after), parsed) == ({"b"}, ONE_POOL | {"Machine": 1})


def test_a_node_change_that_matters_reads_one_pool_and_parses_no_machine(cluster, parsed):
    before = cluster.provider.inventory()
    cluster.edit(NODE, "c-0", "metadata", "annotations", to={objects.PRESERVE: "now"})
    after = cluster.provider.inventory()
    assert "is preserved" in machine_named(after, "c-0").keep.message
    assert (changed_pools(before, after), parsed) == ({"c"}, ONE_POOL)


@pytest.mark.parametrize("link", [{"instance": "a-new"}, {"labels": {MACHINE_NAME: "a-new"}}])
def test_a_node_that_registers_is_found_before_its_machine_names_it(cluster, parsed, link):
    cluster.put(machine("a-new", "a", cluster.clock.time))
    before = cluster.provider.inventory()
    parsed.clear()
    cluster.put(node("fresh", **link))
    after = cluster.provider.inventory()
    assert (machine_named(before, "a-new").state, after.by_node["fresh"][1].state) == ("Arriving", "Running")
    assert (changed_pools(before, after), parsed) == ({"a"}, ONE_POOL)


def test_a_timeout_reads_only_its_pool_and_not_before_it_ends(cluster, parsed):
    start = cluster.clock.time
    backoff = Backoff(at=start, until=start + 300, failures=1, code="Quota", message="none left")
    state = replace(EMPTY, backoff=backoff).to_json()
    cluster.edit(MACHINE_DEPLOYMENT, "a", "metadata", "annotations", marks.POOL_STATE, to=state)
    cluster.put(machine("b-new", "b", start, "Pending"))
    for moment, pool, code in ((start + 300, "a", ""), (start + 19 * 60, "b", "Timeout")):
        before = cluster.provider.inventory()
        assert before.valid_until == moment
        parsed.clear()
        cluster.clock.time = moment - 0.001
        assert cluster.provider.inventory() is before
        cluster.clock.time = moment
        after = cluster.provider.inventory()
        assert (changed_pools(before, after), after.pools[pool].backoff_code, parsed) == ({pool}, code, ONE_POOL)
    assert after.valid_until == NEVER


@pytest.mark.parametrize(
    ("obj", "pools"),
    [
        (builders.pool("b", cpu=8)[0], {"b"}),
        (kube_proxy("a", "1.35.0"), {"a"}),
        (priorities("10: [c]"), {"c"}),
        (mcm(available=0), {"a", "b", "c"}),
        (mcm(available=2), set()),
    ],
)
def test_another_object_changes_only_the_pools_that_it_concerns(cluster, parsed, obj, pools):
    before = cluster.provider.inventory()
    cluster.put(obj)
    after = cluster.provider.inventory()
    assert (changed_pools(before, after), after is before) == (pools, not pools)
    assert parsed.keys() <= ONE_POOL.keys()


def test_an_estimated_price_follows_the_other_pools_without_its_own_being_read(cluster, parsed):
    cluster.add_pool("estimated", 2, price=None)
    before = cluster.provider.inventory()
    cluster.edit(MACHINE, "a-0", "status", "currentStatus", "phase", to="Unknown")
    assert changed_pools(before, cluster.provider.inventory()) == {"a"}
    parsed.clear()
    for name in "ab":
        cluster.edit(MACHINE_DEPLOYMENT, name, "metadata", "annotations", PREFIX + "price", to="3")
    after = cluster.provider.inventory()
    assert (before.pools["estimated"].price, after.pools["estimated"].price) == (1, 3)
    assert parsed == {"MachineDeployment": 2, "MachineClass": 2}


def test_closed_orders_are_remembered_only_while_they_are_stored(cluster):
    for number in range(5):
        order = Order(plan=f"plan-{number}", at=cluster.clock.time, count=1)
        state = replace(EMPTY, orders=(order,)).to_json()
        for pool in "ab":
            cluster.edit(MACHINE_DEPLOYMENT, pool, "metadata", "annotations", marks.POOL_STATE, to=state)
            cluster.provider.close_orders(pool)
    cluster.delete(MACHINE_DEPLOYMENT, "b")
    assert cluster.provider._closed_orders == {"a": {order}}


def test_a_node_name_that_is_used_again_belongs_to_the_newest_machine(cluster):
    for name, pool, age in (("a-new", "a", 10), ("c-old", "c", 5000)):
        cluster.put(machine(name, pool, cluster.clock.time - age, labels={"node": "reused"}))
    inventory = cluster.provider.inventory()
    assert inventory.by_node["reused"][1].name == "a-new"
    assert inventory.by_node == machines_by_node(inventory.pools.values())


def test_closing_orders_reads_only_their_pool(cluster, parsed):
    order = Order(plan="x", at=cluster.clock.time, count=1)
    state = replace(EMPTY, orders=(order,)).to_json()
    cluster.edit(MACHINE_DEPLOYMENT, "a", "metadata", "annotations", marks.POOL_STATE, to=state)
    before = cluster.provider.inventory()
    parsed.clear()
    cluster.provider.close_orders("a")
    after = cluster.provider.inventory()
    assert (before.status["a"].state.orders, after.status["a"].state.orders) == ((order,), ())
    assert (changed_pools(before, after), parsed) == ({"a"}, ONE_POOL)


def test_an_unusable_pool_is_not_read_again_until_it_changes(cluster, parsed):
    cluster.edit(MACHINE, "a-0", "status", "currentStatus", "phase", to=7)
    assert list(cluster.provider.inventory().pools) == ["b", "c"]
    parsed.clear()
    cluster.delete(MACHINE, "b-0")
    assert "Machine a-0: status.currentStatus.phase" in cluster.provider.inventory().warnings[0].message
    assert parsed == ONE_POOL
    cluster.delete(MACHINE, "a-0")
    assert list(cluster.provider.inventory().pools) == ["a", "b", "c"]


@pytest.mark.parametrize("seed", sample(range(6), quick=[0, 1]))
def test_after_any_changes_it_equals_one_that_is_read_from_scratch(seed):
    rng, cluster = random.Random(seed), CachedCluster(pool_limits={"c": (0, 9)}, prices={"c8m16": 2})
    for name in RandomChanges.POOLS:
        cluster.add_pool(name, 3)
    changes, closed, states = RandomChanges(cluster, rng), {name: frozenset() for name in RandomChanges.POOLS}, set()
    before = cluster.provider.inventory()
    for _ in range(500):
        if before.pools and rng.random() < 0.03:
            name = rng.choice(list(before.pools))
            closed[name] |= set(before.status[name].state.orders)
            cluster.provider.close_orders(name)
        else:
            for _ in range(rng.choice([1, 1, 1, 4])):
                changes.make_one()
        scratch = InventoryReader(cluster.cache.snapshot(), cluster.options, ProviderSettings())
        for name, orders in closed.items():
            scratch.set_closed_orders(name, orders)
        after = cluster.provider.inventory()
        assert after == scratch.read(cluster.clock.time)
        assert (after is before) == (after == before)
        for name in after.pools.keys() & before.pools.keys():
            assert (after.pools[name] is before.pools[name]) == (after.pools[name] == before.pools[name])
            assert (after.status[name] is before.status[name]) == (after.status[name] == before.status[name])
        states |= {machine.state for pool in after.pools.values() for machine in pool.machines}
        before = after
    assert len(states) == 6
