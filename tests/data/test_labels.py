from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import layerzoo as lz
from tests.data.test_tables import saved

PRICES = [f"{1 + n / 8:.3f}" for n in range(30)]


def labels_of(cells, separator=",", **options):
    lines = [f"{row % 3}{separator}{cell}" for row, cell in enumerate(cells)]
    return lz.read(saved("\n".join([f"a{separator}y", *lines])), label="y", **options).labels


def test_spellings_of_a_label_are_one_class_and_markers_are_none():
    cells = ["cat", "Cat", "cat ", "dog", "NA", "?", "", "None"]
    expected = ["cat", "cat", "cat", "dog", None, None, None, "None"]
    assert labels_of(cells).tolist() == expected
    assert lz.read(np.eye(8), label=np.array(cells)).labels.tolist() == expected
    assert labels_of(list("aAaAbB")).tolist() == list("aAaAbB")
    assert labels_of(["1", "2", "more"] * 2).tolist() == ["1", "2", "more"] * 2
    assert labels_of(["007", "010"] * 2).tolist() == ["007", "010"] * 2


@pytest.mark.parametrize("marker", ["N/A", "?", "#DIV/0!"])
def test_one_odd_cell_does_not_turn_a_target_into_classes(marker):
    expected = [np.nan, *map(float, PRICES)]
    np.testing.assert_array_equal(labels_of([marker, *PRICES]), expected)
    for given in ([marker, *PRICES], [marker, *expected[1:]]):
        frame = pd.DataFrame({"a": np.arange(31) % 3, "y": given})
        np.testing.assert_array_equal(lz.read(frame, label="y").labels, expected)
        np.testing.assert_array_equal(lz.read(np.eye(31), label=frame.y).labels, expected)
    with pytest.raises(lz.LayerzooError, match="'ask' in line 32, column 'y'"):
        labels_of([*PRICES, "ask"])
    with pytest.raises(lz.LayerzooError, match="thousands"):
        labels_of(PRICES, ";")


TABLE = "key,x\nb,1\nc,2\na,4\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("key,y\na,cat\nb,dog\nc,cat\n", ["dog", "cat", "cat"]),
        ("y,key\n1,a\n2,b\n5,c\n7,other\n", [2, 5, 1]),
        ("a,0\nb,1\nc,0\n", [1, 0, 0]),
        ("key,y\na,cat\nb,dog\n", ["dog", None, "cat"]),
        ("kind\ncat\n\ndog\n", ["cat", None, "dog"]),
        ("big cat\nbig dog\nbig cat\n", ["big cat", "big dog", "big cat"]),
        ("p;q\n1,5;2\n3;4\n5;7\n", [[1.5, 2], [3, 4], [5, 7]]),
    ],
)
def test_a_file_of_labels_is_joined_by_ids_or_read_in_order(text, expected):
    assert lz.read(saved(TABLE), id="key", label=saved(text, "y.csv")).labels.tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        "0\n1\n0\n1\n",
        "cat\ndog\ncat\ndog\n",
        "label\ncat\ndog\n",
        "key,y\na,1\nb,0\nb,1\n",
        "key,y\na,1\nb,0\nz,1\n",
        "id,y\n17,1\n12,0\n40,1\n",
        ",y\n2,1\n0,0\n1,1\n",
    ],
)
def test_labels_that_could_land_on_other_rows_are_refused(text):
    with pytest.raises(lz.LayerzooError, match=r"y\.csv"):
        lz.read(saved(TABLE), id="key", label=saved(text, "y.csv"))


def test_the_index_in_a_file_of_labels_is_no_target():
    for header in (",y", "id,y", ",0"):
        saved(f"{header}\n0,5\n1,7\n2,5\n", "y.csv")
        assert lz.read(np.eye(3), label="y.csv").labels.tolist() == [5, 7, 5]


def test_images_get_their_labels_by_file_name():
    Path("pictures").mkdir()
    for number in (1, 2, 10):
        Image.new("L", (2, 2), number).save(f"pictures/{number}.png")
    for suffix in (".png", ""):
        saved("image,y\n" + "".join(f"{n}{suffix},{n * 3}\n" for n in (1, 2, 10)), "y.csv")
        dataset = lz.read("pictures", label="y.csv")
        assert (dataset.labels == 3 * dataset.rows.dense(slice(None))[:, 0]).all()
    with pytest.raises(lz.LayerzooError, match="file names"):
        lz.read("pictures", label=saved("3\n6\n30\n", "y.csv"))


def test_minus_one_from_tensorflow_datasets_is_no_label(monkeypatch):
    import tensorflow as tf
    import tensorflow_datasets as tfds

    from layerzoo.data.readers import tensorflow as reader

    class Builder:
        class info:
            supervised_keys = ("image", "label")
            features = tfds.features.FeaturesDict(
                {
                    "image": tfds.features.Image(shape=(2, 2, 1)),
                    "label": tfds.features.ClassLabel(num_classes=2),
                }
            )

        def as_dataset(self, split):
            examples = {"image": np.zeros((3, 2, 2, 1), "uint8"), "label": [1, -1, 0]}
            return tf.data.Dataset.from_tensor_slices(examples)

    monkeypatch.setattr(reader, "_prepare", lambda tfds, name: Builder())
    np.testing.assert_array_equal(lz.read("tfds:any").labels, [1, np.nan, 0])
