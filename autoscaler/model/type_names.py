"""What the clouds' names say of a machine type, and the patterns by which users choose among them."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from autoscaler.model.errors import InputError

# Each has the names of AWS, GCP, Azure and Alibaba Cloud, in that order.
_BURSTABLE = r"t\d[a-z]*\..*|e2-(micro|small|medium)|f1-micro|g1-small|(standard_b|basic_a).*|ecs\.(t\d|e-).*"
_METAL = r".*\.metal.*|.*-metal|ecs\.ebm.*"
_ARM = r"(a1|[a-z]+\d+g[a-z]*)\..*|(t2a|[cn]4a|a4x)-.*|standard_[a-z]+\d+[a-oq-z]*p[a-z]*_v\d+|ecs\.[cgr]\d+[yr]\..*"
# A catalogue may count no GPU for these, or leave it out of their price.
_ACCELERATED = r"(inf|trn|dl|f|vt)\d[a-z]*\..*|([ag][2-9][a-z]?|ct\d[a-z]*|tpu\w*)-.*|standard_n.*|ecs\.(gn|f\d).*"
_ARCHITECTURES = {"x86_64": "amd64", "x86-64": "amd64", "x64": "amd64", "i386": "amd64", "x86": "amd64"}
_ARCHITECTURES |= {"aarch64": "arm64", "arm": "arm64"}
_MOST_PATTERNS = 1000


def is_burstable(name: str) -> bool:
    return bool(re.fullmatch(_BURSTABLE, name.lower()))


def is_metal(name: str) -> bool:
    return bool(re.fullmatch(_METAL, name.lower()))


def has_accelerator(name: str) -> bool:
    return bool(re.fullmatch(_ACCELERATED, name.lower()))


def architecture_of(name: str, given: str = "") -> str:
    """In Kubernetes' words. Where none is `given`, the name tells."""
    if given:
        return _ARCHITECTURES.get(given.lower(), given.lower())
    return "arm64" if re.fullmatch(_ARM, name.lower()) else "amd64"


def series_of(name: str) -> str:
    """The name without its size, such as `g5` for `g5.2xlarge`."""
    if "." in name:
        return name.lower().rpartition(".")[0]
    return re.sub(r"-[^-]+$|(?<=^standard_[a-z]{2})\d+", "", name.lower())


def parse_patterns(text: str) -> tuple[str, ...]:
    """Such as `m6i.*, c6i.*, !*.large`."""
    patterns = tuple(re.findall(r"[^\s,;]+", text))
    if not 0 < len(patterns) <= _MOST_PATTERNS:
        raise InputError(f"expected from 1 to {_MOST_PATTERNS:,} patterns, such as m6i.*,c6i.*,!*.large")
    for pattern in patterns:
        if not re.fullmatch(r"[!^-]?[\w.*?\[\]!-]{1,100}", pattern, re.ASCII) or not pattern.strip("!^-"):
            raise InputError(f"{pattern[:40]!r} is not a pattern, such as m6i.* or !*.large")
    return patterns


class TypePatterns:
    """A type is allowed if no pattern excludes it, and one matches it or there are only exclusions."""

    def __init__(self, patterns: Iterable[str]) -> None:
        lower = [pattern.lower() for pattern in patterns]
        self.including = [pattern for pattern in lower if pattern[0] not in "!^-"]
        self._excluding = [pattern[1:] for pattern in lower if pattern[0] in "!^-"]

    def allows(self, name: str) -> bool:
        is_included = not self.including or any(matches(pattern, name) for pattern in self.including)
        return is_included and not any(matches(pattern, name) for pattern in self._excluding)


def matches(pattern: str, name: str) -> bool:
    return fnmatchcase(name.lower(), pattern)
