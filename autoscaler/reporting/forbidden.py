"""Names the kinds that the cluster has and that we may not read. Plans take them for empty, which users must know."""

from collections.abc import Collection
from dataclasses import dataclass, field

from autoscaler.kube.client import Client
from autoscaler.kube.discovery import is_served
from autoscaler.kube.writes import for_each
from autoscaler.model.kinds import Kind

# A CRD may be installed or removed at any time.
_ASK_AGAIN_AFTER = 10 * 60


@dataclass(eq=False)
class ForbiddenKinds:
    target: Client
    _served: dict[Kind, bool] = field(default_factory=dict)
    _expires: float = 0.0

    async def message(self, unreadable: Collection[Kind], now: float) -> str:
        """Empty if the cluster has none of them."""
        if now >= self._expires:
            self._served, self._expires = {}, now + _ASK_AGAIN_AFTER
        await for_each(set(unreadable) - self._served.keys(), self._ask)
        names = sorted({f"{kind.plural}.{kind.group}".rstrip(".") for kind in unreadable if self._served[kind]})
        if not names:
            return ""
        return f"may not read {', '.join(names)}, so they count as empty (`shadowscale doctor` says what to grant)"

    async def _ask(self, kind: Kind) -> None:
        self._served[kind] = await is_served(self.target, kind)
