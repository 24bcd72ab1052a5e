import bz2
import csv
import gzip
import io
import json
import re
import tracemalloc
import zipfile
from datetime import date

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from lmgnn.config import DataConfig
from lmgnn.data.layout import node_layout
from lmgnn.errors import UserError
from lmgnn.io.tables import limits
from lmgnn.io.tables.files import read_table
from lmgnn.io.tables.layout import Layout

HEADER = ["id", "text", "label"]
ROWS = [["NA", "one, two; three", "a|b"], ["007", 'a "quoted"\nline', ""], ["9223372036854775809", "é", "#"]]
CELLS = st.text(st.characters(codec="utf-8", exclude_characters="\t")) | st.text(',;|"\n\r #0aé')
TABLES = st.lists(st.tuples(st.integers(0).map(str), CELLS, CELLS).map(list), max_size=6)


def saved(rows=ROWS, header=HEADER, end="\n", **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator=end, **dialect).writerows([header, *rows])
    return text.getvalue()


def as_lines(rows):
    return "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in rows)


def as_parquet():
    parquet.write_table(pa.table(list(map(list, zip(*ROWS, strict=True))), HEADER), content := io.BytesIO())
    return content.getvalue()


def as_workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def read(path, content=None):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, Layout(keys=[["id"]]))


def rows_of(table):
    return [list(row) for row in zip(*(table.column(name).to_pylist() for name in HEADER), strict=True)]


FORMS = {
    "clean.csv": saved(),
    "semicolons.csv": saved(delimiter=";"),
    "bars.txt": saved(delimiter="|"),
    "tabs.tsv": saved(delimiter="\t"),
    "tabs.csv": saved(delimiter="\t"),
    "quoted.csv": saved(delimiter=";", quoting=csv.QUOTE_ALL),
    "bom.csv": "\ufeff" + saved(quoting=csv.QUOTE_ALL),
    "crlf.csv": saved(end="\r\n"),
    "mixed-endings.csv": saved().replace("\n", "\r\n", 1),
    "no-last-newline.csv": saved().rstrip(),
    "header.csv": saved(header=["ID", " Text ", "LABEL"]),
    "spaces.csv": saved([[id, text, f" {label}"] for id, text, label in ROWS], ["id", "text", " label"]),
    "empty-rows.csv": "\n" + saved(ROWS[:1]) + "\n,,\n  \n,\n" + saved(ROWS[2:], ROWS[1]) + "\n\n",
    "title.csv": 'My "papers, 2024\n\n' + saved(),
    "excel.csv": "\ufeffsep=;\r\nPapers, by id;;\r\n;;\r\n" + saved(delimiter=";", end="\r\n"),
    "joined.csv": saved(ROWS[:1]) + saved(ROWS[1:]),
    "joined-by-excel.csv": "\ufeff" + saved(ROWS[:1]) + "\ufeff" + saved(ROWS[1:]),
    "other-separators.csv": saved([[*row, ""] for row in ROWS], [*HEADER, "size (cm; in)"]),
    "keys.jsonl": as_lines(ROWS[:1]) + as_lines(ROWS[1:]).replace('"text"', '"Text"'),
    "LOUD.CSV.GZ": gzip.compress(saved().encode()),
    "small.csv.gz": gzip.compress(saved().encode()),
    "small.tsv.bz2": bz2.compress(saved(delimiter="\t").encode()),
    "small.csv.zst": pa.compress(saved().encode(), "zstd", asbytes=True),
    "array.json": "\ufeff" + json.dumps([dict(zip(HEADER, row, strict=True)) for row in ROWS], indent=1),
    "spaced.txt": saved(delimiter=" "),
    "comments.csv": "# Made on Monday, by id\n% twice\n"
    + saved(ROWS[:1])
    + "# the rest\n"
    + saved(ROWS[2:], ROWS[1]),
    "commented-header.tsv": "# Papers\n#" + saved(delimiter="\t"),
    "nodes.parquet.gzip": as_parquet(),
    "part-00000": as_parquet(),
    "parquet.csv": as_parquet(),
    "book.xlsx": as_workbook(Sheet1=[HEADER, *ROWS]),
    "sheets.xlsx": as_workbook(About=[["Made in May"]], Papers=[HEADER, *ROWS], Empty=[]),
    "title.xlsx": as_workbook(Sheet1=[["My papers"], [], HEADER, ROWS[0], [], *ROWS[1:]]),
    "lines.jsonl": "\ufeff" + as_lines(ROWS).replace("\n", "\r\n\r\n"),
    "lines.jsonl.gz": gzip.compress(as_lines(ROWS).encode()),
}


@pytest.mark.parametrize("name", FORMS)
def test_saved_forms_equal_the_clean_file(tmp_path, name):
    table = read(tmp_path / name, FORMS[name])
    assert rows_of(table) == ROWS
    assert bool(table.notes) == name.startswith(("title", "excel", "joined", "comments"))


@given(
    rows=TABLES,
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    above=st.sampled_from(["", "\ufeff", "A title, or two\r\n\r\n"]),
)
def test_any_cells_come_back_from_csv(tmp_path_factory, rows, delimiter, quoting, above):
    content = above + saved(rows, end="\r\n", delimiter=delimiter, quoting=quoting)
    assert rows_of(read(tmp_path_factory.mktemp("any") / "t.csv", content)) == rows


@given(rows=TABLES.filter(len), cut=st.integers(0, 6))
def test_any_cells_come_back_from_parts(tmp_path_factory, rows, cut):
    folder = tmp_path_factory.mktemp("parts")
    (folder / "part-0.jsonl").write_text(as_lines(rows[:cut]))
    columns = {name.upper(): pa.array([row[i] for row in rows[cut:]]) for i, name in enumerate(HEADER)}
    parquet.write_table(pa.table(dict(reversed(columns.items()))), folder / "part-1.parquet")
    (folder / "_SUCCESS").write_text("done")
    assert rows_of(read(folder)) == rows_of(read(folder / "part-*")) == rows


@given(
    content=st.binary() | st.text('id,;"\n\r\t x{}:').map(str.encode), kind=st.sampled_from(["csv", "jsonl"])
)
def test_any_bytes_are_read_or_refused_by_name(tmp_path_factory, content, kind):
    try:
        assert isinstance(read(tmp_path_factory.mktemp("bytes") / f"t.{kind}", content).cells, pa.Table)
    except UserError as error:
        assert f"t.{kind}" in str(error)


def test_json_keeps_long_numbers_and_dates(tmp_path):
    lines = '{"id": 9223372036854775809, "text": "2020-01-01", "label": ["a"]}\n{"id": 7, "label": "b"}'
    expected = [["9223372036854775809", "2020-01-01", ["a"]], ["7", None, ["b"]]]
    assert rows_of(read(tmp_path / "t.jsonl", lines)) == expected


def test_a_partitioned_parquet_folder(tmp_path):
    parquet.write_to_dataset(
        pa.table({"id": [1, 2], "text": ["x", "y"], "label": ["01", "1"]}), tmp_path, ["label"]
    )
    assert rows_of(read(tmp_path)) == [[1, "x", "01"], [2, "y", "1"]]


def test_rows_are_numbered_as_in_their_own_file(tmp_path):
    (tmp_path / "a.csv").write_text(saved())
    (tmp_path / "b.csv").write_text("Title\n\nid,text,label\n1,x,y\n\n \n,,\n2,x,y\n")
    table = read(tmp_path)
    assert [table.where(index).removeprefix(f"{tmp_path}/") for index in (2, 3, 4)] == [
        "a.csv, row 4",
        "b.csv, row 4",
        "b.csv, row 8",
    ]


STRAY = 'id,label,text\n1,a,fine\n2,b,"open\n3,a,'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "t.csv",
            "Title\n" + saved() + "\nz,too,many,cells\n",
            "t.csv, row 7: 4 cells, but the header has 3",
        ),
        ("t.csv", saved() + "z,few\n", "t.csv, row 5: 2 cells"),
        ("t.csv", saved().encode("cp1252"), "t.csv, row 4: the text is not UTF-8"),
        ("t.csv", saved().encode("utf-16"), "t.csv, row 1: the text is not UTF-8"),
        ("t.csv", STRAY + "plain\n", 't.csv, row 3: a cell starts with a "'),
        ("t.csv", STRAY + 'a 12" disc\n', "t.csv, row 3: a cell starts"),
        ("t.tsv", STRAY.replace(",", "\t") + 'size 12"\n', "t.tsv, row 3: a cell starts"),
        ("t.csv", (STRAY + "plain\n").replace("\n", "\r"), "t.csv, row 3: a cell starts"),
        ("t.csv", 'id,text\n1,"Best" pizza\n', "t.csv, row 2: a cell starts"),
        ("t.csv", 'id, text\n1, "a"\n', "has a space before its opening quote"),
        ("t.jsonl", '{"id": "\\ud800"}', "t.jsonl, row 1: the text is not UTF-8"),
        ("t.csv", "", "t.csv is empty"),
        ("t.csv.gz", gzip.compress(saved().encode())[:-20], "t.csv.gz: Truncated"),
        ("t.jsonl", '{"id": 1}\n\n{"id": \n', "t.jsonl, row 3: each line must be one JSON object"),
        ("t.jsonl", '{"id": "é"}'.encode("cp1252"), "t.jsonl, row 1: the text is not UTF-8"),
        ("t.parquet", saved(), "t.parquet as Parquet"),
        ("t.xlsx", "PK", "t.xlsx as a workbook"),
        ("t.zip", "PK", "Save it as CSV"),
        ("t.graphml", "<?xml?>", "is a GraphML file"),
        ("t.csv", 'id,text\n1,"a 12\\" tray"\n', "with a backslash"),
        ("t.csv", 'id,text\n1,"a 12\\", or 14"\n', "with a backslash"),
        ("t.json", '[{"id": 1}, 2]', "t.json, row 2: each item must be an object"),
        ("t.json", '[{"id": 1},', "starts as a JSON array"),
        ("t.csv", "id" + ",x" * 20_000, "more than 20,000 columns"),
        ("t.csv", "x" * 2**21, "a header is limited to 1 MiB"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_refused_with_its_row_and_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=re.escape(message)):
        read(tmp_path / name, content)


def test_parts_with_other_columns(tmp_path):
    (tmp_path / "a.csv").write_text("id,text,,\n1,x,,\n")
    (tmp_path / "b.jsonl").write_text('{"id": "2", "text": "y", "label": "b", "meta": {"a": 1}}')
    (tmp_path / "c.jsonl").write_text('{"id": "3", "text": "z", "label": "c", "meta": [1]}')
    table = read(tmp_path)
    assert rows_of(table) == [["1", "x", None], ["2", "y", "b"], ["3", "z", "c"]]
    assert "a.csv has no column 'label'" in table.notes[0]


def test_doubtful_forms(tmp_path):
    path = tmp_path / "t.csv"
    assert "row 2: a quoted cell has lines" in read(path, 'id,text\nx,"Best\ny,ok\nz,pipe 5"\n').notes[0]
    assert read(path, "doc,text,language\n1,x,en\n2,y,id\n").cells.column_names[0] == "doc"
    assert rows_of(read(path, "id,text,label")) == []


def test_json_too_large_for_the_machine_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    with pytest.raises(UserError, match="half of this machine's memory"):
        read(tmp_path / "t.jsonl.gz", gzip.compress(as_lines(ROWS * 1000).encode()))


def test_a_workbook_keeps_whole_numbers_and_dates_and_may_hold_both_tables(tmp_path):
    nodes, edges = [HEADER, [7, date(2024, 1, 31), 1.5]], [["id", "src", "dst"], [1, 7, 7]]
    (path := tmp_path / "t.xlsx").write_bytes(as_workbook(Edges=edges, Nodes=nodes))
    assert rows_of(read_table(path, Layout("nodes", [["id"]]))) == [["7", "2024-01-31", "1.5"]]
    assert read_table(path, Layout("pairs", [["src", "dst"]])).cells.column_names == edges[0]
    with pytest.raises(UserError, match="several sheets"):
        read(path)


@pytest.mark.parametrize(
    "record",
    [lambda n: {f"key{n}": 1}, lambda n: {"text": {f"key{n}": 1}}, lambda n: {"label": [{f"key{n}": 1}]}],
)
def test_records_with_many_different_keys_take_little_memory(tmp_path, record):
    for part in range(2):
        lines = [json.dumps({"id": n} | record(n)) for n in range(2000 * part, 2000 * part + 2000)]
        (tmp_path / f"{part}.jsonl").write_text("\n".join(lines))
    tracemalloc.start()
    table = read_table(tmp_path, node_layout(DataConfig(name="python")))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table.column("id").to_pylist() == list(range(4000))
    assert peak + table.cells.nbytes < 20e6  # a cell for each row and key would take 128 MB


def test_a_label_that_is_merged_over_several_rows_is_each_ones(tmp_path):
    book = openpyxl.load_workbook(io.BytesIO(as_workbook(Nodes=[HEADER, [1, "x", "a"], [2, "y"], [3, "z"]])))
    book.active.merge_cells("C2:C3")
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx").column("label").to_pylist() == ["a", "a", ""]


def test_an_opendocument_sheet(tmp_path):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(
        f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in (HEADER, ROWS[0])
    )
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml", f'<document><table:table table:name="One">{rows}</table:table></document>'
        )
    assert rows_of(read(tmp_path / "t.ods")) == ROWS[:1]
