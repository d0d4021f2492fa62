"""What the planner understands of the CEL selectors of DeviceClasses and claims, and of a node's ResourceSlices.

It is enough to count devices for a proposal. Which device a pod really gets is up to the scheduler.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from autoscaler.model import kinds
from autoscaler.model.kinds import PREFIX, Kind, Obj, get_path

NodeObjects = Sequence[tuple[Kind, Obj]]

DECLARED = f"{PREFIX}declared"
"""The attribute of the devices that we know only from a pool's declaration."""

_NOT_A_CONJUNCTION = re.compile(r"\|\||\?|!\s*\(")
_DRIVER_TEST = re.compile(r"""device\.driver\s*==\s*["']([^"'\\]*)["']""")
_ATTRIBUTE_TEST = re.compile(r"""device\.attributes\[["']([^"']*)["']\]\.(\w+)\s*==\s*["']([^"'\\]*)["']""")
_MAP = r"""device\.(?:attributes|capacity)\[["'][\w.-]+["']\]"""
_FIELD = r"""(?:\.(\w+)\b(?!\()|\[["'](\w+)["']\])"""
_BINDING = re.compile(rf"cel\.bind\(\s*(\w+)\s*,\s*({_MAP})\s*,")


class DeviceTest(NamedTuple):
    """That a text attribute has this value. Without a name, that the driver has."""

    value: str
    domain: str = ""
    name: str = ""


class DeviceSelector(NamedTuple):
    tests: frozenset[DeviceTest]
    is_whole: bool
    """Whether the tests say all that the expressions do. If not, they pass more devices."""


def read_selectors(*holders: Obj) -> DeviceSelector:
    """Takes a DeviceClass's spec, a claim's request, or both."""
    parts = [_read(one["cel"]["expression"]) for holder in holders for one in holder.get("selectors", ())]
    tests = frozenset(test for part in parts for test in part.tests)
    return DeviceSelector(tests, all(part.is_whole for part in parts))


@lru_cache(maxsize=1024)
def _read(expression: str) -> DeviceSelector:
    """Understands comparisons of the driver and of text attributes, joined by `&&`. That is what drivers ship."""
    if _NOT_A_CONJUNCTION.search(expression):
        return DeviceSelector(frozenset(), is_whole=False)
    tests, is_whole = set(), True
    for part in map(str.strip, expression.split("&&")):
        if found := _DRIVER_TEST.fullmatch(part):
            tests.add(DeviceTest(found[1]))
        elif found := _ATTRIBUTE_TEST.fullmatch(part):
            tests.add(DeviceTest(found[3], found[1], found[2]))
        else:
            is_whole = False
    return DeviceSelector(frozenset(tests), is_whole)


def passes(tests: Iterable[DeviceTest], driver: str, device: Obj) -> bool:
    attributes = device.get("attributes", {})
    for value, domain, name in tests:
        attribute = attributes.get(f"{domain}/{name}") or (domain == driver and attributes.get(name)) or {}
        if value != (attribute.get("string") if name else driver):
            return False
    return True


def with_guard(holder: Obj) -> Obj:
    """A class's spec or a request, made to pass over a declared device that lacks a field which its selectors read.

    In CEL that would be an error, for which the scheduler refuses the pod on all other nodes too.
    """
    selectors = holder.get("selectors", ())
    if not (read := sorted({test for one in selectors for test in _presence_tests(one["cel"]["expression"])})):
        return holder
    domain, _, name = DECLARED.partition("/")
    guard = f'!("{name}" in device.attributes["{domain}"]) || ({" && ".join(read)})'
    return holder | {"selectors": [{"cel": {"expression": guard}}, *selectors]}


def _presence_tests(expression: str) -> Iterator[str]:
    """For each field that the expression reads without asking whether it is there."""
    read = re.findall(f"({_MAP}){_FIELD}", expression)
    for variable, fields in _BINDING.findall(expression):
        read += [(fields, *names) for names in re.findall(rf"""(?<![\w."']){variable}{_FIELD}""", expression)]
    for fields, *names in read:
        name = "".join(names)
        if not re.search(rf"""["']{name}["']\s+in\s|has\([^()]*\.{name}\)""", expression):
            yield f'"{name}" in {fields}'


def slices_of(node_objects: NodeObjects) -> list[Obj]:
    return [node_object for kind, node_object in node_objects if kind is kinds.RESOURCE_SLICE]


def current_pools(slices: Iterable[Obj]) -> dict[tuple[str, str], list[Obj]]:
    """The slices' specs by driver and pool. While a driver rewrites a pool, only its highest generation counts."""
    pools = defaultdict(list)
    for one in slices:
        spec = one.get("spec", {})
        pools[spec.get("driver", ""), get_path(spec, "pool", "name", default="")].append(spec)
    for specs in pools.values():
        latest = max(get_path(spec, "pool", "generation", default=0) for spec in specs)
        specs[:] = [spec for spec in specs if get_path(spec, "pool", "generation", default=0) == latest]
    return pools


def current_devices(slices: Iterable[Obj]) -> Iterator[tuple[str, str, Obj]]:
    """Each with its driver and pool."""
    for (driver, pool), specs in current_pools(slices).items():
        yield from ((driver, pool, device) for spec in specs for device in spec.get("devices", ()))
