"""The parts of the benchmark of table 1 that have no data here, on small files in their formats."""

import struct

import numpy as np
import pytest
from sklearn.svm import SVC

from tests.benchmarks import table1, variations


@pytest.fixture
def downloads(monkeypatch, tmp_path):
    """Sets what the download of a TFDS data set gives."""
    import tensorflow_datasets as tfds

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    manager = tfds.download.DownloadManager
    return lambda files: monkeypatch.setattr(manager, "download_and_extract", lambda *_: files)


def test_cifar_10(downloads, tmp_path):
    (folder := tmp_path / "cifar-10-batches-bin").mkdir()
    (folder / "batches.meta.txt").write_text("\n".join("abcdefghij"))
    for name in ["test_batch", *(f"data_batch_{i}" for i in range(1, 6))]:
        (folder / f"{name}.bin").write_bytes(bytes([3] * 3073 + [7] * 3073))
    downloads(str(tmp_path))
    _, parts = table1.data_of("CIFAR-10")
    assert [x.shape for x, _ in parts] == [(8, 3072), (2, 3072), (2, 3072)]
    assert all((x == y[:, None]).all() for x, y in parts)


def test_norb_rows_hold_both_cameras(downloads, tmp_path):
    labels = np.arange(5, dtype="<i4")
    pairs = np.broadcast_to((labels[:, None] + [0, 100])[..., None, None], (5, 2, 96, 96))
    arrays = {"dat": pairs.astype("u1"), "cat": labels, "info": np.zeros((5, 4), "<i4")}
    for kind, array in arrays.items():
        sizes = [*array.shape, 1, 1][: max(3, array.ndim)]
        magic = 0x1E3D4C55 if kind == "dat" else 0x1E3D4C54
        header = struct.pack(f"<{2 + len(sizes)}i", magic, array.ndim, *sizes)
        (tmp_path / kind).write_bytes(header + array.tobytes())
    downloads(
        {f"{s}_{kind}": str(tmp_path / kind) for s in ("training", "testing") for kind in arrays}
    )
    x, y = table1.data_of("NORB")[1][2]
    assert x.shape == (5, 2 * 96 * 96)
    assert (x[:, [0, -1]] == y[:, None] + [0, 100]).all()


def test_original_files_are_used_when_they_are_there(monkeypatch, tmp_path):
    monkeypatch.setenv("LAYERZOO_TEST_AMAT", str(tmp_path))
    for part, rows in (("train", 12), ("test", 5)):
        np.savetxt(f"rectangles_{part}.amat", np.ones((rows, 785)))
    title, parts = table1.data_of("rect")
    assert (title, [len(y) for _, y in parts]) == ("rect", [9, 3, 5])


def test_generated_shapes_have_the_labels_that_they_claim(rng):
    x, tall = variations.rectangles(200, rng)
    heights, widths = (x.reshape(-1, 28, 28).any(axis=axis).sum(axis=1) for axis in (2, 1))
    assert ((heights > widths) == tall).all()
    x, convex = variations.convex_sets(60, rng)
    runs = (np.diff(x.reshape(-1, 28, 28), prepend=0) > 0).sum(axis=2).max(axis=1)
    assert runs[convex == 1].max() == 1 < runs[convex == 0].mean()
    assert variations.rectangles_on_photographs(9, rng)[0].shape == (9, 784)


@pytest.mark.parametrize("classes", [2, 10])
def test_the_fast_svm_votes_as_scikit_learn_does(digits, classes):
    x, y = digits[0], digits[1] % classes
    expected = 1 - SVC(C=10).fit(x[:300], y[:300]).score(x[300:], y[300:])
    assert table1.svm_error((x[:300], y[:300]), None, (x[300:], y[300:])) == pytest.approx(expected)
