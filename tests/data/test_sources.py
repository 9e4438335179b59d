import gzip
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

import layerzoo as lz
from tests.helpers import rows_of

X = np.arange(24, dtype="uint8").reshape(4, 2, 3)
FLAT = X.reshape(4, 6)


def idx_bytes(array):
    code = {"uint8": 8, "int16": 11, "int32": 12, "float32": 13}[array.dtype.name]
    return (
        struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
        + array.astype(array.dtype.newbyteorder(">")).tobytes()
    )


WRITERS = {
    "x.npy": lambda path: np.save(path, X),
    "x.npz": lambda path: np.savez(path, X=X, y=np.arange(4)),
    "sparse.npz": lambda path: scipy.sparse.save_npz(path, scipy.sparse.coo_matrix(FLAT)),
    "x.mtx": lambda path: scipy.io.mmwrite(path, scipy.sparse.coo_matrix(FLAT)),
    "x.amat": lambda path: np.savetxt(path, np.column_stack([FLAT, np.arange(4)])),
    "x-idx3-ubyte": lambda path: path.write_bytes(idx_bytes(X)),
    "X.IDX.GZ": lambda path: path.write_bytes(gzip.compress(idx_bytes(X))),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_whole_file_is_read_and_a_cut_or_mislabelled_one_is_named(name):
    WRITERS[name](path := Path(name))
    np.testing.assert_array_equal(rows_of(name), FLAT)
    for content in (path.read_bytes()[:-40] or b"\0", b"", b"not what the name says"):
        path.write_bytes(content)
        with pytest.raises(lz.LayerzooError, match=name):
            lz.read(name)


@given(
    arrays.arrays(
        st.sampled_from(["uint8", "int16", "int32"]), arrays.array_shapes(max_dims=4, max_side=4)
    )
)
def test_idx_and_npy_files_read_as_their_array(array):
    Path("a.idx").write_bytes(idx_bytes(array))
    np.save("a.npy", np.asfortranarray(array))
    for name in ("a.idx", "a.npy"):
        np.testing.assert_array_equal(
            rows_of(name), array.reshape(len(array), -1).astype("float32")
        )


def test_labels_come_from_the_data_or_a_file():
    WRITERS["x.amat"]("x.amat")
    Path("y-idx1-ubyte").write_bytes(idx_bytes(np.arange(4, dtype="uint8")))
    Path("y.csv").write_text("digit\n0\n1\n2\n3\n\n")
    for dataset in (lz.read("x.amat"), lz.read(X, label="y-idx1-ubyte"), lz.read(X, label="y.csv")):
        assert dataset.labels.tolist() == [0, 1, 2, 3]
    with pytest.raises(lz.LayerzooError, match="4 labels for the 2 rows"):
        lz.read(X[:2], label="y-idx1-ubyte")


def test_a_pickle_in_an_npy_file_is_refused():
    np.save("x.npy", np.array([{}], object))
    with pytest.raises(lz.LayerzooError, match=r"x\.npy"):
        lz.read("x.npy")


def test_tf_data_batched_or_not():
    import tensorflow as tf

    pairs = tf.data.Dataset.from_tensor_slices((X, ["a", "b", "é", "a"]))
    for source in (pairs, pairs.batch(3), pairs.batch(2, drop_remainder=True).prefetch(1)):
        np.testing.assert_array_equal(rows_of(source), FLAT)
        assert lz.read(source).labels.tolist() == ["a", "b", "é", "a"]
    with pytest.raises(lz.LayerzooError, match="never ends"):
        lz.read(pairs.repeat())


def test_a_folder_of_images():
    for i, image in enumerate(X):
        (folder := Path("pictures", "ab"[i // 2])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{i}.PNG")
    Path("pictures/a/._0.png").write_text("a resource fork")
    dataset = lz.read("pictures")
    np.testing.assert_array_equal(rows_of(dataset), FLAT)
    assert (dataset.labels.tolist(), dataset.ids[3]) == (list("aabb"), "b/3.PNG")

    Image.new("RGB", (5, 5)).save("pictures/b/4.jpg")
    with pytest.raises(lz.LayerzooError, match=r"4\.jpg is 5×5.*--image-size"):
        lz.read("pictures")
    assert lz.read("pictures", image_size=(4, 6)).shape == (4, 6, 3)
    assert lz.pretrain("pca:units=2", dataset).transform("pictures").shape == (5, 2)
    Path("pictures/b/4.jpg").write_text("no image")
    with pytest.raises(lz.LayerzooError, match=r"4\.jpg"):
        lz.read("pictures")


def test_mnist_through_tensorflow_datasets(mnist, monkeypatch, tmp_path):
    import tensorflow_datasets as tfds

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"), raising=False)
    # Preparing all 70,000 images takes half a minute. The reader does not depend on how many.
    monkeypatch.setattr(tfds.image_classification.mnist, "_TRAIN_EXAMPLES", 50)
    monkeypatch.setattr(tfds.image_classification.mnist, "_TEST_EXAMPLES", 30)
    shutil.copytree(mnist, tmp_path / "tfds/downloads/manual")
    dataset = lz.read("tfds:mnist:test")
    original = lz.read(
        mnist / "t10k-images-idx3-ubyte.gz", label=mnist / "t10k-labels-idx1-ubyte.gz"
    ).subset(np.arange(30))
    ours, theirs = (
        {(row.tobytes(), int(y)) for row, y in zip(rows_of(d), d.labels, strict=True)}
        for d in (dataset, original)
    )
    assert ours == theirs
    assert len(lz.read("tfds:mnist:train[:20]").rows) == 20
    for source, hint in (("tfds:mnist:tset", "'test'"), ("tfds:mnsit", "'mnist'")):
        with pytest.raises(lz.LayerzooError, match=f"Did you mean {hint}"):
            lz.read(source)


def test_a_workbook_without_its_package_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "layerzoo.data.readers.workbook", raising=False)
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    Path("book.xlsx").write_bytes(b"PK")
    with pytest.raises(lz.LayerzooError, match=r"extra \[excel\]"):
        lz.read("book.xlsx")


def test_penguins_is_built_in_unless_the_user_has_a_folder_of_that_name():
    birds = lz.read("penguins", label="species")
    assert (len(birds.rows), len(set(birds.labels))) == (344, 3)
    Path("penguins").mkdir()
    Image.fromarray(X[0]).save("penguins/one.png")
    assert len(lz.read("penguins").rows) == 1
