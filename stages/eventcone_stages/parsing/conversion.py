"""Converts a tree of text to typed values. The target type guides the parsing, and pydantic validates."""

from collections import abc, defaultdict
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError

from eventcone_stages.parsing.document import Node
from eventcone_stages.parsing.errors import (
    ErrorCollector,
    find_closest_name,
    format_suggestion,
    format_unknown_name,
    normalize_name,
    quote_value,
)
from eventcone_stages.parsing.scalars import normalize_scalar

KeyPath = tuple[str | int, ...]
"""The keys and indices that lead to a value."""

_SEQUENCES = (list, tuple, set, frozenset, abc.Sequence)
_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "bool": "true or false",
    "string": "text",
    "path": "a path",
    "time": "a time of day such as 22:00",
    "date": "a date such as 2030-12-31",
    "datetime": "a date and time such as 2030-12-31 22:00",
    "list": "a list such as [a, b]",
    "tuple": "a list such as [a, b]",
    "dict": '"name: value" entries',
    "model": '"name: value" entries',
}
"""By the first word of pydantic's error type."""


def convert_node(node: Node, annotation: Any, errors: ErrorCollector, subject: str = "") -> Any:
    """Return `node` as `annotation`, or None after adding to `errors`. `subject` starts each message."""
    converter, error_count = _Converter(errors, subject), len(errors)
    if node.value is None and is_model(annotation):
        node = Node({}, node.location)
    data = converter.to_python(node, annotation, ())
    try:
        value = annotation.model_validate(data) if is_model(annotation) else TypeAdapter(annotation).validate_python(data)
    except ValidationError as error:
        converter.report_errors(error.errors(include_url=False))
        return None
    return value if len(errors) == error_count else None


def get_union_members(annotation: Any) -> list[Any]:
    """Return the types that `annotation` accepts, with unions and `Annotated` removed."""
    if get_origin(annotation) is Annotated:
        return get_union_members(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [leaf for member in get_args(annotation) for leaf in get_union_members(member)]
    return [annotation]


def is_model(annotation: Any) -> bool:
    """Whether `annotation` is a pydantic model."""
    return get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel)


def _get_item_types(annotation: Any, count: int) -> list[Any]:
    """The type of each item of a sequence."""
    arguments = get_args(annotation)
    if _is_fixed_tuple(annotation):
        return [*arguments, *[Any] * count][:count]
    return [arguments[0] if arguments else Any] * count


def _is_fixed_tuple(annotation: Any) -> bool:
    return get_origin(annotation) is tuple and ... not in get_args(annotation)


class _Converter:
    """Records the node of each value, to give pydantic's errors their lines."""

    def __init__(self, errors: ErrorCollector, subject: str) -> None:
        self._errors, self._subject = errors, subject
        self._nodes: dict[KeyPath, Node] = {}
        self._valid_names: dict[KeyPath, list[str]] = {}
        """The keys of a model, or the choices of a scalar."""
        self._reported_paths: set[KeyPath] = set()

    def to_python(self, node: Node, annotation: Any, key_path: KeyPath) -> Any:
        """Return `node` as built-in Python values for pydantic to validate as `annotation`."""
        self._nodes[key_path] = node
        types = get_union_members(annotation)
        sequence = next((k for k in types if (get_origin(k) or k) in _SEQUENCES), None)
        if isinstance(node.value, dict):
            return self._convert_mapping(node, types, key_path)
        if isinstance(node.value, list):
            items = zip(node.value, _get_item_types(sequence, len(node.value)), strict=True)
            return [self.to_python(item, item_type, (*key_path, i)) for i, (item, item_type) in enumerate(items)]
        if not isinstance(node.value, str):
            return node.value
        if sequence and set(types) <= {sequence, NoneType} and (parts := _split_items(node.value, sequence)):
            return self.to_python(Node.from_value(parts, node.location), sequence, key_path)
        self._valid_names[key_path] = [str(choice) for k in types if get_origin(k) is Literal for choice in get_args(k)]
        try:
            return normalize_scalar(node.value, types, node.location.directory)
        except ValueError as error:
            self._add_error(key_path, str(error))
            self._reported_paths.add(key_path)
            return node.value

    def _convert_mapping(self, node: Node, types: list[Any], key_path: KeyPath) -> dict[str, Any]:
        if models := [annotation for annotation in types if is_model(annotation)]:
            keys = set(map(normalize_name, node.value))
            return self._convert_fields(node, max(models, key=lambda model: len(keys & set(model.model_fields))), key_path)
        mappings = [get_args(annotation) for annotation in types if get_origin(annotation) in (dict, abc.Mapping)]
        key_type, value_type = mappings[0] if mappings else (str, Any)
        choices = [annotation for annotation in get_union_members(key_type) if get_origin(annotation) is Literal]
        entries = [(normalize_scalar(key, choices, Path()), item) for key, item in node.value.items()]
        return {
            key: self.to_python(item, value_type, (*key_path, key))
            for key, item in self._remove_duplicates(entries, key_path).items()
        }

    def _convert_fields(self, node: Node, model: type[BaseModel], key_path: KeyPath) -> dict[str, Any]:
        fields = {field.alias or name: field for name, field in model.model_fields.items()}
        names = {normalize_name(name): name for name in fields}
        self._valid_names[key_path] = list(fields)
        entries = [(names.get(normalize_name(key), key), item) for key, item in node.value.items()]
        data = {}
        for name, item in self._remove_duplicates(entries, key_path).items():
            field = fields.get(name)
            if item.value is None and field and NoneType not in get_union_members(field.annotation):
                continue
            data[name] = self.to_python(item, field.annotation if field else Any, (*key_path, name))
        return data

    def _remove_duplicates(self, entries: list[tuple[str, Node]], key_path: KeyPath) -> dict[str, Node]:
        """Keys that differed only in their spelling are duplicates too."""
        first: dict[str, Node] = {}
        for key, item in entries:
            if first.setdefault(key, item) is not item:
                message = f'"{key}" is given twice; the first is on line {first[key].location.line}'
                self._add_error(key_path, message, item)
        return first

    def report_errors(self, errors: list[Any]) -> None:
        """Record pydantic's `errors`: one for each value, however many types it could have had."""
        errors_by_path: dict[KeyPath, list[Any]] = defaultdict(list)
        for error in errors:
            errors_by_path[self._to_key_path(error["loc"])].append(error)
        parent_paths = {key_path[:length] for key_path in errors_by_path for length in range(len(key_path))}
        intended_paths = {
            (*key_path[:-1], find_closest_name(str(key_path[-1]), self._valid_names.get(key_path[:-1], [])))
            for key_path, path_errors in errors_by_path.items()
            if key_path and path_errors[0]["type"] == "extra_forbidden"
        }
        for key_path, path_errors in errors_by_path.items():
            missing = [error["loc"][-1] for error in path_errors if error["type"] == "missing"]
            for name in missing:
                if (*key_path, name) not in intended_paths:
                    self._add_error(key_path, f'"{name}" is missing' if isinstance(name, str) else "the list is too short")
            if not missing and key_path not in parent_paths and key_path not in self._reported_paths:
                self._report_value_error(key_path, path_errors)

    def _report_value_error(self, key_path: KeyPath, errors: list[Any]) -> None:
        node = self._nodes[key_path]
        if key_path and errors[0]["type"] == "extra_forbidden":
            self._add_error(
                key_path[:-1],
                format_unknown_name("option", str(errors[0]["loc"][-1]), self._valid_names.get(key_path[:-1], [])),
                node,
            )
        elif raised := [error for error in errors if error["type"] in ("value_error", "assertion_error")]:
            self._add_error(key_path, str(raised[0]["ctx"]["error"]))
        else:
            hint = format_suggestion(node.value, self._valid_names.get(key_path, [])) if isinstance(node.value, str) else ""
            expected = " or ".join(dict.fromkeys(map(_describe_expected, errors)))
            self._add_error(key_path, f"expected {expected}, not {_describe_value(node.value)}{hint}")

    def _to_key_path(self, location: KeyPath) -> KeyPath:
        """Return pydantic's `location` without the names of union members, truncated where the input has no value."""
        key_path: KeyPath = ()
        for step in location:
            if (*key_path, step) in self._nodes:
                key_path = (*key_path, step)
        return key_path

    def _add_error(self, key_path: KeyPath, message: str, node: Node | None = None) -> None:
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in key_path).removeprefix(".")
        self._errors.add((node or self._nodes[key_path]).location, ": ".join(filter(None, [self._subject, path, message])))


def _split_items(text: str, sequence: Any) -> list[str]:
    """Return the items of a list that `text` gives without brackets; empty when it is not a list."""
    if Path in get_union_members(_get_item_types(sequence, 1)[0]):
        return [text]
    parts = [part.strip() for part in text.split(",") if part.strip()]
    return [] if _is_fixed_tuple(sequence) and len(parts) != len(get_args(sequence)) else parts


def _describe_expected(error: Any) -> str:
    context = error.get("ctx", {})
    if error["type"] == "too_long":
        return f"at most {context['max_length']} items"
    if error["type"] == "too_short":
        return f"at least {context['min_length']} items"
    first, _, rest = error["type"].partition("_")
    if first in _EXPECTED and not rest.startswith(("too", "pattern")):
        return _EXPECTED[first]
    expected = error["msg"].removeprefix("Input should be ").replace("String should", "text to").replace("'", '"')
    return f"a number {expected}" if first in ("greater", "less") else expected


def _describe_value(value: Any) -> str:
    if isinstance(value, list):
        return f"a list of {len(value)}"
    if isinstance(value, dict):
        return "entries"
    return "nothing" if value is None else quote_value(str(value))
