"""The edits that an operator makes to the settings during a run: stops, and mistakes."""

from dataclasses import dataclass, field

from autoscaler.model import kinds
from autoscaler.model.kinds import PREFIX, Obj, key_of
from autoscaler.sandbox.builders import make
from autoscaler.virtual.store import ObjectStore
from benchmarks.chaos.load import MOST_NODES
from benchmarks.chaos.provider import Provider

NAME, NAMESPACE = "shadowscale", "kube-system"
PAUSED = PREFIX + "paused"
_CAP = "max-nodes-total"
_GOOD = {_CAP: str(MOST_NODES)}
"""No flag sets the cap, so only the last good value keeps it while the ConfigMap is bad or unreadable."""


@dataclass(frozen=True)
class Edit:
    """Changes to the ConfigMap's good data. None takes a key out. With no change, it only becomes unreadable."""

    data: dict[str, str | None] = field(default_factory=dict)
    paused_pool: str = ""

    @property
    def endangers_cap(self) -> bool:
        return _CAP in self.data or self == Edit()


STOPS = [
    Edit({"paused": "true"}),
    Edit({"paused": "scale-down"}),
    Edit({"consolidate": "off"}),
    Edit({"consolidate": "off", "min-saving": "plenty"}),
    Edit({"paused": "scale-down", _CAP: "five"}),
    Edit(paused_pool="small"),
    Edit(paused_pool="large"),
]
MISTAKES = [
    Edit({"disruption-window": "02:00-05:00 Europe/Berln"}),
    Edit({"pasued": "true"}),
    Edit({_CAP: "5,0"}),
    Edit({_CAP: None, "max-nodes-totl": "5"}),
]


def stop_in(data: Obj) -> str:
    """The key of the ConfigMap's data that stops moves and deletions, if any. It knows only the edits above."""
    return next((key for key in ("paused", "pasued", "disruption-window", "consolidate") if key in data), "")


class Operator:
    """It writes to the store itself, so no fault of the network is in its way."""

    def __init__(self, store: ObjectStore, provider: Provider) -> None:
        self._store, self._pool_kind = store, provider.pool_kind
        self._config_map = store.create(kinds.CONFIG_MAP, make(kinds.CONFIG_MAP, NAME, NAMESPACE, data=_GOOD))

    def apply(self, edit: Edit) -> None:
        """It undoes the last one."""
        data = {key: value for key, value in (_GOOD | edit.data).items() if value is not None}
        self._config_map = self._store.update(kinds.CONFIG_MAP, self._config_map | {"data": data})
        for pool in list(self._store.objects[self._pool_kind].values()):
            if Provider.is_clone(pool):  # Those follow their pattern.
                continue
            value = "scale-down" if pool["metadata"]["name"] == edit.paused_pool else None
            self._store.patch(self._pool_kind, key_of(pool), {"metadata": {"annotations": {PAUSED: value}}})
