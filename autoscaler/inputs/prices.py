"""Reads hourly prices: by instance type, and below that by zone and capacity type, in either order. Or a table."""

import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from autoscaler.inputs.text import Broken, opened
from autoscaler.inputs.type_table import is_table, read_table
from autoscaler.model.capacity_types import as_capacity_type, price_key
from autoscaler.model.errors import InputError
from autoscaler.model.options import MAX_PRICE
from autoscaler.model.reasons import Notice


class Prices(dict[str, float]):
    """Prices by key, and the names that their text gives twice."""

    repeated: frozenset[str] = frozenset()
    source = "--prices"
    """How a warning names them."""
    table_notices: Sequence[Notice] | None = None
    """The faults in a table's rows, if they come from one. A table lists types and zones that no pool has."""


class PriceFile(Prices):
    """Prices that know where they were read, so that the daemon can read them again."""

    def __init__(self, path: Path) -> None:
        with opened(path) as data:
            if is_table(path, data):
                table = read_table(path, data, only_prices=True)
                super().__init__(table.prices)
                self.table_notices = table.notices
            else:
                super().__init__(prices := parse_prices(data))
                self.repeated = prices.repeated
        self.path = path


def table_notices_of(prices: Mapping[str, float]) -> Sequence[Notice] | None:
    return prices.table_notices if isinstance(prices, Prices) else None


def repeated_in(prices: Mapping[str, float]) -> frozenset[str]:
    return prices.repeated if isinstance(prices, Prices) else frozenset()


def parse_prices(data: bytes) -> Prices:
    """Raises Broken, which has the line. JSON is read as the YAML that it is, since that reader sees a repeated key."""
    from autoscaler.inputs.yaml_reader import read_yaml  # A command without prices need not wait for PyYAML's import.

    prices, repeated = Prices(), set[str]()
    for part in read_yaml(data):
        repeated.update(part.repeated)
        if not isinstance(part.value, dict | None):
            raise Broken(part.line, "expected a price for each instance type, such as `m5.large: 0.096`")
        for names, value in _entries(part.value or {}, ()):
            try:
                if (key := _key(names)) in prices:
                    repeated.add(key)
                prices[key] = parse_price("" if value is None else str(value).strip())
            except InputError as error:
                raise Broken(_line_of(names, data), f"{'.'.join(names)}: {error}") from None
    if not prices:
        raise Broken(1, "no prices in it")
    prices.repeated = frozenset(repeated)
    return prices


def parse_price(text: str) -> float:
    if not re.fullmatch(r"\+?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", text):
        raise InputError(f"{reprlib.repr(text)} is not a price (such as 0.096)")
    if float(text) > MAX_PRICE:
        raise InputError(f"{reprlib.repr(text)} is above the limit of {MAX_PRICE:g} for a price")
    return float(text)


def _entries(table: dict[str, object], above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], object]]:
    for name, value in table.items():
        if value and isinstance(value, dict):
            yield from _entries(value, (*above, name))
        else:
            yield (*above, name), value


def _key(names: tuple[str, ...]) -> str:
    instance_type, *below = (name.strip() for name in names)
    zones = [name for name in below if not as_capacity_type(name)]
    types = [as_capacity_type(name) for name in below if as_capacity_type(name)]
    if len(zones) > 1 or len(types) > 1:
        raise InputError("an instance type's price may differ by one zone, and by spot or on-demand")
    return price_key(instance_type, "".join(zones), "".join(types))


def _line_of(names: tuple[str, ...], data: bytes) -> int:
    position = 0
    for name in names:
        position = max(data.find(name.encode(errors="replace"), position), position)
    return data.count(b"\n", 0, position) + 1
