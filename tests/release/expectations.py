"""Compare current results with the values that the release recorded."""

import json

import pytest

from release.observations import FIXTURE_DIRECTORY


def load_expected(name):
    return json.loads((FIXTURE_DIRECTORY / "expected" / f"{name}.json").read_text())


def assert_contains(actual, expected, key_path="result"):
    """Check that `actual` equals `expected`, except that its dictionaries may have additional keys."""
    match expected:
        case dict():
            assert expected.keys() <= actual.keys(), f"{key_path} lacks {sorted(expected.keys() - actual.keys())}"
            for key, value in expected.items():
                assert_contains(actual[key], value, f"{key_path}[{key!r}]")
        case list():
            assert len(actual) == len(expected), f"{key_path} has {len(actual)} items, expected {len(expected)}"
            for index, value in enumerate(expected):
                assert_contains(actual[index], value, f"{key_path}[{index}]")
        case float():
            assert actual == pytest.approx(expected, rel=0, abs=1e-5), key_path
        case _:
            assert actual == expected, key_path
