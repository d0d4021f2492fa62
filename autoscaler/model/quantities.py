"""Kubernetes quantities as the scheduler counts them: millicores of cpu, whole units of the rest, rounded up."""

import math
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache

from autoscaler.model.errors import InputError

Resources = dict[str, int]

_SUFFIXES = {
    **{f"{letter}i": Fraction(1024**power) for power, letter in enumerate("KMGTPE", 1)},
    **{letter: Fraction(1000) ** power for power, letter in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
}
_QUANTITY = re.compile(r"([+-]?(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30}))(?:[eE]([+-]?\d{1,2})|([KMGTPE]i|[numkMGTPE]?))")


@lru_cache(maxsize=4096)
def parse_quantity(resource: str, quantity: str | int | float) -> int:
    found = _QUANTITY.fullmatch(str(quantity).strip())
    if not found:
        raise InputError(f"{resource}: {quantity!r} is not a quantity (such as 500m, 2 or 1Gi)")
    number, exponent, suffix = found.groups()
    value = Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _SUFFIXES[suffix])
    whole = math.ceil(value * 1000 if resource == "cpu" else value)
    if not 0 <= whole < 2**63:
        raise InputError(f"{resource}: {quantity!r} is {'negative' if whole < 0 else 'too large'}")
    return whole


def quantity_text(quantity: object) -> str:
    """A quantity that only the scheduler counts, and that therefore is neither rounded nor bounded."""
    text = str(quantity).strip()
    if not (text.isascii() and _QUANTITY.fullmatch(text)):
        raise InputError(f"{quantity!r} is not a quantity (such as 500m, 2 or 1Gi)")
    return text


def format_quantity(resource: str, value: int) -> str:
    """The inverse of `parse_quantity`."""
    if resource == "cpu":
        return f"{value}m" if value % 1000 else str(value // 1000)
    for suffix, size in (("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10)):
        if value and value % size == 0:
            return f"{value // size}{suffix}"
    return str(value)


def parse_resources(quantities: Mapping[str, str | int | float] | None) -> Resources:
    return {name: parse_quantity(name, quantity) for name, quantity in (quantities or {}).items()}


def format_resources(resources: Resources) -> dict[str, str]:
    return {name: format_quantity(name, value) for name, value in resources.items()}


def total(parts: Iterable[Resources]) -> Resources:
    result: Resources = {}
    for part in parts:
        for name, value in part.items():
            result[name] = result.get(name, 0) + value
    return result


def larger(one: Resources, other: Resources) -> Resources:
    return {name: max(one.get(name, 0), other.get(name, 0)) for name in one | other}
