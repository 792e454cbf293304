import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventcone_stages.errors import InputError
from eventcone_stages.parsing.tables import escape_formula, read_table, read_table_chunks

COLUMNS = {"name": (), "x_m": ("x", "east"), "z_m": ("z",), "note": ()}


def read_text_table(path, text, **options):
    path.write_text(text, encoding="utf-8", newline="")
    return read_table(path, COLUMNS, optional=("note",), **options)


@given(
    rows=st.lists(st.tuples(st.floats(-1e5, 1e5), st.floats(-1e5, 1e5)), min_size=1, max_size=5),
    separator=st.sampled_from([",", ", ", ";", "\t", "|", "   "]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from(["", "\ufeff", "\ufeffSurvey of 2030-01-02, name withheld\n\n", "sep=;\n", "# x\n"]),
    header=st.sampled_from([("name", "x_m", "z_m"), ("NAME", "East", '"Z (m)"')]),
    mark=st.sampled_from(".,"),
    quoted=st.booleans(),
)
def test_every_dialect_gives_the_same_table(tmp_path_factory, rows, separator, ending, title, header, mark, quoted):
    quote = '"' if quoted or mark in separator else ""
    cells = [["post", *(f"{quote}{v:.2f}{quote}".replace(".", mark) for v in row)] for row in rows]
    lines = [separator.join(row) for row in [header, *cells[:1], ["", "", ""], *cells[1:]]]
    table = read_text_table(tmp_path_factory.getbasetemp() / "t.csv", (title + "\n".join(lines) + "\n\n").replace("\n", ending))
    assert np.c_[table.parse_numbers("x_m"), table.parse_numbers("z_m")] == pytest.approx(np.array(rows), abs=0.00501)
    assert table.get_strings("name") == ["post"] * len(rows) and "note" not in table


@pytest.mark.parametrize(
    ("x", "z", "value"),
    [
        ("1,234", "0,5", 1.234),
        ("1,234", "0.5", 1234),
        ("1.234", "7", 1.234),
        ("1.234,5", "7", 1234.5),
        ("1,234,567.5", "7", 1234567.5),
        ("1\N{NO-BREAK SPACE}234,5", "7", 1234.5),
        ("\N{MINUS SIGN}1,5E+1", "7", -15),
        ("85%", "7", 0.85),
    ],
)
def test_number_formats_are_parsed(tmp_path, x, z, value):
    assert read_text_table(tmp_path / "t.csv", f"name;x;z\na;{x};{z}").parse_numbers("x_m")[0] == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name;x;z\na;1,234;7", 't.csv:2: x_m is "1,234": is "," a decimal mark'),
        ("name;x;z\na;1.234;0,5", 't.csv:2: x_m is "1.234": is "." a decimal mark'),
        ("Title\nname,x,z\n\na,1,2\nb,one,2", 't.csv:5: x_m is "one"'),
        ("name,x,z\na,inf,2", "not a number"),
        ("name,x,z\na", "t.csv:2: x_m is empty"),
        ("name,x,z\na,1,5,2,5", "t.csv:2: the row has 5 cells and the header 3"),
        ("name,x (ft),z\na,1,2", "t.csv:1: the header has no column for x_m"),
        ("name,x,X,z\na,1,2,3", 'two columns are named "X"'),
        ("\n\n", "the file is empty"),
        ("words\nmore words", "found no header with name, x_m, z_m"),
    ],
)
def test_errors_name_the_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text_table(tmp_path / "t.csv", text).parse_numbers("x_m")


def test_malformed_first_row_is_not_read_as_a_title(tmp_path):
    assert read_text_table(tmp_path / "t.txt", "My points\n1 2 3\n4\t5 6", headerless="abc").parse_numbers("b").tolist() == [
        2,
        5,
    ]
    with pytest.raises(InputError, match=r"t\.txt:1: expected a row of 3 numbers"):
        read_text_table(tmp_path / "t.txt", "1 2 x\n4 5 6", headerless="abc")


@pytest.mark.parametrize("count", [0, 20_000, 20_001])
def test_chunks_contain_every_row_once(tmp_path, count):
    (tmp_path / "t.csv").write_text("name,x,z\n" + "".join(f"a,{n},0\n" for n in range(count)))
    parts = read_table_chunks(tmp_path / "t.csv", COLUMNS, optional=("note",))
    assert np.concatenate([part.parse_numbers("x_m") for part in parts]).tolist() == list(range(count))


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(201 << 20)
    with pytest.raises(InputError, match="limit of 200 MB"):
        read_table(tmp_path / "t.csv", COLUMNS)


def test_a_formula_stays_text_and_reads_back(tmp_path):
    assert escape_formula("=1+1") == "'=1+1" and escape_formula("car") == "car"
    assert read_text_table(tmp_path / "t.csv", f"name,x,z\n{escape_formula('=1+1')},1,2").get_strings("name") == ["=1+1"]
