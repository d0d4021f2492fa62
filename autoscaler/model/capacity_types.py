"""Whether a pool's machines are spot or on-demand, and the keys under which their price may be given."""

from collections.abc import Mapping

from autoscaler.model.errors import InputError
from autoscaler.model.kinds import PREFIX

SPOT, ON_DEMAND = "spot", "on-demand"
CAPACITY_TYPE = PREFIX + "capacity-type"

_SPELLINGS = {"spot": SPOT, "preemptible": SPOT, "ondemand": ON_DEMAND}
_SPELLINGS |= dict.fromkeys(("normal", "regular", "standard"), ON_DEMAND)
_NAMING_LABELS = (
    *(CAPACITY_TYPE, "karpenter.sh/capacity-type", "eks.amazonaws.com/capacityType", "node.kubernetes.io/lifecycle"),
    *("cloud.google.com/gke-provisioning", "kubernetes.azure.com/scalesetpriority", "kubernetes.azure.com/priority"),
)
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


def price_key(instance_type: str, zone: str = "", capacity_type: str = "") -> str:
    return "/".join(filter(None, (instance_type, zone, capacity_type)))


def find_price(prices: Mapping[str, float], instance_type: str, zone: str, capacity_type: str) -> float | None:
    """The capacity type counts before the zone."""
    keys = (price_key(instance_type, z, c) for c in (capacity_type or ON_DEMAND, "") for z in (zone, ""))
    return next((prices[key] for key in keys if key in prices), None) if instance_type else None
