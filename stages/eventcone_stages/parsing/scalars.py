"""Formats of scalar values that users write and pydantic does not accept."""

import datetime
import re
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from dateutil.parser import parse

from eventcone_stages.parsing.errors import normalize_name

_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_GROUPED_DIGITS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_CLOCK = re.compile(r"(\d{1,2})(?:[:.h](\d\d))?(?::(\d\d))? ?(?:([ap])\.?m\.?)?", re.IGNORECASE)


def normalize_scalar(text: str, types: list[Any], directory: Path) -> Any:
    """Return `text` in the form that pydantic reads as one of `types`, with a path relative to `directory`.

    Raises `ValueError` if it is ambiguous.
    """
    for annotation in types:
        for choice in get_args(annotation) if get_origin(annotation) is Literal else ():
            if normalize_name(str(choice)) == normalize_name(text):
                return choice
    if str in types:
        return text
    if Path in types:
        return directory / (Path(text).expanduser() if text.startswith("~/") else text)
    if datetime.time in types:
        return _normalize_time(text)
    if datetime.datetime in types or datetime.date in types:
        return _normalize_date(text)
    if float in types or int in types:
        return _normalize_number(text.replace("\N{MINUS SIGN}", "-").strip(), is_integer=float not in types)
    return text


def _normalize_number(text: str, is_integer: bool) -> str:
    if _GROUPED_DIGITS.fullmatch(text) and (is_integer or "," in text):
        candidates = re.sub("[.,]", "", text), text.replace(",", ".")
        raise ValueError(f'"{text}" could mean {candidates[0]} or {candidates[1]}; write it without a thousands separator')
    return text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text


def _normalize_time(text: str) -> str:
    if not (match := _CLOCK.fullmatch(text.strip())):
        return text
    hour, minute, second = (int(part or 0) for part in match.groups()[:3])
    if match[4] and hour <= 12:
        hour = hour % 12 + (12 if match[4].lower() == "p" else 0)
    return "00:00:00" if (hour, minute, second) == (24, 0, 0) else f"{hour:02}:{minute:02}:{second:02}"


def _normalize_date(text: str) -> str:
    """Return `text` unchanged if it is not a complete date. Two different defaults reveal a missing part."""
    text = re.sub(r"(?i)(UTC|GMT) ?(?=[+-])", "", text)  # dateutil would turn the sign round, as POSIX does.
    orders = [False] if re.match(r"\s*\d{4}", text) else [False, True]
    defaults = datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 2)
    try:
        candidates = [
            [parse(text, default=d, dayfirst=order, tzinfos=_get_zone_offset_s) for d in defaults] for order in orders
        ]
    except ValueError, OverflowError:
        return text
    if any(first != second for first, second in candidates):
        return text
    if candidates[0] != candidates[-1]:
        raise ValueError(f'"{text}" could mean {candidates[0][0]:%Y-%m-%d} or {candidates[1][0]:%Y-%m-%d}; write it so')
    return candidates[0][0].isoformat()


def _get_zone_offset_s(name: str | None, offset_s: int | None) -> int | None:
    """Abbreviations such as CST name several zones."""
    if name and offset_s != 0:
        raise ValueError(name)
    return offset_s
