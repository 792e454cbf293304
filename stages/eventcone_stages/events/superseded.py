"""The lines and zones that a live camera's stream had before each change to them. Log queries import it: no pydantic."""

from collections.abc import Mapping
from typing import Any

SECTIONS = ("lines", "zones")
SUPERSEDED_KEY = "superseded"
"""In a stream's stored rules, whose `lines` and `zones` are the latest: its `SupersededGeometry` list, oldest first."""


def compute_difference[T](old: Mapping[str, T], new: Mapping[str, T]) -> dict[str, T | None]:
    """Return the entries of `new` that differ from `old`, with None for those that it lacks.

    >>> compute_difference({"a": 1, "b": 2, "c": 3}, {"a": 1, "b": 4, "d": 5})
    {'b': 4, 'c': None, 'd': 5}
    """
    return {name: new.get(name) for name in {**old, **new} if old.get(name) != new.get(name)}


def apply_difference[T](old: Mapping[str, T], difference: Mapping[str, T | None]) -> dict[str, T]:
    """Return `old` with the entries of `difference`, without those that are None there."""
    return {name: value for name, value in {**old, **difference}.items() if value is not None}


def collect_entries(stored_rules: Mapping[str, Any], section: str) -> dict[str, Any]:
    """Return every entry that `section` of a stream's `stored_rules` had at any time, in its latest form."""
    versions = (*stored_rules.get(SUPERSEDED_KEY, ()), stored_rules)
    return {name: value for version in versions for name, value in version.get(section, {}).items() if value is not None}
