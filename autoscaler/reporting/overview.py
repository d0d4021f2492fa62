"""What `shadowscale status` shows, as a value that is also its JSON form. Its size is bounded, whatever the cluster."""

import msgspec

from autoscaler.model.errors import InputError

OVERVIEW_VERSION = 1
OVERVIEW_KEY = "shadowscale"
"""In the status ConfigMap."""


class _Part(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class PendingPods(_Part, frozen=True, kw_only=True):
    reason: str
    """A plan's reason, or `MachineOnItsWay` or `HasRoom` for pods that it has placed."""
    message: str
    count: int
    examples: list[str]


class ComingMachines(_Part, frozen=True, kw_only=True):
    pool: str
    count: int
    since: str | None


class StoppedPool(_Part, frozen=True, kw_only=True):
    pool: str
    reason: str
    code: str
    message: str


class DrainUnderWay(_Part, frozen=True, kw_only=True):
    node: str
    phase: str
    waits_for: str


class ChangedSetting(_Part, frozen=True, kw_only=True):
    key: str
    value: str
    source: str


class HourlyPrice(_Part, frozen=True, kw_only=True):
    current: float
    planned: float
    bound: float
    estimated: bool


class Overview(_Part, frozen=True, kw_only=True):
    version: int
    at: str
    release: str
    leader: str
    """Its identity in the Lease. Empty in recommend-only mode."""
    lease: str = ""
    recommend_only: bool = False
    paused: str = "false"
    brakes: dict[str, str] = {}
    cautions: list[str] = []
    """Stops, bad settings, and features that lack a permission."""
    price: HourlyPrice | None = None
    """None before the first plan."""
    unneeded_nodes: int = 0
    pending: list[PendingPods] = []
    arriving: list[ComingMachines] = []
    backoffs: list[StoppedPool] = []
    drains: list[DrainUnderWay] = []
    settings: list[ChangedSetting] = []
    omitted: dict[str, int] = {}
    """By list: how many entries were left out."""

    @classmethod
    def from_json(cls, text: str | bytes, source: str) -> "Overview":
        try:
            if (version := msgspec.json.decode(text, type=_Versioned).version) > OVERVIEW_VERSION:
                raise InputError(f"{source} has format version {version}; this release reads up to {OVERVIEW_VERSION}")
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError as error:
            raise InputError(f"{source} cannot be read: {error}") from None


class _Versioned(msgspec.Struct):
    version: int
