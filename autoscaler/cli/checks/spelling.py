"""Finds annotations that were probably meant for us. A misspelt one would otherwise do nothing, in silence."""

import difflib
from collections.abc import AsyncIterator
from functools import cache

from autoscaler.kube.client import Client
from autoscaler.model import kinds
from autoscaler.model.kinds import CA_PREFIX, DO_NOT_DISRUPT, PREFIX, Kind, annotations_of, key_of
from autoscaler.model.nodes import REMOVE_ANNOTATION, SCALE_DOWN_DISABLED
from autoscaler.model.words import some
from autoscaler.planning.state.gangs import ALL_OR_NOTHING
from autoscaler.planning.state.workloads import SURGE
from autoscaler.providers.checks import Finding, ProviderChecks

_POD_KEYS = (
    "safe-to-evict",
    "safe-to-evict-local-volumes",
    "enable-ds-eviction",
    "daemonset-pod",
    "pod-scale-up-delay",
)
_KEYS = {
    kinds.NODE: (REMOVE_ANNOTATION, DO_NOT_DISRUPT, SCALE_DOWN_DISABLED),
    kinds.POD: (DO_NOT_DISRUPT, ALL_OR_NOTHING, SURGE, *(CA_PREFIX + key for key in _POD_KEYS)),
}


def _likeness(one: str, other: str) -> float:
    return difflib.SequenceMatcher(None, one.lower(), other.lower()).ratio()


@cache
def _meant(key: str, known_keys: tuple[str, ...]) -> str:
    """The known key that this one is a misspelling of, if any."""
    if key in known_keys:
        return ""
    prefix, _, name = key.rpartition("/")
    best = max(known_keys, key=lambda known: (_likeness(name, known.partition("/")[2]), _likeness(key, known)))
    best_prefix, _, best_name = best.partition("/")
    near_prefix = not prefix or _likeness(prefix, best_prefix) >= 0.75 or f"{prefix}/" == PREFIX
    return best if near_prefix and _likeness(name, best_name) >= 0.75 else ""


async def check_spelling(
    target: Client, control: Client, namespace: str, provider: ProviderChecks
) -> AsyncIterator[Finding]:
    pool_kind = provider.api.pool_kind
    known = {pool_kind: tuple(provider.pool_annotation_keys), **_KEYS} if pool_kind else _KEYS
    slips: dict[tuple[Kind, str], list[str]] = {}
    for kind, known_keys in known.items():
        is_pool = kind is pool_kind
        # A Snapshot would not do: it has already dropped the annotations that it does not know.
        async for page in control.pages(kind, namespace) if is_pool else target.pages(kind):
            for obj in page["items"]:
                for key in provider.pool_annotations(obj) if is_pool else annotations_of(obj):
                    if _meant(key, known_keys) and not provider.is_own_annotation(key):
                        slips.setdefault((kind, key), []).append(key_of(obj))
    for (kind, key), names in slips.items():
        text = f"{kind.name} {some(names)}: annotation {key} has no effect"
        yield Finding("warning", text, f"Did you mean {_meant(key, known[kind])}?")
    if not slips:
        yield Finding("ok", "no annotation looks misspelt")
