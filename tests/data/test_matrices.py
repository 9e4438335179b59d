"""Matrices of counts: their files, their turning, and the names of their columns."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import layerzoo as lz
from layerzoo.data import spool
from layerzoo.data.readers import matrix_market, numpy_files
from tests.helpers import rows_of, topics

X, Y = topics(60, 300)
GENES = [f"G{n % 299}" for n in range(300)]  # The first symbol comes again at the end.
CELLS = [f"AAAC-{n}" for n in range(60)]


def write_cell_ranger(folder, prefix="", antibodies=0):
    Path(folder).mkdir()
    counts = scipy.sparse.hstack([X, np.full((60, antibodies), 9000)]).astype(int)
    kinds = ["Gene Expression"] * 300 + ["Antibody Capture"] * antibodies
    lines = [f"ENSG{n}\t{[*GENES, 'CD3'][n]}\t{kind}\n" for n, kind in enumerate(kinds)]
    Path(folder, f"{prefix}features.tsv.gz").write_bytes(gzip.compress("".join(lines).encode()))
    Path(folder, f"{prefix}barcodes.tsv").write_text("\n".join(CELLS))
    with gzip.open(path := Path(folder, f"{prefix}matrix.mtx.gz"), "wb") as file:
        scipy.io.mmwrite(file, counts.T)
    return path


@pytest.fixture(scope="module")
def named():
    return lz.pretrain("pca:units=3", X, names=GENES)


@pytest.mark.parametrize(("prefix", "antibodies"), [("", 0), ("GSM1_", 1)])
def test_cell_rangers_cells_are_the_rows(prefix, antibodies):
    matrix = write_cell_ranger("run", prefix, antibodies)
    for source in ("run", matrix):
        dataset = lz.read(source)
        np.testing.assert_array_equal(rows_of(dataset), X.toarray())
        assert (dataset.names, dataset.ids.tolist()) == (GENES, CELLS)
    with pytest.raises(lz.LayerzooError, match="Leave transpose out"):
        lz.read("run", transpose=True)
    Path(f"run/{prefix}barcodes.tsv").write_text("\n".join(CELLS[1:]))
    with pytest.raises(lz.LayerzooError, match=r"60 cells.*barcodes\.tsv 59"):
        lz.read("run")


@settings(max_examples=20)
@given(
    arrays.arrays("int16", arrays.array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 2))
)
def test_a_file_read_in_chunks_and_held_on_disk_is_its_matrix(monkeypatch, counts):
    monkeypatch.setattr(matrix_market, "_CHUNK_ENTRIES", 2)
    monkeypatch.setattr(numpy_files, "_CHUNK_VALUES", 2)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 8)
    for kind in (scipy.sparse.csr_array, scipy.sparse.csc_array):
        scipy.sparse.save_npz("x.npz", kind(counts))
        scipy.io.mmwrite("x.mtx", kind(counts), comment="made up", symmetry="general")
        for name in ("x.npz", "x.mtx"):
            np.testing.assert_array_equal(rows_of(name), counts)
            np.testing.assert_array_equal(rows_of(name, transpose=True), counts.T)


def test_a_large_file_that_is_cut_short_is_refused(monkeypatch):
    monkeypatch.setattr(matrix_market, "_CHUNK_ENTRIES", 100)
    scipy.io.mmwrite("x.mtx", X)
    Path("x.mtx").write_text("".join(Path("x.mtx").read_text().splitlines(True)[:-5]))
    with pytest.raises(lz.LayerzooError, match=r"x\.mtx.*announces"):
        lz.read("x.mtx")


def test_a_table_of_genes_by_cells_is_transposed(named, cli):
    pd.DataFrame(X.toarray().T, GENES, CELLS, int).to_csv("genes.csv")
    lz.zoo.publish(named, "m")
    cli("encode", "m", "genes.csv", "--transpose", "-o", "codes.csv")
    codes = pd.read_csv("codes.csv", index_col=0)
    assert codes.index.tolist() == CELLS
    np.testing.assert_allclose(codes, named.transform(X), atol=1e-5)


@pytest.mark.parametrize("text", ["{}\n", "gene\r\n{}\r\n\r\n", "\ufeff{}"])
def test_names_come_from_a_file_with_a_header_or_none(text):
    Path("names.txt").write_text(text.format("\n".join(["NA", *GENES[1:]])), "utf-8")
    assert lz.read(X, names="names.txt").names == ["NA", *GENES[1:]]
    pd.Series(GENES).to_csv("names.csv")
    assert lz.read(X, names="names.csv").names == GENES


def test_new_data_is_matched_by_name(named, rng):
    order = [0, *rng.permutation(np.arange(11, 299)), 299]
    names = ["new", *(GENES[at].lower() for at in order)]
    new = scipy.sparse.hstack([np.ones((60, 1)), X[:, order]]).tocsr()
    expected = named.transform(X * ~np.isin(np.arange(300), range(1, 11)))
    frame = pd.DataFrame(new.toarray(), columns=names)
    for source in (lz.read(new, names=names), lz.read(new.toarray(), names=names), frame):
        np.testing.assert_allclose(named.transform(source), expected, atol=1e-5)
    np.testing.assert_allclose(named.transform(frame[:1]), expected[:1], atol=1e-5)


def test_a_frame_with_a_repeated_symbol_trains_as_its_matrix(named):
    stack = lz.pretrain("pca:units=3", frame := pd.DataFrame(X.toarray(), columns=GENES))
    np.testing.assert_allclose(stack.transform(frame), named.transform(X), atol=1e-4)


def test_wrong_names_are_refused(named, rng):
    with pytest.raises(lz.LayerzooError, match="299 names for the 300 columns"):
        lz.read(X, names=GENES[1:])
    Path("names.txt").write_text("\n".join(["ACTB", *GENES]))
    with pytest.raises(lz.LayerzooError, match="301 names for the 300 columns"):
        lz.read(X, names="names.txt")
    with pytest.raises(lz.LayerzooError, match="name it with --id"):
        lz.read(pd.DataFrame(X.toarray().T).assign(gene=GENES), transpose=True)
    with pytest.raises(lz.LayerzooError, match="transpose the matrix"):
        lz.read(X.T, names=GENES)
    with pytest.raises(lz.LayerzooError, match=r"only 2 of the model's 300.*'ENSG2'.*'G0'"):
        named.transform(lz.read(X, names=[f"ENSG{n}" for n in range(2, 300)] + GENES[:2]))
    measured = lz.pretrain("pca", x := rng.normal(size=(50, 3)), names=list("abc"))
    with pytest.raises(lz.LayerzooError, match="lacks the column 'c'"):
        measured.transform(lz.read(x, names=list("abd")))
