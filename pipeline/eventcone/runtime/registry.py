"""Resolves `use:` to a stage class. A stage's module is imported on first use."""

import sys
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from eventcone_stages.contract import Stage
from eventcone_stages.errors import UsageError
from eventcone_stages.parsing import normalize_name
from eventcone_stages.parsing.errors import format_unknown_name, quote_value

ENTRY_POINT_GROUP = "eventcone.stages"


@cache
def get_registered_stages() -> dict[str, EntryPoint]:
    """Return the entry point of every installed stage, built-in or third-party, by canonical name."""
    return {normalize_name(entry_point.name): entry_point for entry_point in entry_points(group=ENTRY_POINT_GROUP)}


def list_registered_types(stage_cls: type[Stage]) -> list[str]:
    """Return the registered names of `stage_cls` and of its base classes. No stage's module is imported."""
    class_paths = {f"{cls.__module__}:{cls.__qualname__}" for cls in stage_cls.__mro__}
    return [name for name, entry_point in get_registered_stages().items() if entry_point.value in class_paths]


def load_stage_class(use: str, directory: Path | None = None) -> type[Stage]:
    """Load the class for `use`, a registered name or `module:Class`. `directory` is appended to `sys.path`."""
    if ":" not in use and normalize_name(use) not in get_registered_stages():
        raise UsageError(format_unknown_name("stage type", use, get_registered_stages()))
    if ":" in use and directory is not None and str(directory.resolve()) not in sys.path:
        sys.path.append(str(directory.resolve()))
    try:
        loaded = (get_registered_stages().get(normalize_name(use)) or EntryPoint(use, use, ENTRY_POINT_GROUP)).load()
    except Exception as error:
        raise UsageError(f"cannot load {quote_value(use)}: {type(error).__name__}: {error}") from error
    if not (isinstance(loaded, type) and issubclass(loaded, Stage)):
        raise UsageError(f"{quote_value(use)} is not a subclass of eventcone_stages.contract.Stage")
    return loaded
