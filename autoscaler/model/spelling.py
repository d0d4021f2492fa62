"""Which key a misspelt one was meant to be."""

from collections.abc import Iterable

_MOST_EDITS = 2


def meant_key(key: str, candidates: Iterable[str]) -> str:
    """The one candidate within two edits. Letter case and `_` for `-` cost none. Empty if there is not exactly one."""
    plain = key.lower().replace("_", "-")
    near = [candidate for candidate in candidates if _is_within(plain, candidate, _MOST_EDITS)]
    return near[0] if len(near) == 1 else ""


def _is_within(one: str, other: str, edits: int) -> bool:
    """An edit adds, drops or changes one character."""
    if one == other:
        return True
    if not edits or abs(len(one) - len(other)) > edits:
        return False
    same = 0
    while one[same : same + 1] == other[same : same + 1]:
        same += 1
    return any(_is_within(one[same + a :], other[same + b :], edits - 1) for a, b in ((1, 1), (1, 0), (0, 1)))
