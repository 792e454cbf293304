"""A stage's typed ports, read from its method signatures."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import NoneType
from typing import Any, get_args, get_origin, get_type_hints

from eventcone_stages.contract import Source, Stage
from eventcone_stages.errors import UsageError
from eventcone_stages.parsing.conversion import get_union_members


@dataclass(frozen=True)
class Port:
    """An input or the output of a stage."""

    classes: tuple[type, ...]
    """Its message classes other than None: empty for the output of a sink, `object` if there is no annotation."""
    accepts_none: bool
    required: bool = True

    @classmethod
    def from_annotation(cls, annotation: Any, required: bool = True) -> Port:
        """Return the port for `annotation`. Type arguments are not checked: `list[int]` is a `list`."""
        types = [get_origin(type_) or type_ for type_ in get_union_members(annotation)]
        classes = [type_ if isinstance(type_, type) and type_ is not Any else object for type_ in types]
        return cls(tuple(type_ for type_ in classes if type_ is not NoneType), NoneType in classes, required)

    def accepts(self, output: Port) -> bool:
        """Whether every message class of `output` is valid for this input."""
        return all(type_ is object or issubclass(type_, self.classes) for type_ in output.classes)

    @property
    def merge(self) -> Callable[[list[Any]], Any] | None:
        """The message class's own `merge`. Only a port that has one accepts several edges."""
        return getattr(self.classes[0], "merge", None) if len(self.classes) == 1 else None

    def __str__(self) -> str:
        return " | ".join(type_.__name__ for type_ in self.classes) or "nothing"


@dataclass(frozen=True)
class Ports:
    """All the ports of one stage class."""

    inputs: dict[str, Port]
    output: Port


def get_ports(stage_cls: type[Stage]) -> Ports:
    """Return the ports of `stage_cls`. Raises `UsageError` if it violates the stage contract."""
    read = stage_cls.read if issubclass(stage_cls, Source) else None
    method = getattr(stage_cls, "receive_feedback", lambda self: None) if read else getattr(stage_cls, "process", None)
    if method is None:
        raise UsageError(f"{stage_cls.__name__} has no process() method")
    try:
        hints = get_type_hints(method)
        if read:
            hints["return"] = next(iter(get_args(get_type_hints(read).get("return"))), Any)
    except NameError as error:
        raise UsageError(f"the port types of {stage_cls.__name__} must be importable at run time: {error}") from None
    parameters = list(inspect.signature(method).parameters.values())[1:]
    if any(p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters):
        raise UsageError(f"{stage_cls.__name__}.{method.__name__}() must take each port as a named parameter")
    inputs = {p.name: Port.from_annotation(hints.get(p.name, Any), p.default is p.empty) for p in parameters}
    return Ports(inputs, Port.from_annotation(hints.get("return", Any)))
