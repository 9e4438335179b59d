"""Reading a folder of images, with a subfolder for each class."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from layerzoo.data.dataset import Dataset, from_array
from layerzoo.data.spool import spool
from layerzoo.engine.limits import check_columns
from layerzoo.errors import LayerzooError

_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_DEEP_MODES = ("I", "I;16", "I;16B", "F")


def read_images(
    folder: Path, size: tuple[int, int] | None, shape: tuple[int, ...] | None
) -> Dataset:
    """Images in the order of their paths, which become the ids.

    Args:
        size: The height and width to resize to. Without it all images must be of one size.
        shape: The shape that a model takes. It sets the size and the colours.
    """
    files = sorted(
        path.relative_to(folder)
        for top in folder.iterdir()
        for path in (top.rglob("*") if top.is_dir() else [top])
        if path.suffix.lower() in _SUFFIXES and path.is_file()
    )
    files = [file for file in files if not any(part.startswith(".") for part in file.parts)]
    name = folder.resolve().name
    if not files:
        raise LayerzooError(
            f"The folder {name} has no images. Give a folder of PNG or JPEG files, or a data file."
        )
    modes = {_header(folder, file)[0] for file in files}
    colour = any(Image.getmodebase(mode) != "L" or mode == "P" for mode in modes)
    if shape and len(shape) > 1:
        size, colour = (shape[0], shape[1]), shape[2:] == (3,)
    mode = "RGB" if colour else "F" if modes.intersection(_DEEP_MODES) else "L"
    check_columns(
        math.prod(size or _header(folder, files[0])[1]) * (3 if colour else 1), str(files[0])
    )
    first = _pixels(folder, files[0], mode, size)

    def pixels(file: Path) -> tuple[np.ndarray]:
        image = _pixels(folder, file, mode, size)
        if image.shape != first.shape:
            raise LayerzooError(
                f"{file} is {image.shape[0]}×{image.shape[1]} pixels, and {files[0]} is "
                f"{first.shape[0]}×{first.shape[1]}. Choose one size with --image-size "
                "(image_size= in lz.read)."
            )
        return (image[None],)

    ids = np.array([file.as_posix() for file in files], object)
    dataset = from_array(spool(map(pixels, files))[0], name, ids=ids, id_name="file")
    if any(len(file.parts) > 1 for file in files):
        dataset.labels = np.array([f.parts[0] if len(f.parts) > 1 else None for f in files], object)
    return dataset


def _header(folder: Path, file: Path) -> tuple[str, tuple[int, int]]:
    try:
        with Image.open(folder / file) as image:
            return image.mode, image.size
    except (OSError, Image.DecompressionBombError) as error:
        raise _unreadable(file, error) from None


def _pixels(folder: Path, file: Path, mode: str, size: tuple[int, int] | None) -> np.ndarray:
    try:
        with Image.open(folder / file) as stored:
            image = ImageOps.exif_transpose(stored).convert(mode)
            return np.asarray(image.resize(size[::-1]) if size else image)
    except (OSError, SyntaxError) as error:
        raise _unreadable(file, error) from None


def _unreadable(file: Path, error: Exception) -> LayerzooError:
    return LayerzooError(f"Cannot read the image {file} ({error}). Replace or remove it.")
