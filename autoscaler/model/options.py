"""The settings that decide a plan. docs/reference.md explains each, and its default."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import StrEnum
from numbers import Integral, Real
from pathlib import Path
from typing import Self, cast

from autoscaler.model.capacity_types import find_price
from autoscaler.model.catalogue import Catalogue
from autoscaler.model.disruption import checked_budget, checked_window
from autoscaler.model.errors import InputError
from autoscaler.model.reasons import Code, Notice, Reason

MAX_PRICE = 1e12
_AMOUNTS = (
    *("max_nodes_total", "min_saving", "eviction_cost", "time_budget", "new_pod_delay", "min_replica_count"),
    *("utilization_threshold", "gpu_utilization_threshold", "max_unready_percentage", "ok_unready_count"),
    "max_price_total",
)
_WHOLE_NUMBERS = ("max_nodes_total", "min_replica_count", "ok_unready_count", "expendable_priority")


class Consolidate(StrEnum):
    OFF = "off"
    EMPTY = "empty"
    REPACK = "repack"
    REPLACE = "replace"

    @classmethod
    def parse(cls, text: str) -> Self:
        """YAML reads a bare `off` as it reads `no` and `false`, so a tool may hand on any of them."""
        word = "off" if text.lower() in ("false", "no") else text.lower()
        if word not in list(cls):
            raise InputError(f"{text!r} is not one of {', '.join(cls)}")
        return cls(word)


class Paused(StrEnum):
    FALSE = "false"
    TRUE = "true"
    SCALE_DOWN = "scale-down"
    SCALE_UP = "scale-up"

    @classmethod
    def parse(cls, text: str) -> Self:
        if text.lower() not in list(cls):
            raise InputError(f"{text!r} is not one of {', '.join(cls)}")
        return cls(text.lower())


def switch(text: str) -> bool:
    if text.lower() not in ("1", "t", "true", "0", "f", "false"):
        raise InputError(f"{text!r} is not true or false")
    return text.lower() in ("1", "t", "true")


@dataclass(frozen=True)
class SettingFault:
    """A setting that does not count as it is written."""

    source: str
    """The ConfigMap, or the price file."""
    key: str
    """One of ours, and never the user's text. Empty for a key that we do not know, and for the source as a whole."""
    message: str

    @property
    def notice(self) -> Notice:
        return Notice(self.source, self.message)


@dataclass(frozen=True, kw_only=True)
class SizeHold:
    """Stands in for a cap that cannot be read and has no last good value."""

    cause: str
    sizes: Mapping[str, int] | None = None
    """By pool, when the hold began. Only their sum counts. None means the sizes that the pools have now."""
    keeps_nodes: bool = False
    """Whether that cap has a minimum too."""


@dataclass(frozen=True)
class PriceCap:
    most: float
    prices: Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class Options:
    provider: str = ""
    """Whose objects are the pools. Empty means the provider that has any."""
    cluster_name: str = ""
    """Whose machines count, where one namespace has those of several clusters."""
    consolidate: Consolidate = Consolidate.REPACK
    paused: Paused = Paused.FALSE
    prices: Mapping[str, float] = field(default_factory=dict)
    """Per machine-hour, by `TYPE`, `TYPE/ZONE`, `TYPE/CAPACITY-TYPE` or `TYPE/ZONE/CAPACITY-TYPE`, or by region."""
    catalogue: Catalogue | None = None
    """The types for which pools may be cloned. Its prices count where `prices` has none."""
    pool_limits: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """Minimum and maximum by pool name, as `--nodes` gives them."""
    max_nodes_total: int = 0
    """0 means no limit."""
    cores_total: tuple[int, int] | None = None
    memory_total: tuple[int, int] | None = None
    """The cluster's least and most, in cores and in GiB."""
    gpu_total: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """The same by type of GPU."""
    max_price_total: float = 0.0
    """Per hour. 0 means no limit."""
    max_spot_share: float = 1.0
    """The share of the cluster's cores up to which spot machines are bought."""
    min_saving: float = 0.05
    """The share of the replaced nodes' price that a replacement must save."""
    eviction_cost: float = 1.0
    """How heavily evictions weigh against a saving. At 1, each must save the price of a tenth of a core."""
    disruption_window: str = ""
    disruption_budget: str = ""
    """For the whole cluster, in the form of a pool's annotations. Empty means no limit."""
    let_jobs_finish: bool = False
    time_budget: float = 10.0
    """The most seconds that the packer may spend on one problem."""

    scheduler_config: Path | None = None
    scheduler_feature_gates: str = ""
    call_extenders: bool = False
    kubernetes_version: str = ""
    """The scheduler's minor version, such as `1.34`. Empty means the cluster's."""
    binaries: Path | None = None
    """A folder to search for kube-scheduler first."""
    repeatable: bool = False
    """Whether the scheduler breaks its ties the same way each time. That costs a request for each pod."""

    expendable_priority: int = -10
    """Pods below this priority neither buy a machine nor keep one."""
    new_pod_delay: float = 0.0
    startup_taints: tuple[str, ...] = ()
    status_taints: tuple[str, ...] = ()
    utilization_threshold: float | None = None
    gpu_utilization_threshold: float | None = None
    ignore_daemonsets_utilization: bool = False
    skip_nodes_with_system_pods: bool = False
    skip_nodes_with_local_storage: bool = True
    skip_nodes_with_custom_controller_pods: bool = True
    min_replica_count: int = 0
    max_unready_percentage: float = 45.0
    ok_unready_count: int = 3

    # The rest is what reading the ConfigMap leaves behind. No flag sets it.
    sources: Mapping[str, str] = field(default_factory=dict)
    """By key: where a setting comes from, if not from the flag of that name."""
    faults: tuple[SettingFault, ...] = ()
    unreadable_rule: str = ""
    """Names a setting that may have been meant to protect pods, and cannot be read. No node goes until it can."""
    size_hold: SizeHold | None = None
    flag_price_cap: PriceCap | None = None
    """What the flags gave, where the ConfigMap has changed `max_price_total` or `prices`."""

    def source(self, key: str) -> str:
        """How a message names a setting, so that the reader knows where to change it."""
        return self.sources.get(key, f"--{key}")

    def price_of(self, instance_type: str, places: Sequence[str], capacity_type: str) -> float | None:
        return self._listed_price(self.prices, instance_type, places, capacity_type)

    def operators_price_of(self, instance_type: str, places: Sequence[str], capacity_type: str) -> float | None:
        """The price that counts against `operators_price_cap`."""
        cap = self.operators_price_cap
        return self._listed_price(cap.prices if cap.most else self.prices, instance_type, places, capacity_type)

    def _listed_price(
        self, prices: Mapping[str, float], instance_type: str, places: Sequence[str], capacity_type: str
    ) -> float | None:
        lists = prices, self.catalogue.prices if self.catalogue else {}
        found = (find_price(each, instance_type, places, capacity_type) for each in lists)
        return next((price for price in found if price is not None), None)

    @property
    def cautions(self) -> list[str]:
        """What an operator should not have to look for: a pause, and each setting that does not count as written."""
        paused = [] if self.paused is Paused.FALSE else [self._pause().message]
        return [*paused, *(f"{fault.source}: {fault.message}" for fault in self.faults)]

    @property
    def operators_price_cap(self) -> PriceCap:
        """The cap that nothing written by the cluster's owner may loosen."""
        return self.flag_price_cap or PriceCap(self.max_price_total, self.prices)

    @property
    def no_removals(self) -> Reason | None:
        """Why no move may begin and no deletion be sent now, in any pool."""
        if self.paused in (Paused.TRUE, Paused.SCALE_DOWN):
            return self._pause()
        if self.unreadable_rule:
            return Reason(Code.MOVES_NOT_ALLOWED, f"{self.unreadable_rule} cannot be read")
        if self.consolidate is Consolidate.OFF:
            return Reason(Code.CONSOLIDATION_OFF, f"{self.source('consolidate')} is off")
        return None

    def why_not_remove(self, *, is_requested: bool) -> Reason | None:
        """`no_removals` for one node. Turning consolidation off leaves removals on request as they are."""
        stop = self.no_removals
        return None if is_requested and stop and stop.reason is Code.CONSOLIDATION_OFF else stop

    @property
    def no_purchases(self) -> Reason | None:
        """Why no machine may be ordered now, in any pool."""
        if self.paused in (Paused.TRUE, Paused.SCALE_UP):
            return self._pause()
        return None

    def _pause(self) -> Reason:
        return Reason(Code.PAUSED, f"{self.sources.get('paused', 'paused')} is {self.paused}")

    def __post_init__(self) -> None:
        self._read_words()
        self._check_numbers()
        if not isinstance(self.catalogue, Catalogue | None):
            raise InputError("catalogue: expected what `load_catalogue` returns")
        for name in ("startup_taints", "status_taints"):
            if isinstance(getattr(self, name), str):
                raise InputError(f"{name}: expected a tuple of taint keys")

    def _check_numbers(self) -> None:
        if not _is_amount(self.max_spot_share, 1):
            raise InputError("max_spot_share: expected a number from 0 to 1")
        for name, price in self.prices.items():
            if not _is_amount(price, MAX_PRICE):
                raise InputError(f"prices: {name}: expected a number from 0 to {MAX_PRICE:g}")
        ranges = {f"{f}: {name}": pair for f in ("pool_limits", "gpu_total") for name, pair in getattr(self, f).items()}
        ranges |= {name: pair for name in ("cores_total", "memory_total") if (pair := getattr(self, name))}
        for name, pair in ranges.items():
            if not _is_range(pair):
                raise InputError(f"{name}: expected two whole numbers, with 0 <= minimum <= maximum")
        for name in _AMOUNTS:
            value = getattr(self, name)
            if not (_is_amount(value, math.inf) or (value is None and name.endswith("threshold"))):
                raise InputError(f"{name}: expected a number that is not negative")
        for name in _WHOLE_NUMBERS:
            if not isinstance(getattr(self, name), Integral):
                raise InputError(f"{name}: expected a whole number")

    def _read_words(self) -> None:
        """The library's caller may write a value as the flag takes it."""
        readers: dict[str, Callable[[str], object]] = {each.name: switch for each in fields(self) if each.type is bool}
        readers |= {"consolidate": Consolidate.parse, "paused": Paused.parse}
        readers |= {"disruption_window": checked_window, "disruption_budget": checked_budget}
        for name, read in readers.items():
            try:
                value = getattr(self, name)
                object.__setattr__(self, name, read("" if value is None else str(value)))
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
        for name in ("scheduler_config", "binaries"):
            if path := getattr(self, name):
                object.__setattr__(self, name, Path(path))


def _is_range(pair: object) -> bool:
    match pair:
        case (int(low), int(high)):
            return 0 <= low <= high
    return False


def _is_amount(value: object, most: float) -> bool:
    # A table has 100,000 prices, and `Real` is slow to ask.
    is_number = isinstance(value, float) or (isinstance(value, Real) and not isinstance(value, bool))
    return is_number and 0 <= cast(float, value) <= most
