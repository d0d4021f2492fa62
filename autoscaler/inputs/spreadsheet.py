"""Reads the rows of a CSV file as spreadsheets save it, and the numbers in its cells."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Collection, Generator, Iterator, Mapping
from contextlib import closing
from itertools import chain, islice
from typing import BinaryIO

from autoscaler.inputs.text import Broken

BLANKS = ("", "-", "n/a", "na", "#n/a", "null", "none", "nan", "<none>", "<nil>", "<unknown>", "<no value>")

_SEPARATORS = "\t|;,"  # The later ones are more likely to be a part of some heading.
_CELL = re.compile(f'(?:"[^"]*"|[^"{_SEPARATORS}])+[{_SEPARATORS}]?')
_MOST_TITLE_LINES = 50
_LONGEST_LINE = 2**16
_NUMBER = re.compile(r"([+-]?[\d.,]*\d)([eE][+-]?\d+|[A-Za-z]{0,3})")
_SPACES = re.compile(r"[\s'\u2019]")


class Ambiguous(Broken):
    """A cell that can be read in two ways. The others of its kind may have been misread, so no row is used."""


def read_rows(
    file: BinaryIO, required: Collection[str], optional: Collection[str], aliases: Mapping[str, str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line and its cells by column. Titles above the header, blank rows and other columns are skipped."""
    lines = _lines(file)
    top = list(islice(lines, _MOST_TITLE_LINES))
    skipped, separator, header = _find_header(top, required, aliases)
    places = {name: header.index(name) for name in (*required, *optional) if name in header}
    if twice := [name for name in places if header.count(name) > 1]:
        raise Broken(skipped, f"there are two columns {twice[0]!r}")
    reader = csv.reader(chain(top[skipped:], lines), delimiter=separator, skipinitialspace=True, strict=False)
    try:
        for cells in reader:
            line = skipped + reader.line_num
            if any(cell.strip() for cell in cells[len(header) :]):
                cause = f"it has more cells than the header; put a value with {separator!r} in it between quotes"
                raise Ambiguous(line, cause)
            row = {name: cells[place].strip() if place < len(cells) else "" for name, place in places.items()}
            if any("\n" in cell for name, cell in row.items() if name != "name") or row.get("name", "").count("\n") > 3:
                raise Broken(line, "a quote that was opened in an earlier line is not closed there")
            is_header = all(_column(cell, aliases) == name for name, cell in row.items())
            if any(row.values()) and not is_header and not (cells[0].startswith("#") and not any(cells[1:])):
                yield line, row
    except csv.Error as error:
        raise Broken(skipped + reader.line_num, f"{error}; is a quote left open?") from None


def separator_of(file: BinaryIO, required: Collection[str], aliases: Mapping[str, str]) -> str:
    with closing(_lines(file)) as lines:
        return _find_header(list(islice(lines, _MOST_TITLE_LINES)), required, aliases)[1]


def _lines(file: BinaryIO) -> Generator[str, None, None]:
    """A byte of another code page is kept as an escape. That guesses no letter, and keeps different names apart."""
    file.seek(0)
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    text, number = io.TextIOWrapper(file, encoding, errors="backslashreplace"), 0
    try:
        while line := text.readline(_LONGEST_LINE):
            number += 1
            if "\0" in line or len(line) == _LONGEST_LINE:
                raise Broken(number, "not a CSV file; unpack it, or save the sheet as CSV")
            yield line.replace("\ufeff", "")
    finally:
        if not file.closed:
            text.detach()


def _column(cell: str, aliases: Mapping[str, str]) -> str:
    name = cell.strip().removeprefix("#").strip().casefold()
    return aliases.get(name, name)


def _find_header(top: list[str], required: Collection[str], aliases: Mapping[str, str]) -> tuple[int, str, list[str]]:
    """The header's line number, the separator, and the columns' names. The header names the most required columns."""
    wanted = f"expected a header with the columns {','.join(required)}"
    if not top:
        raise Broken(1, f"the file is empty; {wanted}")
    headings = [_required_headings(line, required, aliases) for line in top]
    found = max(headings, key=len)
    number = headings.index(found) + 1
    if len(found) < 2:
        raise Broken(1, wanted)
    # The sniffer sees only these headings. Titles, decimal commas and the headings of other columns would mislead it.
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    separator = sniffer.sniff("".join(found.values()), _SEPARATORS).delimiter
    cells = next(csv.reader([top[number - 1]], delimiter=separator, skipinitialspace=True))
    header = [_column(cell, aliases) for cell in cells]
    if not found.keys() <= set(header):
        raise Broken(number, "the header has two kinds of separator; put a heading with one in it between quotes")
    if missing := [name for name in required if name not in header]:
        raise Broken(number, f"the header has no column {missing[0]!r}; {wanted}")
    return number, separator, header


def _required_headings(line: str, required: Collection[str], aliases: Mapping[str, str]) -> dict[str, str]:
    """By column: its heading in this line, with the separator that follows it."""
    cells = [cell.replace('"', "") for cell in _CELL.findall(line.rstrip("\n"))]
    by_column = {_column(cell.rstrip(_SEPARATORS), aliases): cell for cell in cells}
    return {name: by_column[name] for name in required if name in by_column}


class Decimals:
    """Learns from a file's numbers whether its decimal mark is the point or the comma, and then reads them."""

    def __init__(self, separator: str) -> None:
        self._marks: set[str] = set()
        # Where people write decimal commas, spreadsheets put something else between the cells.
        self._assumes_point = separator == ","

    def learn(self, cell: str) -> None:
        """A number with a unit is text to a spreadsheet, and keeps its point in any language."""
        if found := _number_in(cell):
            mark = _decimal_mark(found[1]) or ""
            self._marks.update("" if mark == "." and found[2].isalpha() else mark)

    def plain(self, cell: str, column: str, line: int) -> str:
        """With a decimal point, and without separators of thousands. What is no number is returned as it is."""
        if not (found := _number_in(cell)):
            return cell
        digits, mark = found[1], _decimal_mark(found[1])
        if mark is None and "." in digits and (found[2].isalpha() or (self._assumes_point and not self._marks)):
            mark = "."  # As in a Kubernetes quantity.
        elif mark is None and len(self._marks) == 1:
            [mark] = self._marks
        if mark is None:
            both = f"{digits.replace(',', '.').rstrip('0').rstrip('.')} or {re.sub('[.,]', '', digits)}"
            raise Ambiguous(line, f"{column}: {cell!r} could mean {both}; write it as one of those")
        whole, _, fraction = digits.rpartition(mark) if mark and mark in digits else (digits, "", "")
        if not re.fullmatch(r"[+-]?(\d*|\d{1,3}([.,]\d{3})+)", whole):
            return cell
        return re.sub("[.,]", "", whole) + (f".{fraction}" if fraction else "") + found[2]


def _number_in(cell: str) -> re.Match[str] | None:
    """Its digits, and its exponent or unit."""
    return _NUMBER.fullmatch(_SPACES.sub("", unicodedata.normalize("NFKC", cell)))


def _decimal_mark(digits: str) -> str | None:
    """Empty if the number has neither mark, and None if it alone does not tell."""
    marks = re.findall("[.,]", digits)
    if len(marks) > 1 and len(set(marks)) == 1:
        return "," if marks[0] == "." else "."
    return None if re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", digits) else "".join(marks[-1:])
