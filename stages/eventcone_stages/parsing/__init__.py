"""The one YAML reader, for configurations, camera files and rules.

Scalars stay text until the target type converts them, so `22:00`, `0123` and `on` mean what their option says. All
errors are reported together, each with its line.
"""

from pathlib import Path

from eventcone_stages.parsing.conversion import convert_node
from eventcone_stages.parsing.document import Node, parse_document, read_document
from eventcone_stages.parsing.errors import ErrorCollector, SourceLocation, format_suggestion, normalize_name

__all__ = [
    "ErrorCollector",
    "Node",
    "SourceLocation",
    "convert_node",
    "format_suggestion",
    "load_yaml",
    "normalize_name",
    "parse_document",
    "parse_yaml",
    "read_document",
]


def load_yaml[T](path: Path | str, annotation: type[T]) -> T:
    """Return the file at `path` as `annotation`, which is any type that pydantic supports. Raises `UsageError`."""
    errors = ErrorCollector()
    return _convert_or_raise(read_document(Path(path), errors), annotation, errors)


def parse_yaml[T](text: str | bytes, annotation: type[T], name: str = "<text>") -> T:
    """The same as `load_yaml`, from `text` that error messages call `name`.

    >>> parse_yaml("on: 1e-3", dict[str, float])
    {'on': 0.001}
    """
    errors = ErrorCollector()
    return _convert_or_raise(parse_document(text, SourceLocation(name), errors), annotation, errors)


def _convert_or_raise[T](node: Node, annotation: type[T], errors: ErrorCollector) -> T:
    value = convert_node(node, annotation, errors)
    errors.raise_errors()
    return value
