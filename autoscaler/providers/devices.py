"""Reads the annotation in which a pool declares its devices. It is the same for any provider."""

import re
from collections.abc import Iterator

import msgspec

from autoscaler.inputs.yaml_reader import read_yaml
from autoscaler.model.devices import DeviceGroup
from autoscaler.model.errors import InputError
from autoscaler.model.quantities import quantity_text

_MOST_CHARACTERS, _MOST_DEVICES, _MOST_FIELDS = 8192, 1024, 31
_DOMAIN = r"[a-z0-9](?:[a-z0-9.-]{0,61}[a-z0-9])?"
_FIELD = re.compile(rf"(?:{_DOMAIN}/)?[A-Za-z_][A-Za-z0-9_]{{0,31}}")
_NUMBER = r"(?:0|[1-9][0-9]{0,8})"
_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-[A-Za-z][0-9A-Za-z-]*(?:\.{_NUMBER})?)?")


def parse_devices(text: str) -> tuple[DeviceGroup, ...]:
    """Either `DRIVER=COUNT` with commas between, or a YAML list with the fields of DeviceGroup."""
    if len(text) > _MOST_CHARACTERS:
        raise InputError(f"it is longer than the limit of {_MOST_CHARACTERS} characters")
    groups = tuple(_from_yaml(text) if ":" in text else _from_pairs(text))
    for group in groups:
        if not re.fullmatch(_DOMAIN, group.driver):
            raise InputError(f"{group.driver[:70]!r} is not the name of a driver (such as gpu.nvidia.com)")
        try:
            _check(group)
        except InputError as error:
            raise InputError(f"{group.driver}: {error}") from None
    if (count := sum(group.count for group in groups)) > _MOST_DEVICES:
        raise InputError(f"{count} devices are above the limit of {_MOST_DEVICES}")
    return groups


def _from_pairs(text: str) -> Iterator[DeviceGroup]:
    drivers = set()
    for word in filter(None, map(str.strip, re.split(r"[,\n]", text))):
        if not (found := re.fullmatch(r"([^\s=]+)\s*=\s*([0-9]{1,9})", word)):
            raise InputError(f"{word[:70]!r} is not DRIVER=COUNT (such as gpu.nvidia.com=8)")
        if found[1] in drivers:
            raise InputError(f"{found[1][:70]!r} is given twice")
        drivers.add(found[1])
        yield DeviceGroup(driver=found[1], count=int(found[2]))


def _from_yaml(text: str) -> list[DeviceGroup]:
    documents = [part.value for part in read_yaml(text.encode(errors="replace"))]
    if len(documents) != 1 or not isinstance(documents[0], list):
        raise InputError("expected DRIVER=COUNT, or a YAML list whose entries have `driver` and `count`")
    try:
        return msgspec.convert(documents[0], list[DeviceGroup])
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from None


def _check(group: DeviceGroup) -> None:
    """As the API server checks a device. The scheduler takes that for granted."""
    if group.count < 1:
        raise InputError(f"count: {group.count} is not 1 or more")
    names = [*group.attributes, *group.versions, *group.capacity]
    if len(names) > _MOST_FIELDS:
        raise InputError(f"it has more than the limit of {_MOST_FIELDS} attributes and capacities")
    if name := next((repr(name[:70]) for name in names if not _FIELD.fullmatch(name)), None):
        raise InputError(f"{name} is not the name of an attribute or capacity (such as productName)")
    for name, value in group.attributes.items():
        if len(str(value)) > 64 or (isinstance(value, int) and abs(value) >= 2**63):
            raise InputError(f"attributes.{name}: the value is past the limit of 64 characters or 64 bits")
    for name, version in group.versions.items():
        if not _VERSION.fullmatch(version):
            raise InputError(f"versions.{name}: {version[:70]!r} is not a version (such as 9.0.0)")
    for name, quantity in group.capacity.items():
        try:
            quantity_text(quantity)
        except InputError as error:
            raise InputError(f"capacity.{name}: {error}") from None
