"""Parses YAML into a tree of text with line numbers. Nothing is converted here, and no tag builds an object."""

import codecs
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from eventcone_stages.errors import UsageError
from eventcone_stages.parsing.errors import ErrorCollector, SourceLocation, quote_value

MAX_BYTES = 1_000_000
"""A site with a thousand zones takes a tenth of this."""
MAX_DEPTH = 32
"""The deepest real option, a corner of a zone, is at depth 7."""
MAX_VALUE_COUNT = 100_000
"""Counted with aliases written out, since a few lines of them can stand for billions."""
NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True)
class Node:
    """One value and its source location; an entry of a mapping has the line of its key."""

    value: Any
    """Text, None, a list of nodes, a dict of text to nodes, or a ready object that came from Python."""
    location: SourceLocation

    @classmethod
    def from_value(cls, value: Any, location: SourceLocation) -> Node:
        """Return the tree for a Python `value` from `location`."""
        if isinstance(value, Mapping):
            return cls({str(key): cls.from_value(item, location) for key, item in value.items()}, location)
        if isinstance(value, list | tuple):
            return cls([cls.from_value(item, location) for item in value], location)
        return cls(value, location)


def read_document(path: Path, errors: ErrorCollector) -> Node:
    """Parse the file at `path`. Duplicate keys go into `errors`; an unreadable file raises `UsageError`."""
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    return parse_document(text, SourceLocation(str(path), directory=path.parent), errors)


def parse_document(text: str | bytes, location: SourceLocation, errors: ErrorCollector) -> Node:
    """The same as `read_document`, for `text` from `location`."""
    if len(text) > MAX_BYTES:
        raise UsageError(f"{location}: larger than the limit of {MAX_BYTES:,} bytes; is this the right file?")
    text = text.encode(errors="replace") if isinstance(text, str) else text
    if not text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = text.replace("\N{NO-BREAK SPACE}".encode(), b" ")  # Pasted from a web page, and invisible.
    try:
        return _Composer(yaml.parse(text, yaml.CSafeLoader), location, errors).compose_document()
    except yaml.MarkedYAMLError as error:
        raise UsageError(_format_syntax_error(error, location)) from None
    except yaml.YAMLError:
        raise UsageError(f"{location}: not a text file in UTF-8; if it is the right file, save it as UTF-8") from None


def _format_syntax_error(error: yaml.MarkedYAMLError, location: SourceLocation) -> str:
    problem, line = error.problem or "", error.problem_mark.line + 1 if error.problem_mark else 0
    if "tab character" in problem or "cannot start any token" in problem:
        problem += "; indent with spaces, not tabs, and put text that starts with @, % or ` in quotes"
    elif "mapping values" in problem:
        problem += '; check the indentation and the space after each ":", and put text that holds ": " in quotes'
    elif "escape" in problem or "hexdecimal" in problem:
        problem += "; put a path with backslashes in single quotes"
    elif error.context and error.context_mark:
        problem += f" {error.context} that starts on line {error.context_mark.line + 1}"
    return f"{replace(location, line=line)}: not valid YAML: {problem}"


class _Composer:
    """Builds the tree from the parser's events, and stops reading as soon as a limit is passed."""

    def __init__(self, events: Iterator[Any], location: SourceLocation, errors: ErrorCollector) -> None:
        self._events, self._location, self._errors = events, location, errors
        self._anchors: dict[str, tuple[Node, int, int]] = {}
        self._value_count = self._max_depth = 0

    def compose_document(self) -> Node:
        nodes = [self._compose_node(event, 0) for event in self._events if isinstance(event, yaml.NodeEvent)]
        nodes = [node for node in nodes if node.value is not None]
        if len(nodes) > 1:
            raise UsageError(f'{nodes[1].location}: a second document starts here; remove the "---" above it')
        return nodes[0] if nodes else Node(None, self._location)

    def _compose_node(self, event: Any, depth: int) -> Node:
        location = SourceLocation(self._location.name, event.start_mark.line + 1, self._location.directory)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise UsageError(f'{location}: "*{event.anchor}" has no complete "&{event.anchor}" above it')
            node, value_count, height = self._anchors[event.anchor]
            self._count_values(value_count, depth + height, location)
            return node
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            self._errors.add(location, 'tags are not supported; put text that starts with "!" in quotes')
        value_count, max_depth, self._max_depth = self._value_count, self._max_depth, depth
        self._count_values(1, depth, location)
        node = Node(self._compose_value(event, depth), location)
        if event.anchor:
            self._anchors[event.anchor] = node, self._value_count - value_count, self._max_depth - depth
        self._max_depth = max(max_depth, self._max_depth)
        return node

    def _count_values(self, value_count: int, depth: int, location: SourceLocation) -> None:
        self._value_count, self._max_depth = self._value_count + value_count, max(self._max_depth, depth)
        if depth > MAX_DEPTH:
            raise UsageError(f"{location}: nested deeper than the limit of {MAX_DEPTH} levels")
        if self._value_count > MAX_VALUE_COUNT:
            raise UsageError(f"{location}: more than the limit of {MAX_VALUE_COUNT:,} values, with aliases written out")

    def _compose_value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            return None if not event.style and not event.tag and event.value in NULLS else event.value
        children = []
        while not isinstance(child := next(self._events), yaml.CollectionEndEvent):
            children.append(self._compose_node(child, depth + 1))
        return children if isinstance(event, yaml.SequenceStartEvent) else self._compose_mapping(children)

    def _compose_mapping(self, children: list[Node]) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        for key, node in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.value, str):
                self._errors.add(key.location, "a key must be plain text")
            elif key.value in entries:
                first = entries[key.value].location.line
                self._errors.add(key.location, f"{quote_value(key.value)} is given twice; the first is on line {first}")
            else:
                entries[key.value] = Node(node.value, key.location)
        return self._get_merged_entries(entries.pop("<<")) | entries if "<<" in entries else entries

    def _get_merged_entries(self, merge: Node) -> dict[str, Node]:
        """The entries that `<<: *name` brings in; of several, the earlier wins."""
        entries: dict[str, Node] = {}
        for parent in reversed(merge.value) if isinstance(merge.value, list) else [merge]:
            if isinstance(parent.value, dict):
                entries |= parent.value
            else:
                self._errors.add(merge.location, '"<<" takes a mapping, or a list of them')
        return entries
