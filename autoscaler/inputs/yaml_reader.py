"""YAML as kubectl reads it, within limits.

PyYAML's own loaders will not do. They make dates of timestamps and numbers of `12:30`, take `1e3` for text, expand
aliases without bound, and hold a whole document as a tree many times its size. So only libyaml's parser is used.
"""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import yaml

from autoscaler.inputs.text import MAX_DEPTH, TOO_DEEP, Broken, Part

# Aliases may add this many characters, and this multiple of the file's size.
_ALIAS_ALLOWANCE, _ALIAS_FACTOR = 5_000_000, 20

# To kubectl `y` and `n` are booleans too. PyYAML writes those names and labels unquoted, so here they stay text.
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(["yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"], True),
    **dict.fromkeys(["no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"], False),
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
}
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]{1,16}|0[oO][0-7]{1,21}|0[bB][01]{1,63}|[1-9][0-9]{0,18})")
_OCTAL = re.compile(r"[-+]?0[0-7]{0,21}")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}


def read_yaml(data: bytes) -> Iterator[Part]:
    try:
        yield from _Reader(data).parts()
    except yaml.MarkedYAMLError as error:
        start = error.context_mark
        context = f" ({error.context} that starts on line {start.line + 1})" if start else ""
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        too_deep = "nesting depth" in str(error.problem)  # The scanner reads ahead, and may meet its own limit first.
        raise Broken(line, TOO_DEEP if too_deep else f"broken YAML: {error.problem}{context}") from None
    except yaml.reader.ReaderError as error:
        raise Broken(data.count(b"\n", 0, error.position) + 1, f"not UTF-8 text: {error.reason}") from None


@lru_cache(maxsize=4096)
def _plain(text: str) -> Any:
    """The value of an unquoted scalar, by the rules of go-yaml v2."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "0123456789+-.":
        return text
    digits = text.replace("_", "")
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._next: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)(data).get_event
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # The value, its expanded size and its height.
        self._expanded = 0
        self._allowance = _ALIAS_ALLOWANCE + _ALIAS_FACTOR * len(data)
        self._deepest = 0
        self._repeated: list[str] = []
        self._end = 0  # Where the value that was built last ends.

    def parts(self) -> Iterator[Part]:
        while (event := self._next()) is not None:
            if isinstance(event, yaml.MappingStartEvent):
                yield from self._document(_line(event))
            elif isinstance(event, yaml.NodeEvent):
                yield Part(self._value(event, 1), _line(event))

    def _document(self, line: int) -> Iterator[Part]:
        document: dict[str, Any] = {}
        self._repeated = []
        while not isinstance(key := self._next(), yaml.MappingEndEvent):
            name, event = self._key(key), self._next()
            if name == "apiVersion" and name in document:
                # `kubectl get -o yaml >> file` writes no `---`. Letting the last key win would lose objects.
                yield Part(document, line)
                document, line = {}, _line(key)
            if name == "items" and isinstance(event, yaml.SequenceStartEvent) and not event.anchor:
                document[name] = []
                while not isinstance(item := self._next(), yaml.SequenceEndEvent):
                    yield Part(self._value(item, 1), _line(item), is_item=True)
            else:
                self._set(document, name, self._value(event, 2), key)
        yield Part(document, line, repeated=tuple(self._repeated))

    def _value(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.AliasEvent:
            return self._alias(event, depth)
        if not event.anchor:
            return self._build(event, depth)
        expanded, deepest, self._deepest = self._expanded, self._deepest, depth
        value = self._build(event, depth)
        size = self._end - event.start_mark.index + self._expanded - expanded
        self._anchors[event.anchor] = (value, size, self._deepest - depth)
        self._deepest = max(self._deepest, deepest)
        return value

    def _build(self, event: Any, depth: int) -> Any:
        value: Any
        end: Any
        if type(event) is yaml.ScalarEvent:
            typed = event.tag in _TYPED_TAGS if event.tag else not event.style
            value, end = _plain(event.value) if typed else event.value, event
        elif type(event) is yaml.SequenceStartEvent:
            self._reach(depth, event)
            value = []
            while type(end := self._next()) is not yaml.SequenceEndEvent:
                value.append(self._value(end, depth + 1))
        else:
            self._reach(depth, event)
            value = {}
            while type(end := self._next()) is not yaml.MappingEndEvent:
                self._set(value, self._key(end), self._value(self._next(), depth + 1), end)
        self._end = end.end_mark.index
        return value

    def _key(self, event: Any) -> str:
        if type(event) is yaml.ScalarEvent and not event.anchor:
            return str(event.value)
        if isinstance(event, yaml.CollectionStartEvent) or isinstance(key := self._value(event, 1), dict | list):
            raise Broken(_line(event), "a key must be text; is this a template that was not rendered?")
        return str(key)

    def _set(self, mapping: dict[str, Any], name: str, value: Any, key: Any) -> None:
        if name != "<<" or getattr(key, "style", None):
            if name in mapping:
                self._repeated.append(name)
            mapping[name] = value
            return
        for merged in reversed(value) if isinstance(value, list) else [value]:
            if not isinstance(merged, dict):
                raise Broken(_line(key), "`<<` takes a mapping or a list of mappings")
            mapping.update(merged)  # Unlike the standard, kubectl lets a merge replace the keys above it.

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise Broken(_line(event), f"the alias *{event.anchor} has no finished anchor above it")
        value, size, height = self._anchors[event.anchor]
        self._reach(depth + height, event)
        self._expanded += size
        if self._expanded > self._allowance:
            limit = f"{_ALIAS_ALLOWANCE // 10**6} MB plus {_ALIAS_FACTOR} times the file's size"
            raise Broken(_line(event), f"YAML aliases expand past the limit of {limit}")
        return value

    def _reach(self, depth: int, event: Any) -> None:
        if depth > MAX_DEPTH:
            raise Broken(_line(event), TOO_DEEP)
        self._deepest = max(self._deepest, depth)
