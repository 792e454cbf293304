"""The files that `eventcone study` writes, and the study in the report."""

import re
import shutil
from datetime import datetime
from html import unescape
from zipfile import ZipFile

import cv2
import numpy as np
import openpyxl
import pytest

import eventcone
from eventcone_stages.core import files
from eventcone_stages.log import schema
from eventcone_stages.report.page import write_report
from eventcone_stages.report.study import format_cell
from eventcone_stages.synthetic.junction import Junction
from release.cli_helpers import run_cli
from release.observations import FIXTURE_DIRECTORY, OUTPUT_DIRECTORIES
from study.study_helpers import (
    GATE,
    get_line_totals,
    get_movements,
    make_crossing,
    make_trips,
    write_gate_log,
    write_junction_log,
)

NAMES = ["=1+1", "{=A1}", "http://example.com/a", "007", "1e5", "<r><t>a</t></r>", "@SUM(A1)", "TRUE", "Straße 東"]
CAMERA = {"height": {"value": 6.096, "sigma": 0.3048, "unit": "m", "origin": "estimated"}}
QUALITY = {"verdict": "degraded", "reasons": ["The image is dark."], "judged_percent": None}


@pytest.fixture(scope="module")
def road_directory(tmp_path_factory):
    junction = Junction(make_trips({("west", 2): 3, ("east", 2): 2}))
    return write_junction_log(tmp_path_factory.mktemp("road"), junction, summary={"camera": CAMERA, "quality": QUALITY})


def read_cells(path):
    return {
        sheet.title: [cell for row in sheet for cell in row if cell.value is not None] for sheet in openpyxl.load_workbook(path)
    }


def find_row(path, sheet_name, first_value):
    rows = openpyxl.load_workbook(path)[sheet_name].iter_rows(values_only=True)
    return [value for value in next(row for row in rows if row[0] == first_value) if value is not None]


def test_the_command_writes_imperial_units_throughout_also_for_a_replay(road_directory, tmp_path):
    run_cli("replay", road_directory, "--out", tmp_path / "replay")
    output = run_cli("study", tmp_path / "replay", "--out", path := tmp_path / "a.xlsx", "--units", "imperial")
    assert "line 1" in output and str(tmp_path / "a.yaml") in output
    text = " ".join(str(cell.value) for cells in read_cells(path).values() for cell in cells)
    assert "mph" in text and not re.search(r"km/h|\bm\b", text)
    assert find_row(path, "Method", "Height") == [
        "Height",
        pytest.approx(20),
        pytest.approx(1),
        "ft",
        "estimated",
        "junction.mp4",
    ]
    assert find_row(path, "Summary", "whole view")[1:] == [5, 5, pytest.approx(27.96), pytest.approx(27.96)]
    assert find_row(path, "Summary", "Quality") == ["Quality", "degraded. The image is dark."]
    with ZipFile(path) as archive:
        assert sorted(name[3:] for name in archive.namelist() if re.match(r"xl/(media/|charts/chart)", name)) == [
            *("charts/chart1.xml", "media/image1.jpeg", "media/image2.png")
        ]


def test_names_stay_text_in_every_cell(tmp_path):
    lines = {name: GATE | {"directions": [name, "out"]} for name in NAMES}
    events = [make_crossing(5, name, name, speed_mps=10, zone=name) for name in NAMES]
    for camera in NAMES[:2]:
        write_gate_log(tmp_path, events, [(0, 60)], name=camera, rules={"lines": lines}, camera=camera)
    eventcone.study(tmp_path, out=tmp_path / "a.xlsx")
    sheets = read_cells(tmp_path / "a.xlsx")
    for name in ("Summary", "Counts", "Speeds", "Headways"):
        assert set(NAMES) <= {cell.value for cell in sheets[name] if cell.data_type == "s" and cell.number_format == "@"}
    assert not [cell for cells in sheets.values() for cell in cells if cell.data_type == "f" or cell.hyperlink]
    with ZipFile(tmp_path / "a.xlsx") as archive:
        charts = b"".join(archive.read(name) for name in archive.namelist() if name.startswith("xl/charts/chart"))
    assert {formula.partition(b"!")[0] for formula in re.findall(rb"<c:f>(.*?)</c:f>", charts)} == {b"Speeds"}


def test_partial_and_unobserved_bins_are_marked_in_the_sheet(tmp_path):
    write_gate_log(tmp_path, [make_crossing(5)], [(0, 900), (1800, 2250)], "2026-05-01T06:00Z")
    eventcone.study(tmp_path, out=tmp_path / "a.xlsx")
    rows = [row for row in openpyxl.load_workbook(tmp_path / "a.xlsx")["Counts"] if isinstance(row[0].value, datetime)]
    assert [(row[0].value.minute, row[2].value, row[3].value, row[-1].value) for row in rows] == [
        *((0, 1, "complete", 1), (15, 0, "not observed", "not observed"), (30, 0.5, "partial", 0))
    ]
    assert len({row[-1].fill.fgColor.rgb for row in rows}) == 3


@pytest.mark.parametrize(("directory_name", "expected_level"), [("snapshots", 140), ("../private", 60)])
def test_the_figure_shows_the_median_of_the_logs_own_snapshots(tmp_path, directory_name, expected_level):
    (directory := tmp_path / "out").mkdir()
    write_gate_log(directory, list(map(make_crossing, (1, 2, 3))), [(0, 60)])
    (directory / directory_name).mkdir()
    for event_id, level in enumerate((250, 0, 200), 1):
        cv2.imwrite(str(directory / directory_name / f"{event_id}.jpg"), np.full((9, 16, 3), level, np.uint8))
    with schema.open_transaction(directory / "events.db") as db:
        db.execute("UPDATE events SET snapshot = ? || '/' || id || '.jpg'", [directory_name])
    figure = eventcone.study(directory).sites[0].sections["Summary"][1]
    assert np.median(cv2.imdecode(np.frombuffer(figure.data, np.uint8), cv2.IMREAD_COLOR)) == expected_level


def test_no_file_is_overwritten(road_directory, tmp_path):
    path, proposal_path = tmp_path / "a.xlsx", tmp_path / "a.yaml"
    eventcone.study(road_directory, out=path)
    content = path.read_bytes()
    run_cli("study", road_directory, "--out", path, expected_status=2)
    assert path.read_bytes() == content
    path.unlink()
    assert eventcone.study(road_directory, out=path).proposal_paths == [proposal_path]
    path.unlink()
    proposal_path.write_text("edited")
    with pytest.raises(eventcone.UsageError, match=r"a\.yaml exists"):
        eventcone.study(road_directory, out=path)
    assert proposal_path.read_text() == "edited" and not path.exists()


def test_a_failed_write_leaves_no_file(road_directory, tmp_path, monkeypatch):
    def fail_to_sync(path):
        raise OSError("No space left on device")

    monkeypatch.setattr(files, "sync_path", fail_to_sync)
    run_cli("study", road_directory, "--out", tmp_path / "a.xlsx", expected_status=1)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"units": "furlongs"}, "units: expected metric or imperial; got 'furlongs'"),
        ({"out": "study.csv"}, r"end the name in \.xlsx"),
        ({"out": "missing/study.xlsx"}, "the directory missing does not exist"),
        ({"out": 5}, "out: expected a path; got int"),
        ({"bin_length": 900}, "bin_length: expected a string"),
        ({"cameras": ["yard"]}, "yard"),
    ],
)
def test_invalid_arguments_name_their_cause(road_directory, options, message):
    with pytest.raises(eventcone.UsageError, match=message):
        eventcone.study(road_directory, **options)


def test_logs_of_version_1_give_a_study_and_a_drive_an_error(tmp_path):
    fixed, live, drive = (
        shutil.copytree(FIXTURE_DIRECTORY / OUTPUT_DIRECTORIES[name], tmp_path / name) for name in ("fixed", "site", "dashcam")
    )
    [site] = eventcone.study(fixed, out=tmp_path / "fixed.xlsx").sites
    assert (sum(get_line_totals(site).values()), sum(get_line_totals(site, "Pedestrians").values())) == (1, 4)
    assert list(get_movements(site).values()) == [1]
    assert [site.name for site in eventcone.study(live, out=tmp_path / "site.xlsx").sites] == ["gate"]
    with pytest.raises(eventcone.InputError, match="needs a fixed camera"):
        eventcone.study(drive)


def test_the_report_has_the_rows_and_figures_of_the_workbook(road_directory):
    section = re.search(r'(?s)<section id="study">.*?</section>', write_report(road_directory).read_text("utf-8"))[0]
    rows = [list(map(unescape, re.findall(r"<td[^>]*>(.*?)</td>", row))) for row in re.findall(r"(?s)<tr.*?</tr>", section)]
    [site] = eventcone.study(road_directory).sites
    assert [row for row in rows if row] == [
        [format_cell(value, column.cell_type) for value, column in zip(row, table.columns, strict=True)]
        for table in site.iterate_tables()
        for row in table.rows
        if not table.histogram_edges
    ]
    assert ["line 1", "right", "3", "3", "45.0", "45.0"] in rows
    assert re.findall(r'<img src="data:image/(\w+)', section) == ["jpeg", "png"] and "45 to 50: 3" in section
