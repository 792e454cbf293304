"""Validation errors, their source locations, and the parts of their messages."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from eventcone_stages.errors import UsageError, redact_passwords

MAX_ERROR_COUNT = 50
"""More errors than this means the wrong file, and a longer list would not help."""


@dataclass(frozen=True)
class SourceLocation:
    """A line of a file, or a command-line option."""

    name: str
    line: int = 0
    """From 1; 0 when there are no lines."""
    directory: Path = Path()
    """The base of relative paths at this location."""

    def __str__(self) -> str:
        return f"{self.name}:{self.line}" if self.line else self.name


class ErrorCollector:
    """Collects validation errors, so that all are reported together."""

    def __init__(self) -> None:
        self._errors: dict[tuple[SourceLocation, str], None] = {}

    def __len__(self) -> int:
        return len(self._errors)

    def add(self, location: SourceLocation, message: str) -> None:
        """Record the error `message` at `location`."""
        self._errors[location, message] = None

    def extend(self, other: ErrorCollector) -> None:
        """Record the errors of `other`."""
        self._errors |= other._errors

    def raise_errors(self) -> None:
        """Raise a `UsageError` with a line for each error, if there are any."""
        if not self._errors:
            return
        errors = sorted(self._errors, key=lambda error: (error[0].name, error[0].line))
        lines = [f"{location}: {message}" for location, message in errors[:MAX_ERROR_COUNT]]
        if len(errors) > MAX_ERROR_COUNT:
            lines.append(f"... and {len(errors) - MAX_ERROR_COUNT} more")
        raise UsageError(redact_passwords("\n".join(lines)))


def normalize_name(name: str) -> str:
    """Return `name` in lower case, with `_` for each run of spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def quote_value(text: str) -> str:
    """Return the user's `text` for a message: quoted, shortened and without secrets."""
    text = " ".join(redact_passwords(text).split())
    return f'"{text}"' if len(text) <= 60 else f'"{text[:57]}..."'


def find_closest_name(raw_name: str, valid_names: Iterable[str]) -> str | None:
    """Return the one of `valid_names` that is `raw_name` plus a unit, or else has a similar spelling."""
    names = {normalize_name(name): name for name in valid_names}
    raw_name = normalize_name(raw_name[:100])
    matches = [name for name in names if name.rpartition("_")[0] == raw_name]
    matches = matches or difflib.get_close_matches(raw_name, names, n=1)
    return names[matches[0]] if matches else None


def format_suggestion(raw_name: str, valid_names: Iterable[str]) -> str:
    """Return the end of a message that suggests one of `valid_names` for `raw_name`; empty if none is similar.

    >>> format_suggestion("modle", ["model", "classes"])
    '; did you mean "model"?'
    """
    closest_name = find_closest_name(raw_name, valid_names)
    return f'; did you mean "{closest_name}"?' if closest_name else ""


def format_unknown_name(category: str, raw_name: str, valid_names: Iterable[str]) -> str:
    """Return a message that `raw_name` is an unknown `category`, with the closest of `valid_names`, or else all."""
    names = list(valid_names)
    choices = f"; choose from {', '.join(names)}" if 0 < len(names) <= 30 else ""
    return f"unknown {category} {quote_value(raw_name)}{format_suggestion(raw_name, names) or choices}"
