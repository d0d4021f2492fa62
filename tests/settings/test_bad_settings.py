"""A setting that limits us never fails open, and a stop always gets through: in single plans."""

import json

import msgspec
import pytest
import yaml

import autoscaler
from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.options import Consolidate, Options, SizeHold
from autoscaler.model.outages import note_outage
from autoscaler.model.reasons import Code
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.timing import Timing
from autoscaler.providers.mcm.kinds import MACHINE_DEPLOYMENT
from autoscaler.providers.state import ProviderSettings
from autoscaler.settings.config_map import apply_config_map
from autoscaler.settings.exported import ExportedSettings, export, imported, without_stops
from autoscaler.settings.keys import CAPS, KEYS, PROTECTIVE
from autoscaler.settings.last_good import LastGood
from benchmarks.paper import Paper, bought
from tests.cli.test_plan import run  # noqa: F401
from tests.settings.test_config_map import settings
from tests.support import ROOT

IN_MAP = "in ConfigMap kube-system/shadowscale"
GOOD_CAPS = {"max-nodes-total": "7", "max-price-total": "7", "gpu-total": "a:0:7"}
GOOD_CAPS |= {"cores-total": "0:7", "memory-total": "0:7"}


def applied(data, *, after=None, timing=None, **flags):
    snapshot = Snapshot()
    snapshot.add(settings() | {"data": data})
    last_good = after if after is None or isinstance(after, LastGood) else applied(after).last_good
    return apply_config_map(snapshot, Options(**flags), timing or Timing(), last_good)


def both_ways(**data):
    """One node could go, and one pod needs a machine of another pool."""
    paper = Paper()
    paper.objects.append(settings(**data))
    paper.pool("small")
    paper.pool("large", cpu=8)
    paper.full_node("small", "stays", cpu="1")
    paper.node("small", "spare")
    paper.pods("web", 1, on="spare")
    paper.pods("big", 1, "8")
    return paper


def outcome(plan):
    return bought(plan), [removal.node for removal in plan.remove]


@pytest.mark.parametrize(
    ("data", "buys", "removes", "words"),
    [
        ({"paused": "false", "colour": "blue"}, True, True, ""),
        ({"paused": "True", "min_saving": "much"}, False, False, f"paused {IN_MAP} is true"),
        ({"paused": "scale-up"}, False, True, f"paused {IN_MAP} is scale-up"),
        ({"paused": "scale-down"}, True, False, f"paused {IN_MAP} is scale-down"),
        ({"consolidate": "false", "version": "1"}, True, False, f"consolidate {IN_MAP} is off"),
        ({"disruption_window": "01:00-04:00 Asia/Tokio"}, True, False, f"disruption-window {IN_MAP} cannot be read"),
        ({"max_price_total": "9,5"}, False, True, f"held at 2 machines, since max-price-total {IN_MAP} cannot be read"),
        ({"memory_total": "64"}, False, False, f"memory-total {IN_MAP} cannot be read"),
        ({"max_price_total": "2"}, False, True, f"maximum of 2 an hour (max-price-total {IN_MAP})"),
    ],
)
def test_what_a_plan_may_do_and_whom_it_blames(data, buys, removes, words):
    plan = both_ways(**data).plan()
    assert outcome(plan) == ({"large": 1} if buys else {}, ["spare"] if removes else [])
    reasons = [*plan.unplaced.values(), *([] if removes else [plan.kept["spare"]])]
    assert all(words in reason.message for reason in reasons)


@pytest.mark.parametrize(("data", "goes"), [({"consolidate": "off"}, True), ({"paused": "scale-down"}, False)])
def test_only_a_pause_stops_a_removal_that_was_asked_for(data, goes):
    paper = both_ways(**data)
    paper.get(kinds.NODE, "spare")["metadata"]["annotations"] = {"shadowscale.dev/remove": "true"}
    assert bool(paper.plan().remove) == goes


def test_a_held_cluster_still_meets_its_minimums_within_the_flags_caps():
    paper = Paper()
    paper.objects.append(settings(max_nodes_total="5 or so"))
    paper.pool("p", low=3)
    paper.pods("web", 5, "3")
    assert (bought(paper.plan()), bought(paper.plan(max_nodes_total=2))) == ({"p": 3}, {"p": 2})


def test_a_minimum_that_came_later_does_not_use_up_the_room_for_a_lost_machine():
    paper = Paper()
    paper.pool("lost", zone="b")
    paper.pool("raised", low=1, high=1)
    paper.full_node("raised", "n1")
    paper.pods("web", 3, "3")
    assert bought(paper.plan(size_hold=SizeHold(cause="a cap cannot be read", sizes={"lost": 1}))) == {"lost": 1}


@pytest.mark.parametrize("key", sorted(KEYS.keys() - {"startup-taint", "ignore-taint", "status-taint"}))
def test_a_bad_value_has_the_effect_of_its_key_and_no_other(key):
    other = "eviction-cost" if key == "min-saving" else "min-saving"
    options = applied({key: "- {", other: "0.5"}).options
    assert getattr(options, KEYS[other].field) == 0.5
    assert (bool(options.no_removals), bool(options.size_hold)) == (key in PROTECTIVE, key in CAPS)
    assert ([fault.key for fault in options.faults], options.no_purchases) == ([key], None)


@pytest.mark.parametrize(("key", "text"), GOOD_CAPS.items())
def test_a_bad_cap_keeps_its_last_good_value_until_the_key_is_taken_out(key, text):
    field, good = KEYS[key].field, applied({key: text})
    options = applied({key: "7,5"}, after=good.last_good).options
    assert (getattr(options, field), options.size_hold) == (getattr(good.options, field), None)
    assert options.source(key) == f"the last good {key} {IN_MAP}"
    assert applied({key: "7,5"}, after=applied({}, after=good.last_good).last_good).options.size_hold
    assert applied({key: "7,5"}, after={key: text.replace("7", "0")}).options.size_hold


def test_a_bad_rule_stops_removals_whatever_it_was_before_and_a_bad_timer_does_not():
    before = {"consolidate": "replace", "paused": "scale-up", "scale-down-unneeded-time": "2h"}
    assert applied(before | {"consolidate": "of"}, after=before).options.no_removals
    both = applied(before | {"paused": "scale_up!"}, after=before).options
    assert both.no_removals and both.no_purchases
    bad_timer = before | {"scale-down-unneeded-time": "2 hours"}
    kept, flagged = applied(bad_timer, after=before), applied(bad_timer, timing=Timing(unneeded_time=5))
    assert (kept.timing.unneeded_time, flagged.timing.unneeded_time, kept.options.no_removals) == (7200, 5, None)


@pytest.mark.parametrize(
    ("data", "meant"),
    [
        ({"pasued": "true"}, "paused"),
        ({"Disruption_Budget": "1"}, "disruption-budget"),
        ({"maxNodesTotal": "3"}, "max-nodes-total"),
        ({"consolidat": "empty"}, "consolidate"),
        ({"consolidat": "off", "consolidate": "empty"}, ""),  # The key is there.
        ({"consolidation": "off"}, ""),  # Three edits.
        ({"statup-taint": "a"}, ""),  # It is near two keys,
        ({"statup-taint": "a", "status-taint": "b"}, "startup-taint"),  # and here one of them is absent.
    ],
)
def test_a_near_miss_is_a_bad_value_of_the_key_that_was_meant(data, meant):
    options = applied(data).options
    [fault] = options.faults
    assert (fault.key, next(iter(data)) in fault.message) == (meant, True)
    assert (bool(options.no_removals), bool(options.size_hold)) == (meant in PROTECTIVE, meant in CAPS)


def test_stored_values_are_no_more_trusted_than_the_config_map():
    stored = LastGood(values={"max-nodes-total": "90", "consolidate": "replace", "cores-total": "junk", "x": "y"})
    data = dict.fromkeys(("max-nodes-total", "consolidate", "cores-total"), "?")
    options = applied(data, after=stored, max_nodes_total=4, consolidate="off").options
    assert (options.max_nodes_total, options.consolidate) == (4, Consolidate.OFF)
    assert options.size_hold.cause == f"cores-total {IN_MAP} cannot be read"
    for text in ('{"version": 2}', '{"heldSizes": {"p": -1}}', "[", "[" * 100_000):
        with pytest.raises(InputError, match="shadowscale-last-good-settings"):
            LastGood.from_json(text)


def test_a_stop_gets_past_a_parallelism_of_zero():
    flags = {"timing": Timing(max_drain_parallelism=0), "consolidate": "empty"}
    modes = [applied({"consolidate": word}, **flags).options.consolidate for word in ("off", "repack")]
    assert modes == ["off", "empty"]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"disruption-window": " " * 200_000}, "200,000 characters"),
        ({"disruption-window": " "}, "names no time"),
        ({"paused": "x" * 9000}, "is not one of false, true"),
        ({f"note-{number}": "" for number in range(20_000)}, "20,000 unknown keys"),
    ],
    ids=["long", "blank", "long word", "many"],
)
def test_oversized_input_gets_one_short_message_and_stops_removals(data, words):
    options = applied(data).options
    [fault] = options.faults
    assert (words in fault.message, len(fault.message) < 500, bool(options.no_removals)) == (True, True, True)


def test_bare_yaml_values_in_a_file_count_and_binary_ones_are_bad(tmp_path):
    (tmp_path / "map.yaml").write_text(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: shadowscale, namespace: kube-system}\n"
        "data: {consolidate: off, max-nodes-total: 3, prices: {m5: 0.5}}\nbinaryData: {max-price-total: //4yAA==}\n"
    )
    options = apply_config_map(autoscaler.load(tmp_path / "map.yaml"), Options(), Timing()).options
    assert (options.consolidate, options.max_nodes_total, options.prices) == ("off", 3, {"m5": 0.5})
    assert "max-price-total" in options.size_hold.cause


@pytest.mark.parametrize(
    ("is_forbidden", "before", "stops", "holds"),
    [
        (False, None, True, True),
        (False, {}, True, False),
        (False, {"max-nodes-total": "3"}, True, False),
        (True, None, False, False),
        (True, {}, False, False),
        (True, {"max-nodes-total": "3"}, True, False),
        (True, {"max-nodes-total": "3", "max-price-total": "?"}, True, True),
    ],
)
def test_a_config_map_that_cannot_be_read_is_not_an_empty_one(is_forbidden, before, stops, holds):
    snapshot = Snapshot(unreadable={kinds.SETTINGS_MAP} if is_forbidden else set())
    if not is_forbidden:
        note_outage(snapshot, kinds.SETTINGS_MAP, "HTTP 500")
    options = apply_config_map(
        snapshot, Options(), Timing(), None if before is None else applied(before).last_good
    ).options
    assert (bool(options.no_removals), bool(options.size_hold), len(options.faults)) == (stops, holds, 1)
    assert options.max_nodes_total == (3 if before else 0)


def test_a_typed_flag_wins_over_the_config_map_and_its_faults(run):  # noqa: F811
    objects = both_ways(consolidate="empty", max_nodes_total="two", min_replica_count="some").objects
    flags = "--consolidate repack --max-nodes-total 0 --min-replica-count 0"
    plan = json.loads(run(f"plan -f cluster.json -o json {flags}", objects)[1])
    assert (len(plan["create"]), len(plan["remove"]), len(plan["warnings"])) == (1, 1, 2)
    assert "it goes" in run(f"explain node spare -f cluster.json {flags}", objects)[1]
    assert "min-replica-count in ConfigMap" in run("explain node spare -f cluster.json", objects)[1]


def test_a_word_in_the_library_means_what_the_flags_word_means():
    paper = both_ways()
    assert [paper.plan(consolidate=word).kept["spare"].reason for word in ("off", "empty")] == [
        Code.CONSOLIDATION_OFF,
        Code.NOT_EMPTY,
    ]
    options = Options(let_jobs_finish="false", paused=True, disruption_budget=0)
    assert (options.let_jobs_finish, bool(options.no_purchases), options.disruption_budget) == (False, True, "0")


@pytest.mark.parametrize(
    "given",
    [
        {"consolidate": "of"},
        {"consolidate": None},
        {"paused": "yes please"},
        {"skip_nodes_with_local_storage": "never"},
        {"startup_taints": "example.com/setup"},
        {"cores_total": "0:8"},
        {"max_nodes_total": 2.5},
        {"expendable_priority": "low"},
    ],
)
def test_a_bad_word_in_the_library_is_refused_by_its_field(given):
    with pytest.raises(InputError, match=f"^{next(iter(given))}: "):
        Options(**given)


def owner_writes(deployment, labels=None, **annotations):
    meta = deployment["spec"]["template"]["spec"]["nodeTemplate"]["metadata"]
    meta["annotations"] = {f"shadowscale.dev/{key.replace('_', '-')}": text for key, text in annotations.items()}
    meta["labels"] |= labels or {}


LISTED = {"prices": {"c4m16": 1, "c4m16/spot": 0.1, "c4m16/elsewhere": 0.1}, "max_price_total": 2}


@pytest.mark.parametrize(
    ("written", "flags", "machines"),
    [
        ({"price": "0"}, LISTED, 2),
        ({"prepaid": "6"}, LISTED, 2),
        ({"capacity_type": "spot"}, LISTED, 2),
        ({"labels": {"karpenter.sh/capacity-type": "spot", kinds.ZONE: "elsewhere"}}, LISTED, 2),
        ({"price": "2"}, LISTED, 1),
        ({"price": "0"}, {"max_price_total": 0.45}, 2),  # The estimate is 0.204.
        ({"capacity": "memory=4Gi"}, {"memory_total": (0, 32)}, 2),
        ({"price": "0"}, {"prices": {"c4m16": 1}}, 6),
    ],
)
def test_a_node_template_does_not_loosen_a_flags_cap(written, flags, machines):
    paper = Paper()
    owner_writes(paper.pool("p", price=None), **written)
    paper.pods("web", 6, "3")
    assert bought(paper.plan(**flags)) == {"p": machines}


def test_the_owners_prices_count_for_the_owners_cap_and_not_for_the_flags():
    paper = Paper()
    paper.pool("p", price=None)
    paper.pods("web", 6, "3")
    paper.objects.append(config_map := settings(prices="c4m16: 0.01"))
    plan = paper.plan(max_price_total=0.65)
    assert bought(plan) == {"p": 3}
    assert all("(--max-price-total, counted without" in reason.message for reason in plan.unplaced.values())
    config_map["data"]["max-price-total"] = "0.02"
    assert bought(paper.plan(max_price_total=0.65)) == {"p": 2}


def test_a_pool_with_a_bad_annotation_still_counts_against_the_price():
    paper = Paper()
    owner_writes(paper.pool("broken", price=None), priority="high")
    paper.full_node("broken", "n1")
    paper.pool("p", price=None)
    paper.pods("web", 6, "3")
    assert bought(paper.plan(**LISTED)) == {"p": 1}


@pytest.mark.parametrize("key", ["pasued", "disruption_windw", "min_siez"])
def test_a_misspelt_annotation_that_would_keep_nodes_keeps_them(key):
    paper = both_ways()
    paper.get(MACHINE_DEPLOYMENT, "small")["metadata"]["annotations"].pop("shadowscale.dev/min-size")
    owner_writes(paper.get(MACHINE_DEPLOYMENT, "small"), **{key: "2"})
    plan = paper.plan()
    assert (outcome(plan), "did you mean" in plan.kept["spare"].message) == (({"large": 1}, []), True)


def test_exported_settings_come_back_whole_and_a_replay_drops_their_stops():
    data = {"paused": "true", "disruption-budget": "few", "cores-total": "8", "prices": "a: 1"}
    options = applied(data, max_price_total=3, prices={"b": 2}).options
    sent = msgspec.json.encode(export(options, Timing(), ProviderSettings()))
    with imported(msgspec.json.decode(sent, type=ExportedSettings), "there") as (back, _, _):
        assert back == options
        lasting = without_stops(back)
        assert (lasting.no_removals, lasting.no_purchases, lasting.size_hold) == (None, None, None)


def test_stored_settings_keep_their_meaning():
    stored = {"skip_nodes_with_local_storage": False, "disruption_window": "Tue 01:00-02:00 UTC, Sun 09:00-10:00; Wed"}
    with imported(ExportedSettings(options=stored), "there") as (options, _, _):
        assert not options.skip_nodes_with_local_storage
        assert options.disruption_window == "Tue Sun 01:00-02:00 UTC 09:00-10:00; Wed"


def test_the_chart_knows_the_keys():
    schema = yaml.safe_load((ROOT / "manifests/values.schema.json").read_text())
    assert schema["properties"]["settings"]["properties"].keys() == KEYS.keys()
