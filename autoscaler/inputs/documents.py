"""The documents in a JSON or YAML file. A list's items are decoded one at a time, to keep large files small."""

import math
import re
from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from autoscaler.inputs.text import MAX_DEPTH, TOO_DEEP, Broken, Part


def _number(text: str) -> int | float | str:
    """To kubectl `2.0` is a whole number. One that no float can hold stays text, for its field to refuse."""
    number = float(text)
    if not math.isfinite(number):
        return text
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


_VALUE = msgspec.json.Decoder(float_hook=_number)
_Outline = dict[str, msgspec.Raw] | list[msgspec.Raw]
_OUTLINE = msgspec.json.Decoder(_Outline)
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_JSON_START = re.compile(rb'\s*(?:\[\s*)*(?:\{\s*["}]|\])')
_SPACE = re.compile(rb"\s*")
_BRACKETS = re.compile(rb'"(?:[^"\\]|\\.)*+"|([\[{])|([\]}])')
_RETRY_AS_YAML_BELOW = 2**22  # Above it, a file that starts as JSON is JSON, and a slow second opinion helps nobody.


def read_documents(data: bytes) -> Iterator[Part]:
    if not _JSON_START.match(data):
        return _yaml(data)
    try:
        return _Json(data).parts()
    except Broken as json_fault:
        if re.search(rb"\n(?:---|#)", data):
            return _yaml(data)
        if len(data) >= _RETRY_AS_YAML_BELOW:
            raise
        try:
            return iter(list(_yaml(data)))
        except Broken:
            raise json_fault from None


def objects_of_kind(data: bytes, kinds: Collection[str]) -> list[tuple[int, dict[str, Any]]]:
    """The whole objects of those kinds, alone or in Lists, each with its line."""
    parts = (part for part in read_documents(data) if isinstance(part.value, dict))
    return [(part.line, part.value) for part in parts if str(part.value.get("kind")) in kinds]


def _yaml(data: bytes) -> Iterator[Part]:
    from autoscaler.inputs.yaml_reader import read_yaml  # JSON input need not wait for PyYAML's import.

    return read_yaml(data)


class _Json:
    """One JSON value, or several in a row. Making it checks the syntax of all."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position, self._line = 0, 1
        self._outlines: list[tuple[int, _Outline]] = []
        end = 0
        while (start := _SPACE.match(data, end).end()) < len(data):  # type: ignore[union-attr]
            outline, end = self._outline(start, len(data))
            self._outlines.append((start, outline))

    def parts(self) -> Iterator[Part]:
        for start, outline in self._outlines:
            line = self._line_at(start)
            if isinstance(outline, list):
                yield from (self._part(raw, is_item=False) for raw in outline)
                continue
            document: dict[str, Any] = {}
            for key, raw in outline.items():
                if key == "items" and memoryview(raw)[0] == ord("["):
                    yield from (self._part(item, is_item=True) for item in _ITEMS.decode(raw))
                    document[key] = []
                else:
                    document[key] = _decode(bytes(raw), line)
            yield Part(document, line)

    def _outline(self, start: int, end: int) -> tuple[_Outline, int]:
        try:
            return _OUTLINE.decode(memoryview(self._data)[start:end]), end
        except RecursionError:
            raise Broken(self._line_at(start + _too_deep_at(self._data[start:end])), TOO_DEEP) from None
        except msgspec.ValidationError:
            raise Broken(self._line_at(start), "broken JSON: expected an object or a list") from None
        except msgspec.DecodeError as error:
            found = re.fullmatch(r"JSON is malformed: (.*) \(byte (\d+)\)", str(error))
            if not found:
                raise Broken(self._line_at(end - 1), "broken JSON: the file ends too early") from None
            if found[1] == "trailing characters":
                return self._outline(start, start + int(found[2]) - 1)
            raise Broken(self._line_at(start + int(found[2])), f"broken JSON: {found[1]}") from None

    def _part(self, raw: msgspec.Raw, *, is_item: bool) -> Part:
        text = bytes(raw)
        found = self._data.find(text[:16], self._position)  # Only the list's opening or a comma stands before it.
        line = self._line_at(found)
        self._line_at(found + len(text))
        return Part(_decode(text, line), line, is_item)

    def _line_at(self, position: int) -> int:
        """Positions must be asked for in rising order."""
        self._line += self._data.count(b"\n", self._position, position)
        self._position = position
        return self._line


def _decode(text: bytes, line: int) -> Any:
    try:
        value = _VALUE.decode(text)
    except msgspec.DecodeError as error:
        raise Broken(line, f"broken JSON: {error}") from None
    except RecursionError:
        raise Broken(line, TOO_DEEP) from None
    if text.count(b"{") + text.count(b"[") > MAX_DEPTH and _is_too_deep(value):
        raise Broken(line + text.count(b"\n", 0, _too_deep_at(text)), TOO_DEEP)
    return value


def _is_too_deep(value: Any) -> bool:
    level: list[Any] = [[value]]
    for _ in range(MAX_DEPTH + 1):
        inner = (item for outer in level for item in (outer.values() if type(outer) is dict else outer))
        if not (level := [item for item in inner if type(item) in (dict, list)]):
            return False
    return True


def _too_deep_at(text: bytes) -> int:
    """The position at which nesting passes the limit. Too slow to ask of every object."""
    depth = 0
    for found in _BRACKETS.finditer(text):
        if found.lastindex:
            depth += 1 if found.lastindex == 1 else -1
            if depth > MAX_DEPTH:
                return found.start()
    return 0
