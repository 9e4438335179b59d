import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import layerzoo as lz

CLEAN = """id,width,height,mass,kind
007,1.5,2,1200.25,cat
008,-0.25,3,40,dog
=1+1,3.75,5,7.5,
010,2,1,8,cat
"""
VALUES = [[1.5, 2, 1200.25], [-0.25, 3, 40], [3.75, 5, 7.5], [2, 1, 8]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def saved(text, name="t.csv"):
    Path(name).write_bytes(text.encode())
    return name


def rows_of(dataset):
    return dataset.rows.dense(slice(None))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        EUROPEAN,
        EUROPEAN.replace("1200", "1.200"),
        CLEAN.replace("1200.25", '"1,200.25"'),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",1.5,", ", 1.5 ,"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n008", "\n,,,,\n  \n008") + ",,,,\n",
        CLEAN.replace("\n", ",\n"),
        "Pets, März 2024\n\n" + CLEAN,
        "Pets;;;;\n;;;;\n" + EUROPEAN,
        "sep=;\n" + EUROPEAN,
        CLEAN + "Total,7,11,1255.75,\n",
        CLEAN.replace("id,", "ID,").replace("kind", " Kind"),
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(text):
    dataset = lz.read(saved(text), label="kind", id="id")
    np.testing.assert_array_equal(rows_of(dataset), VALUES)
    assert dataset.names == ["width", "height", "mass"]
    assert dataset.ids.tolist() == ["007", "008", "=1+1", "010"]
    assert dataset.labels.tolist() == ["cat", "dog", None, "cat"]


@given(
    arrays.arrays(
        "float32",
        st.tuples(st.integers(1, 6), st.integers(2, 5)),
        elements=st.integers(-4000, 4000).map(lambda n: n / 4 + 0.25),
    ),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), ("|", "."), (" ", ".")]),
    st.booleans(),
    st.booleans(),
)
def test_what_pandas_writes_reads_back(values, style, header, index):
    frame = pd.DataFrame(values).add_prefix("c")
    frame.to_csv("t.csv", sep=style[0], decimal=style[1], header=header, index=header and index)
    np.testing.assert_array_equal(rows_of(lz.read("t.csv")), values)


def test_other_containers_of_a_table():
    frame = pd.read_csv(saved(CLEAN), dtype={"id": str})
    frame.iloc[::-1].iloc[[3, 2, 1, 0]].to_parquet("t.parquet")
    Path("t.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    for source in (frame, frame.set_index("id"), "t.parquet", "t.csv.gz"):
        dataset = lz.read(source, label="kind", id="id")
        np.testing.assert_array_equal(rows_of(dataset), VALUES)
        assert dataset.ids[0] == "007"
    np.testing.assert_array_equal(
        rows_of(lz.read(saved(CLEAN.partition("\n")[2]), label="-1", id="0")), VALUES
    )
    np.testing.assert_array_equal(rows_of(lz.read(frame, ignore=["id", "Kind"])), VALUES)
    pd.DataFrame(VALUES).to_csv("t.csv")
    np.testing.assert_array_equal(rows_of(lz.read("t.csv")), VALUES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CLEAN.replace(",40,", ",forty,").replace("\n008", "\n\n \n008"),
            "'forty' in line 5, column 'mass'",
        ),
        (CLEAN.replace(",40,dog", ",40"), "Line 3 of t.csv has 4 cells"),
        (CLEAN.replace("height", "width"), "several columns called 'width'"),
        (CLEAN.replace("kind", "kinds"), "Did you mean 'kinds'"),
        (CLEAN.partition("\n")[0], "no rows"),
        ("", "no rows"),
        (
            "id;a;kind\nx;1.234;c\ny;12.500;d\n",
            "'1.234' in line 2, column 'a', which could be a decimal or have a thousands",
        ),
        (EUROPEAN.replace("7,5", "7.5"), "mixes decimal points and commas"),
    ],
)
def test_a_faulty_or_ambiguous_table_names_the_cause(text, message):
    with pytest.raises(lz.LayerzooError, match=message):
        lz.read(saved(text), label="kind", id="id")


def test_a_first_row_with_a_stray_word_is_not_taken_for_a_header():
    with pytest.raises(lz.LayerzooError, match="Line 1"):
        lz.read(saved("1,oops,3,4\n5,6,7,8\n9,1,2,3\n"))


def test_a_model_finds_its_columns_by_name():
    stack = lz.pretrain("pca:units=2", saved(CLEAN), label="kind", id="id")
    codes, frame = stack.transform("t.csv"), pd.read_csv("t.csv")
    shuffled = frame[["mass", "kind", "width", "height"]].rename(columns=str.upper)
    for source in (
        shuffled,
        shuffled.drop(columns="KIND"),
        lz.read(shuffled, label="kind"),
        VALUES,
    ):
        np.testing.assert_array_equal(stack.transform(source), codes)
    with pytest.raises(lz.LayerzooError, match="would see the answer"):
        lz.finetune(stack, "t.csv", label="mass")
    with pytest.raises(lz.LayerzooError, match="lacks the column 'mass'"):
        stack.transform(frame.drop(columns="mass"))


def test_codes_come_back_beside_their_ids_in_every_format(cli):
    cli("pretrain", saved(CLEAN), "pca:units=2", "--name", "pets", "--label", "kind", "--id", "id")
    codes, ids = lz.zoo.load("pets").transform("t.csv"), ["007", "008", "=1+1", "010"]
    for suffix in ("csv", "parquet", "npz", "npy"):
        cli("encode", "pets", "t.csv", "-o", f"out.{suffix}")
    text, parquet = pd.read_csv("out.csv", dtype={"id": str}), pd.read_parquet("out.parquet")
    for written in (
        text.iloc[:, 1:],
        parquet.iloc[:, 1:],
        scipy.sparse.load_npz("out.npz").toarray(),
        np.load("out.npy"),
    ):
        np.testing.assert_allclose(written, codes, atol=1e-6)
    assert parquet["id"].tolist() == np.load("out.npz")["ids"].tolist() == ids
    assert text["id"].tolist() == ["007", "008", "'=1+1", "010"]
