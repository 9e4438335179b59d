"""Reading images: one file, a list of files or pictures, or a folder with one for each class."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from layerzoo.data.dataset import Dataset, from_array
from layerzoo.data.pixels import Size, fitted, image_shape, settled_size, takes_images
from layerzoo.data.readers.matrix_market import cell_ranger_matrix
from layerzoo.data.spool import spool
from layerzoo.errors import LayerzooError
from layerzoo.limits import check_columns
from layerzoo.lookahead import map_ahead
from layerzoo.records import Inputs

_SUFFIXES = {
    *(".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".pjpeg", ".jp2", ".avif", ".webp"),
    *(".bmp", ".gif", ".tif", ".tiff", ".tga", ".pbm", ".pgm", ".ppm", ".pnm"),
    # Pillow cannot open these. They are listed so as to be refused by name, and not passed over.
    *(".heic", ".heif", ".jxl", ".svg", ".dcm", ".dng", ".cr2", ".nef", ".arw"),
}
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}
_SIXTEEN_BITS = ("I", "I;16", "I;16B", "I;16L")
# 255 times this is the white of 16 bits.
_DEEPER = 257
# A JPEG can be decoded at a fraction of its size. With so many to spare, that hardly shows.
_SPARE_PIXELS = 8
_THREADS = 4


class _Header(NamedTuple):
    size: tuple[int, ...]
    in_colour: bool
    is_deep: bool


def is_images(source: Any) -> bool:
    """Whether `read_images` is the reader for this."""
    if isinstance(source, list | tuple):
        if all(isinstance(item, np.ndarray) and image_shape(item.shape) for item in source):
            return len({item.shape for item in source}) > 1
        return any(isinstance(item, Image.Image) or _is_image_name(item) for item in source[:100])
    if not isinstance(source, str | os.PathLike) or source == "digits":
        return isinstance(source, Image.Image)
    folder = Path(source).expanduser()
    return not cell_ranger_matrix(folder) if os.path.isdir(folder) else _is_image_name(source)  # noqa: PTH112


def read_images(source: Any, size: Size, like: Inputs | None) -> Dataset:
    """The images of a list in its order, and those of a folder in the order of their paths.

    Args:
        size: The height and width to resize to. Without it all images must be of one size.
        like: A model's inputs. They set the size, the colours and the value of white.
    """
    items, name, paths = _listed(source)
    titles = [path.as_posix() for path in paths] or [f"number {n}" for n in range(len(items))]
    headers = list(map(_header, items, titles, strict=True))
    shape = _shape(headers, titles, size, like)
    check_columns(int(np.prod(shape)), titles[0])
    gains = _gains(items, titles, headers, shape, like)
    is_plain = set(gains.values()) == {1} and not any(header.is_deep for header in headers)

    def pixels(at: int) -> tuple[np.ndarray]:
        image = fitted(_array(items[at], titles[at], shape[:2]), shape)
        if (gain := gains[headers[at].is_deep]) != 1:
            image = image * np.float32(gain)
            image = image if like and like.levels == "fractions" else np.rint(image)
        return (image[None] if is_plain else image[None].astype("float32"),)

    images = spool(map_ahead(pixels, range(len(items)), _THREADS))[0]
    dataset = from_array(images[..., 0] if shape[2] == 1 else images, name)
    if paths:
        dataset.ids, dataset.id_name = np.array(titles, object), "file"
        dataset.labels = _classes(paths)
    return dataset


def _is_image_name(item: Any) -> bool:
    return isinstance(item, str | os.PathLike) and PurePath(item).suffix.lower() in _SUFFIXES


def _listed(source: Any) -> tuple[list[Any], str, list[PurePath]]:
    """The images, their name, and the paths of files below the folder that they share."""
    items = list(source) if isinstance(source, list | tuple) else [source]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return items, "the images", []
    files = [Path(os.path.abspath(Path(item).expanduser())) for item in items]  # noqa: PTH100
    if len(files) > 1 or not files[0].is_dir():
        folder = Path(os.path.commonpath([file.parent for file in files]))
        name = files[0].name if len(files) == 1 else "the images"
        return files, name, [file.relative_to(folder) for file in files]
    folder = files[0]
    found = (path for top in folder.iterdir() for path in (top, *top.rglob("*")))
    paths = sorted(p.relative_to(folder) for p in found if _is_image_name(p) and p.is_file())
    paths = [path for path in paths if not any(part.startswith(".") for part in path.parts)]
    if not paths:
        raise LayerzooError(
            f"The folder {folder.name} has no images. Give a folder of PNG or JPEG files, or a "
            "data file."
        )
    return [folder / path for path in paths], folder.name, list(paths)


def _classes(paths: list[PurePath]) -> np.ndarray | None:
    """Each file's top folder, below any level that only names splits or wraps all the rest."""
    places = [path.parts[:-1] for path in paths]
    while names := {place[0].lower() for place in places if place}:
        wraps = len(names) == 1 and any(len(place) > 1 for place in places)
        # A folder called train is a class if one called bus lies beside it and it holds no others.
        holds_classes = any(len(place) > 1 and place[0].lower() in _SPLITS for place in places)
        if not (wraps or holds_classes or names <= _SPLITS):
            return np.array([place[0] if place else None for place in places], object)
        places = [place[1:] for place in places]
    return None


def _shape(
    headers: list[_Header], titles: list[str], size: Size, like: Inputs | None
) -> tuple[int, ...]:
    if like and image_shape(like.shape):
        return image_shape(like.shape)
    sizes = [header.size for header in headers]
    settled = settled_size(size, sizes)
    if settled is None and len(set(sizes)) > 1:
        odd = next(at for at, each in enumerate(sizes) if each != sizes[0])
        raise LayerzooError(
            f"{titles[odd]} is {sizes[odd][0]}×{sizes[odd][1]} pixels, and {titles[0]} is "
            f"{sizes[0][0]}×{sizes[0][1]}. Choose one size with --image-size "
            "(image_size= in lz.read), or use the recipe conv."
        )
    return (*(settled or sizes[0]), 3 if any(header.in_colour for header in headers) else 1)


def _gains(
    items: list[Any],
    titles: list[str],
    headers: list[_Header],
    shape: tuple[int, ...],
    like: Inputs | None,
) -> dict[bool, float]:
    """What brings images of 8 bits, and deep ones of 16, to one white."""
    deep = [at for at, header in enumerate(headers) if header.is_deep]
    if like is None or not takes_images(like):
        white = 255 * _DEEPER if deep and shape[2] == 1 else 255
    elif like.levels == "fractions" and not any(isinstance(item, np.ndarray) for item in items):
        white = 1
    elif like.high > 255:
        white = 255 * _DEEPER if like.levels == "whole" else 255
    else:
        # Small values in 16 bits, such as those of a mask, are what the model was trained on.
        if deep and all(_array(items[at], titles[at]).max() <= 255 for at in deep):
            return {False: 1, True: 1}
        white = 255
    gains = {False: white / 255, True: white / (255 * _DEEPER)}
    return {header.is_deep: gains[header.is_deep] for header in headers}


def _header(item: Any, title: str) -> _Header:
    if isinstance(item, np.ndarray):
        return _Header(item.shape[:2], image_shape(item.shape)[2] > 2, item.dtype == np.uint16)
    with _opened(item, title) as image:
        in_colour = Image.getmodebase(image.mode) != "L" or image.mode == "P"
        # From 5 on, the orientation that a camera notes swaps height and width.
        is_turned = image.getexif().get(0x0112, 1) in (5, 6, 7, 8)
        size = image.size if is_turned else image.size[::-1]
        return _Header(size, in_colour, image.mode in _SIXTEEN_BITS)


def _array(item: Any, title: str, size: tuple[int, ...] | None = None) -> np.ndarray:
    """Height × width × channels, of which the last may be transparency."""
    if not isinstance(item, np.ndarray):
        with _opened(item, title) as stored:
            if size and stored is not item:
                stored.draft(None, (_SPARE_PIXELS * max(size),) * 2)
            image = ImageOps.exif_transpose(stored)
            if image.mode not in (*_SIXTEEN_BITS, "F"):
                mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
                image = image.convert("RGBA" if image.has_transparency_data else mode)
            item = np.asarray(image)
    return item.reshape(*item.shape[:2], -1)


@contextlib.contextmanager
def _opened(item: Any, title: str) -> Iterator[Image.Image]:
    try:
        opener: Any = contextlib.nullcontext if isinstance(item, Image.Image) else Image.open
        with opener(item) as image:
            yield image
    except FileNotFoundError:
        raise LayerzooError(f"There is no file {str(item)!r}. Correct the path.") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise LayerzooError(
            f"Cannot read the image {title} ({error}). Save it as PNG or JPEG, or remove it."
        ) from None
