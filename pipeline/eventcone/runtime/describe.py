"""Generates a stage's reference text from its class: ports from the signatures, and options from the fields."""

import inspect
import textwrap
from collections.abc import Iterator
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import yaml
from pydantic import BaseModel, TypeAdapter
from pydantic.fields import FieldInfo

from eventcone.runtime.ports import get_ports
from eventcone_stages.contract import Stage
from eventcone_stages.parsing.conversion import get_union_members, is_model

_TYPE_NAMES = {"str": "text", "int": "whole number", "float": "number", "bool": "true|false", "Any": "anything"}


def describe_stage(stage_type: str, stage_cls: type[Stage]) -> str:
    """Return the terminal help for `stage_cls`, under the heading `stage_type`."""
    ports = get_ports(stage_cls)
    inputs = [f"{name} ({port}{'' if port.required else ', optional'})" for name, port in ports.inputs.items()]
    lines = [stage_type, *_wrap_paragraph(inspect.cleandoc(stage_cls.__doc__ or "").split("\n\n")[0], "  ")]
    lines += [f"  in:  {', '.join(inputs) or 'nothing'}", f"  out: {ports.output}"]
    return "\n".join([*lines, *_format_options(stage_cls, "  ", [])])


def _format_options(model: type[BaseModel], indent: str, parent_models: list[type]) -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield f"{indent}{field.alias or name}: {_format_type(field.annotation)}{_format_default(field)}"
        yield from _wrap_paragraph(field.description or "", indent + "    ")
        for nested in _find_models(field.annotation):
            if nested not in parent_models:
                yield from _format_options(nested, indent + "    ", [*parent_models, model])


def _find_models(annotation: Any) -> list[type[BaseModel]]:
    if is_model(annotation):
        return [annotation]
    return [model for argument in get_args(annotation) for model in _find_models(argument)]


def _format_type(annotation: Any) -> str:
    return " or ".join(dict.fromkeys(_format_single_type(t) for t in get_union_members(annotation) if t is not NoneType))


def _format_single_type(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return "|".join(map(str, arguments))
    if origin is dict:
        return f"{{name: {_format_type(arguments[1])}}}"
    if origin is tuple and ... not in arguments:
        return f"[{', '.join(map(_format_type, arguments))}]"
    if arguments:
        return f"[{_format_type(arguments[0])}, ...]"
    name = getattr(annotation, "__name__", str(annotation))
    return "entries" if is_model(annotation) else _TYPE_NAMES.get(name, name.lower())


def _format_default(field: FieldInfo) -> str:
    if field.is_required():
        return ", required"
    default = field.get_default(call_default_factory=True, validated_data={})
    if default is None or isinstance(default, BaseModel):
        return ""
    json_value = TypeAdapter(Any).dump_python(default, mode="json", by_alias=True, fallback=str)
    yaml_list = yaml.safe_dump([json_value], default_flow_style=True, width=1000)
    return f" = {yaml_list.strip()[1:-1]}"


def _wrap_paragraph(text: str, indent: str) -> list[str]:
    return textwrap.wrap(" ".join(text.split()), 100, initial_indent=indent, subsequent_indent=indent)
