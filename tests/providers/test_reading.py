"""Pools and machine states from MCM's objects, with no cluster."""

import random
import time
from collections import Counter

import pytest
from msgspec.structs import replace

from autoscaler.model import kinds
from autoscaler.model.kinds import GPU, ZONE
from autoscaler.model.marks import POOL_STATE
from autoscaler.model.options import Options
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import format_time
from autoscaler.providers.annotations import PARSERS, TIMERS, PoolSettings
from autoscaler.providers.backoff import next_backoff
from autoscaler.providers.mcm.inventory import read_pools
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_SET
from autoscaler.providers.mcm.objects import PRIORITY, STAMP, TRIGGER
from autoscaler.providers.mcm.status import read_mcm_status
from autoscaler.providers.state import EMPTY, Backoff, Order, PoolState, ProviderSettings
from autoscaler.reporting.status import _scale_up
from autoscaler.sandbox.builders import make, mcm_deployment, pod_template, pool, workload

NOW = time.time()


def machine(name, phase="Running", age=86400, meta=None, machine_class="p-1", **last):
    meta = {"labels": {"name": "p", "node": name}, "creationTimestamp": format_time(NOW - age), **(meta or {})}
    status = {"currentStatus": {"phase": phase}, "lastOperation": last}
    return make(MACHINE, name, meta=meta, spec={"class": {"name": machine_class}}, status=status)


def read(*objects, **options):
    snapshot = Snapshot(taken_at=NOW)
    for obj in objects:
        snapshot.add(obj)
    pools, notices = read_pools(snapshot, Options(**options))
    return {pool.name: pool for pool in pools}, [notice.message for notice in notices]


def states(*objects):
    return {machine.name: machine.state for machine in read(*objects)[0]["p"].machines}


def stored(**fields):
    return {POOL_STATE: replace(EMPTY, **fields).to_json()}


def test_a_pool_at_zero_is_described_by_its_class_and_annotations():
    settings = {"capacity": "pods=10, example.com/dongle=2", "volume_limits": "ebs=3", "labels": {"team": "x"}}
    [p] = read(*pool("p", gpus=1, low=1, high=3, price=0.5, **settings))[0].values()
    assert (p.size, p.min_size, p.max_size, p.price, p.price_is_estimate) == (0, 1, 3, 0.5, False)
    assert p.capacity == {"cpu": 4000, "memory": 16 << 30, GPU: 1, "pods": 10, "example.com/dongle": 2}
    assert p.reserved == {"cpu": 80, "memory": 1124 << 20}
    assert p.volume_limits == {"ebs": 3}
    assert {ZONE: "a", "team": "x", "kubernetes.io/os": "linux"}.items() <= p.labels.items()
    assert (p.no_growth, p.no_shrink) == (None, None)


def test_flags_give_limits_and_prices_and_a_missing_price_is_estimated():
    objects = *pool("p", low=None, high=None, price=None), *pool("q", cpu=8, price=None)
    pools, notices = read(*objects, pool_limits={"p": (1, 2), "gone": (0, 1)}, prices={"c4m16": 7})
    assert (pools["p"].min_size, pools["p"].max_size, pools["p"].price) == (1, 2, 7)
    assert (pools["q"].price, pools["q"].price_is_estimate) == (11.529412, True)
    assert notices == [
        "--nodes names pool gone, which is not there",
        "no price is given for pool q; it is estimated from the other pools' prices",
    ]
    assert read(*pool("q", cpu=8, price=None))[0]["q"].price == 0.336
    assert read(*pool("p", low=None, high=None, price=None)) == ({}, [])


def test_an_estimate_does_not_win_for_being_in_another_unit():
    objects = *pool("p", price=None), *pool("free", cpu=2, price=0), *pool("twice", cpu=8, gib=32, price=None)
    pools, notices = read(*objects, prices={"c4m16": 20, "c4m61": 1})
    assert (pools["twice"].price, pools["free"].price) == (40, 0)
    assert notices[-1] == "no MachineClass has the instance type c4m61"


def test_the_placeholder_zone_is_no_zone_and_kube_proxy_reveals_the_version_label():
    selector = {"worker.gardener.cloud/pool": "p", "worker.gardener.cloud/kubernetes-version": "1.34.3"}
    proxy = workload(kinds.DAEMON_SET, pod_template("kube-proxy", nodeSelector=selector))
    labels = read(*pool("p", zone="no-zone"), proxy)[0]["p"].labels
    assert selector.items() <= labels.items()
    assert ZONE not in labels


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"high": "ten"}, "max-size: 'ten' is not a whole number"),
        ({"high": None}, "max-size: missing"),
        ({"low": 11}, "min-size: 11 is above"),
        ({"low": -1}, "min-size: '-1' is negative"),
        ({"price": "nan"}, "price: 'nan' is not a number"),
        ({"price": "9" * 401}, "is not a number"),
        ({"price": "1e300"}, "price: '1e300' is above the highest price"),
        ({"replicas": 2_000_000_000}, "spec.replicas: 2000000000 is above the limit"),
        ({"low": 2_000_000_000, "high": 2_000_000_000}, "minimum size of 2000000000 is above the limit"),
        ({"price": "0,19"}, "price: '0,19' is not a number"),
        ({"reserved": "cpu=80m;memory=1Gi"}, "reserved: 'cpu=80m;memory=1Gi' is not key=value"),
        ({"reserved": "cpu=80"}, "reserved: cpu=80 leaves nothing"),
        ({"capacity": "pods=many"}, "capacity: pods: 'many' is not a quantity"),
        ({"paused": "yes"}, "paused: 'yes' is not true"),
        ({"replicas": "two"}, "spec.replicas: Expected `int`"),
        ({"annotations": {"autoscaler.gardener.cloud/scale-down-unneeded-time": "1d"}}, "'1d' is not a duration"),
        ({"state": '{"version":2}'}, "state: it has format version 2"),
        ({"state": "{"}, "state: Input data was truncated"),
    ],
)
def test_a_bad_value_sidelines_only_its_pool_and_is_named(settings, words):
    pools, [notice] = read(*pool("bad", **settings), *pool("good"))
    assert list(pools) == ["good"]
    assert notice.startswith("pool bad is left alone: ")
    assert words in notice


def test_a_missing_or_empty_class_sidelines_its_pool():
    machine_class, deployment = pool("p")
    assert "there is no MachineClass 'p-1'" in read(deployment)[1][0]
    del machine_class["nodeTemplate"]["capacity"]["cpu"]
    assert "MachineClass p-1: nodeTemplate.capacity: cpu: missing" in read(machine_class, deployment)[1][0]


def test_the_priority_config_map_is_read_as_cluster_autoscaler_reads_it():
    def priorities(text):
        config = make(
            kinds.CONFIG_MAP, "cluster-autoscaler-priority-expander", "kube-system", data={"priorities": text}
        )
        pools, notices = read(*pool("gpu-z1"), *pool("web-z1"), *pool("own", priority=5), config)
        return {name: pool.priority for name, pool in pools.items()}, len(notices)

    assert priorities("10: ['.*']\r\n20:\r\n- gpu\r\n") == ({"gpu-z1": 20, "web-z1": 10, "own": 5}, 0)
    for broken in ("10: ['(']", "high: [gpu]", "[", "just text"):
        assert priorities(broken) == ({"gpu-z1": 0, "web-z1": 0, "own": 5}, 1)


def test_each_phase_has_its_state():
    assert states(
        *pool("p", replicas=7, annotations={TRIGGER: f"listed~{format_time(NOW)},bare", STAMP: format_time(NOW)}),
        machine("new", "", age=5),
        machine("overdue", "Pending", age=1300),
        machine("hiccup", "CrashLoopBackOff", age=5, errorCode="Unavailable"),
        machine("outage", "CrashLoopBackOff", age=90, errorCode="Unavailable"),
        machine("node-not-seen-yet", age=60),
        machine("sick", "Unknown"),
        machine("dead", "Failed"),
        machine("listed"),
        machine("bare"),
        machine("going", meta={"deletionTimestamp": format_time(NOW)}),
    ) == {
        **dict.fromkeys(["new", "hiccup", "node-not-seen-yet"], "Arriving"),
        **dict.fromkeys(["overdue", "outage"], "Failing"),
        **dict.fromkeys(["listed", "bare", "going"], "Leaving"),
        "sick": "Unhealthy",
        "dead": "Failed",
    }


def test_the_order_is_timed_and_not_the_machine_that_mcm_put_in_its_place():
    objects = pool("p", replicas=1, annotations=stored(orders=(Order(plan="x", at=NOW - 1600, count=1),)))
    assert states(*objects, machine("second", "Pending", age=400)) == {"second": "Failing"}
    objects[1]["spec"]["template"]["spec"]["creationTimeout"] = "30m"
    assert states(*objects, machine("second", "Pending", age=400)) == {"second": "Arriving"}


def test_a_failure_backs_off_its_own_pool_and_not_its_twin():
    others = *pool("twin"), *pool("elsewhere", zone="b"), *pool("larger", cpu=8)

    def backed_off(*objects):
        return {
            name for name, p in read(*objects, *others)[0].items() if p.no_growth and "sold out" in p.no_growth.message
        }

    failing = machine("m", "CrashLoopBackOff", age=1, errorCode="ResourceExhausted", description="sold out")
    assert backed_off(*pool("p", replicas=1), failing) == {"p"}
    for until, expected in ((NOW + 1, {"p"}), (NOW - 1, set())):
        backoff = Backoff(at=NOW - 60, until=until, failures=1, code="ResourceExhausted", message="sold out")
        assert backed_off(*pool("p", annotations=stored(backoff=backoff))) == expected


def test_backoff_doubles_with_jitter_up_to_its_limit_and_starts_afresh_after_a_quiet_time():
    last = None
    for longest in (300, 600, 1200, 1800, 1800):
        last = next_backoff(last, "", "", 0, ProviderSettings())
        assert 0.8 * longest <= last.until <= longest
    assert next_backoff(last, "", "", 4 * 3600, ProviderSettings()).failures == 1
    assert len({next_backoff(None, "", "", 0, ProviderSettings()).until for _ in range(20)}) > 1


def test_the_jitter_follows_the_seed_of_the_random_module():
    def pause():
        random.seed(5)
        return next_backoff(None, "", "", 0, ProviderSettings()).until

    state = random.getstate()
    assert pause() == pause()
    random.setstate(state)


def test_a_backoff_carries_its_code_whatever_the_code_and_message_look_like():
    failing = machine("m", "CrashLoopBackOff", age=1, errorCode="Quota.Exceeded", description="after retrying: no")
    shown = _scale_up(Counter(), read(*pool("p", replicas=1), failing)[0]["p"])
    assert (shown["status"], shown["backoffInfo"]["errorCode"]) == ("Backoff", "Quota.Exceeded")
    backoff = Backoff(at=NOW - 60, until=NOW + 60, failures=1, code="Timeout", message="late")
    assert read(*pool("p", annotations=stored(backoff=backoff)))[0]["p"].backoff_code == "Timeout"
    assert read(*pool("p", paused="true", annotations=stored(backoff=backoff)))[0]["p"].backoff_code == ""


def test_each_annotation_of_a_pool_has_a_field_in_its_settings():
    assert {key.rpartition("/")[2].replace("-", "_") for key in PARSERS | TIMERS} == set(PoolSettings.__struct_fields__)


def test_no_machine_is_offered_while_mcm_would_delete_another_in_its_place():
    def kept(*machines):
        found = read(*pool("p", replicas=len(machines)), *machines)[0]["p"].machines
        return {machine.name for machine in found if machine.keep}

    preserved = {"annotations": {"node.machine.sapcloud.io/preserve": "now"}}
    assert kept(machine("a"), machine("b", "Failed"), machine("c", meta=preserved)) == {"b", "c"}
    assert kept(machine("a"), machine("first", meta={"annotations": {PRIORITY: "1"}})) == {"a"}


def test_a_named_machine_that_mcm_kept_fills_its_place_but_is_no_room():
    objects = pool("p", replicas=1, annotations={TRIGGER: "m", STAMP: format_time(NOW - 600)})
    assert states(*objects, machine("m")) == {"m": "Failed"}


def test_what_stops_a_pool():
    def stops(change=None, *more, **settings):
        machine_class, deployment = pool("p", **settings)
        for part, values in (change or {}).items():
            deployment[part] = deployment.get(part, {}) | values
        p = read(machine_class, deployment, *more)[0]["p"]
        return tuple(reason and reason.reason for reason in (p.no_growth, p.no_shrink))

    old = machine("m", machine_class="p-0")
    assert stops(paused="scale-up") == ("Paused", None)
    assert stops(paused="scale-down") == (None, "Paused")
    assert stops({"metadata": {"labels": {"freeze": "True"}}}) == ("Frozen", "Frozen")
    assert stops({"metadata": {"generation": 2}, "status": {"observedGeneration": 1}}) == (None, "ProviderDown")
    assert stops({"status": {"replicas": 2, "updatedReplicas": 1}}) == (None, "Rollout")
    assert stops(None, old, replicas=1) == (None, "Rollout")
    assert stops({"spec": {"strategy": {"type": "InPlaceUpdate"}}}, old, replicas=1) == ("Rollout", "Rollout")
    assert stops(None, mcm_deployment("default", "v0.62.1")) == ("ProviderDown", "ProviderDown")


def machine_set(deployment, name="p-set", **meta):
    owner = {"kind": "MachineDeployment", "name": "p", "controller": True}
    return make(MACHINE_SET, name, meta={"ownerReferences": [owner], **meta}, spec=deployment["spec"])


def test_a_machine_that_was_updated_in_place_is_judged_by_its_machine_set():
    machine_class, deployment = pool("p", replicas=1)
    deployment["spec"]["strategy"] = {"type": "InPlaceUpdate"}
    owner = {"kind": "MachineSet", "name": "p-set", "controller": True}
    updated = machine("m", machine_class="p-0", meta={"ownerReferences": [owner]})
    p = read(machine_class, deployment, machine_set(deployment), updated)[0]["p"]
    assert (p.no_growth, p.no_shrink, p.machines[0].outdated) == (None, None, False)


def test_a_frozen_machine_set_stops_its_pool_unless_it_is_an_old_one():
    objects, old = pool("p"), pool("p")[1]
    old["spec"]["template"]["spec"]["class"]["name"] = "p-0"
    assert read(*objects, machine_set(objects[1], labels={"freeze": "True"}))[0]["p"].no_growth.reason == "Frozen"
    assert read(*objects, machine_set(old, labels={"freeze": "True"}))[0]["p"].no_growth is None


@pytest.mark.parametrize(
    ("tag", "entry"),
    [("v0.61.2", "m"), ("v0.61.3", "m~T"), ("v0.63.0-dev@sha256:00", "m~T"), ("v1.0.0", "m~T"), ("latest", "m")],
)
def test_the_entry_is_one_that_the_release_understands(tag, entry):
    deployment = mcm_deployment("default", tag)
    sidecar = {
        "name": "machine-controller-manager-provider-aws",
        "image": "r:5000/machine-controller-manager-provider-aws:v0.99.0",
    }
    deployment["spec"]["template"]["spec"]["containers"].insert(0, sidecar)
    snapshot = Snapshot()
    snapshot.add(deployment)
    assert read_mcm_status(snapshot, "default").entry("m", "T") == entry
    assert read_mcm_status(snapshot, "default", "v0.60.0").entry("m", "T") == "m"


def test_the_pool_state_survives_fields_that_a_later_release_adds():
    assert PoolState.from_json('{"version":1,"grown":5,"novelty":true}') == replace(EMPTY, grown=5)
