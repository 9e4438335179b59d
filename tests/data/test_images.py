"""Images are read as a viewer shows them, from files and arrays alike."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import layerzoo as lz
from layerzoo.records import Inputs

COLOUR = np.random.default_rng(0).integers(0, 256, (8, 10, 3), "uint8")
GREY = COLOUR[..., 0]
DEEP = GREY.astype("uint16") * 257


def folder_of(images, top="pictures"):
    for name, image in images.items():
        (path := Path(top, name)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return top


def pixels(source, **options):
    dataset = lz.read(source, **options)
    return dataset.rows.dense(slice(None)).reshape(-1, *dataset.shape)


def model_of(shape, high=255, levels="whole"):
    return Inputs(int(np.prod(shape)), shape, 0, high, levels, kind="intensities")


@pytest.mark.parametrize(("ink", "shown"), [(0, 255 - GREY), (255, GREY)])
def test_ink_on_a_transparent_background_stays_visible(ink, shown):
    drawing = np.dstack([np.full_like(COLOUR, ink), GREY])
    expected = [np.dstack([shown] * 3)]
    np.testing.assert_array_equal(pixels(folder_of({"a.png": drawing})), expected)
    np.testing.assert_array_equal(pixels(drawing[None], like=model_of((8, 10, 3))), expected)
    np.testing.assert_array_equal(pixels(folder_of({"a.png": drawing[..., 2:]}, "grey")), [shown])


def test_sixteen_bits_are_on_the_scale_of_their_neighbours_and_of_the_model():
    mixed = folder_of({"a.png": GREY, "b.png": DEEP})
    np.testing.assert_array_equal(pixels(mixed), [DEEP, DEEP])
    np.testing.assert_array_equal(pixels(mixed, like=model_of((8, 10))), [GREY, GREY])
    np.testing.assert_array_equal(pixels(f"{mixed}/a.png", like=model_of((8, 10), 65535)), [DEEP])
    fractions = pixels(mixed, like=model_of((8, 10), 1, "fractions"))
    np.testing.assert_allclose(fractions, [GREY / 255] * 2, atol=1e-6)
    np.testing.assert_array_equal(pixels(folder_of({"c.png": COLOUR}))[1], np.dstack([GREY] * 3))
    mask = folder_of({"a.png": (DEEP % 5)}, "mask")
    np.testing.assert_array_equal(pixels(mask, like=model_of((8, 10), 4)), [DEEP % 5])


def test_no_kind_of_image_is_passed_over():
    flat = np.full((8, 10, 3), 200, "uint8")
    top = folder_of({f"a.{suffix}": flat for suffix in ("jfif", "AVIF", "webp", "tif")})
    Path(top, "notes.txt").write_text("These are grey.")
    np.testing.assert_allclose(pixels(top), [flat] * 4, atol=2)
    Path(top, "phone.heic").write_bytes(b"ftypheic")
    for source, name in ((top, "phone.heic"), ([f"{top}/a.tif", f"{top}/notes.txt"], "notes.txt")):
        with pytest.raises(lz.LayerzooError, match=f"Cannot read the image {name}"):
            lz.read(source)
    with pytest.raises(lz.LayerzooError, match=r"no file .*b\.png"):
        lz.read("b.png")


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ("test/cat/a train/cat/a train/dog/a", "cat cat dog"),
        ("all/Train/cat/a all/val/dog/a", "cat dog"),
        ("cat/monday/a dog/monday/a", "cat dog"),
        ("bus/a train/a", "bus train"),
        ("test/a train/cat/a train/dog/a", "None cat dog"),
        ("train/bus/a train/train/a", "bus train"),
        ("test/a train/a", None),
    ],
)
def test_the_class_is_the_folder_below_any_split(names, labels):
    found = lz.read(folder_of({f"{name}.png": GREY for name in names.split()})).labels
    assert labels == (None if found is None else " ".join(map(str, found)))


def test_a_list_keeps_its_order_and_takes_labels_by_name():
    top = folder_of({"a.png": GREY, "b.png": 255 - GREY})
    Path("y.csv").write_text("file,y\na.png,cat\nb.png,dog\n")
    files = [Path(top, "b.png"), f"{top}/a.png"]
    np.testing.assert_array_equal(pixels(files), [255 - GREY, GREY])
    assert lz.read(files, label="y.csv").labels.tolist() == ["dog", "cat"]
    np.testing.assert_array_equal(pixels([Image.fromarray(GREY)]), [GREY])


def test_a_turned_photograph_stands_upright():
    turned, notes = Image.fromarray(np.rot90(COLOUR)), Image.Exif()
    notes[0x0112] = 6
    turned.save("turned.png", exif=notes)
    np.testing.assert_array_equal(pixels("turned.png"), [COLOUR])


@given(
    st.tuples(st.integers(2, 20), st.integers(2, 20), st.sampled_from([1, 3])),
    st.sampled_from([GREY, COLOUR]),
    st.sampled_from(["uint8", "int64", "float32"]),
)
def test_an_array_a_file_and_pillow_resize_alike(shape, image, dtype):
    like = model_of(shape if shape[2] == 3 else shape[:2])
    expected = Image.fromarray(image).convert("RGB" if shape[2] == 3 else "L").resize(shape[1::-1])
    from_file = pixels(folder_of({"a.png": image}), like=like)
    np.testing.assert_allclose(from_file, [np.asarray(expected)], atol=1)
    np.testing.assert_array_equal(pixels(image[None].astype(dtype), like=like), from_file)


def test_series_of_another_length_are_refused_and_not_resized(rng):
    series = rng.normal(size=(40, 12, 9)) * 10 ** np.arange(9)
    with pytest.raises(lz.LayerzooError, match="108 columns"):
        lz.pretrain("pca:units=2", series).transform(series[:, :10])


def test_colours_on_the_first_axis_are_refused():
    with pytest.raises(lz.LayerzooError, match="last axis"):
        lz.read(COLOUR.transpose(2, 0, 1)[None], like=model_of((8, 10, 3)))
