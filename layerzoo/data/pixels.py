"""Bringing images, from files and arrays alike, to one size and one set of colours."""

import dataclasses
import math
from typing import Literal

import numpy as np
from PIL import Image

from layerzoo.data.dataset import Dataset, from_array
from layerzoo.data.spool import spool
from layerzoo.errors import LayerzooError
from layerzoo.options import Count, check_value
from layerzoo.records import Inputs

type Size = tuple[int, int] | Literal["auto"] | None

# Smaller examples are more often a table's rows, folded.
_SMALLEST_SIDE = 8
# The size "auto" keeps images up to the first side, and brings larger ones down to the second.
_LARGEST_KEPT_SIDE, _SHRUNK_SIDE = 64, 48
# The brightness of red, green and blue, as in ITU-R 601.
_LUMA = np.array([0.299, 0.587, 0.114], "float32")
# Ink at least this light would vanish on white.
_LIGHT_INK = 0.9


def image_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Height, width and channels, if examples of this shape could be images."""
    return (*shape, 1)[:3] if len(shape) in (2, 3) and min(shape[:2]) > 1 else ()


def are_pixels(dataset: Dataset) -> bool:
    """Whether the examples are plainly pictures: in colour, or of the types that cameras give."""
    shape = image_shape(dataset.shape)
    is_usual = shape[2:] == (3,) or dataset.rows.values.dtype in (np.uint8, np.uint16)
    return bool(shape) and min(shape[:2]) >= _SMALLEST_SIDE and is_usual


def takes_images(inputs: Inputs | None) -> bool:
    """Other examples of two dimensions, such as series over time, must not be stretched."""
    if inputs is None or (inputs.kind != "intensities" and inputs.levels in (None, "units")):
        return False
    return image_shape(inputs.shape)[2:] in ((1,), (3,))


def settled_size(size: Size, sizes: list[tuple[int, ...]]) -> tuple[int, int] | None:
    """The height and width to resize to, for images of these sizes."""
    if size != "auto":
        return check_value("image size", size, tuple[Count, Count] | None)
    usual = np.median(sizes, axis=0)
    side = math.sqrt(usual.prod())
    height, width = np.rint(usual * (_SHRUNK_SIDE / side if side > _LARGEST_KEPT_SIDE else 1))
    return max(1, int(height)), max(1, int(width))


def resized(dataset: Dataset, size: Size, like: Inputs | None) -> Dataset:
    """Images in an array, at the size that is asked for, or in a model's size and colours."""
    shape = image_shape(dataset.shape)
    if not shape:
        refuse_size(size)
        return dataset
    if like and takes_images(like):
        wanted = image_shape(like.shape)
        if size not in (None, "auto") and settled_size(size, []) != wanted[:2]:
            raise LayerzooError("A model resizes images to its own size. Leave the image size out.")
    else:
        wanted = (*(settled_size(size, [shape[:2]]) or shape[:2]), shape[2])
    if shape == wanted:
        return dataset
    if shape[2] > 4:
        raise LayerzooError(
            f"The images of {dataset.name} have the shape {dataset.shape}. Give each as height × "
            "width, with any colours on the last axis."
        )
    blocks = (dataset.rows.raw(part).reshape(-1, *shape) for part in dataset.rows.slices())
    images = spool((fitted(image, wanted)[None],) for block in blocks for image in block)[0]
    found = from_array(images[..., 0] if wanted[2] == 1 else images, dataset.name)
    return dataclasses.replace(dataset, rows=found.rows, shape=found.shape, names=None)


def refuse_size(size: Size) -> None:
    """For data that is no images."""
    if size is not None:
        raise LayerzooError("Only images can be resized. Leave the image size out.")


def fitted(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """One image of height × width × channels, in another such shape and on the same scale.

    Whole numbers stay whole, and those up to 255 give what a file of them would.
    """
    is_whole = image.dtype.kind != "f" or bool((image == np.rint(image)).all() and image.max() > 1)
    dtype = np.dtype("uint8") if image.dtype == np.uint8 else np.dtype("float32")
    if image.shape[2] in (2, 4) and shape[2] != image.shape[2]:
        image = _on_paper(image, 255 if is_whole else 1)
    if shape[2] == 1 and image.shape[2] == 3:
        image = image @ _LUMA[:, None]
    image = np.rint(image) if is_whole and image.dtype.kind == "f" else image
    if image.shape[:2] != shape[:2]:
        in_bytes = is_whole and image.min() >= 0 and image.max() <= 255
        planes = np.moveaxis(image.astype("uint8" if in_bytes else "float32"), 2, 0)
        resized = [Image.fromarray(plane).resize((shape[1], shape[0])) for plane in planes]
        # Bicubic resizing overshoots at edges. Bytes are cut off at their ends already.
        ends = (0, 255) if in_bytes else (image.min(), image.max())
        image = np.clip(np.dstack([np.asarray(plane) for plane in resized]), *ends)
        image = np.rint(image) if is_whole and not in_bytes else image
    return np.broadcast_to(image, shape).astype(dtype)


def _on_paper(image: np.ndarray, white: int) -> np.ndarray:
    """As a viewer shows a transparent image: on white, or on black if the ink is white."""
    ink, cover = image[..., :-1].astype("float32"), image[..., -1:] / np.float32(white)
    is_light = (ink * cover).mean(axis=2).sum() > _LIGHT_INK * white * cover.sum()
    return ink * cover + (0 if is_light else white) * (1 - cover)
