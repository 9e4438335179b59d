"""Each column gets its own type, and its cells their right values."""

import datetime
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layerzoo as lz
from layerzoo.data import guessing, spool
from tests.data.test_tables import saved

NAN = np.nan


def cells_of(dataset):
    return dataset.rows.raw(slice(None))


def column(cells, separator=",", **options):
    """A file's column `x`, beside one of words."""
    lines = [f'{"ab"[row % 2]}{separator}"{cell}"' for row, cell in enumerate(cells)]
    dataset = lz.read(saved("\n".join([f"w{separator}x", *lines])), ignore=["w"], **options)
    return dataset.schema["x"], cells_of(dataset).ravel()


def seconds(*dates):
    return [pd.Timestamp(date).timestamp() for date in dates]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["12%", "7.5 %", "-1%"], [0.12, 0.075, -0.01]),
        (["$25.00", "$1,250", "-$3", "($4.50)"], [25, 1250, -3, -4.5]),
        (["25,50 €", "1.250,00 €"], [25.5, 1250]),
        (["(40)", "3-", "−2", "+1", "１２"], [-40, -3, -2, 1, 12]),
        (["3 kg", "4.5 kg", ""], [3, 4.5, NAN]),
        (["1", "N/A", "?", "#DIV/0!", "-", "None", "2"], [1, NAN, NAN, NAN, NAN, NAN, 2]),
        (["950", "1,250", "12,345"], [950, 1250, 12345]),
        (["TRUE", "false", "True"], [1, 0, 1]),
        (["1700000001", "1700000002.5"], [1700000001, 1700000002.5]),
    ],
)
def test_numbers_as_people_write_them(cells, values):
    described, read = column(cells)
    assert described.type == "number"
    np.testing.assert_allclose(read, values, rtol=1e-15)


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2023-02-01"],
        ["31/01/2024", "01/02/2023"],
        ["1/31/24", "2/1/23"],
        ["31.01.2024", "1.2.2023"],
        ["2024/01/31", "2023/2/1 12:00 AM"],
        ["31 Jan 2024", "01-Feb-23"],
        ["Wednesday, January 31st, 2024", "Feb 2023"],
        ["2024-01-31T01:30:00+01:30", "2023-01-31 19:00:00.000-0500"],
    ],
)
def test_dates_as_people_write_them(cells):
    described, read = column(cells)
    assert (described.type, read.tolist()) == ("date", seconds("2024-01-31", "2023-02-01"))


@given(
    st.lists(st.datetimes(datetime.datetime(1800, 1, 1)), min_size=2, max_size=4, unique=True),
    st.sampled_from(["%Y-%m-%dT%H:%M:%S.%f", "%d/%m/%Y %I:%M:%S.%f %p", "%d %B %Y %H:%M:%S.%f"]),
)
def test_any_moment_reads_back(moments, form):
    moments = [*moments, datetime.datetime(2000, 1, 1)]
    _, read = column([moment.strftime(form) for moment in moments], types={"x": "date:dmy"})
    expected = [moment.replace(tzinfo=datetime.UTC).timestamp() for moment in moments]
    np.testing.assert_allclose(read, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "'01/02/2024' in line 2.*day or its month.*date:dmy"),
        (["13/01/2024", "01/13/2024"], "'01/13/2024' in line 3.*no date"),
        (["2024-02-30", "2024-02-01"], "'2024-02-30' in line 2"),
        (["1", "2", "many", "3"], "'many' in line 4, column 'x'"),
        (["unknown"] * 9 + ["1.5", "2.5", "3.5"], r"'unknown' in line 2.*\(and 8 more\)"),
        (["$1", "$2", "€3"], r"'€3' in line 4.*no number in \$"),
        (["5%", "7%", "12"], "'12' in line 4.*lacks the %"),
        (["1", "2", "inf"], "'inf' in line 4"),
        (["1", "2", "3 kg"], "'3 kg' in line 4"),
        (["1,234", "2,345"], "number:point or number:comma"),
    ],
)
def test_an_odd_or_doubtful_cell_is_named(cells, message):
    with pytest.raises(lz.LayerzooError, match=message):
        column(cells)


def test_types_settle_what_is_doubtful():
    for order, first in (("dmy", "2024-02-01"), ("mdy", "2024-01-02")):
        described, read = column(["01/02/2024", "03/03/2024"], types={"x": f"date:{order}"})
        assert (described.order, read.tolist()) == (order, seconds(first, "2024-03-03"))
    assert column(["1,234", "2,345"], types={"x": "number:comma"})[1].tolist() == [1.234, 2.345]
    assert column([20240131, 20230201], types={"x": "date"})[1][0] == seconds("2024-01-31")[0]
    assert column([1, 1, 2, 2, "more"], types={"x": "category"})[0].levels == ["1", "2"]
    with pytest.raises(lz.LayerzooError, match="Did you mean 'category'"):
        column([1, 2], types={"x": "categorical"})


def test_a_doubtful_number_far_down_is_not_multiplied():
    late = "a;b\n" + "1;2\n" * 250 + "1.125;2.375\n"
    with pytest.raises(lz.LayerzooError, match=r"'1\.125' in line 252"):
        lz.read(saved(late))
    assert cells_of(lz.read(saved(late + "1.5;2\n")))[250].tolist() == [1.125, 2.375]


def test_all_faulty_columns_are_reported_at_once_with_their_own_lines():
    text = 'note,a,b,c\n"two\nlines",1,2,2024-01-01\nx,one,3,2024-01-02\nx,2,4,soon\nx,3,big,\n'
    with pytest.raises(
        lz.LayerzooError, match=r"'one' in line 4.*'big' in line 6.*'soon' in line 5"
    ):
        lz.read(saved(text))


def test_levels_are_merged_pooled_and_limited(monkeypatch):
    cells = ["Café"] * 60 + ["cafe\u0301 ", "CAFÉ"] + ["None"] * 40 + ["", "NA", "Ann", "Bo", "Bo"]
    described, read = column(cells)
    assert (described.levels, described.pooled, described.missing) == (["Café", "None"], 2, 2)
    np.testing.assert_array_equal(read, [0] * 62 + [1] * 40 + [NAN, NAN, 2, 2, 2])
    assert column(["EU", "NA", "AS"] * 3)[0].levels == ["AS", "EU", "NA"]
    assert column(["AA", "Aa", "aa"] * 3)[0].levels == ["AA", "Aa", "aa"]
    assert set(column(["02134", "10001"] * 3)[0].levels) == {"02134", "10001"}
    monkeypatch.setattr(guessing, "MAX_LEVELS", 2)
    assert column(list("aaabbbbcc"))[0].levels == ["b", "a"]


def test_what_is_no_feature_is_left_out_and_named(rng):
    frame = pd.DataFrame(
        {
            "Unnamed: 0": rng.permutation(900)[:60],
            "customer_id": rng.permutation(9000)[:60],
            "n": range(60),
            "mail": [f"p{n}@example.org" for n in range(60)],
            "remark": [f"said that it was {n // 2} days late" for n in range(60)],
            "site": "north",
            "version": 3,
            "spare": None,
            "paid": rng.permutation(9000)[:60],
            "flag": ["x", None] * 30,
        }
    )
    reasons = [described.reason for described in lz.read(frame).schema]
    assert reasons == [
        *("row names", "id", "id", "id", "free text", "constant", "constant", "empty", None, None)
    ]
    assert "remark       left out           free text" in str(lz.read(frame).schema)
    assert lz.read(frame, types={"n": "number", "paid": "ignore"}).names == ["n", "version", "flag"]


PETS = pd.DataFrame(
    {
        "âge (y)": [1.125, None, 3.0, 4.0],
        "kind": ["cat", "dog", None, "cat"],
        "seen": pd.to_datetime(["2024-01-31 00:00", "2024-02-01 12:30", None, "2024-03-01 00:00"]),
        "tame": [True, False, True, True],
    }
)
RECORDS = json.loads(PETS.to_json(orient="records", date_format="iso"))


def workbook(rows, name="t.xlsx", **other_sheets):
    book = openpyxl.Workbook()
    for title, content in {"Data": rows, **other_sheets}.items():
        sheet = book.create_sheet(title)
        for row in content:
            sheet.append(row)
    book.save(name)
    return name


def written(method, name, **options):
    getattr(PETS, method)(name, **options)
    return name


ARFF = """% Pets
@relation pets
@attribute 'âge (y)' numeric
@ATTRIBUTE kind {cat, dog}
@attribute seen date
@attribute tame numeric
@data
1.125,'cat',2024-01-31,1
?, dog, '2024-02-01 12:30',0
3,?,?,1
4,cat,2024-03-01,1
"""
SOURCES = {
    "csv": lambda: written("to_csv", "t.csv", index=False),
    "xlsx": lambda: written("to_excel", "t.xlsx", startrow=2, startcol=1, index=False),
    "jsonl": lambda: written("to_json", "t.jsonl", orient="records", lines=True, date_format="iso"),
    "json": lambda: written("to_json", "t.json", orient="records", date_format="iso"),
    "parquet": lambda: written("to_parquet", "t.parquet"),
    "feather": lambda: written("to_feather", "t.feather"),
    "arff": lambda: saved(ARFF, "t.arff"),
    "pandas": lambda: PETS,
    "nullable": lambda: PETS.convert_dtypes().astype({"kind": "category"}),
    "objects": lambda: PETS.astype(object),
    "arrow": lambda: pa.table(PETS),
    "polars": lambda: pl.from_pandas(PETS),
    "categorical": lambda: pl.from_pandas(PETS).cast({"kind": pl.Categorical}).lazy(),
    "records": lambda: [{k: v for k, v in r.items() if v is not None} for r in RECORDS],
    "columns": lambda: PETS.to_dict("list"),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("memory", [2**30, 16])
def test_every_source_gives_the_same_cells(source, memory, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", memory)
    dataset = lz.read(SOURCES[source]())
    assert dataset.names == list(PETS)
    assert [c.type for c in dataset.schema] == ["number", "category", "date", "number"]
    when = seconds("2024-01-31", "2024-02-01 12:30", "2024-03-01")
    np.testing.assert_array_equal(
        cells_of(dataset).T,
        [[1.125, NAN, 3, 4], [0, 1, NAN, 0], [*when[:2], NAN, when[2]], PETS.tame],
    )


@pytest.mark.parametrize(
    "name", ["t.xlsx", "t.jsonl", "t.json", "t.arff", "t.parquet", "t.feather"]
)
def test_a_damaged_table_is_named(name):
    for content in (b"", b"not what the name says"):
        Path(name).write_bytes(content)
        with pytest.raises(lz.LayerzooError, match=name):
            lz.read(name)


def test_the_types_that_only_pandas_has():
    months = pd.period_range("2024-01", periods=4, freq="M")
    dataset = lz.read(pd.DataFrame({"band": pd.cut([1, 1, 9, 9], [0, 5, 10]), "month": months}))
    assert dataset.schema["band"].levels == ["(0, 5]", "(5, 10]"]
    assert cells_of(dataset)[:2, 1].tolist() == seconds("2024-01-01", "2024-02-01")
    with pytest.raises(lz.LayerzooError, match="Complex"):
        lz.read(pd.DataFrame({"z": [1j, 2j]}))


def test_a_workbook_as_people_keep_it():
    rows = [["Sales"], [], ["shop", "sum"], ["a", 1.125], [None, "2.5"], ["b", "n/a"], ["b", 4]]
    book = openpyxl.load_workbook(workbook([*rows, ["Total", 7.625]], Notes=[["one"], ["two"]]))
    book["Data"].merge_cells("A4:A5")
    book.save("t.xlsx")
    np.testing.assert_array_equal(
        cells_of(lz.read("t.xlsx")).T, [[0, 0, 1, 1], [1.125, 2.5, NAN, 4]]
    )
    with pytest.raises(lz.LayerzooError, match="'lots' in row 8, column 'sum'"):
        lz.read(workbook([*rows, ["b", "lots"]]))
    workbook(rows, Old=[["p", "q"], [1, 2], [3, 5]])
    with pytest.raises(lz.LayerzooError, match=r"'Data', 'Old'.*t\.xlsx#Data"):
        lz.read("t.xlsx")
    assert lz.read("t.xlsx#Old").names == ["p", "q"]
    assert lz.read("t.xlsx", label="q").names == ["p"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_by_the_user(encoding):
    Path("t.csv").write_text("größe,ort\n1,Köln\n2,Köln\n3,Graz\n4,Graz\n", encoding)
    with pytest.raises(lz.LayerzooError, match="--encoding"):
        lz.read("t.csv")
    assert lz.read("t.csv", encoding=encoding).schema["ort"].levels == ["Graz", "Köln"]


def test_an_option_acts_on_any_source_or_is_refused(rng):
    x = rng.random((5, 3))
    frame = pd.DataFrame(x, columns=list("abc")).assign(y=list("ppqqq"))
    dataset = lz.read(frame, label="y")
    assert lz.read(dataset, ignore=["b"]).names == ["a", "c"]
    assert lz.read(dataset, ignore=["b"]).labels.tolist() == list("ppqqq")
    relabelled = lz.read(dataset.subset(np.array([4, 0])), label="a", id="c")
    assert (relabelled.names, relabelled.labels.tolist()) == (["b"], x[[4, 0], 0].tolist())
    np.testing.assert_array_equal(cells_of(lz.read(x, ignore=["0"], label="-1")), x[:, 1:2])
    for labels in (list("ppqqq"), np.array(list("ppqqq")), frame.y):
        assert lz.read(x, label=labels).labels.tolist() == list("ppqqq")
    np.savez("x.npz", x=x, y=range(5))
    for source, options in (
        (x, {"image_size": (2, 2)}),
        (frame, {"encoding": "cp1252"}),
        (x, {"types": {"a": "category"}}),
        ("digits", {"ignore": ["0"]}),
        ("x.npz", {"label": "why"}),
    ):
        with pytest.raises(lz.LayerzooError):
            lz.read(source, **options)
