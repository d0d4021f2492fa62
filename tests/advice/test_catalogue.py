"""Tables of machine types and CloudProfiles, as catalogues and as price files."""

import json

import pytest
import yaml

import autoscaler
from autoscaler.inputs.prices import PriceFile
from autoscaler.inputs.type_table import MOST_ROWS
from autoscaler.model import type_names
from autoscaler.model.catalogue import MachineType
from autoscaler.model.pools import Pool
from autoscaler.model.timing import Timing
from autoscaler.providers.retyping import Oddity, name_for, stand_ins
from autoscaler.providers.state import ProviderSettings
from autoscaler.settings.exported import export
from benchmarks.paper import Paper
from tests.advice.samples import catalogue_file, profile

GIB = 2**30
SKYPILOT = (
    "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region,AvailabilityZone"
)
SKYPILOTS_ROWS = (
    "c4m16,,,4.0,16.0,,0.2,0.05,r1,a",
    "c4m16,,,4.0,16.0,,0.2,0.07,r1,b",
    "c4m16,,,4.0,16.0,,0.3,,r2,x",
    "g5.xlarge,A10G,1.0,4.0,16.0,\"{'Gpus': [{'Name': 'A10G', 'Count': 1}]}\",1.006,0.4,r1,a",
    ",T4,1,,,T4,0.35,0.1,r1,a",
)


def load(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return autoscaler.load_catalogue(path)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("type,cpu,memory_gib,price\nm.small,2,7.5,0.096\nm.big,16,64,1.008\n", "utf-8"),
        ("Prices: July\n\nPrice;Type;vCPUs;Memory (GiB)\n0,096;m.small;2;7,5\n;;;\n1,008;m.big;16;64\n", "utf-16"),
        (
            'TYPE\tCPU\tMEMORY_GIB\tPRICE\tnote\r\n"m.small"\t2.0\t7.5\t$0.096\tok\r\nm.big \t16\t64\t$1.008\r\n',
            "utf-8-sig",
        ),
    ],
)
def test_a_table_is_read_however_it_was_saved(tmp_path, text, encoding):
    catalogue = load(tmp_path / "no-suffix", text, encoding)
    assert list(catalogue.types.values()) == [
        MachineType(name="m.small", cpu=2000, memory=int(7.5 * GIB)),
        MachineType(name="m.big", cpu=16000, memory=64 * GIB),
    ]
    assert catalogue.prices == {"m.small/on-demand": 0.096, "m.big/on-demand": 1.008}
    assert dict(PriceFile(tmp_path / "no-suffix")) == catalogue.prices
    assert not catalogue.notices


def test_a_bad_row_is_skipped_with_its_line_and_cause_and_no_type_is_free(tmp_path):
    rows = ["good,2,8,0.1", "words,two,8,0.1", "empty,2,,0.1", "minus,2,8,-1", "free,2,8,0", "blank,2,8,", "a b,2,8,1"]
    catalogue = autoscaler.load_catalogue(
        catalogue_file(tmp_path, *rows, "good,4,8,0.1", "inf,2,8,inf", "good,2,8,0.2", "Total,9,9,1")
    )
    assert catalogue.prices == {"good/on-demand": 0.2}
    assert list(catalogue.types) == ["good", "free", "blank"]
    assert [(notice.object.rpartition(":")[2], notice.message) for notice in catalogue.notices] == [
        ("3", "skipped words: cpu: 'two' is not a number from 0 to 1e+06"),
        ("4", "skipped empty: memory_gib: expected a number above 0"),
        ("5", "skipped minus: price: '-1' is not a number from 0 to 1e+12"),
        ("6", "free: price: it is 0, which counts as no price"),
        ("7", "blank: price: it is missing, which counts as no price"),
        ("8", "skipped a b: type: expected a name of up to 63 letters, digits, dots, dashes and underscores"),
        ("9", "skipped good: an earlier row gives it another size"),
        ("10", "skipped inf: price: 'inf' is not a number from 0 to 1e+12"),
        ("11", "good/on-demand: an earlier row gives it another price; the higher counts"),
        ("12", "skipped Total: type: this row sums up the others"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("type,cpu,price\na,1,1\n", ":1: the header has no column 'memory_gib'"),
        ("type,cpu,memory_gib,price\na,x,1,1\n", ":2: no row can be used: skipped a: cpu"),
        ("type;cpu;memory_gib;price\na;1;1;1.008\n", ":2: price: '1.008' could mean 1.008 or 1008"),
        ("type,cpu,memory_gib,price\n" + "a,1,1,1\n" * (MOST_ROWS + 200), "larger than the limit of 200,000 rows"),
        ("m5.large: 0.096\n", "expected a CSV file with the columns type,cpu,memory_gib,price, or one CloudProfile"),
        ("kind: NamespacedCloudProfile\nspec: {}\n", "status.cloudProfileSpec: Object missing required field"),
    ],
    ids=range(6),
)
def test_a_catalogue_that_cannot_be_used_names_the_cause(tmp_path, text, cause):
    with pytest.raises(autoscaler.InputError, match=cause):
        load(tmp_path / "catalogue", text)


def test_skypilots_table_prices_each_pool_by_its_region_zone_and_capacity_type(tmp_path):
    prices = PriceFile(catalogue_file(tmp_path, *SKYPILOTS_ROWS, header=SKYPILOT))
    paper = Paper()
    for name, zone, capacity_type in (("fixed", "a", None), ("spot-a", "a", "spot"), ("spot-c", "c", "spot")):
        paper.pool(name, zone=zone, price=None, capacity_type=capacity_type)
    paper.pool("far", zone="y", price=None, labels={"topology.kubernetes.io/region": "r2"})
    plan = paper.plan(prices=prices)
    # The table lacks zone c, so its region's dearest zone stands for it.
    assert {name: pool.price for name, pool in plan.pools.items()} == {
        "fixed": 0.2,
        "spot-a": 0.05,
        "spot-c": 0.07,
        "far": 0.3,
    }
    assert plan.warnings == []
    recorded = export(autoscaler.Options(prices=prices), Timing(), ProviderSettings(), paper.inputs()[1][:1])
    assert recorded.options["prices"] == {"c4m16/r2/on-demand": 0.3}


def test_skypilots_table_says_which_zones_sell_a_type(tmp_path):
    catalogue = autoscaler.load_catalogue(catalogue_file(tmp_path, *SKYPILOTS_ROWS, header=SKYPILOT))
    assert catalogue.types["g5.xlarge"] == MachineType(
        name="g5.xlarge", cpu=4000, memory=16 * GIB, gpus=1, gpu_model="A10G"
    )
    assert [catalogue.is_sold_in("g5.xlarge", [zone, "r1"]) for zone in "ab"] == [True, False]
    assert not catalogue.notices


@pytest.mark.parametrize("dump", [yaml.safe_dump, json.dumps])
def test_a_cloud_profile_gives_its_usable_types_and_where_they_are_missing(tmp_path, dump):
    types = {
        "plain": (2, 8, {}),
        "retired": (2, 8, {"usable": False}),
        "arm": (4, 16, {"capabilities": {"architecture": ["arm64"]}}),
        "broken": ("many", 8, {}),
    }
    zones = [{"name": "a", "unavailableMachineTypes": ["arm"]}, {"name": 2}]
    whole = profile(types, regions=[{"name": "r1", "zones": zones}])
    merged = {"kind": "NamespacedCloudProfile", "spec": {}, "status": {"cloudProfileSpec": whole["spec"]}}
    for obj in (whole, {"kind": "List", "items": [merged]}):
        catalogue = load(tmp_path / "profile", dump(obj))
        assert {name: each.architecture for name, each in catalogue.types.items()} == {"plain": "amd64", "arm": "arm64"}
        assert catalogue.by_zone == {"a": {"plain"}, "r1-2": {"plain", "arm"}}
        [notice] = catalogue.notices
        assert notice.message.startswith("skipped machineTypes[3]: cpu: 'many' is not a quantity")


@pytest.mark.parametrize(
    ("test", "yes", "no"),
    [
        (
            type_names.is_burstable,
            "t3.large t4g.nano Standard_B2s e2-small ecs.t6-c1m1.large",
            "trn1.2xlarge t2d-standard-4",
        ),
        (type_names.is_metal, "m5.metal c7i.metal-24xl c3-standard-192-metal ecs.ebmg6.26xlarge", "m5.large"),
        (
            lambda name: type_names.architecture_of(name) == "arm64",
            "a1.large m7gd.large g5g.xlarge t2a-standard-4 Standard_D4ps_v5 ecs.g8y.large",
            "g4dn.xlarge m6a.large n2-standard-4 Standard_D4as_v5 ecs.g7.large",
        ),
        (type_names.has_accelerator, "inf2.xlarge a2-highgpu-1g g2-standard-4 Standard_NC6s_v3", "i3.large g1-small"),
    ],
)
def test_the_clouds_names_tell_what_a_type_is(test, yes, no):
    assert [name for name in f"{yes} {no}".split() if test(name)] == yes.split()


@pytest.mark.parametrize(
    ("patterns", "allowed"),
    [
        ([], "m6i.large m6i.xlarge"),
        (["*"], "m6i.large m6i.xlarge"),
        (["M6I.*", "!*.xlarge"], "m6i.large"),
        (["*", "t3.*"], "m6i.large m6i.xlarge t3.large"),
        (["m7g.*"], "m7g.large m7g.xlarge"),
        (["m6i.metal"], "m6i.metal"),
    ],
)
def test_an_odd_type_is_allowed_only_by_a_pattern_that_names_it(tmp_path, patterns, allowed):
    names = ["m6i.large", "m6i.xlarge", "m6i.metal", "t3.large", "m7g.large", "m7g.xlarge", "m7g.metal"]
    catalogue = autoscaler.load_catalogue(catalogue_file(tmp_path, *(f"{name},2,8,1" for name in names)))
    found = stand_ins(Pool(name="p", capacity={}, price=1, max_size=1), patterns, catalogue)
    assert [each.name for each, oddities in found.items() if not oddities] == allowed.split()


def test_a_pool_with_gpus_keeps_their_model(tmp_path):
    rows = ["g5.xlarge,4,16,1,1", "g5.2xlarge,8,32,1.2,1", "g4dn.xlarge,4,16,0.5,1", "m5.large,2,8,0.1,0"]
    source = Pool(name="p", capacity={"nvidia.com/gpu": 1}, instance_type="g5.xlarge", price=1, max_size=1)
    found = stand_ins(source, [], autoscaler.load_catalogue(catalogue_file(tmp_path, *rows)))
    assert {each.name: odd for each, odd in found.items()} == {
        "g5.xlarge": set(),
        "g5.2xlarge": set(),
        "g4dn.xlarge": {Oddity.ACCELERATOR},
    }


def test_a_clones_name_is_short_valid_and_its_own():
    pool = "shoot--a-long-project--a-long-cluster-workers-z1"
    names = {name_for(pool, each) for each in ("Standard_D4s_v5", "Standard_D4s.v5", "x" * 63, "x" * 62)}
    assert len(names) == 4
    assert all(len(name) <= 48 and name == name.lower() and "_" not in name for name in names)
