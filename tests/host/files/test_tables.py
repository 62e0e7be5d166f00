import decimal
import gzip
import io
import sys

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from jaxmom import regress
from jaxmom.errors import InputError
from jaxmom.host.data.inputs import check_inputs
from jaxmom.host.files.sources import ParquetSource
from jaxmom.host.files.tables import read_table
from jaxmom.host.files.writing import write_table

CLEAN = 'quit,dose (mg),site\nyes,1234.5,São Paulo\nno,,None\nyes,-0.25,"a, b"\n'
TABLE = pd.DataFrame(
    {
        "quit": ["yes", "no", "yes"],
        "dose (mg)": [1234.5, np.nan, -0.25],
        "site": ["São Paulo", "None", "a, b"],
    }
)
SEMICOLONS = "quit;dose (mg);site\nyes;1.234,5;São Paulo\nno;;None\nyes;-0,25;a, b\n"
VARIANTS = {
    "clean": CLEAN,
    "byte-order mark and Windows line ends": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons": SEMICOLONS,
    "delimiter line": "sep=;\n" + SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "spaces": 'quit "dose (mg)" site\nyes  1234.5 "São Paulo"\nno NA None\nyes -.25 "a, b"\n',
    "title": "Trial 7, wave 2\n\n" + CLEAN,
    "padded title": "Trial 7,,\n,,\n" + CLEAN,
    "comment": "# made by x, y, z\n" + CLEAN,
    "empty rows": CLEAN.replace("\nno", "\n\n,,\nno") + ",,\n",
    "empty last column": CLEAN.replace("\n", ",\n"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "dot": CLEAN.replace(",,", ", . ,"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "letter case": CLEAN.replace("yes,-", "YES ,-"),
    "totals and a footnote": CLEAN + "Total,1234.25,\nSource: a trial\n",
}


def saved(tmp_path, text, name="table.csv"):
    path = tmp_path / name
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


@pytest.mark.parametrize("variant", VARIANTS)
def test_text_as_people_save_it(tmp_path, variant):
    pd.testing.assert_frame_equal(read_table(saved(tmp_path, VARIANTS[variant])), TABLE)


def test_other_formats(tmp_path):
    TABLE.to_parquet(tmp_path / "t.parquet")
    TABLE.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1, na_rep="NA")
    saved(tmp_path, gzip.compress(CLEAN.encode()), "t.csv.gz")
    for name in ("t.parquet", "t.xlsx", "t.csv.gz"):
        pd.testing.assert_frame_equal(read_table(tmp_path / name), TABLE)


def test_numbers_typed_as_text_in_a_workbook(tmp_path):
    pd.DataFrame({"a": ["36.079", "2.967"], "b": ["0,5", 2]}).to_excel(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx").to_numpy().tolist() == [[36079, 0.5], [2967, 2]]


@pytest.mark.parametrize("text", [",y,x\nu,0,1\nv,1,2\n", '"y" "x"\n"u" 0 1\n"v" 1 2\n'])
def test_unnamed_first_column_labels_the_rows(tmp_path, text):
    expected = {"y": {"u": 0, "v": 1}, "x": {"u": 1, "v": 2}}
    assert read_table(saved(tmp_path, text)).to_dict() == expected


def test_what_is_ambiguous_takes_an_option(tmp_path):
    path = saved(tmp_path, "y;x\n0;1.234\n1;5\n")
    with pytest.raises(InputError, match="'1.234'.*decimal="):
        read_table(path)
    assert read_table(path, decimal=",").x.tolist() == [1234, 5]
    assert read_table(path, decimal=".").x.tolist() == [1.234, 5]

    path = saved(tmp_path, CLEAN.encode("cp1252"))
    with pytest.raises(InputError, match="encoding="):
        read_table(path)
    pd.testing.assert_frame_equal(read_table(path, encoding="cp1252"), TABLE)
    with pytest.raises(InputError, match="sheet does not apply"):
        read_table(path, sheet="a")

    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        TABLE.head(1).to_excel(book, sheet_name="pilot", index=False)
        TABLE.to_excel(book, sheet_name="main", index=False)
    with pytest.raises(InputError, match="'pilot', 'main'"):
        read_table(path)
    pd.testing.assert_frame_equal(read_table(path, sheet="main"), TABLE)


@pytest.mark.parametrize(
    "text, name, message",
    [
        ("", "t.csv", "no rows"),
        ("y,x\n", "t.csv", "no rows"),
        ("0,1.5\n1,2.5\n", "t.csv", "no header"),
        ("yes,1.5\nno,2.5\n", "t.csv", "no header"),
        ("y,x,x\n0,1,2\n", "t.csv", "2 columns are named 'x'"),
        ("y,,x\n0,1,2\n1,3,4\n", "t.csv", "Column 2 .* no name"),
        ("y,x\n0,1\n1,2,5\n0,3\n", "t.csv", "Line 3 .* 3 cells"),
        ("y,x\n" + "0,1\n" * 300 + "1,2,5\n", "t.csv", "line 302"),
        (CLEAN, "t.xlsx", "Cannot read"),
        (CLEAN, "t.parquet", "Cannot read"),
        (CLEAN, "t.xls", "not a table in"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_are_refused(tmp_path, text, name, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(tmp_path, text, name))


def test_written_names_stay_text(tmp_path):
    names = ["=1+1", "@x", "<b>", "#N/A"]
    frame = pd.DataFrame({"estimate": [-1.5, 0.25, 2, 3]}, index=names)
    for suffix in ("csv", "xlsx", "parquet"):
        write_table(frame, tmp_path / f"t.{suffix}")
    lines = (tmp_path / "t.csv").read_text().splitlines()
    assert lines[:4] == ["name,estimate", "'=1+1,-1.5", "'@x,0.25", "<b>,2.0"]
    written = openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"][1:]
    assert [(cell.value, cell.data_type) for cell in written] == [(name, "s") for name in names]
    assert read_table(tmp_path / "t.parquet")["name"].tolist() == names
    with pytest.raises(InputError, match="end its name"):
        write_table(frame, tmp_path / "t.doc")


def test_compressed_and_typed_formats(tmp_path, monkeypatch):
    plain = TABLE.set_axis(["quit", "dose", "site"], axis=1)
    for suffix in ("csv.zip", "csv.bz2", "tsv.xz"):
        plain.to_csv(tmp_path / f"t.{suffix}", sep="\t" if "tsv" in suffix else ",", index=False)
    plain.to_feather(tmp_path / "t.feather")
    plain.to_stata(tmp_path / "t.dta", write_index=False, version=118)
    (folder := tmp_path / "t.folder").mkdir()
    for k in range(3):
        plain[k : k + 1].to_parquet(folder / f"{k}.parquet", index=False)
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(plain.to_csv(index=False).encode()))
    )
    for path in [*tmp_path.iterdir(), "-"]:
        pd.testing.assert_frame_equal(read_table(path), plain)


def test_arrow_dictionaries_and_decimals(tmp_path, monkeypatch):
    prices = pa.array([decimal.Decimal(x) for x in ("1.25", "2.50", "0.75", "4.00")])
    arrow = pa.table({"price": prices, "site": pa.array(list("uvuv")).dictionary_encode()})
    pyarrow.parquet.write_table(arrow, tmp_path / "t.parquet")
    expected, y = [[1.25, 0], [2.5, 1], [0.75, 0], [4, 1]], {"y": np.arange(4)}
    for given in (arrow, arrow.to_pandas(types_mapper=pd.ArrowDtype), tmp_path / "t.parquet"):
        assert check_inputs(given, y).X.tolist() == expected
    streamed = ParquetSource(tmp_path / "t.parquet").without(["site"])
    assert next(streamed.rows(4)).tolist() == [row[:1] for row in expected]


def test_a_column_is_decided_on_all_its_cells(tmp_path):
    whole = "y;x\n" + "0;5\n" * 250
    with pytest.raises(InputError, match="'1,125'.*'x'.*decimal="):
        read_table(saved(tmp_path, whole + "1;1,125\n"))
    assert read_table(saved(tmp_path, whole + "1;1,125\n0;0,5\n")).x.tolist()[-2:] == [1.125, 0.5]
    with pytest.raises(InputError, match="mixes"):
        read_table(saved(tmp_path, whole + "1;0.5\n0;0,5\n"))


@pytest.mark.parametrize(
    "ending, rows, note",
    [
        ("Eve,,\nFay,,\n", 6, None),
        ("Mean,2.5,4\n", 4, "Skipped 1 line below the table, starting with 'Mean'"),
        ("Mean,9,9\n", 5, "'Mean', was read as data"),
        ("\nUnpublished\nDraft\n", 4, "Skipped 2 lines below"),
    ],
)
def test_no_row_is_dropped_or_kept_on_a_guess_in_silence(tmp_path, ending, rows, note):
    path = saved(tmp_path, "Trial 7\nname,x,y\nAl,1,2\nBo,2,5\nCy,3,3\nDi,4,6\n" + ending)
    assert len(read_table(path)) == rows
    title, *others = regress("y ~ x", data=path, missing="drop").notes
    assert "Skipped 1 line above the header, starting with 'Trial 7'" in title
    assert note in others[0] if note else not others


def test_a_control_character_is_written_to_a_workbook(tmp_path):
    write_table(pd.DataFrame({"value": [1]}, ["a\x07b"]), tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx")["name"].tolist() == [r"a\x07b"]
