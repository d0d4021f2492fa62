"""Whether a pool's machines are spot or on-demand, and the keys under which their price may be given."""

from collections.abc import Mapping, Sequence

from autoscaler.model.errors import InputError
from autoscaler.model.kinds import PREFIX, REGION, ZONE

SPOT, ON_DEMAND = "spot", "on-demand"
CAPACITY_TYPE = PREFIX + "capacity-type"

_SPELLINGS = {"spot": SPOT, "preemptible": SPOT, "ondemand": ON_DEMAND}
_SPELLINGS |= dict.fromkeys(("normal", "regular", "standard"), ON_DEMAND)
_NAMING_LABELS = (
    *(CAPACITY_TYPE, "karpenter.sh/capacity-type", "eks.amazonaws.com/capacityType", "node.kubernetes.io/lifecycle"),
    *("cloud.google.com/gke-provisioning", "kubernetes.azure.com/scalesetpriority", "kubernetes.azure.com/priority"),
)
_AWS_ZONE_ID = "topology.k8s.aws/zone-id"
_SPOT_SWITCHES = ("cloud.google.com/gke-spot", "cloud.google.com/gke-preemptible")


def as_capacity_type(text: str) -> str:
    """Empty for any other word."""
    return _SPELLINGS.get(text.strip().lower().replace("-", "").replace("_", ""), "")


def parse_capacity_type(text: str) -> str:
    if not (found := as_capacity_type(text)):
        raise InputError(f"{text[:40]!r} is not {SPOT} or {ON_DEMAND}")
    return found


def capacity_type_of(labels: Mapping[str, str]) -> str:
    """Empty if no label says, which counts as on-demand."""
    named = (as_capacity_type(labels.get(key, "")) for key in _NAMING_LABELS)
    return next(filter(None, named), SPOT if "true" in map(labels.get, _SPOT_SWITCHES) else "")


def zone_place(zone: str, region: str) -> str:
    """A zone that is only a number gets its region's name in front, as Azure's nodes have it."""
    return f"{region}-{zone}" if region and zone.isdecimal() else zone


def places_of(labels: Mapping[str, str]) -> list[str]:
    """The names by which a list may know where such a node is, the most exact first."""
    zone, region = labels.get(ZONE, ""), labels.get(REGION, "")
    return list(filter(None, (zone, zone_place(zone, region), labels.get(_AWS_ZONE_ID), region)))


def price_key(instance_type: str, place: str = "", capacity_type: str = "") -> str:
    return "/".join(filter(None, (instance_type, place, capacity_type)))


def find_price(
    prices: Mapping[str, float], instance_type: str, places: Sequence[str], capacity_type: str
) -> float | None:
    """The capacity type counts before the place."""
    keys = (price_key(instance_type, p, c) for c in (capacity_type or ON_DEMAND, "") for p in (*places, ""))
    return next((prices[key] for key in keys if key in prices), None) if instance_type else None
