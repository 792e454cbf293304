import datetime
import json
from pathlib import Path
from typing import Literal

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, field_validator

from eventcone_stages.errors import UsageError
from eventcone_stages.parsing import load_yaml, parse_yaml


class Zone(BaseModel):
    model_config = ConfigDict(extra="forbid")
    corners: list[tuple[float, float]] = Field(min_length=1)
    opens: datetime.time | None = Field(None, alias="from")


class Site(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    name: str = ""
    count: int = 0
    height_m: float = Field(1.0, gt=0)
    on: bool = False
    mode: Literal["wrong_way", "speeding"] = "speeding"
    lag_s: float | Literal["auto"] = "auto"
    classes: tuple[str, ...] = ()
    model: Path | None = None
    zones: dict[str, Zone] = {}

    @field_validator("name")
    @classmethod
    def _validate_name(cls, name):
        if name == "?":
            raise ValueError("a name needs a letter")
        return name


def get_error_message(text):
    with pytest.raises(UsageError) as caught:
        parse_yaml(text, Site, "site.yaml")
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "field", "value"),
    [
        ("name: 0123", "name", "0123"),
        ("name: 22:00", "name", "22:00"),
        ("name: no", "name", "no"),
        ("name: 'null'", "name", "null"),
        ("count: 0123", "count", 123),
        ("count:", "count", 0),
        ("height_m: 1e-3", "height_m", 0.001),
        ("Height-M: 1,65", "height_m", 1.65),
        ("on: Yes", "on", True),
        ("MODE: Wrong way", "mode", "wrong_way"),
        ("lag_s: 0,5", "lag_s", 0.5),
        ("lag_s: AUTO", "lag_s", "auto"),
        ("classes: car, truck", "classes", ("car", "truck")),
        ("classes: car", "classes", ("car",)),
        ("---\ncount: 2\n---\n", "count", 2),
        ("count:\xa02\nzones:\n\xa0\xa0a: {corners: [[0, 0]]}", "count", 2),
        ("# nothing\n", "count", 0),
    ],
)
def test_scalars_mean_what_their_option_says(text, field, value):
    assert getattr(parse_yaml(text, Site), field) == value


@pytest.mark.parametrize(
    ("text", "clock"), [("22:00", (22, 0)), ("6:30", (6, 30)), ("06.30", (6, 30)), ("10 PM", (22, 0)), ("24:00", (0, 0))]
)
def test_times_of_day(text, clock):
    site = parse_yaml(f"zones:\n  Gate A:\n    corners: [[0, 1]]\n    From: {text}", Site)
    assert site.zones["Gate A"].opens == datetime.time(*clock)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2030-01-02 6:30", "2030-01-02T06:30:00"),
        ("2030/01/02 06:30+02:00", "2030-01-02T06:30:00+02:00"),
        ("2030-01-02T06:30:00Z", "2030-01-02T06:30:00+00:00"),
        ("2030-01-02 6:30 UTC+2", "2030-01-02T06:30:00+02:00"),
        ("20300102", "2030-01-02T00:00:00"),
        ("31.01.2030 22:00", "2030-01-31T22:00:00"),
        ("1/31/2030 10:00 pm", "2030-01-31T22:00:00"),
        ("2 Jan 2030 06:30", "2030-01-02T06:30:00"),
    ],
)
def test_unambiguous_dates_are_parsed(text, meant):
    assert parse_yaml(text, datetime.datetime).isoformat() == meant


@pytest.mark.parametrize("text", ["01/02/2030 06:30", "06:30", "Jan 2030", "2030-01-02 06:30 CST"])
def test_dates_that_are_ambiguous_or_partial_are_refused(text):
    with pytest.raises(UsageError, match=r"could mean 2030-01-02 or 2030-02-01|expected a date"):
        parse_yaml(text, datetime.datetime)


def test_all_errors_are_reported_together_with_lines():
    text = """\
name: '?'
modell: x.onnx
count: 1,500
height_m: -2
mode: speding
on: true
on: false
On: true
lag_s: soon
zones:
  gate:
    corners:
      - [0, 0]
      - [0, far]
      - [1]
  yard: {cornres: [[0, 0]]}
  door: {}
"""
    assert get_error_message(text).splitlines() == [
        "site.yaml:1: name: a name needs a letter",
        'site.yaml:2: unknown option "modell"; did you mean "model"?',
        'site.yaml:3: count: "1,500" could mean 1500 or 1.500; write it without a thousands separator',
        'site.yaml:4: height_m: expected a number greater than 0, not "-2"',
        'site.yaml:5: mode: expected "wrong_way" or "speeding", not "speding"; did you mean "speeding"?',
        'site.yaml:7: "on" is given twice; the first is on line 6',
        'site.yaml:8: "on" is given twice; the first is on line 6',
        'site.yaml:9: lag_s: expected a number or "auto", not "soon"',
        'site.yaml:14: zones.gate.corners[1][1]: expected a number, not "far"',
        "site.yaml:15: zones.gate.corners[2]: the list is too short",
        'site.yaml:16: zones.yard: unknown option "cornres"; did you mean "corners"?',
        'site.yaml:17: zones.door: "corners" is missing',
    ]


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(12))
ALIAS_TOWER = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(2000))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("zones:\n\tgate: 1", "site.yaml:2: not valid YAML.*not tabs"),
        ("classes: [car\ncount: 1", "starts on line 1"),
        ('model: "C:\\Users\\x"', "single quotes"),
        ("count: 1\n---\ncount: 2", "site.yaml:3: a second document"),
        ("name: !!python/object/apply:os.getcwd []", "tags are not supported"),
        ("height_m: .inf", "expected a number"),
        ("height_m: nan", "finite"),
        ("height: 2", 'did you mean "height_m"'),
        ("just a sentence", 'expected "name: value" entries'),
        ("name: &a [*a]", "has no complete"),
        (b"name: caf\xe9", "UTF-8"),
        pytest.param("[" * 100_000, "nest", id="deep"),
        pytest.param(ALIAS_BOMB, "100,000 values", id="bomb"),
        pytest.param(ALIAS_TOWER, "32 levels", id="tower"),
        pytest.param("#" * 1_000_001, "1,000,000 bytes", id="large"),
    ],
)
def test_errors_name_the_cause(text, cause):
    with pytest.raises(UsageError, match=cause):
        parse_yaml(text, Site, "site.yaml")


def test_passwords_are_not_echoed():
    assert "s3c" not in get_error_message("count: rtsp://admin:s3c@r/et" + "x" * 80 + "@camera/main")


def test_merge_keys_share_options():
    site = parse_yaml("zones:\n  a: &a {corners: [[1, 2]], from: 8:00}\n  b: {<<: *a, from: 9:00}", Site)
    assert (site.zones["b"].corners, site.zones["b"].opens) == ([(1, 2)], datetime.time(9))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_windows_encodings_load_and_paths_are_relative_to_the_file(tmp_path, encoding):
    (tmp_path / "site.yaml").write_bytes("name: Café\r\n\r\nmodel: models/a.onnx\r\n".encode(encoding))
    site = load_yaml(tmp_path / "site.yaml", Site)
    assert (site.name, site.model) == ("Café", tmp_path / "models/a.onnx")


@given(st.text(max_size=20).filter(lambda name: name != "?"), st.integers(), st.floats(1e-9, 1e9), st.booleans())
def test_what_a_program_writes_reads_back(name, count, height_m, on):
    values = {"name": name, "count": count, "height_m": height_m, "on": on}
    assert parse_yaml(yaml.safe_dump(values), Site) == Site(**values)


_KEYS = st.sampled_from([*Site.model_fields, "corners", "from", "x"])
_TREES = st.recursive(
    st.none() | st.integers() | st.text("a1,.:~- ", max_size=5), lambda t: st.lists(t) | st.dictionaries(_KEYS, t)
)


@given(st.dictionaries(_KEYS, _TREES).map(json.dumps) | st.text("ab:-[]{},&*!|>'\"#\n \t<?", max_size=30))
def test_any_text_gives_a_value_or_an_error_with_a_location(text):
    try:
        assert isinstance(parse_yaml(text, Site, "site.yaml"), Site)
    except UsageError as error:
        assert str(error).startswith("site.yaml")
