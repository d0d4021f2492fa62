"""Reads a table of machine types: a CSV file with our columns, or with those of SkyPilot's `vms.csv`.

A type has one row, or one for each region or zone. The same table can serve as a catalogue and as a price file.
"""

import io
import math
import re
from collections import defaultdict
from itertools import islice
from pathlib import Path

from autoscaler.inputs.spreadsheet import BLANKS, Ambiguous, Decimals, read_rows, separator_of
from autoscaler.inputs.text import Broken, name_of
from autoscaler.model.capacity_types import ON_DEMAND, SPOT, price_key, zone_place
from autoscaler.model.catalogue import MOST_TYPES, Catalogue, MachineType
from autoscaler.model.errors import InputError
from autoscaler.model.options import MAX_PRICE
from autoscaler.model.reasons import Notice
from autoscaler.model.type_names import architecture_of

MOST_ROWS = 200_000
MOST_BYTES = 32 * 2**20

_FOR_PRICES = ("type", "price")
_FOR_TYPES = ("type", "cpu", "memory_gib")
_NUMBERS = ("cpu", "memory_gib", "gpu", "price", "spot_price")
_COLUMNS = ("type", *_NUMBERS, "gpu_model", "architecture", "region", "zone")
_ALIASES = {
    **dict.fromkeys(("instancetype", "instance_type", "instance type", "machine type"), "type"),
    **dict.fromkeys(("vcpus", "vcpu", "cpus"), "cpu"),
    **dict.fromkeys(("memorygib", "memory gib", "memory-gib", "memory (gib)"), "memory_gib"),
    **dict.fromkeys(("acceleratorcount", "gpus"), "gpu"),
    **dict.fromkeys(("acceleratorname", "gpu model"), "gpu_model"),
    **dict.fromkeys(("spotprice", "spot price", "spot-price"), "spot_price"),
    "arch": "architecture",
    "availabilityzone": "zone",
}
_LARGEST_SIZE = 1e6
_MOST_NOTICES = 20


def is_table(path: Path, data: bytes) -> bool:
    """Whether the file is one of these, and not YAML or JSON."""
    if path.suffix.lower() in (".csv", ".tsv"):
        return True
    top = b"\n".join(line for line in data[: 2**15].splitlines() if not line.startswith(b"#"))
    try:
        return bool(separator_of(io.BytesIO(top), _FOR_PRICES, _ALIASES))
    except Broken:
        return False


def read_table(path: Path, data: bytes, *, only_prices: bool = False) -> Catalogue:
    """Raises Broken, which has the line. A bad row is skipped with a notice, unless no row is good."""
    required, file = _FOR_PRICES if only_prices else _FOR_TYPES, io.BytesIO(data)
    if len(data) > MOST_BYTES or data.count(b"\n") > MOST_ROWS + 100:
        raise Broken(1, f"larger than the limit of {MOST_ROWS:,} rows and {MOST_BYTES // 2**20} MiB")
    table = _Table(name_of(path), Decimals(separator_of(file, required, _ALIASES)))
    # SkyPilot gives an accelerator that is attached to a machine a row of its own, without a type.
    rows = [(line, row) for line, row in read_rows(file, required, _COLUMNS, _ALIASES) if not _is_accelerator(row)]
    for cell in {_without_currency(row.get(column, "")) for _, row in rows for column in _NUMBERS}:
        table.decimals.learn(cell)
    for line, row in rows:
        try:
            table.add(line, row, only_prices=only_prices)
        except Ambiguous:
            raise
        except InputError as error:
            table.faults.append((line, f"skipped {row['type'][:60] or 'a row'}: {error}"))
        if len(table.types) > MOST_TYPES:
            raise Broken(line, f"more types than the limit of {MOST_TYPES:,}")
    if not (table.prices if only_prices else table.types):
        line, cause = table.faults[0] if table.faults else (1, "there is none below the header")
        raise Broken(line, f"no row can be used: {cause}")
    return table.catalogue()


def _is_accelerator(row: dict[str, str]) -> bool:
    return not row["type"] and bool(row.get("gpu_model"))


def _without_currency(cell: str) -> str:
    return cell.strip("$€£¥ \xa0")


class _Table:
    def __init__(self, name: str, decimals: Decimals) -> None:
        self.name, self.decimals = name, decimals
        self.types: dict[str, MachineType] = {}
        self.prices: dict[str, float] = {}
        self.faults: list[tuple[int, str]] = []
        self._by_zone: defaultdict[str, set[str]] = defaultdict(set)
        self._of_regions: dict[str, float] = {}
        self._unpriced: set[str] = set()
        self._numbers: dict[str, float] = {}

    def add(self, line: int, row: dict[str, str], *, only_prices: bool) -> None:
        cells = {column: "" if cell.lower() in BLANKS else cell for column, cell in row.items()}
        name, region = cells["type"], cells.get("region", "").lower()
        zone = zone_place(cells.get("zone", "").lower(), region)
        check_type_name(name)
        if name.lower() in ("total", "sum", "average"):
            raise InputError("type: this row sums up the others")
        prices = {ON_DEMAND: self._number(cells, "price", line), SPOT: self._number(cells, "spot_price", line)}
        if not only_prices and self.types.setdefault(name, found := self._type(cells, line)) != found:
            raise InputError("an earlier row gives it another size")
        if zone:
            self._by_zone[zone].add(name)
        for capacity_type, price in prices.items():
            if price:
                self._add_price(line, price_key(name, zone or region, capacity_type), price)
            if price and zone and region:
                # A pool's zone may go by another name, as on AWS. The dearest zone then stands for the region.
                key = price_key(name, region, capacity_type)
                self._of_regions[key] = max(price, self._of_regions.get(key, 0.0))
        # Without the column, the prices are meant to come from elsewhere.
        if not any(prices.values()) and "price" in row and name not in self._unpriced:
            self._unpriced.add(name)
            self.faults.append((line, f"{name}: price: it is {row['price'] or 'missing'}, which counts as no price"))

    def _add_price(self, line: int, key: str, price: float) -> None:
        if self.prices.setdefault(key, price) != price:
            self.prices[key] = max(price, self.prices[key])
            self.faults.append((line, f"{key}: an earlier row gives it another price; the higher counts"))

    def _type(self, cells: dict[str, str], line: int) -> MachineType:
        cpu, memory, gpus = (self._number(cells, column, line, _LARGEST_SIZE) for column in _NUMBERS[:3])
        if not (cpu and memory):
            raise InputError(f"{'memory_gib' if cpu else 'cpu'}: expected a number above 0")
        architecture = architecture_of(cells["type"], cells.get("architecture", ""))
        if not _is_label_value(architecture):
            raise InputError(f"architecture: {architecture[:40]!r} is not one such as amd64 or arm64")
        return MachineType(
            name=cells["type"],
            cpu=round(cpu * 1000),
            memory=round(memory * 1024) * 2**20,
            gpus=math.ceil(gpus),
            gpu_model=cells.get("gpu_model", "") + (f" x {gpus:g}" if gpus % 1 else ""),  # A share is not the whole.
            architecture=architecture,
        )

    def _number(self, cells: dict[str, str], column: str, line: int, most: float = MAX_PRICE) -> float:
        """0 for a blank."""
        cell = cells.get(column, "")
        if cell not in self._numbers:
            try:
                self._numbers[cell] = float(self.decimals.plain(_without_currency(cell), column, line) or 0)
            except ValueError:
                self._numbers[cell] = math.nan
        if not 0 <= self._numbers[cell] <= most:
            raise InputError(f"{column}: {cell[:40]!r} is not a number from 0 to {most:g}")
        return self._numbers[cell]

    def catalogue(self) -> Catalogue:
        notices = [Notice(f"{self.name}:{line}", cause) for line, cause in islice(self.faults, _MOST_NOTICES)]
        if len(self.faults) > len(notices):
            notices.append(Notice(self.name, f"{len(self.faults) - len(notices):,} more rows have a fault"))
        return Catalogue(
            name=self.name,
            types=self.types,
            prices=self._of_regions | self.prices,
            by_zone={zone: frozenset(names) for zone, names in self._by_zone.items()},
            notices=notices,
        )


def check_type_name(name: str) -> None:
    """It becomes the value of a label."""
    if not _is_label_value(name):
        raise InputError("type: expected a name of up to 63 letters, digits, dots, dashes and underscores")


def _is_label_value(text: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", text, re.ASCII))
