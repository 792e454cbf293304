"""Checks the types of the arguments of `track()`, `run()` and `find()`. Their values are checked where they are used."""

from collections.abc import Iterable, Mapping, Sequence, Set
from concurrent.futures import Executor
from numbers import Integral, Number, Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from eventcone_stages.errors import UsageError

_PATH_TYPES = (str, PathLike, type(None))
_BOOLEAN = ((bool, np.bool_, int), "True or False")
_NAME_LISTS = ("colors", "classes", "cameras", "zones")
_EXPECTED_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "source": ((*_PATH_TYPES, Iterable), "a path, a URL, a list of paths or an iterable of images"),
    "out": (_PATH_TYPES, "the path of a directory"),
    "config": (_PATH_TYPES, "a preset's name or the path of a YAML file; to change options, use settings="),
    "settings": ((Mapping,), 'a dictionary such as {"tracks.lag_s": 0.5}'),
    "detections": (_PATH_TYPES, "the path of a CSV or MOT file"),
    "poses": (_PATH_TYPES, "the path of a KITTI odometry file"),
    "exports": ((str, Sequence, Set, type(None)), 'a format or a list of formats, such as ["kitti", "mot"]'),
    "preview": _BOOLEAN,
    "blur_people": _BOOLEAN,
    "survey": _BOOLEAN,
    "serial": _BOOLEAN,
    "jobs": ((Integral, type(None)), "a positive integer"),
    "cluster": ((str, type(None)), "a Dask scheduler's address, such as tcp://HOST:8786"),
    "executor": ((Executor, type(None)), "a concurrent.futures.Executor"),
    "like": ((Integral, type(None)), "a track's id"),
    "limit": ((Integral,), "a positive integer"),
    "near": ((tuple, list, type(None)), "latitude, longitude and a radius in metres"),
    **dict.fromkeys(("stream", "since", "until"), ((str, type(None)), "a string")),
    **dict.fromkeys(_NAME_LISTS, ((Sequence,), "a name or a list of names")),
}
_ITEM_TYPES: dict[str, type] = dict.fromkeys(_NAME_LISTS, str) | {"near": Real}


def check_argument_types(arguments: Mapping[str, Any]) -> None:
    """Raise a `UsageError` that names the first of `arguments`, by keyword, whose value has the wrong type."""
    for name, value in arguments.items():
        if name not in _EXPECTED_TYPES:
            continue
        types, description = _EXPECTED_TYPES[name]
        if not isinstance(value, types) or isinstance(value, bytes) or (name == "source" and isinstance(value, Mapping)):
            raise UsageError(f"{name}: expected {description}; got {type(value).__name__}")
        if name == "source" and isinstance(value, list | tuple | Set):
            _check_source_items(value, description)
        if name in _ITEM_TYPES and isinstance(value, list | tuple) and not all(isinstance(v, _ITEM_TYPES[name]) for v in value):
            raise UsageError(f"{name}: expected {description}; got {value!r}")
        if name == "jobs" and value is not None and arguments[name] < 1:
            raise UsageError(f"jobs: expected {description}; got {value}")
        if name == "settings" and not all(isinstance(key, str) for key in arguments[name]):
            raise UsageError(f"settings: expected {description}; got a key that is not a string")


def to_path(argument_name: str, value: Any) -> Path:
    """Return `value` as a path. A `UsageError` for another type names `argument_name`."""
    if not isinstance(value, str | PathLike):
        raise UsageError(f"{argument_name}: expected a path; got {type(value).__name__}")
    return Path(value)


def _check_source_items(items: Sequence[Any] | Set[Any], description: str) -> None:
    """Raise a `UsageError` unless `items` is an ordered collection of only paths or only images."""
    if isinstance(items, Set):
        raise UsageError(f"source: expected {description}; got {type(items).__name__}, which has no order")
    has_paths = any(isinstance(item, str | PathLike) for item in items)
    for index, item in enumerate(items):
        if (has_paths and not isinstance(item, str | PathLike)) or isinstance(item, Number | bytes | None):
            raise UsageError(f"source: expected {description}; got {type(item).__name__} at index {index}")


def check_new_file(path: Path, suffix: str) -> Path:
    """Return the `--out` file `path` if it ends in `suffix` and can be created; else raise `UsageError`."""
    if path.suffix.lower() != suffix:
        raise UsageError(f"--out {path}: end the name in {suffix}")
    if not path.parent.is_dir():
        raise UsageError(f"--out {path}: the directory {path.parent} does not exist")
    if path.exists(follow_symlinks=False):
        raise UsageError(f"{path} exists; choose another --out, or remove it")
    return path
